"""Hypergeometric functions and orthogonal polynomials in their argument, and power transforms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.arithmetic import POSITIVE, log, power, real, where
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.special.base import (
    ORDER,
    PARAMETER,
    SPECIAL,
    computed,
    scipy_function,
    special,
)
from dispatchad.primitives.special.basic import rgamma
from dispatchad.primitives.ufuncs import equal, exp, isinf, less, log1p


def _raised(*parameters: Value) -> list[Value]:
    return [real(parameter) + 1 for parameter in parameters]


hyp0f1: Elementwise = special("hyp0f1", PARAMETER, lambda y, b, x: hyp0f1(*_raised(b), x) / b)
hyp1f1: Elementwise = special(
    "hyp1f1", *[PARAMETER] * 2, lambda y, a, b, x: a / b * hyp1f1(*_raised(a, b), x)
)
hyp2f1: Elementwise = special(
    "hyp2f1",
    *[PARAMETER] * 3,
    lambda y, a, b, c, x: a * b / c * hyp2f1(*_raised(a, b, c), x),
    domain=(-0.5, 0.5),
)
hyperu: Elementwise = special(
    "hyperu", *[PARAMETER] * 2, lambda y, a, b, x: -a * hyperu(*_raised(a, b), x), domain=(1, 2)
)


def _struve(name: str, weight: int) -> Elementwise:
    def slope(y: Value, v: Value, x: Value) -> Value:
        source = power(x / 2, v) * rgamma(v + 1.5) / math.sqrt(math.pi)
        return 0.5 * (SPECIAL[name](v - 1, x) + weight * SPECIAL[name](v + 1, x) + source)

    return special(name, ORDER, slope, domain=POSITIVE)


struve, modstruve = _struve("struve", -1), _struve("modstruve", 1)
exprel = special("exprel", lambda y, x: 0.5 * hyp1f1(2.0, 3.0, x))


def _boxcox_in_power(logarithm: Value, exponent: Value) -> Value:
    """The transform is L·exprel(λL) for L = log x, which is smooth through λ = 0."""
    at_edge = isinf(logarithm)
    finite = where(at_edge, 0, logarithm)
    inside = 0.5 * finite * finite * hyp1f1(2.0, 3.0, exponent * finite)
    edge = where(less(logarithm * exponent, 0), power(exponent, -2.0), np.nan)
    return where(at_edge, edge, inside)


def _boxcox_pair(name: str, shift: int, logarithm: Callable[[Value], Value]) -> None:
    special(
        name,
        lambda y, x, k: power(x + shift, k - 1),
        lambda y, x, k: _boxcox_in_power(logarithm(x), k),
        domain=POSITIVE,
    )
    special(
        f"inv_{name}",
        lambda x, y, k: power(x + shift, 1 - k),
        lambda x, y, k: -exp((1 - k) * logarithm(x)) * _boxcox_in_power(logarithm(x), k),
        domain=POSITIVE,
    )


_boxcox_pair("boxcox", 0, log)
_boxcox_pair("boxcox1p", 1, log1p)


def _polynomial(name: str, count: int, lowered: Callable[..., Value]) -> Elementwise:
    """A family with `count` parameters, whose slope is `lowered(n, n - 1, *parameters, x)`."""

    def evaluate(n: Array, *rest: Array) -> Any:
        # Only for a degree of integer type does SciPy use the stable recurrence.
        whole = np.asarray(n).astype(np.long)
        return scipy_function(name)(whole if np.all(whole == n) else n, *rest)

    def slope(y: Value, n: Value, *rest: Value) -> Value:
        n, is_constant = real(n), equal(n, 0)
        found = lowered(n, where(is_constant, 0, n - 1), *map(real, rest[:-1]), rest[-1])
        return where(is_constant, 0, where(less(n, 0), np.nan, found))

    SPECIAL[name] = computed(name, evaluate, ORDER, *[PARAMETER] * count, slope)
    return SPECIAL[name]


gegenbauer: Elementwise = _polynomial(
    "eval_gegenbauer", 1, lambda n, m, a, x: 2 * a * gegenbauer(m, a + 1, x)
)
legendre = _polynomial("eval_legendre", 0, lambda n, m, x: gegenbauer(m, 1.5, x))
chebyt = _polynomial("eval_chebyt", 0, lambda n, m, x: n * chebyu(m, x))
chebyu: Elementwise = _polynomial("eval_chebyu", 0, lambda n, m, x: 2 * gegenbauer(m, 2.0, x))
jacobi: Elementwise = _polynomial(
    "eval_jacobi", 2, lambda n, m, a, b, x: (n + a + b + 1) / 2 * jacobi(m, a + 1, b + 1, x)
)
hermite: Elementwise = _polynomial("eval_hermite", 0, lambda n, m, x: 2 * n * hermite(m, x))
hermitenorm: Elementwise = _polynomial("eval_hermitenorm", 0, lambda n, m, x: n * hermitenorm(m, x))
genlaguerre: Elementwise = _polynomial(
    "eval_genlaguerre", 1, lambda n, m, a, x: -genlaguerre(m, a + 1, x)
)
laguerre = _polynomial("eval_laguerre", 0, lambda n, m, x: -genlaguerre(m, 1.0, x))
