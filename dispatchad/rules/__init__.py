"""Derivative rules of the user's own, and functions that are not differentiated exactly."""

from dispatchad.rules.marking import (
    finite_difference,
    primitive,
    pullback_of,
    pushforward_of,
    skip,
)
from dispatchad.rules.stopping import stop_gradient

__all__ = [
    "finite_difference",
    "primitive",
    "pullback_of",
    "pushforward_of",
    "skip",
    "stop_gradient",
]
