"""Stretches of a vector, such as groups and windows, padded to rows that one operation can take."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dispatchad.ir import Array


def _padded(starts: Array, lengths: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Which stretches, their positions and which of those count. Padding at most doubles them."""
    classes = np.ceil(np.log2(np.maximum(lengths, 1)))
    for one in np.unique(classes):
        which = np.flatnonzero(classes == one)
        steps = np.arange(max(lengths[which].max(), 1))
        inside = steps < lengths[which, None]
        yield which, np.where(inside, starts[which, None] + steps, 0), inside


def reduced_segments(
    reduce: Callable[[Any, Array], Any], values: Any, starts: Array, lengths: Array
) -> Any:
    """`reduce(rows, inside)` for each stretch."""
    parts = [(which, reduce(values[at], inside)) for which, at, inside in _padded(starts, lengths)]
    return _in_order(parts) if parts else values[:0]


def mapped_segments(
    change: Callable[[Any], Any], values: Any, starts: Array, lengths: Array
) -> Any:
    """For stretches that follow one another, `change(rows)`, which must not look ahead."""
    parts = [(at[inside], change(values[at])[inside]) for _, at, inside in _padded(starts, lengths)]
    return _in_order(parts) if parts else values[:0]


def _in_order(parts: list[tuple[Array, Any]]) -> Any:
    places, numbers = map(np.concatenate, zip(*parts, strict=True))
    return numbers if len(parts) == 1 else numbers[np.argsort(places)]
