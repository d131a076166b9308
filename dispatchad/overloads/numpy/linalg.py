"""Linear systems, inverses and determinants."""

import math
import operator
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.support import as_array, inexact
from dispatchad.primitives import inverses, linalg
from dispatchad.primitives.arithmetic import real
from dispatchad.primitives.factorisations import hermitian as from_triangle
from dispatchad.primitives.factorisations import singular_values, svd_factors
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import reshape_to, swap_last
from dispatchad.private_names import NO_VALUE
from dispatchad.tape import Value
from dispatchad.tracking import Tracked, overload, plain, wrap
from dispatchad.tracking.values import common_dtype

_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))


def _lapack_operand(a: Any) -> Value:
    value = inexact(a)
    if value.dtype.char not in "fdFD":
        raise TypeError(f"array type {value.dtype} is unsupported in linalg")
    return value


def matrices(a: Any) -> Value:
    value = _lapack_operand(a)
    if value.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{value.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return value


def square_matrices(a: Any) -> Value:
    value = matrices(a)
    if value.shape[-1] != value.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return value


@overload(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    matrix, right = common_dtype([square_matrices(a), _lapack_operand(b)])
    if right.ndim != 1:
        return wrap(linalg.solve(matrix, right))
    solved = linalg.solve(matrix, reshape_to(right, (*right.shape, 1)))
    return wrap(reshape_to(solved, solved.shape[:-1]))


@overload(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    matrix = square_matrices(a)
    if upper:
        return wrap(linalg.adjoint(linalg.cholesky(linalg.adjoint(matrix))))
    return wrap(linalg.cholesky(matrix))


overload(np.linalg.inv)(lambda a: wrap(inverses.inverse(square_matrices(a))))
overload(np.linalg.det)(lambda a: wrap(inverses.det(square_matrices(a))))
overload(np.linalg.matrix_transpose, on_constants=True)(lambda x: np.swapaxes(as_array(x), -1, -2))
overload(np.linalg.diagonal, on_constants=True)(
    lambda x, offset=0: np.diagonal(as_array(x), offset, -2, -1)
)


@overload(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    both = inverses.slogdet(square_matrices(a))
    sign = wrap(part_along(both, -1, 0))
    # A real sign carries no derivative, so that it can be passed anywhere.
    sign = sign if both.dtype.kind == "c" else np.sign(sign)
    return _SlogdetResult(sign, wrap(real(part_along(both, -1, 1))))


@overload(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a, n = as_array(a), operator.index(n)
    square_matrices(np.broadcast_to(0.0, a.shape))  # any dtype will do, but not any shape
    if n == 0:
        return wrap(np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
    if n < 0:
        return matrix_power(np.linalg.inv(a), -n)
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@overload(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = as_array(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    inverse = np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


@overload(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    return solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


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
    matrix, right = common_dtype([matrices(a), _lapack_operand(b)])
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
