"""Primitives that rearrange or repeat entries, and the sum that transposes repetition."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from dispatchad.ir import Array, DType, Shape, Value, shape_of
from dispatchad.ir.primitive import Type
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.operation import Operation, Transpose, draw, like_first, sample
from dispatchad.primitives.precision import dtype_for_sum, is_narrow

# Below this size it is quicker to fill an array than to build a broadcast view.
_SMALL = 128


def leading(shape: Shape, trailing: int) -> Shape:
    """`shape` without its last `trailing` axes."""
    return shape[: len(shape) - trailing]


def _replace_trailing(x: Value, *, old: Shape, new: Shape) -> Type:
    return leading(x.shape, len(old)) + new, x.dtype


def _reshape(x: Array, *, old: Shape, new: Shape) -> Array:
    x = np.asarray(x)
    x = x.reshape(new if x.ndim == len(old) else leading(x.shape, len(old)) + new)
    return x if x.ndim else x[()]


reshape: Operation = Operation(
    "reshape",
    _reshape,
    _replace_trailing,
    [Transpose(lambda cotangent, x, old, new: reshape(cotangent, old=new, new=old))],
    lambda: [sample(draw(4, 6), old=(4, 6), new=(3, 8)), sample(draw(1), old=(1,), new=())],
    linear=True,
)


def reshape_to(x: Value, shape: Shape) -> Value:
    old = shape_of(x)
    return x if old == shape else reshape(x, old=old, new=shape)


@functools.lru_cache(maxsize=1024)
def full_order(order: Shape, ndim: int) -> Shape:
    """The permutation of `ndim` axes that applies `order` to the last ones."""
    extra = ndim - len(order)
    return (*range(extra), *(extra + axis for axis in order))


def inverse_order(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


transpose: Operation = Operation(
    "transpose",
    lambda x, order: x.transpose(full_order(order, x.ndim)),
    lambda x, order: (tuple(x.shape[a] for a in full_order(order, len(x.shape))), x.dtype),
    [Transpose(lambda cotangent, x, order: transpose(cotangent, order=inverse_order(order)))],
    lambda: [sample(draw(2, 3, 4), order=(1, 2, 0)), sample(draw(2, 3, 4), order=(1, 0))],
    linear=True,
)


def permute(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else transpose(x, order=tuple(order))


def swap_last(x: Value) -> Value:
    return transpose(x, order=(1, 0))


def _broadcast(x: Array, *, old: Shape, new: Shape) -> Array:
    shape = leading(x.shape, len(old)) + new
    if math.prod(shape) > _SMALL:
        if x.size == 1:  # the same view, made more quickly
            return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))
        return np.broadcast_to(x, shape)
    filled = np.empty(shape, x.dtype)
    filled[...] = x
    return filled


def _pull_broadcast(cotangent: Value, x: Value, *, old: Shape, new: Shape) -> Value:
    return sum_to(cotangent, new, old)


broadcast = Operation(
    "broadcast",
    _broadcast,
    _replace_trailing,
    [Transpose(_pull_broadcast)],
    lambda: [sample(draw(3, 1), old=(3, 1), new=(3, 8)), sample(draw(1), old=(1,), new=(0,))],
    linear=True,
)


def expand(x: Value, old: Shape, new: Shape) -> Value:
    """Broadcast the trailing axes of `x` from shape `old` to shape `new`."""
    padded = (1,) * (len(new) - len(old)) + old
    if padded != old:
        x = reshape(x, old=old, new=padded)
    return x if padded == new else broadcast(x, old=padded, new=new)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return expand(x, shape_of(x), shape)


def zeros(shape: Shape, dtype: DType) -> Array:
    """Zeros that may share one element, so they must not be written to."""
    if math.prod(shape) > _SMALL:
        return np.ndarray(shape, dtype, bytes(dtype.itemsize), 0, (0,) * len(shape))
    return np.zeros(shape, dtype)[()]


@functools.lru_cache(maxsize=1024)
def without_axes(shape: Shape, axes: Shape) -> Shape:
    return tuple(n for axis, n in enumerate(shape, -len(shape)) if axis not in axes)


@functools.lru_cache(maxsize=1024)
def with_unit_axes(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape, -len(shape)))


def reduced(x: Value, *, axes: Shape) -> Type:
    return without_axes(x.shape, axes), x.dtype


def keep_axes(y: Value, shape: Shape, axes: Shape) -> Value:
    """Put unit axes back where a reduction of an array of `shape` removed them."""
    return reshape(y, old=without_axes(shape, axes), new=with_unit_axes(shape, axes))


def _pull_sum(cotangent: Value, x: Value, *, axes: Shape) -> Value:
    shape = x.shape
    if len(axes) == len(shape):
        return expand(cotangent, (), shape)
    return expand(keep_axes(cotangent, shape, axes), with_unit_axes(shape, axes), shape)


reduce_sum = Operation(
    "sum",
    lambda x, axes: np.add.reduce(x, axes, x.dtype),
    reduced,
    [Transpose(_pull_sum)],
    lambda: [sample(draw(2, 3, 4), axes=axes) for axes in [(-3, -1), (-2,), (-3, -2, -1)]],
    linear=True,
)


def accurate_sum(x: Value, axes: Shape) -> Value:
    """A sum of derivatives. NumPy adds pairwise only along the axis that is innermost in memory."""
    if not is_narrow(x.dtype) or len(x.shape) == 1:
        return reduce_sum(x, axes=axes)
    dtype = dtype_for_sum(x.dtype, math.prod(x.shape[axis] for axis in axes))
    if type(x) is np.ndarray:  # without a wide copy
        return cast(np.add.reduce(x, axes, dtype), x.dtype)
    return cast(reduce_sum(cast(x, dtype), axes=axes), x.dtype)


def sum_to(x: Value, old: Shape, new: Shape) -> Value:
    """Undo a broadcast: sum the trailing axes of `x` from shape `old` down to shape `new`."""
    padded = (1,) * (len(old) - len(new)) + new
    axes = tuple(axis for axis in range(-len(old), 0) if padded[axis] != old[axis])
    if axes:
        x, old = accurate_sum(x, axes), without_axes(old, axes)
    return x if old == new else reshape(x, old=old, new=new)


# Memory order decides whether a later reshape is a view, so a copy is real while recording.
copy = Operation(
    "copy",
    lambda x, order: np.array(x, order=order),
    like_first,
    [Transpose(lambda cotangent, x, order: cotangent)],
    lambda: [sample(draw(4, 6), order="F")],
    linear=True,
)


def raveled(value: Value) -> Value:
    return reshape_to(value, (math.prod(value.shape),))
