"""Splitting `args` into numbers that may change freely and a signature that must not."""

import dataclasses
import enum
import functools
import hashlib
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from dispatchad import trees
from dispatchad.backends import Backend
from dispatchad.ir import Value
from dispatchad.ir.devices import is_device_array, is_tracer
from dispatchad.runtime.inputs import read_point, tracer_refused
from dispatchad.tracking import Tracked
from dispatchad.tracking.draws import REPLAYED, Generator

_BY_VALUE = frozenset({int, bool, str, bytes, type(None), range})
_BY_IDENTITY = (type, types.ModuleType, np.ufunc, enum.Enum)


# Tells whether a value has a known signature, and appends what is free within it to a list.
Matcher: TypeAlias = Callable[[Any, list[object]], bool]


class _Free(tuple[Any, ...]):
    """In a signature: the type, shape and dtype of a part that may take new values."""


_FLOAT = _Free((float,))


def without_free_parts(signature: Any) -> Any:
    """A signature without what it says about the free parts."""
    if type(signature) is tuple:
        return tuple(map(without_free_parts, signature))
    return _Free if type(signature) is _Free else signature


def is_free(x: Any) -> bool:
    """Whether `x` can take new values without a new recording."""
    kind: Any = type(x)
    if kind is np.ndarray:
        return bool(x.dtype.kind in "biufc" and x.dtype.isnative)
    if kind is float or kind is complex or isinstance(x, np.inexact):
        return True
    return is_device_array(x) or is_tracer(x)


class CallInputs:
    """The inputs of one call: their numbers, and the signature that a version must share."""

    def __init__(self, x: object, args: tuple[object, ...], backend: Backend) -> None:
        self.x, self.args, self.backend, self.is_tuple = x, args, backend, type(x) is tuple
        self.point: list[Value] = read_point(x, backend)
        free: list[Any] = []
        self.arguments: Hashable = split(args, free) if args else ()
        shapes = [(one.shape, one.dtype) for one in self.point]
        self.signature = (self.is_tuple, *shapes, self.arguments)
        if any(map(is_tracer, free)):
            raise tracer_refused("an array in args")
        self.free = list(map(backend.fetch, free))
        # For assumptions, which must see a device array as it came.
        pairs = zip(x if isinstance(x, tuple) and self.is_tuple else (x,), self.point, strict=True)
        self.given = ([one if is_device_array(one) else read for one, read in pairs], free)


def matcher_for(model: Any) -> Matcher:
    """A quicker `split`, for arguments that are expected to be made up as `model` is.

    It leaves the shapes and dtypes of free parts for a runner to check.
    """
    kind = type(model)
    if is_free(model):

        def takes(x: object, free: list[object]) -> bool:
            free.append(x)
            return type(x) is kind

        return takes
    if kind in _BY_VALUE:
        return lambda x, free: type(x) is kind and x == model
    if kind in (tuple, list, dict) and not _is_deep(model):
        return _container_matcher(model)
    signature = split(model, [])
    return lambda x, free: split(x, free) == signature


def _is_deep(model: object) -> bool:
    """Whether it is cyclic, or has keys that only `fingerprint` tells apart, as 1 and 1.0."""
    has_odd_keys = type(model) is dict and any(type(key) is not str for key in model)
    return has_odd_keys or any(map(trees.items, trees.leaves(model, trees.items)))


def _container_matcher(model: Any) -> Matcher:
    kind, inside = type(model), trees.items(model) or {}
    keys, members = list(inside), [(key, matcher_for(one)) for key, one in inside.items()]

    def matches(x: Any, free: list[object]) -> bool:
        if type(x) is not kind or (list(x) != keys if kind is dict else len(x) != len(keys)):
            return False
        for key, member in members:  # noqa: SIM110  (`all` would take longer)
            if not member(x[key], free):
                return False
        return True

    return matches


def _opener(x: object) -> trees.Children | None:
    if type(x) in _BY_VALUE or type(x) is np.ndarray:
        return None
    # A mapping without numbers is better compared by `fingerprint`, as it describes itself.
    if type(x) is not dict and isinstance(x, Mapping) and not any(map(is_free, trees.leaves(x))):
        return None
    return trees.children(x)


def _plain(x: object) -> Any:
    """A tracked value in `args` has outlived its recording, and counts as its numbers."""
    return x.peek() if isinstance(x, Tracked) else x


def split(x: object, free: list[Any]) -> Hashable:
    """The signature of `x`. What is free within it is appended to `free`."""
    return trees.fold(x, functools.partial(_leaf_signature, free), _node_signature, _opener)


def _leaf_signature(free: list[Any], x: Any) -> Hashable:
    x = _plain(x)
    kind: type = type(x)
    if kind in _BY_VALUE:
        return (kind, x)
    if not is_free(x):
        return (kind,) if kind in REPLAYED else fingerprint(x)
    free.append(x)
    # One version serves both kinds of float, unless it has noted that they differ.
    if isinstance(x, float | complex):
        return _FLOAT if isinstance(x, float) else _Free((kind,))
    return _Free((np.ndarray if x.shape else kind, x.shape, x.dtype))


def _node_signature(x: object, inside: dict[Hashable, Hashable]) -> Hashable:
    kind: type = type(x)
    if kind is tuple or kind is list:
        return (kind, *inside.values())
    state = None if kind is dict else fingerprint(trees.other_state(x))
    form = (kind, *map(fingerprint, inside), state)
    return (form, *inside.values())


def generators_in(x: object) -> list[Generator]:
    """The random generators within `x` that may be exchanged without a new recording."""
    return [one for one in trees.leaves(x, _opener) if type(one) in REPLAYED]


def substitute(x: object, stand_ins: Iterator[Callable[[Any], object]]) -> Any:
    """`x` with each free part replaced. A stand-in is a function of the part that it replaces.

    A container with no free part is passed on itself, as the function may mean to append to it.
    """

    def leaf(one: object) -> object:
        return next(stand_ins)(_plain(one)) if is_free(_plain(one)) else _plain(one)

    return trees.mapped(leaf, x, _opener)


@dataclasses.dataclass(frozen=True, eq=False)
class _Itself:
    """Equal only for the very same object, which it keeps alive."""

    target: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.target is self.target

    def __hash__(self) -> int:
        return id(self.target)


def fingerprint(x: Any, seen: dict[int, tuple[int, Any]] | None = None) -> Hashable:
    """A value that is equal for objects with equal content."""
    kind: Any = type(x)
    if kind in _BY_VALUE:
        return (kind, x)
    if kind is float or kind is complex:
        return (kind, repr(x))
    if isinstance(x, _BY_IDENTITY) or kind is types.CodeType or kind in REPLAYED:
        return _Itself(x)
    if (kind is np.ndarray or isinstance(x, np.generic)) and not x.dtype.hasobject:
        return (kind, x.dtype, x.shape, hashlib.blake2b(x.tobytes()).digest())
    if is_device_array(x):
        return _Itself(x)  # it never changes, and reading it would bring it to the host
    seen = {} if seen is None else seen
    if id(x) in seen:
        return seen[id(x)][0]
    seen[id(x)] = (len(seen), x)
    parts = _parts(x)
    return _Itself(x) if parts is None else (kind, *[fingerprint(part, seen) for part in parts])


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
