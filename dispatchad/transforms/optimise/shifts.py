"""Leaving out the derivative of a maximum that cancels, as it does in log-sum-exp and softmax.

Suppose that the maximum were greater by `d`. Each later value is followed for as long as it would
then be greater by `c d`, or by a factor of `exp(c d)`. If every `c` comes to zero, the function is
the same for any `d`.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchad.ir import Graph, Instruction, Shape, Tape, Value, result
from dispatchad.ir.graph import finished
from dispatchad.ir.loop import Loop
from dispatchad.ir.walks import at_every_depth
from dispatchad.primitives import arithmetic, layout, ufuncs
from dispatchad.primitives.reductions import reduce_max, reduce_min

_SUMS = {arithmetic.add: (1, 1), arithmetic.subtract: (1, -1), arithmetic.negative: (-1,)}
_PRODUCTS = {arithmetic.multiply: (1, 1), arithmetic.divide: (1, -1)}
_KEEP_ORDER = (layout.reshape, layout.broadcast, layout.copy)


class _Change(NamedTuple):
    is_factor: bool
    rate: float  # c
    shape: Shape  # of d, with an axis for each of the value's


class _NotFollowedError(Exception):
    pass


def _combined(
    entry: Instruction, changes: Sequence[_Change | None], weights: Sequence[float], is_factor: bool
) -> _Change:
    given = [(x, weight) for x, weight in zip(changes, weights, strict=True) if x is not None]
    forms = {(x.is_factor, (1,) * (entry.ndim - len(x.shape)) + x.shape) for x, _ in given}
    (kind, shape), *others = forms
    if others or kind != is_factor:
        raise _NotFollowedError
    return _Change(kind, sum(x.rate * weight for x, weight in given), shape)


def _reshaped(change: _Change, old: Shape, new: Shape) -> _Change:
    """Only unit axes may come and go."""
    if [n for n in old if n != 1] != [n for n in new if n != 1]:
        raise _NotFollowedError
    lengths = iter([own for own, n in zip(change.shape, old, strict=True) if n != 1])
    return change._replace(shape=tuple([1 if n == 1 else next(lengths) for n in new]))


def _changed(entry: Instruction, changes: Sequence[_Change | None]) -> _Change:
    primitive, first = entry.primitive, changes[0]
    if primitive in _SUMS:
        return _combined(entry, changes, _SUMS[primitive], False)
    if primitive in _PRODUCTS and any(x and x.is_factor for x in changes):
        return _combined(entry, changes, _PRODUCTS[primitive], True)
    if primitive in _PRODUCTS:
        return _scaled(entry, changes)
    if first is None:
        raise _NotFollowedError
    if primitive is (arithmetic.log if first.is_factor else ufuncs.exp):
        return first._replace(is_factor=not first.is_factor)
    if primitive in _KEEP_ORDER:
        is_reshape = primitive is layout.reshape
        return _reshaped(first, entry.source.shape, entry.shape) if is_reshape else first
    if primitive is layout.reduce_sum and first.is_factor:
        axes = entry.params["axes"]
        if all(first.shape[axis] == 1 for axis in axes):
            return first._replace(shape=layout.without_axes(first.shape, axes))
    raise _NotFollowedError


def _scaled(entry: Instruction, changes: Sequence[_Change | None]) -> _Change:
    """A product with a plain number, such as a temperature."""
    number = entry.operands[changes[1] is None]
    is_divided = entry.primitive is arithmetic.divide
    if not isinstance(number, int | float) or not number or (is_divided and changes[1]):
        raise _NotFollowedError
    return _combined(entry, changes, [1 / number if is_divided else number] * 2, False)


def _cancels(
    start: int, graph: Graph, users: Mapping[Instruction, list[int]], outputs: set[int]
) -> bool:
    top = graph.instructions[start]
    changes, pending = {top: _Change(False, 1, top.shape)}, list(users[top])
    while pending:
        entry = graph.instructions[heapq.heappop(pending)]
        if entry in changes or entry.dtype.kind == "b":  # no derivative goes through a test
            continue
        given = [changes.get(x) if type(x) is Instruction else None for x in entry.operands]
        try:
            change = _changed(entry, given)
        except _NotFollowedError:
            return False
        if change.rate:
            changes[entry] = change
            for time in users[entry]:
                heapq.heappush(pending, time)
    return outputs.isdisjoint(map(id, changes))


def _cancelling(graph: Graph) -> set[Instruction]:
    users: dict[Instruction, list[int]] = defaultdict(list)
    for time, entry in enumerate(graph.instructions):
        for x in entry.operands:
            if type(x) is Instruction:
                users[x].append(time)
    outputs = set(map(id, graph.outputs))
    return {
        entry
        for time, entry in enumerate(graph.instructions)
        if entry.primitive in (reduce_max, reduce_min) and _cancels(time, graph, users, outputs)
    }


def with_constant_shifts(graph: Graph) -> Graph:
    """The same function, in which no derivative goes through a maximum that cancels."""
    if not any(x.primitive is ufuncs.exp for x in at_every_depth(graph.instructions)):
        return graph
    cancelling, tape = _cancelling(graph), Tape()
    loops = {x: x.primitive for x in graph.instructions if isinstance(x.primitive, Loop)}
    bodies = {x: with_constant_shifts(loop.body) for x, loop in loops.items()}
    changed = {x: loops[x].with_graphs([y]) for x, y in bodies.items() if y is not loops[x].body}
    if not (cancelling or changed):
        return graph

    def copy(entry: Instruction, operands: list[Value]) -> object:
        if entry.primitive is result:
            return result(*operands, **entry.params)
        if entry in changed:
            return tape.append_compound(changed[entry], operands)
        made = tape.append_like(entry, operands)
        return arithmetic.stop_gradient(made) if entry in cancelling else made

    return finished(tape, graph.evaluate(tape.inputs_like(graph.inputs), copy))
