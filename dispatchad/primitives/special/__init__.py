"""The special functions of SciPy, one file for each family."""
