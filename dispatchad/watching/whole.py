"""Assuming the whole content of an object, which code that is not rewritten may read."""

import enum
import logging
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from dispatchad.ir.devices import is_jax_array
from dispatchad.packages import is_installed, is_users
from dispatchad.tracking import Tracked
from dispatchad.tracking.rng_tracking import GENERATORS, note_generators
from dispatchad.watching import arrays, containers
from dispatchad.watching.attributes import (
    own_dict,
    read_class_attribute,
    read_module_attribute,
    read_stored_attribute,
    stored_attributes,
)
from dispatchad.watching.foreign import VIEWS, has_attributes, read_state, read_view
from dispatchad.watching.functions import read_variables, variables_of
from dispatchad.watching.reads import Origin
from dispatchad.watching.text import read_text
from dispatchad.watching.watcher import INERT, Outside, Watcher, bookkeeping_of, fixed_parts

# Random generators have their own accounting, and the others decide no result.
_IGNORED = (
    *GENERATORS,
    Tracked,
    enum.Enum,
    np.dtype,
    logging.Logger,
    logging.Handler,
    types.CodeType,
)


def read_whole(watcher: Watcher, x: object) -> None:
    """Assume all that can be reached from `x` and has come from outside."""
    if type(x) in INERT or id(x) in watcher.walked:
        return
    if type(x) is str:
        read_text(watcher, x)
    elif type(x) is not np.ndarray or x.dtype.hasobject or id(x) in watcher.outside:
        site = watcher.site()
        watcher.at(site, Walk(watcher, site is None).visit, x)


class Walk:
    def __init__(self, watcher: Watcher, matters: bool = False) -> None:
        self._watcher, self._matters = watcher, matters
        self._seen: dict[int, object] = {}
        # The names that the code met so far mentions, and those that it stores into.
        self.names: set[str] = set()
        self.stored: set[str] = set()
        self._modules: set[types.ModuleType] = set()
        # Whether it has met something that the function has made, and so may yet change.
        self._has_met_own = False

    def visit(self, x: object) -> None:
        pending = [x]
        while pending:
            one = pending.pop()
            if type(one) not in INERT and id(one) not in self._seen:
                self._seen[id(one)] = one
                pending += () if id(one) in self._watcher.walked else self._read(one)
            if not pending:
                pending += self._late()
        if self._matters and not self._has_met_own:
            self._watcher.walked |= self._seen.keys() & self._watcher.outside.keys()

    def follows(self, name: str) -> bool:
        """Whether to read the attribute or variable `name`."""
        return True

    def _late(self) -> list[object]:
        """Of a module that a function uses, only what the code has named is read."""
        found: list[object] = []
        done: set[types.ModuleType] = set()
        while self._modules - done:
            done.add(module := (self._modules - done).pop())
            found += self._without_modules(self._module(module, self.names & vars(module).keys()))
        return [x for x in found if type(x) not in INERT and id(x) not in self._seen]

    def _module(self, module: types.ModuleType, names: Iterable[str]) -> list[object]:
        names = sorted(filter(self.follows, names)) if _is_open(module.__name__) else []
        for name in names:
            read_module_attribute(self._watcher, module, name)
        return [vars(module)[name] for name in names]

    def _without_modules(self, values: list[object]) -> list[object]:
        """Modules among `values` are set aside, to be read by name."""
        self._modules |= {x for x in values if isinstance(x, types.ModuleType)}
        return [x for x in values if not isinstance(x, types.ModuleType)]

    def _read(self, x: Any) -> Iterable[object]:
        """Note the reads of `x` itself, and give what it holds."""
        watcher, kind = self._watcher, type(x)
        entry = watcher.outside.get(id(x))
        if kind is str:
            read_text(watcher, x)
        if kind is str or issubclass(kind, _IGNORED) or is_jax_array(x):
            return ()
        if kind is types.FunctionType:
            return self._function(x)
        if issubclass(kind, type):
            return self._class(x)
        if issubclass(kind, types.ModuleType):
            return self._module(x, [name for name in vars(x) if not name.startswith("__")])
        if (parts := fixed_parts(x)) is not None:
            return [*parts, *([kind] if issubclass(kind, tuple) and is_users(x) else ())]
        self._has_met_own |= entry is None
        return [*self._contents(x, entry), *self._attributes(x, entry)]

    def _function(self, function: types.FunctionType) -> Iterable[object]:
        is_hooked = bookkeeping_of(function.__code__) is not None
        if not _is_open(function.__globals__.get("__name__")):
            # A library's closure may hold the user's objects, but its globals are its own affair.
            cells = [] if is_hooked else function.__closure__ or ()
            held = [cell.cell_contents for cell in cells if cell != types.CellType()]
            return self._watcher.within(self._watcher.outside.get(id(function)), held)
        if is_hooked and id(function) not in self._watcher.outside:
            return ()
        code = self.code_of(function)
        self.names |= variables_of(code).live_names
        self.stored |= variables_of(code).stored
        values = read_variables(self._watcher, function, code, self.follows)
        note_generators(values if self._matters else ())
        return self._without_modules(values)

    def code_of(self, function: types.FunctionType) -> types.CodeType:
        return function.__code__

    def _class(self, kind: type) -> Iterable[object]:
        own = [base for base in kind.__mro__ if _is_open(base.__module__)]
        names = [name for base in own for name in vars(base) if self._is_member(base, name)]
        for name in names:
            read_class_attribute(self._watcher, kind, name)
        return [vars(base)[name] for base in own for name in names if name in vars(base)]

    def _is_member(self, kind: type, name: str) -> bool:
        """False for what Python itself keeps in a class, and for what has made an instance."""
        if name in ("__init__", "__post_init__", "_abc_impl") or not self.follows(name):
            return False
        return not name.startswith("__") or callable(vars(kind)[name])

    def _contents(self, x: Any, entry: Outside | None) -> Iterable[object]:
        watcher = self._watcher
        if isinstance(x, np.ndarray):
            if entry is not None:
                arrays.read_content(watcher, entry)
            return watcher.within(entry, list(x.flat)) if x.dtype.kind == "O" else ()
        if isinstance(x, containers.CONTAINERS):
            if entry is not None:
                containers.read_shallow(watcher, entry)
            inside = [*containers.members(x), *(dict.values(x) if isinstance(x, dict) else ())]
            return () if set(map(type, inside)) <= INERT else inside
        if isinstance(x, VIEWS):
            return read_view(watcher, entry, x)
        return () if entry is None else read_state(watcher, entry)

    def _attributes(self, x: Any, entry: Outside | None) -> Iterable[object]:
        is_own = is_users(x)
        if not (is_own or entry or type(x) is types.SimpleNamespace) or not has_attributes(x):
            return ()
        stored = stored_attributes(x)
        # A value from an earlier recording cannot have been used, so it is about to be replaced.
        names = [
            name
            for name, one in stored.items()
            if self.follows(name)
            and (entry is None or entry.origin is Origin.COPY or not isinstance(one, Tracked))
        ]
        if entry is not None:
            for name in names:
                read_stored_attribute(self._watcher, entry, name)
            if is_own or type(x) is types.SimpleNamespace:
                self.read_attribute_names(entry)
        return [*[stored[name] for name in names], *([type(x)] if is_own else ())]

    def read_attribute_names(self, entry: Outside) -> None:
        if (namespace := own_dict(entry.target)) is not None:
            containers.read_keys(self._watcher, Outside(namespace, entry.name, entry.origin))


def _is_open(module: object) -> bool:
    """Whether a module's own variables may be changed by the user, unlike a library's."""
    return not is_installed(str(module).partition(".")[0])
