"""One entry of a tape."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, final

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
        operands: tuple[Any, ...],
        params: Params,
        value: "Array | Resident | None",
        shape: Shape,
        dtype: DType,
        active: bool,
    ) -> None:
        self.tape = tape
        self.primitive = primitive
        # A Python number among them is rare enough to be left out of the type: see `Operand`.
        self.operands: tuple[Value, ...] = operands
        self.params = params
        self.value: Any = value
        self.shape = shape
        self.dtype = dtype
        self.active = active

    @property
    def is_pure(self) -> bool:
        """False for a call that might give another result if it were made a second time."""
        return getattr(self.params.get("routine"), "is_pure", True)

    @property
    def source(self) -> "Instruction":
        """The first operand, where that must be an instruction, as it is for a `result`."""
        first = self.operands[0]
        assert type(first) is Instruction
        return first

    @property
    def ndim(self) -> int:
        return len(self.shape)

    if TYPE_CHECKING:  # `primitives.arithmetic` installs these
        __add__: ClassVar["_Binary"]
        __radd__: ClassVar["_Binary"]
        __sub__: ClassVar["_Binary"]
        __rsub__: ClassVar["_Binary"]
        __mul__: ClassVar["_Binary"]
        __rmul__: ClassVar["_Binary"]
        __truediv__: ClassVar["_Binary"]
        __rtruediv__: ClassVar["_Binary"]
        __pow__: ClassVar["_Binary"]
        __rpow__: ClassVar["_Binary"]

        def __neg__(self) -> "Value": ...


# What primitives take and give: an instruction, or numbers.
Value: TypeAlias = Instruction | Array
# An elementwise primitive also takes a Python number, which has no dtype of its own.
Operand: TypeAlias = Value | np.generic | complex
_Binary: TypeAlias = Callable[[Instruction, Operand], Value]


def shape_of(value: Operand) -> Shape:
    return getattr(value, "shape", ())


def dtype_of(value: Operand) -> DType:
    dtype: DType | None = getattr(value, "dtype", None)
    return np.dtype(type(value)) if dtype is None else dtype


def is_active(value: Operand) -> bool:
    """Whether `value` carries a derivative, which plain numbers never do."""
    return type(value) is Instruction and value.active


def concrete(value: Operand) -> Array:
    """The numbers that `value` stands for, on the host."""
    found: Any = value.value if type(value) is Instruction else value
    numbers: Array = found.fetch() if type(found) is Resident else found
    return numbers


def held(value: object) -> object:
    """The numbers that `value` stands for, wherever they are: perhaps a device array."""
    if type(value) is not Instruction:
        return value
    return value.value.array if type(value.value) is Resident else value.value


def without_hints(params: Params) -> Params:
    return {k: v for k, v in params.items() if k not in _HINTS} if params else params
