"""Roots from a starting point: Newton's method and its kin, and Powell's hybrid for systems."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import INDEX, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.layout import reduce_sum, reshape_to, swap_last
from dispatchad.solvers.building import (
    FALSE,
    NO_STEPS,
    TRUE,
    Function,
    all_of,
    as_value,
    both,
    chosen,
    either,
    norm,
    repeat_while,
    size_of,
    total,
    when,
)
from dispatchad.solvers.linear import Jacobian


class _Iterate(NamedTuple):
    x: Value
    earlier: Value
    at_earlier: Value
    is_done: Value = FALSE


def newton(
    functions: Sequence[Function], start: Value, second: Value, tol: float, rtol: float, most: int
) -> tuple[Value, Value]:
    """Whether it has converged, and the root of each element.

    With one function it is the secant method, with its slope Newton's, and with two Halley's.
    """
    f, *slopes = functions

    def step(now: _Iterate) -> _Iterate:
        y = f(now.x)
        if slopes:
            change = _with_curvature(y / slopes[0](now.x), now.x, slopes)
        else:
            change = y * (now.x - now.earlier) / (y - now.at_earlier)
        # Among many, an element that has converged stays where it is.
        is_still = either(ufuncs.equal(y, 0), ufuncs.equal(now.x, now.earlier))
        change = where(is_still, 0.0, change)
        is_close = ufuncs.less_equal(ufuncs.absolute(change), tol + rtol * ufuncs.absolute(now.x))
        return _Iterate(now.x - change, now.x, y, all_of(is_close))

    first = _Iterate(start, start + np.nan, start) if slopes else _secant_start(f, start, second)
    end = repeat_while(first, lambda now: ufuncs.logical_not(now.is_done), step, most)
    return both(end.is_done, all_of(ufuncs.isfinite(end.x))), end.x


def _with_curvature(change: Value, x: Value, slopes: Sequence[Function]) -> Value:
    if len(slopes) == 1:
        return change
    correction = change * slopes[1](x) / slopes[0](x) / 2
    is_safe = True if size_of(x) > 1 else ufuncs.less(ufuncs.absolute(correction), 1)
    return where(is_safe, change / (1 - correction), change)


def _secant_start(f: Function, start: Value, second: Value) -> _Iterate:
    """For one unknown, SciPy's second step pairs the new point with the worse of these two."""
    given = _Iterate(second, start, f(start))
    if size_of(start) > 1:
        return given
    at_second = f(second)
    is_better = ufuncs.less(ufuncs.absolute(at_second), ufuncs.absolute(given.at_earlier))
    return chosen(is_better, _Iterate(start, second, at_second), given)


class _Hybrid(NamedTuple):
    x: Value
    y: Value
    matrix: Value  # the Jacobian, or Broyden's update of it
    scales: Value
    radius: Value = as_value(np.inf)
    is_stale: Value = TRUE
    has_moved: Value = FALSE
    successes: Value = NO_STEPS
    failures: Value = NO_STEPS
    slow_steps: Value = NO_STEPS
    slow_matrices: Value = NO_STEPS
    is_done: Value = FALSE


def _times(matrix: Value, x: Value) -> Value:
    return reduce_sum(matrix * x, axes=(-1,))


def _dogleg(now: _Hybrid, jacobian: Jacobian) -> Value:
    """Newton's step, or where the way to it by the steepest descent leaves the trust region."""
    newtons = -jacobian.solve(jacobian.factors(now.matrix), now.y) * now.scales
    slope = _times(swap_last(now.matrix), now.y) / now.scales
    curve = _times(now.matrix, slope / now.scales)
    cauchys = slope * -ufuncs.minimum(
        total(slope * slope) / total(curve * curve), now.radius / norm(slope)
    )
    leg = newtons - cauchys
    along, spare = total(cauchys * leg), ufuncs.fmax(now.radius**2 - total(cauchys * cauchys), 0.0)
    share = (ufuncs.sqrt(along * along + spare * total(leg * leg)) - along) / total(leg * leg)
    is_inside = ufuncs.less_equal(norm(newtons), now.radius)
    return where(is_inside, newtons, cauchys + share * leg) / now.scales


class Hybrid:
    """Powell (1970), with the rules for the radius of MINPACK's user guide (Moré and others, 1980).

    Those rules decide which root is found. The Jacobian is exact, and is updated between times.
    """

    def __init__(self, f: Function, xtol: float, factor: float) -> None:
        self._f, self._xtol, self._factor = f, xtol, factor
        self._jacobian = Jacobian(f.graph, 0, is_dense=True)

    def run(self, start: Value, most: int) -> tuple[Value, Value]:
        """Whether it has converged, and the root."""
        size = size_of(start)
        first = _Hybrid(start, self._f(start), np.zeros((size, size)), np.zeros(size))
        end = repeat_while(first, self._goes_on, self._step, most)
        return end.is_done, end.x

    def _goes_on(self, now: _Hybrid) -> Value:
        is_slow = either(
            ufuncs.greater_equal(now.slow_steps, 10), ufuncs.greater_equal(now.slow_matrices, 5)
        )
        return ufuncs.logical_not(either(now.is_done, is_slow))

    def _refreshed(self, now: _Hybrid) -> _Hybrid:
        def refresh(x: Value, scales: Value, radius: Value, has_moved: Value) -> list[Value]:
            matrix = self._jacobian.at(x, *self._f.data)
            columns = ufuncs.sqrt(reduce_sum(matrix * matrix, axes=(-2,)))
            first = where(ufuncs.equal(columns, 0), 1.0, columns)
            size = norm(first * x)
            return [
                matrix,
                where(has_moved, ufuncs.maximum(scales, columns), first),
                where(has_moved, radius, self._factor * where(ufuncs.equal(size, 0), 1.0, size)),
            ]

        given = [now.x, now.scales, now.radius, now.has_moved]
        matrix, scales, radius = when(now.is_stale, refresh, given, now[2:5])
        return now._replace(matrix=matrix, scales=scales, radius=radius)

    def _step(self, now: _Hybrid) -> _Hybrid:
        now = self._refreshed(now)
        change = _dogleg(now, self._jacobian)
        y, length = self._f(now.x + change), norm(now.scales * change)
        expected, before = now.y + _times(now.matrix, change), total(now.y * now.y)
        gain = where(ufuncs.less(total(y * y), before), 1 - total(y * y) / before, -1.0)
        hoped = 1 - total(expected * expected) / before
        ratio = where(ufuncs.greater(hoped, 0), gain / hoped, 0.0)
        after = _with_radius(now, ratio, length)
        moved = after._replace(x=now.x + change, y=y, has_moved=TRUE)
        after = chosen(ufuncs.greater_equal(ratio, 1e-4), moved, after)
        miss = reshape_to((y - expected) / (length * length), (size_of(y), 1))
        is_small = ufuncs.less_equal(after.radius, self._xtol * norm(now.scales * after.x))
        return after._replace(
            matrix=now.matrix + miss * (now.scales * now.scales * change),
            is_stale=ufuncs.equal(after.failures, 2),
            slow_steps=where(ufuncs.greater_equal(gain, 1e-3), 0, now.slow_steps + 1),
            slow_matrices=where(
                ufuncs.greater_equal(gain, 0.1), 0, now.slow_matrices + cast(now.is_stale, INDEX)
            ),
            is_done=either(is_small, all_of(ufuncs.equal(after.y, 0))),
        )


def _with_radius(now: _Hybrid, ratio: Value, length: Value) -> _Hybrid:
    """`ratio` is the gain of a step, over what the linear model expected."""
    radius = where(now.has_moved, now.radius, ufuncs.minimum(now.radius, length))
    widens = either(ufuncs.greater_equal(ratio, 0.5), ufuncs.greater(now.successes, 0))
    wider = where(widens, ufuncs.maximum(radius, 2 * length), radius)
    wider = where(ufuncs.less_equal(ufuncs.absolute(ratio - 1), 0.1), 2 * length, wider)
    return chosen(
        ufuncs.greater_equal(ratio, 0.1),
        now._replace(radius=wider, successes=now.successes + 1, failures=NO_STEPS),
        now._replace(radius=radius / 2, successes=NO_STEPS, failures=now.failures + 1),
    )
