"""A loop whose iterations do not depend on each other, as operations on whole arrays.

Its state may only be summed into, written element by element, or replaced. Whatever differs between
iterations gets a first axis, with an entry for each.
"""

import math
from collections import Counter
from typing import Any

import numpy as np

from dispatchad.ir import Instruction, Value, require, shape_of
from dispatchad.primitives import arithmetic, indexing, layout, linalg, reductions, ufuncs
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.layout import broadcast_to, permute, reshape_to
from dispatchad.primitives.region import along
from dispatchad.tracking.conditions import INDEX, every
from dispatchad.transforms.loops.body import Sketch
from dispatchad.transforms.loops.instruction import looked_up
from dispatchad.transforms.loops.saving import following
from dispatchad.transforms.optimise.simplify import live, without_hints

# In elements. A larger value fills the vector lanes as it is, and a larger stack leaves the cache.
LARGEST_VALUE, _LARGEST_STACK = 64, 1 << 20
_ALIGNED = frozenset({arithmetic.convert, linalg.matmul})
# These address their operands' axes from the right, and pass any further ones through.
_PASSING = frozenset(
    {indexing.read, indexing.join, layout.reshape, layout.transpose, layout.broadcast, layout.copy}
    | {layout.reduce_sum, reductions.reduce_max, reductions.reduce_min, reductions.reduce_prod}
    | {arithmetic.stop_gradient, arithmetic.with_slope_of, arithmetic.conjugate}
)


class _NotIndependentError(Exception):
    pass


def vectorised(sketch: Sketch, count: int) -> list[Value] | None:
    """The loop's results, or None if it must stay a loop."""
    try:
        return _Vectoriser(sketch, count).results()
    except _NotIndependentError:
        return None


def _need(condition: Any) -> None:
    if not condition:
        raise _NotIndependentError


def _as_range(indices: Any) -> range | None:
    step = int(indices[1] - indices[0]) if indices.ndim == 1 else 0
    is_even = step and (np.diff(indices) == step).all()
    return range(indices[0], indices[-1] + step, step) if is_even else None


class _Vectoriser:
    def __init__(self, sketch: Sketch, count: int) -> None:
        self.sketch, self.count = sketch, count
        outputs = sketch.updated + sketch.emitted
        self.entries = live(sketch.tape.instructions, outputs)
        self.stateful = following(self.entries, sketch.initial)
        self.moving = following(self.entries, [sketch.counter]) - self.stateful
        self.uses = Counter(id(x) for entry in self.entries for x in entry.operands)
        self.uses.update(map(id, outputs))
        self.values = {**sketch.invariants, sketch.counter: np.arange(count, dtype=INDEX)}

    def results(self) -> list[Value]:
        sketch = self.sketch
        chains = [self._chain(x, y) for x, y in zip(sketch.initial, sketch.updated, strict=True)]
        _need(sum(map(len, chains)) + len(chains) == len(self.stateful))
        largest = max(math.prod(x.shape) for x in self.moving)
        _need(largest <= LARGEST_VALUE and largest * self.count <= _LARGEST_STACK)
        guards = [entry for entry in self.entries if entry.primitive is require]
        for entry in self.entries:
            if entry not in self.stateful and entry.primitive is not require:
                self.values[entry] = self._apply(entry)
        finals = list(map(self._final, sketch.initial.values(), sketch.updated, chains))
        for guard in guards:
            holds = ufuncs.equal(self.values[guard.operands[0]], guard.params["expected"])
            require(every(holds), expected=True, line=guard.params["line"])
        return finals + list(map(self._for_each, sketch.emitted))

    def _is_in(self, group: set[Instruction], x: Value) -> bool:
        return type(x) is Instruction and x in group

    def _chain(self, x: Instruction, y: Value) -> list[Instruction]:
        """The sums or writes that lead from a part of the state to its next value, in order."""
        if not self._is_in(self.stateful, y):
            _need(not self.uses[id(x)])
            return []
        chain = []
        while y is not x:
            _need(self.uses[id(y)] == 1 and (y.shape, y.dtype) == (x.shape, x.dtype))
            earlier = [one for one in y.operands if self._is_in(self.stateful, one)]
            _need(
                len(earlier) == 1 and (y.primitive is arithmetic.add or earlier[0] is y.operands[0])
            )
            chain.append(y)
            y = earlier[0]
        _need(self.uses[id(x)] == 1)
        return chain[::-1]

    def _for_each(self, x: Value) -> Value:
        """`x` in each iteration, along a first axis."""
        (value,) = looked_up(self.values, [x])
        return broadcast_to(value, (self.count, *x.shape))

    def _aligned(self, x: Value, ndim: int) -> Value:
        """`x`, ready to broadcast into a value of `ndim` axes in each iteration."""
        if not self._is_in(self.moving, x):
            return looked_up(self.values, [x])[0]
        return reshape_to(self.values[x], (self.count, *[1] * (ndim - x.ndim), *x.shape))

    def _apply(self, entry: Instruction) -> Value:
        primitive, params = entry.primitive, without_hints(entry.params)
        if entry not in self.moving:
            return primitive(*looked_up(self.values, entry.operands), **params)
        if type(primitive) is Elementwise or primitive in _ALIGNED:
            return primitive(*[self._aligned(x, entry.ndim) for x in entry.operands], **params)
        if primitive is indexing.take:
            return self._take(*entry.operands, **params)
        _need(primitive in _PASSING)
        return primitive(*map(self._for_each, entry.operands), **params)

    def _take(self, source: Value, index: Value, span: int, after: int) -> Value:
        x, indices = looked_up(self.values, [source, index])
        if not self._is_in(self.moving, index):
            return indexing.take(x, indices, span=span, after=after)
        _need(type(indices) is np.ndarray and not self._is_in(self.moving, source))
        before, indexed, rest = indexing.split_shape(x.shape, span, after)
        if (part := _as_range(indices)) is None:
            taken = indexing.take(x, indices, span=span, after=after)
        else:
            merged = reshape_to(x, (*before, math.prod(indexed), *rest))
            taken = indexing.part_along(merged, -1 - after, part)
        lead = len(before)
        return permute(taken, [lead, *range(lead), *range(lead + 1, len(taken.shape))])

    def _final(self, initial: Value, y: Value, chain: list[Instruction]) -> Value:
        if not self._is_in(self.stateful, y):
            return indexing.part_along(self._for_each(y), -1 - len(y.shape), self.count - 1)
        if all(entry.primitive in (arithmetic.add, arithmetic.subtract) for entry in chain):
            return self._summed(initial, chain)
        _need(all(entry.primitive is indexing.scatter for entry in chain))
        return self._written(initial, chain)

    def _summed(self, total: Value, chain: list[Instruction]) -> Value:
        # In less precision, the order of a long sum shows in its leading digits.
        _need(not chain or total.dtype.char not in "efF?")
        # And a count of equal steps, such as the time, may well be compared with where it ends.
        _need(not chain or any(self._is_in(self.moving, x) for y in chain for x in y.operands))
        for entry in chain:
            (term,) = [x for x in entry.operands if not self._is_in(self.stateful, x)]
            terms = arithmetic.cast(self._aligned(term, entry.ndim), entry.dtype)
            terms = broadcast_to(terms, (self.count, *entry.shape))
            total = entry.primitive(total, layout.reduce_sum(terms, axes=(-1 - entry.ndim,)))
        return total

    def _written(self, base: Value, chain: list[Instruction]) -> Value:
        _need(not any(shape_of(entry.operands[2]) for entry in chain))
        _need(len({(entry.params["span"], entry.params["after"]) for entry in chain}) == 1)
        tables = [self._for_each(entry.operands[2]) for entry in chain]
        _need(all(type(indices) is np.ndarray for indices in tables))
        _need(len(np.unique(tables)) == np.size(tables))  # so that their order does not matter
        for entry, indices in zip(chain, tables, strict=True):
            span, after = entry.params["span"], entry.params["after"]
            values = self._for_each(entry.operands[1])
            lead = len(values.shape) - 1 - after
            values = permute(values, [*range(1, lead + 1), 0, *range(lead + 1, len(values.shape))])
            if span == 1 and (part := _as_range(indices)) is not None:
                base = indexing.update(base, values, at=along(base.shape, -1 - after, part))
            else:
                base = indexing.scatter(base, values, indices, span=span, after=after)
        return base
