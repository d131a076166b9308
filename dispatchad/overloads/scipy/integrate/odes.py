"""Initial value problems: `solve_ivp` and `odeint`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate, optimize

from dispatchad.ir import INDEX, Value
from dispatchad.ir.primitive import Type
from dispatchad.overloads.scipy.integrate import pathwise_odes
from dispatchad.overloads.scipy.integrate.ode_methods import InitialValues
from dispatchad.overloads.scipy.integrate.trajectories import Trajectory
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, imag, real, where
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import broadcast_to, copy, raveled, reshape_to
from dispatchad.rewriting import see
from dispatchad.solvers.building import (
    FLOAT,
    SCALAR,
    Function,
    composed,
    packed,
    row,
    size_of,
)
from dispatchad.solvers.calling import NotCompiledError, SolverCall, compiled_solver, real_scalar
from dispatchad.solvers.compounds import Fields, Found, search
from dispatchad.solvers.ode.solving import Event
from dispatchad.solvers.ode.tableaus import EXPLICIT
from dispatchad.solvers.pathwise.inner import Variable
from dispatchad.solvers.reports import Report
from dispatchad.solvers.surfaces import Surfaces, UnobservableError
from dispatchad.tracking import plain, replaces, strong_operand, wrap
from dispatchad.tracking.conditions import is_speculating
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.unsized import transposed, unsized

_METHODS = (*EXPLICIT, "Radau", "BDF", "LSODA")
_COUNTS = ("nfev", "njev", "nlu")
_MESSAGES = (
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)
# The rows to make room for: at least, and in a staged loop, where there is no run to go by.
_STEPS, _EVENTS = (256, 2048), (16, 64)
_COMPLEX = np.dtype(complex)


def _as_complex(parts: Value) -> Value:
    half = parts.shape[-1] // 2
    return part_along(parts, -1, range(half)) + 1j * part_along(parts, -1, range(half, 2 * half))


class _Problem:
    """Stages the functions of one call, each as one of the time and a real vector."""

    def __init__(self, call: SolverCall, start: Value, is_time_first: bool = True) -> None:
        self._call, self._is_time_first = call, is_time_first
        self.is_complex, self._size = start.dtype.kind == "c", size_of(start)
        self.y0 = self._real(start)

    def _real(self, z: Value) -> Value:
        return packed([real(z), imag(z)] if self.is_complex else [z])

    def staged(
        self,
        function: Any = None,
        finish: Callable[[list[Value]], Value] = packed,
        is_column: bool = False,
    ) -> Function:
        shape = (self._size, 1) if is_column else (self._size,)
        state = Variable(shape, dtype=_COMPLEX if self.is_complex else FLOAT)
        order = slice(None, None, 1 if self._is_time_first else -1)
        staged = self._call.staged([Variable(), state][order], function)
        if staged.output.dtype.kind == "c" and not self.is_complex:
            raise NotCompiledError("its function is complex")

        def build(f: Function, t: Value, y: Value) -> Value:
            return finish(
                [f(*[t, reshape_to(_as_complex(y) if self.is_complex else y, shape)][order])]
            )

        return composed(build, [SCALAR, (self.y0.shape, FLOAT)], staged)

    def rate(self) -> Function:
        def finish(outputs: list[Value]) -> Value:
            (y,) = outputs
            is_column = bool(self._call.get("vectorized"))
            may_stretch = self._call.name == "solve_ivp" and size_of(y) == 1
            if (len(y.shape) > 1 and not is_column) or (
                size_of(y) != self._size and not may_stretch
            ):
                raise NotCompiledError("its function does not return a vector like the state")
            y = cast(y, _COMPLEX) if self.is_complex else y
            return self._real(broadcast_to(raveled(y), (self._size,)))

        return self.staged(None, finish, bool(self._call.get("vectorized")))

    def jacobian(self, name: str) -> list[Function]:
        """Only SciPy's own solver takes the user's Jacobian, and it can do without."""
        if callable(self._call.get(name)) and not (self.is_complex or is_speculating()):
            with contextlib.suppress(NotCompiledError):
                return [self.staged(self._call[name], lambda outputs: outputs[0])]
        return []

    def trajectory(
        self,
        method: InitialValues,
        functions: Sequence[Function],
        span: Sequence[Value],
        times: Value,
    ) -> Trajectory:
        self._call.needs_tracking(functions, [*span, self.y0, times])
        try:
            is_timed = bool(method.events and Surfaces(functions[0].graph, 1, False).count)
            method = dataclasses.replace(method, has_timed_switch=is_timed)
            return Trajectory(method, functions, span, self.y0)
        except UnobservableError:
            raise NotCompiledError("its function sorts, or has a `while` loop") from None

    def shown(self, states: Value) -> Value:
        return _as_complex(states) if self.is_complex else states


def _times(x: object) -> Value:
    value = strong_operand(see(np.asarray)(x))
    if value.ndim != 1 or value.dtype.kind == "c" or not size_of(value):
        raise NotCompiledError("its times are not a vector")
    return cast(value, FLOAT)


def _start(call: SolverCall, ndims: Sequence[int]) -> Value:
    start = strong_operand(see(np.asarray)(call["y0"]))
    if start.ndim not in ndims or not size_of(start):
        raise NotCompiledError("its start is not a vector")
    return start


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in options.items() if x is not None}


def _odeint(call: SolverCall) -> Any:
    problem, times = (
        _Problem(call, _start(call, (0, 1)), bool(call.get("tfirst"))),
        _times(call["t"]),
    )
    if problem.is_complex:
        raise NotCompiledError("its state is complex")
    functions, count = [problem.rate(), *problem.jacobian("Dfun")], size_of(times)
    options = _given(call.options("y0", "t", "Dfun", "tfirst", "full_output"))
    method = InitialValues("odeint", "LSODA", options, is_dense=True)
    path = problem.trajectory(method, functions, [row(times, 0), row(times, count - 1)], times)
    blank = np.broadcast_to(0.0, (count, size_of(problem.y0)))
    report = Report(
        method, functions, path.operands(times), states=blank, message="Integration successful."
    )
    states = wrap(path.at(times, report.fields["states"]))
    return (states, report.entries("states")) if call.get("full_output") else states


@replaces(compiled_solver(integrate.odeint))
def odeint(*args: Any, **kwargs: Any) -> Any:
    return SolverCall(integrate.odeint, args, kwargs).solved(_odeint, pathwise_odes.odeint)


class _OdeResult(optimize.OptimizeResult):  # type: ignore[misc]
    """The message follows from the status, which a replay is held to if the message is read."""

    def __getitem__(self, name: str) -> Any:
        return _MESSAGES[bool(self["status"])] if name == "message" else super().__getitem__(name)


@compiled_solver
class _DenseOutput:
    """Stands for an `OdeSolution`. Each call solves the problem again, for its own times."""

    def __init__(self, problem: _Problem, path: Trajectory, end: Value, steps: Any) -> None:
        self._problem, self._path, self._steps = problem, path, steps
        self.t_min, self.t_max = (wrap(f(path.t0, end)) for f in (ufuncs.minimum, ufuncs.maximum))
        self.ascending = wrap(ufuncs.greater_equal(end, path.t0))

    @property
    def ts(self) -> Any:
        return self._steps()

    @property
    def n_segments(self) -> int:
        return len(self.ts) - 1

    def __call__(self, t: Any) -> Any:
        times = cast(strong_operand(see(np.asarray)(t)), FLOAT)
        if times.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        states = wrap(self._problem.shown(self._path.between_steps(raveled(times))))
        return states.T if times.ndim else states[0]


def _events(call: SolverCall) -> tuple[list[Any], list[Event]]:
    given = call.get("events")
    functions = [] if given is None else [given] if callable(given) else list(given)
    events = []
    for function in functions:
        most, direction = (
            plain(see(getattr)(function, k, 0)) or 0 for k in ("terminal", "direction")
        )
        if most != int(most) or most < 0:
            raise NotCompiledError("an event's `terminal` is not a count")
        events.append(Event(int(most) or np.inf, float(direction)))
    return functions, events


def _levels(problem: _Problem, functions: list[Any]) -> list[Function]:
    staged = [problem.staged(function) for function in functions]
    if any(size_of(one.output) != 1 for one in staged):
        raise NotCompiledError("an event is not a number")

    def build(*given: Any) -> Value:
        return packed([level(*given[-2:]) for level in given[:-2]])

    return [composed(build, staged[0].variables, *staged)] if staged else []


def _room(limits: tuple[int, int], needed: int | None) -> int:
    return limits[1] if needed is None else max(limits[0], 1 << (2 * needed).bit_length())


def _fields(path: Trajectory, times: int, found: Found | None) -> Fields:
    size, events = size_of(path.y0), len(path.method.events)
    fields: dict[str, Type] = dict.fromkeys([*_COUNTS, "ended_by"], ((), INDEX))
    fields |= {"end_time": SCALAR, "end_state": ((size,), FLOAT)}
    if times:
        fields |= {"reached": ((), INDEX), "states": ((times, size), FLOAT)}
    else:
        room = _room(_STEPS, None if found is None else found["count"])
        fields |= {
            "count": ((), INDEX),
            "step_times": ((room,), FLOAT),
            "step_states": ((room, size), FLOAT),
        }
    if events:
        room = events * _room(_EVENTS, None if found is None else max(found["event_counts"]))
        fields |= {"event_times": ((room,), FLOAT), "event_states": ((room, size), FLOAT)}
        fields["event_counts"] = ((events,), INDEX)
    return fields


def _solved(path: Trajectory, times: Value) -> dict[str, Any]:
    fields = functools.partial(_fields, path, size_of(times))
    return search(path.method, path.functions, path.operands(times), fields)


def _at_steps(
    problem: _Problem, path: Trajectory, fields: dict[str, Any], end: Sequence[Value]
) -> Any:
    times, states = path.steps(fields, end)
    rows = unsized(fields["count"], problem.shown(states), problem.shown(end[1]))
    return unsized(fields["count"], times, end[0]), transposed(rows)


def _at_times(problem: _Problem, path: Trajectory, fields: dict[str, Any], times: Value) -> Any:
    if not any(np.isfinite(event.most) for event in path.method.events):
        return wrap(copy(times, order="C")), wrap(problem.shown(path.at(times, fields["states"]))).T
    is_reached = ufuncs.less(np.arange(size_of(times)), fields["reached"])
    states = problem.shown(path.at(where(is_reached, times, fields["end_time"]), fields["states"]))
    return unsized(fields["reached"], times), transposed(unsized(fields["reached"], states))


def _method_name(call: SolverCall) -> str:
    method = call.get("method") or "RK45"
    names = [name for name in _METHODS if method in (name, getattr(integrate, name))]
    if not names:
        raise NotCompiledError("its method is not one of SciPy's")
    return names[0]


def _solve_ivp(call: SolverCall) -> Any:
    problem, span = _Problem(call, _start(call, (1,))), list(map(real_scalar, call["t_span"]))
    times = np.zeros(0) if call.get("t_eval") is None else _times(call["t_eval"])
    if len(span) != 2:
        raise NotCompiledError("its span is not a pair")
    event_functions, events = _events(call)
    functions = [problem.rate(), *_levels(problem, event_functions), *problem.jacobian("jac")]
    own = ["t_span", "y0", "method", "t_eval", "dense_output", "events", "vectorized"]
    is_steering = callable(call.get("jac")) or status(call.get("jac")) > CONSTANT
    options = _given(call.options(*own, *["jac"] * is_steering))
    method = InitialValues("solve_ivp", _method_name(call), options, events, problem.is_complex)
    path = problem.trajectory(method, functions, span, times)
    fields = _solved(path, times)
    end = path.end(fields)
    t, y = (
        _at_times(problem, path, fields, times)
        if size_of(times)
        else _at_steps(problem, path, fields, end)
    )
    result = _OdeResult(t=t, y=y, sol=None, t_events=None, y_events=None, status=0, success=True)
    result.update({name: as_number(wrap(fields[name])) for name in _COUNTS}, message=_MESSAGES[0])
    if call.get("events") is not None:
        result.update(_at_events(problem, path, fields, end))
    if call.get("dense_output"):
        steps = lambda: _at_steps(problem, path, _solved(path, np.zeros(0)), end)[0]  # noqa: E731
        result.sol = _DenseOutput(problem, path, end[0], steps)
    return result


def _at_events(
    problem: _Problem, path: Trajectory, fields: dict[str, Any], end: Sequence[Value]
) -> Any:
    found: dict[str, Any] = {"t_events": [], "y_events": []}
    for i, event in enumerate(path.method.events):
        (times, states), count = path.event(fields, i, end), row(fields["event_counts"], i)
        found["t_events"].append(unsized(count, times))
        found["y_events"].append(unsized(count, problem.shown(states)))
        if np.isfinite(event.most):
            has_ended = ufuncs.less(fields["ended_by"], len(path.method.events))
            found["status"] = as_number(wrap(cast(has_ended, INDEX)))
    return found


@replaces(compiled_solver(integrate.solve_ivp))
def solve_ivp(*args: Any, **kwargs: Any) -> Any:
    call = SolverCall(integrate.solve_ivp, args, kwargs)
    return call.solved(_solve_ivp, pathwise_odes.solve_ivp)
