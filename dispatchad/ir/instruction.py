"""One entry of a tape."""

from typing import TYPE_CHECKING, Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from dispatchad.ir.devices import Resident

if TYPE_CHECKING:
    from dispatchad.ir.primitive import Primitive
    from dispatchad.ir.tape import Tape

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
# An ndarray. A NumPy scalar counts as one too, as it has the same attributes and arithmetic.
Array: TypeAlias = NDArray[Any]
# What primitives take and give: an instruction, or numbers.
Value: TypeAlias = Any
# An elementwise primitive also takes a Python number, which has no dtype of its own.
Operand: TypeAlias = Any
Params: TypeAlias = dict[str, Any]

BOOL, INDEX = np.dtype(bool), np.dtype(np.intp)
# Parameters that say how a recording managed its memory, and do not change the result.
_HINTS = ("in_place", "detach")


@final
class Instruction:
    """A primitive applied to operands. It also stands for its result, in later instructions.

    An input has the primitive `INPUT`. `value` holds the result's numbers on a recording, and is
    None elsewhere. `active` says that the result carries a derivative.
    """

    __slots__ = ("active", "dtype", "operands", "params", "primitive", "shape", "tape", "value")
    __array_ufunc__ = None  # so that `array * instruction` reaches the reflected operator

    def __init__(
        self,
        tape: "Tape",
        primitive: "Primitive",
        operands: tuple[Value, ...],
        params: Params,
        value: Any,
        shape: Shape,
        dtype: DType,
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


def without_hints(params: Params) -> Params:
    return {k: v for k, v in params.items() if k not in _HINTS} if params else params
