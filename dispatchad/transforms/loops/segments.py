"""Checkpoints for a long tape that is not one loop: each segment becomes a loop of one iteration.

The reverse sweep of such a loop saves what enters it, and runs it again.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dispatchad.ir import Array, Graph, Instruction, Tape, Value
from dispatchad.ir.graph import Part, graph_of, split
from dispatchad.ir.loop import Loop, record_loop
from dispatchad.ir.walks import Environment, last_uses, looked_up, with_results
from dispatchad.primitives.indexing import part_along
from dispatchad.transforms.loops import repeats, saving
from dispatchad.transforms.loops.saving import bytes_in, saved_per_iteration
from dispatchad.transforms.loops.unrolling import unrolled_length
from dispatchad.transforms.optimise.simplify import SimplifyingTape

# Of all the values of straight-line code, the reverse sweep needs about one in this many.
_SELDOM = 4


def _saved_by(entry: Instruction) -> int:
    if isinstance(entry.primitive, Loop):
        return entry.primitive.count * saved_per_iteration(entry.primitive)
    return 0 if entry.primitive.writes else bytes_in([entry]) // _SELDOM


def _live_bytes(graph: Graph) -> Array:
    """Before each instruction, and after the last."""
    changes = np.zeros(len(graph.instructions) + 2)
    last_use = last_uses(graph.instructions, graph.outputs)
    for time, x in enumerate(graph.instructions):
        changes[time + 1] += bytes_in([x])
        changes[last_use.get(x, time) + 1] -= bytes_in([x])
    return np.cumsum(changes)[:-1]


def _runs(graph: Graph) -> list[Sequence[Instruction]]:
    """The segments, which are about evenly spaced, and are cut where little is live."""
    groups = with_results(graph.instructions)
    starts = np.cumsum([0, *map(len, groups)])
    live, total = _live_bytes(graph)[starts], np.cumsum([_saved_by(group[0]) for group in groups])
    count = round(math.sqrt(total[-1] / max(np.quantile(live[1:], 0.25), 1)))
    marks = np.searchsorted(total, np.arange(1, 2 * count) * total[-1] / (2 * count))
    windows = zip(marks[::2], marks[1::2], strict=False)
    cuts = sorted({0, len(groups), *[int(a + live[a : b + 1].argmin()) for a, b in windows]})
    return [graph.instructions[start:stop] for start, stop in itertools.pairwise(starts[cuts])]


def in_segments(tape: Tape, y: Value) -> tuple[Tape, Value]:
    """The tape and its output, or a copy in segments if a reverse sweep would save too much."""
    if sum(map(_saved_by, tape.instructions)) <= 2 * saving.MOST_SAVED:
        return tape, y
    graph = graph_of(tape, [y])
    saved = [_saved_by(group[0]) for group in with_results(graph.instructions)]
    if unrolled_length(graph.instructions) < repeats.SHORTEST or 4 * max(saved) > sum(saved):
        return tape, y
    if not all(entry.is_pure for entry in graph.instructions):
        return tape, y
    copy = SimplifyingTape()
    values: Environment = dict(zip(graph.inputs, copy.inputs_like(graph.inputs), strict=True))
    for part in split(graph, _runs(graph)):
        made = _as_one_iteration(copy, part, looked_up(values, part.reads))
        values.update(zip(part.makes, made, strict=True))
    return copy, looked_up(values, graph.outputs)[0]


def _as_one_iteration(tape: Tape, part: Part, operands: list[Value]) -> list[Value]:
    # What carries a derivative enters as state, since all that follows from the rest is hoisted.
    varying = [position for position, x in enumerate(part.reads) if x.active]

    def iteration(inner: Tape, counter: Value, state: Sequence[Value]) -> list[Value]:
        inputs = dict(enumerate(operands)) | dict(zip(varying, state, strict=True))
        return [*state, *part.graph.evaluate(inputs.values(), inner.apply)]

    stacks = record_loop(tape, 1, [operands[i] for i in varying], iteration)[len(varying) :]
    return [part_along(stack, -stack.ndim, 0) for stack in stacks]
