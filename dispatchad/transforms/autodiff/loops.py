"""The derivative of a loop, in either mode, as another loop.

Each rule sweeps one copy of the body, and makes the new loop's body from what the sweep recorded.
"""

from collections.abc import Sequence
from typing import Any

from dispatchad.ir import INDEX, Instruction, Shape, Tape, Value, result
from dispatchad.ir.graph import extracted
from dispatchad.ir.loop import STEPS, Loop, record_loop
from dispatchad.ir.walks import Environment, failing, looked_up
from dispatchad.primitives import ufuncs
from dispatchad.primitives.layout import permute, zeros
from dispatchad.primitives.precision import dtype_for_sum
from dispatchad.transforms.autodiff.forward_mode import forward, push_compound
from dispatchad.transforms.autodiff.merging import Replacements, merged
from dispatchad.transforms.autodiff.reverse_mode import Reverse, pull_compound, reverse
from dispatchad.transforms.autodiff.spectra import FurtherOrder
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep
from dispatchad.transforms.loops.saving import worth_saving
from dispatchad.transforms.loops.stacks import item_of
from dispatchad.transforms.optimise.simplify import SimplifyingTape


class _OpenBody:
    """A loop's body on a tape of its own, to which a sweep may append."""

    def __init__(self, loop: Loop, entry: Instruction, batch: Shape) -> None:
        self.tape, self._batch = SimplifyingTape(), batch
        self.tape.states[FurtherOrder] = entry.tape.states.of(FurtherOrder)
        active = loop.active_values([entry.tape.varies(x) for x in entry.operands])
        self.inputs = [self.tape.add_input(x.shape, x.dtype, x in active) for x in loop.body.inputs]
        self.counter, *self.parameters = self.inputs
        self.state, self.invariants = self.parameters[: loop.size], self.parameters[loop.size :]
        self.outputs = loop.body.evaluate(self.inputs, self.tape.apply)
        self.own = set(self.tape.instructions)

    def seed_for(self, x: Value, terms: int = 1) -> Instruction:
        """With `terms`, a total that so many iterations add to."""
        return self.tape.add_input(self._batch + x.shape, dtype_for_sum(x.dtype, terms), False)

    def new_guards(self) -> list[Instruction]:
        """Those that a sweep has added, as a user's rule may. The loop itself checks its own."""
        return failing(x for x in self.tape.instructions if x not in self.own)

    def forward_part(self) -> list[Instruction]:
        """The body itself. A sweep may have given its inner loops further results."""
        return [
            x
            for x in self.tape.instructions
            if x in self.own or (x.primitive is result and x.operands[0] in self.own)
        ]

    def applied(self, tape: Tape, values: Environment, outputs: Sequence[Value]) -> list[Value]:
        """Record what leads from the keys of `values` to the outputs, on those values."""
        part = extracted(values, self.tape.instructions, outputs, self.new_guards())
        return part.graph.evaluate(values.values(), tape.apply)


def _or_zeros(seed: Value | None, like: Instruction) -> Value:
    return zeros(like.shape, like.dtype) if seed is None else seed


@push_compound.register
def _(loop: Loop, entry: Instruction, given: Sequence[Value | None], sweep: Sweep) -> ByResult:
    body, size = _OpenBody(loop, entry, sweep.batch), loop.size
    operands = dict(zip(body.invariants, entry.operands[size:], strict=True))
    tangents = dict(zip(body.parameters, given, strict=True))
    state = [x for x in body.state if x.active]
    invariants = [x for x in body.invariants if tangents[x] is not None]
    seeds = {x: body.seed_for(x) for x in state + invariants}
    finals = [i for i, x in enumerate(body.state) if x.active]
    stacks = [i for i, y in enumerate(body.outputs) if i >= size and body.tape.varies(y)]
    wanted = [body.outputs[i] for i in finals + stacks]
    replacements = entry.tape.states.get(Replacements)
    replacements = replacements if replacements is not None and replacements.is_open else None
    body.tape.states[Replacements] = Replacements(
        replacements is not None and replacements.keeps_guards
    )
    ends = forward(body.tape, dict(seeds), wanted, sweep.batch, False, sweep.scale)
    carried = body.state + [seeds[x] for x in state]
    also_emitted = [] if replacements is None else body.outputs[size:]
    graph = merged(body.tape, body.own, body.outputs[:size] + ends + also_emitted)
    outer = operands | {seeds[x]: tangents[x] for x in invariants}

    def iteration(inner: Tape, counter: Value, now: Sequence[Value]) -> list[Value]:
        values = {x: inner.imported(y) for x, y in outer.items() if y is not None}
        values |= dict(zip(carried, now, strict=True)) | {body.counter: counter}
        return graph.evaluate(looked_up(values, body.tape.inputs), inner.apply)

    initial = [*entry.operands[:size], *[_or_zeros(tangents[x], seeds[x]) for x in state]]
    results = record_loop(entry.tape, loop.count, initial, iteration, loop.stops)
    stop = len(initial) + len(stacks)
    if replacements is not None:
        replacements[entry] = results[:size] + results[stop:]
    emitted = [_batch_first(x, sweep.batch) for x in results[len(initial) : stop]]
    return dict(zip(finals + stacks, [*results[size : len(initial)], *emitted], strict=True))


def _batch_first(stack: Instruction, batch: Shape) -> Value:
    return permute(stack, [*range(1, len(batch) + 1), 0, *range(len(batch) + 1, stack.ndim)])


@pull_compound.register
def _(loop: Loop, entry: Instruction, cotangents: ByResult, sweep: Reverse) -> dict[int, Value]:
    body, size = _OpenBody(loop, entry, sweep.batch), loop.size
    reached = loop.restricted(frozenset(cotangents), with_guards=False).operands
    # The reverse loop's state: the cotangent of this one's, then a total for each invariant.
    carried = {
        i: body.seed_for(body.parameters[i], loop.count if i >= size else 1)
        for i in reached
        if body.parameters[i].active
    }
    stacks = {i: body.seed_for(body.outputs[i]) for i in sorted(cotangents) if i >= size}
    seeded = [((body.outputs[:size] + body.invariants)[i], seed) for i, seed in carried.items()]
    seeds = _summed(body.tape, seeded + [(body.outputs[i], seed) for i, seed in stacks.items()])
    wanted = [body.parameters[i] for i in carried]
    ends = reverse(body.tape, seeds, wanted, sweep.batch, False, sweep.scale)
    saved, results = _saved(loop, entry, body, ends)
    steps: Any = results[STEPS] if loop.stops else INDEX.type(loop.count)
    rows = saved | {seed: cotangents[i] for i, seed in stacks.items()}

    def iteration(inner: Tape, counter: Value, now: Sequence[Value]) -> list[Value]:
        index = inner.imported(steps) - 1 - counter if loop.count > 1 else counter
        values = dict(zip(body.invariants, map(inner.imported, entry.operands[size:]), strict=True))
        values |= dict(zip(carried.values(), now[len(header) :], strict=True))
        values[body.counter] = index
        for x, stack in rows.items():
            ndim = x.ndim - (0 if x in saved else len(sweep.batch))
            values[x] = item_of(inner.imported(stack), index, ndim)
        following = [ufuncs.greater(index, 0), counter + 1] if loop.stops else []
        return following + body.applied(inner, values, ends)

    header: list[Any] = [ufuncs.greater(steps, 0), INDEX.type(0)] if loop.stops else []
    starts = {i: cotangents.get(i) if i < size else sweep.total_so_far(entry, i) for i in carried}
    initial = header + [_or_zeros(starts[i], x) for i, x in carried.items()]
    totals = record_loop(entry.tape, loop.count, initial, iteration, loop.stops)
    return dict(zip(carried, totals[len(header) :], strict=True))


def _summed(tape: Tape, seeded: list[tuple[Value, Instruction]]) -> dict[Instruction, Value]:
    seeds: dict[Instruction, Value] = {}
    for y, seed in seeded:
        if tape.varies(y):
            seeds[y] = seeds[y] + seed if y in seeds else seed
    return seeds


def _saved(
    loop: Loop, entry: Instruction, body: _OpenBody, ends: list[Value]
) -> tuple[dict[Instruction, Value], list[Instruction]]:
    """Have the loop also emit what `ends` need. Returns the stack of each, and all its results."""
    own = body.forward_part()
    saved = worth_saving(body.tape.instructions, own, body.state, ends, body.new_guards())
    places = {id(y): i for i, y in enumerate(body.outputs) if i >= loop.size}
    further = [x for x in saved if id(x) not in places]
    places |= {id(x): i for i, x in enumerate(further, len(body.outputs))}
    wider = extracted(body.inputs, own, body.outputs + further).graph
    results = entry.tape.widen(entry, Loop(loop.count, wider, loop.size, loop.stops))
    return {x: results[places[id(x)]] for x in saved}, results
