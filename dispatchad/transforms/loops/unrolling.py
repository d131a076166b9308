"""Writing loops out in full again, for an analysis that must see each index."""

from collections.abc import Sequence

from dispatchad.ir import Compound, Graph, Instruction, Tape, Value
from dispatchad.ir.graph import finished
from dispatchad.ir.loop import Loop
from dispatchad.ir.walks import apply_again, compute
from dispatchad.primitives.indexing import stack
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
    if isinstance(entry.primitive, Loop):
        state, stacks = entry.primitive.iterate(operands, _written_out)
        return state + [stack(items, -1 - len(items[0].shape)) for items in stacks]
    # A window's position is known here, so it is recorded as a fixed region.
    return (compute if entry.primitive in WINDOWS else apply_again)(entry, operands)
