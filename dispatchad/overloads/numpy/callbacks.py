"""NumPy functions that call back a function of the user's."""

import functools
from typing import Any

import numpy as np

from dispatchad.overloads.numpy import creation
from dispatchad.private_names import python_implementation
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import item
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.rewriting.stores import store_item
from dispatchad.tracking import overload, replaces


@overload(np.apply_along_axis)
@replaces(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    moved = np.moveaxis(creation.asanyarray(arr), axis, -1)
    axis, others = axis % moved.ndim, moved.shape[:-1]
    if 0 in others:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    function = see(func1d)
    results = [creation.array(function(moved[at], *args, **kwargs)) for at in np.ndindex(others)]
    first = results[0]
    fitted = [x if x.shape == first.shape else np.broadcast_to(x, first.shape) for x in results]
    stacked = creation.array(fitted, first.dtype).reshape(others + first.shape)
    return np.moveaxis(stacked, range(len(others), stacked.ndim), range(axis, axis + first.ndim))


@overload(np.apply_over_axes)
@replaces(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    return rewritten(python_implementation(np.apply_over_axes))(func, creation.asarray(a), axes)


@overload(np.piecewise)
@replaces(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x = creation.asanyarray(x)
    is_single = np.ndim(condlist) == 0 or (np.ndim(condlist[0]) == 0 and x.ndim > 0)
    masks = [creation.asarray(mask, bool) for mask in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~functools.reduce(np.logical_or, masks))
    if len(funclist) != len(masks):
        raise ValueError(
            f"with {len(masks)} condition(s), either {len(masks)} or {len(masks) + 1} "
            "functions are expected"
        )
    y = see(np.zeros_like)(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            store_item(y, mask, piece)
        elif (selected := item(x, mask)).size:
            store_item(y, mask, see(piece)(selected, *args, **kwargs))
    return y


@replaces(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return np.fromfunction(see(function), shape, dtype=dtype, **kwargs)
