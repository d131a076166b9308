"""From the user's objects to operands, and from results back to the user's objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import (
    Array,
    Instruction,
    Shape,
    Value,
    current_recording,
    dtype_of,
    refuse,
    shape_of,
)
from dispatchad.ir.devices import is_device_array, on_host
from dispatchad.ir.forgetting import LARGEST_COUNTED
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import concatenate, part_along, stack
from dispatchad.primitives.layout import copy, reshape_to
from dispatchad.tracking.conditions import watch_float_errors
from dispatchad.tracking.holders import holder_of_tracked
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.suspects import stays_tracked
from dispatchad.tracking.tracked import (
    Tracked,
    TrackedArray,
    TrackedInstance,
    TrackedReal,
    is_subclassed,
    stripped,
)
from dispatchad.tracking.workspace_views import resolved
from dispatchad.tracking.workspaces import WORKSPACES

PYTHON_NUMBERS = frozenset({float, int, bool, complex})
# Smaller arrays are quicker to copy than to look up and compare, until their copies add up.
_WORTH_SHARING, _NEVER_SHARED, _LONG_RECORDING = 256, 16, 50_000
_SHORTEST_STRETCH = 8


class Captured(dict[int, tuple[Instruction, object]]):
    """By id, each captured array that is read where it lies, after the input that stands for it."""


class Listed(dict[Instruction, tuple[Instruction, int]]):
    """For each member of a list that came as one array: that array, and the position in it."""


def wrap(result: Value) -> Any:
    """What the user's code gets for a primitive's result."""
    if type(result) is not Instruction:
        return constant(result)
    if result.tape.kept:
        watch_float_errors(result)
    elif result.dtype.kind in "biu" and not stays_tracked(result):
        return result.value  # with no replay to serve, masks and indices can be plain
    if result.shape:
        return TrackedArray(Storage(result), (), result.shape)
    return TrackedReal(result)


def constant(array: Any) -> Any:
    """Make an array that nothing else refers to able to receive tracked values."""
    if type(array) is not np.ndarray:
        return array
    if array.base is not None or not array.flags.writeable:
        array = np.array(array, order="C" if 0 in array.strides else "K")
    if array.dtype.kind not in "fc" or current_recording() is None:
        return array
    return TrackedArray(Storage(array), (), array.shape)


def as_tracked_array(x: object) -> Any:
    """`x` if it is a tracked array, else a new one with its content."""
    x = resolved(x) if WORKSPACES else x
    if type(x) is TrackedArray:
        return x
    value = strong_operand(x)
    value = value if type(value) is Instruction else np.array(value)
    return TrackedArray(Storage(value), (), value.shape)


def as_instance(x: Any) -> Any:
    """A stand-in for reading an instance of a subclass of ndarray."""
    if type(x := resolved(x)) is TrackedInstance:
        return x
    return TrackedInstance(as_tracked_array(stripped(x)), type(x), getattr(x, "__dict__", {}))


def snapshot(array: Array) -> Array:
    """A copy for the tape to keep, as the user may overwrite `array`: one per content."""
    recording = current_recording()
    if recording is None or array.size < _NEVER_SHARED:
        return array.copy("K")
    if array.size < _WORTH_SHARING and len(recording.instructions) < _LONG_RECORDING:
        return array.copy("K")
    kept, is_old = recording.constants.shared(array, copy=True)
    if not is_old and array.size <= LARGEST_COUNTED:
        recording.count_held(array.nbytes)
    return kept


def operand(x: Any) -> Value:
    """Anything that NumPy takes for an array, as a primitive takes it. Python numbers stay weak."""
    kind = type(x)
    if kind is TrackedArray:
        node = x.node
        return node if type(node) is Instruction else operand(node)
    if kind in PYTHON_NUMBERS:
        return x  # type: ignore[no-any-return]
    if isinstance(x, Tracked) and kind is not TrackedInstance:
        return x.node
    if isinstance(x, np.number | np.bool_):
        return x  # type: ignore[return-value]  # a NumPy scalar counts as an array
    if isinstance(x, list | tuple):
        return _assemble(x)
    return _array_operand(x)


def strong_operand(x: object) -> Value:
    """As `operand`, but the result always has a shape and a dtype."""
    value = operand(x)
    return _numbers(value)[()] if type(value) in PYTHON_NUMBERS else value


def _captured(array: Any) -> Instruction | None:
    """A large `jax.Array` as an input of a recording on a device, so that it stays there."""
    recording = current_recording()
    if recording is None or recording.site is None or array.size < _WORTH_SHARING:
        return None
    while recording.parent is not None and recording.parent.site is not None:
        recording = recording.parent
    if recording.parent is not None:
        return None
    known = recording.states.of(Captured)
    if id(array) not in known:
        known[id(array)] = (recording.add_input(array.shape, array.dtype, False, array), array)
    return known[id(array)][0]


def _array_operand(x: object) -> Value:
    if WORKSPACES and (stand_in := resolved(x)) is not x:
        return operand(stand_in)
    if holder := holder_of_tracked(x):
        return operand(holder.numbers(x))
    if is_subclassed(x):
        raise refuse(
            NoRuleError(
                f"this function is not differentiated for a {x.__class__.__name__}, which has "
                "arithmetic of its own. Convert it with np.asarray first, and apply any mask with "
                "np.where"
            )
        )
    if is_device_array(x) and (entry := _captured(x)) is not None:
        return entry
    array = np.asarray(on_host(x))
    if array.dtype.kind == "O" and array.ndim:
        return reshape_to(_assemble(array.ravel().tolist()), array.shape)
    if array.dtype.kind == "O" and isinstance(array.item(), Tracked | float | int | complex):
        return strong_operand(array.item())
    if array.dtype.kind not in "biufc":
        raise TypeError(f"a {type(x).__name__} of dtype {array.dtype} does not hold numbers")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return snapshot(array) if array.ndim else array[()]


def as_element(x: Any) -> Any:
    """What NumPy takes from a member of a list. It asks a scalar with a class for its float."""
    if not is_subclassed(x):
        return x
    return x.__float__() if not x.shape and x.dtype.kind == "f" else stripped(x)


def _assemble(items: Sequence[object]) -> Value:
    if set(map(type, items)) <= PYTHON_NUMBERS:
        return _numbers(items)
    pieces = common_dtype([strong_operand(as_element(item)) for item in items])
    shape = pieces[0].shape
    if any(piece.shape != shape for piece in pieces):
        raise ValueError(
            "setting an array element with a sequence. The requested array has an "
            "inhomogeneous shape."
        )
    axis = -1 - len(shape)
    start, stretch = last_stretch(pieces)
    if stretch is None:
        return stack(pieces, axis)
    if not start:
        return copy(stretch, order="C")
    return concatenate([stack(pieces[:start], axis), stretch], axis)


def last_stretch(pieces: Sequence[Value]) -> tuple[int, Value | None]:
    """If the last pieces are consecutive rows of one array: where they start, and those rows."""
    last = pieces[-1]
    listed: Listed = last.tape.states.get(Listed, {}) if type(last) is Instruction else Listed()
    if not listed or last not in listed:
        return len(pieces), None
    (whole, stop), count = listed[last], 0  # type: ignore[index]
    for x in reversed(pieces):
        if type(x) is not Instruction or listed.get(x) != (whole, stop - count):
            break
        count += 1
    if count < min(len(pieces), _SHORTEST_STRETCH):
        return len(pieces), None
    return len(pieces) - count, part_along(whole, -whole.ndim, range(stop + 1 - count, stop + 1))


def _numbers(numbers: object) -> Array:
    array = np.array(numbers)
    return array.astype(float) if array.dtype.kind == "O" else array  # ints beyond 64 bits


def common_dtype(values: Sequence[Value]) -> list[Value]:
    """Strong operands, promoted to one dtype."""
    dtypes = set(map(dtype_of, values))
    if len(dtypes) == 1:
        return list(values)
    dtype = np.result_type(*dtypes)
    return [cast(value, dtype) for value in values]


def shape_like(x: object) -> Shape:
    """The shape that NumPy would give `x`."""
    return x.shape if hasattr(x, "shape") else shape_of(operand(x))
