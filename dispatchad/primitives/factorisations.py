"""Eigenvalue, singular value and QR factorisations of stacks of matrices.

Each primitive packs its factors into one array, which the function beside it takes apart.

The vectors of a repeated value have no derivative, although a function of them may have one. That
cannot be recovered from their cotangents, not even from zero ones, so they get a slope of NaN over
which zero does not win. The values keep theirs, which is right for any symmetric function of them.
`transforms.autodiff.spectra` gives such a function its second derivative.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dispatchad.ir import Array, DType, Instruction, Shape, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import (
    cast,
    complex_dtype,
    conj,
    imag,
    real,
    where,
    with_slope_of,
)
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import reduce_sum, reshape_to, swap_last
from dispatchad.primitives.linalg import adjoint, matmul, solve, solve_triangular
from dispatchad.primitives.operation import (
    Operation,
    Pushforward,
    Sample,
    Transpose,
    draw,
    like_first,
    sample,
)
from dispatchad.primitives.reductions import argmax, reduce_max

# Values closer than this many roundings of the largest count as repeated.
_ROUNDINGS = 64


def matrix_samples(rows: int, columns: int, **params: object) -> list[Sample]:
    """A stack of real matrices, and a complex one."""
    stack = draw(2, rows, columns) + np.eye(rows, columns) * (2 + 2 * np.arange(columns))
    return [sample(stack, **params), sample(stack[0] + 0.5j * draw(rows, columns), **params)]


def as_row(x: Value) -> Value:
    return reshape_to(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return reshape_to(x, (*x.shape, 1))


def diagonal_of(a: Value) -> Value:
    size = a.shape[-1]
    flat = reshape_to(a, (*a.shape[:-2], size * size))
    return part_along(flat, -1, range(0, size * size, size + 1))


def adjoint_product(a: Value, b: Value) -> Value:
    return matmul(adjoint(a), b)


def hermitian(a: Value, lower: bool) -> Value:
    """The matrix that one triangle of `a` stands for."""
    below = np.tri(a.shape[-1], k=-1, dtype=bool)
    half = where(below if lower else below.T, a, 0)
    return where(np.eye(a.shape[-1], dtype=bool), real(a), half + adjoint(half))


def _column_sums(a: Value) -> Value:
    return as_row(reduce_sum(a, axes=(-2,)))


def _library_call(
    *operands: Array,
    function: Callable[..., Any],
    options: tuple[tuple[str, object], ...],
    shape: Shape,
    dtype: DType,
) -> Array:
    return np.asarray(function(*operands, **dict(options)), dtype).reshape(shape)[()]


# The result of a function that makes a choice, such as of pivots or signs. It has no derivative.
library_call = Operation(
    "library_call",
    _library_call,
    lambda *operands, function, options, shape, dtype: (shape, dtype),
    [None],
    lambda: [sample(draw(4), function=np.argsort, options=(), shape=(4,), dtype=np.dtype(int))],
    can_fail=True,
)


def chosen_by(
    function: Callable[..., Any],
    *operands: Value,
    shape: Shape,
    dtype: DTypeLike,
    **options: object,
) -> Value:
    return library_call(
        *operands,
        function=function,
        options=tuple(options.items()),
        shape=shape,
        dtype=np.dtype(dtype),
    )


# `x`, or NaN where `mask` holds. Unlike `where`, it does the same to a cotangent of zero.
spoil: Operation = Operation(
    "spoil",
    lambda x, mask: np.where(mask, x.dtype.type(np.nan), x)[()],
    like_first,
    [Transpose(lambda cotangent, x, mask: spoil(cotangent, mask)), None],
    lambda: [sample(draw(2, 3), np.zeros((1, 3), bool))],
    linear=True,
)


class Vectors(NamedTuple):
    """An array of vectors, and a mask of the entries whose derivative is `undefined`."""

    unmarked: Value
    undefined: Value

    def marked(self) -> Value:
        return with_slope_of(self.unmarked, spoil(self.unmarked, self.undefined))


def negligible(gaps: Value, values: Value) -> Value:
    """Which of a matrix of `gaps` are lost in the rounding of `values`."""
    if not values.shape[-1]:
        return np.zeros(gaps.shape, bool)
    largest = reduce_max(ufuncs.absolute(as_row(values)), axes=(-1,))
    noise = as_column(largest) * float(_ROUNDINGS * np.finfo(values.dtype).eps)
    return ufuncs.less_equal(ufuncs.absolute(gaps), noise)


def _reciprocals(gaps: Value, values: Value) -> Value:
    """With 1 for a closed gap. Its vectors are marked, and a zero would swallow their NaN."""
    return 1 / where(negligible(gaps, values), 1, gaps)


def _mixing(values: Value) -> Value:
    return where(np.eye(values.shape[-1], dtype=bool), 0, _reciprocals(_gaps(values), values))


def _gaps(values: Value) -> Value:
    return as_row(values) - as_column(values)


def _repeated(values: Value) -> Value:
    """A row that marks the repeated values."""
    return ufuncs.greater(_column_sums(cast(negligible(_gaps(values), values), np.dtype(int))), 1)


def _phase_drift(change: Value, vectors: Value, anchor: Value) -> Value:
    """The rate at which to turn each vector, so that its entry at `anchor` stays real."""
    held = _column_sums(where(anchor, real(vectors), 0))
    moved = _column_sums(where(anchor, imag(change), 0))
    usable = ufuncs.greater(ufuncs.absolute(held), float(np.finfo(held.dtype).eps) ** 0.5)
    return moved * (1j * where(usable, -1 / where(usable, held, 1), 0))


def _row_mask(size: int, row: int) -> Any:
    return (np.arange(size) == row)[:, None]


# Eigenvalues, as a row on top of the vectors.
def _pack_eigen(values: Value, vectors: Value) -> Value:
    return concatenate([as_row(cast(values, vectors.dtype)), vectors], -2)


def _unpack_eigen(packed: Value) -> tuple[Value, Value]:
    return part_along(packed, -2, 0), part_along(packed, -2, range(1, packed.shape[-2]))


def _eigen_shape(a: Value) -> Shape:
    return (*a.shape[:-2], a.shape[-1] + 1, a.shape[-1])


def _eigh_parts(packed: Value) -> tuple[Value, Vectors]:
    values, vectors = _unpack_eigen(packed)
    return real(values), Vectors(vectors, _repeated(real(values)))


def _push_eigh(tangent: Value, y: Value, a: Value, *, lower: bool) -> Value:
    values, basis = _eigh_parts(y)
    vectors = basis.marked()
    change = adjoint_product(vectors, matmul(hermitian(tangent, lower), vectors))
    moved = matmul(vectors, change * _mixing(values))
    if a.dtype.kind == "c":  # LAPACK keeps one row real
        anchor = _row_mask(a.shape[-1], 0 if lower else a.shape[-1] - 1)
        moved = moved + vectors * _phase_drift(moved, vectors, anchor)
    return _pack_eigen(real(diagonal_of(change)), moved)


eigh = Operation(
    "eigh",
    lambda a, lower: _pack_eigen(*np.linalg.eigh(a, "L" if lower else "U")),
    lambda a, lower: (_eigen_shape(a), a.dtype),
    [Pushforward(_push_eigh)],
    lambda: matrix_samples(3, 3, lower=True) + matrix_samples(3, 3, lower=False)[1:],
    can_fail=True,
)


def eigh_factors(a: Value, lower: bool) -> tuple[Value, Vectors]:
    return _eigh_parts(eigh(a, lower=lower))


def _eig_parts(packed: Value) -> tuple[Value, Value]:
    values, vectors = _unpack_eigen(packed)
    return values, Vectors(vectors, _repeated(values)).marked()


def _push_eig(tangent: Value, y: Value, a: Value) -> Value:
    values, vectors = _eig_parts(y)
    change = solve(vectors, matmul(cast(tangent, y.dtype), vectors))
    moved = matmul(vectors, change * _mixing(values))
    # LAPACK gives each vector length 1, and makes its largest entry real.
    moved = moved - vectors * real(_column_sums(conj(vectors) * moved))
    candidates = where(ufuncs.equal(imag(vectors), 0), ufuncs.absolute(vectors), 0)
    anchor = ufuncs.equal(as_row(argmax(swap_last(candidates))), np.arange(a.shape[-1])[:, None])
    return _pack_eigen(diagonal_of(change), moved + vectors * _phase_drift(moved, vectors, anchor))


eig = Operation(
    "eig",
    lambda a: np.asarray(_pack_eigen(*np.linalg.eig(a)), complex_dtype(a.dtype)),
    lambda a: (_eigen_shape(a), complex_dtype(a.dtype)),
    [Pushforward(_push_eig)],
    lambda: [*matrix_samples(3, 3), sample(np.array([[0.3, -2.0], [1.0, 0.1]]))],
    can_fail=True,
)


def eig_factors(a: Value) -> tuple[Value, Value]:
    """Complex values and vectors, whatever `a` is."""
    return _eig_parts(eig(a))


# Singular values, as a row on top of the left vectors and the right ones.
def _pack_svd(u: Value, s: Value, v: Value) -> Value:
    return _pack_eigen(s, concatenate([u, v], -2))


def _svd(a: Array) -> Value:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return _pack_svd(u, s, adjoint(vh))


def _svd_parts(packed: Value, rows: int) -> tuple[Value, Vectors, Vectors]:
    s = real(part_along(packed, -2, 0))
    repeated = _repeated(s)
    # The vector of a zero is any of those orthogonal to the rest, if there is room for more.
    free = ufuncs.logical_or(repeated, negligible(as_row(s), s))
    u, v = (
        Vectors(part_along(packed, -2, part), free if len(part) > s.shape[-1] else repeated)
        for part in (range(1, 1 + rows), range(1 + rows, packed.shape[-2]))
    )
    return s, u, v


def _push_svd(tangent: Value, y: Value, a: Value) -> Value:
    rows, columns = a.shape[-2:]
    s, left, right = _svd_parts(y, rows)
    u, v = left.marked(), right.marked()
    image = matmul(tangent, v)
    change = adjoint_product(u, image)
    shared = (change + adjoint(change)) * (0.5 * _mixing(s))
    opposed = (change - adjoint(change)) * (0.5 * _reciprocals(as_row(s) + as_column(s), s))
    du, dv = matmul(u, shared + opposed), matmul(v, shared - opposed)
    if rows > columns:
        du = du + (image - matmul(u, change)) * _reciprocals(as_row(s), s)
    if rows < columns:
        outside = adjoint_product(tangent, u) - matmul(v, adjoint(change))
        dv = dv + outside * _reciprocals(as_row(s), s)
    if a.dtype.kind == "c" and rows >= columns:  # LAPACK keeps one row real
        drift = _phase_drift(dv, v, _row_mask(columns, 0))
        du, dv = du + u * drift, dv + v * drift
    return _pack_svd(du, real(diagonal_of(change)), dv)


svd = Operation(
    "svd",
    _svd,
    lambda a: ((*a.shape[:-2], 1 + sum(a.shape[-2:]), min(a.shape[-2:])), a.dtype),
    [Pushforward(_push_svd)],
    lambda: matrix_samples(3, 2) + matrix_samples(2, 3)[:1],
    can_fail=True,
)


def svd_vectors(a: Value) -> tuple[Value, Vectors, Vectors]:
    """The values, and the left and right vectors as columns."""
    return _svd_parts(svd(a), a.shape[-2])


def svd_factors(a: Value) -> tuple[Value, Value, Value]:
    s, u, v = svd_vectors(a)
    return u.marked(), s, adjoint(v.marked())


def singular_values(a: Value) -> Value:
    return real(part_along(svd(a), -2, 0))


def unmarked_vectors(packed: Instruction) -> tuple[Value, Value]:
    """The left and right vectors in a result of `eigh` or `svd`."""
    rows, height = packed.source.shape[-2], packed.shape[-2]
    left = part_along(packed, -2, range(1, 1 + rows))
    return left, left if packed.primitive is eigh else part_along(
        packed, -2, range(1 + rows, height)
    )


# Q on top of R, for a matrix that is not wide.
def _qr_parts(packed: Value) -> tuple[Value, Value]:
    height, size = packed.shape[-2:]
    q = part_along(packed, -2, range(height - size))
    return q, part_along(packed, -2, range(height - size, height))


def _push_qr(tangent: Value, y: Value, a: Value) -> Value:
    """Qᴴ dA R⁻¹ is the skew Qᴴ dQ plus the triangle dR R⁻¹, whose diagonal is real."""
    q, r = _qr_parts(y)
    divided = swap_last(solve_triangular(swap_last(r), swap_last(tangent), lower=True))
    change = adjoint_product(q, divided)
    upper_half = (np.tri(a.shape[-1]).T - 0.5 * np.eye(a.shape[-1])).astype(a.dtype)
    growth = (change + adjoint(change)) * upper_half
    return concatenate([divided - matmul(q, growth), matmul(growth, r)], -2)


qr = Operation(
    "qr",
    lambda a: np.concatenate(np.linalg.qr(a), -2),
    lambda a: ((*a.shape[:-2], sum(a.shape[-2:]), a.shape[-1]), a.dtype),
    [Pushforward(_push_qr)],
    lambda: matrix_samples(3, 2),
)


def qr_factors(a: Value) -> tuple[Value, Value]:
    rows, columns = a.shape[-2:]
    if rows >= columns:
        return _qr_parts(qr(a))
    q, r = _qr_parts(qr(part_along(a, -1, range(rows))))
    return q, concatenate([r, adjoint_product(q, part_along(a, -1, range(rows, columns)))], -1)
