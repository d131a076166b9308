"""The variables that a recorded function has read, so that a tape notices when one is rebound."""

import functools
import types
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.cpython import other_references
from dispatchad.ir import Recording, current_recording
from dispatchad.tracking.assumptions import Assumption, Inputs

_UNBOUND = object()
_GONE = object()
_NUMBERS = (int, float, complex, str, bool)
_NAMES: weakref.WeakKeyDictionary[types.CodeType, frozenset[str]] = weakref.WeakKeyDictionary()


class _Reads:
    """The variables that a recording has read, each with what gives back its first value."""

    def __init__(self) -> None:
        # By id: a namespace, cell, class or object, and what was read of it.
        self.holders: dict[int, tuple[object, dict[str, Callable[[], object]]]] = {}
        self.codes: dict[int, types.CodeType] = {}  # those whose globals have been noted

    def note(self, holder: object, name: str) -> None:
        first_values = self.holders.setdefault(id(holder), (holder, {}))[1]
        if name not in first_values:
            first_values[name] = _remembered(_reader(holder, name)())


def _reads() -> _Reads | None:
    recording = current_recording()
    if recording is None or not recording.kept:
        return None
    while recording.parent is not None and recording.parent.kept:
        recording = recording.parent
    return recording.states.of(_Reads)


def _remembered(value: object) -> Callable[[], object]:
    """What gives `value` back. A reference to an array would stand in the way of its promotion."""
    if type(value) is not np.ndarray:
        return lambda: value
    reference = weakref.ref(value)
    return lambda: _GONE if reference() is None else reference()


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has not been assigned
        return _UNBOUND


def _reader(holder: object, name: str) -> Callable[[], object]:
    if type(holder) is dict:
        return functools.partial(holder.get, name, _UNBOUND)
    if type(holder) is types.CellType:
        return functools.partial(_content, holder)
    if isinstance(holder, type):  # `getattr` would bind a new class method each time
        return functools.partial(vars(holder).get, name, _UNBOUND)
    return functools.partial(getattr, holder, name, _UNBOUND)


def _names_in(code: types.CodeType) -> frozenset[str]:
    names = _NAMES.get(code)
    if names is None:
        inner = [_names_in(item) for item in code.co_consts if isinstance(item, types.CodeType)]
        names = _NAMES[code] = frozenset(code.co_names).union(*inner)
    return names


def watch_function(function: Callable[..., object]) -> None:
    """Note the globals and closure variables of a function that is about to run."""
    reads = _reads()
    if reads is None:
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        reads.note(cell, name)
    if id(function.__code__) not in reads.codes:
        reads.codes[id(function.__code__)] = function.__code__
        for name in _names_in(function.__code__) & function.__globals__.keys():
            reads.note(function.__globals__, name)


def watch_method(owner: object, function: object) -> None:
    """Note the attributes of `owner` that a method may read, even if it cannot be rewritten."""
    reads = _reads()
    if reads is not None and isinstance(function, types.FunctionType):
        for name in _names_in(function.__code__) & getattr(owner, "__dict__", {}).keys():
            watch_attribute(owner, name)


def watch_attribute(owner: object, name: str) -> None:
    reads = _reads()
    if reads is None:
        return
    classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    definer = next((kind for kind in classes if name in vars(kind)), None)
    if definer is not None and type(vars(definer)[name]) is types.MemberDescriptorType:
        if not isinstance(owner, type):
            reads.note(owner, name)
        return
    if type(getattr(owner, "__dict__", None)) is dict:
        reads.note(owner.__dict__, name)
    if definer is not None and not hasattr(type(vars(definer)[name]), "__get__"):
        reads.note(definer, name)


class Binding(NamedTuple):
    name: str
    read: Callable[[], object]
    value: object  # what it held when the tape was recorded


class SameBindings(Assumption):
    """Each variable that the function has read still names the same object, or an equal number."""

    outdates = True

    def __init__(self, bindings: Sequence[Binding]) -> None:
        self.bindings = bindings

    def holds(self, point: Inputs, free: Inputs) -> bool:
        for _, read, before in self.bindings:
            if read() is not before and not (type(before) in _NUMBERS and _equal(read(), before)):
                return False
        return True

    def explain(self) -> str:
        names = {one.name for one in self.bindings if not SameBindings([one]).holds((), ())}
        return f"{' and '.join(sorted(names))} had been rebound"


def bindings_read(recording: Recording) -> list[Binding]:
    """Those that outlive the run, but not those that the function rebinds itself, like counters."""
    found = []
    for entry in recording.states.pop(_Reads, _Reads()).holders.values():
        for name, recall in entry[1].items() if other_references(entry) else ():
            read, first = _reader(entry[0], name), recall()
            is_own = read() is not first and first is not None and first is not _UNBOUND
            if not is_own and not isinstance(first, types.ModuleType):
                found.append(Binding(name, read, read()))
    return found


def _equal(a: object, b: object) -> bool:
    return type(a) is type(b) and repr(a) == repr(b)
