"""Slices whose position is an argument, so that a loop over an array compiles one, not one each."""

import functools

import jax
import numpy as np
from jax import lax

from dispatchad.ir import Array, Shape
from dispatchad.primitives.region import Region


def is_window(array: jax.Array, at: Region) -> bool:
    """Whether `at` is a solid block. XLA would gather a sharded array to take a moving one."""
    is_solid = all(isinstance(axis, int) or (axis and axis.step == 1) for axis in at.axes)
    return is_solid and 0 < len(at.axes) == array.ndim and array.is_fully_replicated


def _corner_and_sizes(at: Region) -> tuple[Array, Shape]:
    ranges = [range(axis, axis + 1) if isinstance(axis, int) else axis for axis in at.axes]
    return np.array([one.start for one in ranges]), tuple(map(len, ranges))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _read(array: jax.Array, corner: jax.Array, sizes: Shape, shape: Shape) -> jax.Array:
    return lax.dynamic_slice(array, list(corner), sizes).reshape(shape)


@functools.partial(jax.jit, static_argnums=3)
def _update(array: jax.Array, value: jax.Array, corner: jax.Array, sizes: Shape) -> jax.Array:
    return lax.dynamic_update_slice(array, value.reshape(sizes), list(corner))


def read(array: jax.Array, *, at: Region) -> jax.Array:
    block: jax.Array = _read(array, *_corner_and_sizes(at), at.shape)
    return block


def update(array: jax.Array, value: jax.Array, *, at: Region) -> jax.Array:
    updated: jax.Array = _update(array, value, *_corner_and_sizes(at))
    return updated
