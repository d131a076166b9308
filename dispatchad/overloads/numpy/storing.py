"""Functions that store into chosen elements of their first argument."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.elementwise import where
from dispatchad.overloads.numpy.selecting import flattened, in_range, key_along
from dispatchad.overloads.numpy.support import as_array, as_operand, demand, gather
from dispatchad.tracking import TrackedArray, overload
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import ACTIVE, status, writable


def store_into(
    target: Any, store: Callable[..., None], destination: Any, /, *args: Any, **kwargs: Any
) -> None:
    """Run `store` for a function that writes to its first argument, which may be plain."""
    if type(destination) is TrackedArray:
        store(destination, *args, **kwargs)
    elif status((args, kwargs)) is ACTIVE:
        store(writable(destination), *args, **kwargs)
    else:
        call_on_plain(target, (destination, *args), kwargs)


def _writes(target: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(store: Callable[..., None]) -> Callable[..., None]:
        overload(target)(functools.partial(store_into, target, store))
        return store

    return register


def cycled(values: Any, count: int) -> Any:
    """`count` elements of `values`, starting again from the first as often as needed."""
    values = as_array(values)
    return gather(values, np.arange(count) % values.size)


@_writes(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = as_operand(src)
    if not np.can_cast(np.result_type(src, dst.dtype), dst.dtype, "same_kind") and (
        casting != "unsafe"
    ):
        raise TypeError(f"Cannot cast array data to {dst.dtype!r} by the rule {casting!r}")
    dst[...] = src if where is True else np.where(as_array(where), src, dst)


@_writes(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    places = np.ravel(in_range(ind, a.size, mode))
    if as_array(v).size:
        flattened(a)[places] = cycled(v, places.size)


@_writes(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    a[...] = where(as_array(mask).reshape(a.shape), cycled(values, a.size).reshape(a.shape), a)


@_writes(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask, vals = as_array(mask).reshape(arr.shape) != 0, as_array(vals)
    if not vals.size:
        demand(~mask, ValueError("Cannot insert from an empty array!"))
        return
    turn = (np.cumsum(mask).reshape(arr.shape) - 1) % vals.size
    arr[...] = where(mask, gather(vals, turn), arr)


@_writes(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr, axis = (flattened(arr), 0) if axis is None else (arr, axis)
    arr[key_along(arr.shape, as_array(indices), axis)] = values


@_writes(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    put(a, np.flatnonzero(marks), val)
