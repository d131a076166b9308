"""Straight-line functions of a solver's variables `u`, parameters `p` and `fixed` data.

A formula is written in primitives, so it can be applied to numbers or staged on a tape. `u`, `p`
and its result are vectors. The `fixed` operands differ between replays but carry no derivative.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Graph, Instruction, Tape, Value
from dispatchad.ir.graph import finished
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import raveled, swap_last
from dispatchad.solvers.building import packed, piece
from dispatchad.transforms.autodiff import forward
from dispatchad.transforms.autodiff.derivatives import Differentiator
from dispatchad.transforms.optimise.simplify import SimplifyingTape

Formula: TypeAlias = Callable[..., Value]
VARIABLES, PARAMETERS = 0, 1


def _inputs_like(tape: Tape, operands: Sequence[Value], varied: int | None) -> list[Instruction]:
    return [tape.add_input(x.shape, x.dtype, i == varied) for i, x in enumerate(operands)]


def _applied(tape: Tape, y: Value, operands: Sequence[Value]) -> Value:
    outputs: list[Value] = finished(tape, [y]).live().evaluate(operands)
    return outputs[0]


def jacobian(varied: int, formula: Formula, *operands: Value) -> Value:
    """The transposed Jacobian in `u` or in `p`, flattened."""
    tape = Tape()
    inputs = _inputs_like(tape, operands, varied)
    x, y = inputs[varied], formula(*inputs)
    with np.errstate(all="ignore"):
        (matrix,) = Differentiator(tape, [x]).compressed_jacobian([y], y.shape[0] < x.shape[0])
    return raveled(swap_last(_applied(tape, matrix, operands)))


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
    rates = raveled(_applied(tape, pushed, (*operands, seeds)))
    if forced:
        rates = rates + jacobian(PARAMETERS, formula, *operands)
    return packed([formula(*operands), rates])


def simplified(function: Callable[..., list[Value]], operands: Sequence[Value]) -> Graph:
    """A function of primitives that returns a list, made ready for many calls on numbers."""
    tape = SimplifyingTape()
    with np.errstate(all="ignore"):
        return finished(tape, function(*_inputs_like(tape, operands, None))).live()
