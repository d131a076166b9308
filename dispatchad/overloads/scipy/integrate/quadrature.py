"""Integrals of functions, differentiated under the integral sign and in their limits."""

import contextlib
import functools
from typing import Any

import numpy as np
from scipy import integrate, special

from dispatchad.ir import Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives.arithmetic import cast, stop_gradient
from dispatchad.primitives.layout import reshape_to
from dispatchad.rewriting import see
from dispatchad.solvers.calling import SolverCall, with_args
from dispatchad.solvers.pathwise.formulas import FLOAT, piece
from dispatchad.solvers.pathwise.inner import (
    Field,
    InnerFunction,
    TrackedValuesReachedError,
    Variable,
)
from dispatchad.solvers.pathwise.problems import Integral
from dispatchad.solvers.pathwise.switches import Watched
from dispatchad.tracking import plain, replaces, strong_operand, wrap
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import ACTIVE, map_tracked, no_rule, status

_DEFAULT_TOLERANCE = 1.49e-8


def _refine(call: SolverCall, function: Any, a: Any, b: Any, size: int) -> Any:
    """Integrate each derivative by itself, so that a small one is as accurate as a large one."""
    options = {k: call[k] for k in ("points", "weight", "wvar") if call.get(k) is not None}
    for name in ("epsabs", "epsrel"):
        options[name] = min(call.given.get(name, 1), _DEFAULT_TOLERANCE)
    options["epsrel"] = max(options["epsrel"], 1e-13)
    options["limit"] = max(int(call.get("limit") or 0), 200)
    at = functools.cache(lambda x: function(np.array([x], float)))
    integrals = []
    for i in range(size):
        value, error, _, *trouble = integrate.quad(
            lambda x, i=i: at(x)[i], a, b, full_output=1, **options
        )
        diverges = trouble and (error > 1e-4 * abs(value) + 1e-6 or "divergent," in trouble[0])
        integrals.append(np.nan if diverges else value)
    return integrals


def _integral(call: SolverCall, function: Any) -> tuple[Any, Any, Any]:
    """The tracked value and error estimate, and the rest of what the solver returns."""
    limits = [reshape_to(cast(strong_operand(call[name]), FLOAT), ()) for name in "ab"]
    limits_move = status((call["a"], call["b"])) is ACTIVE
    if limits_move and call.get("weight"):
        raise no_rule("quad with a weight function and tracked limits")
    if status(call.get("points")) is ACTIVE:
        use_once()
        call.given["points"] = map_tracked(lambda x: np.array(x.peek())[()], call["points"])
    inner = InnerFunction(call.name, function, [Variable((), limits_move, False, True)])
    field = Field(inner, 1)

    def run(evaluate: Any, a: Any, b: Any) -> Any:
        def integrand(x: float) -> Any:
            y = evaluate(np.array([x], float))
            return y.reshape(inner.output_shape if y.size > 1 else ())[()]

        return call.run(integrand, a=float(a), b=float(b))

    def attempt(data: list[Value]) -> tuple[Any, Any, Any]:
        watched = Watched(field, [concrete(x) for x in data])
        value, error, *rest = run(watched, *map(concrete, limits))
        if not inner.paths:  # an empty interval
            watched(np.array([concrete(limits[0])]))
        size = int(np.prod(inner.output_shape))
        shape = inner.output_shape if call.name == "quad_vec" else ()
        problem = Integral(
            field,
            size,
            lambda evaluate, a, b, _: np.append(*run(evaluate, a, b)[:2]),
            functools.partial(_refine, call),
        )
        problem.extra, problem.smoothness = 1, watched.smoothness()
        if rest or watched.crossings:
            use_once()
        y = problem.record(np.append(np.broadcast_to(value, shape), error), *limits, *data)
        return wrap(piece(y, 0, shape)), as_number(wrap(stop_gradient(piece(y, size, ())))), rest

    with inner.recording():
        return inner.settled(attempt)


@replaces(integrate.quad)
def quad(*args: Any, **kwargs: Any) -> Any:
    call = SolverCall(integrate.quad, args, kwargs)
    with contextlib.suppress(TrackedValuesReachedError):
        return call.untracked()
    function = call.function()
    if not call.given.pop("complex_func", False):
        value, error, rest = _integral(call, function)
        return (as_number(value), error, *rest)
    if call.get("full_output"):
        raise no_rule("quad with both complex_func and full_output")
    real = _integral(call, lambda x: np.real(function(x)))
    imaginary = _integral(call, lambda x: np.imag(function(x)))
    return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]


@replaces(integrate.quad_vec)
def quad_vec(*args: Any, **kwargs: Any) -> Any:
    call = SolverCall(integrate.quad_vec, args, kwargs)
    with contextlib.suppress(TrackedValuesReachedError):
        return call.untracked()
    value, error, rest = _integral(call, call.function())
    return (value, error, *rest)


def _limit(limit: Any, *outer: Any) -> Any:
    return see(limit)(*outer) if callable(limit) else limit


@replaces(integrate.dblquad)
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
    def across(x: Any) -> Any:
        limits = _limit(gfun, x), _limit(hfun, x)
        return quad(func, *limits, args=(x, *args), epsabs=epsabs, epsrel=epsrel)[0]

    return quad(across, a, b, epsabs=epsabs, epsrel=epsrel)


@replaces(integrate.tplquad)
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
    def across(y: Any, x: Any) -> Any:
        limits = _limit(qfun, x, y), _limit(rfun, x, y)
        return quad(func, *limits, args=(y, x, *args), epsabs=epsabs, epsrel=epsrel)[0]

    return dblquad(across, a, b, gfun, hfun, (), epsabs, epsrel)


@replaces(integrate.fixed_quad)
def fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    nodes, weights = special.roots_legendre(plain(n))
    if np.isinf(a) or np.isinf(b):
        raise ValueError("Gaussian quadrature is only available for finite limits.")
    values = with_args(func, tuple(args))((b - a) * (nodes + 1) / 2.0 + a)
    return (b - a) / 2.0 * np.sum(weights * see(np.asarray)(values), axis=-1), None
