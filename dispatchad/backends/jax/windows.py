"""Slices whose position is an argument, so that a loop over an array compiles one, not one each."""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax

from dispatchad.ir import Shape
from dispatchad.primitives.region import Region


def is_window(array: Any, at: Region) -> bool:
    """Whether `at` is a solid block. XLA would gather a sharded array to take a moving one."""
    is_solid = all(isinstance(axis, int) or (axis and axis.step == 1) for axis in at.axes)
    return is_solid and 0 < len(at.axes) == array.ndim and array.is_fully_replicated


def _corner_and_sizes(at: Region) -> tuple[Any, Shape]:
    ranges = [range(axis, axis + 1) if isinstance(axis, int) else axis for axis in at.axes]
    return np.array([one.start for one in ranges]), tuple(map(len, ranges))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _read(array: Any, corner: Any, sizes: Shape, shape: Shape) -> Any:
    return lax.dynamic_slice(array, list(corner), sizes).reshape(shape)


@functools.partial(jax.jit, static_argnums=3)
def _update(array: Any, value: Any, corner: Any, sizes: Shape) -> Any:
    return lax.dynamic_update_slice(array, value.reshape(sizes), list(corner))


def read(array: Any, *, at: Region) -> Any:
    return _read(array, *_corner_and_sizes(at), at.shape)


def update(array: Any, value: Any, *, at: Region) -> Any:
    return _update(array, value, *_corner_and_sizes(at))
