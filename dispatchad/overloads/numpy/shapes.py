"""Functions that give another view of an array's elements."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatchad.ir import Shape
from dispatchad.overloads.numpy.support import as_array, through
from dispatchad.primitives import layout
from dispatchad.tracking import Tracked, TrackedArray, as_tracked_array, overload, plain
from dispatchad.tracking.assumptions import SameMemoryOrder, assume
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.storage import positions

viewing = functools.partial(overload, on_constants=True)


def as_shape(shape: Any) -> Shape:
    shape = plain(shape)
    return tuple(map(operator.index, shape if np.ndim(shape) else (shape,)))


def reshaped(a: Any, shape: Shape, writeable: bool = True) -> Any:
    """A view in another shape, whatever the memory layout."""
    a = as_tracked_array(a)
    steps = () if shape == a.shape else ((layout.reshape, {"old": a.shape, "new": shape}),)
    return a.view_by(steps, shape, writeable)


def memory_layout(a: TrackedArray) -> Any:
    """A plain array with the strides that `a` would have in NumPy."""
    stored: Any = getattr(a.storage.value, "value", a.storage.value)
    # The tape keeps a repeated value compactly where NumPy would hold a full array.
    return np.asarray(positions(stored.shape, a.steps)) if 0 in stored.strides else a.outline()


def _layout_that_matters(a: TrackedArray) -> Any:
    """For orders "A" and "K". A replay then needs inputs that are laid out as these were."""
    if sum(length > 1 for length in a.shape) > 1 and status(a) > CONSTANT:
        assume(SameMemoryOrder)
    return memory_layout(a)


def _view_or_copy(a: Any, shape: Shape, is_view: bool) -> Any:
    """Which it is depends on the memory order, and that matters once either array is written to."""
    result = reshaped(a if is_view else np.copy(a, order="C"), shape)
    if sum(length > 1 for length in a.shape) > 1 and status(a) > CONSTANT:
        a.storage.is_reshaped = result.storage.is_reshaped = True
    return result


def _index_order(a: TrackedArray, order: Any) -> str:
    if order in ("A", "a"):
        return "F" if _layout_that_matters(a).flags.fnc else "C"
    if order not in ("C", "F", "c", "f", None):
        raise ValueError(f"order must be one of 'C', 'F' or 'A' (got {order!r})")
    return str(order or "C").upper()


@viewing(np.reshape)
def reshape(
    a: Any, /, shape: Any = None, order: Any = "C", *, copy: Any = None, newshape: Any = None
) -> Any:
    a = as_tracked_array(a)
    shape = as_shape(newshape if shape is None else shape)
    if _index_order(a, order) == "F":
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    before = memory_layout(a)
    after = before.reshape(shape)
    is_view = not copy and (before.flags.c_contiguous or np.may_share_memory(before, after))
    if copy is False and not is_view:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _view_or_copy(a, after.shape, is_view)


@viewing(np.ravel)
def ravel(a: Any, order: Any = "C") -> Any:
    a = as_tracked_array(a)
    if order in ("K", "k"):
        strides = _layout_that_matters(a).strides
        a = transpose(a, sorted(range(a.ndim), key=lambda axis: -abs(strides[axis])))
    elif _index_order(a, order) == "F":
        a = transpose(a)
    return _view_or_copy(a, (a.size,), memory_layout(a).flags.c_contiguous)


@viewing(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    a = as_tracked_array(a)
    order = (
        tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(as_shape(axes), a.ndim)
    )
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    steps = () if list(order) == sorted(order) else ((layout.transpose, {"order": order}),)
    return a.view_by(steps, tuple(a.shape[axis] for axis in order))


@viewing(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(np.ndim(a)))
    i, j = (normalize_axis_index(axis, len(order)) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


@viewing(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # NumPy can work out the order on an empty array whose lengths number its axes.
    probe = np.empty(range(np.ndim(a)))
    return transpose(a, np.moveaxis(probe, source, destination).shape)


@viewing(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = as_tracked_array(a)
    return reshaped(a, a.outline().squeeze(axis).shape)


@viewing(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = as_tracked_array(a)
    return reshaped(a, np.expand_dims(a.outline(), axis).shape)


def _at_least(function: Callable[..., Any], *arrays: Any) -> Any:
    tracked = [as_tracked_array(a) if isinstance(a, list | tuple | Tracked) else a for a in arrays]
    results = [
        reshaped(a, function(a.outline()).shape) if type(a) is TrackedArray else function(a)
        for a in tracked
    ]
    return results[0] if len(results) == 1 else tuple(results)


_function: Any
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    viewing(_function)(functools.partial(_at_least, _function))


@viewing(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    a = as_tracked_array(array)
    shape = np.broadcast_to(a.outline(), as_shape(shape)).shape
    a = reshaped(a, (1,) * (len(shape) - a.ndim) + a.shape, writeable=False)
    steps = () if a.shape == shape else ((layout.broadcast, {"old": a.shape, "new": shape}),)
    return a.view_by(steps, shape)


@viewing(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = as_tracked_array(a)
    count = a.outline().diagonal(offset, axis1, axis2).shape[-1]
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = a.shape[-2:]
    start = offset if offset >= 0 else -offset * columns
    flat = reshaped(a, (*a.shape[:-2], rows * columns), writeable=False)
    return flat[..., start : start + count * (columns + 1) : columns + 1]


@viewing(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    v = as_tracked_array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = len(v) + abs(k)
    flat = as_tracked_array(np.zeros(size * size, v.dtype))
    flat[(k if k >= 0 else -k * size) :: size + 1][: len(v)] = v
    return reshaped(flat, (size, size))


@viewing(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = as_tracked_array(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


viewing(np.flipud)(lambda m: flip(m, 0))
viewing(np.fliplr)(lambda m: flip(m, 1))
viewing(np.matrix_transpose)(lambda x: swapaxes(x, -1, -2))
through("rot90 rollaxis unstack hsplit vsplit dsplit", on_constants=True)


def _split(function: Any, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    a = as_tracked_array(ary)
    before = (slice(None),) * normalize_axis_index(axis, a.ndim)
    parts = function(np.arange(a.shape[axis]), plain(indices_or_sections))
    return [a[(*before, slice(p[0], p[-1] + 1) if p.size else slice(0))] for p in parts]


for _function in (np.split, np.array_split):
    viewing(_function)(functools.partial(_split, _function))


@viewing(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = list(map(as_array, args))
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays)
