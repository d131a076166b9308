"""Fourier and trigonometric transforms, convolutions and filters."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dispatchad.backends.jax.forms.table import Form
from dispatchad.primitives.layout import leading

# A kernel of up to this many entries is applied as a sum of shifted copies, which XLA fuses.
_MOST_UNROLLED = 32
# If the kernel and the result both have more entries, SciPy's Fourier method is the one to use.
_MOST_DIRECT = 2048


def _fft(x: Any, inverse: bool) -> Any:
    return jnp.fft.fft(x.conj()).conj() if inverse else jnp.fft.fft(x)


def _irfft(x: Any, n: int) -> Any:
    # NumPy ignores the imaginary parts of the terms that are their own conjugates.
    own_conjugate = 2 * np.arange(x.shape[-1]) % n == 0
    return jnp.fft.irfft(jnp.where(own_conjugate, x.real.astype(x.dtype), x), n) * n


def _trigonometric(x: Any, sine: bool, type: int) -> Any:
    """Each is a sum of x[j] times the cosine or sine of π(k + a)(j + b) / m: a padded FFT."""
    if x.dtype.kind == "c":
        return lax.complex(_trigonometric(x.real, sine, type), _trigonometric(x.imag, sine, type))
    n, whole = x.shape[-1], float(sine)
    m = n if type > 1 else n + 1 if sine else n - 1
    a, b = (0.5 if type > 2 else whole), (0.5 if type % 2 == 0 else whole)
    j, dtype = np.arange(n), np.result_type(x.dtype, np.complex64)

    def weights(offset: float, angles: Any) -> Any:
        sizes = np.where((j + offset) % m == 0, math.sqrt(0.5), 1) * (2 / m) ** 0.25
        return (sizes * np.exp(-1j * np.pi * angles / m)).astype(dtype)

    spectrum = jnp.fft.fft(x.astype(dtype) * weights(b, a * j), 2 * m)[..., :n]
    total = spectrum * weights(a, b * (j + a))
    return -total.imag if sine else total.real


def _shifted_sum(signal: Any, kernel: Any, shape: tuple[int, ...], valid: bool) -> Any:
    total = jnp.zeros(shape, signal.dtype)
    for place in np.ndindex(kernel.shape):
        room = [(i, k - 1 - i, 0) for i, k in zip(place, kernel.shape, strict=True)]
        widths = [(-right, -left, 0) for left, right, _ in room] if valid else room
        total += lax.pad(signal * kernel[place], signal.dtype.type(0), widths)
    return total


def _looped_sum(signal: Any, kernel: Any, shape: tuple[int, ...]) -> Any:
    def add(total: Any, step: Any) -> tuple[Any, None]:
        place, weight = step
        part = lax.dynamic_slice(total, place, signal.shape) + weight * signal
        return lax.dynamic_update_slice(total, part, place), None

    places = [axis.ravel() for axis in np.indices(kernel.shape, np.int32)]
    return lax.scan(add, jnp.zeros(shape, signal.dtype), (places, kernel.ravel()))[0]


def _windowed(signal: Any, kernel: Any, valid: bool) -> Any:
    padding = [(0, 0) if valid else (k - 1, k - 1) for k in kernel.shape]
    operands = signal[None, None], jnp.flip(kernel)[None, None]
    strides = (1,) * kernel.ndim
    return lax.conv_general_dilated(*operands, strides, padding, precision="highest")[0, 0]


@functools.partial(jax.jit, static_argnames=("shape", "valid"))
def _convolve_one(signal: Any, kernel: Any, shape: tuple[int, ...], valid: bool) -> Any:
    if not valid and kernel.size > signal.size:
        signal, kernel = kernel, signal
    if kernel.size <= _MOST_UNROLLED:
        return _shifted_sum(signal, kernel, shape, valid)
    if valid:
        return _windowed(signal, kernel, valid)
    # Padding times an infinite weight would give NaN where NumPy has no term at all.
    return lax.cond(
        jnp.isfinite(kernel).all(),
        lambda: _windowed(signal, kernel, valid),
        lambda: _looped_sum(signal, kernel, shape),
    )


def _convolution(a: Any, b: Any, rank: int, valid: bool) -> Any:
    dtype = np.result_type(a.dtype, b.dtype)
    own = a.shape[-rank:], b.shape[-rank:]
    shape = tuple(n - k + 1 if valid else n + k - 1 for n, k in zip(*own, strict=True))
    if dtype.kind not in "fc" or rank > 3 or min(map(math.prod, (*own, shape))) > _MOST_DIRECT:
        return NotImplemented
    stack = np.broadcast_shapes(leading(a.shape, rank), leading(b.shape, rank))
    convolve: Any = functools.partial(_convolve_one, shape=shape, valid=valid)
    if not stack:
        return convolve(a.astype(dtype), b.astype(dtype))
    axes = [0 if x.ndim > rank else None for x in (a, b)]
    rows = [
        x if axis is None else jnp.broadcast_to(x, stack + last).reshape(-1, *last)
        for x, last, axis in zip((a, b), own, axes, strict=True)
    ]
    return jax.vmap(convolve, axes)(*(x.astype(dtype) for x in rows)).reshape(stack + shape)


@jax.jit
def _recurrence(a: Any, x: Any) -> Any:
    dtype = np.result_type(a.dtype, x.dtype)
    a, x = a.astype(dtype), x.astype(dtype)
    feedback = a[1:] / a[0]

    def step(earlier: Any, forcing: Any) -> tuple[Any, Any]:
        y = forcing - (earlier * feedback).sum(-1)
        return jnp.concatenate([y[..., None], earlier], -1)[..., :-1], y

    start = jnp.zeros((*x.shape[:-1], feedback.size), dtype)
    _, outputs = lax.scan(step, start, jnp.moveaxis(x / a[0], -1, 0))
    return jnp.moveaxis(outputs, 0, -1)


FORMS: dict[str, Form] = {
    "fft": _fft,
    "rfft": jnp.fft.rfft,
    "irfft": _irfft,
    "trigonometric_transform": _trigonometric,
    "convolution": _convolution,
    "sliding_dot": lambda signal, kernel: _convolution(signal, kernel[..., ::-1], 1, valid=True),
    "recurrence": _recurrence,
}
