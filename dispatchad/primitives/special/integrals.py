"""Exponential, trigonometric and elliptic integrals, and functions defined by an equation."""

import math
from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.arithmetic import POSITIVE, divide, log, where
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special.base import ORDER, computed, output_of, scipy_function, special
from dispatchad.primitives.special.bessel import SPHERICAL
from dispatchad.primitives.special.series import exprel, hyp2f1
from dispatchad.primitives.ufuncs import (
    UNIT,
    absolute,
    cos,
    cosh,
    equal,
    exp,
    less,
    maximum,
    sin,
    sqrt,
)

expi = special("expi", lambda y, x: exp(x) / x, domain=POSITIVE)
exp1 = special("exp1", lambda y, x: -exp(-x) / x, domain=POSITIVE)
expn: Elementwise = special(
    "expn",
    ORDER,
    lambda y, n, x: -where(equal(n, 0), y + y / x, expn(maximum(n - 1, 0), x)),
    domain=POSITIVE,
)
spence = special("spence", lambda y, x: divide(-1, exprel(log(x))), domain=POSITIVE)
sine_integral = output_of("sici", 0, "si", lambda y, x: SPHERICAL["spherical_jn"](0, x))
cosine_integral = output_of("sici", 1, "ci", lambda y, x: cos(x) / x, domain=POSITIVE)
sinh_integral = output_of("shichi", 0, "shi", lambda y, x: SPHERICAL["spherical_in"](0, x))
cosh_integral = output_of("shichi", 1, "chi", lambda y, x: cosh(x) / x, domain=POSITIVE)
fresnel_sine = output_of("fresnel", 0, "fresnel_s", lambda y, x: sin(math.pi / 2 * x * x))
fresnel_cosine = output_of("fresnel", 1, "fresnel_c", lambda y, x: cos(math.pi / 2 * x * x))

wrightomega = special("wrightomega", lambda y, x: y / (1 + y))
lambertw = computed(
    "lambertw",
    lambda z, k, tol: scipy_function("lambertw")(z, k, tol),
    lambda y, z, k, tol: exp(-y) / (1 + y),
    None,
    lowest=1j,
    domain=POSITIVE,
    tol=1e-8,
)


def _complete_slope(m: Value, closed_form: Value, a: float, direction: int) -> Value:
    """The closed form cancels near zero, where the series is at its best."""
    near = less(absolute(m), 0.25)
    return where(
        near, direction * math.pi / 8 * hyp2f1(a, 1.5, 2.0, where(near, m, 0)), closed_form
    )


def _first_kind_slope(value: Value, m: Value, rest: Value) -> Value:
    return _complete_slope(m, (ellipe(m) - rest * value) / (2 * m * rest), 1.5, 1)


ellipk = special("ellipk", lambda y, m: _first_kind_slope(y, m, 1 - m), domain=UNIT)
ellipkm1 = special("ellipkm1", lambda y, p: -_first_kind_slope(y, 1 - p, p), domain=POSITIVE)
ellipe = special(
    "ellipe", lambda y, m: _complete_slope(m, (y - ellipk(m)) / (2 * m), 0.5, -1), domain=UNIT
)


def delta_amplitude(phi: Value, m: Value) -> Value:
    return sqrt(1 - m * sin(phi) ** 2)


def _legendre_d(phi: Array, m: Array) -> Any:
    """(F - E) / m, without the cancellation."""
    carlson, turns = scipy_function("elliprd"), np.rint(phi / np.pi)
    sine = np.sin(phi - turns * np.pi)
    part = sine**3 * carlson(np.cos(phi) ** 2, 1 - m * sine**2, 1.0)
    return (part + 2 * turns * carlson(0.0, np.where(turns == 0, 1, 1 - m), 1.0)) / 3


def _first_kind_in_parameter(phi: Value, m: Value) -> Value:
    edge = sin(phi) * cos(phi) / delta_amplitude(phi, m)
    return (ellipkinc(phi, m) - legendre_d(phi, m) - edge) / (2 * (1 - m))


legendre_d = computed(
    "legendre_d",
    _legendre_d,
    lambda y, phi, m: sin(phi) ** 2 / delta_amplitude(phi, m),
    lambda y, phi, m: (_first_kind_in_parameter(phi, m) - y / 2) / m,
    domain=(0.2, 0.8),
)
ellipkinc = special(
    "ellipkinc",
    lambda y, phi, m: divide(1, delta_amplitude(phi, m)),
    lambda y, phi, m: _first_kind_in_parameter(phi, m),
    domain=(0.2, 0.8),
)
ellipeinc = special(
    "ellipeinc",
    lambda y, phi, m: delta_amplitude(phi, m),
    lambda y, phi, m: -0.5 * legendre_d(phi, m),
    domain=(0.2, 0.8),
)
jacobi_amplitude = output_of(
    "ellipj",
    3,
    "jacobi_amplitude",
    lambda phi, u, m: delta_amplitude(phi, m),
    lambda phi, u, m: -delta_amplitude(phi, m) * _first_kind_in_parameter(phi, m),
    domain=(0.2, 0.8),
)
