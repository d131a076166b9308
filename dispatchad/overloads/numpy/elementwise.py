"""Elementwise functions that are not primitives."""

from typing import Any

import numpy as np

from dispatchad.overloads.numpy.creation import wrap_array
from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast
from dispatchad.private_names import NO_VALUE
from dispatchad.tracking import TrackedArray, overload, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.conditions import BOOL
from dispatchad.tracking.elementwise import promoted_operands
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
    whole = np.trunc(x + 0.0)
    return np.where(np.isinf(x), 0, x - whole)[()], whole


@overload(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    # In two steps, as the power of two alone may be out of range.
    half, dtype = np.floor_divide(exponent, 2), np.result_type(x, np.float16)
    return x * np.exp2(half, dtype=dtype) * np.exp2(np.subtract(exponent, half), dtype=dtype)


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
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = np.positive(a) if low is None else np.maximum(a, low)
    return deliver(a if high is None else np.minimum(a, high), out)


@overload(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a = wrap(strong_operand(a))
    if a.dtype.kind == "c":
        return deliver(round_(a.real, decimals) + 1j * round_(a.imag, decimals), out)
    factor = 10.0 ** abs(decimals)
    rounded = np.rint(a * factor) / factor if decimals >= 0 else np.rint(a / factor) * factor
    return deliver(rounded.astype(a.dtype), out)


def _part(x: Any, primitive: Any) -> Any:
    """A part of a complex value. Of an array it is a view, here one that cannot be written."""
    if type(x) is TrackedArray:
        return x.view_by(((primitive, {}),), x.shape, writeable=False)
    return wrap(primitive(strong_operand(x)))


@overload(np.real, on_constants=True)
def real(val: Any) -> Any:
    if not np.iscomplexobj(val):
        return val if hasattr(val, "dtype") else wrap(strong_operand(val))
    return _part(val, arithmetic.real)


@overload(np.imag, on_constants=True)
def imag(val: Any) -> Any:
    return _part(val, arithmetic.imag) if np.iscomplexobj(val) else np.zeros_like(val)[()]
