"""One entry of a tape."""

from typing import Any, TypeAlias

import numpy as np

from dispatchad.ir.resident import Resident

Shape: TypeAlias = tuple[int, ...]
# What primitives take and give: an Instruction, an ndarray or a number.
Value: TypeAlias = Any


class Instruction:
    """A primitive applied to operands. It also stands for its result, in later instructions.

    An input has no primitive. `value` is None on a tape that holds only shapes. `active` says
    that the result carries a derivative.
    """

    __slots__ = ("active", "dtype", "operands", "params", "primitive", "shape", "tape", "value")
    __array_ufunc__ = None  # so that `array * instruction` reaches the reflected operator

    def __init__(
        self,
        tape: Any,
        primitive: Any,
        operands: tuple[Value, ...],
        params: dict[str, Any],
        value: Any,
        shape: Shape,
        dtype: np.dtype[Any],
        active: bool,
    ) -> None:
        self.tape = tape
        self.primitive = primitive
        self.operands = operands
        self.params = params
        self.value = value
        self.shape = shape
        self.dtype = dtype
        self.active = active

    @property
    def is_pure(self) -> bool:
        """False for a call that might give another result if it were made a second time."""
        return getattr(self.params.get("routine"), "is_pure", True)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def shape_of(value: Value) -> Shape:
    return getattr(value, "shape", ())


def dtype_of(value: Value) -> np.dtype[Any]:
    dtype: np.dtype[Any] | None = getattr(value, "dtype", None)
    return np.dtype(type(value)) if dtype is None else dtype


def concrete(value: Value) -> Any:
    """The numbers that `value` stands for, on the host."""
    if type(value) is not Instruction:
        return value
    return value.value.fetch() if type(value.value) is Resident else value.value


def held(value: Value) -> Any:
    """The numbers that `value` stands for, wherever they are: perhaps a `jax.Array`."""
    if type(value) is not Instruction:
        return value
    return value.value.array if type(value.value) is Resident else value.value
