"""NumPy's functions, and the methods of its arrays."""
