"""Views that read an array's memory as another dtype: `.real`, `.imag` and `.view`."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Array, Instruction, Shape, Value
from dispatchad.overloads.numpy.subclasses.making import new_instance
from dispatchad.primitives import arithmetic, indexing
from dispatchad.primitives.arithmetic import scale
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.operation import Operation
from dispatchad.tracking import TrackedArray, as_tracked_array, overload, strong_operand, wrap
from dispatchad.tracking.conditions import is_speculating
from dispatchad.tracking.exits import ACTIVE, no_rule, plain, status
from dispatchad.tracking.storage import Steps, Storage
from dispatchad.tracking.subscripts import assign


class _Derived(Storage):
    """Storage that is computed from another array, and writes back to it.

    `derive` works on instructions, and `alias` gives the same as a view of a plain buffer.
    `restore` takes new content and gives what the parent should then hold.
    """

    __slots__ = ("_derived", "_derived_from", "alias", "derive", "parent", "restore")
    _derived: Value  # valid for as long as the parent holds `_derived_from`

    def __init__(
        self,
        parent: TrackedArray,
        derive: Callable[[Value], Value],
        alias: Callable[[Array], Array],
        restore: Callable[[Value], Value],
    ) -> None:
        self.parent, self.derive, self.alias, self.restore = parent, derive, alias, restore
        self._derived_from: Instruction | None = None
        self.owned, self.elements = False, None

    @property
    def base(self) -> Storage:
        return self.parent.storage.base

    @property
    def value(self) -> Value:
        whole = self.parent.node
        if type(whole) is not Instruction:
            return self.alias(self.parent.peek())
        if whole is not self._derived_from:
            # What a staged body has derived ends with that body.
            self._derived = self.derive(whole)
            self._derived_from = None if is_speculating() else whole
        return self._derived

    @value.setter
    def value(self, new: Value) -> None:
        assign(self.parent, wrap(self.restore(new)))

    def _detached(self) -> Storage:
        value = self.value
        return Storage(value if type(value) is Instruction else np.array(value))

    def write(self, steps: Steps, new: Value) -> None:
        scratch = self._detached()
        scratch.write(steps, new)
        self.value = scratch.value

    def scatter(self, primitive: Operation, where: Value, new: Value) -> None:
        scratch = self._detached()
        scratch.scatter(primitive, where, new)
        self.value = scratch.value


def _derived_view(parent: TrackedArray, shape: Shape, *functions: Any) -> TrackedArray:
    return TrackedArray(_Derived(parent, *functions), (), shape, parent.writeable)


def _from_parts(real: Value, imag: Value) -> Value:
    # With `scale`, an infinite imaginary part leaves the real one alone.
    return real + scale(imag, 1j)


@overload(np.real, on_constants=True)
def real(val: Any) -> Any:
    if not np.iscomplexobj(val):
        return val if hasattr(val, "dtype") else wrap(strong_operand(val))
    if type(val) is not TrackedArray:
        return wrap(arithmetic.real(strong_operand(val)))

    def restore(new: Value) -> Value:
        return _from_parts(new, arithmetic.imag(strong_operand(val)))

    return _derived_view(val, val.shape, arithmetic.real, np.real, restore)


@overload(np.imag, on_constants=True)
def imag(val: Any) -> Any:
    if not np.iscomplexobj(val):
        return np.zeros_like(as_tracked_array(val))[()]
    if type(val) is not TrackedArray:
        return wrap(arithmetic.imag(strong_operand(val)))

    def restore(new: Value) -> Value:
        return _from_parts(arithmetic.real(strong_operand(val)), new)

    return _derived_view(val, val.shape, arithmetic.imag, np.imag, restore)


def _interleaved(z: Value) -> Value:
    pairs = indexing.stack([arithmetic.real(z), arithmetic.imag(z)], -1)
    return reshape_to(pairs, (*z.shape[:-1], 2 * z.shape[-1]))


def _paired(x: Value) -> Value:
    return _from_parts(*[indexing.part_along(x, -1, range(k, x.shape[-1], 2)) for k in (0, 1)])


def view(a: Any, dtype: Any = None, type: Any = None) -> Any:
    a = as_tracked_array(a)
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    numbers = _as_dtype(a, a.dtype if dtype is None else np.dtype(dtype))
    return numbers if type in (None, np.ndarray) else new_instance(numbers, type, a)


def _as_dtype(a: TrackedArray, new: np.dtype[Any]) -> Any:
    old = a.dtype
    if new == old:
        return a.view_by((), a.shape)
    if old.kind in "fc" and new.char == old.char.swapcase():
        shape = np.empty(a.shape, old).view(new).shape
        there, back = (_paired, _interleaved) if new.kind == "c" else (_interleaved, _paired)
        return _derived_view(a, shape, there, lambda buffer: buffer.view(new), back)
    if status(a) is ACTIVE:
        raise no_rule("ndarray.view as other bits")
    return plain(a).view(new)
