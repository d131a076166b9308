"""From what a search has found along an ODE's solution to values that have derivatives."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Value
from dispatchad.ir.instruction import is_active
from dispatchad.overloads.scipy.integrate.ode_methods import InitialValues
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where, with_slope_of
from dispatchad.primitives.factorisations import as_column
from dispatchad.primitives.layout import broadcast_to, raveled, reshape_to
from dispatchad.primitives.ordering import argsort
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    composed,
    constant,
    frozen,
    packed,
    row,
    size_of,
)
from dispatchad.solvers.compounds import search
from dispatchad.solvers.ode.flow import Flow
from dispatchad.solvers.ode.sliding import Arrivals, delayed
from dispatchad.solvers.surfaces import Surfaces, nudged


def _with_slope(found: Value, derived: Value) -> Value:
    return with_slope_of(found, derived) if is_active(derived) else found


class Trajectory:
    """States lie in rows. Whatever is recorded here and not used costs nothing at a replay."""

    def __init__(
        self, method: InitialValues, functions: Sequence[Function], span: Sequence[Value], y0: Value
    ) -> None:
        self.method, self.functions, self.rate = method, functions, functions[0]
        (self.t0, self.t1), self.y0 = span, y0
        self.direction = where(ufuncs.less(self.t1, self.t0), -1.0, 1.0)
        self._surfaces = Surfaces(self.rate.graph, 2, with_kinks=False)
        self._start = y0
        if is_active(self.t0):  # starting later is like starting from where it would have been
            self._start = delayed(self.rate, y0, nudged(self.t0, self.direction), frozen(self.t0))

    def operands(self, times: Value) -> list[Value]:
        return [frozen(x) for x in (self.t0, self.t1, self.y0, times)]

    def _flow(self, times: Value, found: Value, is_found: bool = True) -> Value:
        operands = [found, frozen(self.t0), frozen(times), self._start]
        flow = Flow(self.rate, self.method.tight(), operands, is_found)
        states: Value = flow.recorded(*operands, *self.rate.data)[0]
        return states

    def _just_before(self, times: Value) -> Value:
        is_start = ufuncs.equal(times, self.t0)
        inside: Value = nudged(frozen(times), where(is_start, self.direction, -self.direction))
        return inside

    def at(self, times: Value, found: Value) -> Value:
        """The states at times that are in order."""
        states = self._flow(times, found)
        if not is_active(times):
            return states
        return delayed(self.rate, states, self._just_before(times), times)

    def between_steps(self, times: Value) -> Value:
        """What the dense output gives, for a vector of times in any order."""
        order = (
            argsort(self.direction * frozen(times), kind="stable") if size_of(times) > 1 else None
        )
        times = times if order is None else row(times, order)
        method = dataclasses.replace(self.method, is_dense=True)
        fields = {"states": ((size_of(times), size_of(self.y0)), FLOAT)}
        states = self.at(
            times, search(method, self.functions, self.operands(times), fields)["states"]
        )
        return states if order is None else row(states, argsort(order, kind="stable"))

    @functools.cached_property
    def _levels(self) -> Function:
        """Those of the events, and then that of the end of the span."""
        return composed(
            lambda events, end, t, y: packed([events(t, y), t - end()]),
            self.rate.variables,
            self.functions[1],
            constant(self.t1),
        )

    def arrivals(self, times: Value, found: Value, which: Value) -> tuple[Value, Value]:
        """The times and states at which some of the levels are reached."""
        # The state must be on the same side of any jump as its derivatives are.
        has_jumps = self._surfaces.move_with(range(1, len(self.rate.graph.inputs)))
        states = self._flow(times, found, is_found=not has_jumps)
        points = [self._just_before(times), states, broadcast_to(which, times.shape)]
        arrivals = Arrivals(self.rate, self._levels, *points)
        when, where_ = arrivals.recorded(*points, *self.rate.data, *self._levels.data)
        return _with_slope(times, when), _with_slope(found, where_)

    def end(self, fields: dict[str, Any]) -> tuple[Value, Value]:
        found = reshape_to(fields["end_state"], (1, size_of(self.y0)))
        if not any(np.isfinite(event.most) for event in self.method.events):
            return self.t1, row(self.at(raveled(self.t1), found), 0)
        time, state = self.arrivals(raveled(fields["end_time"]), found, fields["ended_by"])
        return row(time, 0), row(state, 0)

    def steps(self, fields: dict[str, Any], end: Sequence[Value]) -> tuple[Value, Value]:
        """Padded with the end. The times that the solver chose count as constants."""
        places = np.arange(size_of(fields["step_times"]))
        is_last, is_first = ufuncs.greater_equal(places, fields["count"] - 1), places == 0
        times = where(is_last, frozen(end[0]), fields["step_times"])
        states = where(as_column(is_last), end[1], self._flow(times, fields["step_states"]))
        return (
            where(is_first, self.t0, where(is_last, end[0], times)),
            where(as_column(is_first), self.y0, states),
        )

    def event(self, fields: dict[str, Any], i: int, end: Sequence[Value]) -> tuple[Value, Value]:
        """The times and states of one event, padded with the last."""
        if self.method.events[i].most == 1:
            return raveled(end[0]), reshape_to(end[1], (1, size_of(self.y0)))
        count, events = row(fields["event_counts"], i), len(self.method.events)
        places = np.arange(size_of(fields["event_times"]) // events)
        rows = ufuncs.minimum(places, ufuncs.maximum(count - 1, 0)) * events + i
        has_none = ufuncs.equal(count, 0)
        times = where(has_none, frozen(self.t0), row(fields["event_times"], rows))
        states = where(has_none, frozen(self.y0), row(fields["event_states"], rows))
        return self.arrivals(times, states, np.array(i, INDEX)[()])
