"""Weighted averages and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dispatchad.overloads.numpy.reductions import given
from dispatchad.overloads.numpy.support import as_array, demand, with_value
from dispatchad.tracking import overload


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
        demand(np.logical_not((counts < 0) | (trust < 0)), ValueError("weights cannot be negative"))
        weights = counts * trust
        centred = data - average(data, 1, weights, keepdims=True)
        weighted = centred * weights
        freedom = np.sum(weights) - ddof * np.sum(weights * trust) / np.sum(weights)
    return np.squeeze(centred @ weighted.T.conj() / abs(freedom * (freedom > 0)))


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
