"""Moving along a solution by a time that is zero, but has derivatives.

That is how a solution depends on its times, on when an event happens, and on where its rate jumps.
"""

from collections.abc import Callable, Sequence

from dispatchad.ir import Value
from dispatchad.primitives.arithmetic import scale, with_slope_of
from dispatchad.primitives.layout import raveled, reshape_to
from dispatchad.solvers.building import (
    Function,
    Term,
    change_in,
    frozen,
    mapped,
    row,
    size_of,
)
from dispatchad.solvers.compounds import Solution
from dispatchad.solvers.ode.steppers import Stepper
from dispatchad.solvers.ode.tableaus import tableau_for
from dispatchad.solvers.sweeps import along

_HIGHEST_ORDER = 8


def advanced(rate: Function, t: Term, y: Term, delay: Term, order: int) -> Term:
    """The state after `delay`. A method of some order gives derivatives up to that order."""
    assert order <= _HIGHEST_ORDER
    if order > 2:
        stepper = Stepper(tableau_for("DOP853").without_dense_output(), rate.graph)
        return with_slope_of(y, stepper.step(t, delay, y, rate.data).end())
    change = scale(delay, rate(t, y))
    if order == 2:
        change = (change + scale(delay, rate(t + delay, with_slope_of(y, y + change)))) / 2
    return with_slope_of(y, y + change)


def onto_surface(
    rate: Function, level: Callable[[Term, Term], Term], speed: Term, t: Term, y: Term, order: int
) -> tuple[Term, Term]:
    """The delay and the state at which `level` is as it is now. It changes at the rate `speed`."""
    delay, moved = scale(change_in(level(t, y)), -1 / speed), y
    for _ in range(order - 1):
        moved = advanced(rate, t, y, delay, order)
        delay = delay - scale(change_in(level(t + delay, moved)), 1 / speed)
    return delay, advanced(rate, t, y, delay, order)


def onto_one_of(
    rate: Function, levels: Function, which: Term, t: Term, y: Term, order: int
) -> tuple[Term, Term]:
    """As `onto_surface`, for one of a vector of levels."""
    speed = frozen(row(along(levels, [t, y], [1.0, rate(t, y)]), which))
    return onto_surface(rate, lambda t, y: row(levels(t, y), which), speed, t, y, order)


class Arrivals(Solution):
    """For each of some points on a solution: when, and in what state, it is on a surface.

    The operands are the times, the states, which level each is held to, and the data of the rate
    and of the levels. The derivatives of the times are ignored.
    """

    def __init__(self, rate: Function, levels: Function, *points: Value) -> None:
        self._count = len(rate.data)
        others = [points[2], *rate.data, *levels.data]
        super().__init__("arrivals", [rate.graph, levels.graph], points[:2], others)

    def nearby(self, *operands: Term) -> Sequence[Term]:
        data = operands[3:]
        rate, levels = map(Function, self.graphs, (data[: self._count], data[self._count :]))

        def arrival(t: Term, y: Term, which: Term) -> list[Term]:
            delay, state = onto_one_of(rate, levels, which, t, y, len(self.sweeps))
            return [t + delay, state]

        return mapped(arrival, frozen(operands[0]), *operands[1:3])


class Delayed(Solution):
    """States on a solution, each moved on by the change in a time.

    The operands are the states, the times at which they start and end, and the rate's data.
    """

    def __init__(self, rate: Function, states: Value, starts: Value, ends: Value) -> None:
        super().__init__("delayed", [rate.graph], [states], [starts, ends, *rate.data])

    def nearby(self, *operands: Term) -> Sequence[Term]:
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
