"""Reparameterised sampling, spelled out.

Each function is the method of the same name of `rng`: a Generator, a RandomState or the module
`np.random`. The methods are differentiable as written; these also work in a function whose
source cannot be read.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import Array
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

_Rng: TypeAlias = np.random.Generator | np.random.RandomState | ModuleType
_Size: TypeAlias = int | Sequence[int] | None


def normal(rng: _Rng, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Normal samples, differentiable in `loc` and `scale`."""
    return see(rng.normal)(loc, scale, size)


def logistic(rng: _Rng, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Logistic samples, differentiable in `loc` and `scale`."""
    return see(rng.logistic)(loc, scale, size)


def gumbel(rng: _Rng, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Gumbel samples, differentiable in `loc` and `scale`."""
    return see(rng.gumbel)(loc, scale, size)


def laplace(rng: _Rng, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Laplace samples, differentiable in `loc` and `scale`."""
    return see(rng.laplace)(loc, scale, size)


def uniform(rng: _Rng, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Uniform samples, differentiable in both ends of the interval."""
    return see(rng.uniform)(low, high, size)


def exponential(rng: _Rng, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Exponential samples, differentiable in their mean, `scale`."""
    return see(rng.exponential)(scale, size)


def lognormal(rng: _Rng, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Samples whose logarithm is normal, differentiable in its `mean` and `sigma`."""
    return see(rng.lognormal)(mean, sigma, size)


def rayleigh(rng: _Rng, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Rayleigh samples, differentiable in `scale`."""
    return see(rng.rayleigh)(scale, size)


def weibull(rng: _Rng, a: ArrayLike, size: _Size = None) -> Any:
    """Weibull samples of scale 1, differentiable in the shape `a`."""
    return see(rng.weibull)(a, size)


def pareto(rng: _Rng, a: ArrayLike, size: _Size = None) -> Any:
    """Lomax samples, as NumPy's `pareto` gives, differentiable in the shape `a`."""
    return see(rng.pareto)(a, size)


def gamma(rng: _Rng, shape: ArrayLike, scale: ArrayLike = 1.0, size: _Size = None) -> Any:
    """Gamma samples. Each moves with `shape` and `scale` so as to stay at its quantile."""
    return see(rng.gamma)(shape, scale, size)


def beta(rng: _Rng, a: ArrayLike, b: ArrayLike, size: _Size = None) -> Any:
    """Beta samples. Each moves with `a` and `b` so as to stay at its quantile."""
    return see(rng.beta)(a, b, size)


def dirichlet(rng: _Rng, alpha: ArrayLike, size: _Size = None) -> Array:
    """Dirichlet samples, differentiable in the concentrations `alpha`."""
    samples: Array = see(rng.dirichlet)(alpha, size)
    return samples


def multivariate_normal(
    rng: _Rng, mean: ArrayLike, cov: ArrayLike, size: _Size = None, **options: object
) -> Array:
    """Correlated normal samples, differentiable in `mean` and `cov`. `options` are NumPy's."""
    samples: Array = see(rng.multivariate_normal)(mean, cov, size, **options)
    return samples
