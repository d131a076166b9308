"""Values that a loop has made, one in each iteration, put to use without naming each."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, final

import numpy as np

from dispatchad.ir import INDEX, Array, Shape, Value
from dispatchad.primitives.indexing import concatenate, part_along, stack, take
from dispatchad.primitives.layout import permute, reshape_to


@final
class Item(NamedTuple):
    """One row of a stack, which is read only if something needs it alone."""

    stack: Value
    row: int

    @property
    def shape(self) -> Shape:
        return self.stack.shape[1:]


# What stands for a recorded value once the loops before it have been rolled.
Made: TypeAlias = Value | Item


def item_of(stack: Value, index: Value, ndim: int) -> Value:
    """One of a stack of values that have `ndim` axes each."""
    return take(stack, index, span=1, after=ndim)


def alone(x: Made) -> Value:
    return part_along(x.stack, -len(x.stack.shape), x.row) if type(x) is Item else x


def pooled(values: Sequence[Made]) -> tuple[Value, Array]:
    """A stack that holds all of some values of one shape, and the row of each."""
    stacks = {id(x.stack): x.stack for x in values if type(x) is Item}
    singles = {id(x): x for x in values if type(x) is not Item}
    starts = itertools.accumulate([x.shape[0] for x in stacks.values()], initial=len(singles))
    first = dict(zip(stacks, starts, strict=False)) | {key: i for i, key in enumerate(singles)}
    rows = [first[id(x.stack)] + x.row if type(x) is Item else first[id(x)] for x in values]
    axis = -1 - len(values[0].shape)
    pieces = ([stack(list(singles.values()), axis)] if singles else []) + list(stacks.values())
    return pieces[0] if len(pieces) == 1 else concatenate(pieces, axis), np.array(rows, INDEX)


def _stacked(values: Sequence[Made], axis: int) -> Value:
    """The values along a new negative axis."""
    pool, rows = pooled(values)
    ndim = len(pool.shape)
    if (np.diff(rows) == 1).all():
        picked = part_along(pool, -ndim, range(rows[0], rows[-1] + 1))
    else:
        picked = item_of(pool, rows, ndim - 1)
    order = list(range(1, ndim))
    order.insert(ndim + axis, 0)
    return permute(picked, order)


def joined(pieces: Sequence[Made], axis: int, parts: Sequence[int | range]) -> Value:
    """What the `join` primitive gives, in a few instructions however many the pieces are."""
    if not isinstance(parts[0], range):
        return _stacked(pieces, axis)
    blocks = []
    for _, alike in itertools.groupby(pieces, lambda piece: piece.shape):
        block = _stacked(list(alike), axis - 1)
        before, after = block.shape[: axis - 1], block.shape[len(block.shape) + axis + 1 :]
        blocks.append(reshape_to(block, (*before, math.prod(block.shape[axis - 1 :][:2]), *after)))
    return blocks[0] if len(blocks) == 1 else concatenate(blocks, axis)
