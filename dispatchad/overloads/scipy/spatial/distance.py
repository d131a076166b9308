"""Distances. Each metric works along the last axis of two arrays that broadcast."""

import functools
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from dispatchad.overloads.numpy.creation import array, asarray
from dispatchad.overloads.numpy.fallback import overload_while_finite, while_finite
from dispatchad.overloads.numpy.reductions import squared_magnitude
from dispatchad.overloads.numpy.support import as_inexact, demand, norm_in_range, with_value
from dispatchad.rewriting import see
from dispatchad.tracking import overload
from dispatchad.tracking.exits import no_rule


def _weights(w: Any) -> Any:
    w = asarray(w)
    demand(~(w < 0), ValueError("Input weights should be all non-negative"))
    return w


def _total(terms: Any, w: Any) -> Any:
    return (terms if w is None else terms * _weights(w)).sum(-1)


def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    if "c" in (u.dtype.kind, v.dtype.kind):  # SciPy's releases differ in whether they conjugate
        raise no_rule("sqeuclidean of complex vectors")
    return _total((u - v) ** 2, w)


def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    def length(gap: Any) -> Any:
        return np.sqrt(_total(squared_magnitude(gap), w))

    # For two vectors, though not for many, SciPy keeps the squares in range.
    return norm_in_range(length, u - v) if u.ndim == 1 else length(u - v)


def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _total(abs(u - v), w)


def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return (abs(u - v) if w is None else np.where(_weights(w) > 0, abs(u - v), 0)).max(-1)


def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if p == np.inf:
        return chebyshev(u, v, w)
    if type(p) in (int, float) and p == 2:
        return euclidean(u, v, w)
    return _total(abs(u - v) ** p, w) ** (1 / p)


def cosine(u: Any, v: Any, w: Any = None) -> Any:
    if "c" in (u.dtype.kind, v.dtype.kind):
        raise no_rule("the cosine or correlation distance between complex vectors")
    w = None if w is None else _weights(w) / np.sum(asarray(w))
    found = 1 - _total(u * v, w) / _product_of_norms(_total(u * u, w), _total(v * v, w))
    # The clip only mends rounding, so it must not flatten the curvature at parallel vectors.
    return with_value(np.clip(found, 0, 2), found)


def _product_of_norms(uu: Any, vv: Any) -> Any:
    """SciPy takes one root for two vectors, and two for many, which round and overflow apart."""
    return np.sqrt(uu) * np.sqrt(vv) if uu.ndim else np.sqrt(uu * vv)


def correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    if centered:
        weight = u.shape[-1] if w is None else np.sum(asarray(w))
        u, v = (x - (_total(x, w) / weight)[..., None] for x in (u, v))
    return cosine(u, v, w)


def seuclidean(u: Any, v: Any, V: Any) -> Any:
    return euclidean(u, v, 1 / asarray(V))


def mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return np.sqrt((((u - v) @ asarray(VI)) * (u - v)).sum(-1))


def braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return cityblock(u, v, w) / cityblock(u, -v, w)


def canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    terms = abs(u - v) / np.where(size == 0, 1, size)
    # For two vectors, though not for many, SciPy skips the terms that are NaN.
    return (
        _total(terms, w) if terms.ndim > 1 else np.nansum(terms * (1 if w is None else _weights(w)))
    )


_METRICS: dict[str, Any] = {
    metric.__name__: metric
    for metric in (
        *(sqeuclidean, euclidean, cityblock, chebyshev, minkowski, cosine, correlation),
        *(seuclidean, mahalanobis, braycurtis, canberra),
    )
}


def _between_vectors(metric: Any, /, u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    u, v = as_inexact(asarray(u)), as_inexact(asarray(v))
    if u.ndim != 1 or v.ndim != 1:
        raise ValueError("Input vector should be 1-D.")
    return metric(u, v, *args, **kwargs)


for _name, _metric in _METRICS.items():
    overload_while_finite(getattr(distance, _name))(functools.partial(_between_vectors, _metric))


def _measure(metric: Any, points: list[Any], options: dict[str, Any]) -> Any:
    if metric not in _METRICS:
        raise no_rule(f"the distance metric {metric!r}")
    if metric == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(points), axis=0, ddof=1)
    if metric == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(points).T))).T
    return functools.partial(_METRICS[metric], **options)


def _points(x: Any) -> Any:
    x = asarray(x, float)
    if x.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    return x


@overload(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    if callable(metric):
        return array([[see(metric)(u, v, **options) for v in b] for u in a], float)
    found = _measure(metric, [a, b], dict(options))(a[:, None], b[None])
    return while_finite(found, distance.cdist, a, b, metric, **options)


@overload(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    x = _points(X)
    first, second = np.triu_indices(len(x), 1)
    if callable(metric):
        pairs = zip(first, second, strict=True)
        return array([see(metric)(x[i], x[j], **options) for i, j in pairs], float)
    found = _measure(metric, [x], dict(options))(x[first], x[second])
    return while_finite(found, distance.pdist, x, metric, **options)


@overload(spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = None) -> Any:
    a, b = as_inexact(x), as_inexact(y)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("x and y must be 2-dimensional, with the same number of columns")
    a = a.astype(np.result_type(a, float), copy=False)
    return minkowski(a[:, None], b[None], p)


@overload(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = asarray(X)
    size = len(distance.squareform(np.zeros(x.shape), force))  # raises if the shape is wrong
    if x.ndim == 2:
        if checks:
            demand(x == x.T, ValueError("Distance matrix 'X' must be symmetric."))
            diagonal = x[np.diag_indices(len(x))]
            demand(diagonal == 0, ValueError("Distance matrix 'X' diagonal must be zero."))
        return x[np.triu_indices(len(x), 1)]
    places = distance.squareform(np.arange(1, len(x) + 1)).reshape(size, size)
    return np.concatenate([np.zeros(1, x.dtype), x])[places]
