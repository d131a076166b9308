"""Functions that repeat, drop, insert or pad the elements of one array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dispatchad.overloads.numpy.joining import concatenate
from dispatchad.overloads.numpy.shapes import as_shape
from dispatchad.overloads.numpy.support import (
    as_array,
    rearranged,
    record_through,
    taken_along,
)
from dispatchad.tracking import as_tracked_array, overload, plain
from dispatchad.tracking.exits import PLAIN, status


@overload(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, reps = as_tracked_array(A), as_shape(reps)
    shape = (1,) * (len(reps) - a.ndim) + a.shape
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, shape, strict=True))
    spaced = a.reshape([n for _, length in pairs for n in (1, length)])
    copies = np.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return np.copy(copies, order="C").reshape([count * length for count, length in pairs])


def _along(a: Any, axis: Any, rearrange: Callable[[Any], Any]) -> Any:
    """Rearrange one axis, or the flattened array, as `rearrange` does a range of numbers."""
    a = as_tracked_array(a)
    if axis is None or not a.ndim:
        return rearranged(lambda numbers: rearrange(numbers.ravel()), a)
    axis = normalize_axis_index(axis, a.ndim)
    return taken_along(a, axis, rearrange(np.arange(a.shape[axis])))


@overload(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    return _along(a, axis, lambda numbers: np.repeat(numbers, plain(repeats)))


@overload(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    def remaining(numbers: Any) -> Any:
        if status(obj) is PLAIN or isinstance(obj, slice):
            return np.delete(numbers, plain(obj))
        kept = as_tracked_array(np.ones(len(numbers), bool))
        kept[as_array(obj)] = False
        return np.nonzero(kept)[0]

    return _along(arr, axis, remaining)


@overload(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr = as_array(arr)
    values = as_array(values).astype(arr.dtype, copy=False)
    return rearranged(lambda old, new: np.insert(old, plain(obj), new, axis), arr, values)


@overload(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    a, shape = as_array(a), as_shape(new_shape)
    if not a.size:
        return as_tracked_array(np.zeros(shape, a.dtype))
    return rearranged(lambda numbers: np.resize(numbers, shape), a)


def _pad_with_constants(a: Any, pad_width: Any, constant_values: Any = 0) -> Any:
    if isinstance(pad_width, dict):
        by_axis = {axis % a.ndim: np.broadcast_to(w, 2) for axis, w in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(a.ndim)]
    widths = np.broadcast_to(pad_width, (a.ndim, 2))
    values = np.broadcast_to(as_array(constant_values).astype(a.dtype), (a.ndim, 2))
    for axis in range(a.ndim):
        before, after = (
            np.broadcast_to(values[axis, side], (*a.shape[:axis], width, *a.shape[axis + 1 :]))
            for side, width in enumerate(widths[axis])
        )
        a = concatenate([before, a, after], axis)
    return a


@overload(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    a, pad_width = as_tracked_array(array), plain(pad_width)
    if mode in ("constant", "empty"):
        return _pad_with_constants(a, pad_width, **kwargs)
    if mode in ("edge", "wrap", "reflect", "symmetric") and kwargs.get("reflect_type") != "odd":
        return rearranged(lambda numbers: np.pad(numbers, pad_width, mode, **kwargs), a)
    return record_through(np.pad, a, pad_width, mode, **kwargs)
