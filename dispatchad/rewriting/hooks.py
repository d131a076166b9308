"""What rewritten code calls to read attributes and items, and to iterate.

Each does just what Python would, except that it sees into methods written in Python and lets
plain arrays meet tracked values.
"""

import collections
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dispatchad.ir import current_recording
from dispatchad.ir.instruction import concrete
from dispatchad.packages import is_users
from dispatchad.rewriting.cache_keys import before_lookup
from dispatchad.rewriting.callables import see, unwatched
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.calls import replaces
from dispatchad.tracking.deferral import ducks_in, is_duck
from dispatchad.tracking.exits import CONSTANT, plain, reaches_active, status
from dispatchad.tracking.storage import positions
from dispatchad.tracking.subscripts import get_item
from dispatchad.tracking.tracked import (
    Tracked,
    TrackedArray,
    TrackedNumber,
    TrackedReal,
    is_subclassed,
)
from dispatchad.tracking.values import PYTHON_NUMBERS, as_tracked_array
from dispatchad.tracking.workspace_views import all_resolved, resolved
from dispatchad.tracking.workspaces import WORKSPACES
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.attributes import class_attribute, read_special_method
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed

TRACKED = frozenset({TrackedReal, TrackedArray, TrackedNumber})
SCALARS = PYTHON_NUMBERS | {np.float64, np.float32, np.int64, np.bool_}
NUMERIC = TRACKED | SCALARS
# Types with no methods in Python to see into, and among which no plain array is made.
DIRECT = NUMERIC | {list, tuple, dict, str, range, types.ModuleType}
COMPILED = DIRECT | {np.ndarray}
# For a stand-in's type: what finds an attribute of it, or of `super()` within its methods.
LOOKUPS: dict[type, Callable[[Any, str], Any]] = {}
_PYTHON_METHODS = (types.FunctionType, functools.partialmethod, functools.singledispatchmethod)


def hook(function: Callable[..., Any]) -> Callable[..., Any]:
    setattr(HOOKS, function.__name__, function)
    return reads_exactly(function)


def special_method(x: Any, name: str) -> Any:
    """The special method `name` of `x`, seen, or None if its type has none."""
    found = class_attribute(type(x), name)
    if (watcher := current_watcher()) is not None:
        read_special_method(watcher, x, name)
    bind = getattr(type(found), "__get__", None)
    return None if found is None else see(found if bind is None else bind(found, x, type(x)))


def has_python_method(x: Any, name: str) -> bool:
    return type(x) not in COMPILED and type(class_attribute(type(x), name)) in _PYTHON_METHODS


class _Context:
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return special_method(self._manager, "__enter__")()

    def __exit__(self, *exception: Any) -> Any:
        return special_method(self._manager, "__exit__")(*exception)


@hook
def context(manager: Any) -> Any:
    is_python = has_python_method(manager, "__enter__") and hasattr(manager, "__exit__")
    return _Context(manager) if is_python and is_users(manager) else manager


@hook
def iterable(x: Any, depth: int = 0) -> Any:
    """`x`, or an iterator over it that sees into the methods of the user's classes.

    `depth` is the number of levels to which each member is then unpacked.
    """
    x = _seen_iterable(resolved(x))
    watcher = None if type(x) in TRACKED else current_watcher()
    if watcher is None:
        return x
    uses.read_members(watcher, x)
    return map(functools.partial(uses.read_unpacked, watcher, depth=depth), x) if depth else x


def _seen_iterable(x: Any) -> Any:
    if has_python_method(x, "__iter__"):
        x = special_method(x, "__iter__")()
    elif has_python_method(x, "__getitem__") and not hasattr(type(x), "__iter__"):
        return _until(IndexError, map(special_method(x, "__getitem__"), itertools.count()).__next__)
    if has_python_method(x, "__next__"):
        return _until(StopIteration, special_method(x, "__next__"))
    return x


def _until(end: type[Exception], step: Callable[[], Any]) -> Iterator[Any]:
    while True:
        try:
            item = step()
        except end:
            return
        yield item


@hook
def item(x: Any, key: Any) -> Any:
    x = resolved(x) if WORKSPACES else x
    kind = type(x)
    if kind is TrackedArray and type(key) is int:
        return get_item(x, key)
    watcher = current_watcher()
    if kind is TrackedArray:
        return get_item(x, key if watcher is None else uses.index(watcher, x, key))
    if kind is np.ndarray:
        if type(key) is not int and x.dtype.kind in "biufc" and status(key) > CONSTANT:
            return _computed_item(consumed(x), consumed(key))
        return x[key] if watcher is None else uses.array_item(watcher, x, key)
    if not has_python_method(x, "__getitem__"):
        if is_subclassed(x) and status(key) > CONSTANT:
            return see(x.__getitem__)(key)
        if issubclass(kind, dict):
            before_lookup(x, key)
        if watcher is not None:
            uses.read_item(watcher, x, key)
        return x[key]
    if watcher is not None and uses.is_read_exactly(watcher, x, key):
        return unwatched(x.__getitem__, current_recording())(key)
    return special_method(x, "__getitem__")(key)


def array_content(x: Any) -> Any:
    """What NumPy would read from `x`, in a form in which any tracked values can be found."""
    x = all_resolved(x)
    if type(x) is collections.deque:
        return list(x)
    if type(x) in (list, tuple) and not NUMERIC.issuperset(map(type, x)) and ducks_in(x, True):
        return list(map(_member_content, x))
    if isinstance(x, np.ndarray):
        return x
    if has_python_method(x, "__array__") and is_users(x):
        return special_method(x, "__array__")()
    if _is_own_sequence(x) and reaches_active(x):
        return list(iterable(x))
    return x


def _member_content(x: Any) -> Any:
    """NumPy asks a member without axes for its float, and that may convert its units."""
    is_scalar = is_duck(x) and getattr(x, "shape", None) == () and reaches_active(x)
    if is_scalar and has_python_method(x, "__float__"):
        return special_method(x, "__float__")()
    return array_content(x)


def _is_own_sequence(x: Any) -> bool:
    is_sequence = has_python_method(x, "__getitem__") and hasattr(x, "__len__")
    return is_sequence and is_users(x) and not isinstance(x, dict | np.ndarray | Tracked)


def _computed_item(array: Any, key: Any) -> Any:
    selected = get_item(array, key)
    if type(selected) is TrackedArray and selected.steps:
        # In NumPy this is a view of the plain array, which the copy here cannot be.
        return array[plain(key)]
    return selected


def _descriptor(x: Any, name: str) -> tuple[Any, Any]:
    """What the class holds for `x.name`, and the object to which it would be bound."""
    if type(x) is not super:
        return class_attribute(type(x), name), x
    parent: Any = x
    classes = parent.__self_class__.__mro__
    later = classes[classes.index(parent.__thisclass__) + 1 :]
    return next((vars(c)[name] for c in later if name in vars(c)), None), parent.__self__


def _look_up(x: Any, name: str) -> Any:
    """`x.name`, short of `__getattr__`."""
    if has_python_method(x, "__getattribute__"):
        return special_method(x, "__getattribute__")(name)
    return _get_through_descriptor(class_attribute(type(x), "__getattribute__"), x, name)


def _get_through_descriptor(otherwise: Any, x: Any, name: str) -> Any:
    descriptor, instance = _descriptor(x, name)
    kind = type(descriptor)
    if descriptor is not None and kind is not types.FunctionType and not isinstance(instance, type):
        if has_python_method(descriptor, "__get__"):
            if hasattr(kind, "__set__") or name not in getattr(instance, "__dict__", ()):
                return special_method(descriptor, "__get__")(instance, type(instance))
        elif issubclass(kind, property) and descriptor.fget:
            return see(descriptor.fget)(instance)
    return otherwise(x, name)


@replaces(object.__getattribute__)
@reads_exactly
def _get_attribute(x: Any, name: str) -> Any:
    if (watcher := current_watcher()) is not None:
        uses.read_attribute(watcher, x, name)
    return _get_through_descriptor(object.__getattribute__, x, name)


def _array_interface(x: Any) -> dict[str, Any]:
    """Enough to tell views apart, as masked arrays do. It has no address to read numbers from."""
    x = as_tracked_array(x)
    start = np.ravel(concrete(positions(x.storage.value.shape, x.steps)))[:1].tolist()
    return x.outline().__array_interface__ | {"data": ((x.storage, *start), not x.writeable)}  # type: ignore[no-any-return]


def _array_method(x: Any) -> Any:
    """NumPy must get a plain array from it, but rewritten code need not."""
    return functools.partial(see(np.asarray), x) if status(x) > CONSTANT else x.__array__


_AS_ARRAY = {"__array_interface__": _array_interface, "__array__": _array_method}


@hook
def attribute(x: Any, name: str) -> Any:
    x = resolved(x) if WORKSPACES else x
    kind = type(x)
    if kind in NUMERIC:
        if kind is TrackedArray and type(x.shape) is not tuple:
            return x.shape.unsized.attribute(name)
        if kind is TrackedNumber and not hasattr(x.peek(), name):
            assume(SameFloatTypes)
            getattr(x.peek(), name)  # code tells Python's numbers from NumPy's by what they lack
        if kind is TrackedNumber and x.dtype.kind != "f" and not hasattr(x, name):
            return getattr(plain(x), name)  # such as `bit_length`
        return _AS_ARRAY[name](x) if name in _AS_ARRAY else getattr(x, name)
    if type(owner := x.__self__ if kind is super else x) in LOOKUPS:
        return LOOKUPS[type(owner)](x, name)
    if (watcher := current_watcher()) is not None:
        if kind is np.ndarray:
            return uses.array_attribute(watcher, x, name)
        if uses.read_attribute(watcher, x, name):
            return getattr(x, name)
    if kind in COMPILED or isinstance(x, type):
        return getattr(x, name)
    try:
        return _look_up(x, name)
    except AttributeError:
        if class_attribute(type(x), "__getattr__") is None:
            raise
    return special_method(x, "__getattr__")(name)
