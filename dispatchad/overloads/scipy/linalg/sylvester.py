"""Sylvester and Lyapunov equations."""

from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.ir import Value
from dispatchad.overloads.scipy.linalg.arguments import checked, single, square
from dispatchad.primitives import linalg, matrix_functions
from dispatchad.primitives.arithmetic import conj
from dispatchad.tracking import overload, wrap
from dispatchad.tracking.values import common_dtype


def _sylvester(a: Value, b: Value, c: Value) -> Any:
    return wrap(matrix_functions.sylvester(*common_dtype([a, b, c])))


@overload(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _sylvester(square(a), square(b), checked(q, False))


@overload(scipy.linalg.solve_continuous_lyapunov, scipy.linalg.solve_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    matrix = square(a)
    return _sylvester(matrix, linalg.adjoint(matrix), square(q))


@overload(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    matrix, right = single(square(a), "solve_discrete_lyapunov"), wrap(square(q))
    size = len(right)
    if (method or ("direct" if size < 10 else "bilinear")).lower() == "direct":
        system = np.eye(size * size, dtype=matrix.dtype) - np.kron(wrap(matrix), wrap(conj(matrix)))
        return np.linalg.solve(system, right.ravel()).reshape(size, size)
    # The Cayley transform turns it into the continuous equation.
    identity = np.eye(size, dtype=matrix.dtype)
    resolvent = np.linalg.inv(wrap(matrix) + identity)
    source = -2 * resolvent @ right @ resolvent.conj().T
    return solve_continuous_lyapunov(identity - 2 * resolvent, source)
