"""`reduce`, `accumulate`, `outer`, `at` and `reduceat`, for any ufunc with a rule."""

import functools
from typing import Any

import numpy as np

from dispatchad.overloads.numpy import reductions
from dispatchad.overloads.numpy.reductions import given, merged_last, negative_axes
from dispatchad.overloads.numpy.selecting import flattened
from dispatchad.overloads.numpy.storing import store_into
from dispatchad.overloads.numpy.support import as_array, as_operand, laid_out_like, numbered
from dispatchad.primitives import indexing
from dispatchad.primitives.layout import with_unit_axes
from dispatchad.private_names import NO_VALUE
from dispatchad.tracking import as_tracked_array, plain, strong_operand, wrap
from dispatchad.tracking.calls import UFUNC_METHODS
from dispatchad.tracking.subscripts import scatter_into

_TOTALS = {np.add: reductions.sum_, np.multiply: reductions.prod}
_EXTREMES = {np.maximum: reductions.max_, np.minimum: reductions.min_}
_RUNNING = {np.add: np.cumsum, np.multiply: np.cumprod}
# These may be regrouped, so that n elements take log n steps.
_ASSOCIATIVE = frozenset(
    {np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot}
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or}
)


def _in_result_dtype(ufunc: Any, array: Any, dtype: Any) -> Any:
    a = as_tracked_array(array)
    return a.astype(ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype, copy=False)


def _fold(ufunc: Any, rows: Any) -> Any:
    """Reduce the first axis."""
    if ufunc not in _ASSOCIATIVE or len(rows) == 1:
        return functools.reduce(ufunc, rows[1:], rows[0].copy())
    half = len(rows) // 2
    paired = ufunc(rows[:half], rows[half : 2 * half])
    return _fold(ufunc, np.concatenate([paired, rows[-1:]]) if len(rows) % 2 else paired)


def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    options = {"keepdims": keepdims, "initial": initial, "where": where}
    if ufunc in _TOTALS:
        return _TOTALS[ufunc](array, axis, dtype, **options)
    a = _in_result_dtype(ufunc, array, dtype)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](a, axis, **options)
    axes = negative_axes(axis, a.ndim)

    def as_rows(x: Any) -> Any:
        merged = wrap(merged_last(strong_operand(np.broadcast_to(x, a.shape)), axes))
        return np.moveaxis(merged, -1, 0)

    rows, start = as_rows(a), given(initial)
    if start is None and (where is not True or len(rows) < 2):
        start = ufunc.identity
        if start is None and (where is not True or not len(rows)):
            raise ValueError(f"{ufunc.__name__} has no identity, so one has to specify 'initial'")
    if start is not None:
        start = np.broadcast_to(as_array(start).astype(a.dtype), (1, *rows.shape[1:]))
    if where is True:
        result = _fold(ufunc, rows if start is None else np.concatenate([start, rows]))
    else:
        result = start[0]
        for row, wanted in zip(rows, as_rows(as_array(where)), strict=True):
            result = np.where(wanted, ufunc(result, row), result)[()]
    return np.reshape(result, with_unit_axes(a.shape, axes)) if keepdims else result


def accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    if ufunc in _RUNNING:
        return _RUNNING[ufunc](as_array(array), axis, dtype)  # type: ignore[operator]
    rows = np.moveaxis(_in_result_dtype(ufunc, array, dtype), axis, 0).copy()
    if ufunc in _ASSOCIATIVE:
        width = 1
        while width < len(rows):
            rows = np.concatenate([rows[:width], ufunc(rows[:-width], rows[width:])])
            width *= 2
    else:
        for i in range(1, len(rows)):
            rows[i] = ufunc(rows[i - 1], rows[i])
    return laid_out_like(array, np.moveaxis(rows, 0, axis))


def outer(ufunc: Any, a: Any, b: Any, /, **kwargs: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)


def reduceat(ufunc: Any, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    rows, starts = np.moveaxis(_in_result_dtype(ufunc, array, dtype), axis, 0), plain(indices)
    result = as_tracked_array(ufunc.reduceat(np.ones(rows.shape, rows.dtype), starts, 0, dtype))
    starts = np.asarray(starts, np.intp)
    lengths = np.maximum(np.diff(starts, append=len(rows)), 1)
    for length in np.unique(lengths):  # segments of one length reduce together
        which = np.flatnonzero(lengths == length)
        segments = rows[starts[which] + np.arange(length)[:, None]]
        result[which] = reduce(ufunc, segments, 0, dtype) if length > 1 else segments[0]
    return laid_out_like(array, np.moveaxis(result, 0, axis))


def _apply_at(ufunc: Any, a: Any, indices: Any, *operands: Any) -> None:
    if ufunc is np.add or ufunc is np.subtract:
        change = as_operand(operands[0])
        scatter_into(a, indices, change if ufunc is np.add else -change, indexing.scatter_add)
        return
    chosen = numbered(a.shape)[plain(indices)]
    places, flat = np.ravel(chosen), flattened(a)
    others = [np.broadcast_to(as_array(x), np.shape(chosen)).ravel() for x in operands]
    waiting = np.arange(places.size)
    while waiting.size:  # in each round, the earliest remaining update of every element
        first = np.unique(places[waiting], return_index=True)[1]
        now, waiting = waiting[first], np.delete(waiting, first)
        flat[places[now]] = ufunc(flat[places[now]], *[x[now] for x in others])


def at(ufunc: Any, a: Any, /, *args: Any) -> None:
    store_into(ufunc.at, functools.partial(_apply_at, ufunc), a, *args)


UFUNC_METHODS.update(reduce=reduce, accumulate=accumulate, outer=outer, reduceat=reduceat, at=at)
