"""Writing loops out in full again, for an analysis that must see each index."""

import contextlib
from collections.abc import Sequence

import numpy as np

from dispatchad.ir import INDEX, INPUT, Compound, Graph, Instruction, Primitive, Tape, Value
from dispatchad.ir.graph import finished
from dispatchad.ir.loop import RUNNING, Loop
from dispatchad.ir.walks import apply_again, compute
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.indexing import stack
from dispatchad.primitives.layout import zeros
from dispatchad.primitives.windows import WINDOWS


def unrolled_length(instructions: Sequence[Instruction]) -> int:
    compounds = [x.primitive for x in instructions if isinstance(x.primitive, Compound)]
    return len(instructions) + sum(
        x.repeats * unrolled_length(graph.instructions) for x in compounds for graph in x.graphs
    )


def unrolled(graph: Graph) -> Graph:
    if not any(entry.primitive.graphs for entry in graph.instructions):
        return graph
    tape = Tape()
    return finished(tape, graph.evaluate(tape.inputs_like(graph.inputs), _written_out))


def _written_out(entry: Instruction, operands: list[Value]) -> object:
    if isinstance(entry.primitive, Loop) and entry.primitive.stops:
        return _on_any_path(entry.primitive, operands)
    if isinstance(entry.primitive, Loop):
        state, stacks = entry.primitive.iterate(operands, _written_out)
        return state + [stack(items, -1 - len(items[0].shape)) for items in stacks]
    if isinstance(entry.primitive, Compound) and Instruction in map(type, operands):
        return [_anything(*operands, kind=kind) for kind in entry.primitive.types()[1]]
    # A window's position is known here, so it is recorded as a fixed region.
    is_fixed = entry.primitive in WINDOWS and type(operands[-1]) is not Instruction
    return (compute if is_fixed else apply_again)(entry, operands)


# It stands for any function of its operands, and is never computed.
_anything = Primitive("anything", INPUT.evaluate, lambda *_, kind: kind)
_anything.differentiable = True


def _on_any_path(loop: Loop, operands: list[Value]) -> list[Value]:
    """Results that depend on all that those of a loop which stops may depend on."""
    running, old, kinds = operands[RUNNING], operands[: loop.size], loop.types()[1]
    if type(running) is not Instruction and not running:
        return old + [zeros(*kind) for kind in kinds[loop.size :]]
    if loop.count == 1:
        with contextlib.suppress(IndexError, np.linalg.LinAlgError):  # in an arm that is not taken
            new = loop.body.evaluate([INDEX.type(0), *operands], _written_out)
            stacks = [stack([y], -1 - len(y.shape)) for y in new[loop.size :]]
            return [where(running, y, x) for x, y in zip(old, new, strict=False)] + stacks
    if Instruction not in map(type, operands):
        return list(loop.run(*operands))  # type: ignore[arg-type]
    return [_anything(*operands, kind=kind) for kind in kinds]
