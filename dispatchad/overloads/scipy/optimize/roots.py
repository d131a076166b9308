"""Root finders, differentiated at their solution by the implicit function theorem."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from dispatchad.ir import Shape, Value
from dispatchad.overloads.scipy.optimize import pathwise_roots
from dispatchad.overloads.scipy.optimize.root_methods import RootFinder
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import broadcast_to, raveled, reshape_to
from dispatchad.solvers.building import FLOAT, Function, composed, frozen, size_of
from dispatchad.solvers.calling import NotCompiledError, SolverCall, compiled_solver, real_scalar
from dispatchad.solvers.implicit import root_of
from dispatchad.solvers.pathwise.inner import Variable
from dispatchad.solvers.reports import Report
from dispatchad.tracking import replaces, strong_operand, wrap
from dispatchad.tracking.elementwise import as_number

_Way = Callable[[SolverCall], Any]
_SLOPES = ("fprime", "fprime2", "jac")
_CONVERGED = {"converged": True, "flag": "converged", "iterations": 0, "function_calls": 0}


def _root_finder(pathwise: _Way, *solvers: Any) -> Callable[[_Way], _Way]:
    def register(compiled: _Way) -> _Way:
        def stand_in(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
            return SolverCall(solver, args, kwargs).solved(compiled, pathwise)

        for solver in solvers:
            replaces(compiled_solver(solver))(functools.partial(stand_in, solver))
        return compiled

    return register


def _start(x: object) -> Value:
    value = strong_operand(x)
    if value.dtype.kind == "c" or not size_of(value):
        raise NotCompiledError("its start is complex or empty")
    return cast(value, FLOAT)


def _like_variable(staged: Function, shape: Shape, may_stretch: bool = False) -> Function:
    fits = size_of(staged.output) in (np.prod(shape), *[1] * may_stretch)
    if staged.output.dtype.kind == "c" or not fits:
        raise NotCompiledError("its function is complex, or does not have the size of its start")

    def build(f: Function, x: Value) -> Value:
        y = cast(f(x), FLOAT)
        return reshape_to(y, shape) if size_of(y) == size_of(x) else broadcast_to(y, shape)

    return composed(build, staged.variables, staged)


def _functions(call: SolverCall, variable: Variable) -> tuple[list[Function], list[str]]:
    """The function, then the user's own derivatives and their names. Those only steer."""
    given = [name for name in _SLOPES if call.get(name) not in (None, False)]
    is_joint = any(not callable(call[name]) for name in given)
    found = [call.staged([variable], call.first_of(0) if is_joint else None)]
    found[0] = _like_variable(found[0], variable.shape)
    if call.get("fprime2") is True:
        given = ["fprime", "fprime2"]
    for order, name in enumerate(given, 1):
        slope = call.staged([variable], call.first_of(order) if is_joint else call[name])
        is_matrix = call.name in ("fsolve", "root")
        found.append(slope if is_matrix else _like_variable(slope, variable.shape, True))
    return found, given


def _found(
    call: SolverCall,
    starts: dict[str, Value],
    is_python: bool = False,
    residual: Callable[[Function, Value], Value] | None = None,
    example: Mapping[str, Any] | None = None,
) -> tuple[Value, Function, dict[str, Any]]:
    """The root with its derivatives, the function, and the rest of the solver's report."""
    shape = next(iter(starts.values())).shape
    functions, slopes = _functions(call, Variable(shape, is_python=is_python))
    options = call.options(*starts, *_SLOPES, "bracket")
    options = {name: x for name, x in options.items() if x is not None}
    operands, f = [frozen(x) for x in starts.values()], functions[0]
    call.needs_compiling(any(x.primitive.graphs for x in f.graph.instructions))
    call.needs_tracking(functions, operands)
    method = RootFinder(call.name, options, list(starts), slopes, int(np.prod(shape)))
    report = Report(method, functions, operands, x=np.zeros(shape), **example or {})
    zeroed = f if residual is None else composed(residual, f.variables, f)
    x = root_of(zeroed, reshape_to(report.fields["x"], shape), pathwise_roots.accuracy_of(call))
    return x, f, report.entries("x")


def _results(root: Any, entries: dict[str, Any]) -> Any:
    results = optimize.RootResults(root, 0, 0, 0, "")
    results.update(entries, root=root)
    return results


@_root_finder(
    pathwise_roots.bracketed,
    *[getattr(optimize, name) for name in ("brentq", "brenth", "bisect", "ridder", "toms748")],
)
def bracketed(call: SolverCall) -> Any:
    ends = {name: real_scalar(call[name]) for name in "ab"}
    example = {**_CONVERGED, "method": call.name} if call.get("full_output") else {}
    x, _, entries = _found(call, ends, True, example=example)
    root = wrap(x) if call.name == "toms748" else as_number(wrap(x))
    return (root, _results(root, entries)) if call.get("full_output") else root


def _starts(call: SolverCall, names: Sequence[str]) -> dict[str, Value]:
    return {name: _start(call[name]) for name in names if call.get(name) is not None}


@_root_finder(pathwise_roots.newton, optimize.newton)
def newton(call: SolverCall) -> Any:
    starts = _starts(call, ["x0", "x1"])
    is_many = size_of(starts["x0"]) > 1
    if is_many and (call.get("full_output") or "x1" in starts):
        raise NotCompiledError("it has an array of starts, and `full_output` or `x1`")
    x, _, entries = _found(call, starts, example=_CONVERGED if call.get("full_output") else {})
    root = wrap(x)
    return (root, _results(root, entries)) if call.get("full_output") else root


@_root_finder(pathwise_roots.root_scalar, optimize.root_scalar)
def root_scalar(call: SolverCall) -> Any:
    ends = [] if call.get("bracket") is None else list(map(real_scalar, call["bracket"]))
    starts = dict(zip("ab", ends, strict=False)) | _starts(call, ["x0", "x1"])
    if not starts or any(x.shape for x in starts.values()):
        raise NotCompiledError("it has no start that is a number")
    x, _, entries = _found(call, starts, example=_CONVERGED)
    return _results(wrap(x), entries)


@_root_finder(pathwise_roots.fsolve, optimize.fsolve)
def fsolve(call: SolverCall) -> Any:
    example = {"nfev": 0, "message": "The solution converged."} if call.get("full_output") else {}
    x, f, entries = _found(call, {"x0": raveled(_start(call["x0"]))}, example=example)
    if not call.get("full_output"):
        return wrap(x)
    message = entries.pop("message")
    return wrap(x), {**entries, "fvec": wrap(f(x))}, 1, message


@_root_finder(pathwise_roots.root, optimize.root)
def root(call: SolverCall) -> Any:
    start, method = _start(call["x0"]), str(call.get("method") or "hybr").lower()
    start = raveled(start) if method in ("hybr", "lm") else start
    x, f, entries = _found(call, {"x0": start}, example={"success": True, "nfev": 0})
    value = f(x) if "fun" not in entries else reshape_to(f(x), entries["fun"].shape)
    status = {"status": 1} if method == "hybr" else {}
    return optimize.OptimizeResult(entries, x=wrap(x), fun=wrap(value), **status)


@_root_finder(pathwise_roots.fixed_point, optimize.fixed_point)
def fixed_point(call: SolverCall) -> Any:
    return wrap(_found(call, {"x0": _start(call["x0"])}, residual=lambda f, x: f(x) - x)[0])
