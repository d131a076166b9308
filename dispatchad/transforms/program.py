"""A recording turned into what a back end compiles: the derivative, with nothing to spare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.primitives.arithmetic import stop_gradient, with_slope_of
from dispatchad.tape import Instruction, Tape, Value
from dispatchad.transforms.derivatives import Operator, differentiate
from dispatchad.transforms.simplify import SimplifyingTape, live, without_hints

# These steer differentiation. Once it is done, each is just its first operand.
_MARKERS = (stop_gradient, with_slope_of)


class Program(NamedTuple):
    """Straight-line code. Its outputs are the function's value, then the derivative's blocks."""

    inputs: list[Instruction]
    instructions: list[Instruction]
    outputs: list[Value]


def _copy_onto(tape: Tape, source: Tape, y: Value) -> Value:
    values = {x: tape.add_input(x.shape, x.dtype, x.active) for x in source.inputs}
    with np.errstate(all="ignore"):
        for entry in live(source.instructions, [y]):
            operands = [values[x] if type(x) is Instruction else x for x in entry.operands]
            values[entry] = entry.primitive(*operands, **without_hints(entry.params))
    return values[y] if type(y) is Instruction else y


def _unmarked(x: Value) -> Value:
    while type(x) is Instruction and x.primitive in _MARKERS:
        x = x.operands[0]
    return x


def derivative_program(
    wanted: Operator, source: Tape, y: Value, seeds: Sequence[Value] = ()
) -> Program:
    """The program's inputs are those of `source`, then one like each seed."""
    tape = SimplifyingTape()
    y = _copy_onto(tape, source, y)
    variables = [x for x in tape.inputs if x.active]
    seed_inputs = [tape.add_input(seed.shape, seed.dtype, False) for seed in seeds]
    orders = differentiate(wanted, tape, variables, y, seed_inputs)
    outputs = [_unmarked(block) for blocks in ([y], *orders) for block in blocks]
    if any(entry.primitive in _MARKERS for entry in tape.instructions):
        for entry in tape.instructions:
            entry.operands = tuple(map(_unmarked, entry.operands))
    return Program(tape.inputs, live(tape.instructions, outputs), outputs)
