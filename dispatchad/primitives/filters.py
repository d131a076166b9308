"""Convolution over trailing axes, and the recurrence of an all-pole filter."""

import string
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dispatchad.ir import Array, Value
from dispatchad.ir.primitive import Type
from dispatchad.primitives.elementwise import broadcast_shapes
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import leading
from dispatchad.primitives.operation import Operation, Pushforward, Transpose, draw, sample


def flipped(x: Value, rank: int) -> Value:
    for axis in range(-rank, 0):
        x = part_along(x, axis, range(x.shape[axis] - 1, -1, -1))
    return x


def _convolved_type(a: Value, b: Value, *, rank: int, valid: bool) -> Type:
    stack = broadcast_shapes(leading(a.shape, rank), leading(b.shape, rank))
    pairs = zip(a.shape[-rank:], b.shape[-rank:], strict=True)
    lengths = [n - k + 1 if valid else n + k - 1 for n, k in pairs]
    return (*stack, *lengths), np.result_type(a.dtype, b.dtype)


def _convolve_one(a: Array, b: Array, mode: Any) -> Any:
    """Each entry is as accurate as its own sum, though a Fourier transform may give most."""
    if a.ndim == 1 and min(len(a), len(b)) < 256:
        return np.convolve(a, b, mode)
    from scipy import signal  # slow to import, and most functions never need it

    # A transform would spread one NaN over the whole result.
    is_finite = np.isfinite(a).all() and np.isfinite(b).all()
    if not is_finite or signal.choose_conv_method(a, b, mode) == "direct":
        return signal.convolve(a, b, mode, "direct")
    y = signal.fftconvolve(a, b, mode)
    # Its rounding errors are in proportion to the largest entry, and would swamp these.
    faint = ~(np.abs(y) >= np.finfo(y.dtype).eps ** 0.4 * np.abs(y).max())
    if mode == "full":
        a, b = (a, b) if a.size >= b.size else (b, a)
        a = np.pad(a, [(k - 1, k - 1) for k in b.shape])
    windows, weights = sliding_window_view(a, b.shape), np.flip(b).copy()
    if np.count_nonzero(faint) * (5000 + b.size) > y.size * b.size:  # too many to visit one by one
        axes = string.ascii_lowercase[: b.ndim]
        return np.einsum(f"...{axes},{axes}", windows, weights)
    for place in zip(*np.nonzero(faint), strict=True):
        y[place] = np.sum(windows[place] * weights)
    return y


def _convolve(a: Array, b: Array, *, rank: int, valid: bool) -> Array:
    result = np.empty(*_convolved_type(a, b, rank=rank, valid=valid))
    stack = leading(result.shape, rank)
    a, b = (np.broadcast_to(x, stack + x.shape[-rank:]) for x in (a, b))
    for i in np.ndindex(stack):
        result[i] = _convolve_one(a[i], b[i], "valid" if valid else "full")
    return result


def _pull_first(cotangent: Value, a: Value, b: Value, *, rank: int, valid: bool) -> Value:
    return convolution(cotangent, flipped(b, rank), rank=rank, valid=not valid)


def _pull_second(cotangent: Value, a: Value, b: Value, *, rank: int, valid: bool) -> Value:
    larger, smaller = (flipped(a, rank), cotangent) if valid else (cotangent, flipped(a, rank))
    return convolution(larger, smaller, rank=rank, valid=True)


# Over the last `rank` axes. If `valid`, only where `b` lies wholly within `a`.
convolution = Operation(
    "convolution",
    _convolve,
    _convolved_type,
    [Transpose(_pull_first), Transpose(_pull_second)],
    lambda: [
        sample(draw(2, 5), draw(3), rank=1, valid=False),
        sample(draw(4, 3), draw(2, 2), rank=2, valid=True),
    ],
    broadcasts=True,
)


def _recur(a: Array, x: Array) -> Any:
    from scipy import signal

    dtype = np.result_type(a, x)
    return signal.lfilter(np.ones(1, dtype), a, x).astype(dtype, copy=False)


def _push_coefficients(tangent: Value, y: Value, a: Value, x: Value) -> Value:
    forcing = convolution(y, tangent, rank=1, valid=False)
    return -recurrence(a, part_along(forcing, -1, range(y.shape[-1])))


# The `y` along the last axis whose convolution with the vector `a` begins with `x`.
recurrence: Operation = Operation(
    "recurrence",
    _recur,
    lambda a, x: (x.shape, np.result_type(a.dtype, x.dtype)),
    [
        Pushforward(_push_coefficients),
        Transpose(lambda cotangent, a, x: flipped(recurrence(a, flipped(cotangent, 1)), 1)),
    ],
    lambda: [sample(np.array([1.2, -0.5, 0.3]), draw(2, 5))],
)
