"""Piecewise polynomials, and the cubic interpolators that make them."""

import math
from typing import Any

import numpy as np
from scipy import interpolate

from dispatchad.overloads.numpy.creation import array
from dispatchad.overloads.numpy.support import demand, horner
from dispatchad.overloads.scipy.interpolate.base import (
    StandIn,
    along_first,
    at,
    floats,
    in_place_of_axis,
    interval,
    knots_and_values,
    nan_at_nan,
    outside_is_nan,
    per_point,
    solved,
    stands_in_for,
)
from dispatchad.tracking import as_tracked_array, overload
from dispatchad.tracking.exits import no_rule


class Piecewise(StandIn):
    """Stands for a `PPoly`."""

    def __init__(
        self, c: Any, x: Any, extrapolate: Any, axis: int, kind: Any = interpolate.PPoly
    ) -> None:
        self.c, self.x, self.axis, self.kind = c, x, axis % (c.ndim - 1), kind
        self.extrapolate = True if extrapolate is None else extrapolate

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, low, high = floats(x), self.x[0], self.x[-1]
        points = x.reshape(-1)
        if extrapolate == "periodic":
            points = low + (points - low) % (high - low)
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        i, c = interval(self.x, points), self.derivative(nu).c
        y = horner(at(c, (slice(None), i)), per_point(points - at(self.x, i), c.ndim - 1))
        y = y if len(c) > 1 else nan_at_nan(y, points)
        y = y if extrapolate else outside_is_nan(y, points, low, high)
        return in_place_of_axis(y, x.shape, self.axis)

    def derivative(self, nu: int = 1) -> "Piecewise":
        if nu <= 0:
            return self.antiderivative(-nu)
        c, degree = self.c, len(self.c) - 1
        factors = np.array([math.perm(power, nu) for power in range(degree, nu - 1, -1)], float)
        c = c[:-nu] * per_point(factors, c.ndim) if nu <= degree else np.zeros(c[:1].shape, c.dtype)
        return Piecewise(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> "Piecewise":
        if nu <= 0:
            return self.derivative(-nu) if nu else self
        c = self.c / per_point(np.arange(len(self.c), 0.0, -1), self.c.ndim)
        widths = per_point(self.x[1:] - self.x[:-1], c.ndim - 1)
        areas = (horner(c, widths) * widths)[:-1]
        starts = np.cumsum(np.concatenate([np.zeros((1, *areas.shape[1:])), areas]), 0)
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        once = Piecewise(np.concatenate([c, starts[None]]), self.x, extrapolate, self.axis)
        return once.antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        total = self.antiderivative()
        if extrapolate != "periodic":
            return total(b, 0, extrapolate) - total(a, 0, extrapolate)
        low, high = self.x[0], self.x[-1]
        periods = (b - low) // (high - low) - (a - low) // (high - low)
        return total(b, 0, extrapolate) - total(a, 0, extrapolate) + periods * total(high)


@overload(interpolate.PPoly)
def ppoly(c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Piecewise:
    c, x = floats(c), floats(x)
    if x[-1] < x[0]:
        raise no_rule("PPoly with descending breakpoints")
    demand(x[1:] >= x[:-1], ValueError("`x` must be strictly increasing or decreasing."))
    return Piecewise(np.moveaxis(c, (axis, axis + 1), (0, 1)), x, extrapolate, axis)


def _converted(curve: Any) -> Piecewise:
    moved = np.moveaxis(curve.c, (0, 1), (curve.axis, curve.axis + 1))
    return ppoly(moved, curve.x, curve.extrapolate, curve.axis)


stands_in_for(interpolate.PPoly, _converted)


def _secants(x: Any, y: Any) -> tuple[Any, Any]:
    h = per_point(x[1:] - x[:-1], y.ndim)
    return h, (y[1:] - y[:-1]) / h


def _hermite(x: Any, y: Any, slopes: Any, extrapolate: Any, axis: int, kind: Any) -> Piecewise:
    h, secants = _secants(x, y)
    bend = (slopes[:-1] + slopes[1:] - 2 * secants) / h
    c = array([bend / h, (secants - slopes[:-1]) / h - bend, slopes[:-1], y[:-1]])
    return Piecewise(c, x, extrapolate, axis, kind)


@overload(interpolate.CubicHermiteSpline)
def hermite_spline(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    x, y = knots_and_values(x, y, axis)
    slopes = along_first(dydx, axis)
    demand(np.isfinite(slopes), ValueError("`dydx` must contain only finite values."))
    return _hermite(x, y, slopes, extrapolate, axis, interpolate.CubicHermiteSpline)


def _end_equation(condition: Any, h: Any, secants: Any, sign: int) -> tuple[Any, Any, Any]:
    """The weights of the end slope and its neighbour, and their total. `h` runs inwards."""
    if isinstance(condition, str):
        if condition not in ("not-a-knot", "clamped", "natural"):
            raise ValueError(f"bc_type={condition} is not allowed.")
        if condition == "not-a-knot" and len(h) > 1:
            span = h[0] + h[1]
            total = (h[0] + 2 * span) * h[1] * secants[0] + h[0] ** 2 * secants[1]
            return h[1], span, total / span
        condition = {"not-a-knot": (1, secants[0]), "clamped": (1, 0), "natural": (2, 0)}[condition]
    order, value = condition
    if order not in (1, 2):
        raise ValueError("The specified derivative order must be 1 or 2.")
    if order == 1:
        return 1, 0, floats(value)
    return 2, 1, 3 * secants[0] - sign * floats(value) * h[0] / 2


def _spline_slopes(x: Any, y: Any, bc_type: Any) -> Any:
    """The slopes at the knots that make the second derivative continuous."""
    (widths, secants), h, count = _secants(x, y), x[1:] - x[:-1], len(x)
    i = np.arange(1, count - 1)
    totals: Any = as_tracked_array(np.zeros(y.shape, y.dtype))
    totals[1:-1] = 3 * (widths[1:] * secants[:-1] + widths[:-1] * secants[1:])
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    names = [end for end in ends if isinstance(end, str)]
    if names == ["periodic"] * 2:
        is_closed = abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1]))
        demand(is_closed, ValueError("The first and last `y` point must be identical."))
        first, last = [(-2, h[0]), (0, 2 * (h[0] + h[-1])), (1, h[-1])], [(0, 1), (-1, -1)]
        totals[0] = 3 * (h[0] * secants[-1] + h[-1] * secants[0])
    elif names == ["not-a-knot"] * 2 and count == 3:  # one parabola
        first, last = [(0, 1), (1, 1)], [(1, 1), (2, 1)]
        totals[0], totals[-1] = 2 * secants[0], 2 * secants[1]
    else:
        own, next_to, totals[0] = _end_equation(ends[0], h, secants, 1)
        first = [(0, own), (1, next_to)]
        own, next_to, totals[-1] = _end_equation(ends[1], h[::-1], secants[::-1], -1)
        last = [(-1, own), (-2, next_to)]
    # The first and the last equation are lists of columns with their weights.
    columns, weights = zip(*first, *last, strict=True)
    return solved(
        np.concatenate([h[1:], 2 * (h[1:] + h[:-1]), h[:-1], array(weights)]),
        np.r_[i, i, i, [0] * len(first), [count - 1] * len(last)],
        np.r_[i - 1, i, i + 1, columns] % count,
        totals,
    )


@overload(interpolate.CubicSpline)
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    x, y = knots_and_values(x, y, axis)
    if extrapolate is None and isinstance(bc_type, str) and bc_type == "periodic":
        extrapolate = "periodic"
    slopes = _spline_slopes(x, y, bc_type)
    return _hermite(x, y, slopes, extrapolate, axis, interpolate.CubicSpline)


def _real_knots_and_values(x: Any, y: Any, axis: int) -> tuple[Any, Any]:
    x, y = knots_and_values(x, y, axis)
    if y.dtype.kind == "c":
        raise ValueError("This interpolator only works with real values for `y`.")
    return x, y


def _monotone_end(h: Any, secants: Any) -> Any:
    slope = ((2 * h[0] + h[1]) * secants[0] - h[0] * secants[1]) / (h[0] + h[1])
    turns = np.sign(secants[0]) != np.sign(secants[1])
    limited = np.where(turns & (abs(slope) > 3 * abs(secants[0])), 3 * secants[0], slope)
    return np.where(np.sign(slope) != np.sign(secants[0]), 0, limited)[None]


@overload(interpolate.PchipInterpolator)
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    x, y = _real_knots_and_values(x, y, axis)
    h, secants = _secants(x, y)
    pieces = [secants, secants]
    if len(x) > 2:
        before, after = secants[:-1], secants[1:]
        a, b = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
        agree = np.sign(before) * np.sign(after) > 0
        mean = (a + b) / (a / np.where(agree, before, 1) + b / np.where(agree, after, 1))
        inner = np.where(agree, mean, 0)
        pieces = [_monotone_end(h, secants), inner, _monotone_end(h[::-1], secants[::-1])]
    slopes = np.concatenate(pieces)
    return _hermite(x, y, slopes, extrapolate, axis, interpolate.PchipInterpolator)


@overload(interpolate.pchip_interpolate)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: int = 0) -> Any:
    curve = pchip(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.ndim(der) else curve(x, der)


@overload(interpolate.Akima1DInterpolator)
def akima(
    x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
) -> Piecewise:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    x, y = _real_knots_and_values(x, y, axis)
    m = _secants(x, y)[1]
    m = m if len(m) > 1 else np.concatenate([m, m])
    for _ in range(2):  # two further secants at each end, by extrapolation
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    changes = abs(m[1:] - m[:-1]) + (abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
    after, before = changes[2:], changes[:-2]
    is_defined = after + before > 1e-9 * (after + before).max()
    share = before / np.where(is_defined, after + before, 1)
    weighted = m[1:-2] + share * (m[2:-1] - m[1:-2])
    slopes = np.where(is_defined, weighted, (m[3:] + m[:-3]) / 2)[: len(x)]
    return _hermite(x, y, slopes, extrapolate or False, axis, interpolate.Akima1DInterpolator)
