"""Evaluating an instruction with NumPy, from within a JAX computation."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.ir import Array, DType, Instruction, Operand


def _evaluate(entry: Instruction, arrays: list[Array]) -> tuple[Array, np.bool_]:
    # A Python number must stay one, to promote weakly.
    operands: tuple[Operand, ...] = entry.operands
    values = [
        given if type(given) in (int, float, complex) else array[()]
        for given, array in zip(operands, arrays, strict=True)
    ]
    try:
        with np.errstate(all="ignore"):
            result = entry.primitive.evaluate(*values, **entry.params)
    except Exception:  # the function is then run again, and raises it to the user
        blank = np.nan if entry.dtype.kind in "fc" else 0
        return np.full(entry.shape, blank, entry.dtype), np.False_
    return np.asarray(result, entry.dtype), np.True_


def host_callback(entry: Instruction, operands: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The result, and whether NumPy gave it without raising."""
    if not any(isinstance(x, jax.core.Tracer) or not x.is_fully_addressable for x in operands):
        result, succeeded = _evaluate(entry, [np.array(x) for x in jax.device_get(operands)])
        return jax.device_put(result), jax.device_put(succeeded)
    given = [(x.shape, x.dtype) for x in operands]

    def call(*raw: jax.Array) -> tuple[Array, np.bool_]:
        pairs = zip(raw, given, strict=True)
        arrays = [np.array(x).view(dtype).reshape(shape) for x, (shape, dtype) in pairs]
        result, succeeded = _evaluate(entry, arrays)
        return np.ravel(result).view(np.uint8), succeeded

    # Bytes cross the boundary: XLA's threads do not see `enable_x64`, and would round to float32.
    size = math.prod(entry.shape) * entry.dtype.itemsize
    types = (jax.ShapeDtypeStruct((size,), np.uint8), jax.ShapeDtypeStruct((), bool))
    raw, succeeded = jax.pure_callback(
        call, types, *map(_bytes, operands), vmap_method="sequential"
    )
    return _from_bytes(raw, entry.dtype).reshape(entry.shape), succeeded


def _bytes(x: jax.Array) -> jax.Array:
    parts = jnp.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x
    return parts.ravel().view(np.uint8)


def _from_bytes(raw: jax.Array, dtype: DType) -> jax.Array:
    if dtype.kind != "c":
        return raw.view(dtype)
    # JAX's own view multiplies by 1j, which turns an infinite part into NaN.
    parts = raw.view(np.finfo(dtype).dtype)
    return jax.lax.complex(parts[::2], parts[1::2])
