"""Routines whose Jacobian is found by finite differences."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, Shape, Value, refuse
from dispatchad.primitives.foreign import Routine, foreign
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.linalg import matmul
from dispatchad.rules.calls import RoutineCall
from dispatchad.tracking.exits import no_rule

# An entry is stepped in proportion to its size. One below `_ORDINARY` may be small only by
# accident, so that its step is lost in rounding. Then the `_SCALES` above it are tried in turn.
_ORDINARY = 1e-2
_SCALES = 10.0 ** np.arange(-14, 1, 2)
# At exactly zero, the routine's own scale may be smaller still.
_SCALES_AT_ZERO = (1e-30, 1e-24, 1e-20, 1e-17, *_SCALES)
# An estimate's error is told by a second one, whose step is this much longer.
_LONGER = np.e
# The largest number that a routine is thought to add an entry to, unseen in its result.
_HIDDEN_SIZE = 1e3


def times_jacobian(jacobian: Routine, tangent: Value, *operands: Value) -> Value:
    """`jacobian` is a routine that gives a matrix, flattened."""
    columns = tangent.shape[0]
    rows = jacobian.shape[0] // columns
    matrix = reshape_to(foreign(*operands, routine=jacobian), (rows, columns))
    return reshape_to(matmul(matrix, reshape_to(tangent, (columns, 1))), (rows,))


class _Estimate(NamedTuple):
    """The slope of each output in one entry."""

    slope: Array
    error: Array
    rounding: Array  # the part of the error that the size of the outputs accounts for

    def is_within(self, tolerance: float) -> Array:
        return self.error <= tolerance * abs(self.slope)


class _Column:
    """The differences of a routine in one entry of its argument."""

    def __init__(self, run: Callable[[Array], Array], vector: Array, at: int, noise: float) -> None:
        self._run, self._vector, self._at, self._noise = run, vector, at, noise

    def slope(self) -> Array:
        size = abs(float(self._vector[self._at]))
        if not size < _ORDINARY:
            return self._quotient(size)[0]
        if size:
            return self._search(self._estimate(size), _SCALES[10 * size < _SCALES])
        usual = self._estimate(_ORDINARY)
        is_sound = usual.is_within(1e-2) | (usual.error <= 10 * usual.rounding)
        if is_sound.all() and usual.slope.any():
            return self._search(usual, _SCALES[_SCALES > _ORDINARY])
        return self._search(self._estimate(_SCALES_AT_ZERO[0]), _SCALES_AT_ZERO[1:])

    def _moved(self, step: float) -> tuple[Array, Array]:
        """The entry after a step, and the outputs there."""
        moved = self._vector.copy()
        moved[self._at] += step
        return moved[self._at], self._run(moved)

    def _quotient(self, scale: float) -> tuple[Array, Array]:
        """A difference quotient of second order, and the error that rounding gives it."""
        step, x = self._noise ** (1 / 3) * scale, self._vector[self._at]
        if not 0 < abs(x) <= step:
            (up, above), (down, below) = self._moved(step), self._moved(-step)
            largest = np.maximum(abs(above), abs(below))
            return (above - below) / (up - down), self._noise * largest / (up - down)
        # The routine's domain may end at zero, so the entry keeps its sign.
        here, near, far = (self._moved(k * np.copysign(step, x))[1] for k in range(3))
        slope = (4 * (near - here) - (far - here)) / np.copysign(2 * step, x)
        return slope, 2 * self._noise * np.maximum(abs(here), abs(far)) / step

    def _estimate(self, scale: float) -> _Estimate:
        (slope, rounding), (other, _) = self._quotient(scale), self._quotient(_LONGER * scale)
        error = np.maximum(abs(slope - other), rounding)
        is_unknown = np.isnan(error)
        if self._noise ** (1 / 3) * scale < self._noise * _HIDDEN_SIZE:
            is_unknown |= slope == 0  # the step may have been absorbed on the way
        return _Estimate(slope, np.where(is_unknown, np.inf, error), rounding)

    def _search(self, best: _Estimate, scales: Iterable[float]) -> Array:
        """Lengthen the step for each output, until its slope is accurate or gets worse."""
        is_settled = np.zeros(best.slope.shape, bool)
        for scale in scales:
            is_settled |= best.is_within(self._noise**0.5)
            if is_settled.all():
                break
            try:
                found = self._estimate(scale)
            except Exception:  # the step has left the routine's domain
                break
            # An error can come out too small by chance, so a longer step has some credit.
            is_better = ~is_settled & np.isfinite(found.error) & (found.error <= 10 * best.error)
            is_known = best.is_within(1e-2)
            is_better &= ~is_known | (abs(found.slope - best.slope) <= 0.2 * abs(best.slope))
            is_settled |= is_known & ~is_better
            best = _Estimate(
                *[np.where(is_better, *pair) for pair in zip(found, best, strict=True)]
            )
        return best.slope


class _Differences:
    """The Jacobian of a routine, by central differences. Its own derivative is found likewise."""

    def __init__(self, of: Routine, columns: int, noise: float) -> None:
        self._of, self._columns, self._noise = of, columns, noise
        self.shape: Shape = (of.shape[0] * columns,)
        self.dtype = of.dtype

    def run(self, vector: Array, *others: Array) -> Array:
        matrix = np.zeros((self._of.shape[0], self._columns), self.dtype)

        def outputs(x: Array) -> Array:
            return self._of.run(x, *others)[:-1]

        with np.errstate(all="ignore"):
            for at in range(self._columns - 1):  # the last input and output are spare ones
                matrix[:-1, at] = _Column(outputs, vector, at, self._noise).slope()
        return matrix.ravel()

    def push(self, tangent: Value, y: Value, *operands: Value) -> Value:
        again = _Differences(self, self._columns, self._noise ** (2 / 3))
        return times_jacobian(again, tangent, *operands)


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
