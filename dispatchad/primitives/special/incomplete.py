"""The incomplete gamma and beta functions and their inverses, in every argument.

A derivative in the shape parameters is the integral of the density's, which has no closed form.
Over the whole line it vanishes, so a fixed quadrature rule takes it over the lighter tail.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.arithmetic import POSITIVE, divide, log, scale, where
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special.base import computed, special
from dispatchad.primitives.special.basic import (
    PROBABILITY,
    betaln,
    digamma,
    gammaln,
    xlog1py,
    xlogy,
    zeta,
)
from dispatchad.primitives.ufuncs import exp, isinf, log1p

Orders = tuple[int, ...]

# A double-exponential rule on the half line, long enough for shape parameters down to 1e-8.
_STEP = 1 / 8
_GRID = np.arange(-3.75, 23, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_NODES_AT_ONCE = 24


def _polygamma(n: int, x: Value | float) -> Value:
    return (-1) ** (n + 1) * math.factorial(n) * zeta(n + 1.0, x) if n else digamma(x)


def _relative_derivative(of_log: Callable[[Orders], Value], orders: Orders) -> Value:
    """A mixed derivative of f divided by f, from those of log f, by Leibniz's rule on f' = f·L'."""
    first = next(place for place, order in enumerate(orders) if order)
    rest = [order - (place == first) for place, order in enumerate(orders)]
    total = of_log(orders)
    for kept in itertools.product(*[range(order + 1) for order in rest]):
        if any(kept):
            moved = tuple(order - k for order, k in zip(orders, kept, strict=True))
            ways = math.prod(map(math.comb, rest, kept))
            total = total + ways * of_log(moved) * _relative_derivative(of_log, kept)
    return total


def _tail_integral(
    integrand: Callable[[Array], Array], start: Array, upward: Array, rate: Array
) -> Array:
    """The integral up to `start` of a function whose total is zero and which decays at `rate`."""
    step = np.where(upward, 1, -1) / np.maximum(rate, 1)
    total = np.zeros(step.shape)
    for first in range(0, len(_NODES), _NODES_AT_ONCE):
        chunk = slice(first, first + _NODES_AT_ONCE)
        terms = integrand(start + np.multiply.outer(_NODES[chunk], step))
        total += np.tensordot(_WEIGHTS[chunk], terms, 1)
        if _NODES[chunk][-1] > 40 and not (np.abs(terms[-1]) > 1e-25 * np.abs(total)).any():
            break
    return np.where(np.isinf(start), 0, -step * total)


def gamma_density(a: Value, x: Value) -> Value:
    return where(isinf(x), 0, exp(xlogy(a - 1, x) - x - gammaln(a)))


def _gamma_factor(a: Value, log_x: Value, order: int) -> Value:
    def of_log(orders: Orders) -> Value:
        return log_x - digamma(a) if orders == (1,) else -_polygamma(orders[0] - 1, a)

    return _relative_derivative(of_log, (order,))


def _gammainc_derivative(a: Array, x: Array, *, order: int) -> Array:
    a, x = np.asarray(a, float), np.asarray(x, float)

    def integrand(u: Array) -> Any:  # over u = log t
        return np.exp(a * u - np.exp(u) - gammaln(a)) * _gamma_factor(a, u, order)

    with np.errstate(all="ignore"):
        return _tail_integral(integrand, np.log(x), x > np.maximum(a, 1), abs(a - x) + np.sqrt(x))


def _gamma_in_shape(a: Value, x: Value) -> Value:
    return gammainc_derivative(a, x, order=1)


gammainc_derivative: Elementwise = computed(
    "gammainc_derivative",
    _gammainc_derivative,
    lambda y, a, x, order: gammainc_derivative(a, x, order=order + 1),
    lambda y, a, x, order: scale(gamma_density(a, x), _gamma_factor(a, log(x), order)),
    domain=POSITIVE,
    order=1,
)
gammainc = special(
    "gammainc",
    lambda y, a, x: _gamma_in_shape(a, x),
    lambda y, a, x: gamma_density(a, x),
    domain=POSITIVE,
)
gammaincc = special(
    "gammaincc",
    lambda y, a, x: -_gamma_in_shape(a, x),
    lambda y, a, x: -gamma_density(a, x),
    domain=POSITIVE,
)


def _inverse_gamma(name: str, direction: int) -> Elementwise:
    return special(
        name,
        lambda x, a, p: -scale(_gamma_in_shape(a, x), divide(1, gamma_density(a, x))),
        lambda x, a, p: divide(direction, gamma_density(a, x)),
        domain=(0.4, 0.8),
    )


gammaincinv, gammainccinv = _inverse_gamma("gammaincinv", 1), _inverse_gamma("gammainccinv", -1)


def beta_density(a: Value, b: Value, x: Value) -> Value:
    return exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


def _beta_factor(
    a: Value, b: Value | float, log_x: Value, log_rest: Value | float, orders: Orders
) -> Value:
    def of_log(orders: Orders) -> Value:
        n = sum(orders) - 1
        shared = _polygamma(n, a + b)
        if all(orders):
            return shared
        own, logarithm = (a, log_x) if orders[0] else (b, log_rest)
        return shared - _polygamma(n, own) + (0 if n else logarithm)

    return _relative_derivative(of_log, orders)


def _betainc_derivative(a: Array | float, b: Array | float, x: Array, *, orders: Orders) -> Array:
    a, b, x = (np.asarray(v, float) for v in (a, b, x))

    def integrand(u: Array) -> Any:  # over u = logit t
        log_t, log_rest = -np.logaddexp(0, -u), -np.logaddexp(0, u)
        density = np.exp(a * log_t + b * log_rest - betaln(a, b))
        return density * _beta_factor(a, b, log_t, log_rest, orders)

    with np.errstate(all="ignore"):
        rate = abs(a - (a + b) * x) + np.sqrt((a + b) * x * (1 - x))
        return _tail_integral(integrand, np.log(x) - np.log1p(-x), x > (a + 1) / (a + b + 2), rate)


betainc_derivative: Elementwise = computed(
    "betainc_derivative",
    _betainc_derivative,
    lambda y, a, b, x, orders: betainc_derivative(a, b, x, orders=(orders[0] + 1, orders[1])),
    lambda y, a, b, x, orders: betainc_derivative(a, b, x, orders=(orders[0], orders[1] + 1)),
    lambda y, a, b, x, orders: scale(
        beta_density(a, b, x), _beta_factor(a, b, log(x), log1p(-x), orders)
    ),
    domain=PROBABILITY,
    orders=(1, 0),
)


def _incomplete_beta(name: str, direction: int) -> Elementwise:
    return special(
        name,
        lambda y, a, b, x: direction * betainc_derivative(a, b, x, orders=(1, 0)),
        lambda y, a, b, x: direction * betainc_derivative(a, b, x, orders=(0, 1)),
        lambda y, a, b, x: direction * beta_density(a, b, x),
        domain=PROBABILITY,
    )


def _inverse_beta(name: str, direction: int) -> Elementwise:
    def in_shape(orders: Orders) -> Callable[..., Value]:
        return lambda x, a, b, p: (
            -scale(betainc_derivative(a, b, x, orders=orders), divide(1, beta_density(a, b, x)))
        )

    return special(
        name,
        in_shape((1, 0)),
        in_shape((0, 1)),
        lambda x, a, b, p: divide(direction, beta_density(a, b, x)),
        domain=(0.4, 0.8),
    )


betainc, betaincc = _incomplete_beta("betainc", 1), _incomplete_beta("betaincc", -1)
betaincinv, betainccinv = _inverse_beta("betaincinv", 1), _inverse_beta("betainccinv", -1)


def _student_density(df: Value, t: Value) -> Value:
    return exp(-0.5 * ((df + 1) * log1p(t * t / df) + log(df)) - betaln(df / 2, 0.5))


def _student_in_freedom(df: Value, t: Value) -> Value:
    """The tail beyond |t| is half of I(df/2, 1/2) at df / (df + t²)."""
    in_shape = _student_tail_derivative(df, t, order=1)
    return in_shape - scale(_student_density(df, t), t) / (2 * df)


def _student_tail(df: Array, t: Array, *, order: int) -> Any:
    """The distribution function's derivative in `df` at fixed t² / df."""
    with np.errstate(all="ignore"):
        odds = np.square(t) / df
        # Whichever of x and 1 - x is small is passed, as the other has lost its digits.
        near = _betainc_derivative(0.5, df / 2, odds / (1 + odds), orders=(0, order))
        far = _betainc_derivative(df / 2, 0.5, 1 / (1 + odds), orders=(order, 0))
    return np.sign(t) * np.where(odds < 1, near, -far) / 2 ** (order + 1)


def _student_tail_in_t(y: Value, df: Value, t: Value, order: int) -> Value:
    factor = _beta_factor(df / 2, 0.5, -log1p(t * t / df), 0.0, (order, 0))
    return scale(_student_density(df, t), factor) / 2.0**order


_student_tail_derivative: Elementwise = computed(
    "student_tail_derivative",
    _student_tail,
    lambda y, df, t, order: (
        _student_tail_derivative(df, t, order=order + 1)
        - scale(_student_tail_in_t(y, df, t, order), t) / (2 * df)
    ),
    _student_tail_in_t,
    domain=POSITIVE,
    order=1,
)
stdtr = special(
    "stdtr",
    lambda y, df, t: _student_in_freedom(df, t),
    lambda y, df, t: _student_density(df, t),
    domain=POSITIVE,
)
stdtrit = special(
    "stdtrit",
    lambda t, df, p: -divide(_student_in_freedom(df, t), _student_density(df, t)),
    lambda t, df, p: divide(1, _student_density(df, t)),
    domain=(0.55, 0.8),
)
