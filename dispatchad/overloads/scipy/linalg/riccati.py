"""Algebraic Riccati equations: SciPy's solution, with the derivative of Newton steps from it."""

import functools
from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.overloads.scipy.linalg import sylvester
from dispatchad.overloads.scipy.linalg.arguments import checked
from dispatchad.primitives.arithmetic import with_slope_of
from dispatchad.primitives.factorisations import chosen_by
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.values import common_dtype

# Each step doubles the number of exact Taylor terms, so two serve up to the third derivative.
_STEPS = 2


def _continuous_step(x: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    gain = np.linalg.solve(r, b.conj().T @ x)
    return sylvester.solve_continuous_lyapunov(
        (a - b @ gain).conj().T, -q - gain.conj().T @ r @ gain
    )


def _discrete_step(x: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
    gain = np.linalg.solve(r + b.conj().T @ x @ b, b.conj().T @ x @ a)
    return sylvester.solve_discrete_lyapunov((a - b @ gain).conj().T, q + gain.conj().T @ r @ gain)


def _solve(
    solver: Any, step: Any, /, a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True
) -> Any:
    operands = common_dtype([strong_operand(np.atleast_2d(wrap(checked(m)))) for m in (a, b, q, r)])
    shape, dtype = operands[0].shape, operands[0].dtype
    solution = chosen_by(solver, *operands, shape=shape, dtype=dtype, balanced=balanced)
    refined = wrap(solution)
    for _ in range(_STEPS):
        refined = step(refined, *map(wrap, operands))
    return wrap(with_slope_of(solution, strong_operand(refined)))


for _solver, _step in [
    (scipy.linalg.solve_continuous_are, _continuous_step),
    (scipy.linalg.solve_discrete_are, _discrete_step),
]:
    overload(_solver)(functools.partial(_solve, _solver, _step))
