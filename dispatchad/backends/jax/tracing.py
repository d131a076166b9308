"""Running a program's instructions on JAX values, be they arrays or tracers."""

import collections
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from dispatchad.backends.jax.forms import apply
from dispatchad.tape import Instruction, Value
from dispatchad.transforms.loops.instruction import INDEX, at_every_depth, is_loop


def operands_in(entries: Sequence[Instruction]) -> Iterator[Value]:
    """Every operand that tracing the instructions will look up."""
    for entry in at_every_depth(entries):
        yield from entry.operands
        if is_loop(entry):
            yield from entry.primitive.outputs


def trace(entries: Sequence[Instruction], values: MutableMapping[int, Any]) -> Any:
    """Add each result to `values`, which is keyed by `id` and may also hold constants.

    Returns whether every guard held, or None if nothing can fail.
    """
    flags = []
    for entry in entries:
        operands = _arrays(values, entry.operands)
        if is_loop(entry):
            flag = _scan(entry.primitive, operands, values)
        else:
            values[id(entry)], flag = apply(entry, operands)
        flags += [] if flag is None else [flag]
    return jnp.stack(flags).all() if flags else None


def _arrays(values: MutableMapping[int, Any], operands: Sequence[Value]) -> list[Any]:
    return [jnp.asarray(values.get(id(x), x)) for x in operands]


def _scan(loop: Any, operands: list[Any], values: MutableMapping[int, Any]) -> Any:
    size = len(loop.state)

    def step(carried: Any, _: None) -> tuple[Any, list[Any]]:
        counter, held, state = carried
        own = dict(zip(map(id, loop.parameters), state + operands[size:], strict=True))
        inner = collections.ChainMap(own | {id(loop.counter): counter}, values)
        holds = trace(loop.instructions, inner)
        held = None if holds is None else held & holds
        return (counter + 1, held, _arrays(inner, loop.updated)), _arrays(inner, loop.emitted)

    start = (INDEX.type(0), jnp.asarray(True) if loop.can_fail else None, operands[:size])
    (_, held, state), stacks = lax.scan(step, start, length=loop.count)
    values.update(zip(map(id, loop.results), state + stacks, strict=True))
    return held
