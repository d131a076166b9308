"""`x[key]` and `x[key] = value`, with NumPy's semantics."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, DType, Instruction, Shape, Value, dtype_of, shape_of
from dispatchad.ir.devices import is_jax_array
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived
from dispatchad.primitives import indexing, layout, ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.elementwise import broadcast_shapes
from dispatchad.primitives.operation import Operation
from dispatchad.primitives.region import region
from dispatchad.tracking.conditions import (
    count_true,
    every,
    is_speculating,
    pin,
    succeeds,
    use_once,
)
from dispatchad.tracking.immutability import as_mutable
from dispatchad.tracking.intervals import interval_of
from dispatchad.tracking.storage import Storage, positions, take_at, with_region
from dispatchad.tracking.tracked import Tracked, TrackedArray, stripped
from dispatchad.tracking.values import as_element, as_tracked_array, operand, strong_operand, wrap

_EVERYTHING = slice(None)
_ONLY_SLICES = {slice}
_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
    "boolean arrays are valid indices"
)


def _is_basic(part: object) -> bool:
    kind = type(part)
    return kind is slice or kind is int or part is None or part is ...


def _index_part(part: Any) -> Any:
    """A basic index as it is, and any other as an integer or boolean operand."""
    if _is_basic(part):
        return part
    is_array = isinstance(part, Tracked | np.ndarray) or is_jax_array(part)
    # Before NumPy 2.3 its bool has `__index__` too, though it indexes as a mask.
    if not is_array and type(part) not in (bool, np.bool_) and hasattr(part, "__index__"):
        return operator.index(part)
    if isinstance(part, list | tuple) and not part:
        return np.zeros(0, INDEX)
    value = None if isinstance(part, str) else outlived(strong_operand(stripped(part)))
    if value is None or value.dtype.kind not in "biu":
        raise IndexError(_NOT_AN_INDEX)
    return value


def _parts(key: object, ndim: int) -> list[Any]:
    """The parts of `key`, padded to use every axis. An ellipsis is left as a marker."""
    parts = [_index_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    used, ellipses = 0, []
    for place, part in enumerate(parts):
        if part is ...:
            ellipses.append(place)
        elif part is not None:
            used += 1 if _is_basic(part) or part.dtype.kind != "b" else len(part.shape)
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {used} were indexed"
        )
    gap = ellipses[0] if ellipses else len(parts)
    parts[gap:gap] = [_EVERYTHING] * (ndim - used)
    return parts


def _out_of_bounds(index: int, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _basic_view(x: TrackedArray, parts: list[Any]) -> TrackedArray:
    axes: list[int | range] = []
    shape = []
    for part in parts:
        if part is None:
            shape.append(1)
        elif part is not ...:
            size = x.shape[len(axes)]
            if type(part) is int and not -size <= part < size:
                raise _out_of_bounds(part, len(axes), size)
            picked = range(size)[part]
            axes.append(picked)
            if type(picked) is range:
                shape.append(len(picked))
    at, new = region(*axes), tuple(shape)
    steps = x.steps if at.shape == x.shape and at.covers(x.shape) else with_region(x.steps, at)
    if at.shape != new:
        steps = (*steps, (layout.reshape, {"old": at.shape, "new": new}))
    return TrackedArray(x.storage, steps, new, x.writeable)


def true_positions(mask: Value) -> Value:
    """The flat positions at which `mask` holds. A replay must find as many."""
    return indexing.nonzero(mask, count=int(pin(count_true(mask))))


def in_range(index: Value, size: int, axis: int = 0) -> Value:
    """`index` counted from the start, having checked its bounds."""
    index = cast(index, INDEX)
    if type(index) is Instruction and interval_of(index).lies_within(0, size - 1):
        return index
    inside = ufuncs.logical_and(ufuncs.greater_equal(index, -size), ufuncs.less(index, size))
    if not (size and succeeds(every(inside))) and (size or math.prod(index.shape)):
        use_once()
        numbers = np.asarray(concrete(index))
        raise _out_of_bounds(numbers[(numbers < -size) | (numbers >= size)][0], axis, size)
    return where(ufuncs.less(index, 0), index + size, index)


class _Advanced:
    """An index with arrays in it, as a basic index followed by one `take` on adjacent axes."""

    indices: Value  # flat positions along `axes`

    def __init__(self, shape: Shape, parts: list[Any]) -> None:
        self.basic: list[slice | None] = []
        self.axes: list[int] = []  # those of the basic view that the arrays address
        self._axis = 0
        for part in parts:
            self._add(part, shape)
        places = [i for i, p in enumerate(parts) if type(p) is int or not _is_basic(p)]
        # NumPy puts the arrays' axes first unless they stand side by side in the index.
        self.start = self.axes[0] if places[-1] - places[0] == len(places) - 1 else 0

    def _add(self, part: Any, shape: Shape) -> None:
        if part is ...:
            return
        if part is None or type(part) is slice:
            self.basic.append(part)
            self._axis += part is not None
            return
        is_mask = dtype_of(part).kind == "b"
        count = len(part.shape) if is_mask else 1
        extent = shape[self._axis : self._axis + count]
        if is_mask and any(n and n != size for n, size in zip(part.shape, extent, strict=True)):
            raise IndexError(
                f"boolean index did not match indexed array: its shape is {part.shape} but "
                f"that of the axes is {extent}"
            )
        index = true_positions(part) if is_mask else in_range(part, extent[0], self._axis)
        if self.axes:
            _check_broadcast(self.indices, index)
            index = self.indices * math.prod(extent) + index
        self.indices = index
        self.axes += range(len(self.basic), len(self.basic) + max(count, 1))
        self.basic.extend([_EVERYTHING] * count if count else [None])
        self._axis += count

    def select(self, value: Value) -> Value:
        """Apply the arrays to the value of the basic view."""
        others = [axis for axis in range(len(value.shape)) if axis not in self.axes]
        value = layout.permute(value, others[: self.start] + self.axes + others[self.start :])
        span, after = len(self.axes), len(others) - self.start
        return indexing.take(value, self.indices, span=span, after=after)

    def laid_out(self, selected: Value) -> Any:
        """NumPy stores the arrays' axes outermost, which decides what a later reshape aliases."""
        stop = self.start + len(shape_of(self.indices))
        if math.prod(selected.shape[: self.start]) < 2 or selected.dtype.kind not in "fc":
            return wrap(selected)
        order = [*range(self.start, stop), *range(self.start), *range(stop, len(selected.shape))]
        stored = as_tracked_array(wrap(layout.copy(layout.permute(selected, order), order="C")))
        back = (layout.transpose, {"order": layout.inverse_order(order)})
        return stored.view_by((back,), selected.shape)

    def positions(self, x: TrackedArray) -> Value:
        return self.select(positions(x.storage.value.shape, _basic_view(x, self.basic).steps))


def _check_broadcast(a: Value, b: Value) -> None:
    try:
        broadcast_shapes(shape_of(a), shape_of(b))
    except ValueError:
        raise IndexError(
            "shape mismatch: indexing arrays could not be broadcast together with shapes "
            f"{shape_of(a)} {shape_of(b)}"
        ) from None


def _is_computed_integer(part: object) -> bool:
    return type(part) is Instruction and not part.shape and part.dtype.kind in "iu"


def _element(storage: Storage, position: int) -> Any:
    """One element of a vector. Parameters are read again and again, so each is recorded once."""
    value = storage.value
    if type(value) is not Instruction or value.tape.closed:
        return wrap(indexing.read(value, at=region(position)))
    if storage.elements is None or storage.elements[0] is not value:
        storage.elements = (value, {})
    known = storage.elements[1]
    if position in known:
        return known[position]
    # A batch of tangents of this element would be a view, which a later write overwrites.
    element = indexing.read(value, at=region(position), detach=True)
    if type(element) is Instruction and element.tape is not value.tape:
        return wrap(element)  # it belongs to a staged body, and ends with that
    return known.setdefault(position, wrap(element))


def _sliced(x: TrackedArray, key: tuple[slice, ...]) -> TrackedArray:
    """The commonest index, by a shorter way."""
    at = region(*[range(n)[part] for n, part in zip(x.shape, key, strict=True)])
    steps = x.steps if at.shape == x.shape and at.covers(x.shape) else with_region(x.steps, at)
    return TrackedArray(x.storage, steps, at.shape, x.writeable)


def get_item(x: object, key: object) -> Any:
    if type(x) is not TrackedArray:
        return get_item(as_tracked_array(x), key)
    if type(x.shape) is not tuple:
        return x.shape.unsized.item(key)  # type: ignore[attr-defined]
    if type(key) is int and len(x.shape) == 1 and not x.steps and 0 <= key < x.shape[0]:
        return _element(x.storage, key)
    given = key if type(key) is tuple else (key,)
    if len(given) == len(x.shape) and set(map(type, given)) == _ONLY_SLICES:
        return _sliced(x, given)
    parts = _parts(key, len(x.shape))
    if all(map(_is_basic, parts)):
        view = _basic_view(x, parts)
        return view if view.shape or _has_ellipsis(parts) else wrap(operand(view))
    if all(_is_basic(part) or _is_computed_integer(part) for part in parts):
        view = _computed_view(x, parts)
        return view if view.shape or _has_ellipsis(parts) else wrap(operand(view))
    advanced = _Advanced(x.shape, parts)
    if x.storage.owned and x.dtype == x.storage.value.dtype:
        return advanced.laid_out(x.storage.take(advanced.positions(x)))
    return advanced.laid_out(advanced.select(operand(_basic_view(x, advanced.basic))))


def _has_ellipsis(parts: Sequence[object]) -> bool:
    return any(part is ... for part in parts)


def _computed_view(x: TrackedArray, parts: list[Any]) -> TrackedArray:
    """`x[k]` for a computed integer. In NumPy it is a view, so it sees and makes later writes."""
    view = _basic_view(x, [part if _is_basic(part) else _EVERYTHING for part in parts])
    after = 0
    for part in reversed(parts):
        if not _is_basic(part):
            axis = len(view.shape) - 1 - after
            step = (take_at, {"index": in_range(part, view.shape[axis], axis), "after": after})
            view = view.view_by((step,), view.shape[:axis] + view.shape[axis + 1 :])
        elif part is None or type(part) is slice:
            after += 1
    return view


def fitted(value: object, shape: Shape, dtype: DType) -> Value:
    """`value` cast and broadcast as an assignment would."""
    new = cast(outlived(operand(stripped(value))), dtype)
    if new.shape == shape:
        return new
    given = trimmed = new.shape
    while len(trimmed) > len(shape) and trimmed[0] == 1:
        trimmed = trimmed[1:]
    pairs = zip(trimmed[::-1], shape[::-1], strict=False)
    if len(trimmed) > len(shape) or any(n not in (1, wanted) for n, wanted in pairs):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return layout.broadcast_to(layout.reshape_to(new, trimmed), shape)


def _check_writeable(x: TrackedArray) -> None:
    if not x.writeable:
        raise ValueError("assignment destination is read-only")


def assign(x: TrackedArray, value: object) -> None:
    """`x[...] = value`."""
    _check_writeable(x)
    if type(value) is TrackedArray and value.storage is x.storage and value.steps == x.steps:
        return  # the store that ends `x[key] += ...`
    new = fitted(value, x.shape, x.dtype)
    x.storage.write(x.steps, new if x.steps else as_mutable(new))


def set_item(x: TrackedArray, key: object, value: object) -> None:
    parts = _parts(key, len(x.shape))
    if all(map(_is_basic, parts)):
        view = _basic_view(x, parts)
        assign(view, value if view.shape or _has_ellipsis(parts) else as_element(value))
    elif is_speculating() and all(_is_basic(p) or _is_computed_integer(p) for p in parts):
        assign(_computed_view(x, parts), value)
    elif _is_mask(parts, x.shape) and isinstance(value, float | int | np.generic):
        # This form needs no guard on the mask's length.
        mask = layout.reshape_to(parts[0], parts[0].shape + (1,) * (len(parts) - 1))
        assign(x, wrap(where(mask, fitted(value, (), x.dtype), operand(x))))
    else:
        scatter_into(x, key, value, indexing.scatter)


def _is_mask(parts: list[Any], shape: Shape) -> bool:
    mask = parts[0]
    if type(mask) is not Instruction or mask.dtype.kind != "b":
        return False
    rest_is_whole = all(type(part) is slice and part == _EVERYTHING for part in parts[1:])
    return rest_is_whole and mask.shape == shape[: len(mask.shape)]


def scatter_into(x: TrackedArray, key: object, value: object, primitive: Operation) -> None:
    """Set, or add to, `x[key]` one element at a time."""
    _check_writeable(x)
    parts = _parts(key, len(x.shape))
    if all(map(_is_basic, parts)):
        at = positions(x.storage.value.shape, _basic_view(x, parts).steps)
    else:
        at = _Advanced(x.shape, parts).positions(x)
    x.storage.scatter(primitive, at, fitted(value, at.shape, x.dtype))
