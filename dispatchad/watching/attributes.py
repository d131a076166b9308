"""Reads and writes of the attributes of outside objects, and of any class or module."""

import sys
import types
import weakref
from typing import Any

from dispatchad.cpython import module_of
from dispatchad.packages import NUMERICAL, is_untouched, is_users
from dispatchad.watching.reads import ABSENT, Origin, Read
from dispatchad.watching.watcher import Outside, Watcher, running_frame

_CLASS = object()
# Looked up on a class, these give what the class holds, and run no code.
_UNBOUND = (types.FunctionType, property, types.MemberDescriptorType)
_COMPILED_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


def class_attribute(kind: type, name: str, default: object = None) -> Any:
    """What `kind` or a base holds under `name`, without running any descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return default


def _is_descriptor(x: object) -> bool:
    return hasattr(type(x), "__get__")


def _weakly(x: object) -> object:
    """A prepared method must not keep its instance alive."""
    return weakref.proxy(x) if type(x).__weakrefoffset__ else x


def own_dict(x: object) -> dict[str, Any] | None:
    try:
        found = object.__getattribute__(x, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def read_class_attribute(watcher: Watcher, kind: type, name: str) -> None:
    if watcher.is_settled(kind, name) or not is_users(kind):
        return
    found = class_attribute(kind, name, ABSENT)
    is_direct = type(found) in _UNBOUND or not _is_descriptor(found)
    is_direct &= not hasattr(type(kind), name) and not hasattr(type(kind), "__getattr__")
    watcher.note_value(
        kind, name, Read(name, getattr if is_direct else class_attribute, kind, name)
    )


def read_special_method(watcher: Watcher, x: object, name: str) -> None:
    """Python looks it up on the class alone."""
    read_class_attribute(watcher, type(x), name)
    if id(x) in watcher.outside:
        read_class(watcher, watcher.outside[id(x)])


def read_module_attribute(watcher: Watcher, module: types.ModuleType, name: str) -> None:
    namespace = vars(module)
    if watcher.is_settled(namespace, name):
        return
    package = module.__name__.partition(".")[0]
    if package in NUMERICAL or package == "dispatchad" or is_untouched(package):
        frame = running_frame()
        # A library may load a part of itself on demand, and SciPy's use of NumPy is its own affair.
        if name not in namespace or (frame and module_of(frame).partition(".")[0] in NUMERICAL):
            return
    if name == "__dict__":
        watcher.reach(namespace, module.__name__)
    elif package in NUMERICAL:  # which holds nothing that a user would change in place
        read = Read(name, dict.get, namespace, name, value=namespace[name])
        watcher.note(namespace, name, lambda: read)
    else:
        watcher.note_value(namespace, name, Read(name, dict.get, namespace, name))


def read_import(watcher: Watcher, name: str) -> None:
    watcher.note_value(sys.modules, name, Read(name, dict.get, sys.modules, name))


def _slot(x: object, name: str, default: object) -> object:
    try:
        return object.__getattribute__(x, name)
    except AttributeError:
        return default


def stored_attributes(x: object) -> dict[str, Any]:
    """Those in its slots and in its `__dict__`. None of its own code runs."""
    classes = [vars(kind) for kind in type(x).__mro__ if "__slots__" in vars(kind)]
    names = [n for held in classes for n in held if type(held[n]) is types.MemberDescriptorType]
    return {**{name: _slot(x, name, ABSENT) for name in names}, **(own_dict(x) or {})}


def _has_own_lookup(kind: type) -> bool:
    is_overridden = type(class_attribute(kind, "__getattribute__")) is types.FunctionType
    return is_overridden or class_attribute(kind, "__getattr__") is not None


def read_class(watcher: Watcher, entry: Outside) -> None:
    x = entry.target
    if not watcher.is_settled(x, _CLASS) and is_users(x) and not _has_own_lookup(type(x)):
        read = Read(entry.name, getattr, _weakly(x), "__class__", origin=entry.origin)
        watcher.note_value(x, _CLASS, read)


def read_attribute(watcher: Watcher, entry: Outside, name: str) -> bool:
    """The function is about to look `name` up. False if compiled code computes what it gives."""
    x, kind = entry.target, type(entry.target)
    namespace = own_dict(x)
    holder = x if namespace is None else namespace
    found = class_attribute(kind, name, ABSENT)
    if name == "__dict__":
        watcher.reach(namespace, entry.name, entry.origin)
    if name == "__class__":
        read_class(watcher, entry)
    if name in ("__dict__", "__class__") or watcher.is_settled(holder, name):
        return True
    if type(found) is types.GetSetDescriptorType:
        return False
    if namespace is None and isinstance(found, _COMPILED_METHODS):
        return True
    is_slot = type(found) is types.MemberDescriptorType
    is_stored = is_slot or not _is_descriptor(found)
    if is_stored and not _has_own_lookup(kind):
        read = Read(name, getattr, _weakly(x), name, origin=entry.origin)
    elif is_slot:
        read = Read(name, _slot, x, name, origin=entry.origin)
    else:
        read_class(watcher, entry)
        read_class_attribute(watcher, kind, name)
        if namespace is None or hasattr(type(found), "__set__"):
            return True
        read = Read(name, dict.get, namespace, name, origin=entry.origin)
    watcher.note_value(holder, name, read)
    return True


def read_stored_attribute(watcher: Watcher, entry: Outside, name: str) -> None:
    """What the object stores under `name`, even if a property of that name hides it."""
    read_attribute(watcher, entry, name)
    namespace = own_dict(entry.target)
    if namespace is not None and name in namespace and not watcher.is_settled(namespace, name):
        watcher.note_value(
            namespace, name, Read(name, dict.get, namespace, name, origin=entry.origin)
        )


def write_attribute(watcher: Watcher, x: object, name: str) -> None:
    namespace = None if isinstance(x, type) else own_dict(x)
    watcher.note_write(x if namespace is None else namespace, name)


def read_stored(watcher: Watcher, x: object, name: str, origin: Origin) -> None:
    """An attribute of a compiled object, such as a function's `__defaults__`."""
    watcher.note_value(x, name, Read(name, getattr, _weakly(x), name, origin=origin))


def is_watched_within(x: object) -> bool:
    """Whether what `x` holds is read only by code that is watched, or when all of `x` is."""
    return is_users(x) or isinstance(x, type | types.ModuleType | types.SimpleNamespace)
