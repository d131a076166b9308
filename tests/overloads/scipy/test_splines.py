"""The splines of FITPACK's interface."""

import numpy as np
import pytest
from checks import check
from scipy import interpolate

import dispatchad as ad

T, U = np.array([0, 0.3, 0.8, 1.0, 1.7, 2.0]), np.linspace(0, 2, 5)
Y, Z = np.cos(T), np.sin(T[:, None] * U + U)
SURFACE = interpolate.RectBivariateSpline(T, U, Z, ky=2)
TCK = (*SURFACE.tck, *SURFACE.degrees)
X = [0.45, 1.2, 2.3]  # the last lies outside

CASES = {
    "grid": lambda x: SURFACE(x, x[:2]),
    "points": lambda x: SURFACE.ev(x, x[::-1]) + SURFACE(x, 0.7, dx=1, dy=1, grid=False),
    "bisplev": lambda x: interpolate.bisplev(x[0], x[1], TCK) * interpolate.bisplev(1, x, TCK),
    "new surface": lambda x: interpolate.RectBivariateSpline(T, U * x[1], Z**2 + Z * x[0], kx=2).ev(
        x, 1
    ),
    "splrep": lambda x: interpolate.splev(x, interpolate.splrep(T * x[1], Y + T * x[0], k=4)),
    "ext": lambda x: sum(interpolate.splev(x, interpolate.splrep(T, Y), ext=e) for e in (1, 3)),
    "interpolated": lambda x: interpolate.InterpolatedUnivariateSpline(T, np.exp(T * x[0]), k=2)(x),
    "slope": lambda x: interpolate.UnivariateSpline(T, Y * x[0], s=0, ext=3).derivative()(x),
}


@pytest.mark.parametrize("name", CASES)
def test_spline(name):
    check(CASES[name], X, [0.9, 1.4, 1.9], backends=())


def test_smoothing_is_refused():
    with pytest.raises(ad.NoRuleError, match="smoothing"):
        ad.gradient(lambda x: interpolate.UnivariateSpline(T, Y * x[0])(1.0), np.ones(1))
