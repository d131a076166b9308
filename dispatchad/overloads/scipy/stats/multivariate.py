"""The multivariate normal and t distributions, and kernel density estimates."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.overloads.numpy.support import demand
from dispatchad.overloads.scipy.stats.hooks import opaque
from dispatchad.primitives import linalg
from dispatchad.rewriting import see
from dispatchad.tracking import overload, replaces, strong_operand, wrap
from dispatchad.tracking.exits import PLAIN, no_rule, plain, status

_LOG_2PI = math.log(2 * math.pi)
# SciPy takes an eigenvalue for zero below this fraction of the largest.
_NEGLIGIBLE = 1e6 * np.finfo(float).eps


def _conditioning(matrix: Any) -> Any:
    if not np.isfinite(matrix).all():
        return np.nan
    spectrum = np.linalg.eigvalsh(matrix)
    return spectrum[0] / (np.abs(spectrum).max() or 1)


def _factor(matrix: Any, allow_singular: bool) -> Any:
    """The Cholesky factor, of a matrix that passes SciPy's tests."""
    conditioning = opaque(_conditioning, (), matrix)
    demand(
        conditioning >= -_NEGLIGIBLE,
        ValueError("The input matrix must be symmetric positive semidefinite."),
    )
    is_regular = conditioning > _NEGLIGIBLE
    if allow_singular and not is_regular:
        raise no_rule("a multivariate density with a singular matrix")
    demand(
        is_regular,
        np.linalg.LinAlgError(
            "When `allow_singular is False`, the input matrix must be symmetric positive definite."
        ),
    )
    return np.linalg.cholesky(matrix)


def _half_log_determinant(factor: Any) -> Any:
    return np.sum(np.log(factor[np.diag_indices(len(factor))]))


def _whitened(factor: Any, columns: Any) -> Any:
    return wrap(linalg.solve_triangular(*map(strong_operand, (factor, columns)), lower=True))


class _Ellipse:
    """A centre and a scale matrix, given in any of the forms that SciPy takes."""

    def __init__(self, centre: Any, matrix: Any, allow_singular: bool) -> None:
        if isinstance(matrix, stats.Covariance):
            matrix, allow_singular = matrix.covariance, True
        matrix = asarray(1.0 if matrix is None else matrix, float)
        if centre is None:
            centre = np.zeros(len(matrix) if matrix.ndim == 2 else 1)
        centre = asarray(centre, float)
        self.dim = size = centre.size
        if size == 1:
            centre, matrix = centre.reshape(1), matrix.reshape(1, 1)
        if centre.ndim != 1:
            raise ValueError(f"Array 'mean' must be a vector of length {size}.")
        if matrix.shape not in ((), (size,), (size, size)):
            raise ValueError(
                f"Dimension mismatch: array 'cov' is of shape {matrix.shape}, "
                f"but 'mean' is a vector of length {size}."
            )
        self.centre, self.matrix = centre, matrix if matrix.ndim == 2 else matrix * np.eye(size)
        self._factor = _factor(self.matrix, allow_singular)
        self.log_volume = _half_log_determinant(self._factor)

    def squared_distance(self, x: Any) -> Any:
        x = asarray(x, float)
        offsets = (x[..., None] if self.dim == 1 and x.ndim < 2 else x) - self.centre
        white = _whitened(self._factor, offsets.reshape(-1, self.dim).T)
        return np.squeeze(np.sum(white * white, 0).reshape(offsets.shape[:-1]))[()]

    def __getattr__(self, name: str) -> Any:
        if name in ("cdf", "logcdf", "rvs", "marginal", "cov_object"):
            raise no_rule(f"`{name}` of a multivariate distribution")
        raise AttributeError(name)


class Normal(_Ellipse):
    """A frozen `multivariate_normal` whose parameters are tracked."""

    def __init__(
        self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None
    ) -> None:
        super().__init__(mean, cov, allow_singular)
        self.mean, self.cov = self.centre, self.matrix

    def logpdf(self, x: Any) -> Any:
        return -0.5 * (self.dim * _LOG_2PI + self.squared_distance(x)) - self.log_volume

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Any:
        return 0.5 * self.dim * (_LOG_2PI + 1) + self.log_volume


class Student(_Ellipse):
    """A frozen `multivariate_t` whose parameters are tracked."""

    def __init__(
        self,
        loc: Any = None,
        shape: Any = 1,
        df: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
    ) -> None:
        super().__init__(loc, shape, allow_singular)
        self.loc, self.shape, self.df = self.centre, self.matrix, 1 if df is None else df
        demand(self.df > 0, ValueError("'df' must be greater than zero."))

    def _log_constant(self) -> Any:
        ratio = special.gammaln((self.df + self.dim) / 2) - special.gammaln(self.df / 2)
        return ratio - self.dim / 2 * np.log(self.df * np.pi) - self.log_volume

    def logpdf(self, x: Any) -> Any:
        distance = self.squared_distance(x)
        if self.df == np.inf:
            return -0.5 * (self.dim * _LOG_2PI + distance) - self.log_volume
        return self._log_constant() - (self.df + self.dim) / 2 * np.log1p(distance / self.df)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Any:
        if self.df == np.inf:
            return 0.5 * self.dim * (_LOG_2PI + 1) + self.log_volume
        half = (self.df + self.dim) / 2
        return half * (special.digamma(half) - special.digamma(self.df / 2)) - self._log_constant()


def _register(family: Any, kind: Any, parameters: Callable[[Any], Any]) -> None:
    """Let `kind` stand in for `family`. `parameters` reads them from one that SciPy has frozen."""
    generator, frozen = type(family), type(family())
    overload(generator.__call__)(lambda _, *args, **kwargs: kind(*args, **kwargs))
    overload(generator.entropy)(
        lambda _, *args, **kwargs: kind(*args, **kwargs, allow_singular=True).entropy()
    )

    def register_density(name: str) -> None:
        density = getattr(kind, name)
        overload_while_finite(getattr(generator, name))(
            lambda _, x, *args, **kwargs: density(kind(*args, **kwargs), x)
        )
        overload_while_finite(getattr(frozen, name))(
            lambda self, x: density(kind(*parameters(self), True), x)
        )

    register_density("pdf")
    register_density("logpdf")


_register(stats.multivariate_normal, Normal, lambda frozen: (frozen.mean, frozen.cov))
_register(stats.multivariate_t, Student, lambda frozen: (frozen.loc, frozen.shape, frozen.df))


def _kernel_log_density(kde: Any, points: Any) -> Any:
    points = asarray(points, float)
    demand(np.isfinite(points), ValueError("array must not contain infs or NaNs"))
    points = points[(None,) * (2 - points.ndim)]
    if len(points) != kde.d:
        if points.shape != (1, kde.d):
            raise ValueError(f"points have dimension {len(points)}, dataset has dimension {kde.d}")
        points = points.T
    factor = np.linalg.cholesky(kde.covariance)
    data = _whitened(factor, asarray(kde.dataset, float))
    gaps = _whitened(factor, points)[:, :, None] - data[:, None, :]
    sums = see(special.logsumexp)(-0.5 * np.sum(gaps * gaps, 0), 1, kde.weights)
    return sums - 0.5 * kde.d * _LOG_2PI - _half_log_determinant(factor)


def _kernel_method(original: Any, finish: Callable[[Any], Any]) -> None:
    def method(kde: Any, *args: Any, **kwargs: Any) -> Any:
        (points,) = (*args, *kwargs.values())
        if status((points, kde.dataset, kde.weights, kde.covariance)) is PLAIN:
            return original(kde, plain(points))
        return finish(_kernel_log_density(kde, points))

    replaces(original)(method)


_kernel_method(stats.gaussian_kde.evaluate, np.exp)
_kernel_method(stats.gaussian_kde.pdf, np.exp)
_kernel_method(stats.gaussian_kde.logpdf, np.positive)
