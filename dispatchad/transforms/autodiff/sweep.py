"""What the two sweeps share: an instruction's values, slopes and pushforward."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dispatchad.cpython import is_unshared
from dispatchad.ir import Array, DType, Instruction, Operand, Shape, Tape, Value, shape_of
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import broadcast_to, zeros
from dispatchad.primitives.operation import Pushforward, Slope

_LARGE = 8192  # elements, from which an array costs more than looking for a way round it


# The tangents or cotangents of the results of a compound, by index. One that is zero is left out.
ByResult: TypeAlias = dict[int, Value]


class Sweep:
    def __init__(self, batch: Shape, numeric: bool, scale: Callable[..., Value]) -> None:
        self.batch = batch
        self.numeric = numeric
        self.scale = scale

    def values(self, entry: Instruction) -> tuple[Value, Sequence[Value]]:
        """The result and operands of `entry`, as its rules take them."""
        if not self.numeric:
            return entry, entry.operands
        values = []
        for x in entry.operands:
            values.append(x.value if type(x) is Instruction else x)
        return entry.value, values

    def slope_arguments(self, entry: Instruction) -> list[Value]:
        """The result, then the operands in its precision."""
        numeric, dtype = self.numeric, entry.dtype
        arguments = [entry.value if numeric else entry]
        x: Any
        for x in entry.operands:
            if numeric and type(x) is Instruction:
                x = x.value
            is_fit = type(x) is float or type(x) is int or getattr(x, "dtype", dtype) is dtype
            arguments.append(x if is_fit else _widened(x, dtype))
        return arguments

    def times_slope(self, seed: Value, slope: Slope, entry: Instruction) -> Value:
        if callable(slope):
            box = [slope(*self.slope_arguments(entry), **entry.params)]
            if type(seed) is np.ndarray and seed.size >= _LARGE and self.scale is operator.mul:
                return _large_product(seed, box)
            return self.scale(seed, box[0])
        return seed if slope == 1 else -seed if slope == -1 else seed * slope

    def times(self, seed: Value, slope: Operand) -> Value:
        if type(slope) is int or type(slope) is float:
            return seed if slope == 1 else -seed if slope == -1 else seed * slope
        return self.scale(seed, slope)

    def through_pushforward(
        self, rule: Pushforward, entry: Instruction, position: int
    ) -> tuple[Tape, Value]:
        """The rule as a small tape that is linear in its input, and so can be swept itself."""
        y, operands = self.values(entry)
        linear = Tape(level=entry.tape.level + (2 << 30))
        tangent = linear.add_input(operands[position].shape, operands[position].dtype, True)
        return linear, rule.push(tangent, y, *operands, **entry.params)


def _large_product(seed: Array, box: list[Any]) -> Value:
    """`seed` times the slope in `box`, without a new array where none is needed."""
    if not shape_of(box[0]) and not any(seed.strides):
        return broadcast_to(seed.flat[0] * box[0], seed.shape)
    is_spare = type(box[0]) is np.ndarray and box[0].flags.owndata and is_unshared(box)
    fits = is_spare and (box[0].shape, box[0].dtype) == (seed.shape, seed.dtype)
    product: Value = np.multiply(seed, box[0], box[0]) if fits else seed * box[0]
    return product


def _widened(x: Value, dtype: DType) -> Value:
    """An operand in the result's precision, so that a slope is neither rounded nor an integer."""
    own = getattr(x, "dtype", None)
    return x if own is None or (own.kind == "c" and dtype.kind != "c") else cast(x, dtype)


def or_zeros(found: Value | None, batch: Shape, like: Value) -> Value:
    return zeros(batch + like.shape, like.dtype) if found is None else found
