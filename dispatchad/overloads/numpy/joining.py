"""Functions that build an array from parts of others."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatchad.overloads.numpy import creation
from dispatchad.overloads.numpy.shapes import as_shape
from dispatchad.overloads.numpy.support import (
    as_array,
    as_operand,
    raveled,
    rearranged,
    record_through,
)
from dispatchad.primitives import indexing
from dispatchad.primitives.arithmetic import cast
from dispatchad.tape import Value
from dispatchad.tracking import as_tracked_array, overload, plain, see, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.exits import PLAIN, no_rule, status
from dispatchad.tracking.values import common_dtype


def _pieces(arrays: Iterable[Any], dtype: Any, casting: Any) -> list[Value]:
    pieces = [strong_operand(a) for a in arrays]
    if dtype is None:
        return common_dtype(pieces)
    for piece in pieces:
        if not np.can_cast(piece.dtype, dtype, casting):
            raise TypeError(f"Cannot cast {piece.dtype!r} to {dtype!r} by the rule {casting!r}")
    return [cast(piece, np.dtype(dtype)) for piece in pieces]


@overload(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = _pieces(arrays, dtype, casting)
    if axis is None:
        pieces, axis = list(map(raveled, pieces)), 0
    if not pieces[0].shape:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, pieces[0].ndim) - pieces[0].ndim
    return deliver(wrap(indexing.concatenate(pieces, axis)), out)


@overload(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = _pieces(arrays, dtype, casting)
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError("all input arrays must have the same shape")
    ndim = pieces[0].ndim + 1
    return deliver(wrap(indexing.stack(pieces, normalize_axis_index(axis, ndim) - ndim)), out)


@overload(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    value = strong_operand(a)
    if axis is None:
        return np.reshape(roll(wrap(raveled(value)), shift, 0), value.shape)
    axes = normalize_axis_tuple(axis, value.ndim, allow_duplicate=True)
    for count, positive in np.broadcast(plain(shift), axes):
        length, along = value.shape[positive], int(positive) - value.ndim
        cut = length - int(count) % (length or 1)
        parts = [indexing.part_along(value, along, r) for r in (range(cut, length), range(cut))]
        value = indexing.concatenate(parts, along)
    return wrap(value)


@overload(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    pieces = [np.atleast_1d(as_array(a)) for a in tup]
    return concatenate(pieces, 0 if pieces[0].ndim == 1 else 1, **options)


@overload(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    return concatenate([np.atleast_2d(as_array(a)) for a in tup], 0, **options)


@overload(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate([np.atleast_3d(as_array(a)) for a in tup], 2)


@overload(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([a if a.ndim > 1 else a.reshape(a.size, 1) for a in map(as_array, tup)], 1)


@overload(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([arr, values], axis)


@overload(np.block)
def block(arrays: Any) -> Any:
    def layout_of(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(layout_of, x))
        return np.zeros(np.shape(x), bool)

    ndim = np.block(layout_of(arrays)).ndim  # NumPy checks the nesting and the shapes

    def assemble(x: Any) -> tuple[Any, int]:
        if not isinstance(x, list):
            return np.reshape(as_array(x), (1,) * (ndim - np.ndim(x)) + np.shape(x)), 0
        parts, depths = zip(*map(assemble, x), strict=True)
        return concatenate(parts, -1 - depths[0]), depths[0] + 1

    return assemble(arrays)[0] if isinstance(arrays, list) else creation.copy(arrays)


def _expanded(part: Any) -> Any:
    """The numbers for which a slice stands in `np.r_`."""
    if not isinstance(part, slice):
        return part
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if isinstance(step, complex):
        return np.linspace(start, part.stop, int(abs(step)))
    return see(np.arange)(start, part.stop, step)


@overload(type(np.r_).__getitem__)
def concatenator_item(concatenator: Any, key: Any) -> Any:
    """`np.r_[key]` and `np.c_[key]`."""
    parts = key if isinstance(key, tuple) else (key,)
    directive = parts[:1] if isinstance(parts[0], str) else ()
    if directive in (("r",), ("c",)):
        raise no_rule("np.r_ with a directive that makes an np.matrix")
    items = [as_operand(_expanded(part)) for part in parts[len(directive) :]]
    dtype = np.result_type(*items)
    pieces = [as_array(item).astype(dtype, copy=False) for item in items]
    if not directive and concatenator is np.r_:
        return concatenate([np.atleast_1d(piece) for piece in pieces])
    if not directive and concatenator is np.c_ and all(piece.ndim <= 2 for piece in pieces):
        return column_stack(pieces)
    return rearranged(lambda *numbers: concatenator[directive + numbers], *pieces)


@overload(type(np.mgrid).__getitem__)
def grid_item(grid: Any, key: Any) -> Any:
    """`np.mgrid[key]` and `np.ogrid[key]`."""
    if isinstance(key, slice):
        return _expanded(key)
    axes = meshgrid(*map(_expanded, key), sparse=grid is np.ogrid, indexing="ij")
    return axes if grid is np.ogrid else stack(axes)


@overload(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, reps = as_tracked_array(A), as_shape(reps)
    shape = (1,) * (len(reps) - a.ndim) + a.shape
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, shape, strict=True))
    spaced = a.reshape([n for _, length in pairs for n in (1, length)])
    copies = np.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return np.copy(copies, order="C").reshape([count * length for count, length in pairs])


def _along(a: Any, axis: Any, rearrange: Callable[[Any], Any]) -> Any:
    """Rearrange one axis, or the flattened array, as `rearrange` does a range of numbers."""
    a = as_tracked_array(a)
    if axis is None or not a.ndim:
        return rearranged(lambda numbers: rearrange(numbers.ravel()), a)
    axis = normalize_axis_index(axis, a.ndim)
    return a[(slice(None),) * axis + (rearrange(np.arange(a.shape[axis])),)]


@overload(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    return _along(a, axis, lambda numbers: np.repeat(numbers, plain(repeats)))


@overload(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    def remaining(numbers: Any) -> Any:
        if status(obj) is PLAIN or isinstance(obj, slice):
            return np.delete(numbers, plain(obj))
        kept = as_tracked_array(np.ones(len(numbers), bool))
        kept[as_array(obj)] = False
        return np.nonzero(kept)[0]

    return _along(arr, axis, remaining)


@overload(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr = as_array(arr)
    values = as_array(values).astype(arr.dtype, copy=False)
    return rearranged(lambda old, new: np.insert(old, plain(obj), new, axis), arr, values)


@overload(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    a, shape = as_array(a), as_shape(new_shape)
    if not a.size:
        return as_tracked_array(np.zeros(shape, a.dtype))
    return rearranged(lambda numbers: np.resize(numbers, shape), a)


def _pad_with_constants(a: Any, pad_width: Any, constant_values: Any = 0) -> Any:
    if isinstance(pad_width, dict):
        by_axis = {axis % a.ndim: np.broadcast_to(w, 2) for axis, w in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(a.ndim)]
    widths = np.broadcast_to(pad_width, (a.ndim, 2))
    values = np.broadcast_to(as_array(constant_values).astype(a.dtype), (a.ndim, 2))
    for axis in range(a.ndim):
        before, after = (
            np.broadcast_to(values[axis, side], (*a.shape[:axis], width, *a.shape[axis + 1 :]))
            for side, width in enumerate(widths[axis])
        )
        a = concatenate([before, a, after], axis)
    return a


@overload(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    a, pad_width = as_tracked_array(array), plain(pad_width)
    if mode in ("constant", "empty"):
        return _pad_with_constants(a, pad_width, **kwargs)
    if mode in ("edge", "wrap", "reflect", "symmetric") and kwargs.get("reflect_type") != "odd":
        return rearranged(lambda numbers: np.pad(numbers, pad_width, mode, **kwargs), a)
    return record_through(np.pad, a, pad_width, mode, **kwargs)


@overload(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    axes = list(map(as_array, xi))
    grids = np.meshgrid(*[np.zeros(x.size, bool) for x in axes], sparse=True, indexing=indexing)
    results = [x.reshape(grid.shape) for x, grid in zip(axes, grids, strict=True)]
    if not sparse:
        shape = np.broadcast_shapes(*[grid.shape for grid in grids])
        results = [np.broadcast_to(x, shape) for x in results]
    return tuple(creation.copy(x, "C") if copy else x for x in results)
