"""What rewritten code calls for tests of truth and identity, patterns, imports and displays."""

import importlib.util
import operator
import sys
import types
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.cpython import calling_frame
from dispatchad.packages import is_installed, package_of
from dispatchad.rewriting.cache_keys import before_lookup
from dispatchad.rewriting.callables import see
from dispatchad.rewriting.hooks import has_python_method, hook, special_method
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import TrackedNumber, TrackedReal, plain
from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.unsure_types import guard_type
from dispatchad.tracking.workspace_views import all_resolved, resolved
from dispatchad.watching import containers, current_watcher, uses
from dispatchad.watching.attributes import read_class, read_import
from dispatchad.watching.identity import is_same
from dispatchad.watching.uses import consumed
from dispatchad.watching.watcher import INERT

hook(consumed)


@hook
def owned(x: object) -> object:
    """A call's result is a reference of its own."""
    return x


@hook
def tested(x: object) -> object:
    """`x`, whose truth Python is about to ask for."""
    x = resolved(x)
    if type(x) not in INERT and (watcher := current_watcher()) is not None:
        uses.read_truth(watcher, x)
    return x


@hook
def truth(x: object) -> object:
    """Something that is true if `x` is."""
    if type(x) in INERT:
        return x
    name = "__bool__" if hasattr(type(x), "__bool__") else "__len__"
    if not has_python_method(x, name):
        return tested(x)
    answer = special_method(x, name)()
    if name == "__bool__" and not isinstance(answer, bool):
        raise TypeError(f"__bool__ should return bool, returned {answer.__class__.__name__}")
    return answer


@hook
def identified(x: Any) -> Any:
    """`x`, but for a tracked bool the one of two objects that it stands for."""
    if not isinstance(x, TrackedReal) or x.dtype.kind != "b":
        return x
    if type(x) is TrackedNumber:
        assume(SameFloatTypes)  # a float64 in place of a float would have given NumPy's bool
    return plain(x)


@hook
def is_(a: object, b: object) -> bool:
    a, b = resolved(a), resolved(b)
    if a is not b and isinstance(a, bool | np.bool_) and isinstance(b, bool | np.bool_):
        a, b = identified(a), identified(b)
    watcher = current_watcher()
    return a is b if watcher is None else is_same(watcher, a, b)


class _Singleton:
    """Equal only to what is one of Python's two bools, or stands for it."""

    __array_ufunc__ = None  # or an array would compare each element

    def __init__(self, value: bool) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return bool(is_(other, self._value))

    __hash__ = object.__hash__


HOOKS.TRUE, HOOKS.FALSE = _Singleton(True), _Singleton(False)  # type: ignore[attr-defined]


def note_type_test(x: object, kinds: Any) -> None:
    """The function asks whether `x` is of one of these kinds, or with None, for its type."""
    if isinstance(x, TrackedReal):
        guard_type(x.node, kinds)
    kinds = np.float64 if kinds is None else kinds
    if type(x) not in INERT and (watcher := current_watcher()) and id(x) in watcher.outside:
        read_class(watcher, watcher.outside[id(x)])
    # One version serves a float and a float64 in `args`, unless the function tells them apart.
    if type(x) is TrackedNumber and isinstance(np.float64(), kinds) != isinstance(0.0, kinds):
        assume(SameFloatTypes)


@hook
def subject(x: object, *values: object) -> object:
    """`x`, which is about to be matched against patterns that name `values`."""
    for value in values:
        if not isinstance(value, type):
            consumed(value)
        elif issubclass(value, np.generic | int | float):
            for one in trees.leaves(x):
                note_type_test(one, value)
    return consumed(x)


@hook
def in_(x: object, container: Any) -> bool:
    x, container = resolved(x), resolved(container)
    if has_python_method(container, "__contains__"):
        return bool(special_method(container, "__contains__")(x))
    if issubclass(type(container), dict):
        before_lookup(container, x)
    if (watcher := current_watcher()) is not None:
        entry = watcher.outside.get(id(container))
        if isinstance(container, dict | set | frozenset) and type(x).__hash__ is not None:
            uses.read_key(watcher, x)
            if entry is not None and not isinstance(container, frozenset):
                containers.read_presence(watcher, entry, x)
        else:
            uses.read_key(watcher, x)
            consumed(container)
    return operator.contains(container, x)


@hook
def key(x: object) -> object:
    if type(x) not in INERT and (watcher := current_watcher()) is not None:
        uses.read_key(watcher, x)
    return x


@hook
def formatted(x: object) -> object:
    """A string that becomes part of a longer one has decided nothing yet."""
    return x if type(x) is str else consumed(x)


@hook
def mapping(x: object) -> object:
    """`x`, whose keys and values are about to be spread, or one of them deleted."""
    if (watcher := current_watcher()) is not None:
        uses.read_members(watcher, x, with_values=True)
    return x


@hook
def delegate(x: object) -> object:
    """What `yield from` takes. It must stay itself, as it is sent values and exceptions."""
    if (watcher := current_watcher()) is not None:
        uses.read_members(watcher, resolved(x))
    return resolved(x)


@hook
def decorator(x: object) -> object:
    is_seen = type(x) is types.FunctionType and not is_installed(package_of(x))
    return see(x) if is_seen or package_of(x) == "numba" else x


@hook
def unpacked(x: object, depth: int) -> object:
    x, watcher = all_resolved(x), current_watcher()
    return x if watcher is None else uses.read_unpacked(watcher, x, depth)


@hook
def imported(module: str | None, *names: str) -> None:
    """After `from module import names`, or with no module, `import names`."""
    if (watcher := current_watcher()) is None:
        return
    if module is None:
        for name in names:
            read_import(watcher, name)
        return
    module = importlib.util.resolve_name(module, calling_frame().f_globals.get("__package__"))
    read_import(watcher, module)
    for name in names if module in sys.modules else ():
        uses.read_attribute(watcher, sys.modules[module], name)
