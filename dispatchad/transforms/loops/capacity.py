"""Making room for the reverse sweep of a loop whose count is not known.

Such a loop is cut short at its capacity. The guard that follows it then fails if that was too few,
and the caller tries again with more room.
"""

from dispatchad.ir import Compound, Graph, Instruction, Tape, Value, result
from dispatchad.ir.graph import finished
from dispatchad.ir.loop import Loop
from dispatchad.ir.walks import at_every_depth

GROWTH = 8
# What a guard on a loop's count has in place of a line.
AT_LIMIT = "the limit of a loop"


def _loops(graph: Graph) -> list[Loop]:
    found = [entry.primitive for entry in at_every_depth(graph.instructions)]
    return [loop for loop in found if isinstance(loop, Loop)]


def is_cramped(graph: Graph, room: int) -> bool:
    """Whether some loop would be cut short, with `room` times its capacity."""
    return any(loop.capacity and room * loop.capacity < loop.count for loop in _loops(graph))


def with_room(graph: Graph, room: int) -> Graph:
    if not is_cramped(graph, room):
        return graph
    tape = Tape()

    def copy(entry: Instruction, operands: list[Value]) -> object:
        loop = entry.primitive
        if loop is result:
            return result(*operands, **entry.params)
        if not isinstance(loop, Compound):
            return tape.append_like(entry, operands)
        if not isinstance(loop, Loop):
            graphs = [with_room(one, room) for one in loop.graphs]
            return tape.append_compound(loop.with_graphs(graphs), operands)
        count = min(loop.count, room * (loop.capacity or loop.count))
        return tape.append_compound(
            Loop(count, with_room(loop.body, room), loop.size, loop.stops), operands
        )

    return finished(tape, graph.evaluate(tape.inputs_like(graph.inputs), copy))
