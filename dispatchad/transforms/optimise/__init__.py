"""Simplifying instructions as they are recorded."""
