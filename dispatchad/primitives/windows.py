"""Reading and writing a block whose position is computed, as a loop does.

The block is the region `at`, moved by `shift` elements, counted in C order over the axes of `at`.
"""

import functools
from typing import Any

import numpy as np

from dispatchad.ir import Primitive, Value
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
