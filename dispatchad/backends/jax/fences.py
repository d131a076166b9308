"""Keeping XLA from fusing. It drops an optimisation barrier before it fuses, but not a branch."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def fenced(compute: Callable[[], Sequence[Any]], like: Sequence[Any], always: Any) -> list[Any]:
    """`compute()`, whose results are shaped as `like`. `always` is true, unbeknown to XLA."""
    blanks = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like]
    made: list[Any] = lax.cond(
        always, lambda: list(compute()), lambda: list(map(jnp.zeros_like, blanks))
    )
    return made
