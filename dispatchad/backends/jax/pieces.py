"""A program cut into runs of instructions that XLA compiles in bounded time."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax.tracing import operands_in, runs_of, trace
from dispatchad.ir import Instruction, Value
from dispatchad.transforms.loops.instruction import made_by
from dispatchad.transforms.program import Program

# Larger constants are passed as arguments, where XLA does not try to fold them.
_LARGEST_LITERAL = 64


def _is_large(x: Value) -> bool:
    return type(x) is np.ndarray and x.size > _LARGEST_LITERAL


class Piece:
    """A pure function from `reads` and `constants` to `makes`, and whether its guards hold."""

    def __init__(
        self, entries: Sequence[Instruction], makes: list[Value], reads: list[Instruction] | None
    ) -> None:
        self.entries, self.makes = entries, makes
        if reads is None:
            used = [*(x for entry in entries for x in entry.operands), *makes]
            made = set(made_by(entries))
            reads = list({x: None for x in used if type(x) is Instruction and x not in made})
        self.reads = reads
        large = {id(x): x for x in (*operands_in(entries), *makes) if _is_large(x)}
        self.constants = list(large.values())
        # What no later piece reads.
        self.spent: list[Instruction] = []

    def __call__(self, *given: Any) -> tuple[Any, ...]:
        """What it makes, followed by the flag if anything in it can fail."""
        values = dict(zip(map(id, [*self.reads, *self.constants]), given, strict=True))
        holds = trace(self.entries, values)
        made = [jnp.asarray(values.get(id(y), y)) for y in self.makes]
        return tuple(made if holds is None else [*made, holds])


def cut(program: Program, whole: bool = False) -> list[Piece]:
    """The last piece makes the outputs. A sole piece reads the program's inputs, in order."""
    runs = runs_of(program.instructions)
    if whole or len(runs) == 1:
        return [Piece(program.instructions, program.outputs, program.inputs)]
    pieces: list[Piece] = []
    needed: set[Instruction] = set()
    for run in reversed(runs):
        piece = Piece(
            run, [x for x in made_by(run) if x in needed] if pieces else program.outputs, None
        )
        piece.spent = [x for x in piece.reads if x not in needed]
        needed.update(piece.reads)
        pieces.append(piece)
    return pieces[::-1]


def chained(
    program: Program, pieces: Sequence[Piece], call: Callable[..., Any], inputs: Sequence[Any]
) -> tuple[Sequence[Any], list[Any]]:
    """The outputs and the flags, where `call(piece, reads)` runs one piece."""
    values = dict(zip(program.inputs, inputs, strict=True))
    flags: list[Any] = []
    for piece in pieces:
        made = call(piece, [values[x] for x in piece.reads])
        flags += made[len(piece.makes) :]
        for x in piece.spent:
            del values[x]
        if piece is not pieces[-1]:
            values.update(zip(piece.makes, made, strict=False))
    return made[: len(program.outputs)], flags
