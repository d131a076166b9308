"""Whether a function that stores into arrays could remember anything through them.

Each element of those arrays is followed by its number, for as long as it is only moved. Any other
use counts as a read.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Array, Graph, Instruction, result
from dispatchad.ir.instruction import without_hints
from dispatchad.ir.loop import Loop
from dispatchad.primitives import indexing, layout, windows
from dispatchad.primitives.arithmetic import where

_MOVES = {layout.copy, layout.reshape, layout.transpose, layout.broadcast}
_MOVES |= {indexing.read, indexing.update, indexing.join}
_MOVES_BY_INDEX = {indexing.take, indexing.scatter, windows.read_window, windows.update_window}
_NEW = -1


class _Origins(NamedTuple):
    """For each element, the number of the old one that it is, or `_NEW`."""

    numbers: Array


def _numbers(x: object, like: Any) -> Array:
    return x.numbers if type(x) is _Origins else np.full(np.shape(like), _NEW)


class _Follower:
    """Evaluates a graph on origins, on the numbers of indices, and on None for all else."""

    def __init__(self, count: int) -> None:
        self.is_read = np.zeros(count + 1, bool)  # the last is for `_NEW`

    def read(self, values: Sequence[object]) -> None:
        for x in values:
            if type(x) is _Origins:
                self.is_read[x.numbers] = True

    def apply(self, entry: Instruction, operands: list[Any]) -> object:
        primitive, params = entry.primitive, without_hints(entry.params)
        if primitive is result:
            return operands[0] and operands[0][params["index"]]
        if _Origins in map(type, operands):
            found = self._moved(entry, operands)
            return None if type(found) is _Origins and (found.numbers == _NEW).all() else found
        is_index = entry.dtype.kind in "ib" and not (primitive.graphs or primitive.can_fail)
        is_known = is_index and not any(x is None for x in operands)
        return primitive.evaluate(*operands, **params) if is_known else None

    def _moved(self, entry: Instruction, operands: list[Any]) -> object:
        primitive, params = entry.primitive, without_hints(entry.params)
        if isinstance(primitive, Loop) and not primitive.stops:
            state, emitted = primitive.iterate(operands, self.apply)
            self.read([x for stack in emitted for x in stack])
            return [*state, *[None] * len(emitted)]
        numbers = list(map(_numbers, operands, entry.operands))
        if primitive in _MOVES:
            return _Origins(primitive.evaluate(*numbers, **params))
        if primitive in _MOVES_BY_INDEX and isinstance(operands[-1], np.ndarray | np.generic):
            return _Origins(primitive.evaluate(*numbers[:-1], operands[-1], **params))
        if primitive is where and numbers[1].shape == numbers[2].shape == entry.shape:
            differ = numbers[1] != numbers[2]
            self.read([operands[0], *[_Origins(x[differ]) for x in numbers[1:]]])
            return _Origins(np.where(differ, _NEW, numbers[1]))
        self.read(operands)
        return None


def reads_and_changes(graph: Graph, count: int) -> list[tuple[Array, Array]]:
    """For each array, masks of the old elements that may be read, and of those that may change.

    The graph's first `count` inputs are the arrays, and its first outputs what it leaves in them.
    """
    arrays, ends = graph.inputs[:count], np.cumsum([math.prod(x.shape) for x in graph.inputs])
    before = [
        np.arange(end - math.prod(x.shape), end).reshape(x.shape)
        for x, end in zip(arrays, ends, strict=False)
    ]
    follower, others = _Follower(ends[count - 1]), [None] * (len(graph.inputs) - count)
    outputs = graph.evaluate([*map(_Origins, before), *others], follower.apply)
    follower.read(outputs[count:])
    pairs = zip(before, outputs, strict=False)
    return [(follower.is_read[old], _numbers(new, old) != old) for old, new in pairs]
