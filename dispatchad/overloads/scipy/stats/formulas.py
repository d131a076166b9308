"""Formulas for the hooks of some distributions.

SciPy computes these in compiled code, or has a branch for one value of a shape parameter, in which
the derivative in that parameter would be lost.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from dispatchad.overloads.numpy.fallback import while_finite
from dispatchad.overloads.numpy.support import with_value
from dispatchad.overloads.scipy.stats.hooks import (
    call_hook,
    common_shape,
    implicit_isf,
    implicit_ppf,
    opaque,
)
from dispatchad.primitives.special.basic import ROOT_2PI
from dispatchad.primitives.special.noncentral import noncentral_log_density, skew_ndtr
from dispatchad.private_names import distribution_hook, own_distribution_hook
from dispatchad.rewriting import see
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.tracking import overload
from dispatchad.tracking.elementwise import apply
from dispatchad.tracking.exits import ACTIVE, no_rule, status


def define(dist: Any, **formulas: Callable[..., Any]) -> None:
    """Replace those of the named hooks that the class of `dist` defines itself."""
    for name, formula in formulas.items():
        if (hook := own_distribution_hook(dist, name)) is not None:
            overload(hook)(formula)


def _exponential_of(name: str) -> Callable[..., Any]:
    return lambda dist, *args: np.exp(call_hook(dist, name, *args))


def _log_tail(name: str, other: str) -> Callable[..., Any]:
    def log_tail(dist: Any, *args: Any) -> Any:
        own = call_hook(dist, name, *args)
        return np.where(own < 0.5, np.log(own), np.log1p(-call_hook(dist, other, *args)))

    return log_tail


_PDF = _exponential_of("logpdf")
_IMPLICIT = {"ppf": implicit_ppf, "isf": implicit_isf}

define(
    stats.rv_continuous,
    ppf=implicit_ppf,
    logcdf=_log_tail("cdf", "sf"),
    logsf=_log_tail("sf", "cdf"),
)
# Many other distributions call these on their data, which recording through would pin.
define(
    stats.norm,
    pdf=lambda _, x: np.exp(-0.5 * x * x) / ROOT_2PI,
    logpdf=lambda _, x: -0.5 * x * x - math.log(ROOT_2PI),
    cdf=lambda _, x: special.ndtr(x),
    sf=lambda _, x: special.ndtr(-x),
    logcdf=lambda _, x: special.log_ndtr(x),
    logsf=lambda _, x: special.log_ndtr(-x),
)
define(
    stats.beta,
    pdf=_PDF,
    cdf=lambda _, x, a, b: special.betainc(a, b, x),
    sf=lambda _, x, a, b: special.betaincc(a, b, x),
    ppf=lambda _, q, a, b: special.betaincinv(a, b, q),
    isf=lambda _, q, a, b: special.betainccinv(a, b, q),
)
define(
    stats.cauchy,
    ppf=lambda _, q: _cauchy_quantile(q),
    isf=lambda dist, q: -call_hook(dist, "ppf", q),
)
define(
    stats.binom,
    pmf=lambda _, k, n, p: _binomial_mass(k, n, p),
    cdf=lambda _, k, n, p: special.bdtr(k, n, p),
    sf=lambda _, k, n, p: special.bdtrc(k, n, p),
)
define(
    stats.nbinom,
    pmf=lambda _, k, n, p: np.exp(
        n * np.log(p) + special.xlog1py(k, -p) - np.log(n + k) - special.betaln(n, k + 1)
    ),
    cdf=lambda _, k, n, p: special.betainc(n, np.floor(k) + 1, p),
    sf=lambda _, k, n, p: special.betaincc(n, np.floor(k) + 1, p),
    logcdf=_log_tail("cdf", "sf"),
    stats=lambda _, n, p: (
        n * (1 - p) / p,
        n * (1 - p) / p**2,
        (2 - p) / np.sqrt(n * (1 - p)),
        6 / n + p**2 / (n * (1 - p)),
    ),
)
define(stats.rv_discrete, cdf=lambda *args: _summed_mass(*args))
define(stats.skellam, pmf=lambda _, k, a, b: _skellam_mass(k, a, b))
define(stats.poisson, pmf=lambda _, k, mu: _poisson_mass(k, mu), ppf=implicit_ppf)
define(stats.bernoulli, stats=lambda _, p: call_hook(stats.binom, "stats", 1, p, moments="mvsk"))


def _cauchy_quantile(q: Any) -> Any:
    tails = np.where(q < 0.5, -1 / np.tan(np.pi * q), 1 / np.tan(np.pi * (1 - q)))
    return np.where(abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), tails)


def _unless_nan(found: Any, limit: float) -> Any:
    """For a Bessel function that gives up far out in a tail."""
    return np.where(np.isnan(found), limit, found)


def _binomial_mass(k: Any, n: Any, p: Any) -> Any:
    """As a product at the ends of the interval, where the logarithm loses the slope."""
    # The beta function keeps its digits for a large `n`, where a difference of `gammaln` does not.
    ways = -np.log1p(n) - special.betaln(n - k + 1, k + 1)
    inside = np.exp(ways + special.xlogy(k, p) + special.xlog1py(n - k, -p))
    return np.where((p == 0) | (p == 1), special.binom(n, k) * p**k * (1 - p) ** (n - k), inside)


def _poisson_mass(k: Any, mu: Any) -> Any:
    inside = np.exp(special.xlogy(k, mu) - special.gammaln(k + 1) - mu)
    return np.where(mu == 0, mu**k * np.exp(-mu) * special.rgamma(k + 1), inside)


def _skellam_mass(k: Any, a: Any, b: Any) -> Any:
    factor = np.exp(k / 2 * np.log(a / b) - (np.sqrt(a) - np.sqrt(b)) ** 2)
    return np.where(
        (abs(k) > 1e9) & np.isfinite(k), 0, factor * special.ive(abs(k), 2 * np.sqrt(a * b))
    )


def _summed_mass(dist: Any, k: Any, *shapes: Any) -> Any:
    low, high = call_hook(dist, "get_support", *shapes)
    k = np.where((k >= low) & (k < high), np.floor(k), low)
    grid = np.arange(int(np.min(low)), int(np.max(k)) + 1)[:, None]
    masses = call_hook(dist, "pmf", grid, *shapes)
    return np.sum(np.where((grid >= low) & (grid <= k), masses, 0), 0)


def _complement(dist: Any, *args: Any) -> Any:
    """The survival function, with SciPy's own value, which keeps its digits in the tail."""
    return with_value(opaque(dist.sf, common_shape(*args), *args), -call_hook(dist, "cdf", *args))


def _log_of_noncentral_density(*args: Any) -> Any:
    """SciPy's density holds even where the Bessel function in its `logpdf` underflows."""
    return np.log(stats.ncx2.pdf(*args))


def _log_kv(v: Any, x: Any) -> Any:
    return np.log(special.kve(v, x)) - x


def _hyperbolic_log_density(_: Any, x: Any, p: Any, a: Any, b: Any) -> Any:
    root, radius = np.sqrt((a - b) * (a + b)), np.hypot(1, x)
    constant = p * np.log(root) - _log_kv(p, root) - 0.5 * np.log(2 * np.pi)
    return constant + b * x + _log_kv(p - 0.5, a * radius) + (p - 0.5) * np.log(radius / a)


define(stats.genhyperbolic, logpdf=_hyperbolic_log_density, pdf=_PDF)
define(
    stats.geninvgauss,
    logpdf=lambda _, x, p, b: np.where(
        x > 0, special.xlogy(p - 1, x) - b * (x + 1 / x) / 2 - _log_kv(p, b) - np.log(2), -np.inf
    ),
)
define(
    stats.ncx2,
    logpdf=lambda _, *args: _unless_nan(apply(noncentral_log_density, *args), -np.inf),
    pdf=lambda _, *args: np.exp(
        while_finite(apply(noncentral_log_density, *args), _log_of_noncentral_density, *args)
    ),
    cdf=lambda _, *args: special.chndtr(*args),
    sf=_complement,
    **_IMPLICIT,
)
define(
    stats.cosine,
    cdf=lambda _, x: (np.pi + x + np.sin(x)) / (2 * np.pi),
    sf=_complement,
    **_IMPLICIT,
)
for _dist in (stats.invgauss, stats.rice, stats.betaprime):
    define(_dist, **_IMPLICIT)
define(
    stats.skewnorm,
    logpdf=lambda _, x, a: np.log(2 / np.pi) / 2 - x * x / 2 + special.log_ndtr(a * x),
    pdf=_PDF,
    cdf=lambda _, x, a: apply(skew_ndtr, x, a),
    sf=lambda _, x, a: apply(skew_ndtr, -x, -a),
    **_IMPLICIT,
)


def _deformed_log(x: Any, c: Any) -> Any:
    """log(1 + cx) / c, smooth through c = 0."""
    logarithm = np.log1p(c * x)
    return np.where(abs(logarithm) < 1, x / special.exprel(logarithm), logarithm / c)


def _pareto_log_density(_: Any, x: Any, c: Any) -> Any:
    return np.where((c == -1) & (x == 1), 0, -(1 + c) * _deformed_log(x, c))


def _extreme_log_density(_: Any, x: Any, c: Any) -> Any:
    t = _deformed_log(x, -c)
    found = np.where((c * x == 1) | np.isinf(x), -np.inf, (c - 1) * t - np.exp(-t))
    return np.where((c == 1) & (x == 1), 0, found)


define(stats.genpareto, logpdf=_pareto_log_density, logsf=lambda _, x, c: -_deformed_log(x, c))
define(
    stats.genextreme,
    logpdf=_extreme_log_density,
    logcdf=lambda _, x, c: -np.exp(-_deformed_log(x, -c)),
    ppf=lambda _, q, c: -special.boxcox(-np.log(q), c),
    isf=lambda _, q, c: -special.boxcox(-np.log1p(-q), c),
)


def _kappa_log_cdf(_: Any, x: Any, h: Any, k: Any) -> Any:
    return -_deformed_log(np.exp(-_deformed_log(x, -k)), -h)


define(
    stats.kappa4,
    logpdf=lambda d, x, h, k: (k - 1) * _deformed_log(x, -k) + (1 - h) * _kappa_log_cdf(d, x, h, k),
    logcdf=_kappa_log_cdf,
    ppf=lambda _, q, h, k: -special.boxcox(-special.boxcox(q, h), k),
)
define(
    stats.loggamma,
    stats=lambda _, c: (
        special.digamma(c),
        (variance := see(special.polygamma)(1, c)),
        see(special.polygamma)(2, c) / variance**1.5,
        see(special.polygamma)(3, c) / variance**2,
    ),
)


def _refuse_branch(dist: Any, names: str, place: int, is_taken: Callable[..., Any]) -> None:
    """Refuse the hooks `names` where SciPy's formula ignores their argument number `place`."""

    def guarded(original: Any) -> Callable[..., Any]:
        def hook(self: Any, *args: Any, **kwargs: Any) -> Any:
            if status(args[place]) is ACTIVE and np.any(is_taken(*args)):
                raise no_rule(f"scipy.stats.{dist.name} at this value of its shape parameter")
            return rewritten(original)(self, *args, **kwargs)

        return hook

    define(dist, **{name: guarded(distribution_hook(type(dist), name)) for name in names.split()})


_refuse_branch(stats.genextreme, "stats", 0, lambda c: abs(c) < 1e-7)
_refuse_branch(stats.genextreme, "munp", 1, lambda n, c: c == 0)
_refuse_branch(stats.genpareto, "munp", 1, lambda n, c: c == 0)
_refuse_branch(stats.truncpareto, "munp", 1, lambda n, b, c: n == b)
_refuse_branch(stats.pearson3, "logpdf cdf sf ppf", 1, lambda x, skew: abs(skew) < 1.6e-5)
