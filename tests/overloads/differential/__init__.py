"""Calls of every overloaded function, and their comparison with the library's own values."""
