"""Moving along a solution by a time that is zero, but has derivatives.

That is how a solution depends on its times, on when an event happens, and on where its rate jumps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import scale, where, with_slope_of
from dispatchad.primitives.layout import raveled, reshape_to
from dispatchad.solvers.building import (
    Function,
    any_of,
    both,
    change_in,
    composed,
    frozen,
    mapped,
    packed,
    row,
    size_of,
    total,
)
from dispatchad.solvers.compounds import Solution
from dispatchad.solvers.ode.steppers import Stepper
from dispatchad.solvers.ode.tableaus import tableau_for
from dispatchad.solvers.surfaces import Surfaces, differ, first_of
from dispatchad.solvers.sweeps import along

_HIGHEST_ORDER = 8
_MOMENT = 1e-8  # of the time


def advanced(rate: Function, t: Value, y: Value, delay: Value, order: int) -> Value:
    """The state after `delay`. A method of some order gives derivatives up to that order."""
    if order > _HIGHEST_ORDER:
        raise NoRuleError(
            f"a time or a jump in a solver has derivatives only to order {_HIGHEST_ORDER}"
        )
    if order > 2:
        stepper = Stepper(tableau_for("DOP853").without_dense_output(), rate.graph)
        return with_slope_of(y, stepper.step(t, delay, y, rate.data).end())
    change = scale(delay, rate(t, y))
    if order == 2:
        change = (change + scale(delay, rate(t + delay, with_slope_of(y, y + change)))) / 2
    return with_slope_of(y, y + change)


def onto_surface(
    rate: Function,
    level: Callable[[Value, Value], Value],
    speed: Value,
    t: Value,
    y: Value,
    order: int,
) -> tuple[Value, Value]:
    """The delay and the state at which `level` is as it is now. It changes at the rate `speed`."""
    delay, moved = scale(change_in(level(t, y)), -1 / speed), y
    for _ in range(order - 1):
        moved = advanced(rate, t, y, delay, order)
        delay = delay - scale(change_in(level(t + delay, moved)), 1 / speed)
    return delay, advanced(rate, t, y, delay, order)


def onto_one_of(
    rate: Function, levels: Function, which: Value, t: Value, y: Value, order: int
) -> tuple[Value, Value]:
    """As `onto_surface`, for one of a vector of levels."""
    speed = _speed(rate, levels, which, t, y)
    return onto_surface(rate, lambda t, y: row(levels(t, y), which), speed, t, y, order)


def _speed(rate: Function, levels: Function, which: Value, t: Value, y: Value) -> Value:
    return frozen(row(along(levels, [t, y], [1.0, rate(t, y)]), which))


def _deciding(
    rate: Function, levels: Function, which: Value, t: Value, y: Value
) -> tuple[Function, Value]:
    """An event such as `sign(y - 1)` jumps past zero, and so happens on one of its own surfaces."""
    surfaces = Surfaces(levels.graph, 2, with_kinks=False)
    if not surfaces.count:
        return levels, which
    sides, inner = Function(surfaces.sides, levels.data), Function(surfaces.levels, levels.data)
    moment, slope = _MOMENT * ufuncs.absolute(t), rate(t, y)
    before, after = ((t + x, frozen(y + x * slope)) for x in (-moment, moment))
    flipped = differ(sides(*before), sides(*after))
    change = ufuncs.absolute(row(levels(*after) - levels(*before), which))
    smooth = 4 * moment * ufuncs.absolute(_speed(rate, levels, which, t, y))
    has_jumped = both(any_of(flipped), ufuncs.greater(change, smooth))
    joined = composed(lambda a, b, *x: packed([a(*x), b(*x)]), levels.variables, levels, inner)
    return joined, where(has_jumped, size_of(levels.output) + first_of(flipped), which)


class Arrivals(Solution):
    """For each of some points on a solution: when, and in what state, it is on a surface.

    The operands are the times, the states, which level each is held to, and the data of the rate
    and of the levels. The derivatives of the times are ignored.
    """

    def __init__(self, rate: Function, levels: Function, *points: Value) -> None:
        self._count = len(rate.data)
        others = [points[2], *rate.data, *levels.data]
        super().__init__("arrivals", [rate.graph, levels.graph], points[:2], others)

    def nearby(self, *operands: Value) -> Sequence[Value]:
        data = operands[3:]
        rate, levels = map(Function, self.graphs, (data[: self._count], data[self._count :]))

        def arrival(t: Value, y: Value, which: Value) -> list[Value]:
            reached, which = _deciding(rate, levels, which, t, y)
            delay, state = onto_one_of(rate, reached, which, t, y, len(self.sweeps))
            # A level that stands still would otherwise leave the time with a derivative of zero.
            is_still = ufuncs.equal(_speed(rate, reached, which, t, y), 0)
            return [t + delay + scale(total(change_in(y)), where(is_still, np.nan, 0.0)), state]

        return mapped(arrival, frozen(operands[0]), *operands[1:3])


class Delayed(Solution):
    """States on a solution, each moved on by the change in a time.

    The operands are the states, the times at which they start and end, and the rate's data.
    """

    def __init__(self, rate: Function, states: Value, starts: Value, ends: Value) -> None:
        super().__init__("delayed", [rate.graph], [states], [starts, ends, *rate.data])

    def nearby(self, *operands: Value) -> Sequence[Value]:
        rate, order = Function(self.graphs[0], operands[3:]), len(self.sweeps)
        return mapped(
            lambda y, start, end: [advanced(rate, start, y, change_in(end - start), order)],
            *operands[:3],
        )


def delayed(rate: Function, states: Value, starts: Value, ends: Value) -> Value:
    """`Delayed`, for one state or a row for each."""
    count = size_of(ends)
    given = [reshape_to(states, (count, states.shape[-1])), *map(raveled, (starts, ends))]
    return reshape_to(Delayed(rate, *given).recorded(*given, *rate.data)[0], states.shape)
