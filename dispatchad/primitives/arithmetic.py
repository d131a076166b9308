"""Arithmetic, selection and conversion: what every other rule is written in."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import Array, DType, Instruction, Operand, Value, dtype_of, shape_of
from dispatchad.primitives.elementwise import (
    UFUNCS,
    Elementwise,
    broadcasting_samples,
    elementwise,
    signature_of,
)
from dispatchad.primitives.operation import (
    Operation,
    Partial,
    Sample,
    Transpose,
    complex_draw,
    draw,
    like_first,
    sample,
)

POSITIVE = (0.3, 2.0)


def _divide(a: Array | complex, b: Array | complex) -> Array | complex:
    try:
        return a / b
    except ZeroDivisionError:  # two Python numbers
        return np.divide(a, b)


def _power(a: Array | complex, b: Array | complex) -> Array | complex:
    return a**b if isinstance(a, np.ndarray | np.generic) else np.power(a, b)


def has_nan(array: Array) -> bool:
    """Whether an array holds a NaN, found without a temporary array."""
    if array.size == 0:
        return False
    if array.dtype.char == "d" and array.size < 4096 and array.flags.c_contiguous:
        probe = np.vdot(array, array)
    else:
        probe = array.min()
    return bool(probe != probe)


def _scale(a: Any, b: Any) -> Any:
    product = a * b
    if type(product) is not np.ndarray:
        if product != product and (a == 0 or b == 0):
            return type(product)(0)
    elif has_nan(product):
        np.copyto(product, 0, where=(a == 0) | (b == 0))
    return product


def _where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Any:
    return np.asarray(np.where(condition, a, b))[()]


def _slope_in_base(y: Value, a: Value, b: Value | complex) -> Operand:
    if type(b) is not Instruction and not shape_of(b) and b in (1, 2):
        return 1 if b == 1 else 2 * a
    return scale(b, power(a, b - 1))


def _common_signature(*types: DType | type) -> tuple[DType, ...]:
    dtype = np.result_type(*(t() if isinstance(t, type) else t for t in types))
    return (dtype,) * (len(types) + 1)


# The operators are far quicker than the ufuncs on scalars.
add = elementwise(np.add, 1, 1, evaluate=operator.add)
subtract = elementwise(np.subtract, 1, -1, evaluate=operator.sub)
multiply = elementwise(np.multiply, lambda y, a, b: b, lambda y, a, b: a, evaluate=operator.mul)
divide: Elementwise = elementwise(
    np.divide,
    lambda y, a, b: divide(1, b),
    lambda y, a, b: -divide(y, b),
    domain=POSITIVE,
    evaluate=_divide,
)
negative = elementwise(np.negative, -1, evaluate=operator.neg)
log = elementwise(np.log, lambda y, x: divide(1, x), domain=POSITIVE)
power = elementwise(
    np.power, _slope_in_base, lambda y, a, b: scale(y, log(a)), domain=POSITIVE, evaluate=_power
)

# A product in which zero wins over inf and NaN. Every tangent meets its slope through this.
scale: Elementwise = Elementwise(
    "scale",
    _scale,
    signature_of(np.multiply),
    [lambda y, a, b: b, lambda y, a, b: a],
    broadcasting_samples(2),
)

where = Elementwise(
    "where",
    _where,
    lambda condition, a, b: (np.dtype(bool), *_common_signature(a, b)),
    [None, lambda y, condition, a, b: condition, lambda y, condition, a, b: 1 - condition],
    lambda: [sample(draw(5, 7) > 0, draw(7), draw(5, 1)), sample(np.True_, draw(), draw(seed=1))],
)


def _convert(x: ArrayLike, *, dtype: DType) -> Any:
    array = np.asarray(x)
    if array.dtype.kind == "c" and dtype.kind in "fiu":
        array = array.real
    return array.astype(dtype)[()]


convert = Operation(
    "convert",
    _convert,
    lambda x, dtype: (shape_of(x), dtype),
    [Partial(1)],
    lambda: [
        sample(draw(5, 7), dtype=np.dtype(complex)),
        sample(complex_draw(3), dtype=np.dtype(float)),
        sample(4 * draw(5, 7), dtype=np.dtype(int)),
    ],
    broadcasts=True,
)


def cast(x: Operand, dtype: DType) -> Value:
    """`x` in `dtype`. A complex number that becomes real loses its imaginary part."""
    if getattr(x, "dtype", None) is dtype:
        return x  # type: ignore[return-value]  # a Python number has no dtype
    return (
        dtype.type(x) if type(x) in (float, int) and dtype.kind == "f" else convert(x, dtype=dtype)
    )


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, np.complex64)


def real(x: Operand) -> Value:
    return cast(x, real_dtype(dtype_of(x)))


def _complex_samples() -> list[Sample]:
    return [sample(complex_draw(3))]


imag = Elementwise(
    "imag", lambda x: np.array(x.imag)[()], lambda x: (x, real_dtype(x)), [-1j], _complex_samples
)

conjugate = Operation(
    "conjugate",
    np.conjugate,
    like_first,
    [Transpose(lambda cotangent, x: conj(cotangent))],
    _complex_samples,
    linear=True,
)


def conj(x: Value) -> Value:
    return conjugate(x) if dtype_of(x).kind == "c" else x


stop_gradient = Operation(
    "stop_gradient",
    lambda x: x,
    like_first,
    [None],
    lambda: [sample(np.arange(3))],
)

# The value of the first operand with the derivative of the second, an equal but smoother formula.
with_slope_of = Operation(
    "with_slope_of",
    lambda value, formula: value,
    like_first,
    [None, Partial(1)],
    lambda: [sample(*[draw(3)] * 2)],
    broadcasts=True,
)


def _install_operator(name: str, primitive: Callable[..., Value]) -> None:
    setattr(Instruction, f"__{name}__", lambda self, other: primitive(self, other))
    setattr(Instruction, f"__r{name}__", lambda self, other: primitive(other, self))


# Rules read as formulas, whether they compute on arrays or record on instructions.
for _name, _ufunc in [
    ("add", np.add),
    ("sub", np.subtract),
    ("mul", np.multiply),
    ("truediv", np.divide),
    ("pow", np.power),
]:
    _install_operator(_name, UFUNCS[_ufunc])
Instruction.__neg__ = lambda self: negative(self)  # type: ignore[method-assign]
