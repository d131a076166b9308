"""Reading and writing a block whose position is computed, as a loop does.

The block is the region `at`, moved by `shift` elements, counted in C order over the axes of `at`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Params, Primitive, Shape, Value
from dispatchad.primitives import indexing
from dispatchad.primitives.indexing import Patch, write
from dispatchad.primitives.layout import leading, zeros
from dispatchad.primitives.operation import Operation, Sample, Transpose, draw, sample
from dispatchad.primitives.region import Region, region


def _at_shift(fixed: Operation, x: Value, *operands: Any, at: Region, **hints: bool) -> Value:
    """Apply the primitive for a fixed region. With a plain shift, this can also record."""
    *values, shift = operands
    return fixed(
        x, *values, at=at.moved(np.unravel_index(shift, x.shape[-len(at.axes) :])), **hints
    )


def _pull_written(cotangent: Value, *operands: Value, at: Region, in_place: bool = False) -> Value:
    return read_window(cotangent, operands[-1], at=at)


def _pull_base(cotangent: Value, *operands: Value, at: Region, in_place: bool = False) -> Value:
    blank = zeros(leading(cotangent.shape, len(at.axes)) + at.shape, cotangent.dtype)
    return write(update_window, cotangent, blank, operands[-1], owned=in_place, at=at)


def _samples() -> list[Sample]:
    return [
        sample(draw(6, 7), draw(4, 3), np.intp(9), at=region(range(4), range(4, -1, -2))),
        sample(draw(6, 7), draw(5), np.intp(22), at=region(0, range(5))),
    ]


read_window: Operation = Operation(
    "read_window",
    functools.partial(_at_shift, indexing.read, detach=True),
    lambda x, shift, at: indexing.read.infer(x, at),
    [Transpose(lambda dy, x, shift, at: Patch(accumulate_window, (dy, shift), {"at": at})), None],
    lambda: [sample(s.operands[0], s.operands[2], **s.params) for s in _samples()],
    linear=True,
)
update_window: Operation = Operation(
    "update_window",
    functools.partial(_at_shift, indexing.update),
    indexing.update.infer,
    [Transpose(_pull_base), Transpose(_pull_written), None],
    _samples,
    linear=True,
    writes=True,
)
accumulate_window: Operation = Operation(
    "accumulate_window",
    functools.partial(_at_shift, indexing.accumulate),
    indexing.accumulate.infer,
    [Transpose(lambda cotangent, *_, **__: cotangent), Transpose(_pull_written), None],
    _samples,
    linear=True,
    writes=True,
)

# For each of these, the primitive that does the same at one index of one axis.
WINDOWS: dict[Primitive, Operation] = {
    read_window: indexing.take,
    update_window: indexing.scatter,
    accumulate_window: indexing.scatter_add,
}


def scaled_sum(terms: Sequence[Value | int], factors: Sequence[int]) -> Any:
    """A sum of products of integers, with no instruction for adding 0 or multiplying by 1."""
    products = [x if k == 1 else x * k for x, k in zip(terms, factors, strict=True)]
    constant = sum(x for x in products if isinstance(x, int))
    others = [x for x in products if not isinstance(x, int)]
    if not others:
        return constant
    return functools.reduce(lambda a, b: a + b, [*others, constant] if constant else others)


def at_offsets(
    window: Operation, shape: Shape, at: Region, offsets: Sequence[Value | int]
) -> tuple[Operation, Value, Params]:
    """The primitive, index and parameters for `at`, moved by an offset along each axis."""
    corner = [scaled_sum([x, low], [1, 1]) for x, low in zip(offsets, at.corner, strict=True)]
    partial = [axis for axis, part in enumerate(at.axes) if part != range(shape[axis])]
    first, stop = partial[0], partial[-1] + 1
    if range in map(type, at.axes[first:stop]):
        home = at.moved([-low for low in at.corner])
        return window, _flat_index(corner, shape), {"at": home}
    index = _flat_index(corner[first:stop], shape[first:stop])
    return WINDOWS[window], index, {"span": stop - first, "after": len(shape) - stop}


def _flat_index(position: Sequence[Value | int], shape: Shape) -> Any:
    index = scaled_sum(position, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return INDEX.type(index) if isinstance(index, int) else index
