"""A call's arguments or results as a list of numbers and arrays, and back.

Unlike an operator's input, a bundle opens the user's own objects too, since a method's `self` may
hold tracked values, and it keeps integers, which a replay may change.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.errors import InputError
from dispatchad.ir import Shape
from dispatchad.rewriting import see
from dispatchad.structures.containers import (
    counterpart,
    entries,
    is_constant_field,
    is_numeric,
    members,
    tangent_like,
)
from dispatchad.structures.parts import pieces
from dispatchad.tracking import Tracked, TrackedNumber, as_tracked_array, plain
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.holders import holder_of_tracked
from dispatchad.tracking.tracked import TrackedInstance, stripped
from dispatchad.trees import rebuilt


@dataclasses.dataclass(frozen=True)
class Leaf:
    shape: Shape
    dtype: np.dtype[Any]
    is_python: bool
    # For a tracked Series, DataFrame or subclass of ndarray.
    labeller: Callable[[Any], Any] | None = dataclasses.field(default=None, compare=False)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind in "fc"

    def restored(self, value: Any) -> Any:
        if self.labeller is not None:
            return self.labeller(value)
        return as_number(value) if self.is_python else value


@dataclasses.dataclass(frozen=True, eq=False)
class _Opened:
    container: Any
    inside: dict[Any, Any]


@dataclasses.dataclass(eq=False)
class _Closed:
    """A container without numbers, and what it held. The caller may change it after the call."""

    container: Any
    held: dict[Any, Any]
    inside: dict[Any, Any]
    is_live: bool = False  # the function itself changes it, so it must always get the original

    def has_changed(self) -> bool:
        now = members(self.container) or {}
        return now.keys() != self.held.keys() or any(now[k] is not self.held[k] for k in now)

    def as_it_was(self) -> Any:
        if self.is_live:
            return self.container
        inside = {key: _rebuilt(one, iter(())) for key, one in self.inside.items()}
        if not self.has_changed() and all(inside[key] is self.held[key] for key in inside):
            return self.container
        return rebuilt(self.container, inside)


def _is_leaf(x: Any, is_result: bool) -> bool:
    if type(x) in (int, bool):
        return is_result
    if isinstance(x, Tracked | float | complex) or holder_of_tracked(x):
        return True
    # A sparse matrix or a Series has a shape and a dtype too, but must reach the function as it is.
    return is_numeric(x) and hasattr(x, "__array__") and (is_result or not hasattr(x, "iloc"))


def _dresser(kind: type, attributes: dict[str, Any]) -> Callable[[Any], Any]:
    def dressed(numbers: Any) -> Any:
        made = TrackedInstance(as_tracked_array(numbers), kind, dict(attributes))
        return made if status(made) > CONSTANT else plain(made)

    return dressed


class Bundle:
    """The form of a value, without its numbers."""

    def __init__(self, x: Any, values: list[Any], with_ints: bool = False) -> None:
        """The numbers and arrays in `x` are appended to `values`. `with_ints` is for results."""
        self.leaves: list[Leaf] = []
        self.constants: list[Any] = []
        self._with_ints = with_ints
        self._closed: list[_Closed] = []
        self._form = trees.fold(x, functools.partial(self._leaf, values), self._node, self._opener)

    def _opener(self, x: object) -> trees.Children | None:
        return None if _is_leaf(x, self._with_ints) else members(x)

    def _leaf(self, values: list[Any], x: Any) -> object:
        if not _is_leaf(x, self._with_ints):
            self.constants.append(x)
            return x
        holder = holder_of_tracked(x)
        x, labeller = (x, None) if holder is None else (holder.numbers(x), holder.labeller(x))
        if type(x) is TrackedInstance:
            x, labeller = stripped(x), _dresser(x.__class__, dict(vars(x)))
        is_python = type(x) in (float, complex, int, bool, TrackedNumber)
        dtype = np.dtype(type(x)) if is_python and not isinstance(x, Tracked) else x.dtype
        values.append(x)
        self.leaves.append(Leaf(np.shape(x), dtype, is_python, labeller))
        return self.leaves[-1]

    def _node(self, x: object, opened: trees.Children) -> object:
        if any(type(one) in (Leaf, _Opened) for one in opened.values()):
            return _Opened(x, opened)
        self._closed.append(_Closed(x, members(x) or {}, opened))
        return self._closed[-1]

    def note_own_changes(self) -> None:
        """Right after the first call: what has changed so far, the function has changed."""
        for closed in self._closed:
            closed.is_live = closed.has_changed()

    def likeness(self) -> Hashable:
        """Equal for bundles that are rebuilt alike from the same numbers."""
        return _likeness(self._form, ())

    def value(self, values: Sequence[Any]) -> Any:
        return _rebuilt(
            self._form, (leaf.restored(one) for leaf, one in zip(self.leaves, values, strict=True))
        )

    def tangent(self, values: Sequence[Any]) -> Any:
        """From a value for each leaf. Those of integers are ignored."""
        return _tangent(self._form, iter(values))

    def leaves_of(self, tangent: Any, what: str, wanted: Sequence[bool] | None = None) -> list[Any]:
        """For each wanted leaf, its part of `tangent`, in its shape, or None for zero."""
        found = _leaves_of(self._form, tangent, what)
        wanted = wanted or [leaf.is_float for leaf in self.leaves]
        found = [
            see(np.asarray)(one) if is_wanted and one is not None else None
            for one, is_wanted in zip(found, wanted, strict=True)
        ]
        for one, leaf in zip(found, self.leaves, strict=True):
            if one is not None and (one.shape != leaf.shape or one.dtype.kind not in "biufc"):
                raise InputError(
                    f"{what} has shape {one.shape} and dtype {one.dtype} where numbers of shape "
                    f"{leaf.shape} are needed"
                )
        return found


def _likeness(form: Any, parents: tuple[int, ...]) -> Hashable:
    if type(form) is Leaf:
        return (form, id(form.labeller))
    is_opened = type(form) in (_Opened, _Closed)
    x = form.container if is_opened else form
    kind: Any = type(x)
    if kind in (int, bool, str):
        return (kind, x)
    is_transparent = kind in (tuple, list, dict) and id(x) not in parents
    inside = form.inside if is_opened else entries(x) if is_transparent else {}
    parts = [(key, _likeness(one, (*parents, id(x)))) for key, one in (inside or {}).items()]
    return (kind if is_transparent else id(x), *parts)


def _inside(form: object) -> trees.Children | None:
    return form.inside if type(form) is _Opened else None


def _rebuilt(form: object, values: Iterator[Any]) -> Any:
    def leaf(one: object) -> object:
        if type(one) is _Closed:
            return one.as_it_was()
        return next(values) if type(one) is Leaf else one

    return trees.fold(form, leaf, lambda one, inside: rebuilt(one.container, inside), _inside)


def _tangent(form: object, values: Iterator[Any]) -> Any:
    def leaf(one: object) -> object:
        value = next(values) if type(one) is Leaf else None
        return value if _has_floats(one) else None

    return trees.fold(form, leaf, lambda one, parts: tangent_like(one.container, parts), _inside)


def _has_floats(form: object) -> bool:
    return any(type(one) is Leaf and one.is_float for one in trees.leaves(form, _inside))


def _leaves_of(form: Any, tangent: Any, what: str) -> list[Any]:
    if type(form) is not _Opened:
        return [tangent] if type(form) is Leaf else []
    found = []
    for key, one in form.inside.items():
        is_optional = is_constant_field(form.container, key) and not hasattr(tangent, key)
        is_given = _has_floats(one) and not is_optional
        found += _leaves_of(
            one, counterpart(tangent, key, form.container, what) if is_given else None, what
        )
    return found


def packed(values: Sequence[Any], leaves: Sequence[Leaf], dtype: np.dtype[Any]) -> Any:
    """One vector, with None as zeros. A spare last element keeps it from being empty."""
    parts = [
        np.zeros(leaf.shape) if one is None else one
        for one, leaf in zip(values, leaves, strict=True)
    ]
    parts = [np.ravel(part if dtype.kind == "c" else np.real(part)) for part in parts]
    return np.concatenate([*parts, np.zeros(1)], dtype=dtype, casting="unsafe")


def unpacked(vector: Any, leaves: Sequence[Leaf]) -> list[Any]:
    """Copies of the parts of such a vector."""
    return list(pieces(vector, leaves))


def carrier_dtype(leaves: Sequence[Leaf]) -> np.dtype[Any]:
    return np.result_type(float, *[leaf.dtype for leaf in leaves])


def size_of(leaves: Sequence[Leaf]) -> int:
    return 1 + sum(math.prod(leaf.shape) for leaf in leaves)
