"""Dropping the arrays of a long recording that the function can no longer reach.

Its derivative then comes from a compiled graph, which computes them again from checkpoints.
"""

import math
from collections import Counter

import numpy as np

from dispatchad.cpython import other_references
from dispatchad.ir.constants import Constants
from dispatchad.ir.instruction import Instruction, concrete
from dispatchad.ir.walks import compute, evaluate

# In bytes: how much a recording holds before it first forgets, and then between times.
MOST_HELD, _BETWEEN_TIMES = 256 << 20, 64 << 20
# A shorter tape has no loop to checkpoint, so its graph would need the same arrays again.
SHORTEST = 200
# How many instructions may lie between a root and its square, which reads what is under the root.
LOOK_BACK = 5
# Arrays up to this size count towards the limit while held, so that an endless loop meets it.
LARGEST_COUNTED = 10_000
# In bytes: the objects around an array, which outweigh a few elements.
_OVERHEAD = 256


def _new_bytes(entry: Instruction) -> int:
    is_new = getattr(entry.value, "base", None) is None and not entry.params.get("in_place")
    return _OVERHEAD + math.prod(entry.shape) * entry.dtype.itemsize if is_new else 0


def small_bytes(entry: Instruction) -> int:
    size = _new_bytes(entry)
    return size if size - _OVERHEAD <= LARGEST_COUNTED * entry.dtype.itemsize else 0


class Forgetter:
    """Watches the growth of one list of instructions."""

    def __init__(self, instructions: list[Instruction]) -> None:
        self.has_forgotten = False
        self.small_bytes_held = 0  # after it last forgot
        self._instructions = instructions
        self._room = MOST_HELD
        self._seen = 0
        self._constants = Constants()
        self._holding: list[Instruction] = []
        self._uses: Counter[int] = Counter()  # as an operand, by `id`, of those that hold arrays

    def is_due(self, entry: Instruction) -> bool:
        """Count a new array, and tell whether it is time to forget."""
        self._room -= _new_bytes(entry)
        return self._room < 0 and len(self._instructions) >= SHORTEST

    def forget(self) -> None:
        self._catch_up()
        # The tape's list refers to each instruction, and so does each use as an operand.
        counts = [other_references(self._holding, i) for i in range(len(self._holding))]
        pairs = zip(counts, self._holding, strict=True)
        reached = [x for count, x in pairs if count > 1 + self._uses[id(x)]]
        spared, level = set(map(id, reached)), set(reached)
        for _ in range(LOOK_BACK + 1):
            level = {x for entry in level for x in entry.operands if type(x) is Instruction}
            spared.update(map(id, level))
        spared |= {id(entry) for entry in self._holding if not entry.is_pure}
        for entry in self._holding:
            if id(entry) not in spared:
                entry.value, self.has_forgotten = None, True
        self._holding = [entry for entry in self._holding if id(entry) in spared]
        self._uses = Counter({id(entry): self._uses[id(entry)] for entry in self._holding})
        self.small_bytes_held = sum(map(small_bytes, self._holding))
        self._room = min(MOST_HELD, _BETWEEN_TIMES)

    def _catch_up(self) -> None:
        new, self._seen = self._instructions[self._seen :], len(self._instructions)
        self._holding += [entry for entry in new if entry.shape]
        self._uses.update(id(x) for entry in new for x in entry.operands if type(x) is Instruction)
        for entry in new:
            if np.ndarray in map(type, entry.operands):
                # Each iteration may bring its own copy of an array of zeros, or of indices.
                entry.operands = tuple(map(self._constants.deduplicated, entry.operands))


def recompute(inputs: list[Instruction], instructions: list[Instruction]) -> None:
    """Give every instruction its value again, on the host."""
    values = {x: concrete(x) for x in inputs}
    with np.errstate(all="ignore"):
        evaluate(instructions, values, compute)
    for entry, value in values.items():
        entry.value = value
