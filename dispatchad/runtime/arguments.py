"""Splitting `args` into numbers that may change freely and a signature that must not."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from dispatchad import trees
from dispatchad.backends import Backend, backend_for
from dispatchad.ir import Value
from dispatchad.ir.devices import is_device_array, is_tracer
from dispatchad.runtime.inputs import read_point, tracer_refused
from dispatchad.tracking import Tracked
from dispatchad.tracking.draws import REPLAYED, Generator
from dispatchad.watching.fingerprints import BY_VALUE, fingerprint, has_same_content

# A list or tuple of this many floats is one input. Each float of a shorter one is its own.
_LONG = 32

# Tells whether a value has a known signature, and appends what is free within it to a list.
Matcher: TypeAlias = Callable[[Any, list[object]], bool]


class _Free(tuple[Any, ...]):
    """In a signature: the type, shape and dtype of a part that may take new values."""


_FLOAT = _Free((float,))


class Given:
    """In a signature: an object, or any other with the same content.

    What the function has read of it is among the version's assumptions, so it needs no copy.
    """

    __slots__ = ("must_be_itself", "target")

    def __init__(self, target: object) -> None:
        self.target, self.must_be_itself = target, False

    def __eq__(self, other: object) -> bool:
        if type(other) is not Given or self.target is other.target:
            return type(other) is Given
        is_strict = self.must_be_itself or other.must_be_itself
        return not is_strict and has_same_content(self.target, other.target)

    def __hash__(self) -> int:
        return hash(type(self.target))


def objects_in(signature: object) -> list[Given]:
    return [one for one in trees.leaves(signature, trees.items) if type(one) is Given]


def is_float_list(x: Any) -> bool:
    """Whether `x` is a long list or tuple of floats, as which `jax.jit` passes scalar tracers."""
    if type(x) not in (list, tuple) or len(x) < _LONG:
        return False
    kinds = set(map(type, x))
    return len(kinds) == 1 and (kinds <= {float, np.float64} or _are_traced_floats(x))


def _are_traced_floats(x: Any) -> bool:
    return all(is_tracer(one) and not one.shape and one.dtype.kind == "f" for one in x)


def _as_vector(floats: Any) -> object:
    if not is_tracer(floats[0]):
        return np.array(floats)
    backend = backend_for("jax")
    return backend.conformed(backend.joined(floats), (len(floats),), np.dtype(float))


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


def matcher_for(model: Any, objects: Iterator[Given]) -> Matcher:
    """A quicker `split`, for arguments that are expected to be made up as `model` is.

    It leaves the shapes and dtypes of free parts for a runner to check. `objects` are those in the
    signature that `model` has matched.
    """
    kind = type(model)
    if is_free(model):

        def takes(x: object, free: list[object]) -> bool:
            free.append(x)
            return type(x) is kind

        return takes
    if kind in BY_VALUE:
        return lambda x, free: type(x) is kind and x == model
    if kind in (tuple, list, dict) and not _is_deep(model) and not is_float_list(model):
        return _container_matcher(model, objects)
    signature = trees.mapped(
        lambda one: next(objects) if type(one) is Given else one, split(model, []), trees.items
    )
    if type(signature) is Given:
        return lambda x, free: x is signature.target or split(x, free) == signature
    return lambda x, free: split(x, free) == signature


def _is_deep(model: object) -> bool:
    """Whether it is cyclic, or has keys that only `fingerprint` tells apart, as 1 and 1.0."""
    has_odd_keys = type(model) is dict and any(type(key) is not str for key in model)
    return has_odd_keys or any(map(trees.items, trees.leaves(model, trees.items)))


def _container_matcher(model: Any, objects: Iterator[Given]) -> Matcher:
    kind, inside = type(model), trees.items(model) or {}
    keys, members = list(inside), [(key, matcher_for(one, objects)) for key, one in inside.items()]

    def matches(x: Any, free: list[object]) -> bool:
        if type(x) is not kind or (list(x) != keys if kind is dict else len(x) != len(keys)):
            return False
        for key, member in members:  # noqa: SIM110  (`all` would take longer)
            if not member(x[key], free):
                return False
        return True

    return matches


def _opener(x: object) -> trees.Children | None:
    if type(x) in BY_VALUE or type(x) is np.ndarray or is_float_list(x):
        return None
    # A mapping without numbers is better compared as an object, as it describes itself.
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
    if kind in BY_VALUE:
        return (kind, x)
    if is_float_list(x):
        free.append(_as_vector(x))
        return _Free((kind, len(x), type(x[0])))
    if not is_free(x):
        is_value = isinstance(x, np.generic | np.dtype)
        return (kind,) if kind in REPLAYED else fingerprint(x) if is_value else Given(x)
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


def substitute(
    x: object,
    stand_in: Callable[[Any], object],
    rebuild: Callable[[Any, trees.Children], object] = trees.rebuilt,
) -> Any:
    """`x` with `stand_in(part)` for each free part, in order.

    A container with no free part is passed on itself, as the function may mean to append to it.
    """

    def leaf(one: object) -> object:
        one = _plain(one)
        return stand_in(one) if is_free(one) or is_float_list(one) else one

    return trees.mapped(leaf, x, _opener, rebuild)
