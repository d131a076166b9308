"""Bessel, Hankel and Airy functions."""

import math
from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.arithmetic import POSITIVE, real
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special.base import ORDER, computed, output_of, scipy_function, special
from dispatchad.primitives.ufuncs import exp, maximum, sign

AWAY_FROM_ZERO = (0.8, 2.5)


def _neighbours(function: Elementwise, v: Value, x: Value, weight: int, **params: object) -> Value:
    """Half of order `v - 1` plus `weight` halves of order `v + 1`."""
    v = real(v)
    return 0.5 * (function(v - 1, x, **params) + weight * function(v + 1, x, **params))


def _cylinder(name: str, weight: int) -> Elementwise:
    primitive: Elementwise = special(
        name, ORDER, lambda y, v, x: _neighbours(primitive, v, x, weight), domain=AWAY_FROM_ZERO
    )
    return primitive


jv, yv = _cylinder("jv", -1), _cylinder("yv", -1)
hankel1, hankel2 = _cylinder("hankel1", -1), _cylinder("hankel2", -1)


def _ive_order_derivative(v: Array, x: Array, *, order: int) -> Any:
    """From the power series. Its terms form a smooth bell, so a wide one is summed by strides."""
    if np.iscomplexobj(x):
        ORDER()
    v, x = (a[..., None].astype(float) for a in np.broadcast_arrays(v, x))
    with np.errstate(all="ignore"):
        peak = (np.hypot(v, x) - v) / 2
        stride = np.maximum(np.floor(np.sqrt(peak) / 3), 1)
        m = np.maximum(np.floor(peak) - 60 * stride, 0) + stride * np.arange(120)
        gammaln, log_half, a = scipy_function("gammaln"), np.log(x / 2), m + v + 1
        terms = np.exp((m + a - 1) * log_half - x - gammaln(m + 1) - gammaln(a))
        # The derivatives of a term's logarithm, and from them by Leibniz's rule its own.
        of_log = [log_half - scipy_function("digamma")(a)]
        of_log += [-scipy_function("polygamma")(n, a) for n in range(1, order)]
        found = [terms * scipy_function("gammasgn")(a) * stride]
        for n in range(order):
            found.append(sum(math.comb(n, k) * of_log[n - k] * found[k] for k in range(n + 1)))
        return np.where((x == 0) & (v > 0), 0, found[-1]).sum(-1)


def _ive_order_derivative_slope(y: Value, v: Value, x: Value, order: int) -> Value:
    lower = ive_order_derivative(v, x, order=order - 1) if order > 1 else ive(v, x)
    return ive_order_derivative(v + 1, x, order=order) + (v * y + order * lower) / x - y


ive_order_derivative: Elementwise = computed(
    "ive_order_derivative",
    _ive_order_derivative,
    lambda y, v, x, order: ive_order_derivative(v, x, order=order + 1),
    _ive_order_derivative_slope,
    domain=AWAY_FROM_ZERO,
    order=1,
)
# Of real arguments only, as its scale factor is not analytic.
ive: Elementwise = special(
    "ive",
    lambda y, v, x: ive_order_derivative(v, x, order=1),
    lambda y, v, x: _neighbours(ive, v, x, 1) - sign(x) * y,
    domain=AWAY_FROM_ZERO,
)
iv: Elementwise = special(
    "iv",
    lambda y, v, x: exp(x) * ive_order_derivative(v, x, order=1),
    lambda y, v, x: _neighbours(iv, v, x, 1),
    domain=AWAY_FROM_ZERO,
)


def _kve_order_derivative(v: Array, x: Array, *, order: int) -> Array:
    """From K = ∫ exp(-x cosh t) cosh(vt) dt, where the trapezoid rule converges geometrically."""
    v, x = np.broadcast_arrays(v, x)
    if np.iscomplexobj(x):
        ORDER()
    with np.errstate(all="ignore"):
        end = np.ones(x.shape)
        for _ in range(8):  # to where the integrand has fallen by e**-50
            end = 2 * np.arcsinh(np.sqrt((50 + (np.abs(v) + order) * end) / (2 * x)))
        count = 256
        total = np.zeros(x.shape)
        for t in (end * (node / count) for node in range(1, count)):
            decay = -2 * x * np.sinh(t / 2) ** 2
            mirror = np.expm1(-2 * np.abs(v) * t)
            parity = -np.sign(v) * mirror if order % 2 else 2 + mirror
            total += t**order * np.exp(decay + np.abs(v) * t) * parity
        return total * end / (2 * count)


kve_order_derivative: Elementwise = computed(
    "kve_order_derivative",
    _kve_order_derivative,
    lambda y, v, x, order: kve_order_derivative(v, x, order=order + 1),
    lambda y, v, x, order: y - _neighbours(kve_order_derivative, v, x, 1, order=order),
    domain=AWAY_FROM_ZERO,
    order=1,
)
kve: Elementwise = special(
    "kve",
    lambda y, v, x: kve_order_derivative(v, x, order=1),
    lambda y, v, x: y - _neighbours(kve, v, x, 1),
    domain=AWAY_FROM_ZERO,
)
kv: Elementwise = special(
    "kv",
    lambda y, v, x: exp(-x) * kve_order_derivative(v, x, order=1),
    lambda y, v, x: -_neighbours(kv, v, x, 1),
    domain=AWAY_FROM_ZERO,
)

j0 = special("j0", lambda y, x: -j1(x))
j1: Elementwise = special("j1", lambda y, x: 0.5 * (j0(x) - jv(2.0, x)))
y0 = special("y0", lambda y, x: -y1(x), domain=POSITIVE)
y1: Elementwise = special("y1", lambda y, x: y0(x) - y / x, domain=POSITIVE)
i0 = special("i0", lambda y, x: i1(x))
i1: Elementwise = special("i1", lambda y, x: 0.5 * (i0(x) + iv(2.0, x)))
i0e = special("i0e", lambda y, x: i1e(x) - sign(x) * y)
i1e: Elementwise = special("i1e", lambda y, x: 0.5 * (i0e(x) + ive(2.0, x)) - sign(x) * y)
k0 = special("k0", lambda y, x: -k1(x), domain=POSITIVE)
k1: Elementwise = special("k1", lambda y, x: -k0(x) - y / x, domain=POSITIVE)
k0e = special("k0e", lambda y, x: y - k1e(x), domain=POSITIVE)
k1e: Elementwise = special("k1e", lambda y, x: y - k0e(x) - y / x, domain=POSITIVE)


def spherical_slope(name: str, n: Value, x: Value) -> Value:
    """The form of the recurrence that does not divide by `x`."""
    function, n = SPHERICAL[name], real(n)
    below, above = n * function(maximum(n - 1, 0), x), (n + 1) * function(n + 1, x)
    combined = below + above if name in ("spherical_in", "spherical_kn") else below - above
    return (-combined if name == "spherical_kn" else combined) / (2 * n + 1)


def _spherical(name: str) -> Elementwise:
    return computed(
        name,
        lambda n, x: scipy_function(name)(n, x),
        ORDER,
        lambda y, n, x: spherical_slope(name, n, x),
        domain=AWAY_FROM_ZERO,
    )


SPHERICAL = {f"spherical_{kind}n": _spherical(f"spherical_{kind}n") for kind in "jyik"}

airy_ai = output_of("airy", 0, "airy_ai", lambda y, x: airy_ai_prime(x))
airy_ai_prime: Elementwise = output_of("airy", 1, "airy_ai_prime", lambda y, x: x * airy_ai(x))
airy_bi = output_of("airy", 2, "airy_bi", lambda y, x: airy_bi_prime(x))
airy_bi_prime: Elementwise = output_of("airy", 3, "airy_bi_prime", lambda y, x: x * airy_bi(x))
