"""Looking values up in tables: `interp1d` and regular grids."""

import itertools
from typing import Any

import numpy as np
from scipy import interpolate

from dispatchad.overloads.numpy.creation import array
from dispatchad.overloads.numpy.support import demand
from dispatchad.overloads.scipy.interpolate.base import (
    StandIn,
    at,
    floats,
    in_place_of_axis,
    interval,
    per_point,
    stands_in_for,
)
from dispatchad.overloads.scipy.interpolate.bsplines import make_interp_spline
from dispatchad.private_names import interpolation_kind
from dispatchad.rewriting import see
from dispatchad.tracking import overload
from dispatchad.tracking.exits import no_rule

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}


class Table(StandIn):
    """Stands for an `interp1d`."""

    kind = interpolate.interp1d

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = array(x), array(y)
        # For these SciPy calls `np.interp`, which differs at repeated knots and beside infinities.
        self._is_simple = y.ndim == 1 and x.dtype in (float, int) and y.dtype.char not in "efFD"
        x, y = floats(x), floats(y)
        self.axis, self.rule, self.fill_value = axis % y.ndim, _DEGREES.get(kind, kind), fill_value
        if x.ndim != 1 or len(x) != y.shape[axis]:
            raise ValueError("x and y arrays must be equal in length along interpolation axis.")
        self._values = np.moveaxis(y, axis, 0)
        if not assume_sorted:
            order = np.argsort(x, kind="stable")
            x, self._values = at(x, order), at(self._values, order)
        self.x, self.y = x, np.moveaxis(self._values, 0, axis)
        self._extrapolates = isinstance(fill_value, str)
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        if isinstance(self.rule, int):
            self._spline = make_interp_spline(x, self._values, self.rule, check_finite=False)

    def _within(self, points: Any) -> Any:
        x, y, rule = self.x, self._values, self.rule
        if isinstance(rule, int):
            return self._spline(points)
        if rule == "linear" and self._is_simple and not self._extrapolates:
            return see(np.interp)(points, x, y)
        if rule == "linear":
            i = interval(x, points, "left")
            fraction = (points - at(x, i)) / (at(x, i + 1) - at(x, i))
            return at(y, i) + per_point(fraction, y.ndim) * (at(y, i + 1) - at(y, i))
        middles = x[1:] / 2 + x[:-1] / 2
        steps = {"nearest": middles, "nearest-up": middles, "previous": x[1:], "next": x[:-1]}
        side = "left" if rule in ("nearest", "next") else "right"
        values = at(y, see(np.searchsorted)(steps[rule], points, side))
        if rule in ("previous", "next"):
            has_none = points < x[0] if rule == "previous" else points > x[-1]
            values = np.where(per_point(has_none, y.ndim), np.nan, values)
        return values

    def __call__(self, x: Any) -> Any:
        x = floats(x)
        if x.dtype.kind == "c":
            raise no_rule("interp1d at complex points")
        points, fill = x.reshape(-1), self.fill_value
        y, beyond = self._within(points), (points < self.x[0], points > self.x[-1])
        if self.bounds_error:
            error = ValueError("A value in x_new is outside the interpolation range.")
            demand(~(beyond[0] | beyond[1]), error)
        elif not self._extrapolates:
            fills = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
            for is_outside, value in zip(beyond, fills, strict=True):
                y = np.where(per_point(is_outside, y.ndim), floats(value), y)
        return in_place_of_axis(y, x.shape, self.axis)


def _table_of(f: Any) -> Table:
    return Table(f.x, f.y, interpolation_kind(f), f.axis, True, f.bounds_error, f.fill_value, True)


overload(interpolate.interp1d)(Table)
stands_in_for(interpolate.interp1d, _table_of)


class Grid(StandIn):
    """Stands for a `RegularGridInterpolator`."""

    kind = interpolate.RegularGridInterpolator

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
    ) -> None:
        grid, self.values = [floats(knots) for knots in points], floats(values)
        if self.values.shape[: len(grid)] != tuple(map(len, grid)):
            raise ValueError("The numbers of points and of values differ in some dimension")
        for axis, knots in enumerate(grid):
            if knots[-1] < knots[0]:
                grid[axis], self.values = knots[::-1], np.flip(self.values, axis)
            error = ValueError(f"The points in dimension {axis} must be strictly monotonic")
            demand(grid[axis][1:] > grid[axis][:-1], error)
        self.grid, self.method = tuple(grid), method
        self.bounds_error, self.fill_value = bounds_error, fill_value

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
        if nu is not None:
            raise no_rule("RegularGridInterpolator with `nu`")
        method, count = method or self.method, len(self.grid)
        if method not in ("linear", "nearest") or min(map(len, self.grid)) < 2:
            raise no_rule(f"RegularGridInterpolator with method={method!r} on this grid")
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = np.moveaxis(array(list(np.broadcast_arrays(*map(floats, xi)))), 0, -1)
        else:
            xi = floats(xi[0] if isinstance(xi, tuple) else xi)
            xi = xi.reshape(-1, count) if xi.ndim < 2 else xi
        choices, is_outside, is_nan = [], np.False_, np.False_
        for knots, x in zip(self.grid, xi.reshape(-1, xi.shape[-1]).T, strict=True):
            i = interval(knots, x)
            part = (x - at(knots, i)) / (at(knots, i + 1) - at(knots, i))
            nearest = [(i + (part > 0.5), np.where(np.isnan(x), np.nan, 1))]
            choices.append([(i, 1 - part), (i + 1, part)] if method == "linear" else nearest)
            is_outside = is_outside | (x < knots[0]) | (x > knots[-1])
            is_nan = is_nan | np.isnan(x)
        y: Any = 0
        for corner in itertools.product(*choices):
            term = at(self.values, tuple(i for i, _ in corner))
            for _, weight in corner:
                term = term * per_point(weight, term.ndim)
            y = y + term
        if self.bounds_error:
            demand(~(is_outside | is_nan), ValueError("One of the requested xi is out of bounds"))
        elif self.fill_value is not None:
            y = np.where(per_point(is_outside & ~is_nan, y.ndim), self.fill_value, y)
        return y.reshape(xi.shape[:-1] + y.shape[1:])


overload(interpolate.RegularGridInterpolator)(Grid)
stands_in_for(
    interpolate.RegularGridInterpolator,
    lambda f: Grid(f.grid, f.values, f.method, f.bounds_error, f.fill_value),
)


@overload(interpolate.interpn)
def interpn(points: Any, values: Any, xi: Any, *args: Any, **kwargs: Any) -> Any:
    return Grid(points, values, *args, **kwargs)(xi)
