"""Accurate solutions of sparse systems that may be too large to factorise, or singular.

The derivatives of SciPy's iterative solvers are made of these.
"""

import functools
import warnings
from typing import Any

import numpy as np

from dispatchad.errors import FragileDerivativeWarning
from dispatchad.ir import Array, DType
from dispatchad.primitives.operation import draw, sample
from dispatchad.primitives.sparse import Pattern, solve_operation, sparse_solve

# Up to this many operations of a band solver for each column, factorising beats iterating.
_CHEAP = 1e9
_MOST_ITERATIONS = 3000
# The relative residual that iterations aim at, and the one that they must reach.
_AIM, _ENOUGH = 1e-13, 1e-10
# A matrix counts as regular if a known solution of unit size is found again to within this.
_PROBE_ERROR = 1e-4


def _iterated(matrix: Any, b: Array) -> Array | None:
    """The solution for one column, or None if the iterations do not converge."""
    from scipy.sparse import linalg  # slow to import

    size = np.linalg.norm(b)
    if not size or not np.isfinite(size):
        return np.full_like(b, np.nan if size else 0)
    if abs(matrix - matrix.T.conj()).max() > _AIM * abs(matrix).max():
        method = linalg.bicgstab
    elif (matrix.diagonal().real > 0).all():
        method = linalg.cg
    else:
        method = linalg.minres if matrix.dtype.kind == "f" else linalg.bicgstab
    x, rest = np.zeros_like(b), b / size
    for _ in range(2):  # the residual that a method keeps drifts from the true one
        length = np.linalg.norm(rest)
        x += length * method(matrix, rest / length, rtol=_AIM, maxiter=_MOST_ITERATIONS)[0]
        rest = b / size - matrix @ x
        if np.linalg.norm(rest) <= _ENOUGH:
            x *= size
            return x
    return None


def _least_norm(matrix: Any, b: Array) -> Array:
    from scipy.sparse import linalg

    warnings.warn(
        "the matrix of an iterative solver is singular or nearly so. The derivative is that of the "
        "solution of least norm, and takes the null space to be fixed",
        FragileDerivativeWarning,
        stacklevel=1,
    )
    found = [linalg.lsmr(matrix, one, 0, _AIM, _AIM, 0, 20 * len(b))[:2] for one in b.T]
    return np.stack([x if reason < 6 else x * np.nan for x, reason in found], -1)


class _System:
    """A square matrix, with what has been learnt of how to solve with it."""

    def __init__(self, pattern: Pattern, data: bytes, dtype: DType) -> None:
        self._pattern, self._data = pattern, np.frombuffer(data, dtype)
        self._matrix = pattern.matrix(self._data)
        self._probe = np.random.default_rng(0).normal(size=pattern.shape[0])
        bandwidth = float(np.abs(np.subtract(*pattern.places())).max(initial=0))
        self._factoring_cost = pattern.shape[0] * bandwidth**2

    def solve(self, b: Array, transposed: bool) -> Array:
        matrix = self._matrix.T if transposed else self._matrix
        if not np.isfinite(self._data).all():
            return np.full_like(b, np.nan)
        if self._factoring_cost > _CHEAP * b.shape[1] and self._iterated_probe is not None:
            if not self._is_probe(self._iterated_probe):
                return _least_norm(matrix, b)
            columns = [x for one in b.T if (x := _iterated(matrix, one)) is not None]
            if len(columns) == b.shape[1]:
                return np.stack(columns, -1)
        return self._factored(b, transposed) if self._has_factors else _least_norm(matrix, b)

    def _factored(self, b: Array, transposed: bool) -> Array:
        return sparse_solve.evaluate(self._data, b, pattern=self._pattern, transposed=transposed)

    def _is_probe(self, x: Array) -> bool:
        return bool(np.abs(x - self._probe).max() <= _PROBE_ERROR)

    @functools.cached_property
    def _iterated_probe(self) -> Array | None:
        return _iterated(self._matrix, self._matrix @ self._probe)

    @functools.cached_property
    def _has_factors(self) -> bool:
        return self._is_probe(self._factored(self._matrix @ self._probe[:, None], False)[:, 0])


_system = functools.lru_cache(maxsize=2)(_System)


def _solve(data: Array, b: Array, *, pattern: Pattern, transposed: bool) -> Array:
    if not b.size:
        return b.copy()
    wide, columns = np.result_type(b.dtype, float), np.moveaxis(b, -2, 0)
    system = _system(pattern, data.astype(wide).tobytes(), wide)
    with np.errstate(all="ignore"):
        solved = system.solve(columns.reshape(len(columns), -1).astype(wide), transposed)
    return np.moveaxis(solved.reshape(columns.shape), 0, -2).astype(b.dtype)


_PATTERN = Pattern.of([0, 1, 2, 0, 2], [0, 1, 2, 1, 0], (3, 3))

# As `sparse_solve`, but it factorises only where that is cheap or iterations fail.
krylov_solve = solve_operation(
    "krylov_solve",
    _solve,
    lambda: [
        sample(draw(5, low=1) + np.arange(5, 0, -1), draw(3, 2), pattern=_PATTERN, transposed=False)
    ],
)
