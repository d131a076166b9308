"""SciPy, with one module or package for each of its subpackages."""
