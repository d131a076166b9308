"""Root finders whose function is recorded path by path."""

from typing import Any

import numpy as np

from dispatchad.errors import StaleTapeError
from dispatchad.ir import current_recording
from dispatchad.rewriting import see
from dispatchad.solvers.calling import SolverCall
from dispatchad.solvers.pathwise.roots import Found, tracked_root
from dispatchad.tracking import plain
from dispatchad.tracking.elementwise import as_number

_TOLERANCES = ("xtol", "rtol", "tol")


def accuracy_of(call: SolverCall) -> float:
    """How near to a root its answer must be, relative to its size, to be differentiated."""
    tolerances = [call.get(name) or 0 for name in _TOLERANCES]
    tolerances += [v for k, v in (call.get("options") or {}).items() if "tol" in k and v]
    return float(max(1e-4, *(100 * np.max(plain(t)) for t in tolerances)))


def _solve(
    call: SolverCall, starts: list[str], shape: Any, read: Any, function: Any = None, **changes: Any
) -> tuple[Any, Any]:
    """The tracked root and the solver's report. `read` takes `(x, converged)` from a report."""
    starts = [name for name in starts if call.get(name) is not None]

    def search(residual: Any, values: list[Any]) -> Found:
        report = call.run(residual, **dict(zip(starts, values, strict=True)), **changes)
        x, converged = read(report)
        return Found(x, converged, report)

    function = function or call.function()
    x, report = tracked_root(
        call.name, function, shape, [call[n] for n in starts], search, accuracy_of(call)
    )
    _leave_state_at_root(
        function, as_number(x) if shape is float else np.reshape(x, shape).copy()[()]
    )
    return x, report


def _leave_state_at_root(function: Any, root: Any) -> None:
    """What the function stores for its caller must follow the root, not a trial value."""
    recording = current_recording()
    assert recording is not None
    refusal = recording.refusal
    try:
        function(root)
    except StaleTapeError:  # a work array of the solve, which raises again if it is read
        recording.refusal = refusal


def _first(function: Any) -> Any:
    return lambda x: function(x)[0]


def _read_pair(report: Any) -> tuple[Any, bool]:
    return report[0], report[1].converged


def _scalar_result(call: SolverCall, root: Any, report: Any) -> Any:
    report[1].root = root
    return (root, report[1]) if call.get("full_output") else root


def bracketed(call: SolverCall) -> Any:
    root, report = _solve(call, ["a", "b"], float, _read_pair, full_output=True)
    return _scalar_result(call, as_number(root) if type(report[0]) is float else root, report)


def newton(call: SolverCall) -> Any:
    slopes, shape = call.steering("fprime", "fprime2"), see(np.shape)(call["x0"])
    if see(np.size)(call["x0"]) == 1:
        found = _solve(call, ["x0", "x1"], shape, _read_pair, full_output=True, **slopes)
        return _scalar_result(call, *found)
    root, report = _solve(
        call, ["x0"], shape, lambda r: (r.root, r.converged.all()), full_output=True, **slopes
    )
    return report._replace(root=root) if call.get("full_output") else root


def root_scalar(call: SolverCall) -> Any:
    function, slopes = call.function(), call.steering("fprime", "fprime2")
    if any(call.get(name) is True for name in ("fprime", "fprime2")):
        for order, name in enumerate(("fprime", "fprime2")[: 1 + bool(call.get("fprime2"))], 1):
            slopes[name] = call.steering_part(order)
        function = _first(function)
    root, report = _solve(
        call, ["bracket", "x0", "x1"], (), lambda r: (r.root, r.converged), function, **slopes
    )
    report.root = root
    return report


def _flattened(function: Any) -> Any:
    return lambda x: see(np.asarray)(function(x)).reshape(-1)


def fsolve(call: SolverCall) -> Any:
    full, shape = call.get("full_output"), (see(np.size)(call["x0"]),)
    read = (lambda r: (r[0], r[2] == 1)) if full else (lambda x: (x, True))
    root, report = _solve(call, ["x0"], shape, read, **call.steering("fprime"))
    if not full:
        return root
    report[1]["fvec"] = _flattened(call.function())(root.copy())
    return (root, *report[1:])


def root(call: SolverCall) -> Any:
    function, changes = call.function(), call.steering("jac")
    if call.get("jac") and not callable(call["jac"]):
        function, changes = _first(function), {"jac": call.steering_part(1)}
    is_flat = str(call.get("method") or "hybr").lower() in ("hybr", "lm")
    shape = (see(np.size)(call["x0"]),) if is_flat else see(np.shape)(call["x0"])
    x, report = _solve(call, ["x0"], shape, lambda r: (r.x, r.success), function, **changes)
    report.x, report.fun = x, _flattened(function)(x.copy()).reshape(np.shape(report.fun))
    return report


def fixed_point(call: SolverCall) -> Any:
    function, shape = call.function(), see(np.shape)(call["x0"])

    def search(residual: Any, values: list[Any]) -> Found:
        x = call.run(lambda x: residual(x) + x, x0=values[0])
        return Found(x, True, x)

    return tracked_root(
        call.name, lambda x: function(x) - x, shape, [call["x0"]], search, accuracy_of(call)
    )[0]
