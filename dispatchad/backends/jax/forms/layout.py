"""Shapes, reductions and orderings."""

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax.forms.table import Form, real_only
from dispatchad.primitives.layout import full_order, leading


def _join(*pieces: jax.Array, axis: int, parts: tuple[int | range, ...]) -> jax.Array:
    return (jnp.concatenate if isinstance(parts[0], range) else jnp.stack)(pieces, axis)


def _searchsorted(table: jax.Array, x: jax.Array, side: str) -> jax.Array:
    dtype = np.result_type(table.dtype, x.dtype)
    return jnp.searchsorted(table.astype(dtype), x.astype(dtype), side)


FORMS: dict[str, Form] = {
    "reshape": lambda x, old, new: x.reshape(leading(x.shape, len(old)) + new),
    "transpose": lambda x, order: x.transpose(full_order(order, x.ndim)),
    "broadcast": lambda x, old, new: jnp.broadcast_to(x, leading(x.shape, len(old)) + new),
    "copy": lambda x, order: x,
    "join": _join,
    "sum": lambda x, axes: jnp.sum(x, axes, x.dtype),
    "max": real_only(lambda x, axes: jnp.max(x, axes)),
    "min": real_only(lambda x, axes: jnp.min(x, axes)),
    "prod": lambda x: jnp.prod(x, -1, x.dtype),
    "argmax": real_only(lambda x: jnp.argmax(x, -1)),
    "argmin": real_only(lambda x: jnp.argmin(x, -1)),
    "cumsum": lambda x: jnp.cumsum(x, -1, x.dtype),
    "cumprod": lambda x: jnp.cumprod(x, -1, x.dtype),
    # NumPy's other kinds leave the order of ties open.
    "argsort": real_only(lambda x, kind: jnp.argsort(x, -1, stable=True)),
    "searchsorted": real_only(_searchsorted),
}
