"""Stand-ins for NumPy's arrays and scalars, which record what is done with them."""

from dispatchad.tracking import protocols
from dispatchad.tracking.calls import adapter, method, overload, replaces
from dispatchad.tracking.exits import plain
from dispatchad.tracking.tracked import Tracked, TrackedArray, TrackedNumber, TrackedReal
from dispatchad.tracking.values import as_tracked_array, operand, strong_operand, wrap

__all__ = [
    "Tracked",
    "TrackedArray",
    "TrackedNumber",
    "TrackedReal",
    "adapter",
    "as_tracked_array",
    "method",
    "operand",
    "overload",
    "plain",
    "protocols",
    "replaces",
    "strong_operand",
    "wrap",
]
