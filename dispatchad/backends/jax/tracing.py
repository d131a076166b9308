"""Running a program's instructions on JAX values, be they arrays or tracers."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp

from dispatchad.backends.jax.forms import apply
from dispatchad.tape import Instruction, Value


def operands_in(entries: Sequence[Instruction]) -> Iterator[Value]:
    """Every operand that tracing the instructions will look up."""
    for entry in entries:
        yield from entry.operands


def trace(entries: Sequence[Instruction], values: dict[int, Any]) -> Any:
    """Add each result to `values`, which is keyed by `id` and may also hold constants.

    Returns whether every guard held, or None if nothing can fail.
    """
    flags = []
    for entry in entries:
        operands = [jnp.asarray(values.get(id(x), x)) for x in entry.operands]
        values[id(entry)], flag = apply(entry, operands)
        flags += [] if flag is None else [flag]
    return jnp.stack(flags).all() if flags else None
