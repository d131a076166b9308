"""Storage for a value together with its derivatives."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.backends import owner_of
from dispatchad.errors import InputError
from dispatchad.ir import Array
from dispatchad.ir.devices import (
    DeviceArray,
    device_arrays_in,
    fit_for_pickling,
    map_device_arrays,
)
from dispatchad.primitives.arithmetic import complex_dtype
from dispatchad.structures import flatten, is_structure, zero_tangent
from dispatchad.structures.parts import slots, tangent_from, treedef_of

_FORMAT = 1


class DiffResult:
    """A value and its derivatives, first order first. Arrays are wrapped, not copied.

    It holds `.value` and, in `.derivs`, a tuple of derivatives. The attributes `.derivative`,
    `.gradient` and `.jacobian` all name the first derivative, and `.hessian` the second. An
    operator fills every order that it holds.
    """

    __slots__ = ("derivs", "value")

    def __init__(self, value: Any, *derivs: Any) -> None:
        self.value = value
        self.derivs = derivs

    def _order(self, order: int) -> Any:
        if order > len(self.derivs):
            raise AttributeError(
                f"this DiffResult holds no derivative of order {order}. ad.GradientResult makes "
                "room for the first, and ad.HessianResult for two"
            )
        return self.derivs[order - 1]

    def _set_order(self, order: int, new: object) -> None:
        self._order(order)
        self.derivs = (*self.derivs[: order - 1], new, *self.derivs[order:])

    derivative = gradient = jacobian = property(
        lambda self: self._order(1),
        lambda self, new: self._set_order(1, new),
        doc="The first derivative.",
    )
    hessian = property(
        lambda self: self._order(2),
        lambda self, new: self._set_order(2, new),
        doc="The second derivative.",
    )

    def copy(self) -> "DiffResult":
        """An equal result with storage of its own."""
        return copy.deepcopy(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DiffResult):
            return NotImplemented
        return _equal((self.value, *self.derivs), (other.value, *other.derivs))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(value={self.value!r}, derivs={self.derivs!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "DiffResult":
        # Device arrays never change, so the copy shares them.
        memo.update({id(x): x for x in device_arrays_in((self.value, self.derivs))})
        clone = memo[id(self)] = object.__new__(type(self))
        DiffResult.__setstate__(clone, copy.deepcopy(self._state(), memo))
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return fit_for_pickling(self._state())  # type: ignore[no-any-return]

    def _state(self) -> dict[str, Any]:
        state = {"format": _FORMAT, "value": self.value, "derivs": self.derivs}
        return {**state, "attributes": vars(self)} if hasattr(self, "__dict__") else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state, _FORMAT)
        self.value, self.derivs = state["value"], state["derivs"]
        for name, attribute in state.get("attributes", {}).items():
            setattr(self, name, attribute)


# Pickles name the public module, which leaves this file free to move.
DiffResult.__module__ = "dispatchad"


def check_format(state: dict[str, Any], newest: int) -> None:
    if state["format"] > newest:
        raise InputError(
            f"this pickle has format {state['format']}, but this release reads up to {newest}. "
            "Upgrade dispatchad"
        )


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    if is_structure(a) and is_structure(b):
        return type(a) is type(b) and _equal(flatten(a)[0], flatten(b)[0])
    if hasattr(a, "nnz") and hasattr(b, "nnz"):
        return bool(a.shape == b.shape and not (a != b).nnz)
    return bool(np.array_equal(a, b))


def _zeros(x: Any, shape: tuple[int, ...] | None = None, is_complex: bool = False) -> object:
    """Zeros in the precision of `x`, by default in its shape too."""
    example = x if hasattr(x, "dtype") and hasattr(x, "shape") else np.asarray(x)
    if example.dtype.kind not in "biufc":
        raise InputError(f"a result needs an example of numbers, not of dtype {example.dtype}")
    dtype = example.dtype if example.dtype.kind in "fc" else np.dtype(float)
    shape = example.shape if shape is None else shape
    return owner_of(x).zeros(shape, complex_dtype(dtype) if is_complex else dtype, beside=x)


def _zero_value(x: object) -> object:
    arrays = device_arrays_in(x)
    return _zeros(arrays[0].real, ()) if arrays else np.float64(0)


def _each(x: object, make: Callable[[Any], object]) -> object:
    """A result for each input. A structure counts as the vector of its floats."""
    if type(x) is tuple:
        return tuple(_each(one, make) for one in x)
    if not is_structure(x):
        return make(x)
    vector = flatten(map_device_arrays(_blank, x))[0]
    return make(_beside(vector, x))


def _blank(array: DeviceArray) -> Array:
    return np.zeros(array.shape, array.dtype)


def _beside(zeros: Array, x: object) -> object:
    """Zeros on the device of `x`, if it has one."""
    arrays = device_arrays_in(x)
    return owner_of(*arrays).place(zeros, arrays[0]) if arrays else zeros


def _zero_gradient(x: object) -> object:
    if type(x) is tuple:
        return tuple(map(_zero_gradient, x))
    if not is_structure(x):
        return _zeros(x)
    if not device_arrays_in(x):
        return zero_tangent(x)
    treedef = treedef_of(x)[0]
    return tangent_from(treedef, (_beside(np.zeros(s.shape, s.dtype), x) for s in slots(treedef)))


def GradientResult(x: object) -> DiffResult:
    """A result for the value and gradient of a function of inputs like `x`."""
    return DiffResult(_zero_value(x), _zero_gradient(x))


def JacobianResult(y: Any, x: Any = None) -> DiffResult:
    """A result for the value and Jacobian of a function from `x` to `y`, or from `y` to `y`."""
    x = y if x is None else x
    blocks = _each(x, lambda one: _zeros(one, (np.size(y), np.size(one)), np.iscomplexobj(y)))
    return DiffResult(_zeros(y), blocks)


def HessianResult(x: object) -> DiffResult:
    """A result for the value, gradient and Hessian of a function of inputs like `x`."""
    blocks = _each(x, lambda a: _each(x, lambda b: _zeros(b, (np.size(a), np.size(b)))))
    return DiffResult(_zero_value(x), _each(x, _zeros), blocks)
