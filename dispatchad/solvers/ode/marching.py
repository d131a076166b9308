"""Integrating a state with its derivatives, under an error control that sees them all.

Steps end on each time that is asked for, and on each switching surface. There the derivatives jump
(Hiskens and Pai, 2000).
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import INDEX, Graph, Instruction, Value, result
from dispatchad.ir.walks import with_derivative
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.indexing import part_along
from dispatchad.solvers.building import (
    ENDLESS,
    EPSILON,
    FALSE,
    NO_STEPS,
    SCALAR,
    ZERO,
    Function,
    all_of,
    any_of,
    applied,
    as_value,
    both,
    chosen,
    either,
    graph_from,
    largest,
    packed,
    piece,
    repeat_while,
    row,
    scan,
    size_of,
    type_of,
    when,
)
from dispatchad.solvers.ode.sensitivities import Levels, absolute_tolerances, lifted
from dispatchad.solvers.ode.sliding import advanced, onto_one_of
from dispatchad.solvers.ode.steppers import MOST_STIFF_STEPS, Step, Stepper, growth
from dispatchad.solvers.ode.tableaus import STIFF, tableau_for
from dispatchad.solvers.surfaces import Surfaces, differ, first_of

# How a march has gone. To the last is added the number of the surface.
FINE, COLLAPSED, TOO_STIFF, NEEDS_ROOM, CHATTERS = map(as_value, np.arange(5))
NO_SURFACE = as_value(INDEX.type(-1))
_FIRST_STEP = 1e-4  # of the way to the first time
_FEWEST_STEPS = 128  # for a rate that depends on the time
_UNLIMITED = as_value(np.inf)
_NEAR = as_value(1e-10)  # of a step: a surface that is this near has been reached
_SHORT_OF_SURFACE, _PATIENCE = 0.999, 1.5
_RETURN = 100  # times the way to a surface, in which to look for a return
_MOST_CROSSINGS = 100  # in a row, beyond one for each surface


class Settings(NamedTuple):
    """`method` names a tableau. `may_be_stiff` says to give way to the stiff one if need be."""

    method: str
    may_be_stiff: bool
    rtol: float
    atol: tuple[float, ...]
    max_step: float | Value

    def stiff(self) -> "Settings":
        return self._replace(method=STIFF, may_be_stiff=False)

    def longest_step(self, rate: Graph, span: Value) -> Value:
        """Steps that are not SciPy's could pass over a pulse in time that its own have met."""
        (y,), own = rate.outputs, [x for x in rate.instructions if x.primitive is not result]
        # What another solver gives is left out, as nested solves would multiply the cost.
        if type(y) is not Instruction or y not in with_derivative(own, rate.inputs[:1]):
            return as_value(self.max_step)
        return ufuncs.minimum(ufuncs.absolute(span) / _FEWEST_STEPS, self.max_step)


class Progress(NamedTuple):
    t: Value
    y: Value
    h: Value  # the length that the error allows
    was_rejected: Value = FALSE
    outcome: Value = FINE
    stiff_steps: Value = NO_STEPS
    reach: Value = _UNLIMITED  # the longest step that may stop short of a surface
    near: Value = _NEAR
    crossings: Value = NO_STEPS  # since the last ordinary step
    surface: Value = NO_SURFACE  # the one that it has just crossed, if any
    moves: Value = NO_STEPS
    log: Value = ZERO  # for a caller that notes each move


def jump_for(rate: Graph, surfaces: Surfaces, order: int) -> Graph:
    """`(t, later, which, shift, y, *data)` to the state `y + shift`, just beyond a surface."""
    state, data = type_of(rate.inputs[1]), map(type_of, rate.inputs[2:])

    def build(
        t: Value, later: Value, which: Value, shift: Value, y: Value, *data: Value
    ) -> list[Value]:
        function, levels = Function(rate, data), Function(surfaces.levels, data)
        delay, reached = onto_one_of(function, levels, which, t, y, order)
        return [advanced(function, later + delay, reached + shift, -delay, order)]

    return graph_from(build, [SCALAR, SCALAR, ((), INDEX), state, state, *data])


class March:
    """`rate` takes the time, the plain state and the plain data. `moved` is the data that moves."""

    def __init__(
        self, rate: Graph, settings: Settings, levels: Levels, moved: Collection[int]
    ) -> None:
        self._rate, self._settings, self._levels = rate, settings, levels
        self._size, self._count = size_of(rate.inputs[1]), len(rate.inputs) - 2
        self._stepper = Stepper(tableau_for(settings.method).without_dense_output(), rate, levels)
        self.surfaces = Surfaces(rate, 2, with_kinks=len(levels) > 1)
        self.has_jumps = self.surfaces.move_with([1, *[2 + i for i in moved]])
        self._jump = None
        if self.has_jumps and levels:
            self._jump = lifted(jump_for(rate, self.surfaces, len(levels)), range(4, 5), levels)

    def through(
        self,
        t0: Value,
        times: Value,
        start: Value,
        data: Sequence[Value],
        note: Callable[[Progress, Progress], Value] | None = None,
        log: Value = ZERO,
    ) -> tuple[Progress, Value, Value]:
        """Where it ends, and the state and count of moves at each time.

        `note(before, after)` gives the log after an attempt at a move.
        """
        self._data, self._note = data, note
        atol = np.broadcast_to(self._settings.atol, (self._size,))
        self._atol = absolute_tolerances(atol, start, data, self._levels)
        self._longest = self._settings.longest_step(
            self._rate, largest(ufuncs.absolute(times - t0))
        )

        def leg(i: Value, *state: Value) -> list[Value]:
            now, target = Progress(*state), row(times, i)
            first = _FIRST_STEP * ufuncs.absolute(target - now.t)
            now = repeat_while(
                now._replace(h=where(ufuncs.greater(now.h, 0), now.h, first)),
                lambda now: both(ufuncs.not_equal(now.t, target), ufuncs.equal(now.outcome, FINE)),
                lambda now: self._move(now, target),
            )
            return [*now, now.y, now.moves]

        *end, states, counts = scan(times.shape[0], Progress(t0, start, ZERO, log=log), leg)
        return Progress(*end), states, counts

    def _move(self, now: Progress, target: Value) -> Progress:
        settings, left = self._settings, ufuncs.absolute(target - now.t)
        full = ufuncs.minimum(now.h, self._longest)
        length = ufuncs.minimum(full, now.reach) if self.surfaces.count else full
        later = where(
            ufuncs.less(length, left), now.t + ufuncs.copysign(length, target - now.t), target
        )
        step = self._stepper.step(now.t, later - now.t, now.y, self._data)
        end = step.end()
        error = step.error(end, settings.rtol, self._atol)
        is_good = ufuncs.less(error, 1)
        h = ufuncs.absolute(step.h) * growth(error, step.tableau.order, now.was_rejected)
        # A step that was cut short says little about a full one.
        is_short = both(is_good, ufuncs.less(ufuncs.minimum(length, left), full))
        after = now._replace(
            h=where(is_short, ufuncs.maximum(h, now.h), h), was_rejected=ufuncs.logical_not(is_good)
        )
        moved = after._replace(t=later, y=end, moves=now.moves + 1)
        if settings.may_be_stiff:
            limited = cast(step.is_limited_by_stability(), INDEX)
            moved = moved._replace(stiff_steps=now.stiff_steps + limited)
        after = chosen(is_good, moved, after)
        if self.surfaces.count:
            after = self._minding_surfaces(now, after, step, later, is_short)
        after = after._replace(outcome=self._outcome(after))
        return after if self._note is None else after._replace(log=self._note(now, after))

    def _outcome(self, now: Progress) -> Value:
        smallest = ufuncs.maximum(4 * EPSILON * ufuncs.absolute(now.t), 1e-290)
        outcome = where(ufuncs.greater(now.h, smallest), FINE, COLLAPSED)
        if self._settings.may_be_stiff:
            outcome = where(ufuncs.greater(now.stiff_steps, MOST_STIFF_STEPS), TOO_STIFF, outcome)
        if self.surfaces.count:
            most = _MOST_CROSSINGS + 2 * self.surfaces.count
            chatters = CHATTERS + ufuncs.maximum(now.surface, 0)
            outcome = where(ufuncs.greater(now.crossings, most), chatters, outcome)
        return outcome

    def _plain(self, graph: Graph, t: Value, y: Value) -> Value:
        return applied(graph, t, piece(y, 0, (self._size,)), *self._data[: self._count])[0]

    def _minding_surfaces(
        self, now: Progress, after: Progress, step: Step, later: Value, is_short: Value
    ) -> Progress:
        """A step across a surface does not count. It leads to a shorter one, or to a jump."""
        here = self._plain(self.surfaces.sides, now.t, now.y)
        has_crossed = any_of(differ(here, self._plain(self.surfaces.sides, later, step.end())))
        if self.surfaces.move_with([1]):
            has_crossed = either(has_crossed, self._has_stage_beyond(here, now.t, step))
        is_ordinary = ufuncs.logical_not(either(is_short, after.was_rejected))
        after = chosen(is_ordinary, after._replace(near=_NEAR, crossings=NO_STEPS), after)
        after = after._replace(reach=_UNLIMITED, surface=NO_SURFACE)

        def cross(here: Value, later: Value, *state: Value) -> Sequence[Value]:
            before, otherwise = (
                Progress(*state[: len(state) // 2]),
                Progress(*state[len(state) // 2 :]),
            )
            return self._towards_surface(before, otherwise, here, later)[:-1]

        # The log comes last. It stays out of the branch, which would copy it.
        found = when(has_crossed, cross, [here, later, *now[:-1], *after[:-1]], after[:-1])
        return Progress(*found)._replace(log=after.log)

    def _has_stage_beyond(self, sides: Value, t: Value, step: Step) -> Value:
        """Steps that only reach across with their stages could hover beside a surface for ever."""
        tableau = step.tableau
        plain = step._replace(
            y=piece(step.y, 0, (self._size,)), slopes=part_along(step.slopes, -1, range(self._size))
        )

        def look(i: Value, found: Value) -> list[Value]:
            point = t + row(tableau.nodes, i) * step.h, plain.by(row(tableau.coupling, i))
            return [either(found, any_of(differ(sides, self._plain(self.surfaces.sides, *point))))]

        return scan(len(tableau.nodes), [False], look)[0]

    def _towards_surface(
        self, now: Progress, after: Progress, here: Value, later: Value
    ) -> Progress:
        y, slope = piece(now.y, 0, (self._size,)), self._plain(self._rate, now.t, now.y)

        def flips(t: Value) -> Value:
            return differ(here, self._plain(self.surfaces.sides, t, y + (t - now.t) * slope))

        inside, beyond, flipped = _bracket(flips, now.t, later)
        is_ahead, distance = any_of(flipped), ufuncs.absolute(beyond - now.t)
        # Right on the surface, a rate such as `v / abs(v)` is NaN.
        is_defined = all_of(
            ufuncs.isfinite(self._plain(self._rate, beyond, y + (beyond - now.t) * slope))
        )
        beyond = where(is_defined, beyond, beyond + 4 * (beyond - inside))
        least = now.near * now.h + 8 * EPSILON * ufuncs.absolute(now.t)
        reach = where(is_ahead, _SHORT_OF_SURFACE * ufuncs.absolute(inside - now.t), distance / 2)
        shorter = now._replace(reach=reach, near=now.near * _PATIENCE, surface=NO_SURFACE)
        which, shift = first_of(flipped), (beyond - now.t) * slope
        if self._jump is None:
            state = now.y + packed([shift, np.zeros(size_of(now.y) - self._size)])
        else:
            state = applied(self._jump, now.t, beyond, which, shift, now.y, *self._data)[0]
        jumped = now._replace(
            t=beyond,
            y=state,
            reach=_UNLIMITED,
            near=_NEAR,
            crossings=now.crossings + 1,
            surface=which,
            moves=now.moves + 1,
        )
        if self.surfaces.move_with([1]):
            is_thrown_back = self._returns(
                here, which, beyond, y + shift, ufuncs.copysign(_RETURN * least, later - now.t)
            )
            jumped = jumped._replace(crossings=where(is_thrown_back, ENDLESS, jumped.crossings))
        # A solution that only touches the surface has no jump.
        there = chosen(is_ahead, jumped, after._replace(crossings=now.crossings + 1))
        return chosen(ufuncs.less_equal(distance, least), there, shorter)

    def _returns(self, sides: Value, which: Value, t: Value, y: Value, h: Value) -> Value:
        """Whether the rate just beyond a surface leads straight back through it."""
        later = self._plain(self.surfaces.sides, t + h, y + h * self._plain(self._rate, t, y))
        return ufuncs.equal(row(later, which), row(sides, which))


class _Bracket(NamedTuple):
    inside: Value
    beyond: Value
    middle: Value
    flipped: Value


def _bracket(
    flips: Callable[[Value], Value], start: Value, end: Value
) -> tuple[Value, Value, Value]:
    """Neighbouring times on either side of the first surface, and which flip between them."""

    def halve(now: _Bracket) -> _Bracket:
        flipped = flips(now.middle)
        is_beyond = any_of(flipped)
        now = chosen(
            is_beyond,
            now._replace(beyond=now.middle, flipped=flipped),
            now._replace(inside=now.middle),
        )
        return now._replace(middle=now.inside + (now.beyond - now.inside) / 2)

    def is_open(now: _Bracket) -> Value:
        return both(
            ufuncs.not_equal(now.middle, now.inside), ufuncs.not_equal(now.middle, now.beyond)
        )

    first = _Bracket(start, end, start + (end - start) / 2, flips(end))
    found = repeat_while(first, is_open, halve, limit=100)
    return found.inside, found.beyond, found.flipped
