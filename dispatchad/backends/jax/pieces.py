"""A graph cut into runs of instructions that XLA compiles in bounded time."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from dispatchad.backends.jax import loops as loops  # it registers its form
from dispatchad.backends.jax.tracing import operands_in, runs_of, trace
from dispatchad.errors import BackendError
from dispatchad.ir import Graph, Instruction
from dispatchad.ir.graph import Part, copied, split
from dispatchad.ir.walks import at_every_depth

# Larger constants are passed as arguments, where XLA does not try to fold them.
_LARGEST_LITERAL = 64


class Piece:
    """A pure function from `reads` and `constants` to its outputs, and whether its guards hold."""

    def __init__(self, part: Part) -> None:
        self.graph, self.reads, self.makes = part
        arrays = [x for x in operands_in(self.graph) if type(x) is np.ndarray]
        self.constants = list({id(x): x for x in arrays if x.size > _LARGEST_LITERAL}.values())
        self.spent: list[Instruction] = []  # what no later piece reads

    def __call__(self, *given: jax.Array) -> tuple[jax.Array, ...]:
        """Its outputs, followed by the flag if anything in it can fail."""
        count = len(self.reads)
        uploads = dict(zip(map(id, self.constants), given[count:], strict=True))
        made, holds = trace(self.graph, given[:count], uploads)
        return tuple(made if holds is None else [*made, holds])


def cut(graph: Graph, whole: bool = False) -> list[Piece]:
    """The last piece gives the outputs. A sole piece reads the graph's inputs, in order."""
    if any(x.dtype.char in "gG" for x in (*graph.inputs, *at_every_depth(graph.instructions))):
        raise BackendError("JAX has no long double. Use backend='native' or 'numpy'")
    *runs, last = runs_of(graph)
    if whole or not runs:
        return [Piece(Part(graph, list(graph.inputs), []))]
    pieces = list(map(Piece, [*split(graph, runs), Part(*copied((), last, graph.outputs)[:2], [])]))
    needed: set[Instruction] = set()
    for piece in reversed(pieces):
        piece.spent = [x for x in piece.reads if x not in needed]
        needed.update(piece.reads)
    return pieces


def chained(
    graph: Graph,
    pieces: Sequence[Piece],
    call: Callable[[Piece, list[jax.Array]], Sequence[jax.Array]],
    inputs: Sequence[jax.Array],
) -> tuple[Sequence[jax.Array], list[jax.Array]]:
    """The outputs and the flags, where `call(piece, reads)` runs one piece."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    flags: list[jax.Array] = []
    for piece in pieces:
        made = call(piece, [values[x] for x in piece.reads])
        flags += made[len(piece.graph.outputs) :]
        for x in piece.spent:
            del values[x]
        values.update(zip(piece.makes, made, strict=False))
    return made[: len(graph.outputs)], flags
