"""Which axis of an array goes innermost. A turned array has its first axis there."""

import math
from collections.abc import Iterable

from dispatchad.backends.lowering.buffers import View
from dispatchad.ir import Shape

# An innermost axis shorter than this wastes vector lanes.
_SHORT_AXIS = 8
_WORTH_REORDERING = 64


def is_turned(view: View) -> bool:
    """Whether the first of several long axes is the innermost."""
    return (
        len(view.shape) > 1
        and view.strides[0] == 1
        and view.shape[0] > 1
        and any(n > 1 and s for n, s in zip(view.shape[1:], view.strides[1:], strict=True))
    )


def is_better_turned(shape: Shape, peers: Iterable[View]) -> bool:
    """For a new array that is computed from `peers`."""
    if len(shape) < 2 or shape[0] < 4 or math.prod(shape) < _WORTH_REORDERING:
        return False
    last_length = next((length for length in reversed(shape[1:]) if length > 1), shape[0])
    if last_length < min(_SHORT_AXIS, shape[0]):
        return True
    return any(is_turned(peer) for peer in peers if peer.shape[:1] == shape[:1])


def one_of(shape: Shape) -> dict[str, int]:
    """The parameters that index a stack of values of `shape`."""
    return {"span": 1, "after": len(shape)}
