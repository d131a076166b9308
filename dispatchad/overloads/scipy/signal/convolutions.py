"""Convolutions and correlations in any number of dimensions."""

from typing import Any

import numpy as np
from scipy import fft, signal

from dispatchad.overloads.numpy.convolutions import bordered, convolved
from dispatchad.overloads.numpy.creation import asarray
from dispatchad.overloads.numpy.fallback import overload_while_finite
from dispatchad.tracking import overload


def _window(x: Any, starts: Any, shape: Any) -> Any:
    return x[(..., *[slice(start, start + n) for start, n in zip(starts, shape, strict=True)])]


def _by_transform(a: Any, b: Any, rank: int, valid: bool = False) -> Any:
    """As `convolved`, but by Fourier transforms, in which one NaN spoils every entry."""
    pairs, axes = list(zip(a.shape[-rank:], b.shape[-rank:], strict=True)), tuple(range(-rank, 0))
    is_real = "c" not in (a.dtype.kind, b.dtype.kind)
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    shape = [fft.next_fast_len(n + k - 1, is_real) for n, k in pairs]
    full = back(there(a, shape, axes) * there(b, shape, axes), shape, axes)
    if valid:
        return _window(full, [k - 1 for _, k in pairs], [n - k + 1 for n, k in pairs]).copy()
    return _window(full, [0] * rank, [n + k - 1 for n, k in pairs]).copy()


def _convolve(a: Any, b: Any, mode: str, rank: int, convolved: Any = convolved) -> Any:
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


@overload_while_finite(signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, b = asarray(in1), asarray(in2)
    if a.ndim != b.ndim:
        raise ValueError("volume and kernel should have the same dimensionality")
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if method == "auto" and a.ndim:
        method = signal.choose_conv_method(*(np.zeros(x.shape, x.dtype) for x in (a, b)), mode)
    if method == "fft" and a.ndim and np.result_type(a, b).kind in "fc":
        return fftconvolve(a, b, mode)
    return _convolve(a, b, mode, a.ndim) if a.ndim else a * b


def _reversed(x: Any) -> Any:
    return np.conj(asarray(x))[(slice(None, None, -1),) * np.ndim(x)]


@overload_while_finite(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, _reversed(asarray(in2)), mode, method)


@overload_while_finite(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = asarray(in1), asarray(in2)
    if a.ndim != b.ndim or not a.ndim:
        return convolve(a, b, mode)
    chosen = range(a.ndim) if axes is None else np.atleast_1d(axes).tolist()
    # Along an axis of length 1 the operands broadcast, whatever the mode.
    axes = [axis for axis in chosen if 1 not in (a.shape[axis], b.shape[axis])]
    last = list(range(-len(axes), 0))
    if axes:
        y = _convolve(
            np.moveaxis(a, axes, last), np.moveaxis(b, axes, last), mode, len(axes), _by_transform
        )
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
    a, b = asarray(in1), asarray(in2)
    y = _convolve2d(a, _reversed(b), mode, boundary, fillvalue, 0)
    # SciPy swaps the two if the second is larger, and then conjugates the wrong one.
    return y.conj() if mode == "valid" and a.size < b.size else y
