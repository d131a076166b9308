"""`scipy.sparse`: constant matrices that meet tracked arrays, and matrices of tracked values."""

from dispatchad.overloads.scipy.sparse import construction, methods, solvers

__all__ = ["construction", "methods", "solvers"]
