"""The output and input that the dispatch tables receive."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.errors import InputError
from dispatchad.ir import DType, Instruction, Shape
from dispatchad.ir.devices import is_device_array, on_host
from dispatchad.primitives.arithmetic import complex_dtype, stop_gradient
from dispatchad.structures.containers import members
from dispatchad.structures.parts import (
    parts_of,
    slot_of,
    tangent_from,
    with_charts_at_origin,
    with_slots_replaced,
)
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber, TrackedReal, wrap
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import map_tracked
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import source


class Layout(NamedTuple):
    """The shapes in which one derivative may be stored. A flat array is the third."""

    table: Shape
    natural: Shape
    is_complex: bool = False
    sparse: bool = False

    def dtype_in(self, precision: DType) -> DType:
        """That of the derivative along an input of this dtype."""
        return complex_dtype(precision) if self.is_complex else precision


class Handle:
    """An input or output of a finished run. An input gets its `derivs` from the sweep."""

    content: Any
    derivs: list[Any]
    layouts: tuple[Layout, ...]
    nested: bool  # whether an outer recording tracks the derivatives
    position = 0  # of an input, among those that `x` stands for
    sweep: Callable[[], None] | None = None  # what gives an input its `derivs`, during the call
    shape: Shape

    def __init__(self, content: Any, layouts: tuple[Layout, ...] = (), nested: bool = False):
        self.content = content
        self.derivs = []
        self.layouts = layouts
        self.nested = nested
        self.shape = content.shape
        self._dtype: DType = content.dtype

    @property
    def node(self) -> Any:
        return self.content.node if isinstance(self.content, Tracked) else on_host(self.content)[()]

    @property
    def dtype(self) -> DType:
        return self._dtype

    def peek(self) -> Any:
        return (
            self.content.peek() if isinstance(self.content, Tracked) else on_host(self.content)[()]
        )

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self)  # dispatch must not take it for a plain array


class RealHandle(Handle, TrackedReal):  # type: ignore[override]
    pass


class ArrayHandle(Handle, TrackedArray):
    steps, writeable = (), False

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return Storage(self.node)


def handle(content: Any, layouts: tuple[Layout, ...] = (), nested: bool = False) -> Handle:
    return (ArrayHandle if content.shape else RealHandle)(content, layouts, nested)


def content_of(output: object) -> Any:
    """The numbers of an output, which is plain if it is constant."""
    return output.content if isinstance(output, Handle) else np.asarray(output)


def fresh(content: Any) -> Any:
    """A scalar, or a copy of an array. A device array never changes, so it needs none."""
    if type(content) is not np.ndarray and is_device_array(content):
        return content
    return content.copy() if content.shape else content[()]


def value(tracked: object) -> Any:
    """The value of a `TrackedReal` or `TrackedArray`, without its derivative.

    Anything else is returned as it is, but for the tracked values inside containers, dataclasses
    and objects of your own classes.
    """
    return map_tracked(_value, with_charts_at_origin(tracked), members)


def _value(tracked: Tracked) -> object:
    if isinstance(tracked, Handle):
        return tracked.content if type(tracked.content) is float else fresh(tracked.content)
    node = source(tracked)
    if type(node) is Instruction and node.tape.kept and not node.tape.closed:
        # Plain numbers would be frozen into the tape.
        stopped = wrap(stop_gradient(tracked.node))
        return as_number(stopped) if type(tracked) is TrackedNumber else stopped
    numbers = tracked.peek()
    return numbers.copy() if isinstance(numbers, np.ndarray) else numbers


def handles_in(input: object) -> list[Handle]:
    """`input` is a handle, or a tuple or structure of them."""
    if isinstance(input, Handle):
        return [input]
    return [one for one in parts_of(input) if isinstance(one, Handle)]


def treedef_around(input: object) -> object:
    return with_slots_replaced(input, slot_of, of=Handle)


def shaped_like(input: object, part: Callable[[Handle], object]) -> Any:
    """A tangent of `input`, given the part for each of its handles."""
    if isinstance(input, Handle):
        return part(input)
    return tangent_from(treedef_around(input), map(part, handles_in(input)))


def swept(input: object) -> None:
    """Run the sweep now, if a method reads a derivative without having asked for it."""
    first = handles_in(input)[:1]
    if first and not first[0].derivs and first[0].sweep is not None:
        first[0].sweep()
    if not first or not first[0].derivs:
        raise InputError(
            "only an input has a derivative, and only while its operator runs. Call "
            "ad.deriv(input) in a method of extract_result_ or seeded_reverse_pass_"
        )


def deriv(tracked: object) -> Any:
    """The operator's derivative with respect to an input, in a method of `dispatchad.seeding`.

    For a tuple of inputs it is a tuple, and for a structure, the structure's gradient.
    """
    swept(tracked)
    return shaped_like(tracked, lambda one: fresh(one.derivs[-1]))
