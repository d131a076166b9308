"""Descriptive statistics and entropies."""

import functools
from typing import Any

import numpy as np
from scipy import special, stats

from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.overloads.numpy.reductions import merged_last, negative_axes
from dispatchad.overloads.numpy.unmasked import inexact_array, unmasked_array
from dispatchad.overloads.scipy.stats.hooks import opaque
from dispatchad.overloads.scipy.stats.samples import Observations
from dispatchad.rewriting import see
from dispatchad.tracking import overload, plain, strong_operand, wrap

_NORMAL_QUARTILE = float(special.ndtri(0.75))
_quiet = np.errstate(all="ignore")


@overload_while_finite(stats.moment)
def moment(
    a: Any,
    order: Any = 1,
    axis: Any = 0,
    nan_policy: str = "propagate",
    *,
    center: Any = None,
    keepdims: bool = False,
    moment: Any = None,
) -> Any:
    sample, orders = Observations(a, axis, nan_policy), plain(order if moment is None else moment)
    if np.any(orders != np.round(orders)):
        raise ValueError("All elements of `order` must be integral.")
    found = [sample.finish(sample.moment(int(n), center), keepdims) for n in np.ravel(orders)]
    return unmasked_array(found) if np.ndim(orders) else found[0]


@overload(stats.skew)
@_quiet
def skew(
    a: Any,
    axis: Any = 0,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    sample = Observations(a, axis, nan_policy)
    found, n = sample.moment(3) / sample.moment(2) ** 1.5, sample.count
    if not bias:
        found = found * np.where(n > 2, np.sqrt(n * (n - 1)) / (n - 2), 1)
    return sample.finish(np.where(sample.is_flat(), np.nan, found), keepdims)


@overload(stats.kurtosis)
@_quiet
def kurtosis(
    a: Any,
    axis: Any = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    sample = Observations(a, axis, nan_policy)
    excess, n = sample.moment(4) / sample.moment(2) ** 2 - 3, sample.count
    if not bias:
        excess = np.where(n > 3, ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3)), excess)
    found = np.where(sample.is_flat(), np.nan, excess if fisher else excess + 3)
    return sample.finish(found, keepdims)


@overload(stats.pmean)
@_quiet
def pmean(
    a: Any,
    p: Any,
    *,
    axis: Any = 0,
    dtype: Any = None,
    weights: Any = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    sample = Observations(unmasked_array(a, dtype), axis, nan_policy, weights)
    x, p = np.where(sample.values < 0, np.nan, sample.values), plain(p, "the power of pmean")
    if not np.isfinite(p):
        raise NotImplementedError("Power mean only implemented for finite `p`")
    if p == 0:
        return sample.finish(np.exp(sample.mean(np.log(x), weights)), keepdims)
    return sample.finish(sample.mean(x**p, weights) ** (1 / p), keepdims)


@overload(stats.gmean)
def gmean(a: Any, axis: Any = 0, dtype: Any = None, weights: Any = None, **options: Any) -> Any:
    return pmean(a, 0, axis=axis, dtype=dtype, weights=weights, **options)


@overload(stats.hmean)
def hmean(a: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
    return pmean(a, -1, axis=axis, dtype=dtype, **options)


@overload_while_finite(stats.gstd)
def gstd(
    a: Any, axis: Any = 0, ddof: Any = 1, *, keepdims: bool = False, nan_policy: str = "propagate"
) -> Any:
    sample = Observations(np.log(unmasked_array(a)), axis, nan_policy)
    return sample.finish(np.exp(np.sqrt(sample.variance(ddof))), keepdims)


@overload_while_finite(stats.zmap)
@_quiet
def zmap(
    scores: Any, compare: Any, axis: Any = 0, ddof: Any = 0, nan_policy: str = "propagate"
) -> Any:
    sample = Observations(compare, axis, nan_policy)
    found = (unmasked_array(scores) - sample.mean()) / np.sqrt(sample.variance(ddof))
    return np.where(sample.is_flat(), np.nan, found) if scores is compare else found


overload_while_finite(stats.zscore)(lambda a, *args, **kwargs: zmap(a, a, *args, **kwargs))
overload(stats.gzscore)(lambda a, **kwargs: see(stats.zscore)(np.log(unmasked_array(a)), **kwargs))


@overload_while_finite(stats.sem)
def sem(
    a: Any, axis: Any = 0, ddof: Any = 1, nan_policy: str = "propagate", *, keepdims: bool = False
) -> Any:
    sample = Observations(a, axis, nan_policy)
    return sample.finish(np.sqrt(sample.variance(ddof) / sample.count.real), keepdims)


@overload_while_finite(stats.variation)
@_quiet
def variation(
    a: Any, axis: Any = 0, nan_policy: str = "propagate", ddof: Any = 0, *, keepdims: bool = False
) -> Any:
    sample = Observations(a, axis, nan_policy)
    return sample.finish(np.sqrt(sample.variance(ddof)) / sample.mean(), keepdims)


_DescribeResult = type(stats.describe([0.0, 1.0]))


@overload(stats.describe)
def describe(
    a: Any, axis: Any = 0, ddof: Any = 1, bias: bool = True, nan_policy: str = "propagate"
) -> Any:
    sample = Observations(a, axis, nan_policy)
    count = sample.finish(sample.count).real.astype(int)
    extremes = (np.nanmin, np.nanmax) if nan_policy == "omit" else (np.min, np.max)
    return _DescribeResult(
        count if nan_policy == "omit" and np.any(np.isnan(sample.values)) else count.flat[0],
        tuple(extreme(sample.values, axis) for extreme in extremes),
        sample.finish(sample.mean()),
        sample.finish(sample.variance(ddof)),
        skew(a, axis, bias, nan_policy),
        kurtosis(a, axis, True, bias, nan_policy),
    )


def _divisor(scale: Any, for_normal: float) -> Any:
    if not isinstance(scale, str):
        return scale
    if scale.lower() != "normal":
        raise ValueError(f"{scale} is not a valid scale value.")
    return for_normal


@overload(stats.iqr)
def iqr(
    x: Any,
    axis: Any = None,
    rng: Any = (25, 75),
    scale: Any = 1.0,
    nan_policy: str = "propagate",
    interpolation: Any = "linear",
    keepdims: bool = False,
) -> Any:
    values = Observations(x, axis, nan_policy).values
    percentile: Any = np.nanpercentile if nan_policy == "omit" else np.percentile
    low, high = percentile(values, sorted(rng), axis, method=interpolation, keepdims=keepdims)
    return (high - low) / _divisor(scale, 2 * _NORMAL_QUARTILE)


@overload(stats.median_abs_deviation)
def median_abs_deviation(
    x: Any,
    axis: Any = 0,
    center: Any = None,
    scale: Any = 1.0,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    sample = Observations(x, axis, nan_policy)
    median = np.nanmedian if nan_policy == "omit" else np.median

    if center in (None, np.median):
        middle = median(sample.values, axis, keepdims=True)
    elif nan_policy == "omit":
        middle = np.apply_along_axis(
            lambda row: see(center)(row[~np.isnan(row)])[None], axis, sample.values
        )
    else:
        middle = np.reshape(see(center)(sample.values, axis=axis), sample.count.shape)
    found = median(abs(sample.values - middle), axis, keepdims=keepdims)
    return found / _divisor(scale, _NORMAL_QUARTILE)


@overload(stats.trim_mean)
def trim_mean(a: Any, proportiontocut: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    a = inexact_array(a)
    ordered = np.sort(wrap(merged_last(strong_operand(a), negative_axes(axis, a.ndim))))
    cut = int(proportiontocut * ordered.shape[-1])
    if 2 * cut > ordered.shape[-1]:
        raise ValueError("Proportion too big.")
    found = np.mean(ordered[..., cut : ordered.shape[-1] - cut], -1)
    found = np.where(np.isnan(ordered[..., -1]), np.nan, found)[()]
    return np.reshape(found, np.sum(a, axis, keepdims=True).shape) if keepdims else found


@functools.cache
def _ranker(method: str, axis: Any, nan_policy: str) -> Any:
    return functools.partial(stats.rankdata, method=method, axis=axis, nan_policy=nan_policy)


@overload(stats.rankdata)
def rankdata(
    a: Any, method: str = "average", *, axis: Any = None, nan_policy: str = "propagate"
) -> Any:
    a, ranker = unmasked_array(a), _ranker(method, axis, nan_policy)
    ranks = opaque(ranker, (a.size,) if axis is None else a.shape, a)
    if ranker(np.zeros((1,) * a.ndim)).dtype.kind == "f" or np.isnan(ranks).any():
        return ranks
    return ranks.astype(int)


@overload(stats.entropy)
@_quiet
def entropy(
    pk: Any,
    qk: Any = None,
    base: Any = None,
    axis: Any = 0,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    sample = Observations(pk, axis, nan_policy, qk)
    p = sample.values / sample.sum(sample.values)
    if qk is None:
        total = sample.sum(special.entr(p))
    else:
        q = np.broadcast_to(unmasked_array(qk), p.shape)
        total = sample.sum(special.rel_entr(p, q / sample.sum(q)))
    return sample.finish(total if base is None else total / np.log(base), keepdims)
