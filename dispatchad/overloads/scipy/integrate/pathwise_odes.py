"""Initial value problems whose right-hand side is recorded path by path."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate, sparse

from dispatchad.ir import Array, Value
from dispatchad.ir.instruction import concrete
from dispatchad.overloads.scipy.integrate.ode_methods import merged, split
from dispatchad.primitives.layout import reshape_to
from dispatchad.rewriting import see
from dispatchad.solvers.building import packed
from dispatchad.solvers.calling import SolverCall, with_args
from dispatchad.solvers.pathwise.inner import (
    Field,
    InnerFunction,
    Variable,
)
from dispatchad.solvers.pathwise.problems import Flow
from dispatchad.solvers.pathwise.roots import Found, tracked_root
from dispatchad.solvers.pathwise.switches import Watched
from dispatchad.tracking import plain, strong_operand, wrap
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.exits import ACTIVE, no_rule, status

# LSODA estimates a dense Jacobian, which is too slow for more states than this.
_LARGEST_DENSE = 400


def _numbers(x: Any) -> Any:
    return np.array(concrete(strong_operand(x)), float)[()]


def _vector(x: Any) -> Value:
    return packed([strong_operand(x)])


def _in_time(evaluate: Any) -> Any:
    return lambda t, y: evaluate(np.concatenate(([t], y)))


def _on_real_parts(function: Any) -> Any:
    return lambda t, y: split(see(np.asarray)(function(t, merged(y)), complex).reshape(-1))


class _Sensitivities:
    """Integrates a state with its derivatives, more tightly than the state alone was."""

    def __init__(self, field: Field, method: Any, rtol: Any, atol: Any, max_step: Any) -> None:
        self.field, self.size = field, field.base_size - 1
        self.method = method if isinstance(method, str) else method.__name__
        self.rtol = float(np.clip(np.min(rtol) / 10, 1e-13, 1e-6))
        self.atol = np.where(np.asarray(atol) > 0, atol, 1e-6 * self.rtol) / 10
        self.max_step = max_step

    def __call__(self, evaluate: Any, t0: Any, times: Any, start: Any, data: Sequence[Any]) -> Any:
        states = np.tile(start, (len(times), 1))
        for direction in (1, -1):
            ahead = direction * (times - t0) > 0
            if ahead.any():
                stops, order = np.unique(direction * times[ahead], return_inverse=True)
                found = self._integrate(evaluate, t0, direction * stops, start, data)
                states[ahead] = found[order]
        return states

    def _integrate(self, evaluate: Any, t0: Any, stops: Any, start: Any, data: Any) -> Any:
        copies = len(start) // self.size
        method = "BDF" if self.method == "LSODA" and len(start) > _LARGEST_DENSE else self.method
        options = {}
        if method in ("BDF", "Radau"):
            options["jac"] = functools.partial(self._iteration_matrix, copies, data)
        # A derivative in a large parameter is small, and needs as many digits all the same.
        atol = np.tile(np.resize(self.atol, self.size), copies)
        atol[self.size :] /= np.clip(np.abs(data[0]).max(initial=1), 1, 1e8)
        result = integrate.solve_ivp(
            _in_time(evaluate),
            (t0, stops[-1]),
            start,
            method,
            stops,
            rtol=self.rtol,
            atol=atol,
            max_step=self.max_step,
            **options,
        )
        states = np.full((len(stops), len(start)), np.nan)
        states[: len(result.t)] = np.reshape(result.y, (len(start), -1)).T
        return states

    def _iteration_matrix(self, copies: int, data: Any, t: float, state: Any) -> Any:
        """The Jacobian's diagonal blocks, which are all alike and enough for Newton's method."""
        u = np.concatenate(([t], state[: self.size]))
        block = self.field.in_variables(u, *data).reshape(-1, self.size)[1:].T
        return sparse.kron(sparse.identity(copies), np.nan_to_num(block), "csc")


class _Trajectory:
    """One solve on plain numbers, from which states at any times can be put on the tape."""

    def __init__(
        self, name: str, function: Any, t0: Any, y0: Any, times_move: bool, **options: Any
    ) -> None:
        self.is_complex = strong_operand(y0).dtype.kind == "c"
        if self.is_complex:
            function, y0 = _on_real_parts(function), split(see(np.asarray)(y0))
        self.t0, self.y0 = reshape_to(_vector(t0), ()), _vector(y0)
        self.size = self.y0.shape[0]
        time = Variable(active=times_move, is_state=False)
        self.inner = InnerFunction(name, function, [time, Variable((self.size,))])
        self.field = Field(self.inner, 1 + self.size)
        self.refiner = _Sensitivities(self.field, **options)

    def solve(self, data: list[Value], run: Callable[[Any], Any]) -> Any:
        self.data = data
        watched = Watched(self.field, [concrete(x) for x in data])
        watched(np.append(concrete(self.t0), concrete(self.y0)))
        calls: list[tuple[Array, Array]] = []

        def noted(u: Array) -> Array:
            calls.append((u, watched(u)))
            del calls[2:-1]
            return calls[-1][1].copy()

        report = run(_in_time(noted))
        if calls:  # the last, the first ones, and the last again, which the solve leaves behind
            self.inner.insist_on_no_memory(*zip(calls[-1], *calls, strict=True))
        self.smoothness = watched.smoothness()
        if watched.crossings:
            use_once()
        return report

    def real_parts(self, states: Any) -> Any:
        return split(states) if self.is_complex else states

    def states(self, times: Any, known: Any, solver: Any) -> Any:
        """The states at `times`, one in each row, whose values are `known`."""
        flow = Flow(self.field, self.size, solver, self.refiner)
        flow.smoothness = self.smoothness
        operands = (self.t0, _vector(times), self.y0, *self.data)
        states = wrap(flow.record(self.real_parts(known), *operands))
        return merged(states) if self.is_complex else states


def odeint(call: SolverCall) -> Any:
    function = call.function()
    in_time = function if call.get("tfirst") else lambda t, y: function(y, t)
    if strong_operand(call["y0"]).dtype.kind == "c":
        raise no_rule("odeint with a complex state")
    times, steering = see(np.asarray)(call["t"]), call.steering("Dfun")
    trajectory = _Trajectory(
        "odeint",
        in_time,
        times[0],
        call["y0"],
        status(times) is ACTIVE,
        method="LSODA",
        rtol=1.49e-8 if call.get("rtol") is None else _numbers(call["rtol"]),
        atol=1.49e-8 if call.get("atol") is None else _numbers(call["atol"]),
        max_step=_numbers(call.get("hmax") or np.inf),
    )

    def run(rate: Any, times: Any, y0: Any) -> Any:
        oriented = rate if call.get("tfirst") else lambda y, t: rate(t, y)
        return call.run(oriented, y0=y0.copy(), t=times, **steering)

    def again(evaluate: Any, t0: Any, times: Any, y0: Any, data: Any) -> Any:
        return run(_in_time(evaluate), times, y0)

    def attempt(data: list[Value]) -> Any:
        y0 = concrete(trajectory.y0)
        report = trajectory.solve(data, lambda rate: run(rate, _numbers(times), y0))
        if not call.get("full_output"):
            return trajectory.states(times, report, again)
        use_once()
        return trajectory.states(times, report[0], again), report[1]

    with trajectory.inner.recording():
        return trajectory.inner.settled(attempt)


class _DenseOutput:
    """Stands for an `OdeSolution`."""

    def __init__(self, trajectory: _Trajectory, solution: Any) -> None:
        self._trajectory, self._solution = trajectory, solution

    def __getattr__(self, name: str) -> Any:
        if name in ("t_min", "t_max", "ts", "n_segments", "ascending"):
            return getattr(self._solution, name)
        raise AttributeError(name)

    def _interpolate(self, evaluate: Any, t0: Any, times: Any, y0: Any, data: Any) -> Any:
        return self._trajectory.real_parts(self._solution(times).T)

    def __call__(self, t: Any) -> Any:
        known = self._solution(np.ravel(_numbers(t))).T
        states = self._trajectory.states(t, known, self._interpolate)
        return states.T if np.ndim(t) else states[0]


def _event_time(event: Any, dense: _DenseOutput, time: float) -> Any:
    found = Found(time, True, None)
    root, _ = tracked_root(
        "an event", lambda t: event(t, dense(t)), (), [time], lambda *_: found, 1
    )
    return root


def _track_events(call: SolverCall, result: Any, dense: _DenseOutput) -> Any:
    """Give the events their derivatives, and return the time of the one that ended the solve."""
    events = [call["events"]] if callable(call["events"]) else call["events"]
    end = None
    for i, event in enumerate(events):
        times = [_event_time(with_args(event, call.args), dense, t) for t in result.t_events[i]]
        if times:
            if getattr(event, "terminal", False) and result.t_events[i][-1] == dense.ts[-1]:
                end = times[-1]
            result.t_events[i] = see(np.array)(times)
            result.y_events[i] = dense(result.t_events[i]).T
    return end


def _on_complex_state(rate: Any) -> Any:
    return lambda t, z: merged(rate(t, split(z)))


def _as_columns(function: Any) -> Any:
    return lambda t, y: function(t, y[:, None])


def _tracked_times(call: SolverCall, result: Any, last_event: Any) -> Any:
    """The times of the result. Those that the solver chose count as constants."""
    if call.get("t_eval") is not None:
        return see(np.array)(call["t_eval"], float)[: len(result.t)]
    if len(result.t) < 2:
        return result.t
    start, end = call["t_span"]
    if result.status != 0:
        end = result.t[-1] if last_event is None else last_event
    return see(np.array)([start, *result.t[1:-1], end], float)


def solve_ivp(call: SolverCall) -> Any:
    (t0, t1), t_eval, function = call["t_span"], call.get("t_eval"), call.function()
    has_events = bool(call.get("events"))
    is_dense = bool(call.get("dense_output")) or has_events
    if strong_operand(call["y0"]).ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    trajectory = _Trajectory(
        "solve_ivp",
        _as_columns(function) if call.get("vectorized") else function,
        t0,
        call["y0"],
        is_dense or status((t0, t1, t_eval)) is ACTIVE,
        method=call.get("method") or "RK45",
        rtol=_numbers(call.given.get("rtol", 1e-3)),
        atol=_numbers(call.given.get("atol", 1e-6)),
        max_step=_numbers(call.given.get("max_step", np.inf)),
    )
    changes = {"vectorized": False, "dense_output": is_dense, **call.steering("jac")}
    if has_events:
        changes["events"] = call.events()

    def run(rate: Any, t0: Any, t1: Any, y0: Any, t_eval: Any) -> Any:
        if trajectory.is_complex:
            rate, y0 = _on_complex_state(rate), merged(y0)
        return call.run(rate, t_span=(t0, t1), y0=y0.copy(), t_eval=t_eval, **changes)

    # The end of the span steers the steps, so a replay must have the same one.
    end = _numbers(t1)
    if status(t1) is ACTIVE or t_eval is None or is_dense:
        use_once()
    else:
        end = _numbers(plain(t1))

    def again(evaluate: Any, t0: Any, times: Any, y0: Any, data: Any) -> Any:
        result = run(_in_time(evaluate), t0, end, y0, times)
        return trajectory.real_parts(result.y.T) if result.success else None

    def attempt(data: list[Value]) -> Any:
        span = (_numbers(t0), end, concrete(trajectory.y0))
        stops = None if t_eval is None else _numbers(t_eval)
        result = trajectory.solve(data, lambda rate: run(rate, *span, stops))
        if not result.success:
            use_once()
        dense = _DenseOutput(trajectory, result.sol)
        last = _track_events(call, result, dense) if has_events else None
        result.t = _tracked_times(call, result, last)
        if len(result.t):
            result.y = trajectory.states(result.t, result.y.T, again).T
        result.sol = dense if call.get("dense_output") else None
        return result

    with trajectory.inner.recording():
        return trajectory.inner.settled(attempt)
