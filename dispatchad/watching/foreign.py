"""Reading the state of objects that keep it elsewhere than in attributes or items."""

import array
import contextvars
import io
import mmap
import pathlib
import queue
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from multiprocessing.connection import Connection
from multiprocessing.pool import Pool
from typing import Any

import numpy as np

from dispatchad.packages import NUMERICAL, is_users, package_of
from dispatchad.watching.attributes import own_dict
from dispatchad.watching.files import read_file
from dispatchad.watching.fingerprints import Itself, fingerprint
from dispatchad.watching.reads import ABSENT, Read, has_changed, is_equivalent
from dispatchad.watching.watcher import Outside, Watcher

# For a library's type: what reads an outside instance, and gives the objects to read in their turn.
READERS: dict[type, Callable[[Watcher, Outside], Iterable[object]]] = {}
_STREAMS = (io.IOBase, queue.Queue, queue.SimpleQueue, Connection, mmap.mmap)
VIEWS: tuple[type[Any], ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_BUFFERS = (bytearray, array.array, memoryview)
# What these objects, and those of these packages, hold is their workings and no data.
_MACHINES = (threading.Thread, Executor, Pool, pathlib.PurePath, np.memmap)
_MACHINERY = {"dispatchad", "jax", "jaxlib", "numba", "sympy", "_thread", "_multiprocessing"}
_STATE = object()


def read_view(watcher: Watcher, entry: Outside | None, view: object) -> Iterable[object]:
    if entry is not None:
        _read_by(watcher, entry, _same_items, _items(view))
    return watcher.within(entry, list(_items(view)))


def read_state(watcher: Watcher, entry: Outside) -> Iterable[object]:
    """What an outside object holds, other than in its attributes."""
    x, kind = entry.target, type(entry.target)
    if (reader := _reader_of(x)) is not None:
        return reader(watcher, entry)
    if issubclass(kind, _STREAMS) or (issubclass(kind, Iterator) and own_dict(x) is None):
        read_unknowable(watcher, entry)
    elif isinstance(x, _BUFFERS) or package_of(type(x).__mro__[-2]) == "_ctypes":
        _read_by(watcher, entry, _same_buffer, bytes(x))
    elif isinstance(x, contextvars.ContextVar):
        return [_read_by(watcher, entry, _context_value)]
    elif isinstance(x, weakref.ref):
        return watcher.within(entry, [x()])
    elif _is_foreign_array(x):
        _read_by(watcher, entry, _same_numbers, np.asarray(x).tobytes())
    elif _has_compiled_state(x):
        _read_compiled(watcher, entry)
    return ()


def _read_archive(watcher: Watcher, entry: Outside) -> Iterable[object]:
    """It reads each array from its file when it is asked for it."""
    if isinstance(path := getattr(entry.target.zip, "filename", None), str):
        read_file(watcher, path)
    return ()


READERS[np.lib.npyio.NpzFile] = _read_archive


def _reader_of(x: object) -> Callable[[Watcher, Outside], Iterable[object]] | None:
    return next((READERS[kind] for kind in type(x).__mro__ if kind in READERS), None)


def has_attributes(x: object) -> bool:
    """Whether they are its content. Those of a thread or a tape are only its workings."""
    package = package_of(x)
    is_machinery = package in _MACHINERY and not hasattr(type(x), "derivs")
    is_read_otherwise = issubclass(type(x), _MACHINES) or _reader_of(x) is not None
    return not (
        is_machinery or issubclass(type(x), _STREAMS) or (is_read_otherwise and not is_users(x))
    )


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
    elif (package := package_of(x)) not in NUMERICAL | {"builtins"} and (
        not callable(x) or package == "sqlite3"
    ):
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
