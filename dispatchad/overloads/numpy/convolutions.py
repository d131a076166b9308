"""Convolutions and correlations, with the parts that SciPy's filters are made of."""

from typing import Any

import numpy as np

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import (
    as_array,
    inexact,
    taken_along,
)
from dispatchad.primitives.arithmetic import conj
from dispatchad.primitives.correlation import sliding_dot, zero_padded
from dispatchad.primitives.filters import convolution
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.reductions import flip
from dispatchad.tracking import (
    overload,
    strong_operand,
    wrap,
)
from dispatchad.tracking.values import common_dtype


def _vectors(a: Any, v: Any) -> list[Value]:
    vectors = common_dtype([strong_operand(np.atleast_1d(as_array(x))) for x in (a, v)])
    if any(x.ndim != 1 or not x.shape[0] for x in vectors):
        raise ValueError("the inputs must be one-dimensional and not empty")
    return vectors


def _slide(signal: Value, kernel: Value, mode: Any) -> Value:
    reach = kernel.shape[0] - 1
    paddings = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}
    mode = dict(enumerate(paddings)).get(mode, mode)  # NumPy also numbers them
    if mode not in paddings:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    before, after = paddings[mode]
    if before and kernel.dtype.kind in "fc" and not np.all(np.isfinite(wrap(kernel))):
        # Padding times such a weight would give NaN where NumPy has no term at all.
        full = convolution(signal, flip(kernel), rank=1, valid=False)
        return part_along(full, -1, range(reach - before, signal.shape[0] + after))
    return sliding_dot(zero_padded(signal, before, after), kernel)


@overload(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, kernel = sorted(_vectors(a, v), key=lambda x: -x.shape[0])
    return wrap(_slide(signal, flip(kernel), mode))


@overload(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    first, second = _vectors(a, v)
    if first.shape >= second.shape:
        return wrap(_slide(first, conj(second), mode))
    return wrap(flip(_slide(conj(second), first, mode)))


def convolved(a: Any, b: Any, rank: int = 1, valid: bool = False) -> Any:
    """Over the last `rank` axes. The others broadcast."""
    return wrap(convolution(inexact(a), inexact(b), rank=rank, valid=valid))


def bordered(x: Any, widths: Any, mode: Any, fill: Any = 0) -> Any:
    """As `np.pad`, for the modes that repeat entries or a constant."""
    for axis, width in enumerate(widths):
        if not any(width):
            continue
        if mode == "constant":
            blank = [np.zeros((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in width]
            x = np.concatenate([blank[0] + fill, x, blank[1] + fill], axis)
        else:
            x = taken_along(x, axis, np.pad(np.arange(x.shape[axis]), width, mode))
    return x
