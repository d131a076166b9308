"""Splines in the B-spline basis."""

from typing import Any

import numpy as np
from scipy import interpolate

from dispatchad.overloads.numpy.support import demand
from dispatchad.overloads.scipy.interpolate.base import (
    MOST_DENSE,
    StandIn,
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
from dispatchad.tracking import overload, plain
from dispatchad.tracking.exits import no_rule


class Spline(StandIn):
    """Stands for a `BSpline`, with the coefficients along the first axis."""

    kind = interpolate.BSpline

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c, self.k = t, c[: len(t) - k - 1], k
        self.extrapolate, self.axis = extrapolate, axis % c.ndim

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, t, k = floats(x), self.t, self.k
        points, low, high = x.reshape(-1), t[k], t[-k - 1]
        if extrapolate == "periodic":
            points = low + (points - low) % (high - low)
        first = interval(t[k : len(t) - k], points)
        values = [at(self.c, first + j) for j in range(k + 1)]
        knots = [per_point(at(t, first + j), self.c.ndim) for j in range(2 * k + 1)]
        place = per_point(points, self.c.ndim)
        # De Boor's algorithm, whose first `nu` rounds take differences in place of blends.
        for step in range(1, k + 1):
            for j in range(k, step - 1, -1):
                slope = (values[j] - values[j - 1]) / (knots[j + 1 + k - step] - knots[j])
                blend = values[j - 1] + slope * (place - knots[j])
                values[j] = (k + 1 - step) * slope if step <= nu else blend
        y = values[k] if nu <= k else np.zeros(values[k].shape, self.c.dtype)
        # Where the last knot is repeated too often, SciPy's last interval is empty and gives 0.
        y = np.where(knots[k] == knots[k + 1], 0, y) if k else y
        y = y if nu < k else nan_at_nan(y, points)
        y = y if extrapolate else outside_is_nan(y, points, low, high)
        return in_place_of_axis(y, x.shape, self.axis)

    def derivative(self, nu: int = 1) -> "Spline":
        t, c, k = self.t, self.c, self.k
        if nu == 0:
            return self
        if not 0 < nu <= k:
            raise no_rule(f"BSpline.derivative of order {nu}")
        c = k * (c[1:] - c[:-1]) / per_point(t[k + 1 : -1] - t[1 : -k - 1], c.ndim)
        return Spline(t[1:-1], c, k - 1, self.extrapolate, self.axis).derivative(nu - 1)


@overload(interpolate.BSpline)
def bspline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    t = floats(t)
    demand(np.isfinite(t), ValueError("Knots should not have nans or infs."))
    demand(t[1:] >= t[:-1], ValueError("Knots must be in a non-decreasing order."))
    demand(t[k] < t[-k - 1], ValueError("Need at least two internal knots."))
    return Spline(t, np.moveaxis(floats(c), axis, 0), int(k), extrapolate, axis)


stands_in_for(interpolate.BSpline, lambda s: Spline(s.t, s.c, s.k, s.extrapolate, s.axis))


@overload(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        tck = (tck.t, tck.c, tck.k)
    if floats(tck[1]).ndim != 1:
        raise no_rule("splev of a parametric curve")
    return _Fitted(bspline(*tck), ext)(x, der)


def _default_knots(x: Any, k: int) -> Any:
    if k == 0:
        return np.concatenate([x, x[-1:]])
    sites, unused = (x if k % 2 else (x[1:] + x[:-1]) / 2), (k + 1) // 2
    return np.concatenate([x[[0] * (k + 1)], sites[unused:-unused], x[[-1] * (k + 1)]])


def _collocated(t: Any, k: int, x: Any, y: Any) -> Any:
    """The coefficients of the spline through the points."""
    if len(x) <= MOST_DENSE:
        basis = Spline(t, np.eye(len(x)), k)(x)
        return np.linalg.solve(basis, y.reshape(len(x), -1)).reshape(y.shape)
    # Of any k + 1 neighbouring basis functions, one spline holds each that a point can meet.
    places = np.arange(len(x))[:, None]
    sums = Spline(t, 1.0 * (places % (k + 1) == np.arange(k + 1)), k)(x)
    first = plain(interval(t[k : len(t) - k], x))[:, None]
    columns = first + (np.arange(k + 1) - first) % (k + 1)
    return solved(sums.reshape(-1), np.repeat(places, k + 1), columns.ravel(), y)


@overload(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    if bc_type not in (None, "not-a-knot"):
        raise no_rule("make_interp_spline with `bc_type` (CubicSpline takes it)")
    x, y = knots_and_values(x, y, axis, check_finite)
    passes_through_coefficients = t is None and k <= 1
    t = _default_knots(x, k) if t is None else floats(t)
    if len(t) != len(x) + k + 1:
        raise ValueError(f"Got {len(t)} knots for {len(x)} points and degree {k}.")
    if not passes_through_coefficients:
        y = _collocated(t, k, x, y)
    return Spline(t, y, k, True, axis)


class _Fitted(StandIn):
    """Stands for a `UnivariateSpline`."""

    kind = interpolate.UnivariateSpline

    def __init__(self, spline: Spline, ext: Any) -> None:
        self._spline, self.ext = spline, ext

    def derivative(self, n: int = 1) -> "_Fitted":
        return _Fitted(self._spline.derivative(n), 1 if self.ext in (3, "const") else self.ext)

    def __call__(self, x: Any, nu: int = 0, ext: Any = None) -> Any:
        t, k = self._spline.t, self._spline.k
        x, low, high = floats(x), t[k], t[-k - 1]
        ext, is_inside = self.ext if ext is None else ext, (x >= low) & (x <= high)
        if ext in (2, "raise"):
            demand(is_inside, ValueError("Found x value not in the domain"))
        if ext in (3, "const") and nu == 0:
            x = np.where(is_inside, x, np.where(x < low, low, high))
        y = self._spline(x, nu)
        return np.where(is_inside, y, 0) if ext in (1, "zeros") else y


def _fitted_to_plain_data(fitted: Any) -> _Fitted:
    knots, c = fitted.get_knots(), fitted.get_coeffs()
    k = len(c) - len(knots) + 1
    return _Fitted(Spline(np.pad(knots, k, "edge"), c, k), fitted.ext)


stands_in_for(interpolate.UnivariateSpline, _fitted_to_plain_data)


def require_interpolation(name: str, s: Any, bounds: Any) -> None:
    """A smoothing spline chooses its knots from the data."""
    if s is None or s != 0 or any(bound is not None for bound in bounds):
        raise no_rule(f"{name} with smoothing (`s=0` interpolates) or with bounds of its own")


@overload(interpolate.UnivariateSpline)
def univariate_spline(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (),
    k: int = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: bool = False,
) -> _Fitted:
    require_interpolation("UnivariateSpline", s, bbox)
    return _Fitted(make_interp_spline(x, y, int(k), check_finite=check_finite), ext)


@overload(interpolate.InterpolatedUnivariateSpline)
def interpolated_spline(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (),
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> _Fitted:
    return univariate_spline(x, y, w, bbox, k, 0, ext, check_finite)


@overload(interpolate.splrep)
def splrep(
    x: Any, y: Any, w: Any = None, xb: Any = None, xe: Any = None, k: int = 3, *, s: Any = None
) -> tuple[Any, Any, int]:
    require_interpolation("splrep", 0 if s is None and w is None else s, (xb, xe))
    spline = make_interp_spline(x, y, int(k), check_finite=False)
    return spline.t, np.concatenate([spline.c, np.zeros(spline.k + 1)]), spline.k
