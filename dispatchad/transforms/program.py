"""A recording turned into what a back end compiles: the derivative, with nothing to spare."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.cpython import without_collection
from dispatchad.ir import Instruction, Tape, Value
from dispatchad.primitives.arithmetic import stop_gradient, with_slope_of
from dispatchad.transforms.autodiff.derivatives import Operator, differentiate, entries_of
from dispatchad.transforms.loops.instruction import at_every_depth, is_loop
from dispatchad.transforms.loops.pruning import pruned
from dispatchad.transforms.loops.rolling import rolled
from dispatchad.transforms.loops.segments import in_segments
from dispatchad.transforms.optimise.simplify import SimplifyingTape

# These steer differentiation. Once it is done, each is just its first operand.
_MARKERS = (stop_gradient, with_slope_of)


class Program(NamedTuple):
    """What to run. Its outputs are the function's value, then the derivative's blocks."""

    inputs: list[Instruction]
    instructions: list[Instruction]
    outputs: list[Value]
    patterns: list[Any]  # for each block, None or the CSR array whose entries it holds


def _unmarked(x: Value) -> Value:
    while type(x) is Instruction and x.primitive in _MARKERS:
        x = x.operands[0]
    return x


def _remove_markers(instructions: Sequence[Instruction]) -> None:
    entries = list(at_every_depth(instructions))
    if not any(entry.primitive in _MARKERS for entry in entries):
        return
    for entry in entries:
        entry.operands = tuple(map(_unmarked, entry.operands))
        if is_loop(entry):
            for outputs in (entry.primitive.updated, entry.primitive.emitted):
                outputs[:] = map(_unmarked, outputs)


@without_collection
def derivative_program(
    wanted: Operator, source: Tape, y: Value, seeds: Sequence[Value] = ()
) -> Program:
    """The program's inputs are those of `source`, then one like each seed."""
    tape: Tape = SimplifyingTape()
    inputs = {x: tape.add_input(x.shape, x.dtype, x.active) for x in source.inputs}
    with np.errstate(all="ignore"):
        (y,) = rolled(tape, source, inputs, [y])
        if wanted.order and wanted.first != "jvp":
            tape, y = in_segments(tape, y)
    variables = [x for x in tape.inputs if x.active]
    seed_inputs = [tape.add_input(seed.shape, seed.dtype, False) for seed in seeds]
    blocks = differentiate(wanted, tape, variables, y, seed_inputs)
    outputs = [_unmarked(entries_of(block)) for block in (y, *blocks)]
    _remove_markers(tape.instructions)
    patterns = [getattr(block, "pattern", None) for block in blocks]
    return Program(tape.inputs, pruned(tape.instructions, outputs), outputs, patterns)
