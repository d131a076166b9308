"""The switching surfaces of a graph, as two further graphs: of their sides, and of their levels."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Graph, Instruction, Value
from dispatchad.ir.graph import extracted
from dispatchad.ir.loop import STEPS, Loop, record_loop
from dispatchad.ir.walks import forward_slice, with_derivative
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.layout import broadcast_to, raveled
from dispatchad.primitives.reductions import argmax
from dispatchad.solvers.building import (
    FLOAT,
    current_tape,
    frozen,
    graph_from,
    on_tape,
    packed,
    size_of,
    type_of,
)
from dispatchad.solvers.switching import switches_in

# Surfaces that coincide are told apart by moving each number by its own multiple of this much of
# itself. That is 16 roundings, and there are so many multiples on either side.
_JITTER, _MOST_JITTERS = 2.0**-48, 2048
# A surface that is this near the end of an interval counts as lying outside it.
_MARGIN = 2.0**-36
_MOST_OBSERVED = 1000  # iterations of a loop that may stop
_ORDERINGS = ("argsort", "argpartition", "partition_order")


class UnobservableError(Exception):
    """The function makes a choice whose surface cannot be followed."""


class _Observer:
    """Records a graph again, and collects the surfaces that the varying inputs can cross."""

    def __init__(self, graph: Graph, varying: Collection[Instruction], with_kinks: bool) -> None:
        self._graph, self._with_kinks = graph, with_kinks
        self._varying = with_derivative(graph.instructions, varying)
        self._rules = switches_in(graph.instructions, self._varying, with_kinks)
        self.sides: list[Value] = []
        self.levels: list[Value] = []

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        return self._graph.evaluate(inputs, self._apply)

    def _varies(self, x: object) -> bool:
        return type(x) is Instruction and x in self._varying

    def _apply(self, entry: Instruction, operands: list[Any]) -> object:
        name, varies = entry.primitive.name, any(map(self._varies, entry.operands))
        if varies and isinstance(entry.primitive, Loop):
            return self._loop(entry.primitive, entry, operands)
        y = current_tape().apply(entry, operands)
        if varies and name in _ORDERINGS:
            raise UnobservableError
        for rule in self._rules.get(entry, ()):
            side, level = rule(y, *operands)
            self.sides.append(side)
            self.levels.append(broadcast_to(level, side.shape))
        return y

    def _loop(self, loop: Loop, entry: Instruction, operands: list[Value]) -> list[Instruction]:
        active = loop.active_values(list(map(self._varies, entry.operands)))
        body = _Observer(loop.body, active.intersection(loop.parameters), self._with_kinks)

        def iteration(counter: Value, state: Sequence[Value]) -> list[Value]:
            invariants = map(current_tape().imported, operands[loop.size :])
            outputs = body.run([counter, *state, *invariants])
            if body.sides and loop.stops and loop.count > _MOST_OBSERVED:
                raise UnobservableError  # a `while`, whose iterations are too many to list
            return outputs + ([packed(body.sides), packed(body.levels)] if body.sides else [])

        results = record_loop(
            current_tape(),
            loop.count,
            operands[: loop.size],
            lambda tape, *given: on_tape(tape, iteration, *given),
            loop.stops,
        )
        if body.sides:
            steps = results[STEPS] if loop.stops else INDEX.type(loop.count)
            has_run = ufuncs.less(np.arange(loop.count)[:, None], steps)
            self.sides.append(where(has_run, results[-2], 0.0))
            self.levels.append(where(has_run, results[-1], 0.0))
        return results


class Surfaces:
    """Those of a graph whose first `count` inputs vary. Causes come before their effects."""

    def __init__(self, graph: Graph, count: int, with_kinks: bool) -> None:
        def build(*inputs: Value) -> list[Value]:
            observer = _Observer(graph, graph.inputs[:count], with_kinks)
            observer.run(inputs)
            return [packed(observer.sides), packed(observer.levels)]

        both = graph_from(build, map(type_of, graph.inputs))
        # Two graphs with the inputs of the function, and none of its guards.
        self.sides, self.levels = (
            extracted(both.inputs, both.instructions, [y], ()).graph for y in both.outputs
        )
        self.count = size_of(both.outputs[0])

    def move_with(self, positions: Collection[int]) -> bool:
        """Whether any of these inputs has a part in a level."""
        inputs, (level,) = self.levels.inputs, self.levels.outputs
        found = forward_slice(self.levels.instructions, [inputs[i] for i in positions])
        return type(level) is Instruction and level in found


def jittered(values: Sequence[Value], positions: Collection[int]) -> list[Value]:
    """The values, with those at some positions moved just enough that no two surfaces coincide.

    Otherwise the jumps at two equal lags would both be put down to the first.
    """
    found = list(values)
    multiples = np.random.default_rng(0).permutation(np.arange(-_MOST_JITTERS, _MOST_JITTERS))
    for i in sorted(positions):
        if values[i].dtype == FLOAT:
            found[i] = values[i] * (1 + _JITTER * np.resize(multiples, values[i].shape)[()])
            multiples = np.roll(multiples, -size_of(values[i]))
    return found


def nudged(end: Value, direction: Value) -> Value:
    """An end of an interval, moved so that a surface which lies on it is left behind."""
    return end + direction * _MARGIN * ufuncs.fmin(ufuncs.absolute(frozen(end)), 1e300)


def differ(sides: Value, others: Value) -> Value:
    """For each surface, whether it lies between two points. NaN is on no side."""
    return ufuncs.greater(ufuncs.absolute(sides - others), 0)


def first_of(mask: Value) -> Value:
    return argmax(cast(raveled(mask), FLOAT))
