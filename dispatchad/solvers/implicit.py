"""The derivatives of a root, by the implicit function theorem."""

from collections.abc import Sequence

import numpy as np

from dispatchad.ir import Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import scale, where, with_slope_of
from dispatchad.primitives.layout import raveled, reshape_to
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    change_in,
    composed,
    frozen,
    largest,
    size_of,
    total,
)
from dispatchad.solvers.compounds import Solution
from dispatchad.solvers.linear import Jacobian


class Root(Solution):
    """A vector at which the residual is zero. The operands are that vector and the data."""

    def __init__(self, residual: Function, x: Value, accuracy: float) -> None:
        self.accuracy = accuracy
        super().__init__("root", [residual.graph], [x], residual.data)

    def settings(self) -> object:
        return self.sweeps, self.accuracy

    def nearby(self, *operands: Value) -> Sequence[Value]:
        """Each Newton step with the Jacobian at the root makes one more order exact."""
        found, *data = operands
        residual, jacobian = Function(self.graphs[0], tuple(data)), Jacobian(self.graphs[0], 0)
        x = frozen(found)
        factors, value = jacobian.factors(jacobian.at(x, *data)), residual(x)
        # Solvers also stop at poles, jumps and minima, where the derivative is to be NaN.
        distance = largest(ufuncs.absolute(jacobian.solve(factors, frozen(value))))
        is_root = ufuncs.less_equal(distance, self.accuracy * (1 + largest(ufuncs.absolute(x))))
        validity = where(is_root, 1.0, np.nan)
        for order in range(len(self.sweeps)):
            step = jacobian.solve(factors, change_in(residual(x) if order else value))
            x = with_slope_of(x, x - validity * step)
        # At a jump, the data may have no part in the residual's slope.
        changes = [total(change_in(one)) for one in data if one.dtype.kind == "f"]
        return [with_slope_of(x, x + scale(sum(changes), validity - 1)) if changes else x]


def root_of(residual: Function, found: Value, accuracy: float) -> Value:
    """`found`, which is a root of `residual` to within `accuracy`, with its derivatives."""
    flat = composed(
        lambda f, x: raveled(f(reshape_to(x, f.variables[0][0]))),
        [((size_of(found),), FLOAT)],
        residual,
    )
    x = raveled(found)
    return reshape_to(Root(flat, x, accuracy).recorded(x, *flat.data)[0], found.shape)
