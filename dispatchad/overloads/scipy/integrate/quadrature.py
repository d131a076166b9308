"""Integrals of functions, differentiated under the integral sign and in their limits."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import integrate, special

from dispatchad.ir import Array, Instruction, Value
from dispatchad.ir.instruction import is_active
from dispatchad.overloads.scipy.integrate import pathwise_quadrature
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import imag, real
from dispatchad.primitives.layout import reshape_to
from dispatchad.rewriting import see
from dispatchad.solvers.building import (
    SCALAR,
    Function,
    composed,
    norm,
    packed,
    size_of,
)
from dispatchad.solvers.calling import (
    NotCompiledError,
    SolverCall,
    compiled_solver,
    glue,
    real_scalar,
    with_args,
)
from dispatchad.solvers.compounds import Fields, Found, Method, SearchFailedError
from dispatchad.solvers.integrals import integral_of
from dispatchad.solvers.pathwise.inner import Variable
from dispatchad.solvers.quadrature import Estimate, Interval, Quadrature
from dispatchad.solvers.reports import Report
from dispatchad.solvers.surfaces import Surfaces, UnobservableError
from dispatchad.tracking import plain, replaces, strong_operand, wrap
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import ACTIVE, CONSTANT, status

_DEFAULT_TOLERANCE = 1.49e-8
_DEFAULTS = {
    "quad": {"epsabs": _DEFAULT_TOLERANCE, "epsrel": _DEFAULT_TOLERANCE, "limit": 50},
    "quad_vec": {"epsabs": 1e-200, "epsrel": 1e-8, "limit": 1000},
}


@dataclasses.dataclass(frozen=True)
class _Quad(Method):
    name: str
    options: Mapping[str, Any]
    infinite: tuple[int, int]
    has_points: bool  # as a further operand

    def by_scipy(self, functions: Sequence[Any], *operands: Array) -> Found:
        (f,), limits = functions, map(float, operands[:2])
        options = {**self.options, **dict(zip(["points"], operands[2:], strict=False))}
        if self.name == "quad_vec":
            value, error, report = integrate.quad_vec(f, *limits, full_output=True, **options)
            info, trouble = dict[str, Any](), not report.success
        else:
            value, error, info, *trouble = integrate.quad(
                lambda x: f(x)[0], *limits, full_output=1, **options
            )
        if trouble:
            raise SearchFailedError
        return {"value": np.ravel(value), "error": error, **info}

    def provides(self, field: str) -> bool:
        is_usual = self.options.keys() <= _DEFAULTS[self.name].keys() and not self.has_points
        return is_usual and field in ("succeeded", "value")

    def on_tape(
        self, functions: Sequence[Function], fields: Fields, *operands: Value
    ) -> tuple[Value, Mapping[str, Value]]:
        (f,), options = functions, {**_DEFAULTS[self.name], **self.options}
        size = size_of(f.output)

        def allowed(found: Estimate) -> Value:
            length = norm(found.value) if size > 1 else ufuncs.absolute(found.value)
            return ufuncs.maximum(options["epsrel"] * length, options["epsabs"]) / math.sqrt(size)

        interval = Interval(operands[0], operands[1], self.infinite)
        succeeded, sums = Quadrature(f, size, interval, allowed).run(int(options["limit"]))
        return succeeded, {"value": sums.value}


def _infinite_sign(limit: Value) -> int:
    return 0 if type(limit) is Instruction or np.isfinite(limit) else int(np.sign(limit))


def _is_slow_pathwise(call: SolverCall, integrand: Function) -> bool:
    try:
        surfaces = Surfaces(integrand.graph, 1, with_kinks=True)
    except UnobservableError:
        raise NotCompiledError("its integrand sorts, or has a `while` loop") from None
    moved = [i for i, x in enumerate(integrand.data, 1) if is_active(x)]
    if call.get("weight") and (
        surfaces.move_with(moved) or status((call["a"], call["b"])) is ACTIVE
    ):
        raise NotCompiledError("it has a `weight`, and a limit or a switch that moves")
    return surfaces.count > 0 or any(x.primitive.graphs for x in integrand.graph.instructions)


def _integral(call: SolverCall, integrand: Function) -> tuple[Any, dict[str, Any]]:
    """The value as a vector, and the rest of what the solver tells."""
    limits, has_points = (
        [real_scalar(call[name]) for name in "ab"],
        status(call.get("points")) > CONSTANT,
    )
    first, second = map(_infinite_sign, limits)
    if first and first == second:
        raise NotCompiledError("its interval is empty")
    options = call.options("a", "b", "full_output", "complex_func", *["points"] * has_points)
    options = {name: x for name, x in options.items() if x is not None}
    method = _Quad(call.name, options, (first, second), has_points)
    operands = [*limits, *([strong_operand(call["points"])] if has_points else [])]
    call.needs_compiling(_is_slow_pathwise(call, integrand))
    call.needs_tracking([integrand], operands)
    report = Report(
        method, [integrand], operands, value=np.zeros(integrand.output.shape), error=0.0
    )
    interval = Interval(limits[0], limits[1], method.infinite)
    value = integral_of(integrand, report.fields["value"], interval, method.options)
    return value, report.entries("value")


def _parts(call: SolverCall, *parts: Any) -> tuple[list[Function], tuple[int, ...]]:
    """Some parts of the integrand, as functions that give vectors, and its shape."""
    staged = call.staged([Variable(is_python=True)])
    if staged.output.dtype.kind == "c" and len(parts) == 1:
        raise NotCompiledError("its integrand is complex")
    found = [composed(lambda f, x, p=p: packed([p(f(x))]), [SCALAR], staged) for p in parts]
    return found, staged.output.shape


def _quad(call: SolverCall) -> Any:
    is_complex = bool(call.get("complex_func"))
    parts, shape = _parts(call, *((real, imag) if is_complex else (real,)))
    if np.prod(shape) != 1 or (is_complex and call.get("full_output")):
        raise NotCompiledError("of what its integrand returns")
    values, infos = zip(*[_integral(call, part) for part in parts], strict=True)
    numbers, errors = (
        [as_number(wrap(reshape_to(x, ()))) for x in values],
        [x.pop("error") for x in infos],
    )
    if is_complex:
        return numbers[0] + 1j * numbers[1], errors[0] + 1j * errors[1]
    return (numbers[0], errors[0], *infos[: bool(call.get("full_output"))])


def _quad_vec(call: SolverCall) -> Any:
    if call.get("full_output") or "workers" in call.given:
        raise NotCompiledError("it is given `full_output` or `workers`")
    (integrand,), shape = _parts(call, real)
    value, info = _integral(call, integrand)
    return wrap(reshape_to(value, shape)), info["error"]


@replaces(compiled_solver(integrate.quad))
def quad(*args: Any, **kwargs: Any) -> Any:
    return SolverCall(integrate.quad, args, kwargs).solved(_quad, pathwise_quadrature.quad)


@replaces(compiled_solver(integrate.quad_vec))
def quad_vec(*args: Any, **kwargs: Any) -> Any:
    call = SolverCall(integrate.quad_vec, args, kwargs)
    return call.solved(_quad_vec, pathwise_quadrature.quad_vec)


def _limit(limit: Any, *outer: Any) -> Any:
    return see(limit)(*outer) if callable(limit) else limit


@replaces(compiled_solver(integrate.dblquad))
def dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = _DEFAULT_TOLERANCE,
    epsrel: float = _DEFAULT_TOLERANCE,
) -> Any:
    @glue
    def across(x: Any) -> Any:
        limits = _limit(gfun, x), _limit(hfun, x)
        return see(integrate.quad)(func, *limits, args=(x, *args), epsabs=epsabs, epsrel=epsrel)[0]

    return quad(across, a, b, epsabs=epsabs, epsrel=epsrel)


@replaces(compiled_solver(integrate.tplquad))
def tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    epsabs: float = _DEFAULT_TOLERANCE,
    epsrel: float = _DEFAULT_TOLERANCE,
) -> Any:
    @glue
    def across(y: Any, x: Any) -> Any:
        limits = _limit(qfun, x, y), _limit(rfun, x, y)
        value, _ = see(integrate.quad)(
            func, *limits, args=(y, x, *args), epsabs=epsabs, epsrel=epsrel
        )
        return value

    return dblquad(across, a, b, gfun, hfun, (), epsabs, epsrel)


@replaces(integrate.fixed_quad)
def fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    nodes, weights = special.roots_legendre(plain(n))
    if np.isinf(a) or np.isinf(b):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    values = with_args(func, tuple(args))((b - a) * (nodes + 1) / 2.0 + a)
    return (b - a) / 2.0 * np.sum(weights * see(np.asarray)(values), axis=-1), None
