"""Straight-line functions of a solver's variables `u`, parameters `p` and `fixed` data.

A formula is written in primitives, so it can be applied to numbers or staged on a tape. `u`, `p`
and its result are vectors. The `fixed` operands differ between replays but carry no derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dispatchad.ir import Instruction, Shape, Tape, Value
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import raveled, reshape_to, swap_last
from dispatchad.transforms.autodiff import forward
from dispatchad.transforms.autodiff.derivatives import Operator, differentiate
from dispatchad.transforms.optimise.simplify import SimplifyingTape, live, without_hints

Formula: TypeAlias = Callable[..., Value]
FLOAT = np.dtype(float)
VARIABLES, PARAMETERS = 0, 1
_JACOBIAN = Operator("jacobian", "jacobian")


def packed(pieces: Sequence[Value]) -> Value:
    return concatenate([raveled(cast(x, FLOAT)) for x in pieces], -1) if pieces else np.zeros(0)


def piece(vector: Value, start: int, shape: Shape) -> Value:
    """The array of `shape` that begins at `start` in a packed vector."""
    if not shape:
        return part_along(vector, -1, start)
    return reshape_to(part_along(vector, -1, range(start, start + int(np.prod(shape)))), shape)


def applied(instructions: Sequence[Instruction], values: dict[Any, Value], y: Value) -> Value:
    """What `y` becomes when the instructions are applied to other values."""
    for entry in instructions:
        operands = [values[x] if type(x) is Instruction else x for x in entry.operands]
        values[entry] = entry.primitive(*operands, **without_hints(entry.params))
    return values[y] if type(y) is Instruction else y


def _inputs_like(tape: Tape, operands: Sequence[Value], varied: int | None) -> list[Instruction]:
    return [tape.add_input(x.shape, x.dtype, i == varied) for i, x in enumerate(operands)]


def _moved(tape: Tape, y: Value, operands: Sequence[Value]) -> Value:
    return applied(live(tape.instructions, [y]), dict(zip(tape.inputs, operands, strict=True)), y)


def jacobian(varied: int, formula: Formula, *operands: Value) -> Value:
    """The transposed Jacobian in `u` or in `p`, flattened."""
    tape = Tape()
    inputs = _inputs_like(tape, operands, varied)
    (matrix,) = differentiate(_JACOBIAN, tape, [inputs[varied]], formula(*inputs))
    return raveled(swap_last(_moved(tape, matrix, operands)))


def with_sensitivities(size: int, forced: bool, formula: Formula, u: Value, *data: Value) -> Value:
    """The right-hand side for `u = (t, y, S)`, where each row of `S` is a derivative of `y`.

    If `forced`, the rows are derivatives in the parameters, and otherwise in the initial state.
    """
    rows = (u.shape[0] - 1) // size - 1
    operands = (piece(u, 0, (1 + size,)), *data)
    seeds = concatenate([np.zeros((rows, 1)), piece(u, 1 + size, (rows, size))], -1)
    tape = Tape()
    *inputs, seed = _inputs_like(tape, (*operands, seeds), VARIABLES)
    (pushed,) = forward(tape, {inputs[0]: seed}, [formula(*inputs)], (rows,), False)
    rates = raveled(_moved(tape, pushed, (*operands, seeds)))
    if forced:
        rates = rates + jacobian(PARAMETERS, formula, *operands)
    return packed([formula(*operands), rates])


class Staged:
    """A function of primitives that returns a list, simplified for many calls on numbers."""

    def __init__(self, function: Callable[..., list[Value]], operands: Sequence[Any]) -> None:
        tape = SimplifyingTape()
        with np.errstate(all="ignore"):
            outputs = function(*_inputs_like(tape, operands, None))
        self._slots: list[Any] = [None] * len(operands)
        places = {x: i for i, x in enumerate(tape.inputs)}

        def place(x: Value) -> int:
            if type(x) is Instruction and x in places:
                return places[x]
            self._slots.append(None if type(x) is Instruction else x)
            return len(self._slots) - 1

        self._steps = []
        for entry in live(tape.instructions, outputs):
            sources, places[entry] = list(map(place, entry.operands)), place(entry)
            self._steps.append((places[entry], entry.primitive.evaluate, sources, entry.params))
        self._outputs = list(map(place, outputs))

    def __call__(self, *operands: Any) -> list[Any]:
        slots = self._slots.copy()
        slots[: len(operands)] = operands
        for target, evaluate, sources, params in self._steps:
            slots[target] = evaluate(*[slots[i] for i in sources], **params)
        return [slots[i] for i in self._outputs]
