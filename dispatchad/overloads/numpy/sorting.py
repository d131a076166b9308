"""Sorting, searching and sets. At a tie, each element keeps the place that the sort gave it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Primitive
from dispatchad.overloads.numpy.shapes import as_shape
from dispatchad.overloads.numpy.support import (
    as_array,
    gather,
    gather_in_rows,
    laid_out_like,
    through,
)
from dispatchad.primitives import ordering
from dispatchad.tracking import as_tracked_array, overload, strong_operand, wrap
from dispatchad.tracking.values import common_dtype

through("sort_complex union1d intersect1d setdiff1d setxor1d top_k")


def _on_last_axis(function: Callable[[Any], Any], a: Any, axis: Any) -> Any:
    a = as_array(a)
    if axis is None or (a.ndim == 1 and axis in (0, -1)):
        return function(a if a.ndim == 1 else np.ravel(a))
    return laid_out_like(a, np.moveaxis(function(np.moveaxis(a, axis, -1)), -1, axis))


def _order(rows: Any, kind: Any = "stable", descending: Any = False) -> Any:
    if descending:  # NaN still comes last
        rows = -rows if rows.dtype.kind in "fc" else ~rows
    return wrap(ordering.argsort(strong_operand(rows), kind=kind))


@overload(np.argsort)
def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    a, kind = np.atleast_1d(as_array(a)), "stable" if stable else kind
    return _on_last_axis(lambda rows: _order(rows, kind, descending), a, axis)


@overload(np.sort)
def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: None = None,
    *,
    stable: Any = None,
    descending: Any = None,
) -> Any:
    return _on_last_axis(
        lambda rows: gather_in_rows(rows, _order(rows, "stable", descending)), a, axis
    )


def _partitioning(primitive: Primitive, rows: Any, kth: Any, descending: Any) -> Any:
    direction = {"descending": True} if descending else {}  # new in NumPy 2.6
    return wrap(primitive(strong_operand(rows), kth=as_shape(kth), **direction))


@overload(np.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: None = None, descending: Any = None
) -> Any:
    return _on_last_axis(
        lambda rows: _partitioning(ordering.argpartition, rows, kth, descending), a, axis
    )


@overload(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: None = None, descending: Any = None
) -> Any:
    def partitioned(rows: Any) -> Any:
        # NumPy's `partition` and `argpartition` leave the two sides in different orders.
        return gather_in_rows(rows, _partitioning(ordering.partition_order, rows, kth, descending))

    return _on_last_axis(partitioned, a, axis)


@overload(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = (np.moveaxis(as_array(key), axis, -1) for key in keys)
    order = _order(first)
    for key in others:
        order = gather_in_rows(order, _order(gather_in_rows(key, order)))
    return np.moveaxis(order, -1, axis)


@overload(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table = a if sorter is None else as_tracked_array(a)[sorter]
    operands = common_dtype([strong_operand(table), strong_operand(v)])
    return wrap(ordering.searchsorted(*operands, side=side))


@overload(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = as_array(bins), "left" if right else "right"
    if not np.any(bins[1:] < bins[:-1]):
        return searchsorted(bins, x, side)
    if not np.any(bins[1:] > bins[:-1]):
        return len(bins) - searchsorted(bins[::-1], x, side)
    raise ValueError("bins must be monotonically increasing or decreasing")


@overload(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    element, table = as_array(element), sort(test_elements, None)
    if not table.size:
        return np.full(element.shape, invert)
    nearest = gather(table, np.minimum(searchsorted(table, element), table.size - 1))
    return nearest != element if invert else nearest == element


@overload(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    a = as_tracked_array(ar)
    items = np.ravel(a) if axis is None else np.moveaxis(a, axis, 0)
    rows = items.reshape(len(items), -1 if items.size else 1)
    order = lexsort(rows.T[::-1])
    ranked = rows[order]
    differs = ranked[1:] != ranked[:-1]
    if equal_nan and items.ndim == 1:
        differs = differs & ~np.isnan(ranked[:-1])
    is_first = np.concatenate([np.ones(min(len(rows), 1), bool), np.any(differs, 1)])
    starts = np.flatnonzero(is_first)
    index = gather(order, starts)
    results = [items[index] if axis is None else np.moveaxis(items[index], 0, axis)]
    if return_index:
        results.append(index)
    if return_inverse:
        inverse = gather(np.cumsum(is_first) - 1, _order(order))
        results.append(inverse.reshape(a.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.concatenate([starts[1:], [len(rows)]])[: len(starts)] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _named_unique(function: Any, *wanted: bool) -> None:
    result = type(function(np.zeros(1)))
    overload(function)(lambda x: result(*unique(x, *wanted, equal_nan=False)))


overload(np.unique_values)(lambda x: unique(x, equal_nan=False))
_named_unique(np.unique_all, True, True, True)
_named_unique(np.unique_inverse, False, True, False)
_named_unique(np.unique_counts, False, False, True)
