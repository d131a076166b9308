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
_MAKERS = frozenset({"__init__", "__post_init__", "__new__"})


def read_whole(watcher: Watcher, x: object, any_method: bool = False) -> None:
    """Assume all that can be reached from `x` and has come from outside.

    Python and NumPy call only an object's special methods. Other code may call `any_method`.
    """
    if type(x) in INERT or (id(x) in watcher.walked and not any_method):
        return
    if type(x) is str:
        read_text(watcher, x)
    elif not _has_nothing_to_read(watcher, x):
        site = watcher.site()
        watcher.at(site, Walk(watcher, set(), site is None, any_method).visit, x)


def _has_nothing_to_read(watcher: Watcher, x: Any, depth: int = 3) -> bool:
    """A quick look, at which most indices, and most calls on the function's own values, stop."""
    kind = type(x)
    if kind in INERT or (kind is str and not watcher.texts):
        return True
    if kind is slice:
        return INERT.issuperset((type(x.start), type(x.stop), type(x.step)))
    if kind is tuple or (kind is list and id(x) not in watcher.outside):
        return depth > 0 and all(_has_nothing_to_read(watcher, one, depth - 1) for one in x)
    if kind is np.ndarray:
        return not x.dtype.hasobject and id(x) not in watcher.outside
    if kind is types.BuiltinFunctionType:
        return isinstance(x.__self__, types.ModuleType | None)
    return kind is type(np.sum) and id(x) not in watcher.outside


class Walk:
    """Of a class, and of a module that a function uses, it reads only what some code has named."""

    def __init__(
        self, watcher: Watcher, names: set[str], matters: bool = False, any_method: bool = False
    ) -> None:
        """`names` gains those in the code that the walk meets."""
        self._watcher, self.names = watcher, names
        self._matters, self._any_method = matters, any_method
        self._seen: dict[int, object] = {}
        self._modules: set[types.ModuleType] = set()
        self._classes: dict[type, bool] = {}  # and whether an instance of each has been met
        self._earlier: set[Walk] = set()  # the walks that have already read a part of this one
        self._is_lasting = True  # whether no outside object holds one that the function may change

    def visit(self, x: object) -> None:
        watcher, pending = self._watcher, [x]
        while pending:
            one = pending.pop()
            if type(one) not in INERT and id(one) not in self._seen:
                self._seen[id(one)] = one
                pending += self._step(one)
            pending += () if pending else self._named()
        if self._matters and self._is_lasting:
            found = (self._seen.keys() & watcher.outside.keys()) - watcher.walked.keys()
            watcher.walked.update(dict.fromkeys(found, self))
        self._seen.clear()  # a reference to the function's own array would stop its promotion

    def _step(self, x: object) -> Iterable[object]:
        watcher = self._watcher
        if id(x) in watcher.walked:
            if (earlier := watcher.walked[id(x)]) not in self._earlier:
                self._earlier.add(earlier)
                self.names |= earlier.names
            return ()
        held = [one for one in self._read(x) if type(one) not in INERT]
        if id(x) in watcher.outside and self._is_lasting:
            self._is_lasting = all(type(one) is str or id(one) in watcher.outside for one in held)
        return held

    def follows(self, name: str) -> bool:
        """Whether to read the attribute or variable `name`."""
        return True

    def _named(self) -> list[object]:
        for earlier in self._earlier:
            if self._any_method > earlier._any_method or len(self.names) > len(earlier.names):
                self._modules |= earlier._modules
                self._classes = earlier._classes | self._classes
        found = [x for kind in list(self._classes) for x in self._members(kind)]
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

    def _meet(self, kind: type, has_instance: bool) -> None:
        if _is_open(kind.__module__):
            self._classes[kind] = has_instance or self._classes.get(kind, False)

    def _members(self, kind: type) -> list[object]:
        held = [pair for b in kind.__mro__ if _is_open(b.__module__) for pair in vars(b).items()]
        held = [
            (name, x) for name, x in held if self.follows(name) and self._may_use(kind, name, x)
        ]
        for name, _ in held:
            read_class_attribute(self._watcher, kind, name)
        return [x for _, x in held]

    def _may_use(self, kind: type, name: str, member: object) -> bool:
        if not (name.startswith("__") and name.endswith("__")):
            return name in self.names or (self._any_method and name != "_abc_impl")
        # Code that names a class may make an instance, and use that as any other.
        is_made = kind.__name__ in self.names
        return callable(member) and (is_made or (self._classes[kind] and name not in _MAKERS))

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
        if issubclass(kind, types.ModuleType):
            return self._module(x, [name for name in vars(x) if not name.startswith("__")])
        if issubclass(kind, type):
            self._meet(x, has_instance=False)
            return ()
        self._meet(kind, has_instance=True)
        if (parts := fixed_parts(x)) is not None:
            return parts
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
        values = read_variables(self._watcher, function, code, self.follows)
        note_generators(values if self._matters else ())
        return self._without_modules(values)

    def code_of(self, function: types.FunctionType) -> types.CodeType:
        return function.__code__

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
        return [stored[name] for name in names]

    def read_attribute_names(self, entry: Outside) -> None:
        if (namespace := own_dict(entry.target)) is not None:
            containers.read_keys(self._watcher, Outside(namespace, entry.name, entry.origin))


def _is_open(module: object) -> bool:
    """Whether a module's own variables may be changed by the user, unlike a library's."""
    return not is_installed(str(module).partition(".")[0])
