"""Comparing objects by their content, as pickling would see it."""

import dataclasses
import enum
import functools
import hashlib
import types
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from dispatchad.ir.devices import is_device_array
from dispatchad.tracking import Tracked
from dispatchad.tracking.draws import REPLAYED

BY_VALUE = frozenset({int, bool, str, bytes, type(None), range})
_BY_IDENTITY = (type, types.ModuleType, np.ufunc, enum.Enum, types.CodeType, *REPLAYED)


@dataclasses.dataclass(frozen=True, eq=False)
class Itself:
    """Equal only for the very same object, which it keeps alive."""

    target: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Itself) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


def fingerprint(x: Any, seen: dict[int, tuple[int, Any]] | None = None) -> Hashable:
    """A value that is equal for objects with equal content."""
    kind: Any = type(x)
    if kind in BY_VALUE:
        return (kind, x)
    if kind is float or kind is complex:
        return (kind, repr(x))
    if isinstance(x, _BY_IDENTITY):
        return Itself(x)
    if (kind is np.ndarray or isinstance(x, np.generic)) and not x.dtype.hasobject:
        return (kind, x.dtype, x.shape, hashlib.blake2b(x.tobytes()).digest())
    if is_device_array(x):
        return Itself(x)  # it never changes, and reading it would bring it to the host
    seen = {} if seen is None else seen
    if id(x) in seen:
        return seen[id(x)][0]
    seen[id(x)] = (len(seen), x)
    parts = _parts(x)
    return Itself(x) if parts is None else (kind, *[fingerprint(part, seen) for part in parts])


def _parts(x: Any) -> Any:
    """The objects that make up the content of `x`, or None if it cannot be read."""
    if type(x) in (tuple, list, set, frozenset):
        return x
    if type(x) is dict:
        return [*x, *x.values()]
    if isinstance(x, Tracked):
        return [x.peek()]
    if isinstance(x, types.FunctionType):
        cells = [cell.cell_contents for cell in x.__closure__ or () if cell != types.CellType()]
        return [x.__code__, x.__defaults__, x.__kwdefaults__, cells, vars(x)]
    if isinstance(x, types.MethodType):
        return [x.__func__, x.__self__]
    if isinstance(x, functools.partial):
        return [x.func, x.args, x.keywords]
    try:
        reduced = x.__reduce_ex__(4)
    except Exception:  # it holds a file, a lock or the like; its attributes may still be read
        return [id(x), vars(x)] if hasattr(x, "__dict__") else None
    if isinstance(reduced, str):
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def has_same_content(a: Any, b: Any, seen: dict[tuple[int, int], object] | None = None) -> bool:
    """Whether their fingerprints are equal. It stops at the first difference."""
    kind, seen = type(a), {} if seen is None else seen
    if a is b or (id(a), id(b)) in seen:
        return True
    if kind is not type(b) or isinstance(a, _BY_IDENTITY) or is_device_array(a):
        return False
    if kind in BY_VALUE or kind is float or kind is complex:
        return fingerprint(a) == fingerprint(b)
    if (kind is np.ndarray or isinstance(a, np.generic)) and not a.dtype.hasobject:
        return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    seen[id(a), id(b)] = (a, b)
    first, second = _parts(a), _parts(b)
    if first is None or second is None or len(first) != len(second):
        return False
    if kind is list and {*map(type, a), *map(type, b)} == {str}:
        return bool(a == b)
    return all(has_same_content(x, y, seen) for x, y in zip(first, second, strict=True))
