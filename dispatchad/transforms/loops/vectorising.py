"""A loop whose iterations do not depend on each other, as operations on whole arrays.

Its state may only be summed into, written element by element, or replaced. Whatever differs between
iterations gets a first axis, with an entry for each.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dispatchad.ir import INDEX, GuardFailedError, Instruction, Value, require, shape_of
from dispatchad.ir.loop import Loop
from dispatchad.ir.walks import evaluate, forward_slice, looked_up
from dispatchad.primitives import arithmetic, indexing, layout, ufuncs
from dispatchad.primitives.layout import broadcast_to, permute
from dispatchad.primitives.region import along
from dispatchad.tracking.conditions import every
from dispatchad.transforms.batching import Batch, NotBatchableError, as_range

# In elements. A larger value fills the vector lanes as it is, and a larger stack leaves the cache.
LARGEST_VALUE, _LARGEST_STACK = 64, 1 << 20
_MOST_GROWTH = 4
_VIEWS = (layout.reshape, layout.transpose, layout.broadcast, indexing.read)


def vectorised(loop: Loop, operands: Sequence[Value]) -> list[Value] | None:
    """The loop's results, or None if it must stay a loop."""
    try:
        return _Vectoriser(loop, operands).results()
    except (NotBatchableError, GuardFailedError, IndexError):  # a loop that would fail may not run
        return None


def _need(condition: object) -> None:
    if not condition:
        raise NotBatchableError


class _Vectoriser:
    def __init__(self, loop: Loop, operands: Sequence[Value]) -> None:
        self.loop, self.count, self.initial = loop, loop.count, operands[: loop.size]
        self.entries = loop.body.live().instructions
        self.stateful = forward_slice(self.entries, loop.state)
        self.moving = forward_slice(self.entries, [loop.counter]) - self.stateful
        self.batch = Batch(loop.count, self.moving)
        self.uses = Counter(id(x) for entry in self.entries for x in entry.operands)
        self.uses.update(map(id, loop.body.outputs))
        self.values = dict(zip(loop.invariants, operands[loop.size :], strict=True))
        self.values[loop.counter] = np.arange(loop.count, dtype=INDEX)

    def results(self) -> list[Value]:
        loop = self.loop
        _need(not any(entry.primitive.graphs for entry in self.entries))
        chains = list(map(self._chain, loop.state, loop.updated))
        _need(sum(map(len, chains)) + len(chains) == len(self.stateful))
        _need(self._is_worthwhile())
        guards = [entry for entry in self.entries if entry.primitive is require]
        steps = [x for x in self.entries if x not in self.stateful and x.primitive is not require]
        evaluate(steps, self.values, self.batch.apply)
        finals = list(map(self._final, self.initial, loop.updated, chains))
        for guard in guards:
            holds = ufuncs.equal(self.values[guard.source], guard.params["expected"])
            require(every(holds), expected=True, line=guard.params["line"])
        return finals + list(map(self._for_each, loop.emitted))

    def _is_worthwhile(self) -> bool:
        """Stacks are small, or else hardly larger than what the loop emits anyway."""
        sizes = [math.prod(x.shape) for x in self.moving if x.primitive not in _VIEWS]
        largest = max(math.prod(x.shape) for x in self.moving)
        is_small = largest <= LARGEST_VALUE and largest * self.count <= _LARGEST_STACK
        emitted = sum(math.prod(x.shape) for x in self.loop.emitted)
        return is_small or (not self.loop.size and sum(sizes) <= _MOST_GROWTH * emitted)

    def _is_in(self, group: set[Instruction], x: Value) -> bool:
        return type(x) is Instruction and x in group

    def _chain(self, x: Instruction, y: Value) -> list[Instruction]:
        """The sums or writes that lead from a part of the state to its next value, in order."""
        if not self._is_in(self.stateful, y):
            _need(not self.uses[id(x)])
            return []
        chain = []
        while y is not x:
            assert type(y) is Instruction  # since it follows from the state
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
        return self.batch.spread(x, looked_up(self.values, [x])[0])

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
            (value,) = looked_up(self.values, [term])
            terms = arithmetic.cast(self.batch.aligned(term, value, entry.ndim), entry.dtype)
            terms = broadcast_to(terms, (self.count, *entry.shape))
            total = entry.primitive(total, layout.reduce_sum(terms, axes=(-1 - entry.ndim,)))
        return total

    def _written(self, base: Value, chain: list[Instruction]) -> Value:
        _need(not any(shape_of(entry.operands[2]) for entry in chain))
        _need(len({(entry.params["span"], entry.params["after"]) for entry in chain}) == 1)
        found = [self._for_each(entry.operands[2]) for entry in chain]
        tables = [indices for indices in found if type(indices) is np.ndarray]
        _need(len(tables) == len(chain))
        _need(len(np.unique(tables)) == np.size(tables))  # so that their order does not matter
        for entry, indices in zip(chain, tables, strict=True):
            span, after = entry.params["span"], entry.params["after"]
            values = self._for_each(entry.operands[1])
            lead = len(values.shape) - 1 - after
            values = permute(values, [*range(1, lead + 1), 0, *range(lead + 1, len(values.shape))])
            if span == 1 and (part := as_range(indices)) is not None:
                base = indexing.update(base, values, at=along(base.shape, -1 - after, part))
            else:
                base = indexing.scatter(base, values, indices, span=span, after=after)
        return base
