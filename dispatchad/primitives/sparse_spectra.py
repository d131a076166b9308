"""A few solutions of `A x = λ M x`, for sparse matrices.

Values and vectors are two primitives that share one search, so that only a derivative that involves
the vectors has to solve for them.

As in `factorisations`, the vectors of a repeated value get a slope of NaN, and the value keeps its
own. The other copy of the value need not be among those found.
"""

import abc
import functools
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array, DType, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, conj, imag, real, stop_gradient, where
from dispatchad.primitives.factorisations import as_column, as_row, spoil
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import reduce_sum, reshape_to, swap_last
from dispatchad.primitives.operation import Operation, Pushforward, Sample, draw, sample
from dispatchad.primitives.reductions import argmax, reduce_max
from dispatchad.primitives.sparse import Pattern, product, sparse_solve

# A gap counts as closed within this many roundings of the matrix, or this many residuals.
_ROUNDINGS, _RESIDUALS = 64, 4


class Pencil(NamedTuple):
    """The places of the entries of `A` and `M`. One array holds their values, in that order."""

    a: Pattern
    m: Pattern
    is_symmetric: bool = False  # then the left vectors are the right ones
    is_scaled_by_a: bool = False  # whether `xᴴ A x` stays fixed, in place of `xᴴ M x`

    def transposed(self) -> "Pencil":
        a, m = (Pattern.of(*one.places(transposed=True), one.shape) for one in (self.a, self.m))
        return self._replace(a=a, m=m)

    def split(self, data: Value) -> tuple[Value, Value]:
        count = len(self.a.places()[0])
        first, second = range(count), range(count, data.shape[-1])
        return part_along(data, -1, first), part_along(data, -1, second)

    def times(self, data: Value, x: Value) -> tuple[Value, Value]:
        """`A x` and `M x`."""
        (a, m), size = self.split(data), self.a.shape[0]
        return product(a, *self.a.places(), size, x), product(m, *self.m.places(), size, x)


def _phase_weights(size: int, dtype: DType) -> Array:
    """A vector's phase is that of its sum with these weights, which no symmetry makes zero."""
    return np.random.default_rng(0).uniform(0.5, 1.5, (size, 1)).astype(dtype)


def with_fixed_phases(x: Array, keeps_signs: bool) -> Array:
    """The columns of `x`, turned as their derivative assumes."""
    sums = np.sum(_phase_weights(len(x), x.dtype) * x, axis=0)
    turns = np.sign(np.where(sums == 0, 1, sums)).conj()
    turned: Array = x * (np.where(turns.real < 0, -turns, turns) if keeps_signs else turns)
    return turned


class EigenSearch(abc.ABC):
    """A solver that finds `count` pairs, and the same ones whenever it has the same operands.

    Those are the entries of the pencil, and then any numbers that only steer the solver.
    """

    def __init__(self, pencil: Pencil, count: int) -> None:
        self.pencil, self.count = pencil, count
        self._latest: tuple[list[bytes], dict[str, Array]] = ([], {})

    @abc.abstractmethod
    def find(self, data: Array, *settings: Array) -> tuple[Array, Array]:
        """The values, and the right vectors as columns, `with_fixed_phases`."""

    @abc.abstractmethod
    def find_left(self, values: Array, right: Array, data: Array, *settings: Array) -> Array:
        """Vectors of the transposed problem, each M-orthogonal to the other right vectors."""

    def found(self, part: str, data: Array, *settings: Array) -> Array:
        """The "values", or the "right" or "left" vectors. The latest are kept for the sweeps."""
        key, (known, parts) = [np.asarray(x).tobytes() for x in (data, *settings)], self._latest
        if key != known:
            parts = dict(zip(("values", "right"), self.find(data, *settings), strict=True))
            self._latest = (key, parts)
        if part not in parts:
            parts[part] = self.find_left(parts["values"], parts["right"], data, *settings)
        return np.array(parts[part], data.dtype)

    def __repr__(self) -> str:
        return type(self).__name__


def _dots(a: Value, b: Value) -> Value:
    """Column by column, and without conjugation."""
    return reduce_sum(a * b, axes=(-2,))


def _lengths(x: Value) -> Value:
    return ufuncs.sqrt(real(_dots(conj(x), x)))


@functools.lru_cache(maxsize=2)
def _interleaved(pencil: Pencil, count: int) -> Pattern:
    """`count` independent systems as one, each with the entries of `A`, `M` and a diagonal."""
    size = pencil.a.shape[0]
    rows, columns = (
        np.add.outer(np.concatenate([a, m, np.arange(size)]) * count, np.arange(count)).ravel()
        for a, m in zip(pencil.a.places(), pencil.m.places(), strict=True)
    )
    return Pattern.of(rows, columns, (size * count, size * count))


class _Pairs(NamedTuple):
    """Values, with vectors as columns. The left ones solve the transposed problem."""

    pencil: Pencil
    data: Value
    values: Value
    right: Value
    left: Value

    @classmethod
    def of(cls, search: EigenSearch, side: str, *operands: Value) -> "_Pairs":
        """The pairs of the problem, or for the "left" `side` those of its transpose."""
        pencil, values = search.pencil, sparse_eigenvalues(*operands, search=search)
        right = sparse_eigenvectors(*operands, search=search, side="right")
        if pencil.is_symmetric:
            return cls(pencil, operands[0], values, right, right)
        left = sparse_eigenvectors(*operands, search=search, side="left")
        if side == "left":
            return cls(pencil.transposed(), operands[0], values, left, right)
        return cls(pencil, operands[0], values, right, left)

    def held(self) -> "_Pairs":
        return _Pairs(self.pencil, *map(stop_gradient, self[1:]))

    def residuals(self, data: Value) -> Value:
        """`(A - λ M) x`, for the matrices with these entries."""
        a_x, m_x = self.pencil.times(data, self.right)
        return a_x - m_x * self.values

    def weighted(self) -> Value:
        """`M x`."""
        return self.pencil.times(self.data, self.right)[1]

    def shares(self, b: Value) -> Value:
        """The multiple of `M x` in each column of `b`, which `A - λ M` cannot produce."""
        return _dots(self.left, b) / _dots(self.left, self.weighted())

    def solve(self, b: Value) -> Value:
        """A solution of `(A - λ M) z = b` for each column, less its share."""
        size, count = b.shape
        reachable = reshape_to(b - self.weighted() * self.shares(b), (size * count, 1))
        pattern = _interleaved(self.pencil, count)
        z = sparse_solve(self._pinned(), reachable, pattern=pattern, transposed=False)
        return reshape_to(z, b.shape)

    def _pinned(self) -> Value:
        """The entries of each `A - λ M`, made regular by adding to one on its diagonal.

        That holds one unknown at zero. A border of vectors would too, but could fill the factors.
        """
        a, m = self.pencil.split(self.data)
        ones = np.ones(self.values.shape, self.data.dtype)
        shifted = concatenate([as_column(a) * ones, as_column(m) * -self.values], -2)
        strength = reduce_max(ufuncs.absolute(stop_gradient(shifted)), axes=(-2,))
        pivots = argmax(swap_last(ufuncs.absolute(self.left * self.right)))
        is_pivot = ufuncs.equal(as_row(pivots), np.arange(self.right.shape[0])[:, None])
        pinned = concatenate([shifted, cast(where(is_pivot, strength, 0), shifted.dtype)], -2)
        return reshape_to(pinned, (pinned.shape[0] * pinned.shape[1],))


def _uncertainty(pairs: _Pairs) -> Value:
    """How far rounding and the solver's tolerance may have moved each value, in units of `A`."""
    sizes = ufuncs.absolute(pairs.right)
    a_x, m_x = pairs.pencil.times(ufuncs.absolute(pairs.data), sizes)
    rounding = (a_x + m_x * ufuncs.absolute(pairs.values)) * float(np.finfo(sizes.dtype).eps)
    errors = _ROUNDINGS * rounding + _RESIDUALS * ufuncs.absolute(pairs.residuals(pairs.data))
    return _dots(sizes, errors) / _dots(sizes, sizes)


def _repeated(pairs: _Pairs) -> Value:
    """A row that marks the repeated values. Inverse iteration grows by one over the gap."""
    x = pairs.right
    probe: Value = np.random.default_rng(1).normal(size=x.shape).astype(x.dtype)
    for _ in range(2):
        probe = pairs.solve(probe / _lengths(probe))
        probe = probe - x * (_dots(conj(x), probe) / _dots(conj(x), x))
    return as_row(ufuncs.logical_not(ufuncs.less(_lengths(probe) * _uncertainty(pairs), 1)))


def _normalised(moved: Value, tangent: Value, pairs: _Pairs) -> Value:
    """`moved`, plus the multiple of each vector that keeps its length and its phase."""
    x, side = pairs.right, 0 if pairs.pencil.is_scaled_by_a else 1
    image, change = (conj(pairs.pencil.times(data, x)[side]) for data in (pairs.data, tangent))
    growth = real(_dots(image, moved) + 0.5 * _dots(change, x)) / real(_dots(image, x))
    if x.dtype.kind != "c":
        return moved - x * growth
    weights = _phase_weights(x.shape[0], x.dtype)
    return moved - x * (growth + 1j * imag(_dots(weights, moved) / _dots(weights, x)))


def _push_values(tangent: Value, y: Value, *operands: Value, search: EigenSearch) -> Value:
    pairs = _Pairs.of(search, "right", *operands)
    return pairs.shares(pairs.residuals(tangent))


def _push_vectors(
    tangent: Value, y: Value, *operands: Value, search: EigenSearch, side: str
) -> Value:
    pairs = _Pairs.of(search, side, *operands)
    moved = _normalised(-pairs.solve(pairs.residuals(tangent)), tangent, pairs)
    return spoil(moved, _repeated(pairs.held()))


class _SmallSearch(EigenSearch):
    """For samples: the two highest pairs of a full matrix, with the diagonal of `M` after it."""

    def __init__(self) -> None:
        rows, columns = np.divmod(np.arange(9), 3)
        diagonal = Pattern.of(range(3), range(3), (3, 3))
        super().__init__(Pencil(Pattern.of(rows, columns, (3, 3)), diagonal), 2)

    def _solve(self, a: Array, m: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eig(a / m[:, None])
        order = np.argsort(values.real)[1:]
        vectors = vectors[:, order] / np.sqrt(m.real @ np.abs(vectors[:, order]) ** 2)
        return values[order], with_fixed_phases(vectors, keeps_signs=False)

    def find(self, data: Array, *settings: Array) -> tuple[Array, Array]:
        return self._solve(data[:9].reshape(3, 3), data[9:])

    def find_left(self, values: Array, right: Array, data: Array, *settings: Array) -> Array:
        return self._solve(data[:9].reshape(3, 3).T, data[9:])[1]


def _samples(**params: object) -> list[Sample]:
    entries = np.concatenate([np.diag([1.0, 4.0, 9.0]).ravel(), np.ones(3)]) + 0.2 * draw(12)
    return [sample(entries, search=_SmallSearch(), **params)]


# The entries have the dtype of the vectors, and so do the values.
sparse_eigenvalues: Operation = Operation(
    "sparse_eigenvalues",
    lambda *operands, search: search.found("values", *operands),
    lambda data, *_, search: ((search.count,), data.dtype),
    [Pushforward(_push_values), None],
    _samples,
    can_fail=True,
)

sparse_eigenvectors: Operation = Operation(
    "sparse_eigenvectors",
    lambda *operands, search, side: search.found(side, *operands),
    lambda data, *_, search, side: ((search.pencil.a.shape[0], search.count), data.dtype),
    [Pushforward(_push_vectors), None],
    lambda: _samples(side="right") + _samples(side="left"),
)
