"""Running a program's instructions on JAX values, be they arrays or tracers."""

import collections
import functools
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from dispatchad.backends.jax.fences import fenced
from dispatchad.backends.jax.forms import apply
from dispatchad.backends.jax.updates import Updates
from dispatchad.ir import Instruction, Value
from dispatchad.tracking.conditions import INDEX
from dispatchad.transforms.loops.instruction import at_every_depth, is_loop, last_uses, made_by

# XLA fuses by duplicating, so the time to compile a chain grows much faster than its length.
RUN = 150


def operands_in(entries: Sequence[Instruction]) -> Iterator[Value]:
    """Every operand that tracing the instructions will look up."""
    for entry in at_every_depth(entries):
        yield from entry.operands
        if is_loop(entry):
            yield from entry.primitive.outputs


def trace(
    entries: Sequence[Instruction], values: MutableMapping[int, Any], apply: Any = apply
) -> Any:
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
    return all_of(flags)


def all_of(flags: Sequence[Any]) -> Any:
    return jnp.stack(flags).all() if flags else None


def runs_of(entries: Sequence[Instruction]) -> list[Sequence[Instruction]]:
    """The instructions in runs that XLA can compile in bounded time."""
    if len(entries) <= 2 * RUN:
        return [entries]
    return [entries[start : start + RUN] for start in range(0, len(entries), RUN)]


def _trace_in_runs(loop: Any, values: MutableMapping[int, Any]) -> Any:
    last_use, stop = last_uses(loop.instructions, loop.outputs), 0
    flags = []
    for run in runs_of(loop.instructions):
        stop += len(run)
        makes = [x for x in made_by(run) if last_use.get(id(x), 0) >= stop]
        compute = functools.partial(_traced_run, run, makes, collections.ChainMap({}, values))
        holds, *made = fenced(compute, [np.True_, *makes])
        values.update(zip(map(id, makes), made, strict=True))
        flags.append(holds)
    return all_of(flags) if loop.can_fail else None


def _traced_run(run: Sequence[Instruction], makes: list[Instruction], values: Any) -> list[Any]:
    holds = trace(run, values)
    return [jnp.asarray(True if holds is None else holds), *_arrays(values, makes)]


def _arrays(values: MutableMapping[int, Any], operands: Sequence[Value]) -> list[Any]:
    return [jnp.asarray(values.get(id(x), x)) for x in operands]


def _scan(loop: Any, operands: list[Any], values: MutableMapping[int, Any]) -> Any:
    size, updates = len(loop.state), Updates(loop)
    is_short = len(runs_of(loop.instructions)) == 1

    def step(carried: Any, _: None) -> tuple[Any, Any]:
        counter, held, state = carried
        own = dict(zip(map(id, loop.parameters), state + operands[size:], strict=True))
        inner = collections.ChainMap(own | {id(loop.counter): counter}, values)
        updates.begin()
        if is_short:
            holds = trace(loop.instructions, inner, updates.apply)
        else:
            holds = _trace_in_runs(loop, inner)
        carried = (
            counter + 1,
            holds if holds is None else held & holds,
            _arrays(inner, loop.updated),
        )
        return carried, (_arrays(inner, loop.emitted), list(updates.terms.values()))

    start = (INDEX.type(0), jnp.asarray(True) if loop.can_fail else None, operands[:size])
    (_, held, state), (stacks, terms) = lax.scan(step, start, length=loop.count)
    updates.add_terms(state, terms)
    values.update(zip(map(id, loop.results), state + stacks, strict=True))
    return held
