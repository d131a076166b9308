"""A loop as a `lax.scan`, or if it stops, as a `lax.while_loop` or a `lax.cond`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dispatchad.backends.jax.fences import fenced
from dispatchad.backends.jax.tracing import (
    Flag,
    Traced,
    Uploads,
    all_of,
    runs_of,
    trace,
    trace_compound,
)
from dispatchad.backends.jax.updates import Updates
from dispatchad.ir import INDEX, Graph
from dispatchad.ir.graph import split
from dispatchad.ir.loop import RUNNING, Loop
from dispatchad.ir.walks import looked_up

_Carried = tuple[jax.Array, Flag, list[jax.Array]]  # the counter, the flag and the state
_Emitted = tuple[list[jax.Array], list[list[jax.Array]]]  # the stacks' items, and deferred terms
_Step = Callable[[_Carried, None], tuple[_Carried, _Emitted]]
_Stacked = tuple[_Carried, list[jax.Array]]


@trace_compound.register
def _(loop: Loop, operands: list[jax.Array], uploads: Uploads) -> Traced:
    size, updates = loop.size, Updates(loop)
    is_short = len(runs_of(loop.body)) == 1

    def step(carried: _Carried, _: None) -> tuple[_Carried, _Emitted]:
        counter, held, state = carried
        inputs = [counter, *state, *operands[size:]]
        updates.begin()
        if is_short:
            outputs, holds = trace(loop.body, inputs, uploads, updates.apply)
        else:
            outputs, holds = _trace_in_runs(loop.body, inputs, uploads)
        carried = (
            counter + 1,
            None if held is None or holds is None else held & holds,
            outputs[:size],
        )
        return carried, (outputs[size:], list(updates.terms.values()))

    # A NumPy scalar, which `scan` makes an array of.
    start: tuple[Any, Flag, list[jax.Array]] = (
        INDEX.type(0),
        jnp.asarray(True) if loop.can_fail else None,
        operands[:size],
    )
    if loop.stops:
        (_, held, state), stacks = (_branch if loop.count == 1 else _while)(loop, step, start)
    else:
        (_, held, state), (stacks, terms) = lax.scan(step, start, length=loop.count)
        updates.add_terms(state, terms)
    return state + stacks, held


def _empty_stacks(loop: Loop) -> list[jax.Array]:
    return [jnp.zeros(*kind) for kind in loop.types()[1][loop.size :]]


def _branch(loop: Loop, step: _Step, start: _Carried) -> _Stacked:
    def taken(carried: _Carried) -> _Stacked:
        carried, (items, _) = step(carried, None)
        return carried, [x[None] for x in items]

    def skipped(carried: _Carried) -> _Stacked:
        return carried, _empty_stacks(loop)

    made: _Stacked = lax.cond(start[2][RUNNING], taken, skipped, start)
    return made


def _while(loop: Loop, step: _Step, start: _Carried) -> _Stacked:
    def goes_on(now: _Stacked) -> jax.Array:
        counter, held, state = now[0]
        is_running = state[RUNNING] & (counter < loop.count)
        return is_running if held is None else is_running & held

    def advanced(now: _Stacked) -> _Stacked:
        carried, (items, _) = step(now[0], None)
        pairs = zip(now[1], items, strict=True)
        return carried, [lax.dynamic_update_index_in_dim(x, y, now[0][0], 0) for x, y in pairs]

    return lax.while_loop(goes_on, advanced, (start, _empty_stacks(loop)))


def _trace_in_runs(graph: Graph, inputs: Sequence[jax.Array], uploads: Uploads) -> Traced:
    """Each run is behind a fence of its own, so that XLA does not fuse one with the next."""
    values, flags = dict(zip(graph.inputs, inputs, strict=True)), []
    for part in split(graph, runs_of(graph)):
        run = functools.partial(_flag_first, part.graph, looked_up(values, part.reads), uploads)
        holds, *made = fenced(run)
        values.update(zip(part.makes, made, strict=True))
        flags.append(holds)
    held = all_of(flags) if graph.can_fail else None
    return [jnp.asarray(uploads.get(id(y), y)) for y in looked_up(values, graph.outputs)], held


def _flag_first(graph: Graph, inputs: Sequence[jax.Array], uploads: Uploads) -> list[jax.Array]:
    made, holds = trace(graph, inputs, uploads)
    return [jnp.asarray(True if holds is None else holds), *made]
