"""Functions that build an array from parts of others."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatchad.primitives import indexing
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import reshape_to
from dispatchad.tape import Value
from dispatchad.tracking import overload, plain, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.values import common_dtype


def _pieces(arrays: Iterable[Any], dtype: Any, casting: Any) -> list[Value]:
    pieces = [strong_operand(a) for a in arrays]
    if dtype is None:
        return common_dtype(pieces)
    for piece in pieces:
        if not np.can_cast(piece.dtype, dtype, casting):
            raise TypeError(f"Cannot cast {piece.dtype!r} to {dtype!r} by the rule {casting!r}")
    return [cast(piece, np.dtype(dtype)) for piece in pieces]


@overload(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = _pieces(arrays, dtype, casting)
    if axis is None:
        pieces, axis = [reshape_to(piece, (math.prod(piece.shape),)) for piece in pieces], 0
    if not pieces[0].shape:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, pieces[0].ndim) - pieces[0].ndim
    return deliver(wrap(indexing.concatenate(pieces, axis)), out)


@overload(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = _pieces(arrays, dtype, casting)
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError("all input arrays must have the same shape")
    ndim = pieces[0].ndim + 1
    return deliver(wrap(indexing.stack(pieces, normalize_axis_index(axis, ndim) - ndim)), out)


@overload(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    value = strong_operand(a)
    if axis is None:
        return np.reshape(
            roll(wrap(reshape_to(value, (math.prod(value.shape),))), shift, 0), value.shape
        )
    axes = normalize_axis_tuple(axis, value.ndim, allow_duplicate=True)
    for count, positive in np.broadcast(plain(shift), axes):
        length, along = value.shape[positive], int(positive) - value.ndim
        cut = length - int(count) % (length or 1)
        parts = [indexing.part_along(value, along, r) for r in (range(cut, length), range(cut))]
        value = indexing.concatenate(parts, along)
    return wrap(value)
