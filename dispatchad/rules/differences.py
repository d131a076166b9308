"""Routines whose Jacobian is found by finite differences."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, Shape, Value, refuse
from dispatchad.primitives.arithmetic import imag, real
from dispatchad.primitives.foreign import Routine, foreign
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.linalg import matmul
from dispatchad.rules.calls import RoutineCall

# An entry is stepped in proportion to its size. One below `_ORDINARY` may be small only by
# accident, so that its step is lost in rounding. Then the `_SCALES` above it are tried in turn.
_ORDINARY = 1e-2
_SCALES = 10.0 ** np.arange(-14, 1, 2)
# At exactly zero, the routine's own scale may be smaller still.
_SCALES_AT_ZERO = (1e-30, 1e-24, 1e-20, 1e-17, *_SCALES)
# An estimate's error is told by a second one, whose step is this much longer.
_LONGER = np.e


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
            return self._search(self._estimate(size), [size, *_SCALES[10 * size < _SCALES]])
        usual = self._estimate(_ORDINARY)
        is_sound = usual.is_within(1e-2) | (usual.error <= 10 * usual.rounding) | (usual.slope == 0)
        if is_sound.all() and usual.slope.any():
            return self._search(usual, [_ORDINARY, _SCALES[-1]])
        return self._search(self._estimate(_SCALES_AT_ZERO[0]), _SCALES_AT_ZERO)

    def _step(self, scale: float) -> float:
        """Away from zero."""
        return math.copysign(self._noise ** (1 / 3) * scale, self._vector[self._at])

    def _moved(self, step: float) -> Array:
        moved = self._vector.copy()
        moved[self._at] += step
        return moved

    def _quotient(self, scale: float) -> tuple[Array, Array]:
        """A difference quotient of second order, and the error that rounding gives it."""
        step = self._step(scale)
        if 0 < abs(self._vector[self._at]) <= abs(step):  # the routine's domain may end at zero
            here, near, far = (self._run(self._moved(k * step)) for k in range(3))
            slope = (4 * (near - here) - (far - here)) / (2 * step)
            return slope, 2 * self._noise * np.maximum(abs(here), abs(far)) / abs(step)
        up, down = self._moved(step), self._moved(-step)
        above, below, width = self._run(up), self._run(down), up[self._at] - down[self._at]
        largest = np.maximum(abs(above), abs(below))
        return (above - below) / width, self._noise * largest / abs(width)

    def _estimate(self, scale: float) -> _Estimate:
        (slope, rounding), (other, _) = self._quotient(scale), self._quotient(_LONGER * scale)
        error = np.maximum(abs(slope - other), rounding)
        # No change at all may only mean that the routine has added the step to a large number.
        return _Estimate(slope, np.where(np.isnan(error) | (slope == 0), np.inf, error), rounding)

    def _search(self, best: _Estimate, scales: Sequence[float]) -> Array:
        """From `best`, at the first scale, go on for each output until it is accurate or worse."""
        is_settled = np.zeros(best.slope.shape, bool)
        for shorter, scale in itertools.pairwise(scales):
            is_settled |= best.is_within(self._noise**0.5)
            if is_settled.all():
                break
            try:
                found = self._estimate(scale)
                if (has_begun := (best.slope == 0) & (found.slope != 0)).any():
                    is_settled |= has_begun & self._is_past_kink(shorter, scale)
            except Exception:  # the step has left the routine's domain
                break
            # An error can come out too small by chance, so a longer step has some credit.
            is_better = ~is_settled & np.isfinite(found.error) & (found.error <= 10 * best.error)
            is_known = best.is_within(1e-2)
            is_better &= ~is_known | (abs(found.slope - best.slope) <= 0.2 * abs(best.slope))
            is_settled |= is_known & ~is_better
            pairs = zip(found, best, strict=True)
            best = _Estimate(*[np.where(is_better, *pair) for pair in pairs])
        return best.slope

    def _is_past_kink(self, shorter: float, scale: float) -> Array:
        """Whether a step at `scale` ends where a far shorter one is not lost in rounding."""
        beyond = _Column(self._run, self._moved(2 * self._step(scale)), self._at, self._noise)
        return beyond._estimate(shorter / 100).is_within(0.1)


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


def _in_parts(vector: Value) -> Value:
    return concatenate([real(vector), imag(vector)], -1)


class _InParts:
    """A routine of a complex vector, given its real and then its imaginary parts."""

    def __init__(self, of: Routine) -> None:
        self._of, self.shape, self.dtype = of, of.shape, of.dtype

    def run(self, vector: Array, *others: Array) -> Array:
        re, im = np.split(vector, 2)
        return self._of.run(re + 1j * im, *others)

    def push(self, tangent: Value, y: Value, *operands: Value) -> Value:
        raise AssertionError("only its differences are recorded")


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
        floats = [leaf.dtype for leaf in self.active_leaves + self.result.leaves if leaf.is_float]
        noise = max(float(np.finfo(dtype).eps) for dtype in floats)
        routine: Routine = self
        if self.vector_dtype.kind == "c":
            routine, tangent, vector = _InParts(self), _in_parts(tangent), _in_parts(vector)
        jacobian = _Differences(routine, vector.shape[0], noise)
        return times_jacobian(jacobian, tangent, vector, *others)
