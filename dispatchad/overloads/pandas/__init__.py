"""Series and DataFrames as constant data, and the labelled values that arithmetic on them gives."""

from dispatchad.overloads.pandas import (
    arithmetic,
    construction,
    labelled,
    reductions,
    selection,
    watching,
)

__all__ = ["arithmetic", "construction", "labelled", "reductions", "selection", "watching"]
