"""Weighted averages, covariances and histograms."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dispatchad.overloads.numpy.reductions import given
from dispatchad.overloads.numpy.sorting import searchsorted
from dispatchad.overloads.numpy.support import as_array, as_inexact, as_operand, demand, with_value
from dispatchad.primitives import indexing
from dispatchad.tracking import as_tracked_array, overload, plain, strong_operand, wrap
from dispatchad.tracking.conditions import use_once


def weights_like(a: Any, weights: Any, axis: Any) -> Any:
    """Weights that are given along `axis`, in the shape of `a`."""
    weights = as_array(weights)
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[k] for k in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    padded = weights.reshape(weights.shape + (1,) * (a.ndim - len(axes)))
    return np.broadcast_to(np.moveaxis(padded, range(len(axes)), axes), a.shape)


@overload(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    a, keepdims = as_array(a), given(keepdims, False)
    if weights is None:
        mean = np.mean(a, axis, keepdims=keepdims)
        return (mean, np.full(mean.shape, a.size / mean.size)[()]) if returned else mean
    weights = weights_like(a, weights, axis)
    total = np.sum(weights, axis, np.result_type(a, weights, 1.0), keepdims=keepdims)
    demand(total != 0, ZeroDivisionError("Weights sum to zero, can't be normalized"))
    mean = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def _variables(m: Any, rowvar: bool) -> Any:
    m = as_array(m)
    if m.ndim > 2:
        raise ValueError("m has more than 2 dimensions")
    return m.T if m.ndim == 2 and not rowvar else np.atleast_2d(m)


@overload(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    data = _variables(m, rowvar)
    if y is not None:
        data = np.concatenate([data, _variables(y, rowvar or np.shape(y)[:1] == (1,))])
    data = data.astype(dtype or np.result_type(data, np.float64), copy=False)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        centred = data - np.mean(data, 1, keepdims=True)
        weighted, freedom = centred, data.shape[1] - ddof
    else:
        counts, trust = (1.0 if w is None else as_array(w) for w in (fweights, aweights))
        demand((counts >= 0) & (trust >= 0), ValueError("weights cannot be negative"))
        weights = counts * trust
        centred = data - average(data, 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = np.sum(weights) - ddof * np.sum(weights * trust) / np.sum(weights)
    return np.squeeze(centred @ weighted.T.conj() / (freedom * (freedom > 0)))


@overload(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    r = c / deviations[:, None] / deviations
    if r.dtype.kind == "c":
        return r
    # The clip only mends rounding, so it must not flatten the curvature at a perfect correlation.
    return with_value(np.clip(r, -1, 1), r)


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
        demand(edges[1:] >= edges[:-1], ValueError("`bins` must increase monotonically"))
        return edges
    if range is None:
        range = (np.min(a), np.max(a)) if a.size else (0, 1)
    low, high = map(as_operand, range)
    demand(np.isfinite(high - low) & (low <= high), ValueError("the range is not finite or empty"))
    margin = 0.5 * (low == high)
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
