"""The objects that the user's function sees. `protocols` gives them NumPy's behaviour."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.ir import Array, DType, Instruction, Shape, Value
from dispatchad.ir.devices import Resident
from dispatchad.ir.instruction import concrete
from dispatchad.tracking.storage import Steps, Storage, follow, numbers_of, take_at


class Tracked:
    """A stand-in for a plain value. `isinstance` takes it for that value's type.

    `node` is its current content: an instruction, or plain numbers while it is constant.
    """

    __slots__ = ()
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000

    if TYPE_CHECKING:  # each subclass has these, as slots or as properties

        @property
        def node(self) -> Value: ...
        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> DType: ...

    def peek(self) -> Any:
        """The numbers behind this value, with no guard: for printing only."""
        return concrete(self.node)

    def shown(self) -> Any:
        """As `peek`, but of the very type that plain Python would have."""
        return self.peek()

    def outline(self) -> Any:
        """A plain value of this shape, dtype and layout, whose numbers must not be read."""
        return self.peek()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class TrackedReal(Tracked):
    """A NumPy scalar whose derivative is being followed."""

    __slots__ = ("node",)
    node: Value
    shape: Shape = ()

    def __init__(self, node: Value) -> None:
        self.node = node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return self.node.dtype.type


class Wholes(set[Instruction]):
    """Floats that stand for ints in this run, and may be floats in another."""


class TrackedNumber(TrackedReal):
    """A Python number: it promotes weakly, and raises where NumPy would give inf or NaN."""

    __slots__ = ()

    def peek(self) -> Any:
        return concrete(self.node).item()

    def shown(self) -> Any:
        node = self.node
        is_whole = type(node) is Instruction and node in node.tape.states.get(Wholes, ())
        return int(self.peek()) if is_whole else self.peek()

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return type(self.shown())


class TrackedArray(Tracked):
    """A NumPy array whose derivative is being followed: a view of a `Storage`."""

    __slots__ = ("__weakref__", "_read", "_read_from", "shape", "steps", "storage", "writeable")
    shape: Shape
    _read: Value  # the view's content, for as long as the storage holds `_read_from`

    def __init__(
        self, storage: Storage, steps: Steps, shape: Shape, writeable: bool = True
    ) -> None:
        self.storage = storage
        self.steps = steps
        self.shape = shape
        self.writeable = writeable
        self._read_from: Instruction | None = None

    @property
    def node(self) -> Value:
        storage = self.storage
        if not self.steps:
            storage.owned = False
            return storage.value
        if type(storage.value) is not Instruction or storage.value.tape.closed:
            computed = _computed_position(self.steps) is not None
            return follow(
                storage.value.copy()
                if computed and type(storage.value) is np.ndarray
                else storage.value,
                self.steps,
            )
        if self._read_from is not storage.value:
            self._read = storage.read(self.steps, self.shape)
            # What a staged body has read ends with that body.
            is_lasting = type(self._read) is not Instruction or not self._read.tape.speculates
            self._read_from = storage.value if is_lasting else None
        return self._read

    @property
    def dtype(self) -> DType:
        dtype = self.storage.value.dtype
        return self.outline().dtype if dtype.kind == "c" and self.steps else dtype

    def peek(self) -> Array:
        return numbers_of(self.storage.value, self.steps)

    def outline(self) -> Array:
        stored = getattr(self.storage.value, "value", None)
        return numbers_of(stored.outline(), self.steps) if type(stored) is Resident else self.peek()

    def view_by(self, steps: Steps, shape: Shape, writeable: bool = True) -> "TrackedArray":
        """A view of this array, through further steps."""
        return TrackedArray(self.storage, self.steps + steps, shape, self.writeable and writeable)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return np.ndarray


class TrackedInstance(Tracked):
    """An instance of a subclass of ndarray. `overloads.numpy.subclasses` gives it its behaviour."""

    __slots__ = ("__dict__", "__weakref__", "_subclass", "_tracked")

    _subclass: type[Any]
    _tracked: TrackedArray

    def __init__(self, numbers: TrackedArray, kind: type, attributes: dict[str, Any]) -> None:
        for name, one in {"_tracked": numbers, "_subclass": kind, "__dict__": attributes}.items():
            object.__setattr__(self, name, one)

    @property
    def node(self) -> Value:
        return self._tracked.node

    @property
    def shape(self) -> Shape:
        return self._tracked.shape

    @property
    def dtype(self) -> DType:
        return self._tracked.dtype

    def peek(self) -> Any:
        def peeked(x: object) -> object:
            return x.peek() if isinstance(x, Tracked) else x

        return real_instance(self, peeked)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return self._subclass


def is_subclassed(x: object) -> bool:
    """Whether `x` is, or stands for, an array of a class with a meaning of its own."""
    kind = type(x)
    is_real = kind is not np.ndarray and kind is not np.memmap and issubclass(kind, np.ndarray)
    return is_real or kind is TrackedInstance


def stripped(x: Any) -> Any:
    """The bare array within an instance of a subclass. Anything else is left as it is."""
    if type(x) is TrackedInstance:
        return x._tracked
    return np.ndarray.view(x, np.ndarray) if is_subclassed(x) else x


def real_instance(x: TrackedInstance, untracked: Callable[[Any], Any]) -> Any:
    """An instance of the class that `x` stands for, with `untracked` of each of its parts."""
    made = np.ndarray.view(np.asarray(untracked(x._tracked)), x._subclass)
    getattr(made, "__dict__", {}).update({name: untracked(one) for name, one in vars(x).items()})
    return made


def _computed_position(steps: Steps) -> Instruction | None:
    for step, params in steps:
        if step is take_at and type(params["index"]) is Instruction:
            return params["index"]
    return None


def source(tracked: Tracked) -> Value:
    """What decides how far `tracked` is tracked. Unlike `node`, asking adds nothing to the tape."""
    if not isinstance(tracked, TrackedArray):
        return source(tracked._tracked) if type(tracked) is TrackedInstance else tracked.node
    if type(tracked.shape) is not tuple:  # see `unsized`
        return tracked.shape.unsized.source  # type: ignore[attr-defined, no-any-return]
    value = tracked.storage.value
    if tracked.steps and type(value) is not Instruction:
        return _computed_position(tracked.steps) or value
    return value
