"""Linear systems and the Cholesky factor."""

from typing import Any

import numpy as np

from dispatchad.primitives import linalg
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import reshape_to
from dispatchad.tape import Value
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.values import common_dtype


def inexact(a: Any) -> Value:
    """An operand in the precision that LAPACK would work in."""
    value = strong_operand(a)
    return value if value.dtype.kind in "fc" else cast(value, np.dtype(float))


def square_matrices(a: Any) -> Value:
    value = inexact(a)
    if value.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{value.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if value.shape[-1] != value.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return value


@overload(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    matrix, right = common_dtype([square_matrices(a), inexact(b)])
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
