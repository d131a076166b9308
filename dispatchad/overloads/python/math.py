"""The `math` module. Results are Python numbers, and domain errors raise, at a replay too."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.python.numbers import float_, numpy_scalar
from dispatchad.rewriting.hooks import has_python_method, iterable
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import Tracked, TrackedNumber, operand, plain, replaces
from dispatchad.tracking.conditions import expect_finite
from dispatchad.tracking.elementwise import apply, as_number, misses_cache, python_result
from dispatchad.tracking.exits import PLAIN, status


def define(
    function: Callable[..., Any],
    formula: Callable[..., Any],
    *,
    can_raise: bool = True,
    convert: Callable[[Any], Any] = float_,
) -> None:
    """Compute `function` by `formula`, which takes NumPy scalars, when an argument is tracked."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_may_be_tracked, args)):
            return function(*args, **plain(kwargs))
        numbers = [convert(x) for x in args]
        expected = python_result(functools.partial(function, **plain(kwargs)), *numbers)
        if TrackedNumber not in map(type, numbers):
            return expected
        result = formula(*map(numpy_scalar, numbers), **kwargs)
        if can_raise and isinstance(result, Tracked):
            expect_finite(result.node)
        return tuple(map(as_number, result)) if type(result) is tuple else as_number(result)

    replaces(function)(call)


def _may_be_tracked(x: Any) -> bool:
    if type(x) is float or type(x) is int:
        return False
    return status(x) is not PLAIN or has_python_method(x, "__float__")


def _special(name: str) -> Callable[[Any], Any]:
    def formula(x: Any) -> Any:
        from dispatchad.primitives.special import basic as special  # imports SciPy, which is slow

        return apply(getattr(special, name), x)

    return formula


def logarithm(x: Any, base: Any = None) -> Any:
    if base is None:
        return np.log(x)
    divisor = np.log(base)
    if isinstance(divisor, Tracked):
        expect_finite(divisor.node)
    return np.log(x) / divisor


def _hypot(*coordinates: Any) -> Any:
    if len(coordinates) <= 2:
        return np.hypot(*coordinates, *[0.0] * (2 - len(coordinates)))
    # One root of all the squares, so that a zero among the first two makes no kink. The scaling
    # by a power of two keeps the squares in range, and is constant nearby.
    largest = functools.reduce(np.maximum, map(np.abs, coordinates))
    exponent = np.floor(np.log2(np.clip(largest, 1e-300, 1e300)))
    if np.abs(exponent) < 400 or largest == 0:
        return np.sqrt(sum(x * x for x in coordinates))
    return functools.reduce(np.hypot, coordinates)


def _frexp(x: Any) -> tuple[Any, Any]:
    exponent = math.frexp(x.peek())[1]
    mantissa = np.ldexp(x, -exponent)
    bool((np.abs(mantissa) >= 0.5) & (np.abs(mantissa) < 1))  # holds a replay to this exponent
    if not 0.5 <= abs(mantissa.peek()) < 1:
        bool((x == 0) | ~np.isfinite(x))  # and to these, whose exponent is 0
    return mantissa, exponent


def is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if misses_cache(operand(a), operand(b)):
        return np.False_
    with np.errstate(all="ignore"):
        allowed = np.maximum(rel_tol * np.maximum(np.abs(a), np.abs(b)), abs_tol)
        return (a == b) | (np.isfinite(a) & np.isfinite(b) & (np.abs(a - b) <= allowed))


def _remainder(x: Any, y: Any) -> Any:
    with np.errstate(over="ignore"):
        near = np.fmod(x, 2 * y)  # exact, and it keeps the parity that decides a tie
    return near - np.rint(near / y) * np.where(np.isinf(y), 0, y)


def _ulp(x: Any) -> Any:
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(x), np.inf, np.spacing(np.abs(x)))[()]


def _lgamma(x: Any) -> Any:
    return np.where(np.isinf(x), np.inf, _special("gammaln")(x))[()]


# These raise outside their domain or on overflow. Those of `_TOTAL` never do.
_PARTIAL: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ["sin", "cos", "tan", "sinh", "cosh", "exp", "exp2", "expm1"]
    },
    **{name: getattr(np, name) for name in ["sqrt", "log2", "log10", "log1p", "fmod"]},
    **{name: getattr(np, f"arc{name[1:]}") for name in ["asin", "acos", "acosh", "atanh"]},
    "log": logarithm,
    "pow": np.power,
    "remainder": _remainder,
    "gamma": _special("gamma"),
    "lgamma": _lgamma,
    "fma": lambda x, y, z: x * y + z,
    "ulp": _ulp,
}
_TOTAL: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ["tanh", "cbrt", "fabs", "copysign", "degrees", "radians"]
    },
    **{name: getattr(np, name) for name in ["isnan", "isinf", "isfinite", "modf"]},
    **{name: getattr(np, f"arc{name[1:]}") for name in ["atan", "atan2", "asinh"]},
    **{name: getattr(np, name) for name in ["nextafter", "fmax", "fmin", "signbit"]},
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "hypot": _hypot,
    "frexp": _frexp,
    "isclose": is_close,
}
for _name, _formula in (_PARTIAL | _TOTAL).items():
    if hasattr(math, _name):
        define(getattr(math, _name), _formula, can_raise=_name in _PARTIAL)


@replaces(math.ldexp)
def ldexp(x: Any, exponent: Any, /) -> Any:
    x, exponent = float_(x), plain(exponent)
    expected = python_result(math.ldexp, x, exponent)
    if not isinstance(x, Tracked):
        return expected
    result = np.ldexp(numpy_scalar(x), exponent)
    expect_finite(result.node)
    return as_number(result)


@replaces(math.fsum)
def fsum(items: Any, /) -> Any:
    numbers = [float_(x) for x in iterable(items)]
    expected = python_result(lambda *terms: math.fsum(terms), *numbers)
    if status(numbers) is PLAIN:
        return expected
    total = lost = np.float64(0)
    for term in map(numpy_scalar, numbers):
        # Each addition's rounding error is kept, as callers choose fsum where terms cancel.
        previous, total = total, total + term
        added = total - previous
        lost = lost + ((previous - (total - added)) + (term - added))
    expect_finite(total.node)  # type: ignore[attr-defined]
    return as_number(total + lost if math.isfinite(expected) else total)


@replaces(math.prod)
def prod(items: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(HOOKS.mul, iterable(items), start)


def _pairs(p: Any, q: Any) -> list[tuple[Any, Any]]:
    p, q = list(iterable(p)), list(iterable(q))
    if len(p) != len(q):
        raise ValueError("both inputs must have the same length")
    return list(zip(p, q, strict=True))


@replaces(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    return HOOKS.see(math.hypot)(*[float_(a) - float_(b) for a, b in _pairs(p, q)])


def _sumprod(p: Any, q: Any, /) -> Any:
    pairs = _pairs(p, q)
    if status(pairs) is PLAIN:
        return vars(math)["sumprod"]([a for a, _ in pairs], [b for _, b in pairs])
    return sum(a * b for a, b in pairs)


if hasattr(math, "sumprod"):
    replaces(math.sumprod)(_sumprod)
