"""The gamma, error, normal and logistic families of special functions."""

import math

import numpy as np

from dispatchad.ir import Array, Value, dtype_of
from dispatchad.primitives.arithmetic import POSITIVE, divide, imag, log, real, scale, where
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special.base import computed, scipy_function, special
from dispatchad.primitives.special.bessel import i0 as i0
from dispatchad.primitives.ufuncs import UNIT, cos, exp, expm1, greater, log1p, sin

ROOT_PI, ROOT_2, ROOT_2PI = math.sqrt(math.pi), math.sqrt(2), math.sqrt(2 * math.pi)
PROBABILITY = (0.15, 0.85)


# The gamma function and its kin.
def _trigamma(y: Value, x: Value) -> Value:
    if dtype_of(x).kind != "c":
        return zeta(2.0, x)
    is_right = greater(real(x), 0.5)
    right = _trigamma_on_the_right(where(is_right, x, 1 - x))
    # By reflection. This form of `π² / sin²(πx)` does not overflow far from the real axis.
    turn = where(greater(imag(x), 0), x, -x) * (2j * math.pi)
    return where(is_right, right, -4 * math.pi**2 * exp(turn) / expm1(turn) ** 2 - right)


def _trigamma_on_the_right(z: Value) -> Value:
    """Twelve steps of the recurrence, then the asymptotic series."""
    w = divide(1, z + 12)
    series: Value = 0 * w
    for bernoulli in scipy_function("bernoulli")(14)[:1:-2].tolist():
        series = (series + bernoulli) * w * w
    return sum([divide(1, z + k) ** 2 for k in range(12)], w * (1 + w / 2 + series))


def _rgamma_slope(y: Value, x: Value) -> Value:
    """By reflection on the left, where the zeros of `y` meet the poles of digamma."""
    angle = math.pi * x
    reflected = gamma(1 - x) * (cos(angle) - digamma(1 - x) * sin(angle) / math.pi)
    return where(greater(x, 0.25), -y * digamma(x), reflected)


def _zeta_derivative(s: Array, q: Array, *, order: int) -> Array:
    """In `s`: twenty terms, then the Euler-Maclaurin remainder c(s)·w**-s."""
    s, q = np.asarray(s, float), np.asarray(q, float)
    total = sum((-np.log(q + n)) ** order * (q + n) ** -s for n in range(20))
    w, bernoulli = q + 20, scipy_function("bernoulli")(14)
    for i in range(order + 1):
        c = (-1) ** i * math.factorial(i) * w / (s - 1) ** (i + 1) + (0 if i else 0.5)
        for j in range(2, 15, 2):
            rising = np.polyder(np.poly(-np.arange(j - 1.0)), i)
            c = c + bernoulli[j] / math.factorial(j) * np.polyval(rising, s) * w ** (1 - j)
        total = total + math.comb(order, i) * c * (-np.log(w)) ** (order - i) * w**-s
    return np.where(s > -3, total, np.nan)  # further left the terms cancel


def _zeta_derivative_in_offset(y: Value, s: Value, q: Value, order: int) -> Value:
    lower = zeta_derivative(s + 1, q, order=order - 1) if order > 1 else zeta(s + 1, q)
    return -(s * zeta_derivative(s + 1, q, order=order) + order * lower)


zeta_derivative: Elementwise = computed(
    "zeta_derivative",
    _zeta_derivative,
    lambda y, s, q, order: zeta_derivative(s, q, order=order + 1),
    _zeta_derivative_in_offset,
    domain=(1.5, 3.0),
    order=1,
)
zeta: Elementwise = computed(
    "zeta",
    lambda s, q: scipy_function("zeta")(s, q),
    lambda y, s, q: zeta_derivative(s, q, order=1),
    lambda y, s, q: -s * zeta(s + 1, q),
    domain=(1.5, 3.0),
)
zetac = special("zetac", lambda y, s: zeta_derivative(s, 2.0, order=1), domain=(1.5, 3.0))
digamma = special("digamma", _trigamma, domain=POSITIVE)
gamma = special("gamma", lambda y, x: y * digamma(x), domain=POSITIVE)
gammaln = special("gammaln", lambda y, x: digamma(x), domain=POSITIVE)
loggamma = special("loggamma", lambda y, x: digamma(x), domain=POSITIVE)
gammasgn = special("gammasgn", None)
rgamma = special("rgamma", _rgamma_slope)
betaln = special(
    "betaln",
    lambda y, a, b: digamma(a) - digamma(a + b),
    lambda y, a, b: digamma(b) - digamma(a + b),
    domain=POSITIVE,
)
beta = special(
    "beta",
    lambda y, a, b: y * (digamma(a) - digamma(a + b)),
    lambda y, a, b: y * (digamma(b) - digamma(a + b)),
    domain=POSITIVE,
)
binom = special(
    "binom",
    lambda y, n, k: y * (digamma(n + 1) - digamma(n - k + 1)),
    lambda y, n, k: y * (digamma(n - k + 1) - digamma(k + 1)),
    domain=(1.0, 1.6),
)
poch = special(
    "poch",
    lambda y, z, m: y * (digamma(z + m) - digamma(z)),
    lambda y, z, m: y * digamma(z + m),
    domain=POSITIVE,
)


# The error function and its kin.
def _erfcx_derivative(x: Array, *, order: int) -> Array:
    """By recurrence, which cancels far to the right. There the asymptotic series takes over."""
    x = np.asarray(x)
    with np.errstate(all="ignore"):
        before = scipy_function("erfcx")(x)
        found = np.array(2 * x * before - 2 / ROOT_PI)
        for n in range(1, order):
            before, found = found, np.array(2 * x * found + 2 * n * before)
    far = (np.abs(x) > 12) & (x.real >= 0)
    if far.any():
        inverse = 1 / x[far]
        total = term = math.factorial(order) * (-inverse) ** order * inverse / ROOT_PI
        for k in range(1, 20):
            term = term * inverse * inverse * (-(2 * k + order) * (2 * k + order - 1) / (4 * k))
            total = total + term
        found[far] = total
    return found


def _wofz_slope(y: Value, z: Value) -> Value:
    return -1j * erfcx_derivative(-1j * z, order=1)


def _dawsn_slope(y: Value, x: Value) -> Value:
    return 1 - 2 * x * y if y.dtype.kind == "c" else ROOT_PI / 2 * imag(_wofz_slope(y, x))


def normal_density(x: Value) -> Value:
    return exp(-0.5 * x * x) / ROOT_2PI


erfcx_derivative: Elementwise = computed(
    "erfcx_derivative",
    _erfcx_derivative,
    lambda y, x, order: erfcx_derivative(x, order=order + 1),
    domain=(-1.0, 25.0),
    order=1,
)
erf = special("erf", lambda y, x: 2 / ROOT_PI * exp(-x * x))
erfc = special("erfc", lambda y, x: -2 / ROOT_PI * exp(-x * x))
erfi = special("erfi", lambda y, x: 2 / ROOT_PI * exp(x * x))
erfcx = special("erfcx", lambda y, x: erfcx_derivative(x, order=1))
erfinv = special("erfinv", lambda y, x: ROOT_PI / 2 * exp(y * y), domain=UNIT)
erfcinv = special("erfcinv", lambda y, x: -ROOT_PI / 2 * exp(y * y), domain=PROBABILITY)
wofz = special("wofz", _wofz_slope)
dawsn = special("dawsn", _dawsn_slope)
ndtr = special("ndtr", lambda y, x: normal_density(x))
log_ndtr = special("log_ndtr", lambda y, x: divide(2 / ROOT_2PI, erfcx(-x / ROOT_2)))
ndtri = special("ndtri", lambda y, p: ROOT_2PI * exp(0.5 * y * y), domain=PROBABILITY)
ndtri_exp = special("ndtri_exp", lambda y, x: ROOT_2PI / 2 * erfcx(-y / ROOT_2), domain=(-3, -0.3))
owens_t = special(
    "owens_t",
    lambda y, h, a: -0.5 * normal_density(h) * erf(a * h / ROOT_2),
    lambda y, h, a: exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)


# The logistic function and entropies. Zero wins in their slopes as it does in their values.
def _ratio(a: Value, b: Value) -> Value:
    return scale(a, divide(1, b))


expit: Elementwise = special("expit", lambda y, x: y * expit(-x))
log_expit = special("log_expit", lambda y, x: expit(-x))
logit = special("logit", lambda y, p: divide(1, p * (1 - p)), domain=PROBABILITY)
xlogy = special("xlogy", lambda y, a, b: log(b), lambda y, a, b: _ratio(a, b), domain=POSITIVE)
xlog1py = special(
    "xlog1py", lambda y, a, b: log1p(b), lambda y, a, b: _ratio(a, 1 + b), domain=POSITIVE
)
entr = special("entr", lambda y, x: -1 - log(x), domain=POSITIVE)
rel_entr = special(
    "rel_entr", lambda y, a, b: 1 + log(a) - log(b), lambda y, a, b: -_ratio(a, b), domain=POSITIVE
)
kl_div = special(
    "kl_div", lambda y, a, b: log(a) - log(b), lambda y, a, b: 1 - _ratio(a, b), domain=POSITIVE
)
