"""Extremes, products and running totals. The plain sum is in `layout`."""

from collections.abc import Callable

import numpy as np

from dispatchad.ir import Array, Shape, Value
from dispatchad.primitives.arithmetic import cast, divide, scale
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import keep_axes, reduce_sum, reduced, without_axes, zeros
from dispatchad.primitives.operation import (
    Operation,
    Pushforward,
    Sample,
    Transpose,
    draw,
    like_first,
    sample,
)
from dispatchad.primitives.precision import dtype_for_sum
from dispatchad.primitives.ufuncs import equal


def _last_axis_samples() -> list[Sample]:
    return [sample(draw(4, 5)), sample(draw(1)), sample(np.array([2.0, 0.0, -1.5, 0.0, 0.5]))]


def flip(x: Value) -> Value:
    """`x` with its last axis reversed."""
    return part_along(x, -1, range(x.shape[-1] - 1, -1, -1))


def shift(x: Value, count: int, fill: int) -> Value:
    """`x` moved `count` places along its last axis, with `fill` entering at the start."""
    padding = zeros((*x.shape[:-1], count), x.dtype)
    kept = part_along(x, -1, range(x.shape[-1] - count))
    return concatenate([padding + fill if fill else padding, kept], -1)


def _push_extreme(tangent: Value, y: Value, x: Value, *, axes: Shape) -> Value:
    reached = cast(equal(x, keep_axes(y, x.shape, axes)), x.dtype)
    return scale(
        reduce_sum(scale(tangent, reached), axes=axes), divide(1, reduce_sum(reached, axes=axes))
    )


def _extreme(name: str, ufunc: np.ufunc) -> Operation:
    return Operation(
        name,
        lambda x, axes: ufunc.reduce(x, axes),
        reduced,
        [Pushforward(_push_extreme)],
        lambda: [sample(draw(2, 3, 4), axes=axes) for axes in [(-3, -1), (-2,), (-3, -2, -1)]],
    )


def _position(name: str, find: Callable[[Array, int], Array]) -> Operation:
    return Operation(
        name,
        lambda x: find(x, -1),
        lambda x: (x.shape[:-1], np.dtype(np.intp)),
        [None],
        lambda: [sample(draw(4, 5)), sample(draw(3))],
    )


reduce_max, reduce_min = _extreme("max", np.maximum), _extreme("min", np.minimum)
argmax, argmin = _position("argmax", np.argmax), _position("argmin", np.argmin)

# The rest work along the last axis.
cumsum: Operation = Operation(
    "cumsum",
    lambda x: np.add.accumulate(x, -1, x.dtype),
    like_first,
    [Transpose(lambda cotangent, x: flip(accurate_cumsum(flip(cotangent))))],
    _last_axis_samples,
    linear=True,
)


def accurate_cumsum(x: Value) -> Value:
    return cast(cumsum(cast(x, dtype_for_sum(x.dtype, x.shape[-1]))), x.dtype)


def _push_cumprod(tangent: Value, y: Value, x: Value) -> Value:
    """The product rule over windows that double in length: no division, so zeros are safe."""
    width = 1
    while width < x.shape[-1]:
        earlier = shift(x, width, 1)
        tangent = scale(tangent, earlier) + scale(shift(tangent, width, 0), x)
        x, width = x * earlier, 2 * width
    return tangent


def products_of_others(x: Value) -> Value:
    """For each entry, the product of the others along the last axis. It does not divide."""
    return cumprod(shift(x, 1, 1)) * flip(cumprod(shift(flip(x), 1, 1)))


def _push_prod(tangent: Value, y: Value, x: Value) -> Value:
    if x.shape[-1]:
        tangent = scale(tangent, products_of_others(x))
    return reduce_sum(tangent, axes=(-1,))


cumprod = Operation(
    "cumprod",
    lambda x: np.multiply.accumulate(x, -1, x.dtype),
    like_first,
    [Pushforward(_push_cumprod)],
    _last_axis_samples,
)
reduce_prod = Operation(
    "prod",
    lambda x: np.multiply.reduce(x, -1, x.dtype),
    lambda x: (without_axes(x.shape, (-1,)), x.dtype),
    [Pushforward(_push_prod)],
    _last_axis_samples,
)
