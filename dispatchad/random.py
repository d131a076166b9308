"""Reparameterised sampling, spelled out.

Each function is the method of the same name of `rng`: a Generator, a RandomState or the module
`np.random`. The methods are differentiable as written; these also work in a function whose
source cannot be read.
"""

from typing import Any

from dispatchad.rewriting import see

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
    """Normal samples, differentiable in `loc` and `scale`."""
    return see(rng.normal)(loc, scale, size)


def logistic(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """Logistic samples, differentiable in `loc` and `scale`."""
    return see(rng.logistic)(loc, scale, size)


def gumbel(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """Gumbel samples, differentiable in `loc` and `scale`."""
    return see(rng.gumbel)(loc, scale, size)


def laplace(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    """Laplace samples, differentiable in `loc` and `scale`."""
    return see(rng.laplace)(loc, scale, size)


def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    """Uniform samples, differentiable in both ends of the interval."""
    return see(rng.uniform)(low, high, size)


def exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    """Exponential samples, differentiable in their mean, `scale`."""
    return see(rng.exponential)(scale, size)


def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    """Samples whose logarithm is normal, differentiable in its `mean` and `sigma`."""
    return see(rng.lognormal)(mean, sigma, size)


def rayleigh(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    """Rayleigh samples, differentiable in `scale`."""
    return see(rng.rayleigh)(scale, size)


def weibull(rng: Any, a: Any, size: Any = None) -> Any:
    """Weibull samples of scale 1, differentiable in the shape `a`."""
    return see(rng.weibull)(a, size)


def pareto(rng: Any, a: Any, size: Any = None) -> Any:
    """Lomax samples, as NumPy's `pareto` gives, differentiable in the shape `a`."""
    return see(rng.pareto)(a, size)


def gamma(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    """Gamma samples. Each moves with `shape` and `scale` so as to stay at its quantile."""
    return see(rng.gamma)(shape, scale, size)


def beta(rng: Any, a: Any, b: Any, size: Any = None) -> Any:
    """Beta samples. Each moves with `a` and `b` so as to stay at its quantile."""
    return see(rng.beta)(a, b, size)


def dirichlet(rng: Any, alpha: Any, size: Any = None) -> Any:
    """Dirichlet samples, differentiable in the concentrations `alpha`."""
    return see(rng.dirichlet)(alpha, size)


def multivariate_normal(rng: Any, mean: Any, cov: Any, size: Any = None, **options: Any) -> Any:
    """Correlated normal samples, differentiable in `mean` and `cov`. `options` are NumPy's."""
    return see(rng.multivariate_normal)(mean, cov, size, **options)
