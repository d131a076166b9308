"""Functions that reach an array by its strides, or only ask about its layout."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from dispatchad.overloads.numpy.shapes import as_shape, memory_layout, viewing
from dispatchad.overloads.numpy.support import numbered
from dispatchad.tracking import TrackedArray, as_tracked_array, plain, wrap
from dispatchad.tracking.exits import map_tracked, no_rule
from dispatchad.tracking.storage import follow, numbers_of, picking


@viewing(sliding_window_view)
def windows(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    x = as_tracked_array(x)
    numbers = np.array(sliding_window_view(numbered(x.shape), plain(window_shape), axis))
    return x.view_by(picking(numbers, x.ndim), numbers.shape, writeable)


@viewing(as_strided)
def strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    x = as_tracked_array(x)
    stored = numbered(x.storage.value.shape)
    start = numbers_of(stored, x.steps)
    shape = x.shape if shape is None else as_shape(shape)
    own = [stride // start.itemsize * x.dtype.itemsize for stride in start.strides]
    hops, misfit = np.divmod(own if strides is None else as_shape(strides), x.dtype.itemsize)
    same_layout = all(
        n == 1 or a == b for n, a, b in zip(x.shape, own, memory_layout(x).strides, strict=True)
    )
    if not (same_layout and np.may_share_memory(start, stored)) or misfit.any():
        raise no_rule("as_strided on an array whose memory is not in C order")
    numbers = np.asarray(start.flat[0] + np.tensordot(hops, np.indices(shape), 1))
    if ((numbers < 0) | (numbers >= stored.size)).any():
        raise ValueError("the shape and strides reach outside the array")
    return TrackedArray(x.storage, picking(numbers, stored.ndim), shape, x.writeable and writeable)


def _overlap(function: Any, a: Any, b: Any, /, *args: Any, **kwargs: Any) -> bool:
    if type(a) is not TrackedArray or type(b) is not TrackedArray or a.storage is not b.storage:
        return False
    stored = numbered(a.storage.value.shape)
    return bool(function(*(plain(wrap(follow(stored, x.steps))) for x in (a, b))))


viewing(np.shares_memory)(functools.partial(_overlap, lambda a, b: np.isin(a, b).any()))
viewing(np.may_share_memory)(
    functools.partial(
        _overlap, lambda a, b: a.size and b.size and a.min() <= b.max() and b.min() <= a.max()
    )
)


def _about_layout(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that reads only shapes and dtypes."""
    prints = function in (np.array2string, np.array_repr, np.array_str)
    args, kwargs = map_tracked(lambda x: x.peek() if prints else x.outline(), (args, kwargs))
    return function(*args, **kwargs)


_function: Any
for _function in (
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.iscomplexobj,
    np.isrealobj,
    np.can_cast,
    np.common_type,
    np.isscalar,
    np.finfo,
    np.diag_indices_from,
    np.tril_indices_from,
    np.triu_indices_from,
):
    viewing(_function)(functools.partial(_about_layout, _function))
