"""JAX's functions whose defaults or conventions are not those of their NumPy namesakes.

Each takes JAX's required arguments by position, and such options as it supports by JAX's names.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import complex_dtype
from dispatchad.rewriting import see
from dispatchad.tracking import as_tracked_array, strong_operand, wrap

DIFFERENT: dict[str, Callable[..., Any]] = {}


def _instead_of(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        DIFFERENT.update({f"jax.{name}": function for name in names})
        return function

    return register


def from_scipy(module: str, name: str) -> Any:
    return see(getattr(importlib.import_module(f"scipy.{module}"), name))


def _as_complex(x: Any) -> Any:
    return x.astype(complex_dtype(x.dtype))


@_instead_of("numpy.where")
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    return np.nonzero(condition) if x is None and y is None else see(np.where)(condition, x, y)


@_instead_of("numpy.clip")
def _clip(arr: Any, min: Any = None, max: Any = None) -> Any:
    return see(np.clip)(arr, min, max)


@_instead_of("numpy.arange")
def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    ends = (0, start) if stop is None else (start, stop)
    return see(np.arange)(*ends, 1 if step is None else step, dtype=dtype)


@_instead_of("numpy.astype")
def _astype(x: Any, dtype: Any, copy: bool = False) -> Any:
    return x.astype(dtype)


@_instead_of("numpy.empty_like")
def _empty_like(prototype: Any, dtype: Any = None, shape: Any = None) -> Any:
    return see(np.zeros_like)(prototype, dtype, shape=shape)


@_instead_of("numpy.nan_to_num")
def _nan_to_num(x: Any, copy: bool = True, **replacements: Any) -> Any:
    return np.nan_to_num(x, **replacements)


@_instead_of("numpy.argsort")
def _argsort(a: Any, axis: Any = -1, stable: bool = True, descending: bool = False) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    if not descending:
        return np.argsort(a, axis, "stable")
    # Ties keep their order.
    return a.shape[axis] - 1 - np.flip(np.argsort(np.flip(a, axis), axis, "stable"), axis)


@_instead_of("numpy.sort")
def sort(a: Any, axis: Any = -1, stable: bool = True, descending: bool = False) -> Any:
    ascending = np.sort(a, axis, "stable")
    return np.flip(ascending, axis) if descending else ascending


def _arranged(ascending: Any, kth: int, axis: int, rearrange: Callable[..., Any]) -> Any:
    """JAX's partitions are sorted up to `kth`, and have an order of their own after it."""
    first, rest = np.split(ascending, [range(ascending.shape[axis])[kth] + 1], axis)
    return np.concatenate([first, rearrange(rest, axis)], axis)


@_instead_of("numpy.partition")
def _partition(a: Any, kth: int, axis: int = -1) -> Any:
    return _arranged(sort(a, axis), kth, axis, np.flip)


@_instead_of("numpy.argpartition")
def _argpartition(a: Any, kth: int, axis: int = -1) -> Any:
    return _arranged(_argsort(a, axis), kth, axis, np.sort)


@_instead_of("numpy.polymul")
def _polymul(a1: Any, a2: Any) -> Any:
    return see(np.convolve)(a1, a2)  # leading zeros stay


@_instead_of("numpy.polydiv")
def _polydiv(u: Any, v: Any) -> Any:
    quotient = see(np.polydiv)(u, v)[0]
    return quotient, u - np.convolve(quotient, v) if len(u) >= len(v) else u


@_instead_of("numpy.take")
def take(
    a: Any,
    indices: Any,
    axis: Any = None,
    mode: Any = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> Any:
    return see(np.take)(a, indices, axis, mode=mode if mode in ("clip", "wrap") else "raise")


@_instead_of("numpy.take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return see(np.take_along_axis)(arr, indices, axis)


@_instead_of("numpy.bincount")
def _bincount(x: Any, weights: Any = None, minlength: int = 0, length: Any = None) -> Any:
    return see(np.bincount)(x, weights, minlength if length is None else length)[:length]


@_instead_of("numpy.searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None, method: Any = "") -> Any:
    return see(np.searchsorted)(a, v, side, sorter)


@_instead_of("numpy.roots")
def _roots(p: Any) -> Any:
    return _as_complex(see(np.roots)(p))


def _on_a_copy(write: Any) -> Callable[..., Any]:
    def written(a: Any, *args: Any, inplace: bool = True, **options: Any) -> Any:
        if inplace:
            raise ValueError(f"jax.numpy.{write.__name__} needs inplace=False")
        copy = as_tracked_array(a).copy()
        see(write)(copy, *args, **options)
        return copy

    return written


for _write in (np.fill_diagonal, np.place, np.put, np.put_along_axis):
    _instead_of(f"numpy.{_write.__name__}")(_on_a_copy(_write))


def _symmetrized(a: Any, wanted: bool) -> Any:
    return 0.5 * (a + a.mT.conj()) if wanted else a


@_instead_of("numpy.linalg.cholesky")
def _cholesky(a: Any, upper: bool = False, symmetrize_input: bool = True) -> Any:
    factor = np.linalg.cholesky(_symmetrized(a, symmetrize_input))
    return factor.mT.conj() if upper else factor


@_instead_of("numpy.linalg.eigh")
def _eigh(a: Any, UPLO: Any = "L", symmetrize_input: bool = True) -> Any:
    return np.linalg.eigh(_symmetrized(a, symmetrize_input), UPLO)


@_instead_of("numpy.linalg.eigvalsh")
def _eigvalsh(a: Any, UPLO: Any = "L", symmetrize_input: bool = True) -> Any:
    return np.linalg.eigvalsh(_symmetrized(a, symmetrize_input), UPLO or "L")


@_instead_of("numpy.linalg.eig")
def _eig(a: Any) -> Any:
    found = np.linalg.eig(a)
    return type(found)(*map(_as_complex, found))


@_instead_of("numpy.linalg.eigvals")
def _eigvals(a: Any) -> Any:
    return _as_complex(np.linalg.eigvals(a))


@_instead_of("numpy.linalg.pinv")
def _pinv(a: Any, rtol: Any = None, hermitian: bool = False) -> Any:
    default = 10 * max(a.shape[-2:]) * float(np.finfo(np.result_type(a.dtype, 1.0)).eps)
    return np.linalg.pinv(_symmetrized(a, hermitian), default if rtol is None else rtol)


@_instead_of("numpy.linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    solution, _, rank, values = np.linalg.lstsq(a, b, rcond)
    misfit = b - a @ solution  # JAX gives the residuals at any rank
    return solution, np.atleast_1d(np.sum((misfit * misfit.conj()).real, 0)), rank, values


@_instead_of("scipy.linalg.solve")
def _solve(a: Any, b: Any, lower: bool = False, assume_a: str = "gen") -> Any:
    if assume_a != "pos":
        return np.linalg.solve(a, b)
    return from_scipy("linalg", "solve")(a, b, lower=lower, assume_a="pos")


@_instead_of("scipy.linalg.cho_factor")
def _cho_factor(a: Any, lower: bool = False) -> Any:
    return from_scipy("linalg", "cholesky")(a, lower), lower  # with zeros in the other triangle


@_instead_of("scipy.linalg.eigh")
def _scipy_eigh(a: Any, eigvals_only: bool = False) -> Any:
    return _eigvalsh(a) if eigvals_only else tuple(_eigh(a))


@_instead_of("scipy.special.logsumexp", "nn.logsumexp")
def _logsumexp(a: Any, where: Any = None, **options: Any) -> Any:
    kept = a if where is None else np.where(where, a, -np.inf)
    return from_scipy("special", "logsumexp")(kept, **options)


@_instead_of("scipy.special.zeta")
def _zeta(x: Any, q: Any = None) -> Any:
    return from_scipy("special", "zeta")(x, 1.0 if q is None else q)


def stop_gradient(x: Any) -> Any:
    return wrap(arithmetic.stop_gradient(strong_operand(x)))
