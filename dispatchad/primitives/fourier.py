"""Fourier, cosine and sine transforms along the last axis. The Fourier ones are not scaled."""

from typing import Any

import numpy as np

from dispatchad.ir import Array, DType, Value
from dispatchad.primitives.arithmetic import complex_dtype, conj, real_dtype
from dispatchad.primitives.operation import (
    Operation,
    Transpose,
    complex_draw,
    draw,
    like_first,
    sample,
)

# The type of the cosine or sine transform that undoes each.
INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _multiplicity(n: int, dtype: DType) -> Array:
    """How many times each term of a half spectrum occurs in the whole."""
    return np.where(2 * np.arange(n // 2 + 1) % n == 0, 1, 2).astype(real_dtype(dtype))


def _pull_rfft(cotangent: Value, x: Value) -> Value:
    return irfft(conj(cotangent) / _multiplicity(x.shape[-1], x.dtype), n=x.shape[-1])


def _pull_irfft(cotangent: Value, x: Value, *, n: int) -> Value:
    return conj(rfft(cotangent)) * _multiplicity(n, x.dtype)


fft: Operation = Operation(
    "fft",
    lambda x, inverse: np.fft.ifft(x, norm="forward") if inverse else np.fft.fft(x),
    like_first,
    [Transpose(lambda cotangent, x, inverse: fft(cotangent, inverse=inverse))],
    lambda: [sample(complex_draw(2, 3), inverse=inverse) for inverse in (False, True)],
    linear=True,
)
rfft = Operation(
    "rfft",
    np.fft.rfft,
    lambda x: ((*x.shape[:-1], x.shape[-1] // 2 + 1), complex_dtype(x.dtype)),
    [Transpose(_pull_rfft)],
    lambda: [sample(draw(2, 4)), sample(draw(5))],
    linear=True,
)
irfft = Operation(
    "irfft",
    lambda x, n: np.fft.irfft(x, n, norm="forward"),
    lambda x, n: ((*x.shape[:-1], n), real_dtype(x.dtype)),
    [Transpose(_pull_irfft)],
    lambda: [sample(complex_draw(2, 3), n=n) for n in (4, 5)],
    linear=True,
)


def _trigonometric(x: Array, *, sine: bool, type: int) -> Any:
    import scipy.fft  # slow to import, and most functions never need it

    return (scipy.fft.dst if sine else scipy.fft.dct)(x, type, norm="ortho")


def _pull_trigonometric(cotangent: Value, x: Value, *, sine: bool, type: int) -> Value:
    return trigonometric(cotangent, sine=sine, type=INVERSE_TYPE[type])


# The orthogonal cosine or sine transform.
trigonometric = Operation(
    "trigonometric_transform",
    _trigonometric,
    like_first,
    [Transpose(_pull_trigonometric)],
    lambda: [sample(draw(2, 4), sine=type % 2 == 0, type=type) for type in INVERSE_TYPE],
    linear=True,
)
