"""`minimize`, `minimize_scalar` and their older forms."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize

from dispatchad.ir import Shape, Value
from dispatchad.overloads.scipy.optimize.arguments import Inner, as_tuple, floats, is_function
from dispatchad.overloads.scipy.optimize.limits import (
    Constraint,
    Limits,
    constraint_of,
    is_equality,
    limits_of,
    limits_of_pairs,
    on_vectors,
    problem_of,
    with_inner_functions,
)
from dispatchad.overloads.scipy.optimize.optimiser_calls import (
    Arguments,
    OptimiserCall,
    Plan,
    Slopes,
    optimiser,
)
from dispatchad.primitives.layout import reshape_to
from dispatchad.solvers.building import Function, composed, packed, piece, size_of
from dispatchad.solvers.minima import Minimum, Problem, gradient_of, jacobian_of

# SciPy warns, and goes on without the bounds or constraints that a method cannot take.
_UNBOUNDED = ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov")
_UNCONSTRAINED = (*_UNBOUNDED, "nelder-mead", "powell", "l-bfgs-b", "tnc")
# The number of variables of each function that only steers.
_STEERING = {"jac": 1, "hess": 1, "hessp": 2, "fprime": 1, "fhess": 1, "fhess_p": 2}


def _with_functions(given: Arguments, shape: Shape, joint: str | None = None) -> Arguments:
    """With an `Inner` for each function. `joint` names a gradient that the first one returns."""
    first, args = next(iter(given)), as_tuple(given.get("args", ()))
    found = {**given, first: Inner(given[first], [shape], args), "args": ()}
    for name, count in _STEERING.items():
        if is_function(given.get(name)):
            found[name] = Inner(given[name], [shape] * count, args)
    if joint is not None:
        found[first], found[joint] = found[first].part(0), found[first].part(1)
    return found


def _cost(call: OptimiserCall, arguments: Arguments, x: Value) -> Function:
    f = on_vectors(call.recorded(next(iter(arguments.values())), x))
    return composed(lambda f, x: reshape_to(f(x), ()), f.variables, f)


def _size(given: Arguments) -> int:
    return size_of(floats(given["x0"]))


@optimiser(optimize.minimize)
def minimize(given: Arguments) -> Plan:
    size, method = _size(given), str(given.get("method")).lower()
    arguments = _with_functions(given, (size,), "jac" if given.get("jac") is True else None)
    listed = arguments["constraints"] = with_inner_functions(given.get("constraints"), size)

    def slopes(call: OptimiserCall) -> Slopes:
        x = call.fields[".x"]
        bounds = limits_of_pairs(None if method in _UNBOUNDED else given.get("bounds"), size)
        constraints = [
            constraint_of(call, one, x) for one in listed if method not in _UNCONSTRAINED
        ]
        problem = problem_of(_cost(call, arguments, x), bounds, constraints)
        best = call.minimum(problem, ".x")
        found = {".x": best.x, ".fun": problem.cost(best.x)}
        for name in {".jac", ".grad"} & call.fields.keys():
            found[name] = gradient_of(problem.cost)(best.x)
        if ".hess" in call.fields:
            found[".hess"] = jacobian_of(problem.stationarity)(best.x)
        if ".lagrangian_grad" in call.fields:
            found |= _interior_point_fields(problem, constraints, best)
        if ".multipliers" in call.fields and constraints:
            found |= _slsqp_fields(listed, _multipliers(constraints, best))
        return found

    return Plan(arguments, slopes)


def _multipliers(constraints: Sequence[Constraint], best: Minimum) -> list[Value]:
    found, start = [], 0
    for one in constraints:
        found.append(piece(best.multipliers, start, (one.size,)) if one.size else np.zeros(0))
        start += one.size
    return found


def _slsqp_fields(listed: Sequence[Any], multipliers: Sequence[Value]) -> Slopes:
    """It lists equalities first. The order for other forms than dicts depends on their limits."""
    if not all(isinstance(one, dict) for one in listed):
        return {}
    order = sorted(range(len(listed)), key=lambda i: not is_equality(listed[i]))
    return {".multipliers": -packed([multipliers[i] for i in order])}


def _interior_point_fields(
    problem: Problem, constraints: Sequence[Constraint], best: Minimum
) -> Slopes:
    """trust-constr has lists with an item for each constraint, and a last one for the bounds."""
    last, size = len(constraints), problem.size
    found: Slopes = {
        ".lagrangian_grad": np.zeros(size),
        f".constr.{last}": best.x,
        f".jac.{last}": np.eye(size),
        f".v.{last}": -problem.stationarity(*best[: len(problem.stationarity.variables)]),
    }
    for i, weights in enumerate(_multipliers(constraints, best)):
        function = constraints[i].function
        found[f".constr.{i}"], found[f".v.{i}"] = function(best.x), weights
        found[f".jac.{i}"] = jacobian_of(function)(best.x)
    return found


@optimiser(optimize.minimize_scalar)
def minimize_scalar(given: Arguments) -> Plan:
    arguments = _with_functions(given, ())

    def slopes(call: OptimiserCall) -> Slopes:
        cost = _cost(call, arguments, call.fields[".x"])
        x = call.minimum(problem_of(cost, limits_of(given.get("bounds"), 1)), ".x").x
        return {".x": x, ".fun": cost(x)}

    return Plan(arguments, slopes)


def _tuple_slopes(
    arguments: Arguments, bounds: Limits, listed: Sequence[Any], call: OptimiserCall
) -> Slopes:
    """The older functions return the minimiser, or a tuple that mostly has the minimum next."""
    first = "" if "" in call.fields else ".0"
    x = call.fields[first]
    cost = _cost(call, arguments, x)
    constraints = [constraint_of(call, one, x) for one in listed]
    x = call.minimum(problem_of(cost, bounds, constraints), first).x
    gradient = {"fmin_bfgs": ".2", "fmin_l_bfgs_b": ".2.grad"}.get(call.name)
    return {first: x, ".1": cost(x)} | ({gradient: gradient_of(cost)(x)} if gradient else {})


def _older(arguments: Arguments, bounds: Limits, listed: Sequence[Any] = ()) -> Plan:
    return Plan(arguments, functools.partial(_tuple_slopes, arguments, bounds, listed))


@optimiser(optimize.fminbound, optimize.brent, optimize.golden)
def older_scalar(given: Arguments) -> Plan:
    ends = (given["x1"], given["x2"]) if "x1" in given else None
    return _older(_with_functions(given, ()), limits_of(ends, 1))


@optimiser(optimize.fmin, optimize.fmin_powell)
@optimiser(optimize.fmin_bfgs, optimize.fmin_cg, optimize.fmin_ncg)
def older_unbounded(given: Arguments) -> Plan:
    size = _size(given)
    return _older(_with_functions(given, (size,)), limits_of(None, size))


@optimiser(optimize.fmin_l_bfgs_b, optimize.fmin_tnc)
def older_bounded(given: Arguments) -> Plan:
    size, is_joint = _size(given), given.get("fprime") is None and not given.get("approx_grad")
    arguments = _with_functions(given, (size,), "fprime" if is_joint else None)
    return _older(arguments, limits_of_pairs(given.get("bounds"), size))


@optimiser(optimize.fmin_slsqp)
def fmin_slsqp(given: Arguments) -> Plan:
    size, listed = _size(given), list[dict[str, Any]]()
    arguments = _with_functions(given, (size,))
    inner = functools.partial(Inner, shapes=[(size,)], args=as_tuple(given.get("args", ())))
    for kind, name in (("eq", "eqcons"), ("ineq", "ieqcons")):
        functions = arguments[name] = list(map(inner, given.get(name, ())))
        for other in filter(given.get, (f"f_{name}", f"fprime_{name}")):
            arguments[other] = inner(given[other])
        whole = arguments.get(f"f_{name}")
        listed += [{"type": kind, "fun": f} for f in [*functions, whole] if f is not None]
    return _older(arguments, limits_of_pairs(given.get("bounds"), size), listed)
