"""Integrals whose integrand is recorded path by path."""

import functools
from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives.arithmetic import cast, stop_gradient
from dispatchad.primitives.layout import reshape_to
from dispatchad.solvers.building import FLOAT, piece
from dispatchad.solvers.calling import SolverCall
from dispatchad.solvers.integrals import each_by_scipy
from dispatchad.solvers.pathwise.inner import (
    Field,
    InnerFunction,
    Variable,
)
from dispatchad.solvers.pathwise.problems import Integral
from dispatchad.solvers.pathwise.switches import Watched
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import ACTIVE, map_tracked, no_rule, status


def _refine(call: SolverCall, function: Any, a: Array, b: Array, size: int) -> Array:
    return each_by_scipy(lambda x: function(np.array([x], float)), size, a, b, call.given)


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


def quad(call: SolverCall) -> Any:
    function = call.function()
    if not call.given.pop("complex_func", False):
        value, error, rest = _integral(call, function)
        return (as_number(value), error, *rest)
    if call.get("full_output"):
        raise no_rule("quad with both complex_func and full_output")
    real = _integral(call, lambda x: np.real(function(x)))
    imaginary = _integral(call, lambda x: np.imag(function(x)))
    return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]


def quad_vec(call: SolverCall) -> Any:
    value, error, rest = _integral(call, call.function())
    return (value, error, *rest)
