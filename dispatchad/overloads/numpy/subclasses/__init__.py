"""Subclasses of ndarray, whose own code is rewritten and runs on a `TrackedInstance`.

`making` has the ways by which NumPy makes an instance, `calls` its ufuncs and functions,
`inherited` what the class gets from ndarray, and `attributes` how an instance finds all of that.
"""

from dispatchad.overloads.numpy.subclasses import attributes, calls, inherited, making

__all__ = ["attributes", "calls", "inherited", "making"]
