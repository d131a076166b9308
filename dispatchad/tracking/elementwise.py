"""Applying elementwise primitives to the user's values."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, DType, Instruction, Operand, Value, dtype_of, shape_of
from dispatchad.primitives import arithmetic, ufuncs
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.elementwise import UFUNCS
from dispatchad.tracking import even_powers
from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.conditions import (
    decide,
    expect_finite,
    insist,
    is_speculating,
    pin,
    use_once,
)
from dispatchad.tracking.exits import ACTIVE, PLAIN, status
from dispatchad.tracking.intervals import applied, interval_of
from dispatchad.tracking.tracked import Tracked, TrackedNumber, TrackedReal, Wholes, source
from dispatchad.tracking.values import PYTHON_NUMBERS, operand, strong_operand, wrap
from dispatchad.tracking.workspaces import FORMER, owner_of

COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}


def _comparable(x: Operand, other: Operand) -> Operand:
    """NumPy compares an integer array with any Python int, even one that its dtype cannot hold."""
    if type(x) is not int or 0 <= x < 128 or dtype_of(other).kind not in "iu":
        return x
    limits = np.iinfo(dtype_of(other))
    return np.inf if x > limits.max else -np.inf if x < limits.min else x


def misses_cache(a: object, b: object) -> bool:
    """Whether a value is compared with one that a cache has kept from an earlier recording.

    They must count as different, since the result in that cache has no derivative here.
    """
    if type(a) is not Instruction or type(b) is not Instruction or a.tape is b.tape:
        return False
    return a.active and b.active and a.tape.closed is not b.tape.closed


def misses_array_cache(a: Any, b: Any) -> bool:
    """The same for the user's arrays. A cache that is a workspace has become plain again."""
    if misses_cache(*[source(x) if isinstance(x, Tracked) else None for x in (a, b)]):
        return True
    new, old = (a, b) if isinstance(a, Tracked) else (b, a)
    if type(old) is not np.ndarray or id(owner_of(old)) not in FORMER or status(new) is not ACTIVE:
        return False
    return status(old) is PLAIN and np.array_equal(new.peek(), old)


def _comparison(ufunc: np.ufunc) -> Callable[[Operand, Operand], Value]:
    compare = UFUNCS[ufunc].pair

    is_equality = ufunc in (np.equal, np.not_equal)

    def apply(a: Operand, b: Operand) -> Value:
        if is_equality and misses_cache(a, b):
            return np.full(np.broadcast_shapes(shape_of(a), shape_of(b)), ufunc is np.not_equal)[()]
        if type(a) is int or type(b) is int:
            return compare(_comparable(a, b), _comparable(b, a))
        return compare(a, b)

    return apply


# The ufuncs that take more than applying their primitive to the operands.
_SPECIAL: dict[np.ufunc, Callable[..., Value]] = {
    np.multiply: even_powers.multiply,
    np.power: lambda a, b: even_powers.as_power(arithmetic.power.pair(a, b), a, b),
    np.square: lambda a: even_powers.as_power(ufuncs.square(a), a, 2),
    **{ufunc: _comparison(ufunc) for ufunc in COMPARISONS.values()},
}


def on_operands(ufunc: np.ufunc) -> Callable[..., Value] | None:
    """The function that applies `ufunc` to operands, if it is a primitive."""
    if ufunc in _SPECIAL or ufunc not in UFUNCS:
        return _SPECIAL.get(ufunc)
    return UFUNCS[ufunc].pair if ufunc.nin == 2 else UFUNCS[ufunc]


def _weakly_cast(number: Value, dtype: DType) -> Value | int:
    """A Python int that `dtype` cannot hold must not wrap: NumPy gets it as it is."""
    if dtype.kind in "iu" and not np.can_cast(dtype_of(number), dtype):
        low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, np.iinfo(INDEX).max)
        if not decide(
            ufuncs.logical_and(ufuncs.less_equal(low, number), ufuncs.less_equal(number, high))
        ):
            return int(pin(number))
    return cast(number, dtype)


def promoted_operands(inputs: tuple[Any, ...]) -> list[Operand]:
    """Operands of one elementwise call. A tracked Python number yields to the others' dtype."""
    values: list[Any] = [operand(x) for x in inputs]
    if TrackedNumber in map(type, inputs):
        pairs = list(zip(inputs, values, strict=True))
        weak = [x.peek() if type(x) is TrackedNumber else getattr(v, "dtype", v) for x, v in pairs]
        dtype = np.result_type(*weak)
        if dtype.char in "efF":
            assume(SameFloatTypes)
        return [_weakly_cast(v, dtype) if type(x) is TrackedNumber else v for x, v in pairs]
    if type(values[0]) is complex and getattr(values[-1], "dtype", None) == np.float64:
        values[0] = np.complex128(values[0])  # Python would take a float64 for its own float
    return values


def apply(function: Callable[..., Value], *inputs: object) -> Any:
    """Call an elementwise primitive on the user's values."""
    return wrap(function(*promoted_operands(inputs)))


def as_number(x: Any) -> Any:
    """A scalar result as the Python number that `float`, `.item()` or `math` would give."""
    if not isinstance(x, Tracked):
        return x.item() if isinstance(x, np.generic | np.ndarray) else x
    node = x.node
    if type(node) is not Instruction or (node.tape.closed and not node.active):
        return x.peek().item() if type(x) is not TrackedNumber else x.peek()
    widest = {"f": float, "c": complex, "b": bool}.get(node.dtype.kind, INDEX)
    node = cast(node, np.dtype(widest))
    return TrackedNumber(node) if type(node) is Instruction else node.item()


def is_number(x: object) -> bool:
    return type(x) in PYTHON_NUMBERS or type(x) is TrackedNumber


def python_result(function: Callable[..., Any], *numbers: object) -> Any:
    """What `function` gives, or raises, on the plain values of its arguments.

    In staged code, only the type of the result means anything if an argument is tracked.
    """
    if is_speculating():
        return _example_result(function, numbers)
    try:
        return function(*[x.peek() if isinstance(x, Tracked) else x for x in numbers])
    except (ArithmeticError, ValueError):
        assume(SameFloatTypes)
        use_once()
        raise


def _example_result(function: Callable[..., Any], numbers: tuple[object, ...]) -> Any:
    """A result of the usual type. Guards will tell if the real numbers lie outside the domain."""
    for example in (1, 0.5):
        given = [type(x.peek())(example) if isinstance(x, TrackedReal) else x for x in numbers]
        with contextlib.suppress(ArithmeticError, ValueError):
            return function(*given)
    return function(*[x.peek() if isinstance(x, Tracked) else x for x in numbers])


_DIVISIONS = frozenset({np.divide, np.floor_divide, np.remainder})
_NEVER_LARGER = frozenset({np.remainder, np.invert, np.bitwise_and, np.bitwise_or, np.bitwise_xor})
_LARGEST_INT = 2**62


def _may_outgrow_64_bits(ufunc: np.ufunc, numbers: tuple[Any, ...], result: object) -> bool:
    """Python's integers have no limit, so such results are computed from pinned operands."""
    if not isinstance(result, int) or not all(isinstance(x, int) for x in numbers):
        return False
    sizes = [abs(x.peek() if isinstance(x, Tracked) else x) for x in (*numbers, result)]
    return ufunc in (np.power, np.left_shift) or max(sizes) >= 2**31


def _guard_size(ufunc: np.ufunc, numbers: tuple[Any, ...]) -> None:
    """Hold a result of Python's integers to what 64 bits can take, whatever the operands are."""
    operands = list(map(strong_operand, numbers))
    if ufunc in _NEVER_LARGER or applied(UFUNCS[ufunc], [*map(interval_of, operands)]).lies_within(
        -_LARGEST_INT, _LARGEST_INT
    ):
        return
    floats = [cast(x, np.dtype(float)) for x in operands]
    if ufunc in (np.power, np.left_shift, np.right_shift):
        insist(ufuncs.greater_equal(operands[1], 0), ValueError("negative exponent"))
    if ufunc is np.left_shift:
        size = floats[0] * ufuncs.exp2(floats[1])
    else:
        size = floats[0] if ufunc is np.right_shift else UFUNCS[ufunc](*floats)
    insist(ufuncs.less(ufuncs.absolute(size), float(_LARGEST_INT)), OverflowError())


def python_arithmetic(function: Callable[..., Any], ufunc: np.ufunc, *numbers: object) -> Any:
    """An operator between Python numbers, of which some are tracked."""
    expected = python_result(function, *numbers)
    if type(expected) is int and any(
        isinstance(x, Tracked) and isinstance(x, bool) for x in numbers
    ):
        assume(SameFloatTypes)
    if type(expected) is int and is_speculating():
        _guard_size(ufunc, numbers)
    elif _may_outgrow_64_bits(ufunc, numbers, expected):
        return function(*[int(x) if isinstance(x, int) else x for x in numbers])
    values = [strong_operand(x) if type(x) is complex else operand(x) for x in numbers]
    if type(expected) is not bool and ufunc is not np.absolute:
        values = [cast(value, np.dtype(type(expected))) for value in values]
    if ufunc in _DIVISIONS and type(values[1]) is Instruction:
        insist(ufuncs.not_equal(values[1], 0), ZeroDivisionError("division by zero"))
    result = (on_operands(ufunc) or ufunc)(*values)
    if ufunc is np.power:
        expect_finite(result)
        if type(expected) is complex and not any(isinstance(x, complex) for x in numbers):
            assume(SameFloatTypes)
            use_once()  # a negative base made it complex
    if type(result) is Instruction and type(expected) is float and Wholes in result.tape.states:
        is_whole = ufunc not in (np.divide, np.power) and all(isinstance(x, int) for x in numbers)
        result.tape.states.of(Wholes).update([result] if is_whole else [])
    return as_number(wrap(result) if type(result) is Instruction else result)


def scalar_operator(
    function: Callable[..., Value], general: Callable[..., Any], swap: bool
) -> Callable[[TrackedReal, Any], Any]:
    """A binary operator of TrackedReal, with a short cut past NumPy's dispatch."""

    def forward(self: TrackedReal, other: Any) -> Any:
        kind = type(other)
        if kind is TrackedReal:
            return wrap(function(self.node, other.node))
        if kind is float or kind is int or kind is np.float64:
            return wrap(function(self.node, other))
        return general(self, other)

    def reflected(self: TrackedReal, other: Any) -> Any:
        kind = type(other)
        if kind is float or kind is int or kind is np.float64:
            return wrap(function(other, self.node))
        return general(self, other)

    return reflected if swap else forward
