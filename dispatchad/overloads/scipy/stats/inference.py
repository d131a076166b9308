"""Correlation, regression and the classical tests."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from dispatchad.overloads.numpy.support import as_operand, demand, unit_of, without_slope
from dispatchad.overloads.numpy.unmasked import unmasked_array
from dispatchad.overloads.scipy.stats.descriptive import rankdata
from dispatchad.overloads.scipy.stats.samples import Observations
from dispatchad.tracking import overload
from dispatchad.tracking.exits import no_rule

_quiet = np.errstate(all="ignore")
_LinregressResult = type(stats.linregress([0.0, 1.0, 2.0], [0.0, 1.0, 3.0]))


class _Pair(NamedTuple):
    statistic: Any
    pvalue: Any


class Significance(_Pair):
    """Stands in for SciPy's results of tests."""

    df: Any

    @property
    def correlation(self) -> Any:
        return self.statistic

    def confidence_interval(self, *args: Any, **kwargs: Any) -> Any:
        raise no_rule("the confidence interval of a test")


def _student_pvalue(t: Any, df: Any, alternative: str) -> Any:
    if alternative == "two-sided":
        return 2 * special.stdtr(df, -abs(t))
    if alternative not in ("less", "greater"):
        raise ValueError("`alternative` must be 'less', 'greater', or 'two-sided'.")
    return special.stdtr(df, t if alternative == "less" else -t)


def _correlation_pvalue(r: Any, n: Any, alternative: str) -> Any:
    t = r * np.sqrt((n - 2) / ((1 - r) * (1 + r)))
    return np.where(n == 2, 1.0, _student_pvalue(t, n - 2, alternative))


def _second_moments(x: Observations, y: Observations) -> tuple[Any, Any, Any]:
    return x.moment(2), y.moment(2), x.mean((x.values - x.mean()) * (y.values - y.mean()))


def _within_one(r: Any) -> Any:
    """Undo rounding past ±1, where the correlation is stationary."""
    return np.where(abs(r) > 1, r - without_slope(r - np.sign(r)), r)


@overload(stats.pearsonr)
@_quiet
def pearsonr(x: Any, y: Any, *, alternative: str = "two-sided", axis: Any = 0) -> Any:
    first, second = Observations(x, axis, paired_with=y), Observations(y, axis, paired_with=x)
    if np.any(first.count < 2):
        raise ValueError("`x` and `y` must have length at least 2.")
    u, v = (one.values - one.mean() for one in (first, second))
    u, v = u / unit_of(u, axis), v / unit_of(v, axis)
    r = _within_one(first.sum(u * v) / np.sqrt(first.sum(u * u) * first.sum(v * v)))
    r = np.where(first.is_constant() | second.is_constant(), np.nan, r)
    pvalue = np.where(np.isnan(r), np.nan, _correlation_pvalue(r, first.count, alternative))
    return Significance(first.finish(r), first.finish(pvalue))


@overload(stats.spearmanr)
def spearmanr(a: Any, b: Any, *, alternative: str = "two-sided") -> Any:
    if np.ndim(a) != 1 or np.ndim(b) != 1:
        raise no_rule("scipy.stats.spearmanr of matrices")
    return pearsonr(rankdata(a), rankdata(b), alternative=alternative)


@overload(stats.linregress)
@_quiet
def linregress(
    x: Any,
    y: Any,
    alternative: str = "two-sided",
    *,
    axis: Any = 0,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    first, second = Observations(x, axis, nan_policy, y), Observations(y, axis, nan_policy, x)
    if "c" in (first.values.dtype.kind, second.values.dtype.kind):
        raise no_rule("scipy.stats.linregress of complex numbers")
    xx, yy, xy = _second_moments(first, second)
    demand(
        xx != 0, ValueError("Cannot calculate a linear regression if all x values are identical")
    )
    slope, n, r = xy / xx, first.count, _within_one(xy / np.sqrt(xx * yy))
    error = np.where(n == 2, 0, np.sqrt((1 - r * r) * yy / (xx * (n - 2))))
    pvalue = np.where(n == 2, yy == 0, _correlation_pvalue(r, n, alternative))
    finish = functools.partial(first.finish, keepdims=keepdims)
    return _LinregressResult(
        *map(finish, (slope, second.mean() - slope * first.mean(), r, pvalue, error)),
        intercept_stderr=finish(error * np.sqrt(xx + first.mean() ** 2)),
    )


def _t_test(sample: Observations, t: Any, df: Any, alternative: str, keepdims: bool) -> Any:
    pvalue = _student_pvalue(t, df, alternative)
    result = Significance(sample.finish(t, keepdims), sample.finish(pvalue, keepdims))
    result.df = sample.finish(np.broadcast_to(df, t.shape), keepdims)
    return result


@overload(stats.ttest_1samp)
def ttest_1samp(
    a: Any,
    popmean: Any,
    axis: Any = 0,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    *,
    keepdims: bool = False,
) -> Any:
    sample = Observations(a, axis, nan_policy)
    t = (sample.mean() - as_operand(popmean)) / np.sqrt(sample.variance(1) / sample.count)
    return _t_test(sample, t, sample.count - 1, alternative, keepdims)


@overload(stats.ttest_rel)
def ttest_rel(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    return ttest_1samp(unmasked_array(a) - unmasked_array(b), 0, *args, **kwargs)


@overload(stats.ttest_ind)
def ttest_ind(
    a: Any,
    b: Any,
    *,
    axis: Any = 0,
    equal_var: bool = True,
    nan_policy: str = "propagate",
    alternative: str = "two-sided",
    keepdims: bool = False,
) -> Any:
    first, second = Observations(a, axis, nan_policy), Observations(b, axis, nan_policy)
    m, n = first.count, second.count
    if equal_var:
        df = m + n - 2
        variance = (m * first.moment(2) + n * second.moment(2)) / df * (1 / m + 1 / n)
    else:
        u, v = first.variance(1) / m, second.variance(1) / n
        variance, df = u + v, (u + v) ** 2 / (u * u / (m - 1) + v * v / (n - 1))
        df = np.where(np.isnan(df), 1, df)  # as SciPy has it where neither sample varies
    t = (first.mean() - second.mean()) / np.sqrt(variance)
    return _t_test(first, t, df, alternative, keepdims)


@overload(stats.chisquare)
def chisquare(
    f_obs: Any, f_exp: Any = None, ddof: int = 0, axis: Any = 0, *, sum_check: bool = True
) -> Any:
    sample = Observations(f_obs, axis, paired_with=f_exp)
    expected = np.broadcast_to(
        sample.mean() if f_exp is None else unmasked_array(f_exp), sample.values.shape
    )
    if sum_check and f_exp is not None:
        totals = sample.sum(sample.values), sample.sum(expected)
        with np.errstate(all="ignore"):
            misfit = abs(totals[0] - totals[1]) / np.minimum(*totals)
        demand(
            ~(misfit > 2.0**-26),
            ValueError("The sum of the observed frequencies must agree with that of the expected"),
        )
    statistic = sample.finish(sample.sum((sample.values - expected) ** 2 / expected))
    return Significance(
        statistic, special.chdtrc(sample.finish(sample.count) - 1 - ddof, statistic)
    )
