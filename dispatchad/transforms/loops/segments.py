"""Checkpoints for a long tape that is not one loop: each segment becomes a loop of one iteration.

The reverse sweep of such a loop saves what enters it, and runs it again.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Instruction, Tape, Value
from dispatchad.primitives.indexing import part_along
from dispatchad.transforms.loops import repeats, saving
from dispatchad.transforms.loops.instruction import (
    inline,
    is_loop,
    last_uses,
    looked_up,
    made_by,
    repeat,
)
from dispatchad.transforms.loops.pruning import pruned
from dispatchad.transforms.loops.saving import bytes_in, saved_per_iteration
from dispatchad.transforms.loops.unrolling import unrolled_length
from dispatchad.transforms.optimise.simplify import SimplifyingTape

# Of all the values of straight-line code, the reverse sweep needs about one in this many.
_SELDOM = 4


def _saved_by(entry: Instruction) -> int:
    if not is_loop(entry):
        return 0 if entry.primitive.writes else bytes_in([entry]) // _SELDOM
    loop = entry.primitive
    return int(loop.count * saved_per_iteration(loop.instructions, loop.state))


def _cuts(entries: Sequence[Instruction], saved: Any, last_use: dict[int, int]) -> list[int]:
    """Where segments begin and end: about evenly spaced, and where little is live."""
    changes = np.zeros(len(entries) + 2)
    for time, entry in enumerate(entries):
        for x in made_by([entry]):
            changes[time + 1] += bytes_in([x])
            changes[last_use.get(id(x), time) + 1] -= bytes_in([x])
    live, total = np.cumsum(changes), np.cumsum(saved)
    count = round(math.sqrt(total[-1] / max(np.quantile(live[1:-1], 0.25), 1)))
    marks = np.searchsorted(total, np.arange(1, 2 * count) * total[-1] / (2 * count))
    windows = zip(marks[::2], marks[1::2], strict=False)
    return sorted({0, len(entries), *[int(a + live[a : b + 1].argmin()) for a, b in windows]})


def in_segments(tape: Tape, y: Value) -> tuple[Tape, Value]:
    """The tape and its output, or a copy in segments if a reverse sweep would save too much."""
    if sum(map(_saved_by, tape.instructions)) <= 2 * saving.MOST_SAVED:
        return tape, y
    entries = pruned(tape.instructions, [y])
    saved, last_use = list(map(_saved_by, entries)), last_uses(entries, [y])
    if unrolled_length(entries) < repeats.SHORTEST or 4 * max(saved) > sum(saved):
        return tape, y
    if not all(entry.is_pure for entry in entries):
        return tape, y
    copy = SimplifyingTape()
    values = {x: copy.add_input(x.shape, x.dtype, x.active) for x in tape.inputs}
    for start, stop in itertools.pairwise(_cuts(entries, saved, last_use)):
        leaving = [x for x in made_by(entries[start:stop]) if last_use.get(id(x), 0) >= stop]
        values.update(zip(leaving, _once(copy, entries[start:stop], values, leaving), strict=True))
    return copy, looked_up(values, [y])[0]


def _once(
    tape: Tape, entries: Sequence[Instruction], values: dict[Any, Value], leaving: list[Instruction]
) -> list[Value]:
    made = set(made_by(entries))
    reads = (x for entry in entries for x in entry.operands if type(x) is Instruction)
    entering = list(dict.fromkeys(x for x in reads if x not in made))
    # What carries a derivative enters as state, since all that follows from the rest is hoisted.
    varying = [x for x in entering if x.active]

    def step(body: Tape, _: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        inner = {x: values[x] for x in entering} | dict(zip(varying, state, strict=True))
        inline(body, entries, inner)
        return state, looked_up(inner, leaving)

    stacks = repeat(tape, 1, looked_up(values, varying), step)[len(varying) :]
    return [part_along(stack, -stack.ndim, 0) for stack in stacks]
