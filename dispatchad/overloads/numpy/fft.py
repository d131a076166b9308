"""Discrete Fourier transforms."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import as_array, inexact
from dispatchad.primitives import fourier
from dispatchad.primitives.arithmetic import cast, complex_dtype, conj
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import inverse_order, permute, zeros
from dispatchad.tracking import overload, plain, wrap
from dispatchad.tracking.calls import deliver

# A transform of the last axis, given its length `n` or None, and the `norm`.
Transform = Callable[[Value, Any, Any], Value]


def resized(x: Value, n: int) -> Value:
    """`x`, cut or padded along its last axis."""
    length = x.shape[-1]
    if n > length:
        return concatenate([x, zeros((*x.shape[:-1], n - length), x.dtype)], -1)
    return x if n == length else part_along(x, -1, range(n))


def points(n: Any, default: int) -> int:
    count = default if n is None else operator.index(n)
    if count < 1:
        raise ValueError(f"Invalid number of FFT data points ({count}) specified.")
    return count


def normalisation(n: int, norm: Any, inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return float(n**-0.5 if norm == "ortho" else 1 / n if (norm == "forward") != inverse else 1)


def _scaled(y: Value, n: int, norm: Any, inverse: bool) -> Value:
    factor = normalisation(n, norm, inverse)
    return y if factor == 1 else y * factor


def _as_complex(x: Value) -> Value:
    return cast(x, complex_dtype(x.dtype))


def _complex_to_complex(x: Value, n: Any, norm: Any, *, inverse: bool) -> Value:
    n = points(n, x.shape[-1])
    return _scaled(fourier.fft(resized(_as_complex(x), n), inverse=inverse), n, norm, inverse)


def _real_to_half(x: Value, n: Any, norm: Any, *, inverse: bool) -> Value:
    if x.dtype.kind == "c":
        raise TypeError("the input of a real transform must be real")
    n = points(n, x.shape[-1])
    half = fourier.rfft(resized(x, n))
    return _scaled(conj(half) if inverse else half, n, norm, inverse)


def _half_to_real(x: Value, n: Any, norm: Any, *, inverse: bool) -> Value:
    n = points(n, 2 * (x.shape[-1] - 1))
    half = resized(_as_complex(x), n // 2 + 1)
    return _scaled(fourier.irfft(half if inverse else conj(half), n=n), n, norm, inverse)


TRANSFORMS: dict[str, Transform] = {
    "fft": functools.partial(_complex_to_complex, inverse=False),
    "ifft": functools.partial(_complex_to_complex, inverse=True),
    "rfft": functools.partial(_real_to_half, inverse=False),
    "ihfft": functools.partial(_real_to_half, inverse=True),
    "hfft": functools.partial(_half_to_real, inverse=False),
    "irfft": functools.partial(_half_to_real, inverse=True),
}


def along_axis(transform: Transform, x: Value, n: Any, axis: int, norm: Any) -> Value:
    order = list(range(x.ndim))
    order.append(order.pop(normalize_axis_index(axis, x.ndim)))
    return permute(transform(permute(x, order), n, norm), inverse_order(order))


def lengths_and_axes(x: Value, s: Any, axes: Any) -> list[tuple[Any, int]]:
    s, axes = (None if v is None else np.atleast_1d(plain(v)).tolist() for v in (s, axes))
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    pairs = zip(s or [None] * len(axes), axes, strict=True)
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in pairs]


def transform_one(
    name: str, /, a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
) -> Any:
    return deliver(wrap(along_axis(TRANSFORMS[name], inexact(a), n, axis, norm)), out)


def transform_many(
    name: str,
    usual: Any,
    /,
    a: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    out: Any = None,
) -> Any:
    """The transform `name` along the last of the axes, and a complex one along the others."""
    x = inexact(a)
    *others, last = lengths_and_axes(x, s, usual if axes is ... else axes)
    steps = [(name, last)] + [("ifft" if name[0] == "i" else "fft", at) for at in others[::-1]]
    for step, (n, axis) in steps[::-1] if name in ("irfft", "hfft") else steps:
        x = along_axis(TRANSFORMS[step], x, n, axis, norm)
    return deliver(wrap(x), out)


for _name in TRANSFORMS:
    overload(getattr(np.fft, _name))(functools.partial(transform_one, _name))
    for _suffix, _axes in {"2": (-2, -1), "n": None}.items():
        if hasattr(np.fft, _name + _suffix):
            _target = getattr(np.fft, _name + _suffix)
            overload(_target)(functools.partial(transform_many, _name, _axes))


def _shift(direction: int, /, x: Any, axes: Any = None) -> Any:
    x = as_array(x)
    axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


overload(np.fft.fftshift)(functools.partial(_shift, 1))
overload(np.fft.ifftshift)(functools.partial(_shift, -1))


def _frequencies(function: Any, /, n: Any, d: Any = 1.0, device: Any = None) -> Any:
    n = operator.index(n)
    return np.rint(function(n) * n) * (1.0 / (n * d))


for _function in (np.fft.fftfreq, np.fft.rfftfreq):
    overload(_function)(functools.partial(_frequencies, _function))
