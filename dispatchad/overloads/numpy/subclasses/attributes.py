"""Python's rules for attributes, applied to the class that a `TrackedInstance` stands for."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.subclasses.inherited import SPECIAL_METHODS, inherited
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import LOOKUPS, has_python_method, special_method
from dispatchad.rewriting.stores import set_attribute
from dispatchad.tracking import plain
from dispatchad.tracking.tracked import TrackedInstance, stripped
from dispatchad.watching import current_watcher
from dispatchad.watching.attributes import read_class_attribute
from dispatchad.watching.reads import ABSENT

# What the package itself, and NumPy's compiled code, must find whatever the class has.
_OWN = frozenset(
    {"_tracked", "_subclass", "__class__", "__dict__", "node", "shape", "dtype", "ndim", "size"}
    | {"peek", "shown", "outline", "__reduce_ex__"}
)
_BUFFERS = frozenset({"__array_interface__", "__array_struct__"})


def _member(x: Any, classes: Sequence[type], name: str) -> tuple[type | None, Any]:
    """The first class that has `name`, and what it holds."""
    if (watcher := current_watcher()) is not None:
        read_class_attribute(watcher, x.__class__, name)
    return next(((c, vars(c)[name]) for c in classes if name in vars(c)), (None, ABSENT))


def _bound(x: Any, name: str, home: type | None, member: Any) -> Any:
    if member is ABSENT:
        raise AttributeError(f"{x.__class__.__name__!r} object has no attribute {name!r}")
    if name in ("__setattr__", "__getattribute__") and home in (np.ndarray, object):
        return types.MethodType(_store if name == "__setattr__" else _found, x)
    if home is np.ndarray:
        return inherited(x, name)
    if has_python_method(member, "__get__"):
        return special_method(member, "__get__")(x, x.__class__)
    if isinstance(member, property):
        return see(member.fget)(x)
    return member.__get__(x, x.__class__) if hasattr(type(member), "__get__") else member


def _found(x: Any, name: str) -> Any:
    if name in ("__class__", "__dict__"):
        return object.__getattribute__(x, name)
    home, member = _member(x, x.__class__.__mro__, name)
    if name in vars(x) and not hasattr(type(member), "__set__"):
        return vars(x)[name]
    return _bound(x, name, home, member)


def look_up(x: Any, name: str) -> Any:
    """`x.name`, where `x` may be what `super()` gives."""
    if type(x) is super:
        x, after = getattr(x, "__self__"), getattr(x, "__thisclass__")  # noqa: B009
        classes = x.__class__.__mro__
        return _bound(x, name, *_member(x, classes[classes.index(after) + 1 :], name))
    try:
        return _special(x, "__getattribute__")(name)
    except AttributeError:
        if not hasattr(x.__class__, "__getattr__"):
            raise
    return _special(x, "__getattr__")(name)


def _special(x: Any, name: str) -> Any:
    return see(_bound(x, name, *_member(x, x.__class__.__mro__, name)))


def _store(x: Any, name: str, value: object) -> None:
    home, member = _member(x, x.__class__.__mro__, name)
    if name == "__class__":
        object.__setattr__(x, "_subclass", value)
    elif not hasattr(type(member), "__set__"):
        vars(x)[name] = value
    elif home is np.ndarray:
        set_attribute(stripped(x), name, value)
    elif type(member).__set__ is property.__set__ and member.fset is not None:
        see(member.fset)(x, value)
    else:
        see(member.__set__)(x, value)


def _get(x: Any, name: str) -> Any:
    """For code with no hooks, whose calls of the class's methods must be rewritten too."""
    if name in _OWN:
        return object.__getattribute__(x, name)
    if name in _BUFFERS:
        raise AttributeError(name)
    found = look_up(x, name)
    return see(found) if type(found) is types.MethodType else found


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda x, /, *args: _special(x, name)(*args)


for _name in (*SPECIAL_METHODS, "__setattr__"):
    setattr(TrackedInstance, _name, _forwarded(_name))
for _name, _function in {
    "__getattribute__": _get,
    "__hash__": lambda x: (
        hash(x.peek()) if x.__class__.__hash__ is None else _special(x, "__hash__")()
    ),
    "__array__": lambda x, dtype=None, copy=None: np.array(
        plain(stripped(x), "converting to a plain array"), dtype
    ),
}.items():
    setattr(TrackedInstance, _name, _function)
LOOKUPS[TrackedInstance] = look_up
