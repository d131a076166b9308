"""Medians, quantiles and percentiles, with or without NaN."""

import functools
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.reductions import given, merged_last, negative_axes
from dispatchad.overloads.numpy.sorting import argsort, sort
from dispatchad.overloads.numpy.statistics import weights_like
from dispatchad.overloads.numpy.support import as_array, as_inexact, demand, gather_in_rows
from dispatchad.primitives.layout import with_unit_axes
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.calls import deliver

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _halfway(rank: Any) -> Any:
    return (np.floor(rank) + np.ceil(rank)) / 2


# The rank, from zero and perhaps fractional, of quantile q among n values.
_RANKS: dict[str, Any] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: _halfway((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}


# These pick one of the values, and never compute with its neighbours.
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
# A median is the mean of the middle values, which no method of NumPy's is beside an infinity.
_MEDIAN = "the median"


def _rank(method: str, n: Any, q: Any) -> Any:
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return n * q + alpha + q * (1 - alpha - beta) - 1
    if method not in _RANKS:
        raise ValueError(f"{method!r} is not a valid method")
    return _RANKS[method](n, q)


def _interpolated(ranked: Any, rank: Any, count: Any, method: str) -> Any:
    """Among the first `count` values of each sorted row. Infinities spoil what they do in NumPy."""
    last = np.maximum(count - 1, 0)
    is_end = (rank < 0) | (rank >= last)
    rank = np.where(rank < 0, 0, np.where(rank > last, last, rank))
    if method in _PICKING:
        return gather_in_rows(ranked, rank.astype(np.intp))
    below = np.floor(rank)
    if method == "averaged_inverted_cdf":  # which reaches a whole rank from below
        below = np.ceil(rank) - 1
        is_end = below < 0
    below = np.clip(below.astype(np.intp), 0, np.maximum(last - 1, 0))
    low, high = (gather_in_rows(ranked, k) for k in (below, np.minimum(below + 1, last)))
    share = (rank - below).astype(ranked.dtype)
    with np.errstate(invalid="ignore"):
        # The neighbour of an end gives the slope in the rank, but has no part in the value.
        end, gap = np.where(share < 0.5, low, high), high - low
        gap = np.where(is_end & ~np.isfinite(gap), end - end, gap)
        return np.where(share < 0.5, low + gap * share, high - gap * (1 - share))


def _middle(ranked: Any, count: Any) -> Any:
    places = np.maximum(np.atleast_1d(count) - 1, 0) // 2, np.atleast_1d(count) // 2
    low, high = (gather_in_rows(ranked, k) for k in places)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(count % 2 == 1, low, (low + high) / 2)


def _weighted(rows: Any, weights: Any, q: Any) -> Any:
    demand(weights >= 0, ValueError("Weights must be non-negative."))
    order = argsort(rows)
    shares = np.cumsum(gather_in_rows(np.where(np.isnan(rows), 0, weights), order), -1)
    total = shares[..., -1]
    is_valid = (np.isfinite(total) & (total > 0)) | np.all(np.isnan(rows), -1)
    demand(is_valid, ValueError("Weights included NaN, inf or were all zero."))
    shares = (shares / shares[..., -1:])[..., None, :]
    rank = np.sum((shares < q[:, None]) | (shares == 0), -1)
    return gather_in_rows(rows, gather_in_rows(order, np.minimum(rank, rows.shape[-1] - 1)))


def _quantile(
    whole: int,
    skip_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
    interpolation: str | None = None,
) -> Any:
    if method == "linear" and whole == 1 and as_array(q).dtype.kind in "biu":
        method = "lower"  # NumPy then takes the ends as they are
    dtype = as_array(a).dtype
    a, q, method = as_inexact(a), as_array(q) / whole, interpolation or method
    demand((q >= 0) & (q <= 1), ValueError(f"Quantiles must be in the range [0, {whole}]"))
    axes = negative_axes(axis, a.ndim)
    rows = wrap(merged_last(strong_operand(a), axes))
    if not rows.shape[-1]:
        rows = np.full((*rows.shape[:-1], 1), np.nan, a.dtype)
    if weights is None:
        count = np.sum(~np.isnan(rows), -1, keepdims=True) if skip_nan else rows.shape[-1]
        if method is _MEDIAN:
            found = _middle(sort(rows), count)
        else:
            n = count.astype(q.dtype) if skip_nan else count
            found = _interpolated(sort(rows), _rank(method, n, q.ravel()), count, method)
    elif method == "inverted_cdf":
        weights = merged_last(strong_operand(weights_like(a, weights, axis)), axes)
        found = _weighted(rows, wrap(weights), q.ravel())
    else:
        raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
    if not skip_nan:
        found = np.where(np.any(np.isnan(rows), -1, keepdims=True), np.nan, found)
    if method in _PICKING and a.size:
        found = found.astype(dtype, copy=False)
    shape = with_unit_axes(a.shape, axes) if given(keepdims) else rows.shape[:-1]
    found = np.moveaxis(found, -1, 0).copy("K" if skip_nan else "C")  # in NumPy's memory order
    return deliver(found.reshape(q.shape + shape)[()], out)


def _median(
    skip_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: Any = False,
) -> Any:
    return _quantile(1, skip_nan, a, 0.5, axis, out, method=_MEDIAN, keepdims=keepdims)


overload(np.quantile)(functools.partial(_quantile, 1, False))
overload(np.nanquantile)(functools.partial(_quantile, 1, True))
overload(np.percentile)(functools.partial(_quantile, 100, False))
overload(np.nanpercentile)(functools.partial(_quantile, 100, True))
overload(np.median)(functools.partial(_median, False))
overload(np.nanmedian)(functools.partial(_median, True))
