"""Certified bounds on a function over a box."""
