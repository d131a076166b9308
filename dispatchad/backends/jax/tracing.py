"""Evaluating a graph on JAX values, be they arrays or tracers."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp

from dispatchad.backends.jax.forms import apply
from dispatchad.ir import Compound, Graph, Instruction, Operand, result
from dispatchad.ir.walks import with_results

# XLA fuses by duplicating, so the time to compile a chain grows much faster than its length.
RUN = 150

# Whether every guard held, or None if nothing could fail.
Flag: TypeAlias = jax.Array | None
Traced: TypeAlias = tuple[list[jax.Array], Flag]
Applier: TypeAlias = Callable[[Instruction, list[jax.Array]], tuple[jax.Array, Flag]]
# What stands for each large constant, by the `id` of its NumPy array.
Uploads: TypeAlias = Mapping[int, jax.Array]


@functools.singledispatch
def trace_compound(primitive: Compound, operands: list[jax.Array], uploads: Uploads) -> Traced:
    raise NotImplementedError(f"{primitive} has no form in JAX")


def trace(
    graph: Graph, inputs: Sequence[jax.Array], uploads: Uploads, apply: Applier = apply
) -> Traced:
    flags: list[Flag] = []

    def arrays(values: Sequence[object]) -> list[jax.Array]:
        return [jnp.asarray(uploads.get(id(x), x)) for x in values]

    def traced(entry: Instruction, operands: list[Operand]) -> object:
        if entry.primitive is result:
            return result(*operands, **entry.params)
        value, flag = (
            trace_compound(entry.primitive, arrays(operands), uploads)
            if isinstance(entry.primitive, Compound)
            else apply(entry, arrays(operands))
        )
        flags.append(flag)
        return value

    outputs = graph.evaluate(inputs, traced)
    holds = all_of(flags)
    return arrays(outputs), holds


def all_of(flags: Sequence[Flag]) -> Flag:
    found = [flag for flag in flags if flag is not None]
    return jnp.stack(found).all() if found else None


def operands_in(graph: Graph) -> Iterator[Operand]:
    """Every operand that tracing the graph will look up."""
    for entry in graph.instructions:
        yield from entry.operands
        for inner in entry.primitive.graphs:
            yield from operands_in(inner)
    yield from graph.outputs


def runs_of(graph: Graph) -> list[Sequence[Instruction]]:
    """The instructions in runs that XLA can compile in bounded time."""
    groups = with_results(graph.instructions)
    if len(groups) <= 2 * RUN:
        return [graph.instructions]
    return [list(itertools.chain(*groups[at : at + RUN])) for at in range(0, len(groups), RUN)]
