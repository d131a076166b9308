"""Reparameterised sampling, spelled out.

Each function is the method of the same name of `rng`: a Generator, a RandomState or the module
`np.random`. The methods are differentiable as written; these also work in a function whose
source cannot be read.
"""

from typing import Any

from dispatchad.tracking import see

__all__ = [
    "beta",
    "dirichlet",
    "exponential",
    "gamma",
    "gumbel",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "pareto",
    "rayleigh",
    "uniform",
    "weibull",
]


def normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.normal)(loc, scale, size)


def logistic(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.logistic)(loc, scale, size)


def gumbel(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.gumbel)(loc, scale, size)


def laplace(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.laplace)(loc, scale, size)


def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return see(rng.uniform)(low, high, size)


def exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.exponential)(scale, size)


def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return see(rng.lognormal)(mean, sigma, size)


def rayleigh(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.rayleigh)(scale, size)


def weibull(rng: Any, a: Any, size: Any = None) -> Any:
    return see(rng.weibull)(a, size)


def pareto(rng: Any, a: Any, size: Any = None) -> Any:
    return see(rng.pareto)(a, size)


def gamma(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return see(rng.gamma)(shape, scale, size)


def beta(rng: Any, a: Any, b: Any, size: Any = None) -> Any:
    return see(rng.beta)(a, b, size)


def dirichlet(rng: Any, alpha: Any, size: Any = None) -> Any:
    return see(rng.dirichlet)(alpha, size)


def multivariate_normal(rng: Any, mean: Any, cov: Any, size: Any = None, **options: Any) -> Any:
    return see(rng.multivariate_normal)(mean, cov, size, **options)
