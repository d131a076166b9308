"""`scipy.sparse`: constant matrices that meet tracked arrays, and matrices of tracked values."""

from dispatchad.overloads.scipy.sparse import (
    construction,
    graphs,
    iterative,
    methods,
    solvers,
    spectra,
)

__all__ = ["construction", "graphs", "iterative", "methods", "solvers", "spectra"]
