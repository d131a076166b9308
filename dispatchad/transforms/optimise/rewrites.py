"""Local simplifications, as a table of patterns. Each returns a simpler value, or None."""

import math
from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from dispatchad.ir import DType, Instruction, Primitive, Shape, Value
from dispatchad.primitives import arithmetic, indexing, layout, linalg, ufuncs
from dispatchad.primitives.arithmetic import divide, multiply, negative, scale
from dispatchad.primitives.layout import reshape_to, zeros
from dispatchad.primitives.region import Region
from dispatchad.transforms.optimise.constants import compact

Rewrite = Callable[..., Value | None]
REWRITES: dict[Primitive, list[Rewrite]] = {}
_LARGEST_EXPANDED_POWER = 16
_SMALLEST_FACTORED = 16  # a smaller product is cheap as it is


def rewrites(*primitives: Primitive) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        for primitive in primitives:
            REWRITES.setdefault(primitive, []).append(rewrite)
        return rewrite

    return register


def _is(x: Value, number: float) -> bool:
    return isinstance(x, np.generic) and bool(x == number)


def made_by(x: Value, primitive: Primitive) -> TypeGuard[Instruction]:
    return type(x) is Instruction and x.primitive is primitive


@rewrites(layout.copy, ufuncs.positive)
def _nothing_to_do(x: Value, **_: object) -> Value | None:
    return x


@rewrites(arithmetic.convert)
def _same_dtype(x: Value, dtype: DType) -> Value | None:
    return x if x.dtype == dtype else None


@rewrites(multiply)
def _times_one(a: Value, b: Value) -> Value | None:
    return b if _is(a, 1) else a if _is(b, 1) else None


@rewrites(negative)
def _double_negative(x: Value) -> Value | None:
    return x.operands[0] if made_by(x, negative) else None


@rewrites(arithmetic.add)
def _add_negative(a: Value, b: Value) -> Value | None:
    if made_by(b, negative):
        return a - b.operands[0]
    return b - a.operands[0] if made_by(a, negative) else None


@rewrites(scale)
def _ordinary_product(a: Value, b: Value) -> Value | None:
    """With a finite constant factor that has no zeros, `0 * inf` cannot arise."""
    for factor in (a, b):
        if _is(factor, 0):
            return factor
        if isinstance(factor, np.float64) and math.isfinite(factor):
            return multiply(a, b)
        if type(factor) is not Instruction and np.isfinite(factor).all() and factor.all():
            return multiply(a, b)
    return None


@rewrites(ufuncs.square)
def _square(x: Value) -> Value | None:
    return x * x


@rewrites(arithmetic.power)
def _small_power(x: Value, exponent: Value) -> Value | None:
    if not isinstance(exponent, np.floating):
        return None
    if exponent == 0.5 and x.shape:  # as NumPy does for arrays; the two differ at -inf
        return ufuncs.sqrt(x)
    if not abs(exponent) <= _LARGEST_EXPANDED_POWER or exponent != int(exponent):
        return None
    count = int(exponent)
    return _repeated(x, count) if count >= 0 else _repeated(divide(1, x), -count)


def _repeated(x: Value, count: int) -> Value:
    if count < 2:
        return x if count else x.dtype.type(1)
    half = _repeated(x, count // 2)
    return half * half * x if count % 2 else half * half


@rewrites(layout.reshape)
def _reshape_once(x: Value, old: Shape, new: Shape) -> Value | None:
    if made_by(x, layout.reshape):
        return reshape_to(x.operands[0], layout.leading(x.shape, len(old)) + new)
    return x if old == new else None


@rewrites(layout.transpose)
def _transpose_once(x: Value, order: Shape) -> Value | None:
    if not made_by(x, layout.transpose):
        return None
    first, second = (layout.full_order(o, x.ndim) for o in (x.params["order"], order))
    return layout.permute(x.operands[0], [first[axis] for axis in second])


@rewrites(indexing.read)
def _read_from_source(x: Value, at: Region) -> Value | None:
    if at.covers(x.shape):
        return x
    if made_by(x, indexing.update) and x.params["at"] == at:
        return x.operands[1]
    if made_by(x, indexing.join) and len(at.axes) == -x.params["axis"]:
        parts, rest = x.params["parts"], x.shape[x.ndim + x.params["axis"] + 1 :]
        if len(parts) < 64 and at.axes[0] in parts and at.axes[1:] == tuple(map(range, rest)):
            return x.operands[int(parts.index(at.axes[0]))]
    return None


@rewrites(indexing.take)
def _take_once(x: Value, index: Value, span: int, after: int) -> Value | None:
    """An entry of a row of a table, without the row being copied first."""
    if not made_by(x, indexing.take) or index.shape or x.params["after"] != span + after:
        return None
    table, row = x.operands
    if row.shape:
        return None
    length = math.prod(indexing.split_shape(x.shape, span, after)[1])
    return indexing.take(table, row * length + index, span=x.params["span"] + span, after=after)


@rewrites(layout.reduce_sum)
def _sum_of_one(x: Value, axes: Shape) -> Value | None:
    if all(x.shape[axis] == 1 for axis in axes):
        return reshape_to(x, layout.without_axes(x.shape, axes))
    return None


@rewrites(linalg.matmul)
def _outer_product(a: Value, b: Value) -> Value | None:
    if a.shape[-1] == 0:
        return zeros((), np.result_type(a.dtype, b.dtype))
    return multiply(a, b) if a.shape[-1] == 1 else None


def _repeats_along(x: Value, axis: int) -> bool:
    if x.shape[axis] < _SMALLEST_FACTORED:
        return False
    if made_by(x, layout.transpose) and x.params["order"] == (1, 0):
        return _repeats_along(x.operands[0], -3 - axis)
    if type(x) is Instruction:
        return made_by(x, layout.broadcast) and x.operands[0].shape[axis] == 1
    return np.shape(compact(x))[axis:][:1] in ((), (1,))


@rewrites(linalg.matmul)
def _equal_rows_or_columns(a: Value, b: Value) -> Value | None:
    """The cotangent of a sum repeats one row, so the product needs only that row."""
    if _repeats_along(a, -2):
        return linalg.matmul(indexing.part_along(a, -2, range(1)), b)
    return linalg.matmul(a, indexing.part_along(b, -1, range(1))) if _repeats_along(b, -1) else None


def _is_large_product(x: Value) -> bool:
    return made_by(x, linalg.matmul) and min(x.shape[-2:]) >= _SMALLEST_FACTORED


@rewrites(layout.reduce_sum)
def _sum_before_multiplying(x: Value, axes: Shape) -> Value | None:
    if not {-2, -1} & set(axes) or type(x) is not Instruction:
        return None
    if x.primitive in (arithmetic.add, arithmetic.subtract) and any(
        map(_is_large_product, x.operands)
    ):
        terms = [layout.broadcast_to(term, x.shape) for term in x.operands]
        return x.primitive(*[layout.reduce_sum(term, axes=axes) for term in terms])
    if not _is_large_product(x):
        return None
    factors = [
        layout.keep_axes(layout.reduce_sum(m, axes=(axis,)), m.shape, (axis,))
        if axis in axes
        else m
        for m, axis in zip(x.operands, (-2, -1), strict=True)
    ]
    return layout.reduce_sum(linalg.matmul(*factors), axes=axes)


@rewrites(linalg.matmul)
def _one_large_product(a: Value, b: Value) -> Value | None:
    """A stack of matrices, or of columns, against one matrix."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, a.shape[-2], b.shape[-1])
    if stack and math.prod(b.shape[:-2]) == 1:
        rows = reshape_to(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        return reshape_to(linalg.matmul(rows, reshape_to(b, b.shape[-2:])), shape)
    if stack and math.prod(a.shape[:-2]) == 1 and b.shape[-1] == 1:
        return layout.swap_last(linalg.matmul(layout.swap_last(b), layout.swap_last(a)))
    return None


def _matrix_behind(factor: Value) -> Value | None:
    """The matrix whose Cholesky factor has the same diagonal, as in what `cho_factor` gives."""
    if made_by(factor, arithmetic.where) and type(mask := factor.operands[0]) is np.ndarray:
        return (
            _matrix_behind(factor.operands[1])
            if np.broadcast_to(mask, factor.shape).diagonal().all()
            else None
        )
    if made_by(factor, layout.transpose):
        return _matrix_behind(factor.operands[0])
    return factor.operands[0] if made_by(factor, linalg.cholesky) else None


@rewrites(layout.reduce_sum)
def _log_determinant(x: Value, axes: Shape) -> Value | None:
    if not (made_by(x, arithmetic.log) and x.active and x.ndim == 1 and x.dtype.kind == "f"):
        return None
    size, diagonal = x.shape[0], x.operands[0]
    if size < _SMALLEST_FACTORED or not made_by(diagonal, indexing.read):
        return None
    flat, is_diagonal = (
        diagonal.source,
        diagonal.params["at"].axes == (range(0, size**2, size + 1),),
    )
    if not (is_diagonal and made_by(flat, layout.reshape) and flat.source.shape == (size, size)):
        return None
    if (matrix := _matrix_behind(flat.source)) is None:
        return None
    total = layout.reduce_sum(arithmetic.stop_gradient(x), axes=axes)
    return arithmetic.with_slope_of(total, linalg.half_log_det(matrix))
