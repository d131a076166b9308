"""The output, input and tape that the dispatch tables receive."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.errors import InputError
from dispatchad.ir import Instruction, Shape
from dispatchad.ir.resident import is_device_array, on_host
from dispatchad.primitives.arithmetic import stop_gradient
from dispatchad.structures.containers import members
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber, TrackedReal, wrap
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import map_tracked
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import source


class Layout(NamedTuple):
    """The shapes in which one derivative may be stored. A flat array is the third."""

    table: Shape
    natural: Shape
    sparse: bool = False


class Handle:
    """An input or output of a finished run. An input gets its `derivs` from the sweep."""

    content: Any
    derivs: list[Any]
    layouts: tuple[Layout, ...]
    filled: Any = None  # an array that the kernel has just filled, in place of `derivs`
    nested: bool  # whether an outer recording tracks the derivatives
    shape: Shape

    def __init__(self, content: Any, layouts: tuple[Layout, ...] = (), nested: bool = False):
        self.content = content
        self.derivs = []
        self.layouts = layouts
        self.nested = nested
        self.shape = content.shape
        self._dtype = content.dtype

    @property
    def node(self) -> Any:
        return self.content.node if isinstance(self.content, Tracked) else on_host(self.content)[()]

    @property
    def dtype(self) -> Any:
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


class ArrayHandle(Handle, TrackedArray):  # type: ignore[override]
    steps, writeable = (), False

    @property
    def storage(self) -> Storage:  # type: ignore[override]
        return Storage(self.node)


def handle(content: Any, layouts: tuple[Layout, ...] = (), nested: bool = False) -> Handle:
    return (ArrayHandle if content.shape else RealHandle)(content, layouts, nested)


class Sweep:
    """The `tape` that the methods receive. One sweep serves every input, so it runs only once."""

    __slots__ = ("pending",)

    def __init__(self, pending: Callable[[], None] | None = None) -> None:
        self.pending = pending

    def sweep(self) -> None:
        """Seed the output and propagate, after which `deriv` can read each input."""
        if self.pending is not None:
            pending, self.pending = self.pending, None
            pending()


def content_of(output: Any) -> Any:
    """The numbers of an output, which is plain if it is constant."""
    return output.content if isinstance(output, Handle) else np.asarray(output)


def fresh(content: Any) -> Any:
    """A scalar, or a copy of an array. A device array never changes, so it needs none."""
    if type(content) is not np.ndarray and is_device_array(content):
        return content
    return content.copy() if content.shape else content[()]


def value(tracked: Any) -> Any:
    """The value of a `TrackedReal` or `TrackedArray`, without its derivative.

    Anything else is returned as it is, but for the tracked values inside containers, dataclasses
    and objects of your own classes.
    """
    return map_tracked(_value, tracked, members)


def _value(tracked: Any) -> Any:
    if isinstance(tracked, Handle):
        return tracked.content if type(tracked.content) is float else fresh(tracked.content)
    node = source(tracked)
    if type(node) is Instruction and node.tape.kept and not node.tape.closed:
        # Plain numbers would be frozen into the tape.
        stopped = wrap(stop_gradient(tracked.node))
        return as_number(stopped) if type(tracked) is TrackedNumber else stopped
    numbers = tracked.peek()
    return numbers.copy() if isinstance(numbers, np.ndarray) else numbers


def deriv(tracked: Any) -> Any:
    """The operator's derivative with respect to an input, in a method of `dispatchad.seeding`."""
    if type(tracked) is tuple:
        return tuple(map(deriv, tracked))
    if not isinstance(tracked, Handle) or not tracked.derivs:
        raise InputError(
            "only an input has a derivative, and only after the sweep. Call ad.deriv(input) in a "
            "method of extract_result_, or after tape.sweep() in one of seeded_reverse_pass_"
        )
    return fresh(tracked.derivs[-1])
