"""Sparse linear systems. Right-hand sides are stacks of matrices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import Array, DType, Shape, Value
from dispatchad.primitives.factorisations import as_column
from dispatchad.primitives.indexing import scatter_add, take
from dispatchad.primitives.layout import zeros
from dispatchad.primitives.operation import (
    Operation,
    Pushforward,
    Rule,
    Sample,
    Transpose,
    draw,
    sample,
)


class Pattern(NamedTuple):
    """The places of a matrix's entries, which may repeat. As bytes, so that it can be hashed."""

    packed_rows: bytes
    packed_columns: bytes
    shape: Shape

    @classmethod
    def of(cls, rows: ArrayLike, columns: ArrayLike, shape: Shape) -> "Pattern":
        return cls(
            np.asarray(rows, np.intp).tobytes(), np.asarray(columns, np.intp).tobytes(), shape
        )

    def places(self, transposed: bool = False) -> tuple[Array, Array]:
        rows, columns = (np.frombuffer(packed, np.intp) for packed in self[:2])
        return (columns, rows) if transposed else (rows, columns)

    def matrix(self, data: Array) -> Any:
        """The SciPy array with these values."""
        from scipy.sparse import csr_array  # slow to import

        return csr_array((data, self.places()), self.shape)

    def __repr__(self) -> str:
        return f"Pattern{self.shape}"


def product(data: Value, rows: Value, columns: Value, height: int, x: Value) -> Value:
    """A sparse matrix times a dense one."""
    terms = as_column(data) * take(x, columns, span=1, after=1)
    return scatter_add(zeros((height, x.shape[-1]), terms.dtype), terms, rows, span=1, after=1)


# The value and the sweeps solve with the same matrix, as do the steps of a simulation.
@functools.lru_cache(maxsize=2)
def _factor(pattern: Pattern, data: bytes, dtype: DType) -> Any:
    from scipy.sparse import csc_array, linalg  # slow to import

    matrix = csc_array((np.frombuffer(data, dtype), pattern.places()), pattern.shape)
    matrix.eliminate_zeros()
    try:
        return linalg.splu(matrix)
    except RuntimeError:
        return None


def _solve_factored(b: Array, *, factor: Any, transposed: bool) -> Array:
    columns = np.moveaxis(b, -2, 0)
    solved: Array = factor.solve(columns.reshape(len(columns), -1), "T" if transposed else "N")
    return np.moveaxis(solved.reshape(columns.shape), 0, -2)


def _solve(data: Array, b: Array, *, pattern: Pattern, transposed: bool) -> Array:
    factor = _factor(pattern, data.tobytes(), data.dtype)
    if factor is None:
        return np.full(b.shape, np.nan, b.dtype)
    return _solve_factored(b, factor=factor, transposed=transposed)


def solve_operation(
    name: str, evaluate: Callable[..., Array], samples: Callable[[], list[Sample]]
) -> Operation:
    """A way to solve a sparse system, whose derivatives solve theirs in the same way."""

    def push(
        tangent: Value, y: Value, data: Value, b: Value, *, pattern: Pattern, transposed: bool
    ) -> Value:
        change = product(tangent, *pattern.places(transposed), pattern.shape[0], y)
        return -solve(data, change, pattern=pattern, transposed=transposed)

    def pull(
        cotangent: Value, data: Value, b: Value, *, pattern: Pattern, transposed: bool
    ) -> Value:
        return solve(data, cotangent, pattern=pattern, transposed=not transposed)

    rules: list[Rule] = [Pushforward(push), Transpose(pull)]
    solve = Operation(name, evaluate, lambda data, b, **_: (b.shape, b.dtype), rules, samples)
    return solve


_PATTERN = Pattern.of([0, 1, 2, 0, 2, 0], [0, 1, 2, 1, 0, 0], (3, 3))

# Its operands share a dtype. A singular matrix gives NaN.
sparse_solve = solve_operation(
    "sparse_solve",
    _solve,
    lambda: [sample(draw(6, low=1), draw(3, 2), pattern=_PATTERN, transposed=False)],
)


def _pull_factored(cotangent: Value, b: Value, *, factor: Any, transposed: bool) -> Value:
    return factored_solve(cotangent, factor=factor, transposed=not transposed)


def _factored_samples() -> list[Sample]:
    factor = _factor(_PATTERN, draw(6, low=1).tobytes(), np.dtype(float))
    return [sample(draw(3, 2), factor=factor, transposed=False)]


# With a constant SuperLU object, in its dtype.
factored_solve = Operation(
    "factored_solve",
    _solve_factored,
    lambda b, **_: (b.shape, b.dtype),
    [Transpose(_pull_factored)],
    _factored_samples,
    linear=True,
)
