"""Which tracked arrays stand for JAX's, on which `y += 1` makes a new array.

Only a few instructions are marked, as JAX's or as NumPy's. Any other is JAX's if an operand is, as
with the two libraries' operators, and that is worked out only when an update asks.
"""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.cpython import innermost_frame, module_of
from dispatchad.ir import INPUT, Instruction, Tape, Value, current_recording
from dispatchad.ir.devices import is_jax_array
from dispatchad.primitives import layout
from dispatchad.tracking.assumptions import SameMutability, assume, assumed
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import Tracked, TrackedArray, source

# NumPy hands these on to the array's own method, so JAX's arrays stay JAX's.
_DELEGATED = frozenset(
    {"amax", "amin", "clip", "cumprod", "cumsum", "max", "mean", "min", "prod", "repeat"}
    | {"reshape", "round", "std", "sum", "take", "var"}
)
# Here they may return their argument, but they would turn JAX's array into NumPy's.
_CONVERSIONS = frozenset({"array", "asarray", "asanyarray", "ascontiguousarray", "atleast_1d"})


class _Marks(dict[int, bool]):
    """Whether each marked instruction is immutable.

    The keys are ids, as a reference would keep a long recording from dropping the array.
    """


def has_immutables(tape: Tape) -> bool:
    return _Marks in tape.states


def mark(entry: Value, immutable: bool) -> Instruction:
    assert type(entry) is Instruction
    entry.tape.states.of(_Marks)[id(entry)] = immutable
    return entry


def mark_input(entry: Instruction, given: Any) -> None:
    """Mark an input if it stands for one of JAX's arrays, which an outer recording may track."""
    if type(given) is not np.ndarray and (is_jax_array(given) or _descends_from_jax(given)):
        mark(entry, True)


def _known(entry: Value) -> bool | None:
    if type(entry) is not Instruction or not has_immutables(entry.tape):
        return False
    marked = entry.tape.states.of(_Marks).get(id(entry))
    return (
        False if marked is None and (entry.primitive is INPUT or entry.primitive.writes) else marked
    )


def is_immutable(x: object) -> bool:
    return isinstance(x, Tracked) and _descends_from_jax(source(x))


def _descends_from_jax(value: Value) -> bool:
    pending = [value]
    while pending:
        entry = pending.pop()
        if type(entry) is Instruction and _known(entry) is None:
            found = [_known(operand) for operand in entry.operands]
            if True in found or None not in found:
                mark(entry, True in found)
            else:
                pending += [entry, entry.operands[found.index(None)]]
    return bool(_known(value))


def update_rebinds(x: object) -> bool:
    """Whether the running `x op= ...` makes a new array. NumPy and SciPy convert JAX's first."""
    recording = current_recording()
    if type(x) is not TrackedArray or recording is None:
        return False
    if SameMutability not in assumed(recording) and _may_be_jaxs(x) and _is_users_update():
        assume(SameMutability)
    return has_immutables(recording) and is_immutable(x) and _is_users_update()


def _may_be_jaxs(x: TrackedArray) -> bool:
    """False for an array that was made from constants, or has been written into."""
    entry = source(x)
    return type(entry) is Instruction and not entry.primitive.writes


def _is_users_update() -> bool:
    frame = innermost_frame(lambda frame: _package(frame) != "dispatchad")
    return frame is not None and _package(frame) not in ("numpy", "scipy")


def _package(frame: types.FrameType) -> str:
    return module_of(frame).partition(".")[0]


def as_mutable(value: Value) -> Value:
    """`value`, to become the whole content of one of NumPy's arrays."""
    if type(value) is not Instruction or not has_immutables(value.tape) or value.tape.closed:
        return value
    return mark(layout.copy(value, order="K"), False)


def call_giving_mutable(
    name: str, function: Callable[..., Any], /, *args: object, **kwargs: object
) -> Any:
    """Call the stand-in for a function that returns NumPy's arrays or Python's numbers."""
    result = function(*args, **kwargs)
    if name in _DELEGATED:
        return result
    given = {id(source(x)) for x in args if isinstance(x, Tracked)}
    for one in result if isinstance(result, tuple | list) else (result,):
        if not is_immutable(one):
            continue
        if id(source(one)) not in given:
            mark(source(one), False)
        elif one is result and (name in _CONVERSIONS or type(one) is not TrackedArray):
            node = as_mutable(one.node)
            is_array = type(one) is TrackedArray
            return TrackedArray(Storage(node), (), node.shape) if is_array else type(one)(node)
    return result
