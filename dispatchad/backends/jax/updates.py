"""Changing a small part of a large array in a loop, without XLA copying the rest each time.

XLA fuses a read into whatever uses it, and then keeps the old array until those have run. So a
total that is only added to gets its terms after the loop, and any other array is read behind a
fence that its next write waits for.
"""

import math
from collections import Counter
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax.fences import fenced
from dispatchad.backends.jax.forms import apply
from dispatchad.backends.jax.forms.indexing import FORMS
from dispatchad.backends.jax.forms.table import Unchecked
from dispatchad.backends.jax.tracing import Flag
from dispatchad.ir import Instruction, Value
from dispatchad.ir.loop import Loop
from dispatchad.primitives import indexing, windows
from dispatchad.transforms.loops.saving import READS

# Below this many elements, a copy costs less than a fence.
LARGE = 512
# The read and the write that each addition consists of.
_ADDITIONS = {
    indexing.accumulate: ("slice", "update"),
    indexing.scatter_add: ("take", "scatter"),
    windows.accumulate_window: ("read_window", "update_window"),
}


def _is_small_part(part: Value, whole: Value) -> bool:
    return math.prod(whole.shape) >= max(LARGE, 8 * math.prod(part.shape))


class Updates:
    """Applies the instructions of one loop's body."""

    def __init__(self, loop: Loop) -> None:
        writes = [x for x in loop.body.instructions if x.primitive.writes]
        self._written = {id(x.operands[0]) for x in writes if _is_small_part(x.operands[1], x)}
        self._written |= {id(x) for x in writes if id(x.operands[0]) in self._written}
        readers = [x for entry in loop.body.instructions for x in entry.operands] + [
            *loop.body.outputs
        ]
        uses = Counter(map(id, readers))
        # For each addition that waits until after the loop, the position of its total.
        self.deferred = {
            entry: position
            for position, (x, y) in enumerate(zip(loop.state, loop.updated, strict=True))
            for entry in _additions(x, y, uses, loop.count)
            if not loop.stops  # its terms would have to fill all the rows that it might need
        }
        self.begin()

    def begin(self) -> None:
        """Start on an iteration."""
        self.terms: dict[Instruction, list[jax.Array]] = {}
        self._all_read: jax.Array | bool = True

    def apply(self, entry: Instruction, operands: list[jax.Array]) -> tuple[jax.Array, Flag]:
        if entry in self.deferred:
            self.terms[entry] = operands[1:]
            return operands[0], None
        base, primitive = entry.operands[0], entry.primitive
        if id(base) in self._written and primitive in READS and _is_small_part(entry, base):
            return self._fenced(lambda: apply(entry, operands)[0]), None
        if id(base) in self._written and primitive.writes:
            return self._write(entry, *operands), None
        return apply(entry, operands)

    def _fenced(self, read: Callable[[], jax.Array]) -> jax.Array:
        part, done = fenced(lambda: [read(), np.True_])
        self._all_read = done & self._all_read
        return part

    def _write(
        self, entry: Instruction, base: jax.Array, value: jax.Array, *index: jax.Array
    ) -> jax.Array:
        if entry.primitive not in _ADDITIONS or any(x.size > 1 for x in index):
            return apply(entry, [base, jnp.where(self._all_read, value, 0), *index])[0]
        forms: list[Unchecked] = [FORMS[name] for name in _ADDITIONS[entry.primitive]]
        read, write = forms
        total = self._fenced(lambda: read(base, *index, **entry.params) + value)
        return write(base, jnp.where(self._all_read, total, 0), *index, **entry.params)

    def add_terms(self, state: list[jax.Array], stacks: list[list[jax.Array]]) -> None:
        """After the loop, given the stacked terms of each deferred addition."""
        for entry, (values, indices) in zip(self.terms, stacks, strict=True):
            position = self.deferred[entry]
            values = jnp.moveaxis(values, 0, -1 - entry.params["after"])
            state[position] = FORMS["scatter_add"](state[position], values, indices, **entry.params)


def _additions(x: Instruction, y: Value, uses: Counter[int], count: int) -> list[Instruction]:
    """The additions that lead from `x` to `y`, if nothing else happens to it on the way."""
    chain = []
    while y is not x:
        if type(y) is not Instruction or y.primitive is not indexing.scatter_add:
            return []
        if uses[id(y)] > 1 or y.operands[2].shape:
            return []
        if count * math.prod(y.operands[1].shape) > 16 * max(count, math.prod(x.shape)):
            return []  # its terms would take too much room
        chain.append(y)
        y = y.operands[0]
    return chain if uses[id(x)] == 1 else []
