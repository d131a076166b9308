"""Pseudo-inverses and least squares, at a rank that is taken to be constant."""

from typing import Any

import numpy as np

from dispatchad.ir import Value
from dispatchad.overloads.numpy.linalg import lapack_operand, matrices
from dispatchad.primitives import inverses
from dispatchad.primitives.factorisations import hermitian as from_triangle
from dispatchad.primitives.factorisations import singular_values, svd_factors
from dispatchad.primitives.layout import swap_last
from dispatchad.private_names import NO_VALUE
from dispatchad.tracking import Tracked, overload, plain, wrap
from dispatchad.tracking.values import common_dtype


def rounding_level(a: Value) -> float:
    """The relative size below which a singular value of `a` is noise."""
    return float(max(a.shape[-2:]) * np.finfo(a.dtype).eps)


def pseudo_inverse(a: Value, cutoff: Any) -> Any:
    """Without the singular values up to `cutoff` times the largest."""
    if a.shape[-2] < a.shape[-1]:
        return pseudo_inverse(swap_last(a), cutoff).mT
    if np.ndim(cutoff) or isinstance(cutoff, Tracked) or not _drops_only_noise(a, cutoff):
        u, s, vh = map(wrap, svd_factors(a))
        kept = s > np.expand_dims(cutoff, -1) * s[..., :1]
        weights = np.where(kept, 1 / np.where(kept, s, 1), 0)
        return ((u * weights[..., None, :]) @ vh).conj().mT
    return wrap(inverses.pinv(a, cutoff=float(cutoff)))


def _drops_only_noise(a: Value, cutoff: Any) -> bool:
    noise = 8 * rounding_level(a)
    if cutoff <= noise:
        return True
    s = wrap(singular_values(a))
    return not np.any((s > noise * s[..., :1]) & (s <= cutoff * s[..., :1]))


@overload(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NO_VALUE) -> Any:
    matrix = matrices(a)
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else rounding_level(matrix) if rtol is None else rtol
    return pseudo_inverse(from_triangle(matrix, True) if hermitian else matrix, plain(rcond))


@overload(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    matrix, right = common_dtype([matrices(a), lapack_operand(b)])
    if matrix.ndim != 2 or right.ndim not in (1, 2):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    rows, columns = matrix.shape
    if right.shape[0] != rows:
        raise np.linalg.LinAlgError("Incompatible dimensions")
    cutoff = rounding_level(matrix) if rcond is None else plain(rcond)
    cutoff = cutoff if 0 < cutoff < 1 else float(np.finfo(matrix.dtype).eps) / 2  # as LAPACK does
    solution = pseudo_inverse(matrix, cutoff) @ wrap(right)
    s = wrap(singular_values(matrix))
    rank = np.sum(s > cutoff * s[:1], dtype=np.int32)
    if rows <= columns or rank != columns:
        return solution, np.zeros(0, s.dtype), rank, s
    misfit = (wrap(right) - wrap(matrix) @ solution).reshape(rows, -1)
    return solution, np.sum((misfit * misfit.conj()).real, 0), rank, s
