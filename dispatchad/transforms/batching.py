"""Applying an instruction to a whole batch of operands at once, along a new first axis."""

import math
from collections.abc import Container

import numpy as np

from dispatchad.ir import Array, Instruction, Operand, Value
from dispatchad.ir.walks import apply_again
from dispatchad.primitives import arithmetic, indexing, layout, linalg, reductions
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.layout import broadcast_to, permute, reshape_to

_ALIGNED = frozenset({arithmetic.convert, linalg.matmul})
# These address their operands' axes from the right, and pass any further ones through.
_PASSING = frozenset(
    {indexing.read, indexing.join, layout.reshape, layout.transpose, layout.broadcast, layout.copy}
    | {layout.reduce_sum, reductions.reduce_max, reductions.reduce_min, reductions.reduce_prod}
    | {arithmetic.stop_gradient, arithmetic.with_slope_of, arithmetic.conjugate}
)


class NotBatchableError(Exception):
    pass


def as_range(indices: Array) -> range | None:
    step = int(indices[1] - indices[0]) if indices.ndim == 1 else 0
    is_even = step and (np.diff(indices) == step).all()
    return range(indices[0], indices[-1] + step, step) if is_even else None


class Batch:
    """The values of the `batched` instructions have a first axis of length `count`."""

    def __init__(self, count: int, batched: Container[Instruction]) -> None:
        self._count, self._batched = count, batched

    def has(self, x: Operand) -> bool:
        return type(x) is Instruction and x in self._batched

    def spread(self, x: Value, value: Value) -> Value:
        """The value of `x` with the first axis, whether or not it differs along it."""
        return broadcast_to(value, (self._count, *x.shape))

    def aligned(self, x: Value, value: Value, ndim: int) -> Value:
        """The value of `x`, ready to broadcast into a batch of values that have `ndim` axes."""
        if not self.has(x):
            return value
        return reshape_to(value, (self._count, *[1] * (ndim - x.ndim), *x.shape))

    def apply(self, entry: Instruction, operands: list[Value]) -> Value:
        primitive, pairs = entry.primitive, zip(entry.operands, operands, strict=True)
        if not self.has(entry) or (primitive is indexing.take and not self.has(entry.operands[1])):
            return apply_again(entry, operands)
        if type(primitive) is Elementwise or primitive in _ALIGNED:
            return apply_again(entry, [self.aligned(*pair, entry.ndim) for pair in pairs])
        if primitive is indexing.take and not self.has(entry.operands[0]):
            return _taken(operands[0], operands[1], **entry.params)
        if primitive not in _PASSING:
            raise NotBatchableError
        return apply_again(entry, [self.spread(*pair) for pair in pairs])


def _taken(x: Value, indices: Value, span: int, after: int) -> Value:
    """From one array, at a batch of indices."""
    if type(indices) is not np.ndarray:
        raise NotBatchableError
    before, indexed, rest = indexing.split_shape(x.shape, span, after)
    if (part := as_range(indices)) is None:
        taken = indexing.take(x, indices, span=span, after=after)
    else:
        merged = reshape_to(x, (*before, math.prod(indexed), *rest))
        taken = indexing.part_along(merged, -1 - after, part)
    lead = len(before)
    return permute(taken, [lead, *range(lead), *range(lead + 1, len(taken.shape))])
