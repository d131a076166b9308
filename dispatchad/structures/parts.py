"""A structure, taken apart into its floats and its treedef: a copy with a `Slot` for each."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.errors import InputError
from dispatchad.ir import Shape
from dispatchad.rewriting import see
from dispatchad.structures.containers import (
    counterpart,
    entries,
    holds_floats,
    is_constant_field,
    refreshed,
    tangent_like,
)
from dispatchad.structures.tangents import has_own_tangents, seen_move, zero_tangent
from dispatchad.tracking import Tracked
from dispatchad.tracking.calls import load_deferred
from dispatchad.trees import is_dataclass, rebuilt


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where a number or an array was."""

    shape: Shape
    dtype: str


@dataclasses.dataclass(frozen=True)
class _Chart:
    """Where a value with tangents of its own was. Its floats are those of a step away from it."""

    origin: object
    step: object


# For a library's type: a fixed origin, and the floats by which `move` takes that to the value.
CHARTS: dict[type, Callable[[Any], tuple[object, object]]] = {}


def is_structure(x: object) -> bool:
    """Whether `x` is more than a number, an array, a list of numbers or a plain tuple of these."""
    if type(x) is np.ndarray or type(x) is float or isinstance(x, Tracked):
        return False
    if type(x) is tuple:
        return any(map(is_structure, x))
    if type(x) is list:
        return any(
            getattr(one, "ndim", 0) or (type(one) is not int and is_structure(one)) for one in x
        )
    return entries(x) is not None or has_own_tangents(x)


def slot_of(x: Any) -> Slot:
    return Slot(np.shape(x), np.dtype(getattr(x, "dtype", type(x))).char)


def take_apart(x: object, leaves: list[Any]) -> object:
    """The treedef of `x`. Its floats are appended to `leaves`."""
    if type(x) in CHARTS:
        origin, floats = CHARTS[type(x)](x)
        return _Chart(origin, take_apart(floats, leaves))
    if type(x) is not np.ndarray and not isinstance(x, Tracked) and has_own_tangents(x):
        return _Chart(x, take_apart(_as_floats(zero_tangent(x)), leaves))
    inside = entries(x)
    if inside is None:
        leaves += [x] if holds_floats(x) else []
        return slot_of(x) if holds_floats(x) else x
    return rebuilt(
        x,
        {
            k: one if is_constant_field(x, k) else take_apart(one, leaves)
            for k, one in inside.items()
        },
    )


def _as_floats(x: Any) -> Any:
    """Outside a structure, integers and lists of numbers count as floats."""
    if is_structure(x) or holds_floats(x):
        return x
    array = see(np.asarray)(x)
    if array.dtype.kind not in "biufc":
        raise InputError(f"expected numbers or a structure of them, not a {type(x).__name__}")
    return (array if array.dtype.kind in "fc" else array.astype(float))[()]


def treedef_of(x: object) -> tuple[Any, list[Any]]:
    """The treedef of an operator's input, and its floats."""
    load_deferred()
    leaves: list[Any] = []
    treedef = take_apart(_as_floats(x), leaves)
    if not leaves:
        raise InputError(
            f"this {type(x).__name__} holds no floats to differentiate. Inside a structure, "
            "integers are left alone: write 1.0 for 1"
        )
    return treedef, leaves


def _inside(treedef: object) -> trees.Children | None:
    return None if type(treedef) in (Slot, _Chart) else entries(treedef)


def filled(treedef: object, leaves: Iterator[Any], check: bool = False) -> Any:
    """A structure with these floats. `check`: they are the ones that were taken out."""

    def leaf(one: object) -> object:
        if type(one) is _Chart:
            return seen_move(one.origin, filled(one.step, leaves))
        return next(leaves) if type(one) is Slot else one

    def rebuild(old: object, inside: trees.Children) -> object:
        whole = rebuilt(old, inside)
        return refreshed(whole, check) if is_dataclass(whole) else whole

    return trees.mapped(leaf, treedef, _inside, rebuild)


def slots(treedef: object) -> list[Slot]:
    return [one for one in parts_of(treedef) if type(one) is Slot]


def parts_of(treedef: object) -> list[object]:
    return trees.leaves(treedef, _with_steps)


def with_slots_replaced(treedef: object, change: Callable[[Any], object], of: type = Slot) -> Any:
    """Unlike `filled`, this runs none of the user's code, so a slot can take any stand-in."""
    return trees.mapped(lambda x: change(x) if isinstance(x, of) else x, treedef, _with_steps)


def with_charts_at_origin(treedef: object) -> Any:
    return trees.mapped(lambda x: x.origin if type(x) is _Chart else x, treedef, _inside)


def _with_steps(treedef: object) -> trees.Children | None:
    return {"step": treedef.step} if type(treedef) is _Chart else _inside(treedef)


def tangent_from(treedef: object, leaves: Iterator[Any]) -> Any:
    def leaf(one: object) -> object:
        if type(one) is _Chart:
            return filled(one.step, leaves)
        return next(leaves) if type(one) is Slot else None

    return trees.fold(treedef, leaf, tangent_like, _inside)


def leaves_of(treedef: object, tangent: object, what: str) -> list[Any]:
    """The entry of `tangent` for each slot of `treedef`. None stands for zero."""
    if type(treedef) is Slot:
        return [tangent]
    if type(treedef) is _Chart:
        return leaves_of(treedef.step, tangent, what)
    return [
        leaf
        for key, one in (entries(treedef) or {}).items()
        if slots(one)
        for leaf in leaves_of(one, counterpart(tangent, key, treedef, what), what)
    ]


def as_vector(leaves: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(see(np.asarray)(leaf)) for leaf in leaves])


def pieces(vector: Any, of: Sequence[Any]) -> Iterator[Any]:
    """Copies of the parts of `vector`, each with the `shape` and `dtype` of one item in `of`."""
    start = 0
    for slot in of:
        size = math.prod(slot.shape)
        piece = vector[start : start + size].reshape(slot.shape) if slot.shape else vector[start]
        yield (piece if np.dtype(slot.dtype).kind == "c" else piece.real).astype(slot.dtype)
        start += size


def flatten(x: object) -> tuple[Any, Callable[[Any], Any]]:
    """All the floats of `x` as one vector, and the function that makes an `x` of such a vector.

    A value with tangents of its own contributes a zero step, and is rebuilt by `move`.
    """
    members = [treedef_of(one) for one in x] if type(x) is tuple else [treedef_of(x)]
    treedef = tuple(member[0] for member in members) if type(x) is tuple else members[0][0]
    vector = as_vector([leaf for member in members for leaf in member[1]])

    def rebuild(new: Any) -> Any:
        new = see(np.asarray)(new)
        if new.shape != vector.shape:
            raise InputError(f"expected a vector of shape {vector.shape}, not {new.shape}")
        return filled(treedef, pieces(new, slots(treedef)))

    return vector, rebuild
