"""Bounds and constraints, from each of the forms in which SciPy takes them."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from dispatchad.ir import Value
from dispatchad.overloads.scipy.optimize.arguments import Inner, dense, floats, is_function
from dispatchad.overloads.scipy.optimize.optimiser_calls import OptimiserCall
from dispatchad.primitives.layout import broadcast_to, raveled, reshape_to
from dispatchad.primitives.linalg import matmul
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    composed,
    constant,
    packed,
    size_of,
)
from dispatchad.solvers.minima import Problem


class Limits(NamedTuple):
    lower: Value
    upper: Value


def limits_of(bounds: Any, size: int) -> Limits:
    """From `Bounds`, from all the lower and all the upper limits, or from None."""
    ends = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    ends = (-np.inf, np.inf) if ends is None else ends
    return Limits(*[broadcast_to(raveled(floats(end)), (size,)) for end in ends])


def limits_of_pairs(bounds: Any, size: int) -> Limits:
    """As `limits_of`, but a sequence has a pair for each variable, in which None is no limit."""
    if bounds is None or isinstance(bounds, optimize.Bounds):
        return limits_of(bounds, size)
    if not len(bounds):
        return limits_of(None, size)
    lower = packed([floats(-np.inf if end is None else end) for end, _ in bounds])
    upper = packed([floats(np.inf if end is None else end) for _, end in bounds])
    return Limits(broadcast_to(lower, (size,)), broadcast_to(upper, (size,)))


def on_vectors(f: Function) -> Function:
    """With its variable and its value as vectors of floats."""
    variable = f.graph.inputs[0]
    return composed(
        lambda f, x: packed([f(reshape_to(x, variable.shape))]), [((size_of(variable),), FLOAT)], f
    )


def linear_function(matrix: Any) -> Function:
    a = floats(dense(matrix))
    size = a.shape[1]
    return composed(
        lambda a, x: raveled(matmul(a(), reshape_to(x, (size, 1)))), [((size,), FLOAT)], constant(a)
    )


def with_inner_functions(constraints: Any, size: int) -> list[Any]:
    """The constraints of `minimize` as a list, with an `Inner` for each function."""
    kinds = (dict, optimize.LinearConstraint, optimize.NonlinearConstraint)
    listed = [constraints] if isinstance(constraints, kinds) else constraints or ()
    return [_with_inner_functions(one, size) for one in listed]


def _with_inner_functions(constraint: Any, size: int) -> Any:
    if isinstance(constraint, optimize.LinearConstraint):
        return constraint
    other = copy.copy(constraint)
    entries = other if isinstance(other, dict) else vars(other)
    args = tuple(entries.pop("args", ()))
    for name in filter(lambda name: is_function(entries.get(name)), ("fun", "jac")):
        entries[name] = Inner(entries[name], [(size,)], args)
    return other


class Constraint(NamedTuple):
    function: Function
    limits: Limits

    @property
    def size(self) -> int:
        return size_of(self.function.output)


def constraint_of(call: OptimiserCall, given: Any, x: Value) -> Constraint:
    """From an item of `with_inner_functions`."""
    if isinstance(given, optimize.LinearConstraint):
        function = linear_function(given.A)
    else:
        inner = given["fun"] if isinstance(given, dict) else given.fun
        function = on_vectors(call.recorded(inner, x))
    if isinstance(given, dict):
        ends = (0.0, 0.0 if is_equality(given) else np.inf)
    else:
        ends = (given.lb, given.ub)
    return Constraint(function, limits_of(ends, size_of(function.output)))


def is_equality(constraint: dict[str, Any]) -> bool:
    return bool(constraint["type"].lower() == "eq")


def problem_of(cost: Function, bounds: Limits, constraints: Sequence[Constraint] = ()) -> Problem:
    constraints = [one for one in constraints if one.size]
    if not constraints:
        return Problem(cost, *bounds)
    functions = [one.function for one in constraints]
    joined = composed(
        lambda *given: packed([c(given[-1]) for c in given[:-1]]), cost.variables, *functions
    )
    lower, upper = map(packed, zip(bounds, *[one.limits for one in constraints], strict=True))
    return Problem(cost, lower, upper, joined)
