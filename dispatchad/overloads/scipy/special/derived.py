"""The special functions that are formulas in others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.overloads.numpy.support import demand
from dispatchad.overloads.scipy.special.direct import zeta
from dispatchad.primitives.special.basic import ROOT_2, ROOT_2PI
from dispatchad.tracking import overload, plain
from dispatchad.tracking.exits import no_rule


def _on_arrays(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Like a ufunc, it takes lists, and is silent about the branches that it discards."""

    def function(*inputs: Any) -> Any:
        with np.errstate(all="ignore"):
            return formula(*[asarray(x) if np.ndim(x) else x for x in inputs])[()]

    return function


def _of_reals(function: Any) -> Callable[..., Any]:
    """For a scaled Bessel function, whose factor is 1 on the real line."""

    def unscaled(v: Any, x: Any) -> Any:
        if np.iscomplexobj(x):
            raise no_rule(f"scipy.special.{function.__name__}e of a complex number")
        return function(v, x)

    return unscaled


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return np.where(delta < 0, np.inf, loss)


def _pseudo_huber(delta: Any, r: Any) -> Any:
    loss = r * r * np.divide(delta, delta + np.hypot(delta, r))
    return np.where(delta < 0, np.inf, np.where(delta == 0, delta * abs(r), loss))


def _voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    width = np.where(sigma == 0, 1, sigma)
    profile = special.wofz((x + 1j * gamma) / (ROOT_2 * width)).real / (ROOT_2PI * width)
    # The Lorentzian limit, with the term in sigma² that its curvature there needs.
    square = np.add(x * x, gamma * gamma)
    limit = gamma / (np.pi * square) * (1 + sigma**2 * (3 * x * x - gamma**2) / square**2)
    return np.where(sigma == 0, np.where(square == 0, np.inf, limit), profile)


def _binomial_tail(incomplete: Any, below: float, beyond: float) -> Callable[..., Any]:
    def tail(k: Any, n: Any, p: Any) -> Any:
        k = np.floor(k)
        found = np.where(k == n, beyond, incomplete(k + 1, np.where(k == n, 1, n - k), p))
        return _within((p >= 0) & (p <= 1) & (k <= n), np.where(k < 0, below, found))

    return tail


def _fisher_quantile(m: Any, n: Any, p: Any) -> Any:
    return n * special.betaincinv(m / 2, n / 2, p) / (m * special.betainccinv(n / 2, m / 2, p))


def _sine_of_degrees(x: Any, ahead: int) -> Any:
    """Of an angle `ahead` right angles further. It is exact at their multiples."""
    turns = np.rint(x / 90)
    rest, quadrant = np.deg2rad(x - 90 * turns), (turns + ahead) % 4
    found = np.where(quadrant % 2 == 0, np.sin(rest), np.cos(rest))
    return np.where(abs(x) > 1e14, 0, np.where(quadrant < 2, found, -found))  # SciPy gives up there


def _agm(a: Any, b: Any) -> Any:
    complement = 4 * (a / (a + b)) * (b / (a + b))
    return _within(complement > 0, np.pi / 4 * (a + b) / special.ellipkm1(complement))


def _within(is_valid: Any, value: Any) -> Any:
    return np.where(is_valid, value, np.nan)


def _fisher_tail(m: Any, n: Any, x: Any, upper: bool) -> Any:
    rest = n / (n + m * x)
    if upper:
        return _within(x >= 0, special.betainc(n / 2, m / 2, rest))
    share = np.where(rest < 0.5, 1 - rest, m * x / (n + m * x))  # which holds at infinity too
    return _within(x >= 0, special.betainc(m / 2, n / 2, share))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "log1p": np.log1p,
    "expm1": np.expm1,
    "exp2": np.exp2,
    "cbrt": np.cbrt,
    "round": np.rint,
    "exp10": lambda x: np.power(10.0, x),
    "cosm1": lambda x: -2 * np.sin(x / 2) ** 2,
    "powm1": lambda x, y: np.where(x > 0, np.expm1(y * np.log(x)), np.power(x, y) - 1),
    "sindg": lambda x: _sine_of_degrees(x, 0),
    "cosdg": lambda x: _sine_of_degrees(x, 1),
    "tandg": lambda x: _sine_of_degrees(x, 0) / _sine_of_degrees(x, 1),
    "cotdg": lambda x: _sine_of_degrees(x, 1) / _sine_of_degrees(x, 0),
    "agm": _agm,
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "voigt_profile": _voigt_profile,
    "yn": lambda n, x: special.yv(np.trunc(n), x),
    "kn": lambda n, x: special.kv(np.trunc(n), x),
    "jve": _of_reals(special.jv),
    "yve": _of_reals(special.yv),
    "hankel1e": lambda v, z: special.hankel1(v, z) * np.exp(-1j * z),
    "hankel2e": lambda v, z: special.hankel2(v, z) * np.exp(1j * z),
    "eval_chebyc": lambda n, x: 2 * special.eval_chebyt(n, x / 2),
    "eval_chebys": lambda n, x: special.eval_chebyu(n, x / 2),
    "eval_sh_legendre": lambda n, x: special.eval_legendre(n, 2 * x - 1),
    "eval_sh_chebyt": lambda n, x: special.eval_chebyt(n, 2 * x - 1),
    "eval_sh_chebyu": lambda n, x: special.eval_chebyu(n, 2 * x - 1),
    "chdtr": lambda v, x: special.gammainc(v / 2, x / 2),
    "chdtrc": lambda v, x: special.gammaincc(v / 2, x / 2),
    "chdtri": lambda v, p: 2 * special.gammainccinv(v / 2, p),
    "gdtr": lambda a, b, x: _within(x >= 0, special.gammainc(b, a * x)),
    "gdtrc": lambda a, b, x: _within(x >= 0, special.gammaincc(b, a * x)),
    "pdtr": lambda k, m: np.where(k < 0, np.nan, special.gammaincc(np.floor(k) + 1, m)),
    "pdtrc": lambda k, m: np.where(k < 0, np.nan, special.gammainc(np.floor(k) + 1, m)),
    "bdtr": _binomial_tail(special.betaincc, np.nan, 1.0),
    "bdtrc": _binomial_tail(special.betainc, 1.0, 0.0),
    "nbdtr": lambda k, n, p: _within(k > -1, special.betainc(np.trunc(n), np.trunc(k) + 1, p)),
    "nbdtrc": lambda k, n, p: _within(k > -1, special.betaincc(np.trunc(n), np.trunc(k) + 1, p)),
    "fdtr": lambda m, n, x: _fisher_tail(m, n, x, upper=False),
    "fdtrc": lambda m, n, x: _fisher_tail(m, n, x, upper=True),
    "fdtri": _fisher_quantile,
}
# These formulas hold at inf and NaN too.
_EXACT = ("log1p", "expm1", "exp2", "cbrt", "round", "exp10", "cosm1", "sindg", "cosdg", "huber")
for _name, _formula in _FORMULAS.items():
    _register = overload if _name in _EXACT else overload_while_finite
    _register(getattr(special, _name))(_on_arrays(_formula))


@overload(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    n = np.asarray(plain(n, "the order of polygamma"))
    higher = (-1.0) ** (n + 1) * special.gamma(n + 1.0) * zeta(np.maximum(n, 1) + 1.0, x)
    return np.where(n == 0, special.digamma(asarray(x)), higher)


@overload(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Any:
    a, d = asarray(a), int(d)
    demand(~(a <= (d - 1) / 2), ValueError("condition a > 0.5 * (d-1) not met"))
    terms = special.gammaln(a[..., None] - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, -1)


@overload(special.factorial)
def factorial(n: Any, exact: bool = False, extend: str = "zero") -> Any:
    if exact:
        return special.factorial(plain(n, "an exact factorial"), exact, extend)
    n = asarray(n)
    found = special.gamma(n + 1.0)
    return np.where(n < 0, 0, found)[()] if extend == "zero" else found


@overload(special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact:
        return special.comb(*plain((N, k), "an exact count"), exact=True, repetition=repetition)
    n, k = asarray(N), asarray(k)
    if repetition:
        return np.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))[()]
    return np.where((k <= n) & (n >= 0) & (k >= 0), special.binom(n, k), 0)[()]


@overload(special.perm)
def perm(N: Any, k: Any, exact: bool = False) -> Any:
    if exact:
        return special.perm(*plain((N, k), "an exact count"), exact=True)
    n, k = asarray(N), asarray(k)
    return np.where((k <= n) & (n >= 0) & (k >= 0), special.poch(n - k + 1, k), 0)[()]


def _bessel_derivative(function: Any, weight: int, sign: int = 1) -> Callable[..., Any]:
    def derivative(v: Any, z: Any, n: int = 1) -> Any:
        v, z = asarray(v), asarray(z)
        terms = [weight**k * math.comb(n, k) * function(v - n + 2 * k, z) for k in range(n + 1)]
        return sum(terms) * (sign / 2) ** n

    return derivative


overload(special.jvp)(_bessel_derivative(special.jv, -1))
overload(special.yvp)(_bessel_derivative(special.yv, -1))
overload(special.ivp)(_bessel_derivative(special.iv, 1))
overload(special.kvp)(_bessel_derivative(special.kv, 1, -1))
overload(special.h1vp)(_bessel_derivative(special.hankel1, -1))
overload(special.h2vp)(_bessel_derivative(special.hankel2, -1))


def _whole_numbers(name: str, *indices: Any) -> list[Any]:
    found = [np.asarray(plain(index, f"an index of {name}")) for index in indices]
    if any(np.any(index != np.floor(index)) for index in found):
        raise no_rule(f"scipy.special.{name} with a fractional index")
    return [index.astype(int) for index in found]


def _normalised_legendre(n: Any, m: Any, cosine: Any, sine: Any) -> Any:
    """The associated Legendre function times sqrt((n - m)! / (n + m)!)."""
    k, gammaln = np.abs(m), special.gammaln
    degree = np.maximum(n - k, 0)
    odd_factorial = gammaln(k + 0.5) + k * math.log(2) - gammaln(0.5)
    size = np.exp(odd_factorial + (gammaln(degree + 1) - gammaln(n + k + 1)) / 2)
    factor = np.where(k > n, 0, np.where(m > 0, (-1.0) ** k, 1) * size)
    return factor * sine**k * special.eval_gegenbauer(degree, k + 0.5, cosine)


@overload_while_finite(special.lpmv)
def lpmv(m: Any, v: Any, x: Any) -> Any:
    (m, n), x = _whole_numbers("lpmv", m, v), asarray(x)
    n = np.where(n < 0, -n - 1, n)
    with np.errstate(all="ignore"):
        # Where the order exceeds the degree, SciPy gives 0 or NaN.
        factor = np.where(
            abs(m) > n, special.lpmv(m, n, 0.5), np.sqrt(special.poch(n - m + 1, 2 * m))
        )
        sines = ((1 - x) * (1 + x)) ** (abs(m) / 2)
    return factor * sines * _normalised_legendre(n, m, x, 1.0)


def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any) -> Any:
    (n, m), theta = _whole_numbers("sph_harm_y", n, m), asarray(theta)
    # SciPy continues the function beyond the poles by its reflection.
    sine = np.where(np.sin(theta) < 0, -1, 1) * np.sin(theta)
    polar = _normalised_legendre(n, m, np.cos(theta), sine)
    return np.sqrt((2 * n + 1) / (4 * np.pi)) * polar * np.exp(1j * m * asarray(phi))


if hasattr(special, "sph_harm_y"):  # since SciPy 1.15
    overload(special.sph_harm_y)(sph_harm_y)
