"""Switching surfaces: where a function's tests, steps and table lookups change their outcome.

Each has a *side*, a number that stays the same until the surface is crossed, and a *level*, a
smooth function that is constant on the surface.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Graph, Instruction, Value, dtype_of, result
from dispatchad.ir.graph import extracted
from dispatchad.ir.loop import STEPS, Loop, record_loop
from dispatchad.ir.walks import forward_slice, with_derivative
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.layout import broadcast_to, raveled
from dispatchad.primitives.reductions import argmax
from dispatchad.solvers.building import (
    FLOAT,
    Term,
    current_tape,
    frozen,
    graph_from,
    on_tape,
    packed,
    row,
    size_of,
    type_of,
)

# Surfaces that coincide are told apart by moving each number by up to this much of itself.
_JITTER = 2.0**-42
# A surface that is this near the end of an interval counts as lying outside it.
_MARGIN = 2.0**-40


class UnobservableError(Exception):
    """The function makes a choice whose surface cannot be followed."""


def _nearest_knot(found: Term, table: Term, x: Term) -> Term:
    below = row(table, ufuncs.maximum(found - 1, 0))
    above = row(table, ufuncs.minimum(found, table.shape[0] - 1))
    return where(ufuncs.less(ufuncs.absolute(x - below), ufuncs.absolute(above - x)), below, above)


def _signed(level: Term) -> tuple[Term, Term]:
    """A tie is a side of its own, as the slope there is the mean of the two others."""
    return ufuncs.sign(level), level


_Rule = Callable[..., tuple[Term, Term]]  # from a result and operands to the side and level


def _comparison(y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    return y, a - b


def _step(y: Term, x: Term) -> tuple[Term, Term]:
    return y, x


_JUMPS: dict[str, _Rule] = {
    "floor_divide": lambda y, a, b: (y, a / b),
    "remainder": lambda y, a, b: (ufuncs.rint((a - y) / b), a / b),
    "fmod": lambda y, a, b: (ufuncs.rint((a - y) / b), a / b),
    "heaviside": lambda y, x, at_zero: _signed(x),
    "copysign": lambda y, a, b: (ufuncs.signbit(b), b),
    "searchsorted": lambda y, table, x: (y, x - _nearest_knot(y, table, x)),
}
_JUMPS |= dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], _comparison)
_JUMPS |= dict.fromkeys(["sign", "signbit", "floor", "ceil", "trunc", "rint", "convert"], _step)
_KINKS: dict[str, _Rule] = {
    name: lambda y, a, b=0: _signed(a - b)
    for name in ("absolute", "fabs", "maximum", "minimum", "fmax", "fmin")
}
_ORDERINGS = ("argmax", "argmin", "argsort", "argpartition", "partition_order")


class _Observer:
    """Records a graph again, and collects the surfaces that the varying inputs can cross."""

    def __init__(self, graph: Graph, varying: Collection[Instruction], with_kinks: bool) -> None:
        self._graph, self._with_kinks = graph, with_kinks
        self._varying = with_derivative(graph.instructions, varying)
        self.sides: list[Term] = []
        self.levels: list[Term] = []

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        return self._graph.evaluate(inputs, self._apply)

    def _varies(self, x: object) -> bool:
        return type(x) is Instruction and x in self._varying

    def _apply(self, entry: Instruction, operands: list[Any]) -> object:
        name, varies = entry.primitive.name, any(map(self._varies, entry.operands))
        if varies and isinstance(entry.primitive, Loop):
            return self._loop(entry.primitive, entry, operands)
        y = current_tape().apply(entry, operands)
        if not varies or entry.primitive is result or entry.primitive.graphs:
            return y
        if name in _ORDERINGS:
            raise UnobservableError
        rule = _JUMPS.get(name) or (_KINKS.get(name) if self._with_kinks else None)
        is_real = all(dtype_of(x).kind != "c" for x in operands)
        if rule and is_real and (name != "convert" or entry.dtype.kind in "iu"):
            side, level = rule(y, *operands)
            self.sides.append(side)
            self.levels.append(broadcast_to(level, side.shape))
        return y

    def _loop(self, loop: Loop, entry: Instruction, operands: list[Value]) -> list[Instruction]:
        active = loop.active_values(list(map(self._varies, entry.operands)))
        body = _Observer(loop.body, active.intersection(loop.parameters), self._with_kinks)

        def iteration(counter: Value, state: Sequence[Value]) -> list[Term]:
            invariants = map(current_tape().imported, operands[loop.size :])
            outputs = body.run([counter, *state, *invariants])
            if body.sides and loop.capacity:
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
        def build(*inputs: Value) -> list[Term]:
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


def jittered(values: Sequence[Term], positions: Collection[int]) -> list[Term]:
    """The values, with those at some positions moved just enough that no two surfaces coincide.

    Otherwise the jumps at two equal lags would both be put down to the first.
    """
    rng = np.random.default_rng(0)
    return [
        x * (1 + _JITTER * rng.uniform(-1, 1, x.shape))
        if i in positions and x.dtype == FLOAT
        else x
        for i, x in enumerate(values)
    ]


def nudged(end: Term, direction: Term) -> Term:
    """An end of an interval, moved so that a surface which lies on it is left behind."""
    return end + direction * _MARGIN * ufuncs.fmin(ufuncs.absolute(frozen(end)), 1e300)


def differ(sides: Term, others: Term) -> Term:
    """For each surface, whether it lies between two points. NaN is on no side."""
    return ufuncs.greater(ufuncs.absolute(sides - others), 0)


def first_of(mask: Term) -> Term:
    return argmax(cast(raveled(mask), FLOAT))
