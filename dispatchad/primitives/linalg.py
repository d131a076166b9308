"""Matrix products, linear systems and the Cholesky factor. Operands are stacks of matrices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Array, DType, Value
from dispatchad.ir.primitive import Type
from dispatchad.primitives.arithmetic import conj, where
from dispatchad.primitives.elementwise import broadcast_shapes
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import accurate_sum, reshape_to, swap_last
from dispatchad.primitives.operation import (
    Operation,
    Pushforward,
    Sample,
    Transpose,
    draw,
    like_first,
    sample,
)
from dispatchad.primitives.precision import is_narrow

_SMALLEST_SPLIT = 32
_BLOCK, _FEWEST_BLOCKS = 1024, 16


def adjoint(a: Value) -> Value:
    return conj(swap_last(a))


def _product_type(a: Value, b: Value, **params: object) -> Type:
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*stack, a.shape[-2], b.shape[-1]), np.result_type(a.dtype, b.dtype)


def _matmul(a: Array, b: Array) -> Array:
    if a.shape[-1] == 1 == b.shape[-2]:
        return a * b
    # A stack against one matrix is one large product, not many small ones.
    if b.ndim == 2 < a.ndim:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return (rows @ b).reshape(*a.shape[:-1], b.shape[-1])
    if a.ndim == 2 < b.ndim and b.shape[-1] == 1:
        return _matmul(b.swapaxes(-1, -2), a.T).swapaxes(-1, -2)
    if 0 not in a.strides[-2:] + b.strides[-2:]:
        return a @ b
    # NumPy would not give a broadcast operand to BLAS, and repeated rows need only one product.
    left = a[..., :1, :] if a.strides[-2] == 0 else a
    right = b[..., :1] if b.strides[-1] == 0 else b
    product = np.matmul(*[m.copy() if 0 in m.strides[-2:] else m for m in (left, right)])
    return np.broadcast_to(product, (*product.shape[:-2], a.shape[-2], b.shape[-1]))


matmul: Operation = Operation(
    "matmul",
    _matmul,
    _product_type,
    [
        Transpose(lambda cotangent, a, b: accurate_matmul(cotangent, swap_last(b))),
        Transpose(lambda cotangent, a, b: accurate_matmul(swap_last(a), cotangent)),
    ],
    lambda: [
        sample(draw(3, 4), draw(4, 2)),
        sample(draw(2, 1, 3, 4), draw(3, 4, 2)),
        sample(draw(12, 11), draw(11, 1)),
        sample(draw(3, 0), draw(0, 2)),
    ],
    broadcasts=True,
)


def accurate_matmul(a: Value, b: Value) -> Value:
    """A product of derivatives. BLAS may add terms one by one, so it gets a long axis in blocks."""
    length = a.shape[-1]
    if length <= _BLOCK * _FEWEST_BLOCKS or not (is_narrow(a.dtype) and is_narrow(b.dtype)):
        return matmul(a, b)
    size = max(_BLOCK, a.shape[-2], b.shape[-1])  # so that the parts outgrow neither factor
    end = length - length % size
    if end <= size:
        return matmul(a, b)
    left, right = (_in_blocks(m, end, size) for m in (swap_last(a), b))
    total = accurate_sum(matmul(swap_last(left), right), (-3,))
    if end == length:
        return total
    return total + matmul(
        part_along(a, -1, range(end, length)), part_along(b, -2, range(end, length))
    )


def _in_blocks(m: Value, end: int, size: int) -> Value:
    """The first `end` rows of `m`, as a stack."""
    rows = part_along(m, -2, range(end))
    return reshape_to(rows, (*m.shape[:-2], end // size, size, m.shape[-1]))


def _by_columns(solver: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Solve a stack of right-hand sides against one matrix with one factorisation."""
    if a.ndim > 2 or b.ndim == 2 or not b.size:
        return solver(a, b)
    columns = np.moveaxis(b, -2, 0)
    solved = solver(a, columns.reshape(len(columns), -1))
    return np.moveaxis(solved.reshape(columns.shape), 0, -2)


def _system_samples(**params: object) -> list[Sample]:
    dominant = draw(2, 3, 3) + 4 * np.eye(3)
    return [sample(dominant[0], draw(3, 2), **params), sample(dominant, draw(3, 1), **params)]


solve: Operation = Operation(
    "solve",
    lambda a, b: _by_columns(np.linalg.solve, a, b),
    _product_type,
    [
        Pushforward(lambda tangent, y, a, b: -solve(a, matmul(tangent, y))),
        Transpose(lambda cotangent, a, b: solve(swap_last(a), cotangent)),
    ],
    _system_samples,
    broadcasts=True,
    can_fail=True,
)


@functools.lru_cache(maxsize=8)
def _lower_mask(size: int) -> Array:
    return np.tri(size, dtype=bool)


@functools.lru_cache(maxsize=2)
def _lower_half(size: int, dtype: DType) -> Array:
    return (np.tri(size) - 0.5 * np.eye(size)).astype(dtype)


def triangle(a: Value, lower: bool) -> Value:
    mask = _lower_mask(a.shape[-1])
    return where(mask if lower else mask.T, a, 0)


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    """By halves, in NumPy: SciPy's routine would set its BLAS threads against NumPy's."""
    size = a.shape[-1]
    if size <= _SMALLEST_SPLIT:
        block: Any = triangle(a, lower)  # an array, since `a` is one
        return np.linalg.inv(block) @ b if b.shape[-1] > 4 * size else np.linalg.solve(block, b)
    first, second = (slice(size // 2), slice(size // 2, size))[:: 1 if lower else -1]
    known = _substitute(a[..., first, first], b[..., first, :], lower)
    rest = _substitute(
        a[..., second, second], b[..., second, :] - a[..., second, first] @ known, lower
    )
    return np.concatenate([known, rest] if lower else [rest, known], -2)


def _solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    return _by_columns(functools.partial(_substitute, lower=lower), a, b)


def _push_triangular(tangent: Value, y: Value, a: Value, b: Value, *, lower: bool) -> Value:
    return -solve_triangular(a, matmul(triangle(tangent, lower), y), lower=lower)


def _pull_triangular(cotangent: Value, a: Value, b: Value, *, lower: bool) -> Value:
    return solve_triangular(swap_last(a), cotangent, lower=not lower)


solve_triangular = Operation(
    "solve_triangular",
    _solve_triangular,
    _product_type,
    [Pushforward(_push_triangular), Transpose(_pull_triangular)],
    lambda: _system_samples(lower=True) + _system_samples(lower=False),
    broadcasts=True,
    can_fail=True,
)


def _push_cholesky(tangent: Value, factor: Value, a: Value) -> Value:
    """From dA = dL Lᴴ + L dLᴴ: L⁻¹ dL is the lower half of L⁻¹ dA L⁻ᴴ."""
    lower_half = _lower_half(a.shape[-1], a.dtype)
    half = tangent * lower_half
    one_side = solve_triangular(factor, half + adjoint(half), lower=True)
    whitened = solve_triangular(factor, adjoint(one_side), lower=True)
    return matmul(factor, whitened * lower_half)


cholesky = Operation(
    "cholesky",
    np.linalg.cholesky,
    like_first,
    [Pushforward(_push_cholesky)],
    lambda: [sample(s.operands[0]) for s in _system_samples()],
    can_fail=True,
)


def _inverse_from_factor(factor: Array) -> Array:
    half = _substitute(factor, np.eye(len(factor), dtype=factor.dtype), lower=True)
    return np.asarray(half.T @ half)


def _push_inverse_from_factor(tangent: Value, y: Value, factor: Value) -> Value:
    half = matmul(triangle(tangent, True), swap_last(triangle(factor, True)))
    return -matmul(y, matmul(half + swap_last(half), y))


# (L Lᵀ)⁻¹, for one real lower triangle.
inverse_from_factor = Operation(
    "inverse_from_factor",
    _inverse_from_factor,
    like_first,
    [Pushforward(_push_inverse_from_factor)],
    lambda: [sample(_system_samples()[0].operands[0])],
)


def _push_half_log_det(tangent: Value, y: Value, a: Value) -> Value:
    slopes = inverse_from_factor(cholesky(a)) * _lower_half(a.shape[-1], a.dtype)
    return accurate_sum(tangent * slopes, (-2, -1))


# The sum of the logarithms on a Cholesky factor's diagonal. Its gradient is an inverse, which is
# far cheaper than going back through the factor.
half_log_det = Operation(
    "half_log_det",
    lambda a: np.log(np.linalg.cholesky(a).diagonal()).sum(),
    lambda a: ((), a.dtype),
    [Pushforward(_push_half_log_det)],
    lambda: [sample(_system_samples()[0].operands[0])],
)
