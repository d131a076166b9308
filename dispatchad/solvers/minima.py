"""The derivatives of a constrained minimum, as a root of its Karush-Kuhn-Tucker conditions."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.layout import swap_last
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    composed,
    constant,
    packed,
    piece,
    size_of,
    total,
)
from dispatchad.solvers.implicit import root_of
from dispatchad.solvers.sweeps import Backward, Forward

_ACCURACY = 1e-4


def gradient_of(f: Function) -> Function:
    """In the first variable, of a function with a scalar value."""
    graph = Backward((0,), (0,)).of(f.graph, is_last=False)
    swept = Function(graph, (*f.data, np.ones(())[()]))
    return composed(lambda g, *variables: g(*variables), f.variables, swept)


def jacobian_of(f: Function) -> Function:
    """In the first variable, of a function from vectors to vectors. It can be differentiated."""
    (size,), _ = f.variables[0]
    graph = Forward((0,), (size,)).of(f.graph, is_last=False)
    swept = Function(graph, (*f.data, np.eye(size)))
    return composed(lambda g, *variables: swap_last(g(*variables)), f.variables, swept)


def diagonal_of(f: Function) -> Function:
    """The slopes of a function that acts on each element of its variable separately."""
    graph = Forward((0,)).of(f.graph, is_last=False)
    swept = Function(graph, (*f.data, np.ones(f.variables[0][0])[()]))
    return composed(lambda g, x: g(x), f.variables, swept)


@dataclasses.dataclass(frozen=True)
class Problem:
    """Minimise `cost(x)`. `lower` and `upper` limit `x`, followed by `constraints(x)`."""

    cost: Function
    lower: Value
    upper: Value
    constraints: Function | None = None

    @property
    def size(self) -> int:
        return size_of(self.cost.graph.inputs[0])

    @functools.cached_property
    def stationarity(self) -> Function:
        """The gradient of the Lagrangian, of `x` and any multipliers of the constraints."""
        if self.constraints is None:
            return gradient_of(self.cost)
        variables = [*self.cost.variables, (self.constraints.output.shape, FLOAT)]
        lagrangian = composed(
            lambda f, c, x, weights: f(x) + total(weights * c(x)),
            variables,
            self.cost,
            self.constraints,
        )
        return gradient_of(lagrangian)


class Minimum(NamedTuple):
    """The multipliers are those of the constraints: negative where a lower limit holds."""

    x: Value
    multipliers: Value


def minimum_of(problem: Problem, found: Minimum, sides: Value) -> Minimum:
    """`found` with its derivatives. `sides` is -1 or 1 where a lower or upper limit is active.

    The active set is data, so one graph serves for all of them.
    """
    n, is_active = problem.size, ufuncs.not_equal(sides, 0)
    upper = where(ufuncs.greater(sides, 0), problem.upper, 0.0)
    limits = where(ufuncs.less(sides, 0), problem.lower, upper)
    m = size_of(sides) - n

    def bounded(gradient: Function, active: Function, limit: Function, x: Value) -> Value:
        return where(active(), x - limit(), gradient(x))

    def constrained(
        gradient: Function, active: Function, limit: Function, c: Function, both: Value
    ) -> Value:
        x, weights = piece(both, 0, (n,)), piece(both, n, (m,))
        gaps = packed([x, c(x)]) - limit()
        return where(active(), gaps, packed([gradient(x, weights), weights]))

    parts = [problem.stationarity, constant(is_active), constant(limits)]
    if problem.constraints is None:
        residual = composed(bounded, problem.cost.variables, *parts)
        return found._replace(x=root_of(residual, found.x, _ACCURACY))
    residual = composed(constrained, [((n + m,), FLOAT)], *parts, problem.constraints)
    root = root_of(residual, packed(found), _ACCURACY)
    return Minimum(piece(root, 0, (n,)), piece(root, n, (m,)))
