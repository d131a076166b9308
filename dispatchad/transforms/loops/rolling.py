"""Copying a flat tape, with each repeated stretch rolled up into a loop."""

from collections.abc import Sequence
from typing import Any

from dispatchad.ir import Instruction, Tape, Value
from dispatchad.primitives import indexing
from dispatchad.transforms.loops import repeats
from dispatchad.transforms.loops.body import Sketch
from dispatchad.transforms.loops.instruction import inline, looked_up
from dispatchad.transforms.loops.listing import CONSTANT, Listing
from dispatchad.transforms.loops.saving import repeat_with_checkpoints, saved_per_iteration
from dispatchad.transforms.loops.stacks import Item, alone, joined
from dispatchad.transforms.loops.vectorising import vectorised
from dispatchad.transforms.optimise.simplify import live, without_hints


def rolled(
    tape: Tape, source: Tape, inputs: dict[Instruction, Value], outputs: Sequence[Value]
) -> list[Value]:
    """Record on `tape` what `source` does to reach `outputs`, given a value for each input."""
    entries = live(source.instructions, outputs)
    listing = Listing(list(inputs), entries, outputs) if len(entries) >= repeats.SHORTEST else None
    stretches = [] if listing is None else repeats.find_stretches(listing)
    if listing is None or not stretches:
        copies = dict(inputs)
        inline(tape, entries, copies)
        return looked_up(copies, outputs)
    values, done = dict(enumerate(inputs.values())), len(inputs)
    for stretch in stretches:
        _copy(listing, range(done, stretch.start), values)
        values.update(_loop(tape, Sketch(listing, stretch, values), stretch.count))
        done = stretch.stop
    _copy(listing, range(done, len(listing.entries)), values)
    return list(map(alone, _found(values, outputs, listing.outputs)))


def _found(values: dict[int, Any], operands: Sequence[Value], sources: list[int]) -> list[Any]:
    return [x if at == CONSTANT else values[at] for x, at in zip(operands, sources, strict=True)]


def _copy(listing: Listing, positions: range, values: dict[int, Any]) -> None:
    for position in positions:
        entry = listing.entries[position]
        operands = _found(values, entry.operands, listing.sources_of(position, 1, 1)[0].tolist())
        if entry.primitive is indexing.join and Item in map(type, operands):
            values[position] = joined(operands, **entry.params)
        else:
            values[position] = entry.primitive(*map(alone, operands), **without_hints(entry.params))


def _loop(tape: Tape, sketch: Sketch, count: int) -> dict[int, Any]:
    def step(body: Tape, counter: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        inputs = dict(zip(sketch.initial, state, strict=True))
        inputs |= {sketch.counter: counter, **sketch.invariants}
        outputs = rolled(body, sketch.tape, inputs, sketch.updated + sketch.emitted)
        return outputs[: len(state)], outputs[len(state) :]

    if (results := vectorised(sketch, count)) is not None:
        return sketch.leaving(results)
    saved = saved_per_iteration(sketch.tape.instructions, list(sketch.initial))
    initial = list(sketch.initial.values())
    return sketch.leaving(repeat_with_checkpoints(tape, count, initial, step, saved))
