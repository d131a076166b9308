"""The sliding dot product behind `np.convolve` and `np.correlate`."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dispatchad.ir import Array, Value
from dispatchad.ir.primitive import Type
from dispatchad.primitives.elementwise import broadcast_shapes
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import zeros
from dispatchad.primitives.operation import Operation, Transpose, complex_draw, draw, sample
from dispatchad.primitives.reductions import flip


def zero_padded(x: Value, before: int, after: int) -> Value:
    if not before and not after:
        return x
    first, last = (zeros((*x.shape[:-1], count), x.dtype) for count in (before, after))
    return concatenate([first, x, last], -1)


def _sliding_dot(signal: Array, kernel: Array) -> Any:
    if signal.ndim == 1 == kernel.ndim:
        return np.correlate(signal, kernel.conj())
    length, reach = signal.shape[-1], kernel.shape[-1] - 1
    if kernel.ndim == 1 and signal.size and 2 * reach <= length:
        # All rows as one line, of which the windows that straddle two rows are dropped.
        line = np.correlate(signal.ravel(), kernel.conj(), "full")[reach:]
        return line.reshape(signal.shape)[..., : length - reach].copy()
    return np.einsum("...ij,...j->...i", sliding_window_view(signal, kernel.shape[-1], -1), kernel)


def _infer(signal: Value, kernel: Value) -> Type:
    stack = broadcast_shapes(signal.shape[:-1], kernel.shape[:-1])
    length = signal.shape[-1] - kernel.shape[-1] + 1
    return (*stack, length), np.result_type(signal.dtype, kernel.dtype)


def _pull_signal(cotangent: Value, signal: Value, kernel: Value) -> Value:
    # Padding the longer of the two makes fewer products with zeros.
    short, long = sorted((cotangent, kernel), key=lambda x: int(x.shape[-1]))
    reach = short.shape[-1] - 1
    return sliding_dot(zero_padded(long, reach, reach), flip(short))


# Along the last axis, at each offset where the kernel lies wholly within the signal.
sliding_dot: Operation = Operation(
    "sliding_dot",
    _sliding_dot,
    _infer,
    [
        Transpose(_pull_signal),
        Transpose(lambda cotangent, signal, _: sliding_dot(signal, cotangent)),
    ],
    lambda: [
        sample(draw(7), draw(3)),
        sample(draw(2, 1, 5), draw(2, 4)),
        sample(complex_draw(4), complex_draw(2)),
    ],
    broadcasts=True,
)
