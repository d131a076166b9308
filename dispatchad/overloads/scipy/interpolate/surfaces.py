"""Splines in two variables."""

from typing import Any

import numpy as np
from scipy import interpolate

from dispatchad.overloads.numpy.support import demand, times
from dispatchad.overloads.scipy.interpolate.base import StandIn, floats, stands_in_for
from dispatchad.overloads.scipy.interpolate.bsplines import (
    Spline,
    make_interp_spline,
    require_interpolation,
)
from dispatchad.tracking import overload


def _along(t: Any, c: Any, k: int, x: Any, order: int) -> Any:
    """A spline at the points `x`, each moved to the nearest end if it lies outside."""
    low, high = t[k], t[-k - 1]
    return Spline(t, c, k)(np.where(x < low, low, np.where(x > high, high, x)), order)


class Surface(StandIn):
    """Stands for a `BivariateSpline`."""

    kind = interpolate.BivariateSpline

    def __init__(self, tx: Any, ty: Any, c: Any, kx: int, ky: int) -> None:
        self.tck, self.degrees = (floats(tx), floats(ty), floats(c)), (int(kx), int(ky))

    def __call__(self, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
        (tx, ty, c), (kx, ky) = self.tck, self.degrees
        rows, columns = len(tx) - kx - 1, len(ty) - ky - 1
        x, y = (floats(x), floats(y)) if grid else np.broadcast_arrays(floats(x), floats(y))
        partial = _along(tx, c[: rows * columns].reshape(rows, columns), kx, x.reshape(-1), dx)
        if not grid:
            basis = _along(ty, np.eye(columns), ky, y.reshape(-1), dy)
            terms = np.where(np.isnan(basis), basis, times(partial, basis))
            return np.sum(terms, 1).reshape(x.shape)
        for points in (x.reshape(-1), y.reshape(-1)):
            if len(points) > 1:
                demand(~(points[1:] < points[:-1]), ValueError("A grid must ascend."))
        return _along(ty, partial.T, ky, y.reshape(-1), dy).T.copy()

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)


stands_in_for(interpolate.BivariateSpline, lambda s: Surface(*[*s.tck, *s.degrees]))


@overload(interpolate.bisplev)
def bisplev(x: Any, y: Any, tck: Any, dx: int = 0, dy: int = 0) -> Any:
    z = Surface(*tck)(x, y, dx, dy)
    return z if len(z) > 1 else z[0] if z.size > 1 else z[0, 0]


@overload(interpolate.RectBivariateSpline)
def rectangular_spline(
    x: Any, y: Any, z: Any, bbox: Any = (), kx: int = 3, ky: int = 3, s: Any = 0
) -> Surface:
    require_interpolation("RectBivariateSpline", s, bbox)
    along_y = make_interp_spline(y, floats(z).T, int(ky), check_finite=False)
    along_x = make_interp_spline(x, along_y.c.T, int(kx), check_finite=False)
    return Surface(along_x.t, along_y.t, along_x.c.reshape(-1), kx, ky)
