"""Elementwise functions that are not primitives."""

import math
from typing import Any

import numpy as np

from dispatchad.ir import BOOL, Instruction
from dispatchad.overloads.numpy.creation import wrap_array
from dispatchad.overloads.numpy.support import (
    as_array,
    as_inexact,
    as_operand,
    horner,
    through,
    with_value,
)
from dispatchad.primitives import arithmetic, ufuncs
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.numpy_functions import frexp_exponent, integer_bessel_i
from dispatchad.private_names import NO_VALUE
from dispatchad.rewriting.cache_keys import note_rounded
from dispatchad.tracking import TrackedArray, TrackedNumber, operand, overload, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.conditions import is_speculating
from dispatchad.tracking.elementwise import apply, misses_array_cache, promoted_operands
from dispatchad.tracking.subscripts import true_positions

overload(np.radians)(np.deg2rad)
overload(np.degrees)(np.rad2deg)
overload(np.divmod)(lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)))
overload(np.conjugate)(lambda x: np.positive(wrap(arithmetic.conj(strong_operand(x)))))


def _widest(x: Any) -> Any:
    value = strong_operand(x)
    return wrap(cast(value, np.result_type(value.dtype, float)))


overload(np.float_power)(lambda a, b: np.power(_widest(a), _widest(b)))


@overload(np.modf)
def modf(x: Any) -> Any:
    whole = np.trunc(x * 1.0)
    fraction = np.where(np.isinf(x), 0, x - whole)[()]
    return with_value(np.copysign(fraction, x), fraction), whole


@overload(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    # In two steps, as the power of two alone may be out of range.
    half, dtype = np.floor_divide(exponent, 2), np.result_type(x, np.float16)
    first, second = (np.exp2(part, dtype=dtype) for part in (half, np.subtract(exponent, half)))
    scaled = x * first * second
    return with_value(np.where((x == 0) | np.isinf(x), x, scaled)[()], scaled)


@overload(np.where)
def where(condition: Any, x: Any = NO_VALUE, y: Any = NO_VALUE, /) -> Any:
    if x is NO_VALUE and y is NO_VALUE:
        return np.nonzero(condition)
    if x is NO_VALUE or y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    return wrap_array(
        arithmetic.where(cast(strong_operand(condition), BOOL), *promoted_operands((x, y)))
    )


@overload(np.nonzero)
def nonzero(a: Any) -> Any:
    mask = cast(strong_operand(a), BOOL)
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    flat, coordinates = wrap(true_positions(mask)), []
    for length in mask.shape[:0:-1]:
        flat, along = divmod(flat, length or 1)
        coordinates.append(along)
    return (flat, *coordinates[::-1])


@overload(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = as_operand(a)
    if getattr(a, "dtype", BOOL).kind in "iu":  # a Python int may lie beyond the dtype's range
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    a = np.positive(a) if low is None else np.maximum(a, as_operand(low))
    a = a if high is None else np.minimum(a, as_operand(high))
    return deliver(a if dtype is None else a.astype(dtype), out, casting)


@overload(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = wrap(strong_operand(a))
    if a.dtype.kind == "c":
        return deliver(round_(a.real, decimals) + 1j * round_(a.imag, decimals), out)
    factor = 10.0 ** abs(decimals)
    rounded = np.rint(a * factor) / factor if decimals >= 0 else np.rint(a / factor) * factor
    rounded = rounded.astype(a.dtype)
    note_rounded(rounded, a, decimals)
    return deliver(rounded, out)


@overload(np.sign)
def sign(x: Any) -> Any:
    x = as_operand(x)
    if not np.iscomplexobj(x):
        return apply(ufuncs.sign, x)
    return x / np.where(x == 0, np.inf, np.abs(x))  # this one turns with its argument


@overload(np.frexp)
def frexp(x: Any) -> Any:
    exponent = wrap(frexp_exponent(strong_operand(x)))
    return ldexp(x, -exponent), exponent


@overload(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return np.rad2deg(radians) if deg else radians


# Below this, the derivatives of sin(y) / y lose digits to cancellation, and its series is exact.
_SERIES_RADIUS = 0.25
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]


@overload(np.sinc)
def sinc(x: Any) -> Any:
    y = np.pi * as_array(x)
    is_small = np.abs(y) < _SERIES_RADIUS
    small, large = np.where(is_small, y, 0), np.where(is_small, 1, y)
    series = horner(_SINC_SERIES[::-1], small * small)
    return np.where(is_small, series, np.sin(large) / large)[()]


@overload(np.i0)
def i0(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("i0 not supported for complex values")
    return wrap_array(integer_bessel_i(strong_operand(as_inexact(x)), order=0))


@overload(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    a = as_array(x)
    if a.dtype.kind not in "fc":
        return np.copy(a)[()]
    largest = np.finfo(a.dtype).max

    def cleaned(part: Any) -> Any:
        part = where(np.isposinf(part), largest if posinf is None else posinf, part)
        part = where(np.isneginf(part), -largest if neginf is None else neginf, part)
        return where(np.isnan(part), nan, part)

    result = cleaned(a) if a.dtype.kind == "f" else cleaned(a.real) + 1j * cleaned(a.imag)
    result = result.astype(a.dtype, copy=False)
    if not copy and type(x) is TrackedArray:
        result = deliver(result, x)
    return result if result.ndim else result[()]


overload(np.fix)(lambda x, out=None: np.trunc(as_array(x), out=out))
overload(np.isposinf)(lambda x, out=None: deliver(as_array(x) == np.inf, out))
overload(np.isneginf)(lambda x, out=None: deliver(as_array(x) == -np.inf, out))
overload(np.isreal)(lambda x: _imaginary_part_is_zero(as_array(x)))
overload(np.iscomplex)(lambda x: ~_imaginary_part_is_zero(as_array(x)))
through("real_if_close")


def _imaginary_part_is_zero(x: Any) -> Any:
    return x.imag == 0 if x.dtype.kind == "c" else np.ones(x.shape, bool)[()]


@overload(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = as_array(a), as_inexact(b)
    if misses_array_cache(a, b):
        return np.zeros(np.broadcast_shapes(a.shape, b.shape), bool)[()]
    with np.errstate(invalid="ignore"):
        near = np.abs(a - b) <= as_operand(atol) + as_operand(rtol) * np.abs(b)
    close = (near & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _all_hold(mask: Any) -> Any:
    """Python's bool. In a staged loop it is tracked, as it may differ from step to step."""
    holds = np.all(mask)
    is_open = is_speculating() and type(operand(holds)) is Instruction
    return TrackedNumber(operand(holds)) if is_open else bool(holds)


overload(np.allclose)(lambda *args, **kwargs: _all_hold(isclose(*args, **kwargs)))


@overload(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if any(x is None or isinstance(x, str) for x in (a1, a2)):
        return False
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape or misses_array_cache(a, b):
        return False
    return _all_hold((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)


@overload(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    try:
        a, b = np.broadcast_arrays(as_array(a1), as_array(a2))
    except ValueError:
        return False
    return array_equal(a, b)
