"""`solve_ivp` and `odeint` as searches."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import integrate

from dispatchad.ir import Array, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.indexing import part_along
from dispatchad.solvers.building import EPSILON, NO_STEPS, Function, all_of, both, packed, size_of
from dispatchad.solvers.compounds import Fields, Found, Method, SearchFailedError
from dispatchad.solvers.ode.marching import FINE, March, Settings
from dispatchad.solvers.ode.solving import Event, Integration
from dispatchad.solvers.ode.tableaus import EXPLICIT, STIFF

_ON_TAPE = {"succeeded", "end_time", "end_state", "ended_by", "states", "reached"}
_ON_TAPE |= {"event_counts", "event_times", "event_states"}
_STEPS = {"count", "step_times", "step_states"}
_EXPLICIT_OPTIONS = {"rtol", "atol", "max_step", "first_step"}
_ODEINT_TOLERANCE = 1.49012e-8


def merged(parts: Any) -> Any:
    half = parts.shape[-1] // 2
    return parts[..., :half] + 1j * parts[..., half:]


def split(z: Any) -> Any:
    return np.concatenate([z.real, z.imag], -1)


@dataclasses.dataclass(frozen=True)
class InitialValues(Method):
    """The operands are both ends, the start, and the times that are asked for.

    The functions are the rate, then the levels of any events, then any Jacobian. A complex state
    is given as its real and imaginary parts. `is_dense` says that the times come from dense output.
    """

    name: str
    method: str
    options: Mapping[str, Any]
    events: Sequence[Event] = ()
    is_complex: bool = False
    is_dense: bool = False
    is_stiff: bool = False  # whether LSODA's problem has turned out to be
    has_timed_switch: bool = False

    def _tolerances(self) -> tuple[Any, Any, float]:
        get = self.options.get
        if self.name == "odeint":
            return (
                get("rtol", _ODEINT_TOLERANCE),
                get("atol", _ODEINT_TOLERANCE),
                get("hmax") or np.inf,
            )
        return get("rtol", 1e-3), get("atol", 1e-6), get("max_step", np.inf)

    def tight(self) -> Settings:
        """For derivatives, and for values where the method is not SciPy's."""
        rtol, atol, max_step = self._tolerances()
        rtol = float(np.clip(np.min(rtol) / 10, 1e-13, 1e-6))
        atol = np.where(np.ravel(atol) > 0, np.ravel(atol), 1e-6 * rtol) / 10
        atol = np.tile(atol, 2) if self.is_complex and len(atol) > 1 else atol
        may_be_stiff = self.method == "LSODA" and not self.is_stiff
        method = "RK45" if may_be_stiff or self.method == "RK23" else self.method
        method = method if method in EXPLICIT else STIFF
        return Settings(method, may_be_stiff, rtol, tuple(atol.tolist()), float(max_step))

    def inexactness(self) -> float:
        rtol, atol, _ = self._tolerances()
        return float(np.clip(1000 * max(np.max(rtol), np.max(atol)), 1e-5, 0.1))

    def sturdier(self) -> "InitialValues | None":
        return dataclasses.replace(self, is_stiff=True) if self.tight().may_be_stiff else None

    def provides(self, field: str) -> bool:
        if self.is_complex or self.method not in EXPLICIT:
            # Only a march locates switches, and it does not look for events.
            may_miss_pulse = bool(self.events) and self.has_timed_switch
            return not (self.is_complex or may_miss_pulse) and field in _ON_TAPE
        rtol = self._tolerances()[0]
        is_usual = self.options.keys() <= _EXPLICIT_OPTIONS and np.ndim(rtol) == 0
        return is_usual and field in _ON_TAPE | _STEPS

    def on_tape(
        self, functions: Sequence[Function], fields: Fields, *operands: Value
    ) -> tuple[Value, Mapping[str, Value]]:
        is_marched = self.method not in EXPLICIT and not self.events
        way = self._marched if is_marched else self._integrated
        outcome, found = way(functions, fields, *operands)
        return both(ufuncs.equal(outcome, FINE), self._is_valid(*operands)), found

    def _marched(
        self, functions: Sequence[Function], fields: Fields, *operands: Value
    ) -> tuple[Value, Mapping[str, Value]]:
        (t0, t1, y0, times), rate, count = operands, functions[0], size_of(operands[3])
        stops = packed([times, t1] if count else [t1])
        end, states, _ = March(rate.graph, self.tight(), (), ()).through(t0, stops, y0, rate.data)
        found = {"end_time": t1, "end_state": end.y, "ended_by": NO_STEPS}
        states = part_along(states, -2, range(count))
        return end.outcome, {**found, "states": states, "reached": NO_STEPS + count}

    def _integrated(
        self, functions: Sequence[Function], fields: Fields, *operands: Value
    ) -> tuple[Value, Mapping[str, Value]]:
        (t0, t1, y0, times), settings, first_step = operands, self.tight(), None
        if self.method in EXPLICIT:
            rtol, atol, max_step = self._tolerances()
            tolerances = max(rtol, 100 * EPSILON), tuple(np.ravel(atol).tolist())
            settings = Settings(self.method, False, *tolerances, max_step)
            first_step = self.options.get("first_step")
        else:
            settings = settings._replace(
                max_step=settings.longest_step(functions[0].graph, t1 - t0)
            )
        levels = functions[1] if self.events else None
        solve = Integration(functions[0], settings, (t0, t1), fields, self.events, levels)
        return solve.run(y0, times, first_step, self.is_dense)

    def _is_valid(self, t0: Value, t1: Value, y0: Value, times: Value) -> Value:
        """Whether the arguments are ordinary. SciPy decides what becomes of any others."""
        span = ufuncs.absolute(t1 - t0)
        checks = [
            ufuncs.greater(span, self.options.get("first_step", 0)),
            all_of(ufuncs.isfinite(y0)),
        ]
        if size_of(times) and (self.name == "odeint" or not self.is_dense):
            points, count = packed([t0, times, t1]), size_of(times)
            gaps = part_along(points, -1, range(1, count + 2)) - part_along(
                points, -1, range(count + 1)
            )
            may_repeat = np.isin(np.arange(count + 1), [0, count]) | self.is_dense
            gaps = gaps * ufuncs.sign(t1 - t0)
            checks.append(
                all_of(where(may_repeat, ufuncs.greater_equal(gaps, 0), ufuncs.greater(gaps, 0)))
            )
        return both(*checks)

    def by_scipy(self, functions: Sequence[Any], *operands: Array) -> Found:
        t0, t1, y0, times = operands
        rate, *others = functions
        options = dict(self.options)
        if len(others) > bool(self.events):
            options["Dfun" if self.name == "odeint" else "jac"] = others[-1]
        if self.name == "odeint":
            states, info = integrate.odeint(
                rate, y0, times, tfirst=True, full_output=True, **options
            )
            if "successful" not in info["message"] and t0 != t1:
                raise SearchFailedError
            return {**info, "states": states}
        inner, outer = (split, merged) if self.is_complex else (np.asarray, np.asarray)
        options["events"] = [
            _event(others[0], inner, *pair) for pair in enumerate(self.events)
        ] or None
        options["dense_output"] = self.is_dense
        options["t_eval"] = times if len(times) and not self.is_dense else None
        fun = (lambda t, z: merged(rate(t, split(z)))) if self.is_complex else rate
        found = integrate.solve_ivp(fun, (t0, t1), outer(y0), self.method, **options)
        if not found.success:
            raise SearchFailedError
        states = inner(
            np.reshape(found.sol(times) if self.is_dense else found.y, (len(outer(y0)), -1)).T
        )
        steps = {"count": len(found.t), "step_times": found.t, "step_states": states}
        end = {"end_time": t1, "end_state": states[-1] if len(states) else y0, "ended_by": 0}
        events = self._events_in(found, len(y0), inner) if self.events else {}
        return {**found, **steps, **end, **events, "states": states, "reached": len(states)}

    def _events_in(self, found: Any, size: int, inner: Any) -> Found:
        counts = list(map(len, found.t_events))
        times, states = (
            np.zeros((max(counts), len(counts))),
            np.zeros((max(counts), len(counts), size)),
        )
        end: dict[str, Any] = {"ended_by": len(counts)}
        for i, count in enumerate(counts):
            if count:
                times[:count, i], states[:count, i] = found.t_events[i], inner(found.y_events[i])
            if count >= self.events[i].most and end["ended_by"] == len(counts):
                end = {
                    "ended_by": i,
                    "end_time": times[count - 1, i],
                    "end_state": states[count - 1, i],
                }
        rows = {"event_times": times.ravel(), "event_states": states.reshape(-1, size)}
        return {"event_counts": counts, **rows, **end}


def _event(levels: Any, inner: Any, i: int, event: Event) -> Any:
    def level(t: float, y: Array) -> Any:
        return levels(t, inner(y))[i]

    vars(level).update(
        terminal=0 if event.most == np.inf else event.most, direction=event.direction
    )
    return level
