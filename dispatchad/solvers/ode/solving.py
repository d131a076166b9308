"""The solution of an ODE as SciPy finds it: the same steps, dense output and events.

SciPy's stiff methods are not followed. A Rosenbrock method stands in for them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import INDEX, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import zeros
from dispatchad.primitives.reductions import argmin
from dispatchad.solvers.bracketing import Point, brent
from dispatchad.solvers.building import (
    EPSILON,
    FALSE,
    FLOAT,
    NO_STEPS,
    TRUE,
    ZERO,
    Function,
    any_of,
    as_value,
    both,
    chosen,
    either,
    norm,
    repeat_while,
    row,
    scan,
    size_of,
    when,
    with_row,
)
from dispatchad.solvers.compounds import Fields
from dispatchad.solvers.ode.marching import COLLAPSED, FINE, TOO_STIFF, Settings
from dispatchad.solvers.ode.steppers import MOST_STIFF_STEPS, Step, Stepper, growth
from dispatchad.solvers.ode.tableaus import tableau_for


class Event(NamedTuple):
    most: float  # how often it may happen before it ends the solve
    direction: float


class _Solve(NamedTuple):
    """Where a solve has got to. Each array that is not wanted is left as a number."""

    t: Value
    y: Value
    h: Value
    ended_by: Value  # the number of the event, or of events
    was_rejected: Value = FALSE
    is_over: Value = FALSE
    outcome: Value = FINE
    stiff_steps: Value = NO_STEPS
    reached: Value = NO_STEPS  # how many of the times that were asked for
    states: Value = ZERO
    points: Value = NO_STEPS + 1  # the start, and the end of each step
    step_times: Value = ZERO
    step_states: Value = ZERO
    levels: Value = ZERO  # of the events
    event_counts: Value = NO_STEPS
    event_times: Value = ZERO
    event_states: Value = ZERO


class _Output(NamedTuple):
    reached: Value
    states: Value


class Integration:
    """One solve over `span`, which fills `fields`. The levels of the events are one function."""

    def __init__(
        self,
        rate: Function,
        settings: Settings,
        span: Sequence[Value],
        fields: Fields,
        events: Sequence[Event] = (),
        levels: Function | None = None,
    ) -> None:
        self._rate, self._settings, self._fields = rate, settings, fields
        self._events, self._levels = events, levels
        self._t0, self._t1 = span
        self._direction = where(ufuncs.less(self._t1, self._t0), -1.0, 1.0)
        tableau = tableau_for(settings.method)
        is_dense = events or "states" in fields
        self._stepper = Stepper(tableau if is_dense else tableau.without_dense_output(), rate.graph)
        self._atol = np.array(settings.atol)

    def run(
        self, y0: Value, times: Value, first_step: float | None, extrapolates: bool
    ) -> tuple[Value, Mapping[str, Value]]:
        """The outcome and the fields."""
        self._times, self._extrapolates = times, extrapolates
        h = self._first_step(y0) if first_step is None else as_value(float(first_step))
        start = self._with_arrays(_Solve(self._t0, y0, h, NO_STEPS + len(self._events)))
        end = repeat_while(start, lambda now: ufuncs.logical_not(now.is_over), self._attempt)
        found = {**end._asdict(), "count": end.points, "end_time": end.t, "end_state": end.y}
        for name in ("step_times", "step_states", "event_times", "event_states"):
            if name in self._fields:
                found[name] = _without_spare_row(found[name], self._fields[name][0])
        return end.outcome, found

    def _with_arrays(self, start: _Solve) -> _Solve:
        arrays: dict[str, Value] = {}
        for name, (shape, _) in self._fields.items():
            if name in ("step_times", "step_states", "event_times", "event_states"):
                # What does not fit goes into a spare row.
                arrays[name] = zeros((shape[0] + 1, *shape[1:]), FLOAT)
        for name, first in [("step_times", start.t), ("step_states", start.y)]:
            if name in arrays:
                arrays[name] = with_row(arrays[name], NO_STEPS, first)
        if "states" in self._fields:
            arrays["states"] = zeros(*self._fields["states"])
        if self._levels is not None:
            arrays["levels"] = self._levels(start.t, start.y)
            arrays["event_counts"] = zeros((len(self._events),), INDEX)
        return start._replace(**arrays)

    def _first_step(self, y0: Value) -> Value:
        """Hairer, Nørsett and Wanner (1993), II.4."""
        allowed = (self._atol + self._settings.rtol * ufuncs.absolute(y0)) * size_of(y0) ** 0.5
        span, slope = ufuncs.absolute(self._t1 - self._t0), self._rate(self._t0, y0)
        size, speed = norm(y0 / allowed), norm(slope / allowed)
        is_small = ufuncs.less(ufuncs.minimum(size, speed), 1e-5)
        h = ufuncs.minimum(where(is_small, 1e-6, 0.01 * size / speed), span)
        later = self._rate(self._t0 + h * self._direction, y0 + h * self._direction * slope)
        fastest = ufuncs.fmax(speed, norm((later - slope) / allowed) / h)
        bound = (0.01 / fastest) ** (1 / self._stepper.tableau.order)
        bound = where(ufuncs.less_equal(fastest, 1e-15), ufuncs.maximum(1e-6, 1e-3 * h), bound)
        return ufuncs.minimum(ufuncs.minimum(100 * h, bound), span)

    def _is_past(self, t: Value, other: Value) -> Value:
        return ufuncs.greater(self._direction * (t - other), 0)

    def _attempt(self, now: _Solve) -> _Solve:
        settings, smallest = self._settings, 5 * EPSILON * ufuncs.absolute(now.t)
        later = now.t + self._direction * ufuncs.minimum(now.h, settings.max_step)
        later = where(self._is_past(later, self._t1), self._t1, later)
        step = self._stepper.step(now.t, later - now.t, now.y, self._rate.data)
        end = step.end()
        error = step.error(end, settings.rtol, self._atol)
        is_good = ufuncs.less(error, 1)
        h = ufuncs.absolute(step.h) * growth(error, step.tableau.order, now.was_rejected)
        after = now._replace(h=h, was_rejected=ufuncs.logical_not(is_good))
        is_over = ufuncs.equal(later, self._t1)
        moved = after._replace(t=later, y=end, is_over=is_over, points=now.points + 1)
        if settings.may_be_stiff:
            limited = cast(step.is_limited_by_stability(), INDEX)
            moved = moved._replace(stiff_steps=now.stiff_steps + limited)
        after = chosen(is_good, moved, after)
        if self._levels is not None:
            after = self._with_events(now, after, step, is_good)
        after = self._with_outputs(now, after, step, is_good)
        outcome = where(either(after.is_over, ufuncs.greater(h, smallest)), FINE, COLLAPSED)
        if settings.may_be_stiff:
            outcome = where(ufuncs.greater(after.stiff_steps, MOST_STIFF_STEPS), TOO_STIFF, outcome)
        return after._replace(
            outcome=outcome, is_over=either(after.is_over, ufuncs.not_equal(outcome, FINE))
        )

    def _with_outputs(self, now: _Solve, after: _Solve, step: Step, is_good: Value) -> _Solve:
        for name, value in [("step_times", after.t), ("step_states", after.y)]:
            if name in self._fields:
                place = ufuncs.minimum(after.points - 1, self._fields[name][0][0])
                after = after._replace(**{name: with_row(getattr(after, name), place, value)})
        if not {"states", "reached"} & self._fields.keys():
            return after
        count = self._times.shape[0]

        def is_due(output: _Output) -> Value:
            time = row(self._times, ufuncs.minimum(output.reached, count - 1))
            is_within = ufuncs.logical_not(self._is_past(time, after.t))
            is_within = either(is_within, after.is_over) if self._extrapolates else is_within
            return both(is_good, ufuncs.less(output.reached, count), is_within)

        def emit(output: _Output) -> _Output:
            if "states" not in self._fields:
                return output._replace(reached=output.reached + 1)
            state = step.within((row(self._times, output.reached) - now.t) / step.h)
            return _Output(output.reached + 1, with_row(output.states, output.reached, state))

        return after._replace(
            **repeat_while(_Output(now.reached, now.states), is_due, emit)._asdict()
        )

    def _with_events(self, now: _Solve, after: _Solve, step: Step, is_good: Value) -> _Solve:
        assert self._levels is not None
        levels, directions = (
            self._levels(after.t, after.y),
            np.array([x.direction for x in self._events]),
        )
        rises = both(
            ufuncs.less_equal(now.levels, 0), ufuncs.greater_equal(levels, 0), directions >= 0
        )
        falls = both(
            ufuncs.greater_equal(now.levels, 0), ufuncs.less_equal(levels, 0), directions <= 0
        )
        after, happen = after._replace(levels=levels), both(either(rises, falls), is_good)
        count, blank = len(self._events), zeros((len(self._events), *now.y.shape), FLOAT)
        roots, states = when(
            any_of(happen),
            lambda *given: self._located(
                step._replace(h=given[0], y=given[1], slopes=given[2]), *given[3:]
            ),
            [*step[1:], happen, now.t, after.t, now.levels, levels],
            [zeros((count,), FLOAT), blank],
        )
        most = np.array([x.most for x in self._events], float)
        ends = both(happen, ufuncs.greater_equal(now.event_counts + 1, most))
        which = argmin(where(ends, self._direction * roots, np.inf))
        stopped = after._replace(
            t=row(roots, which), y=row(states, which), ended_by=which, is_over=TRUE
        )
        after = chosen(any_of(ends), stopped, after)
        return self._noted(
            after, both(happen, ufuncs.logical_not(self._is_past(roots, after.t))), roots, states
        )

    def _located(
        self, step: Step, happen: Value, t: Value, later: Value, *ends: Value
    ) -> list[Value]:
        """The time and state of each event that happens within the step."""
        assert self._levels is not None
        levels = self._levels

        def locate(i: Value) -> list[Value]:
            # An event that does not happen is given a root at the start, which ends the search.
            a, b = (
                Point(t, where(row(happen, i), row(ends[0], i), 0.0)),
                Point(later, row(ends[1], i)),
            )
            _, root = brent(
                lambda x: row(levels(x, step.within((x - t) / step.h)), i),
                a,
                b,
                4 * EPSILON,
                4 * EPSILON,
                100,
            )
            return [root, step.within((root - t) / step.h)]

        return scan(len(self._events), [], locate)

    def _noted(self, now: _Solve, happen: Value, times: Value, states: Value) -> _Solve:
        """The rows of these arrays go by the count of an event, and then by which event it is."""
        places = now.event_counts * len(self._events) + np.arange(len(self._events))
        for name, values in [("event_times", times), ("event_states", states)]:
            if name in self._fields:
                spare = self._fields[name][0][0]
                rows = where(happen, ufuncs.minimum(places, spare), spare)
                now = now._replace(**{name: with_row(getattr(now, name), rows, values)})
        return now._replace(event_counts=now.event_counts + cast(happen, INDEX))


def _without_spare_row(x: Value, shape: tuple[int, ...]) -> Value:
    return part_along(x, -len(shape), range(shape[0]))
