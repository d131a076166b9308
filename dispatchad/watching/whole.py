"""Assuming the whole content of an object, which code that is not rewritten may read."""

import array
import contextvars
import enum
import io
import logging
import mmap
import queue
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from dispatchad.ir.devices import is_jax_array
from dispatchad.packages import NUMERICAL, is_installed, is_users, package_of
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
from dispatchad.watching.fingerprints import Itself, fingerprint
from dispatchad.watching.functions import read_variables, variables_of
from dispatchad.watching.reads import ABSENT, Origin, Read, has_changed, is_equivalent
from dispatchad.watching.text import read_text
from dispatchad.watching.watcher import INERT, Outside, Watcher, bookkeeping_of, fixed_parts

# For a library's type: what reads an outside instance, and gives the objects to read in their turn.
READERS: dict[type, Callable[[Watcher, Outside], Iterable[object]]] = {}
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
_STREAMS = (io.IOBase, queue.Queue, queue.SimpleQueue, Connection, mmap.mmap)
_VIEWS: tuple[type[Any], ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_BUFFERS = (bytearray, array.array, memoryview)
# What the objects of these packages hold is their workings, such as caches, and no data.
_MACHINERY = {"threading", "_thread", "concurrent", "multiprocessing", "pathlib"}
_MACHINERY |= {"dispatchad", "jax", "jaxlib", "numba", "sympy"}
_STATE = object()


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

    def _parts(self, entry: Outside | None, parts: list[object]) -> list[object]:
        for part in parts if entry is not None else ():
            assert entry is not None
            self._watcher.reach(part, entry.name, entry.origin)
        return parts

    def _function(self, function: types.FunctionType) -> Iterable[object]:
        is_hooked = bookkeeping_of(function.__code__) is not None
        if not _is_open(function.__globals__.get("__name__")):
            # A library's closure may hold the user's objects, but its globals are its own affair.
            cells = [] if is_hooked else function.__closure__ or ()
            held = [cell.cell_contents for cell in cells if cell != types.CellType()]
            return self._parts(self._watcher.outside.get(id(function)), held)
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
            return self._parts(entry, list(x.flat)) if x.dtype.kind == "O" else ()
        if isinstance(x, containers.CONTAINERS):
            if entry is not None:
                containers.read_shallow(watcher, entry)
            inside = [*containers.members(x), *(dict.values(x) if isinstance(x, dict) else ())]
            return () if set(map(type, inside)) <= INERT else inside
        if isinstance(x, _VIEWS):
            if entry is not None:
                _read_by(watcher, entry, _same_items, _items(x))
            return self._parts(entry, list(_items(x)))
        return () if entry is None else self._state(x, entry)

    def _state(self, x: Any, entry: Outside) -> Iterable[object]:
        """What an outside object holds, other than in its attributes."""
        watcher = self._watcher
        if (reader := _reader_of(x)) is not None:
            return reader(watcher, entry)
        if isinstance(x, _STREAMS) or (isinstance(x, Iterator) and own_dict(x) is None):
            read_unknowable(watcher, entry)
        elif isinstance(x, _BUFFERS) or package_of(type(x).__mro__[-2]) == "_ctypes":
            _read_by(watcher, entry, _same_buffer, bytes(x))
        elif isinstance(x, contextvars.ContextVar):
            return [_read_by(watcher, entry, _context_value)]
        elif isinstance(x, weakref.ref):
            return self._parts(entry, [x()])
        elif _is_foreign_array(x):
            _read_by(watcher, entry, _same_numbers, np.asarray(x).tobytes())
        elif _has_compiled_state(x):
            _read_compiled(watcher, entry)
        return ()

    def _attributes(self, x: Any, entry: Outside | None) -> Iterable[object]:
        is_own = is_users(x)
        if not (is_own or entry or type(x) is types.SimpleNamespace) or not _has_attributes(x):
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


def _reader_of(x: object) -> Callable[[Watcher, Outside], Iterable[object]] | None:
    return next((READERS[kind] for kind in type(x).__mro__ if kind in READERS), None)


def _has_attributes(x: object) -> bool:
    """Whether they are its content. Those of a thread or a tape are only its workings."""
    package = package_of(x)
    is_machinery = package in _MACHINERY and not hasattr(type(x), "derivs")
    return not (is_machinery or isinstance(x, _STREAMS) or (_reader_of(x) and not is_users(x)))


def _is_foreign_array(x: object) -> bool:
    """Whether compiled code keeps its numbers, as for a tensor or a dataset on disk."""
    package = package_of(x)
    return (
        hasattr(type(x), "__array__") and package not in NUMERICAL | {"pandas"} and not is_users(x)
    )


def _has_compiled_state(x: object) -> bool:
    """Whether it may change, and keeps its state where no attribute shows it."""
    kind = type(x)
    is_value = kind.__hash__ not in (None, object.__hash__)
    has_slots = any("__slots__" in vars(base) for base in kind.__mro__)
    return not (is_value or has_slots or own_dict(x) is not None or package_of(x) in _MACHINERY)


def _read_compiled(watcher: Watcher, entry: Outside) -> None:
    x = entry.target
    if type(found := fingerprint(x)) is not Itself:
        _read_by(watcher, entry, _same_fingerprint, found)
    elif not callable(x) and package_of(x) not in NUMERICAL | {"builtins"}:
        read_unknowable(watcher, entry)


def _same_fingerprint(x: object, saved: object, _: object) -> bool:
    return fingerprint(x) == saved


def _read_by(watcher: Watcher, entry: Outside, get: Any, saved: object = None) -> object:
    read = Read(entry.name, get, entry.target, saved, ABSENT, True, entry.origin)
    watcher.note_value(entry.target, _STATE, read)
    return read.now()


def read_unknowable(watcher: Watcher, entry: Outside) -> None:
    """A state that cannot be compared counts as one that the function has changed."""
    read = Read(entry.name, has_changed, None, None)
    watcher.note(entry.target, _STATE, lambda: read)


def _same_buffer(x: Any, saved: bytes, _: object) -> bool:
    return bytes(x) == saved


def _same_numbers(x: Any, saved: bytes, _: object) -> bool:
    return np.asarray(x).tobytes() == saved


def _context_value(variable: contextvars.ContextVar[object], *_: object) -> object:
    try:
        return variable.get()
    except LookupError:
        return ABSENT


def _same_items(view: Any, saved: object, _: object) -> bool:
    return is_equivalent(_items(view), saved)


def _items(view: Any) -> tuple[object, ...]:
    return tuple(view.items() if type(view) is types.MappingProxyType else view)
