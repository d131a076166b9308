"""Each distribution as a differentiable function of its parameters and of noise.

The noise is what NumPy's own sampler would use, so that a seed gives the same samples.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Shape
from dispatchad.overloads.numpy.randomness.noise import noise
from dispatchad.overloads.numpy.support import demand, without_slope
from dispatchad.primitives.arithmetic import cast, stop_gradient, with_slope_of
from dispatchad.primitives.special.incomplete import betainc, betaincinv, gammainc, gammaincinv
from dispatchad.tracking import plain, strong_operand, wrap
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import ACTIVE, status

# By the name of the method. Each takes the generator, then that method's arguments.
FORMULAS: dict[str, Callable[..., Any]] = {}
_DOUBLE = np.dtype(float)
# Singular values closer than this, relative to the largest, count as repeated.
_REPEATED = 1e-8


def _formula(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def sampler(*args: Any, **kwargs: Any) -> Any:
        sample = function(*args, **kwargs)
        return sample if np.shape(sample) else as_number(sample)

    FORMULAS[function.__name__] = sampler
    return function


def _double(x: Any) -> Any:
    value = strong_operand(x)
    if value.dtype.kind == "c":
        raise TypeError("the parameters of a distribution must be real")
    return wrap(cast(value, _DOUBLE))


def _not_negative(x: Any, name: str) -> Any:
    x = _double(x)
    demand(~np.signbit(x) | np.isnan(x), ValueError(f"{name} < 0"))
    return x


def _positive(x: Any, name: str) -> Any:
    x = _double(x)
    demand(~(x <= 0), ValueError(f"{name} <= 0"))
    return x


def _lengths(size: Any) -> Shape:
    return () if size is None else tuple(map(operator.index, np.atleast_1d(plain(size))))


def _shape(size: Any, *parameters: Any) -> Shape:
    shape = np.broadcast_shapes(_lengths(size), *map(np.shape, parameters))
    if size is not None and shape != _lengths(size):
        raise ValueError(
            f"Output size {_lengths(size)} is not compatible with broadcast dimensions of inputs "
            f"{shape}."
        )
    return shape


def _standard(rng: Any, method: str, size: Any, *parameters: Any) -> Any:
    """Noise from a method with its default parameters, in the shape of the sample."""
    return noise(rng, method, size=_shape(size, *parameters))


def _located(rng: Any, method: str, loc: Any, scale: Any, size: Any, name: str = "scale") -> Any:
    loc, scale = _double(loc), _not_negative(scale, name)
    return loc + scale * _standard(rng, method, size, loc, scale)


@_formula
def normal(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _located(rng, "standard_normal", loc, scale, size)


@_formula
def logistic(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _located(rng, "logistic", loc, scale, size)


@_formula
def gumbel(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _located(rng, "gumbel", loc, scale, size)


@_formula
def laplace(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _located(rng, "laplace", loc, scale, size)


@_formula
def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_located(rng, "standard_normal", mean, sigma, size, "sigma"))


@_formula
def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low = _double(low)
    width = _double(high) - low
    demand(np.isfinite(width), OverflowError("Range exceeds valid bounds"))
    if isinstance(rng, np.random.Generator):
        _not_negative(width, "high - low")
    return low + width * _standard(rng, "random", size, width)


@_formula
def exponential(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _not_negative(scale, "scale") * _standard(rng, "standard_exponential", size, scale)


@_formula
def rayleigh(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _not_negative(scale, "scale") * _standard(rng, "rayleigh", size, scale)


@_formula
def weibull(rng: Any, a: Any, size: Any = None) -> Any:
    a = _not_negative(a, "a")
    if np.any(a == 0):  # there NumPy gives zero, and draws nothing
        sample = noise(rng, "weibull", a, _shape(size, a))
        a, exponential = np.where(a == 0, 1, a), without_slope(sample**a)
        return np.where(sample == 0, 0, exponential ** (1 / a))
    return _standard(rng, "standard_exponential", size, a) ** (1 / a)


@_formula
def pareto(rng: Any, a: Any, size: Any = None) -> Any:
    a = _positive(a, "a")
    return np.expm1(_standard(rng, "standard_exponential", size, a) / a)


def _implicit(rng: Any, method: str, cdf: Any, quantile: Any, size: Any, *parameters: Any) -> Any:
    """NumPy's sample, which moves with the parameters so as to stay at its quantile."""
    sample = noise(rng, method, *parameters, _shape(size, *parameters))
    if status(parameters) is not ACTIVE:
        return sample
    value, operands = strong_operand(sample), list(map(strong_operand, parameters))
    return wrap(with_slope_of(value, quantile(*operands, stop_gradient(cdf(*operands, value)))))


@_formula
def standard_gamma(rng: Any, shape: Any, size: Any = None) -> Any:
    shape = _not_negative(shape, "shape")
    return _implicit(rng, "standard_gamma", gammainc, gammaincinv, size, shape)


@_formula
def gamma(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _not_negative(scale, "scale") * standard_gamma(rng, shape, _shape(size, shape, scale))


@_formula
def chisquare(rng: Any, df: Any, size: Any = None) -> Any:
    return 2 * standard_gamma(rng, _positive(df, "df") / 2, size)


@_formula
def beta(rng: Any, a: Any, b: Any, size: Any = None) -> Any:
    return _implicit(rng, "beta", betainc, betaincinv, size, _positive(a, "a"), _positive(b, "b"))


@_formula
def dirichlet(rng: Any, alpha: Any, size: Any = None) -> Any:
    is_legacy = isinstance(rng, np.random.RandomState)
    alpha = (_positive if is_legacy else _not_negative)(alpha, "alpha")
    if np.ndim(alpha) != 1:
        raise ValueError("alpha must be 1 dimensional")
    if not is_legacy and len(alpha) > 1 and np.max(alpha) < 0.1:  # the gammas could all underflow
        return _broken_stick(rng, alpha, _lengths(size))
    gammas = standard_gamma(rng, alpha, (*_lengths(size), len(alpha)))
    return gammas / np.sum(gammas, axis=-1, keepdims=True)


def _broken_stick(rng: Any, alpha: Any, batch: Shape) -> Any:
    later = np.cumsum(alpha[::-1])[::-1][1:]
    shares, ones = beta(rng, alpha[:-1], later, (*batch, len(later))), np.ones((*batch, 1))
    left = np.concatenate([ones, np.cumprod(1 - shares, axis=-1)], axis=-1)
    return left * np.concatenate([shares, ones], axis=-1)


@_formula
def multivariate_normal(
    rng: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: Any = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    mean, cov = _double(mean), _double(cov)
    _check_normal(np.shape(mean), np.shape(cov), check_valid, method)
    if method == "cholesky":
        factor = np.linalg.cholesky(cov)
    else:
        factor = _spectral_factor(rng, cov, check_valid, tol, method)
    return mean + noise(rng, "standard_normal", (*_lengths(size), len(mean))) @ factor.T


def _check_normal(mean: Shape, cov: Shape, check_valid: str, method: str) -> None:
    if method not in ("eigh", "svd", "cholesky"):
        raise ValueError("method must be one of {'eigh', 'svd', 'cholesky'}")
    if len(mean) != 1:
        raise ValueError("mean must be 1 dimensional")
    if len(cov) != 2 or cov[0] != cov[1]:
        raise ValueError("cov must be 2 dimensional and square")
    if mean[0] != cov[0]:
        raise ValueError("mean and cov must have same length")
    if check_valid not in ("warn", "raise", "ignore"):
        raise ValueError("check_valid must equal 'warn', 'raise', or 'ignore'")


def _spectral_factor(rng: Any, cov: Any, check_valid: str, tol: Any, method: str) -> Any:
    if method == "svd":
        u, s, vh = np.linalg.svd(cov)
        is_valid = check_valid == "ignore" or np.allclose((vh.T * s) @ vh, cov, tol, tol)
        u = vh.T if isinstance(rng, np.random.RandomState) else u
    else:
        s, u = np.linalg.eigh(cov)
        is_valid = check_valid == "ignore" or not np.any(s < -tol)
    message = "covariance is not symmetric positive-semidefinite."
    if check_valid == "raise":
        demand(is_valid, ValueError(message))
    elif not is_valid:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    factor = u * np.sqrt(abs(s))
    if status(cov) is ACTIVE and np.any(abs(np.diff(s)) <= _REPEATED * np.max(s)):
        # The vectors have no derivative here. The factor is Cholesky's times a rotation, and
        # holding the rotation still changes no expectation.
        lower = np.linalg.cholesky((cov + cov.T) / 2)
        return lower @ without_slope(np.linalg.solve(lower, factor))
    return factor
