"""Fourier and trigonometric transforms, convolutions and filters."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dispatchad.backends.jax.forms.table import Form, Unchecked
from dispatchad.ir import Array, Shape
from dispatchad.primitives.arithmetic import complex_dtype
from dispatchad.primitives.layout import leading

# A kernel of up to this many entries is applied as a sum of shifted copies, which XLA fuses.
_MOST_UNROLLED = 32
# If the kernel and the result both have more entries, SciPy's Fourier method is the one to use.
_MOST_DIRECT = 2048


def _fft(x: jax.Array, inverse: bool) -> jax.Array:
    return jnp.fft.fft(x.conj()).conj() if inverse else jnp.fft.fft(x)


def _irfft(x: jax.Array, n: int) -> jax.Array:
    # NumPy ignores the imaginary parts of the terms that are their own conjugates.
    own_conjugate = 2 * np.arange(x.shape[-1]) % n == 0
    return jnp.fft.irfft(jnp.where(own_conjugate, x.real.astype(x.dtype), x), n) * n


def _trigonometric(x: jax.Array, sine: bool, type: int) -> jax.Array:
    """Each is a sum of x[j] times the cosine or sine of π(k + a)(j + b) / m: a padded FFT."""
    if x.dtype.kind == "c":
        return lax.complex(_trigonometric(x.real, sine, type), _trigonometric(x.imag, sine, type))
    n, whole = x.shape[-1], float(sine)
    m = n if type > 1 else n + 1 if sine else n - 1
    a, b = (0.5 if type > 2 else whole), (0.5 if type % 2 == 0 else whole)
    j, dtype = np.arange(n), complex_dtype(x.dtype)

    def weights(offset: float, angles: Array) -> Array:
        sizes = np.where((j + offset) % m == 0, math.sqrt(0.5), 1) * (2 / m) ** 0.25
        return np.asarray(sizes * np.exp(-1j * np.pi * angles / m), dtype)

    spectrum = jnp.fft.fft(x.astype(dtype) * weights(b, a * j), 2 * m)[..., :n]
    total = spectrum * weights(a, b * (j + a))
    return -total.imag if sine else total.real


def _shifted_sum(signal: jax.Array, kernel: jax.Array, shape: Shape, valid: bool) -> jax.Array:
    total = jnp.zeros(shape, signal.dtype)
    for place in np.ndindex(kernel.shape):
        room = [(i, k - 1 - i, 0) for i, k in zip(place, kernel.shape, strict=True)]
        widths = [(-right, -left, 0) for left, right, _ in room] if valid else room
        total += lax.pad(signal * kernel[place], signal.dtype.type(0), widths)
    return total


def _looped_sum(signal: jax.Array, kernel: jax.Array, shape: Shape) -> jax.Array:
    def add(total: jax.Array, step: tuple[list[jax.Array], jax.Array]) -> tuple[jax.Array, None]:
        place, weight = step
        part = lax.dynamic_slice(total, place, signal.shape) + weight * signal
        return lax.dynamic_update_slice(total, part, place), None

    places = [axis.ravel() for axis in np.indices(kernel.shape, np.int32)]
    return lax.scan(add, jnp.zeros(shape, signal.dtype), (places, kernel.ravel()))[0]


def _windowed(signal: jax.Array, kernel: jax.Array, valid: bool) -> jax.Array:
    padding = [(0, 0) if valid else (k - 1, k - 1) for k in kernel.shape]
    operands = signal[None, None], jnp.flip(kernel)[None, None]
    strides = (1,) * kernel.ndim
    return lax.conv_general_dilated(*operands, strides, padding, precision="highest")[0, 0]


@functools.partial(jax.jit, static_argnames=("shape", "valid"))
def _convolve_one(signal: jax.Array, kernel: jax.Array, shape: Shape, valid: bool) -> jax.Array:
    if not valid and kernel.size > signal.size:
        signal, kernel = kernel, signal
    if kernel.size <= _MOST_UNROLLED:
        return _shifted_sum(signal, kernel, shape, valid)
    if valid:
        return _windowed(signal, kernel, valid)
    # Padding times an infinite weight would give NaN where NumPy has no term at all.
    result: jax.Array = lax.cond(
        jnp.isfinite(kernel).all(),
        lambda: _windowed(signal, kernel, valid),
        lambda: _looped_sum(signal, kernel, shape),
    )
    return result


def _convolution(a: jax.Array, b: jax.Array, rank: int, valid: bool) -> jax.Array | None:
    dtype = np.result_type(a.dtype, b.dtype)
    own = a.shape[-rank:], b.shape[-rank:]
    shape = tuple(n - k + 1 if valid else n + k - 1 for n, k in zip(*own, strict=True))
    if dtype.kind not in "fc" or rank > 3 or min(map(math.prod, (*own, shape))) > _MOST_DIRECT:
        return None
    stack = np.broadcast_shapes(leading(a.shape, rank), leading(b.shape, rank))
    convolve: Unchecked = functools.partial(_convolve_one, shape=shape, valid=valid)
    if not stack:
        return convolve(a.astype(dtype), b.astype(dtype))
    axes = [0 if x.ndim > rank else None for x in (a, b)]
    rows = [
        x if axis is None else jnp.broadcast_to(x, stack + last).reshape(-1, *last)
        for x, last, axis in zip((a, b), own, axes, strict=True)
    ]
    convolve = jax.vmap(convolve, axes)
    return convolve(*(x.astype(dtype) for x in rows)).reshape(stack + shape)


@jax.jit
def _recurrence(a: jax.Array, x: jax.Array) -> jax.Array:
    dtype = np.result_type(a.dtype, x.dtype)
    a, x = a.astype(dtype), x.astype(dtype)
    feedback = a[1:] / a[0]

    def step(earlier: jax.Array, forcing: jax.Array) -> tuple[jax.Array, jax.Array]:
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
