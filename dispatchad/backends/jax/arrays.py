"""Making and reshaping device arrays, in full precision whatever JAX's configuration."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax.sites import site_of


def beside(array: Any, other: Any) -> Any:
    """`array`, where the device array `other` is."""
    site = site_of([other])
    with site.working():
        return site.put(array)


def zeros_beside(other: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    site = site_of([other])
    with site.working():
        return jnp.broadcast_to(site.put(np.zeros((), dtype)), shape)


def conformed(array: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if array.shape == shape and array.dtype == dtype:
        return array
    with jax.enable_x64(True):
        return array.reshape(shape).astype(dtype)


def joined(arrays: Sequence[Any]) -> Any:
    """One vector of all their entries, in the dtype that NumPy would give it."""
    dtype = np.result_type(*[getattr(one, "dtype", type(one)) for one in arrays])
    with jax.enable_x64(True):
        return jnp.concatenate([jnp.asarray(one, dtype).ravel() for one in arrays])


def is_tracer(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer)
