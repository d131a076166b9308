"""What can be known of an index that is computed, or is an input."""

import math
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Graph, Instruction, Value
from dispatchad.ir.instruction import Array, shape_of
from dispatchad.ir.walks import backward_slice
from dispatchad.primitives import indexing, layout, ordering, reductions

BY_INDEX = frozenset({indexing.take, indexing.scatter, indexing.scatter_add})
# Each gives positions along the last axis of its operand.
_POSITIONS = frozenset(
    {reductions.argmax, reductions.argmin}
    | {ordering.argsort, ordering.argpartition, ordering.partition_order}
)
_MOVES = frozenset({layout.reshape, layout.transpose, layout.broadcast, layout.copy, indexing.read})
_MOST_CASES = 256
_LARGEST = 1 << 24  # elements in all the cases
_DEEPEST = 12  # instructions between the positions and the index


class _Cases(NamedTuple):
    """Each element has its value in one of `values`. That of `origin` decides in which."""

    origin: Instruction
    values: list[Array]


def _cases(x: Instruction, depth: int, known: dict[Instruction, _Cases]) -> _Cases | None:
    if x.primitive in _POSITIONS:
        count = x.source.shape[-1]
        if count > _MOST_CASES or count * math.prod(x.shape) > _LARGEST:
            return None
        return _Cases(x, [np.broadcast_to(np.intp(k), x.shape) for k in range(count)])
    is_move = x.primitive in _MOVES
    if not (depth and (is_move or x.primitive.slopes)):
        return None
    given = [u for u in x.operands if type(u) is Instruction]
    for u in given:
        if (found := known.get(u) or _cases(u, depth - 1, known)) is None:
            return None
        known[u] = found
    if len(origins := {known[u].origin for u in given}) != 1:
        return None

    def case(k: int) -> Array:
        operands: Any = [known[u].values[k] if type(u) is Instruction else u for u in x.operands]
        return np.asarray(x.primitive.evaluate(*operands, **x.params))

    # After a move, elements of the origin no longer lie where they did.
    origin = x if is_move else origins.pop()
    return _Cases(origin, list(map(case, range(len(known[given[0]].values)))))


def _discrete_operands(entry: Instruction) -> list[Instruction]:
    return [x for x in entry.operands if type(x) is Instruction and x.dtype.kind in "biuO"]


def possible_values(index: Instruction) -> list[Array] | None:
    """Arrays that hold, between them, each value that an element of `index` may have.

    That tells the rows apart in `x[rows, x.argmin(1)]`, and in a sort along a short axis.
    """
    with np.errstate(all="ignore"):
        found = _cases(index, _DEEPEST, {})
    return None if found is None else found.values


def index_inputs(graph: Graph, smallest: int) -> list[Instruction]:
    """The inputs, of at least that size, which decide where values with derivatives go."""
    moving = [x for x in graph.instructions if x.active]
    indices: list[Value] = [
        u
        for x in moving
        if x.primitive in BY_INDEX or x.primitive.graphs
        for u in _discrete_operands(x)
    ]
    needed = backward_slice(graph.instructions, indices, (), _discrete_operands).needed
    return [x for x in graph.inputs if x in needed and math.prod(shape_of(x)) >= smallest]
