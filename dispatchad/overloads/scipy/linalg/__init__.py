"""`scipy.linalg`. A keyword such as `overwrite_a` is a permission, which is never used."""

from dispatchad.overloads.scipy.linalg import (
    factorisations,
    functions,
    least_squares,
    riccati,
    special,
    sylvester,
    systems,
)

__all__ = [
    "factorisations",
    "functions",
    "least_squares",
    "riccati",
    "special",
    "sylvester",
    "systems",
]
