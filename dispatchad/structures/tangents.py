"""Tangent spaces. A type with one of its own adds a method to both of these plum functions."""

import functools
import types
from typing import Any

import numpy as np

from dispatchad.rewriting import see
from dispatchad.structures.containers import (
    counterpart,
    entries,
    holds_floats,
    is_constant_field,
    refreshed,
    tangent_like,
)
from dispatchad.tables import FALLBACK, Table, built_in, resolved, table
from dispatchad.tracking import replaces
from dispatchad.trees import attributes, is_dataclass, rebuilt


@table
def zero_tangent(x: Any) -> Any:
    """The zero of the space in which gradients with respect to `x` lie."""


@table
def move(x: Any, by: Any) -> Any:
    """A new `x`, moved by a tangent.

    Add a method with `@move.dispatch`, and one to `zero_tangent`, to give a type its own tangent
    space.
    """


def _seen(function: Table, *args: object) -> Any:
    """Call the method that plum chooses, with its calls rewritten."""
    return see(resolved(function, *args))(*args)


for _function in (zero_tangent, move):
    replaces(_function)(functools.partial(_seen, _function))
seen_move = functools.partial(_seen, move)


def has_own_tangents(x: object) -> bool:
    return resolved(zero_tangent, x) is not _zero


def is_list_of_numbers(x: Any) -> bool:
    """Such a list is read as an array, unless it is inside a structure."""
    return type(x) in (list, tuple) and all(
        (isinstance(one, int | float | complex | np.number | np.bool_)) or is_list_of_numbers(one)
        for one in x
    )


@built_in(zero_tangent, FALLBACK)
def _zero(x: Any) -> Any:
    if type(x) is int or (type(x) is list and is_list_of_numbers(x)):
        x = see(np.asarray)(x) + 0.0
    if isinstance(x, np.ndarray) and x.dtype.kind in "biu":
        x = x + 0.0
    is_object = (
        hasattr(x, "__dict__") and not isinstance(x, type | types.ModuleType) and entries(x) is None
    )
    return _zeros_within(x, attributes(x) if is_object and not holds_floats(x) else entries(x))


def _zeros_within(x: Any, inside: dict[Any, Any] | None) -> Any:
    if inside is not None:
        parts = {
            k: None if is_constant_field(x, k) else _zero_of_entry(one) for k, one in inside.items()
        }
        return tangent_like(x, parts)
    if not holds_floats(x):
        return None
    dtype = np.dtype(getattr(x, "dtype", type(x) if type(x) is complex else float))
    return see(np.zeros)(np.shape(x), dtype) if np.ndim(x) else dtype.type(0)


def _zero_of_entry(x: object) -> Any:
    return _seen(zero_tangent, x) if has_own_tangents(x) else _zeros_within(x, entries(x))


@built_in(move, FALLBACK)
def _move(x: Any, by: Any) -> Any:
    if isinstance(by, np.ndarray) and is_list_of_numbers(x):
        x = see(np.asarray)(x)
    inside = entries(x)
    if inside is None:
        return x + by
    for key, one in inside.items():
        if not is_constant_field(x, key) and _zero_of_entry(one) is not None:
            step = counterpart(by, key, x, "the tangent")
            inside[key] = one if step is None else seen_move(one, step)
    return refreshed(rebuilt(x, inside)) if is_dataclass(x) else rebuilt(x, inside)
