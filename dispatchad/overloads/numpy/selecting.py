"""Functions that pick elements."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dispatchad.overloads.numpy.elementwise import nonzero, where
from dispatchad.overloads.numpy.shapes import as_shape, diag, reshaped
from dispatchad.overloads.numpy.support import (
    as_array,
    as_operand,
    demand,
    gather,
    taken_along,
    through,
)
from dispatchad.tracking import as_tracked_array, overload
from dispatchad.tracking.calls import deliver

overload(np.flatnonzero)(lambda a: nonzero(np.ravel(as_array(a)))[0])
overload(np.diagflat)(lambda v, k=0: diag(np.ravel(as_array(v)), k))
through("argwhere ix_")


def flattened(a: Any) -> Any:
    """A flat view in C order, whatever the memory layout."""
    a = as_tracked_array(a)
    return reshaped(a, (a.size,))


def in_range(indices: Any, length: int, mode: Any) -> Any:
    """Indices as integers, wrapped or clipped if `mode` asks for that."""
    indices = as_array(indices)
    if indices.dtype.kind not in "iu":
        indices = indices.astype(np.intp)
    if mode == "wrap":
        return indices % length
    return np.clip(indices, 0, length - 1) if mode == "clip" else indices


@overload(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = (flattened(a), 0) if axis is None else (as_tracked_array(a), axis)
    axis = normalize_axis_index(axis, a.ndim)
    indices = in_range(indices, a.shape[axis], mode)
    # A scalar index would give a view, where `take` copies.
    taken = taken_along(a, axis, np.reshape(indices, -1))
    taken = taken.reshape(a.shape[:axis] + indices.shape + a.shape[axis + 1 :])
    return deliver(taken if taken.ndim else taken[()], out)


def key_along(shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = list(np.indices(shape, sparse=True))
    key[axis] = indices
    return tuple(key)


@overload(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (flattened(arr), 0) if axis is None else (as_tracked_array(arr), axis)
    return arr[key_along(arr.shape, as_array(indices), axis)]


@overload(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if as_array(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.nonzero(as_array(condition))[0], axis, out)


@overload(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(np.ravel(as_array(condition)), arr)


@overload(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    which, *options = np.broadcast_arrays(in_range(a, len(choices), mode), *map(as_array, choices))
    demand((which >= 0) & (which < len(options)), ValueError("invalid entry in choice array"))
    places = which.astype(np.intp) * which.size + np.arange(which.size).reshape(which.shape)
    return deliver(gather(np.stack(options), places), out)


@overload(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _on_or_below(diagonal: int, shape: tuple[int, ...]) -> Any:
    return np.tri(shape[-2:][0], shape[-1], diagonal, bool)


@overload(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    m = as_array(m)
    return where(_on_or_below(k, m.shape), m, m.dtype.type(0))


@overload(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    m = as_array(m)
    return where(_on_or_below(k - 1, m.shape), m.dtype.type(0), m)


@overload(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    a, trim, key = as_array(filt), trim.lower(), []
    axes = range(a.ndim) if axis is None else np.atleast_1d(axis) % a.ndim
    for along, length in enumerate(a.shape):
        filled = np.any(a != 0, tuple(other for other in range(a.ndim) if other != along))
        if along not in axes:
            key.append(slice(None))
        elif not np.any(filled):
            key.append(slice(0))
        else:
            start = int(np.argmax(filled)) if "f" in trim else 0
            key.append(slice(start, length - int(np.argmax(filled[::-1])) if "b" in trim else None))
    return filt[key[0]] if isinstance(filt, list | tuple) and a.ndim == 1 else a[tuple(key)]


@overload(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    rest, shape, coordinates = as_operand(indices), as_shape(shape), []
    demand((rest >= 0) & (rest < math.prod(shape)), ValueError("index is out of bounds"))
    fastest_first = -1 if order == "C" else 1
    for length in shape[::fastest_first]:
        rest, along = divmod(rest, length)
        coordinates.append(along)
    return tuple(coordinates[::fastest_first])


@overload(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    flat: Any = 0
    axes = list(zip(multi_index, as_shape(dims), modes, strict=True))
    for index, length, how in axes if order == "C" else axes[::-1]:
        index = in_range(index, length, how)
        demand((index >= 0) & (index < length), ValueError("invalid entry in coordinates array"))
        flat = flat * length + index
    return flat
