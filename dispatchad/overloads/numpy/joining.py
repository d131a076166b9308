"""Functions that join arrays, or make grids of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatchad.ir import Value
from dispatchad.overloads.numpy import creation
from dispatchad.overloads.numpy.support import as_array, as_operand, rearranged
from dispatchad.primitives import indexing
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import raveled
from dispatchad.rewriting import see
from dispatchad.tracking import overload, plain, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.exits import no_rule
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
    return deliver(wrap(indexing.concatenate(pieces, axis)), out, casting)


@overload(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = _pieces(arrays, dtype, casting)
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError("all input arrays must have the same shape")
    ndim = pieces[0].ndim + 1
    return deliver(
        wrap(indexing.stack(pieces, normalize_axis_index(axis, ndim) - ndim)), out, casting
    )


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


@overload(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    axes = list(map(as_array, xi))
    grids = np.meshgrid(*[np.zeros(x.size, bool) for x in axes], sparse=True, indexing=indexing)
    results = [x.reshape(grid.shape) for x, grid in zip(axes, grids, strict=True)]
    if not sparse:
        shape = np.broadcast_shapes(*[grid.shape for grid in grids])
        results = [np.broadcast_to(x, shape) for x in results]
    return tuple(creation.copy(x, "C") if copy else x for x in results)
