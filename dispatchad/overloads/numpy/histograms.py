"""Counting values, or summing their weights, in bins."""

import math
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.sorting import searchsorted
from dispatchad.overloads.numpy.support import as_array, as_inexact, as_operand, demand
from dispatchad.primitives import indexing
from dispatchad.tracking import as_tracked_array, overload, plain, strong_operand, wrap
from dispatchad.tracking.conditions import use_once


def _totals(bins: Any, weights: Any, length: int) -> Any:
    """The sum of the weights in each bin. The bins are known to be in range."""
    values = strong_operand(np.ones(bins.shape, np.intp) if weights is None else weights)
    if values.shape != bins.shape:
        raise ValueError("The weights and the data don't have the same shape.")
    blank = np.zeros(length, values.dtype)
    return wrap(indexing.scatter_add(blank, values, strong_operand(bins), span=1, after=0))


@overload(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = as_array(x).astype(np.intp, casting="same_kind")
    demand(bins >= 0, ValueError("'list' argument must have no negative elements"))
    length = int(np.maximum(np.max(bins, initial=-1) + 1, minlength))
    return _totals(bins, None if weights is None else as_array(weights).astype(float), length)


@overload(np.histogram_bin_edges)
def bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    a = as_inexact(a)
    if isinstance(bins, str):
        use_once()  # no guard can tell when the estimate would change
        numbers: Any = [x if x is None else as_tracked_array(x).peek() for x in (a, range, weights)]
        bins = len(np.histogram_bin_edges(numbers[0], bins, *numbers[1:])) - 1
    if as_array(bins).ndim:
        edges = as_array(bins)
        demand(~(edges[1:] < edges[:-1]), ValueError("`bins` must increase monotonically"))
        return edges
    if range is None:
        range = (np.min(a), np.max(a)) if a.size else (0, 1)
    low, high = map(as_operand, range)
    demand(np.isfinite(high - low) & (low <= high), ValueError("the range is not finite or empty"))
    margin = np.multiply(low == high, 0.5, dtype=np.result_type(low, high, a.dtype))
    return np.linspace(low - margin, high + margin, plain(bins) + 1)


def _histogram(columns: list[Any], edges: list[Any], weights: Any, density: Any) -> Any:
    shape = [len(e) + 1 for e in edges]  # with a bin at either end for what lies outside
    cells: Any = 0
    for column, e in zip(columns, edges, strict=True):
        cells = cells * (len(e) + 1) + searchsorted(e, column, "right") - (column == e[-1])
    totals = _totals(cells, weights, math.prod(shape)).reshape(shape)[(slice(1, -1),) * len(edges)]
    if density:
        totals = totals / np.sum(totals)
        for axis, e in enumerate(edges):
            totals = totals / np.diff(e).reshape((-1,) + (1,) * (len(edges) - 1 - axis))
    return totals


@overload(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = bin_edges(a, bins, range, weights)
    return _histogram([as_array(a)], [edges], weights, density), edges


@overload(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    table = as_array(sample)
    columns = list(
        table.T if isinstance(sample, np.ndarray) and table.ndim == 2 else np.atleast_2d(table)
    )
    bins = bins if hasattr(bins, "__len__") else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    edges = [bin_edges(*axis) for axis in zip(columns, bins, ranges, strict=True)]
    return as_inexact(_histogram(columns, edges, weights, density)), edges


@overload(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if hasattr(bins, "__len__") and len(bins) > 2:
        bins = [bins, bins]
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
