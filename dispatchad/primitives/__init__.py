"""The primitives, one file per family, each beside its value, derivative rule and samples."""

from dispatchad.primitives import arithmetic, indexing, layout, linalg, reductions, ufuncs
from dispatchad.primitives.operation import OPERATIONS

__all__ = ["OPERATIONS", "arithmetic", "indexing", "layout", "linalg", "reductions", "ufuncs"]
