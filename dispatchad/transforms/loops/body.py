"""A repeated stretch of tape, read as the body of a loop."""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from dispatchad.ir import INDEX, Array, Graph, Instruction, Tape, Value
from dispatchad.ir.loop import Loop
from dispatchad.primitives import indexing
from dispatchad.primitives.layout import zeros
from dispatchad.transforms.loops.encoding import CONSTANT, Encoding
from dispatchad.transforms.loops.repeats import LONGEST_DELAY, Stretch
from dispatchad.transforms.loops.stacks import Item, Made, alone, item_of, pooled
from dispatchad.transforms.loops.varying import (
    at_moving_index,
    from_table,
    moves,
    varying_constant,
)

# A stack of more elements than this holds only the rows that are used, if those are few.
_LARGE_STACK = 1 << 16


class LoopBody:
    """Gives a `loop` and its `operands`. There may be further loops to find in its body.

    `values` has, by position, what stands for each earlier instruction outside the loop. An offset
    is a position within the period.
    """

    def __init__(self, encoding: Encoding, stretch: Stretch, values: dict[int, Made]) -> None:
        self._encoding, self._stretch, self._values = encoding, stretch, values
        self._tape = Tape()
        self._counter = self._tape.add_input((), INDEX, False)
        self._invariants: dict[Instruction, Value] = {}
        self._initial: dict[Instruction, Value] = {}
        self._emitted: list[Value] = []
        self._made: list[Value] = []  # by offset
        self._inputs: dict[Hashable, Instruction] = {}
        # What each part of the state takes next: the value at an offset, or one that exists.
        self._next: dict[Instruction, int | Value] = {}
        # For each position that is read after the loop: a state or an emitted value, and a row.
        self._leaving: dict[int, tuple[Instruction | int, int | None]] = {}
        columns = iter(encoding.sources_of(*stretch).T)
        for offset in range(stretch.period):
            self._made.append(self._instruction(offset, columns))
        self._find_results()
        following = map(self._next.__getitem__, self._initial)
        updated = [self._made[y] if isinstance(y, int) else y for y in following]
        inputs = (self._counter, *self._initial, *self._invariants)
        body = Graph(inputs, tuple(self._tape.instructions), (*updated, *self._emitted))
        self.loop = Loop(stretch.count, body, len(self._initial))
        self.operands = [*self._initial.values(), *self._invariants.values()]
        self._tape.release()

    def _instruction(self, offset: int, columns: Iterator[Array]) -> Value:
        start, period, _ = self._stretch
        entries = self._encoding.entries[start + offset : self._stretch.stop : period]
        first, operands = entries[0], []
        for position, like in enumerate(first.operands):
            sources = next(columns)
            if sources[0] == CONSTANT:
                operands.append(varying_constant(entries, position, self._counter))
            else:
                operands.append(self._operand(sources, like))
        if moves(entries):
            return at_moving_index(entries, operands, self._counter)
        return self._tape.append(
            first.primitive, tuple(operands), first.params, first.shape, first.dtype
        )

    def _operand(self, sources: Array, like: Value) -> Value:
        start = self._stretch.start
        if sources[0] >= start:
            return self._made[int(sources[0]) - start]
        if sources[-1] >= start:
            delay = int((sources >= start).argmax())
            return self._delayed(int(sources[delay]) - start, sources[:delay][::-1].tolist(), like)
        if (sources == sources[0]).all():
            return self._invariant(alone(self._values[sources[0]]))
        pool, rows = pooled([self._values[source] for source in sources.tolist()])
        return item_of(self._invariant(pool), from_table(rows, self._counter), like.ndim)

    def _invariant(self, x: Value) -> Instruction:
        if id(x) not in self._inputs:
            self._inputs[id(x)] = self._tape.add_input(x.shape, x.dtype, False)
            self._invariants[self._inputs[id(x)]] = x
        return self._inputs[id(x)]

    def _delayed(self, offset: int, history: list[int | None], like: Value) -> Instruction:
        """The value at `offset` some iterations ago. `history` stands in before the first."""
        key = (offset, *history)
        if key not in self._inputs:
            later = self._delayed(offset, history[:-1], like) if history[1:] else offset
            first = None if history[-1] is None else alone(self._values[history[-1]])
            self._inputs[key] = self._new_state(like, first)
            self._next[self._inputs[key]] = later
        return self._inputs[key]

    def _new_state(self, like: Value, first: Value | None = None) -> Instruction:
        x = self._tape.add_input(like.shape, like.dtype, False)
        self._initial[x] = zeros(like.shape, like.dtype) if first is None else first
        return x

    def _find_results(self) -> None:
        start, period, count = self._stretch
        stop = self._stretch.stop
        leaves = self._encoding.last_use[start:stop].reshape(count, period) >= stop
        for offset in np.flatnonzero(leaves.any(0)).tolist():
            rows = np.flatnonzero(leaves[:, offset]).tolist()
            positions = [start + row * period + offset for row in rows]
            self._leaving.update(zip(positions, self._results(offset, rows), strict=True))

    def _results(self, offset: int, rows: list[int]) -> list[tuple[Instruction | int, int | None]]:
        count, value = self._stretch.count, self._made[offset]
        if count - rows[0] <= min(LONGEST_DELAY, count // 2):
            return [(self._final(offset, count - row), None) for row in rows]
        if 4 * len(rows) <= count and count * math.prod(value.shape) > _LARGE_STACK:
            kept = self._selection(value, rows)
            return [(kept, place) for place in range(len(rows))]
        self._emitted.append(value)
        return [(len(self._emitted) - 1, row) for row in rows]

    def _final(self, offset: int, delay: int) -> Instruction:
        """A part of the state that ends as the value at `offset`, `delay` iterations ago."""
        for key, x in self._inputs.items():
            if type(key) is tuple and key[0] == offset and len(key) == 1 + delay:
                return x
        return self._delayed(offset, [None] * delay, self._made[offset])

    def _selection(self, value: Value, rows: list[int]) -> Instruction:
        """A stack of some iterations' values. Each place is written last by its own iteration."""
        places = np.searchsorted(rows, np.arange(self._stretch.count)).astype(INDEX)
        kept = self._new_state(zeros((len(rows) + 1, *value.shape), value.dtype))
        place = from_table(places, self._counter)
        self._next[kept] = indexing.scatter(kept, value, place, span=1, after=len(value.shape))
        return kept

    def leaving(self, results: Sequence[Value]) -> dict[int, Made]:
        """By position, what stands for each instruction that is read after the loop."""
        made_of = dict(zip([*self._initial, *range(len(self._emitted))], results, strict=True))
        return {
            position: made_of[source] if row is None else Item(made_of[source], row)
            for position, (source, row) in self._leaving.items()
        }
