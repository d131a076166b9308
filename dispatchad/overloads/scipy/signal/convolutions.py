"""Convolutions and correlations in any number of dimensions."""

from typing import Any

import numpy as np
from scipy import signal

from dispatchad.overloads.numpy.convolutions import bordered, convolved
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.tracking import overload


def _window(x: Any, starts: Any, shape: Any) -> Any:
    return x[(..., *[slice(start, start + n) for start, n in zip(starts, shape, strict=True)])]


def _convolve(a: Any, b: Any, mode: str, rank: int) -> Any:
    lengths, others = a.shape[-rank:], b.shape[-rank:]
    if mode == "valid":
        if all(np.greater_equal(lengths, others)):
            return convolved(a, b, rank, valid=True)
        if all(np.less_equal(lengths, others)):
            return convolved(b, a, rank, valid=True)
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    if mode not in ("same", "full"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    full = convolved(a, b, rank)
    return full if mode == "full" else _window(full, [(k - 1) // 2 for k in others], lengths)


@overload(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = asarray(in1), asarray(in2)
    if a.ndim != b.ndim:
        raise ValueError("volume and kernel should have the same dimensionality")
    return _convolve(a, b, mode, a.ndim) if a.ndim else a * b


def _reversed(x: Any) -> Any:
    return np.conj(asarray(x))[(slice(None, None, -1),) * np.ndim(x)]


@overload(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, _reversed(asarray(in2)), mode)


@overload(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = asarray(in1), asarray(in2)
    if a.ndim != b.ndim or not a.ndim:
        return convolve(a, b, mode)
    chosen = range(a.ndim) if axes is None else np.atleast_1d(axes).tolist()
    # Along an axis of length 1 the operands broadcast, whatever the mode.
    axes = [axis for axis in chosen if 1 not in (a.shape[axis], b.shape[axis])]
    last = list(range(-len(axes), 0))
    if axes:
        y = _convolve(np.moveaxis(a, axes, last), np.moveaxis(b, axes, last), mode, len(axes))
        y = np.moveaxis(y, last, axes)
    else:
        y = a * b
    return _window(y, np.subtract(y.shape, a.shape) // 2, a.shape) if mode == "same" else y


def _convolve2d(a: Any, b: Any, mode: str, boundary: str, fill: Any, shift: int) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("convolve2d inputs must both be 2-D arrays")
    if mode not in ("same", "full"):
        return _convolve(a, b, mode, 2)
    modes = {"fill": "constant", "pad": "constant", "symm": "symmetric", "circular": "wrap"}
    extended = bordered(a, [(k - 1, k - 1) for k in b.shape], modes.get(boundary, boundary), fill)
    full = convolved(extended, b, 2, valid=True)
    return full if mode == "full" else _window(full, [(k - shift) // 2 for k in b.shape], a.shape)


@overload(signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _convolve2d(asarray(in1), asarray(in2), mode, boundary, fillvalue, 1)


@overload(signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return _convolve2d(asarray(in1), _reversed(asarray(in2)), mode, boundary, fillvalue, 0)
