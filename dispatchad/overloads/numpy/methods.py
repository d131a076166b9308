"""The attributes and methods of ndarray, on tracked values and on plain arrays that meet them."""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.numpy import creation, parts, shapes
from dispatchad.overloads.numpy.flat import FlatIterator
from dispatchad.overloads.numpy.subclasses.inherited import clip, inherited
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.promotion import note_fresh
from dispatchad.rewriting.stores import ATTRIBUTE_SETTERS, set_attribute, store_directly
from dispatchad.tracking import Tracked, TrackedArray, TrackedReal, as_tracked_array, method, plain
from dispatchad.tracking.calls import FOR_SUBCLASSES, call_function, call_on_plain, call_overload
from dispatchad.tracking.deferral import ducks_in
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import (
    ACTIVE,
    CONSTANT,
    PLAIN,
    no_rule,
    reaches_active,
    status,
    writable,
)
from dispatchad.tracking.protocols import ARITHMETIC
from dispatchad.tracking.tracked import is_subclassed, stripped
from dispatchad.tracking.values import as_instance, constant
from dispatchad.tracking.workspace_views import resolved
from dispatchad.watching.calls import reads_exactly

# Methods that take the arguments of the NumPy function with the same name.
_AS_FUNCTIONS = (
    "all any argmax argmin argpartition argsort clip cumprod cumsum diagonal dot max mean "
    "min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)


def _as_method(function: Any) -> Callable[..., Any]:
    # An array's own method lets no argument take the call over, but `clip` is made of ufuncs.
    def as_function(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is np.clip and any(map(is_subclassed, (*args, *kwargs.values()))):
            return clip(self, *args, **kwargs)
        if function is np.clip:
            return call_function(function, (self, *args), kwargs)
        if function is np.dot and any(map(is_subclassed, args)):
            return FOR_SUBCLASSES["function"](function, (self, *args), kwargs)
        return call_overload(function, (self, *map(stripped, args)), kwargs)

    return as_function


for _name in _AS_FUNCTIONS.split():
    method(_name)(_as_method(getattr(np, _name)))


def attribute(name: str, getter: Callable[[Any], Any], setter: Any = None) -> None:
    setattr(Tracked, name, property(getter, setter))


def _set_imag(a: Any, value: Any) -> None:
    if a.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    fill(a.imag, value)


def _become(a: TrackedArray, other: TrackedArray) -> None:
    TrackedArray.__init__(a, other.storage, other.steps, other.shape, a.writeable)


def _set_shape(a: TrackedArray, shape: Any) -> None:
    view = shapes.reshape(a, shape)
    if view.storage is not a.storage:
        raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()`.")
    _become(a, view)


def _base(a: Any) -> Any:
    if type(a) is not TrackedArray or not a.steps:
        return None
    return TrackedArray(a.storage, (), a.storage.value.shape, a.writeable)


def _flags(a: Any) -> Any:
    flags = shapes.memory_layout(as_tracked_array(a)).view()
    if type(a) is TrackedArray and a.writeable and not flags.flags.writeable:
        flags = flags.copy("K")
    flags.flags.writeable = type(a) is TrackedArray and a.writeable
    return flags.flags


attribute("T", lambda a: shapes.transpose(a) if a.shape else a)
attribute("mT", lambda a: shapes.swapaxes(a, -1, -2))
attribute("real", parts.real, lambda a, value: a.real.fill(value))
attribute("imag", parts.imag, _set_imag)
attribute("flat", FlatIterator, lambda a, value: a.flat.__setitem__(slice(None), value))
attribute("base", _base)
ATTRIBUTE_SETTERS["shape"] = _set_shape
attribute("itemsize", lambda a: a.dtype.itemsize)
attribute("nbytes", lambda a: a.size * a.dtype.itemsize)
attribute("device", lambda a: "cpu")
attribute("strides", lambda a: shapes.memory_layout(as_tracked_array(a)).strides)
attribute("flags", _flags)
method("conj", "conjugate")(lambda a: np.conjugate(a) if a.dtype.kind == "c" else a)
method("flatten")(lambda a, order="C": creation.copy(shapes.ravel(a, order)))


@method()
def reshape(a: Any, *shape: Any, **kwargs: Any) -> Any:
    return shapes.reshape(a, shape[0] if len(shape) == 1 else shape, **kwargs)


@method()
def transpose(a: Any, *axes: Any) -> Any:
    return shapes.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@method()
def fill(a: Any, value: Any) -> None:
    a[...] = value


@method()
def compress(a: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
    return call_overload(np.compress, (condition, a, *args), kwargs)


@method()
def put(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    call_overload(np.put, (a, indices, values, mode), {})


@method()
def choose(a: Any, *choices: Any, **kwargs: Any) -> Any:
    return call_overload(np.choose, (a, *choices) if len(choices) < 2 else (a, choices), kwargs)


method("sort")(lambda a, *args, **kwargs: fill(a, np.sort(a, *args, **kwargs)))
method("partition")(lambda a, *args, **kwargs: fill(a, np.partition(a, *args, **kwargs)))
method("view")(parts.view)
method("to_device")(lambda a, device, stream=None: a)
method("__array_namespace__")(lambda a, api_version=None: np)


@method()
def resize(a: Any, *shape: Any, refcheck: bool = True) -> None:
    shape = shapes.as_shape(shape[0] if len(shape) == 1 else shape or a.shape)
    if not shapes.memory_layout(a).flags.c_contiguous:
        raise no_rule("ndarray.resize of an array that is not in C order")
    extra = math.prod(shape) - a.size
    elements = np.concatenate([a.ravel(), np.zeros(extra, a.dtype)]) if extra > 0 else a.ravel()
    _become(a, shapes.reshaped(elements[: math.prod(shape)], shape))


@method()
def setflags(a: Any, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if write is not None and type(a) is TrackedArray:
        a.writeable = bool(write)


@method()
def item(a: Any, *index: Any) -> Any:
    np.asarray(a.peek()).item(*plain(index))  # raises for a bad index
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    return as_number(a[index] if len(index) > 1 else shapes.reshaped(a, (a.size,))[index or 0])


@method()
def tolist(a: Any) -> Any:
    if status(a) <= CONSTANT:
        return np.asarray(a.peek()).tolist()
    if not a.shape:
        return item(a)
    return [tolist(row) if isinstance(row, Tracked) else row.tolist() for row in a]


def _untracked_attribute(name: str, a: Any) -> Any:
    """An attribute of ndarray that has no tracked form."""
    if status(a) is ACTIVE:
        if callable(getattr(np.ndarray, name)):
            return functools.partial(_refuse, name)
        _refuse(name)
    return getattr(plain(a), name)


def _refuse(name: str, *args: Any, **kwargs: Any) -> None:
    raise no_rule(f"ndarray.{name}")


for _name in dir(np.ndarray):
    if not _name.startswith("_") and not hasattr(TrackedArray, _name):
        setattr(TrackedArray, _name, property(functools.partial(_untracked_attribute, _name)))

# NumPy calls these on the elements of an object array.
for _name, _ufunc in vars(np).items():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nin == 1 and not hasattr(np.ndarray, _name):
        setattr(TrackedReal, _name, functools.partialmethod(lambda x, ufunc: ufunc(x), _ufunc))

_MUTATING = frozenset({"fill", "put", "sort", "partition", "resize", "setfield"})


def _call_plain_method(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A compiled method of a plain array, such as `A.dot(x)`."""
    array, name = resolved(bound.__self__), bound.__name__
    if array is not bound.__self__:
        return inherited(array, name)(*args, **kwargs)
    if array.dtype.kind == "O" and name == "astype" and status(array) is not PLAIN:
        return creation.astype(as_tracked_array(array), *args, **kwargs)
    level = ACTIVE if reaches_active(ducks_in(args)) else status((args, kwargs))
    if level is PLAIN or name == "__array_finalize__":
        if name == "copy" and type(array) is np.ndarray:
            return constant(bound(*args, **kwargs))
        return note_fresh([bound(*args, **kwargs)])
    if name == "__setitem__":
        return store_directly(array, *args)
    is_mutating = name in _MUTATING or (name[3:-2] in ARITHMETIC and name.startswith("__i"))
    if is_mutating and level is ACTIVE:
        return inherited(writable(array), name)(*args, **kwargs)
    if level is CONSTANT or is_mutating or array.dtype.kind not in "biufc":
        return call_on_plain(bound, args, kwargs)
    stand_in = as_instance(array) if is_subclassed(array) else as_tracked_array(array)
    return inherited(stand_in, name)(*args, **kwargs)


@reads_exactly
def _call_unbound(descriptor: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in `np.ndarray.sum(a)`, which passes over what the class of `a` has."""
    if isinstance(array, Tracked):
        return see(inherited(array, descriptor.__name__))(*args, **kwargs)
    return see(descriptor.__get__(array))(*args, **kwargs)


def _call_accessor(bound: Any, array: Any, /, *args: Any) -> Any:
    """As in `np.ndarray.shape.__set__(a, shape)`."""
    if not isinstance(array, Tracked):
        return bound(array, *args)
    if bound.__name__ == "__set__":
        return set_attribute(stripped(array), bound.__self__.__name__, *args)
    return inherited(array, bound.__self__.__name__)


BOUND_METHODS[np.ndarray] = lambda bound: (
    None if type(bound) is types.MethodType else functools.partial(_call_plain_method, bound)
)
BOUND_METHODS[types.GetSetDescriptorType] = lambda bound: functools.partial(_call_accessor, bound)
FOR_SUBCLASSES["method"] = _call_unbound
