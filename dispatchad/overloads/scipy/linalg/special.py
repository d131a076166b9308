"""Matrices of special structure."""

import functools
from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.overloads.numpy.support import as_array
from dispatchad.overloads.scipy.linalg import systems
from dispatchad.overloads.scipy.linalg.arguments import checked
from dispatchad.tracking import overload, wrap
from dispatchad.tracking.exits import no_rule


def _arranged(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that only places its arguments' entries, on their serial numbers."""
    arrays = [as_array(a) for a in (*args, *kwargs.values())]
    entries = np.concatenate([np.zeros(1, arrays[0].dtype), *(a.ravel() for a in arrays)])
    starts = np.cumsum([1, *(a.size for a in arrays)])
    numbers = [n + np.arange(a.size).reshape(a.shape) for n, a in zip(starts, arrays, strict=False)]
    named = dict(zip(kwargs, numbers[len(args) :], strict=True))
    return entries[function(*numbers[: len(args)], **named)]


overload(scipy.linalg.block_diag)(functools.partial(_arranged, scipy.linalg.block_diag))
overload(scipy.linalg.circulant)(functools.partial(_arranged, scipy.linalg.circulant))


@overload(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    return _arranged(scipy.linalg.toeplitz, c, as_array(c).conj() if r is None else r)


@overload(scipy.linalg.hankel)
def hankel(c: Any, r: Any = None) -> Any:
    return _arranged(scipy.linalg.hankel, *([c] if r is None else [c, r]))


def _toeplitz_of(c_or_cr: Any) -> Any:
    return toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)


@overload(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    return systems.solve(_toeplitz_of(c_or_cr), b, check_finite=check_finite)


@overload(scipy.linalg.matmul_toeplitz)
def matmul_toeplitz(c_or_cr: Any, x: Any, check_finite: bool = False, workers: Any = None) -> Any:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, as_array(c_or_cr).conj())
    c, r, x = (wrap(checked(a, check_finite)) for a in (c, r, x))
    if c.ndim != 1 or r.ndim != 1 or x.ndim > 2:
        raise no_rule("scipy.linalg.matmul_toeplitz of a stack of matrices")
    if len(x) != len(r):
        raise ValueError("Incompatible dimensions.")
    # As a circular convolution, so that the matrix is never formed.
    circle = np.concatenate([c, r[:0:-1]])
    spectra = np.fft.fft(circle) * np.fft.fft(x.T, len(circle))
    product = np.fft.ifft(spectra).T[: len(c)]
    return (product if "c" in (circle.dtype.kind, x.dtype.kind) else product.real).copy()


@overload(scipy.linalg.companion)
def companion(a: Any) -> Any:
    a = as_array(a)
    if a.ndim != 1:
        raise no_rule("scipy.linalg.companion of a stack of polynomials")
    if len(a) < 2 or a[0] == 0:
        raise ValueError("`a` needs at least two coefficients, of which the first is not zero.")
    first = -a[None, 1:] / a[0]
    return np.concatenate([first, np.eye(len(a) - 2, len(a) - 1, dtype=first.dtype)])


@overload(scipy.linalg.khatri_rao)
def khatri_rao(a: Any, b: Any) -> Any:
    products = np.einsum("...ik,...jk->...ijk", a, b)
    return products.reshape(*products.shape[:-3], -1, products.shape[-1])


@overload(scipy.linalg.diagsvd)
def diagsvd(s: Any, M: int, N: int) -> Any:
    return _arranged(lambda s: scipy.linalg.diagsvd(s, M, N), s)


def _mirrors(conjugate: bool, /, a: Any, atol: Any = None, rtol: Any = None) -> bool:
    a = as_array(a)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError("Input array must be a square matrix.")
    image = a.conj().T if conjugate else a.T
    if atol is not None or rtol is not None:
        return bool(np.allclose(a, image, rtol or 0, atol or 0))
    # On the diagonal SciPy compares nothing, and so lets NaN pass.
    is_own = np.eye(len(a), dtype=bool) & (a.imag == 0 if conjugate else True)
    return bool(np.all((a == image) | is_own))


overload(scipy.linalg.issymmetric)(functools.partial(_mirrors, False))
overload(scipy.linalg.ishermitian)(functools.partial(_mirrors, True))
