"""Copying a flat graph, with each repeated stretch rolled up into a loop."""

import functools
from collections.abc import Sequence
from typing import Any

from dispatchad.ir import Graph, Instruction, Tape, Value
from dispatchad.ir.loop import Loop
from dispatchad.primitives import indexing
from dispatchad.transforms.loops import repeats
from dispatchad.transforms.loops.body import LoopBody
from dispatchad.transforms.loops.emitting import by_emitting
from dispatchad.transforms.loops.encoding import CONSTANT, Encoding
from dispatchad.transforms.loops.saving import (
    repeat_with_checkpoints,
    saved_per_iteration,
    stop_with_checkpoints,
)
from dispatchad.transforms.loops.stacks import Item, Made, alone, joined
from dispatchad.transforms.loops.vectorising import vectorised


def rolled(tape: Tape, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Record on `tape` what `graph` does with these inputs, and return its outputs."""
    graph = graph.live()
    encoding = Encoding(graph) if len(graph.instructions) >= repeats.SHORTEST else None
    stretches = [] if encoding is None else repeats.find_stretches(encoding)
    if encoding is None or not stretches:
        return graph.evaluate(inputs, functools.partial(_applied, tape))
    values: dict[int, Made] = dict(enumerate(inputs))
    done = len(inputs)
    for stretch in stretches:
        _copy(tape, encoding, range(done, stretch.start), values)
        body = LoopBody(encoding, stretch, values)
        values.update(body.leaving(_results(tape, body.loop, body.operands)))
        done = stretch.stop
    _copy(tape, encoding, range(done, len(encoding.entries)), values)
    return list(map(alone, _found(values, graph.outputs, encoding.outputs)))


def _found(values: dict[int, Made], operands: Sequence[Value], sources: list[int]) -> list[Made]:
    return [x if at == CONSTANT else values[at] for x, at in zip(operands, sources, strict=True)]


def _copy(tape: Tape, encoding: Encoding, positions: range, values: dict[int, Made]) -> None:
    for position in positions:
        entry = encoding.entries[position]
        operands = _found(values, entry.operands, encoding.sources_of(position, 1, 1)[0].tolist())
        if entry.primitive is indexing.join and Item in map(type, operands):
            values[position] = joined(operands, **entry.params)
        else:
            values[position] = _applied(tape, entry, list(map(alone, operands)))


def _applied(tape: Tape, entry: Instruction, operands: list[Value]) -> Any:
    if isinstance(entry.primitive, Loop):
        return _results(tape, entry.primitive, operands)
    return tape.apply(entry, operands)


def _results(tape: Tape, loop: Loop, operands: Sequence[Value]) -> Sequence[Value]:
    record = functools.partial(_recorded, tape)
    return record(loop, operands) if loop.stops else by_emitting(loop, operands, record)


def _recorded(tape: Tape, loop: Loop, operands: Sequence[Value]) -> Sequence[Value]:
    initial, invariants = operands[: loop.size], operands[loop.size :]

    def iteration(inner: Tape, counter: Value, state: Sequence[Value]) -> list[Value]:
        return rolled(inner, loop.body, [counter, *state, *map(inner.imported, invariants)])

    if loop.stops:
        return stop_with_checkpoints(tape, loop, initial, iteration)
    if (results := vectorised(loop, operands)) is not None:
        return results
    return repeat_with_checkpoints(tape, loop.count, initial, iteration, saved_per_iteration(loop))
