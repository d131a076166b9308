"""What rewritten code calls for operators, and to read attributes and items.

Each does just what Python would, except that it sees into methods written in Python and lets
plain arrays meet tracked values.
"""

import collections
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dispatchad.ir import current_recording
from dispatchad.ir.devices import is_jax_array
from dispatchad.packages import is_users
from dispatchad.rewriting.callables import see, unwatched
from dispatchad.rewriting.printing import percent_format
from dispatchad.rewriting.promotion import can_hold_tracked, is_fresh, note_fresh, promoted
from dispatchad.rewriting.source import HOOKS
from dispatchad.rewriting.syntax import COMPARISONS, OPERATORS
from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.calls import replaces
from dispatchad.tracking.exits import CONSTANT, plain, reaches_active, status
from dispatchad.tracking.immutability import update_rebinds
from dispatchad.tracking.subscripts import get_item
from dispatchad.tracking.tracked import Tracked, TrackedArray, TrackedNumber, TrackedReal
from dispatchad.tracking.values import PYTHON_NUMBERS
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.attributes import class_attribute, read_class_attribute
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed

_TRACKED = frozenset({TrackedReal, TrackedArray, TrackedNumber})
_SCALARS = PYTHON_NUMBERS | {np.float64, np.float32, np.int64, np.bool_}
_NUMERIC = _TRACKED | _SCALARS
# Types with no methods in Python to see into, and among which no plain array is made.
_DIRECT = _NUMERIC | {list, tuple, dict, str, range, types.ModuleType}
_COMPILED = _DIRECT | {np.ndarray}
_PYTHON_METHODS = (types.FunctionType, functools.partialmethod, functools.singledispatchmethod)


def hook(function: Callable[..., Any]) -> Callable[..., Any]:
    setattr(HOOKS, function.__name__, function)
    return reads_exactly(function)


def special_method(x: Any, name: str) -> Any:
    """The special method `name` of `x`, seen, or None if its type has none."""
    found = class_attribute(type(x), name)
    if (watcher := current_watcher()) is not None:
        read_class_attribute(watcher, type(x), name)
    bind = getattr(type(found), "__get__", None)
    return None if found is None else see(found if bind is None else bind(found, x, type(x)))


def has_python_method(x: Any, name: str) -> bool:
    return type(x) not in _COMPILED and type(class_attribute(type(x), name)) in _PYTHON_METHODS


def _operate(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for a binary operator."""
    native, forward, reflected = getattr(operator, f"__{name}__"), f"__{name}__", f"__r{name}__"
    if current_recording() is None:
        return native(a, b)
    attempts = [(a, forward, b), (b, reflected, a)][: 1 if type(a) is type(b) else 2]
    if not any(has_python_method(x, method) for x, method, _ in attempts):
        return native(consumed(a), consumed(b))
    overrides = getattr(type(b), reflected, None) is not getattr(type(a), reflected, None)
    if (overrides and issubclass(type(b), type(a))) or (type(a) in _TRACKED and is_jax_array(b)):
        attempts.reverse()
    for x, method, other in attempts:
        if type(x) in (list, tuple, str):
            continue  # their concatenation and repetition come last
        bound = special_method(x, method)
        if bound is not None and (result := bound(other)) is not NotImplemented:
            return result
    return native(consumed(a), consumed(b))


def _read_operands(name: str, a: Any, b: Any) -> tuple[Any, ...]:
    watcher = current_watcher()
    if watcher is None or (name == "add" and type(a) is type(b) is str):
        return a, b
    if name == "add" and type(a) is type(b) and type(a) in (list, tuple):
        uses.read_members(watcher, a)
        uses.read_members(watcher, b)
        return a, b
    return uses.operands(watcher, (a, b))


def _binary(name: str) -> Callable[[Any, Any], Any]:
    native = getattr(operator, f"__{name}__")

    def binary(a: Any, b: Any) -> Any:
        if type(a) in _NUMERIC and type(b) in _NUMERIC:
            return native(a, b)
        if type(a) not in _COMPILED or type(b) not in _COMPILED:
            return _operate(name, a, b)
        a, b = _read_operands(name, a, b)
        if type(a) in _DIRECT and type(b) in _DIRECT:
            return native(a, b)
        return note_fresh([native(*_with_lists_tracked(a, b))])

    return reads_exactly(binary)


def _with_lists_tracked(a: Any, b: Any) -> tuple[Any, Any]:
    """A list of tracked values that meets a plain array must not become an object array."""
    if type(b) in (list, tuple) and status(b) > CONSTANT:
        return a, see(np.asarray)(b)
    if type(a) in (list, tuple) and status(a) > CONSTANT:
        return see(np.asarray)(a), b
    return a, b


def _unary(name: str) -> Callable[[Any], Any]:
    native = getattr(operator, name)

    def unary(x: Any) -> Any:
        if has_python_method(x, f"__{name}__"):
            return special_method(x, f"__{name}__")()
        return note_fresh([native(consumed(x))])

    return reads_exactly(unary)


@reads_exactly
def update(name: str, a: Any, b: Any) -> Any:
    """Python's protocol for `a op= b`."""
    if has_python_method(a, f"__i{name}__"):
        result = special_method(a, f"__i{name}__")(b)
        return _operate(name, a, b) if result is NotImplemented else result
    if hasattr(type(a), f"__i{name}__") and not update_rebinds(a):
        if (watcher := current_watcher()) is not None:
            b = uses.updated_with(watcher, a, b)
        return getattr(operator, f"__i{name}__")(a, b)
    return getattr(HOOKS, name)(a, b)


def _in_place(name: str) -> Callable[[Any, Any, bool], Any]:
    native = getattr(operator, f"__i{name}__")

    def in_place(a: Any, b: Any, is_local: bool) -> Any:
        if type(a) in _NUMERIC and type(b) in _NUMERIC:
            if type(a) is not TrackedArray or not update_rebinds(a):
                return native(a, b)
        elif can_hold_tracked(a) and (level := status(b)) > CONSTANT:
            box = [a]
            del a
            tracked = promoted(box, 1, is_local or is_fresh(box[0]), level)
            a = box[0] if tracked is None else tracked
        return update(name, a, b)

    return in_place


for _name in OPERATORS.values():
    if _name in ("neg", "pos", "invert"):
        setattr(HOOKS, _name, _unary(_name))
    else:
        setattr(HOOKS, _name, _binary(_name))
        setattr(HOOKS, f"i{_name}", _in_place(_name))


_remainder = HOOKS.mod


@hook
def mod(a: Any, b: Any) -> Any:
    return percent_format(a, consumed(b)) if type(a) is str else _remainder(a, b)


_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    native, forward, mirrored = getattr(operator, name), f"__{name}__", f"__{_MIRRORED[name]}__"

    def compare(a: Any, b: Any) -> Any:
        if type(a) in _NUMERIC and type(b) in _NUMERIC:
            return native(a, b)
        if type(a) in _DIRECT and type(b) in _DIRECT:
            return native(consumed(a), consumed(b))
        if type(a) is np.ndarray or type(b) is np.ndarray:
            return native(*_with_lists_tracked(*_read_operands(name, a, b)))
        is_subclass = type(a) is not type(b) and issubclass(type(b), type(a))
        for x, method, other in [(a, forward, b), (b, mirrored, a)][:: -1 if is_subclass else 1]:
            if has_python_method(x, method):
                if (result := special_method(x, method)(other)) is not NotImplemented:
                    return result
            elif type(x) not in _SCALARS and getattr(type(x), method) is not vars(object)[method]:
                return native(consumed(a), consumed(b))  # a compiled method comes first
        if (watcher := current_watcher()) is not None:
            uses.read_key(
                watcher, (a, b)
            )  # with no method to say otherwise, they compare by identity
        return native(a, b)

    return compare


for _name in COMPARISONS.values():
    setattr(HOOKS, _name, _comparison(_name))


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
    x = _seen_iterable(x)
    watcher = None if type(x) in _TRACKED else current_watcher()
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
        if watcher is not None:
            uses.read_item(watcher, x, key)
        return x[key]
    if watcher is not None and uses.is_read_exactly(watcher, x, key):
        return unwatched(x.__getitem__, current_recording())(key)
    return special_method(x, "__getitem__")(key)


def array_content(x: Any) -> Any:
    """What NumPy would read from `x`, in a form in which any tracked values can be found."""
    if type(x) is collections.deque:
        return list(x)
    if has_python_method(x, "__array__") and is_users(x):
        return special_method(x, "__array__")()
    if _is_own_sequence(x) and reaches_active(x):
        return list(iterable(x))
    return x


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


@hook
def attribute(x: Any, name: str) -> Any:
    kind = type(x)
    if kind in _NUMERIC:
        if kind is TrackedNumber and not hasattr(x.peek(), name):
            assume(SameFloatTypes)
            getattr(x.peek(), name)  # code tells Python's numbers from NumPy's by what they lack
        return getattr(x, name)
    if (watcher := current_watcher()) is not None:
        if kind is np.ndarray:
            return uses.array_attribute(watcher, x, name)
        if uses.read_attribute(watcher, x, name):
            return getattr(x, name)
    if kind in _COMPILED or isinstance(x, type):
        return getattr(x, name)
    try:
        return _look_up(x, name)
    except AttributeError:
        if class_attribute(type(x), "__getattr__") is None:
            raise
    return special_method(x, "__getattr__")(name)
