"""Linear systems, inverses and determinants."""

import math
import operator
from typing import Any

import numpy as np

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import as_array, inexact
from dispatchad.primitives import inverses, linalg
from dispatchad.primitives.arithmetic import real
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import reshape_to
from dispatchad.tracking import overload, wrap
from dispatchad.tracking.values import common_dtype

_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))


def lapack_operand(a: Any) -> Value:
    value = inexact(a)
    if value.dtype.char not in "fdFD":
        raise TypeError(f"array type {value.dtype} is unsupported in linalg")
    return value


def matrices(a: Any) -> Value:
    value = lapack_operand(a)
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
    matrix, right = common_dtype([square_matrices(a), lapack_operand(b)])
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
