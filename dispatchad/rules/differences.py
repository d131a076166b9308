"""Routines whose Jacobian is found by finite differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, Shape, Value, refuse
from dispatchad.primitives.foreign import Routine, foreign
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.linalg import matmul
from dispatchad.rules.calls import RoutineCall
from dispatchad.tracking.exits import no_rule

# An entry smaller than this is stepped as if it had this size.
_SMALLEST_SCALE = 1e-2


def times_jacobian(jacobian: Routine, tangent: Value, *operands: Value) -> Value:
    """`jacobian` is a routine that gives a matrix, flattened."""
    columns = tangent.shape[0]
    rows = jacobian.shape[0] // columns
    matrix = reshape_to(foreign(*operands, routine=jacobian), (rows, columns))
    return reshape_to(matmul(matrix, reshape_to(tangent, (columns, 1))), (rows,))


class _Differences:
    """The Jacobian of a routine, by central differences. Its own derivative is found likewise."""

    def __init__(self, of: Routine, columns: int, noise: float) -> None:
        self._of, self._columns, self._step = of, columns, noise ** (1 / 3)
        self.shape: Shape = (of.shape[0] * columns,)
        self.dtype = of.dtype

    def run(self, vector: Array, *others: Array) -> Array:
        matrix = np.zeros((self._of.shape[0], self._columns), self.dtype)
        for column in range(self._columns - 1):  # the last element is the spare one
            up, down = vector.copy(), vector.copy()
            step = self._step * max(abs(vector[column]), _SMALLEST_SCALE)
            up[column] += step
            down[column] -= step
            change = self._of.run(up, *others) - self._of.run(down, *others)
            matrix[:, column] = change / (up[column] - down[column])
        return matrix.ravel()

    def push(self, tangent: Value, y: Value, *operands: Value) -> Value:
        return times_jacobian(_Differences(self, self._columns, self._step**2), tangent, *operands)


class DifferencedCall(RoutineCall):
    def record(self, anchor: Sequence[Value] = ()) -> list[Any]:
        values = super().record(anchor)
        closed = [x for x in self.result.constants if not isinstance(x, str | None)]
        if closed and not values and any(self.is_active):
            raise refuse(
                NoRuleError(
                    f"finite_difference cannot find the numbers in the {type(closed[0]).__name__} "
                    f"that {self.name} returns. Return an array, or a tuple or dict of arrays"
                )
            )
        return values

    def push(self, tangent: Value, y: Value, vector: Value, *others: Value) -> Value:
        if self.vector_dtype.kind == "c":
            raise no_rule(
                f"finite_difference({self.name}) with complex arguments (pass it their real "
                "and imaginary parts)"
            )
        floats = [leaf.dtype for leaf in self.active_leaves + self.result.leaves if leaf.is_float]
        noise = max(float(np.finfo(dtype).eps) for dtype in floats)
        return times_jacobian(_Differences(self, vector.shape[0], noise), tangent, vector, *others)
