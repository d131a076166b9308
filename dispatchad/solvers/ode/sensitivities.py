"""A state together with its derivatives, as one vector.

Each forward sweep appends the tangents of all that the vector held before, and adds tangents of
some of the data to the data.
"""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Graph, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.reductions import reduce_max
from dispatchad.solvers.building import (
    FLOAT,
    applied,
    as_value,
    graph_from,
    packed,
    piece,
    size_of,
    type_of,
)
from dispatchad.solvers.sweeps import Forward

# In each, `moved` counts from the first of the data.
Levels: TypeAlias = tuple[Forward, ...]


def copies_in(levels: Levels) -> int:
    return int(np.prod([1 + np.prod(level.batch) for level in levels]))


def lifted(graph: Graph, states: range, levels: Levels) -> Graph:
    """From a function of some plain values, some states and the data, to one of longer states."""
    return functools.reduce(functools.partial(_lifted_once, states), levels, graph)


def _lifted_once(states: range, graph: Graph, level: Forward) -> Graph:
    sweep = Forward((*states, *[states.stop + i for i in level.moved]), level.batch)
    pushed, size = sweep.of(graph, False, with_values=True), size_of(graph.inputs[states.start])
    count, types = len(graph.inputs), list(map(type_of, pushed.inputs))
    del types[count : count + len(states)]
    types[states.start : states.stop] = [((size * copies_in((level,)),), FLOAT)] * len(states)

    def build(*inputs: Value) -> list[Value]:
        values = [piece(x, 0, (size,)) if i in states else x for i, x in enumerate(inputs[:count])]
        tangents = [piece(inputs[i], size, (*level.batch, size)) for i in states]
        return [packed(applied(pushed, *values, *tangents, *inputs[count:]))]

    return graph_from(build, types)


def absolute_tolerances(atol: Value, start: Value, data: Sequence[Value], levels: Levels) -> Value:
    """One for each element of the long state, from those of the plain one.

    A derivative in a large parameter is small, and needs as many digits all the same. So each
    direction is weighed by the largest relative change that it makes.
    """
    count = len(data) - sum(len(level.moved) for level in levels)
    for level in levels:
        size, rows = size_of(atol), int(np.prod(level.batch))
        pairs = [(piece(start, 0, (size,)), piece(start, size, (rows, size)))]
        pairs += [(data[i], data[count + k]) for k, i in enumerate(level.moved)]
        changes = [_relative(x, tangent, rows) for x, tangent in pairs if size_of(x)]
        weights: Value = functools.reduce(ufuncs.fmax, changes, as_value(1e-200))
        atol, count = (
            packed([atol, reshape_to(weights, (rows, 1)) * atol]),
            count + len(level.moved),
        )
    return atol


def _relative(x: Value, tangent: Value, rows: int) -> Value:
    change = ufuncs.absolute(tangent) / ufuncs.fmax(ufuncs.absolute(x), 1.0)
    return reduce_max(reshape_to(change, (rows, size_of(x))), axes=(-1,))
