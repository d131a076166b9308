"""Quantities of pint and of astropy, which convert units by their own code."""

import math

import numpy as np
import pytest
from checks import agrees, named
from scipy import integrate, special

pint = pytest.importorskip("pint")
u = pytest.importorskip("astropy.units")
constants = pytest.importorskip("astropy.constants")
Q = pint.Quantity
LENGTHS = [1.0, 2.0, 5.0] * u.km


def updated_in_pint(x):
    total = Q(np.zeros(3), "m")
    total += x * Q(1.0, "km")
    total[1] = Q(x[0], "cm")
    total.ito("ft")
    return total.magnitude


@named(
    lambda x: float(np.sin(x[0] * Q(30.0, "deg"))),
    lambda x: (Q(x, "km") / Q(x[1], "minute")).to("m/s").magnitude,
    lambda x: (Q(np.arange(3.0), "m") * x + x[0] * Q(2.0, "ft")).m_as("inch"),
    lambda x: (np.arange(3.0) * Q(x, "m")).sum().m * np.sqrt(np.mean(Q(x, "m") ** 2)).m,
    lambda x: Q(20 * x, "degC").to("degF").m * math.exp(Q(x[0], "m") / Q(1, "ft")),
    lambda x: np.concatenate([Q(x, "m"), Q(x, "cm")]).m * np.maximum(Q(x, "m"), Q(90, "cm")).m[0],
    lambda x: np.interp(Q(x, "m"), Q([0.0, 300], "cm"), Q(x[:2], "s")).m,
    lambda x: (
        x * (Q(x[0], "m") < Q(80, "cm")) * np.trapezoid(Q(x, "W"), Q(np.arange(3), "h")).m_as("J")
    ),
    lambda x: np.array([Q(v, "m") / Q(1, "cm") for v in x]),
    updated_in_pint,
)
def test_pint(f):
    agrees(f)


def updated_in_astropy(x):
    total = np.zeros(3) * u.m
    total += x * u.km
    total[1] = x[0] * u.cm
    total *= x[2] / u.s
    total <<= u.km / u.h
    return total.value


@named(
    lambda x: (x[0] * u.km / (x[1] * u.minute)).to_value(u.m / u.s),
    lambda x: (LENGTHS * x + x[0] * u.m).si.value * (x / LENGTHS).cgs.value,
    lambda x: np.sin(30 * x * u.deg).value * np.arctan2(x * u.m, LENGTHS).to_value(u.deg),
    lambda x: (constants.G * x[0] * u.M_sun / (x * u.au) ** 2).decompose().value,
    lambda x: (x * u.m).sum().value * np.mean(x * u.m).value * (x * u.m).std().value,
    lambda x: float(x[0] * u.km / u.m) * math.exp(x[1] * u.cm / u.m),
    lambda x: (
        np.array([v * u.km / u.m for v in x]) * u.Quantity([x[0] * u.m, x[1] * u.cm]).value[1]
    ),
    lambda x: np.concatenate([x * u.m, LENGTHS]).value * np.linalg.norm(x * u.m).value,
    lambda x: np.append((x - [0.7, 1.3, 0.4]) * u.m, (x - [0.7, 1.3, 0.4]) * u.km).value,
    lambda x: (500 * x * u.nm).to(u.eV, equivalencies=u.spectral()).value,
    lambda x: (x * u.deg_C).to_value(u.K, u.temperature()) * np.where(x * u.m > 1 * u.m, x, 2),
    lambda x: np.trapezoid(x * u.W, LENGTHS).value * np.interp(1500 * u.m, LENGTHS, x * u.s).value,
    lambda x: special.erf(x * u.cm / u.m).value * integrate.simpson((x * u.m).value),
    lambda x: (x * u.m)[1].value * max(x * u.m).value * np.sqrt(x * u.m**2).to_value("cm"),
    lambda x: (x * u.ABmag).to_value(u.Jy) * np.dot(x * u.m, LENGTHS).si.value,
    updated_in_astropy,
)
def test_astropy(f):
    agrees(f, recordings=1)


def test_astropy_models():
    from astropy.modeling import models

    agrees(lambda x: models.Gaussian1D(*x)(np.arange(3.0)) + models.Linear1D(2, 1)(x))


def test_astropy_coordinates():
    from astropy.coordinates import SkyCoord

    other = SkyCoord(10 * u.deg, 20 * u.deg)
    agrees(lambda x: SkyCoord(x[0] * u.rad, x[2] * u.rad).separation(other).deg)
