"""Keeping XLA from fusing. It drops an optimisation barrier before it fuses, but not a branch."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from dispatchad.ir import Instruction


def fenced(
    compute: Callable[[], Sequence[ArrayLike]], like: Sequence[jax.Array | np.generic | Instruction]
) -> list[jax.Array]:
    """`compute()`, whose results are shaped as `like`, behind a branch that is always taken."""
    blanks = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like]
    made: list[jax.Array] = lax.cond(
        lax.optimization_barrier(True),
        lambda: list(compute()),
        lambda: list(map(jnp.zeros_like, blanks)),
    )
    return made


def complete(block: jax.Array) -> jax.Array:
    """A block to write into an array, computed in full before the write begins.

    XLA on a CPU may fuse `y[1:] = sin(y[:-1])` into one pass that reads what it has just written.
    """
    is_at_risk = block.size > 1 and isinstance(block, jax.core.Tracer)
    return fenced(lambda: [block], [block])[0] if is_at_risk else block
