"""The derivative of a loop, in either mode, as another loop.

Each rule sweeps one copy of the body, with the sweep that it is given.
"""

from collections.abc import Callable, Sequence
from typing import Any

from dispatchad.ir import Instruction, Shape, Tape, Value
from dispatchad.primitives.layout import permute, zeros
from dispatchad.transforms.loops.instruction import (
    Loop,
    add_results,
    inline,
    is_active,
    item_of,
    looked_up,
    repeat,
    result,
)
from dispatchad.transforms.loops.pruning import behind, failing, restricted
from dispatchad.transforms.loops.saving import worth_saving
from dispatchad.transforms.optimise.simplify import SimplifyingTape, live

# `sweep(tape, seeds, ends)` gives the tangent or cotangent of each of `ends`.
Sweep = Callable[[Tape, dict[Instruction, Value], Sequence[Value]], list[Value]]


def _copy_of(loop: Loop) -> Loop:
    """The same loop on a tape of its own, to which a sweep may append."""
    tape = SimplifyingTape()
    values = {
        x: tape.add_input(x.shape, x.dtype, x.active) for x in (loop.counter, *loop.parameters)
    }
    inline(tape, loop.instructions, values)
    state, invariants, updated, emitted = (
        looked_up(values, part)
        for part in (loop.state, loop.invariants, loop.updated, loop.emitted)
    )
    instructions = list(tape.instructions)
    counter = values[loop.counter]
    return Loop(
        loop.count, counter, state, invariants, instructions, updated, emitted, loop.results
    )


def _seed_for(tape: Tape, x: Value, batch: Shape) -> Instruction:
    return tape.add_input(batch + x.shape, x.dtype, False)


def _or_zeros(seed: Value, like: Instruction) -> Value:
    return zeros(like.shape, like.dtype) if seed is None else seed


def _new_guards(loop: Loop) -> list[Instruction]:
    """Those that a sweep has added, as a user's rule may. The loop itself checks its own."""
    return failing(loop.counter.tape.instructions[len(loop.instructions) :])


def _computed(
    body: Tape, values: dict[Instruction, Any], outputs: list[Value], guards: list[Instruction]
) -> list[Value]:
    """Record on `body` what leads from `values` to the outputs and guards."""
    source = next(iter(values)).tape
    needed = behind(outputs, guards, stops=values)
    inline(body, restricted(source.instructions, needed - values.keys()), values)
    return looked_up(values, outputs)


def pushed(
    entry: Instruction, given: Sequence[Value], batch: Shape, forward: Sweep
) -> dict[Instruction, Value]:
    """The tangents of a loop's results, given those of its operands, or None for each."""
    loop = _copy_of(entry.primitive)
    tape, size = loop.counter.tape, len(loop.state)
    operands = dict(zip(loop.parameters, entry.operands, strict=True))
    tangents = dict(zip(loop.parameters, given, strict=True))
    state = [x for x in loop.state if x.active]
    invariants = [x for x in loop.invariants if tangents[x] is not None]
    seeds = {x: _seed_for(tape, x, batch) for x in state + invariants}
    finals = [i for i in range(size) if loop.state[i].active]
    stacks = [i for i in range(size, len(loop.outputs)) if is_active(loop.outputs[i])]
    ends = forward(tape, dict(seeds), [loop.outputs[i] for i in finals + stacks])
    carried, guards = loop.state + [seeds[x] for x in state], _new_guards(loop)

    def step(body: Tape, counter: Value, now: list[Value]) -> tuple[list[Value], list[Value]]:
        values = operands | {seeds[x]: tangents[x] for x in invariants}
        values |= dict(zip(carried, now, strict=True)) | {loop.counter: counter}
        outputs = _computed(body, values, loop.updated + ends, guards)
        return outputs[: len(now)], outputs[len(now) :]

    initial = [*entry.operands[:size], *[_or_zeros(tangents[x], seeds[x]) for x in state]]
    results = repeat(entry.tape, loop.count, initial, step)
    found = results[size : len(initial)] + [_batch_first(x, batch) for x in results[len(initial) :]]
    return {loop.results[i]: tangent for i, tangent in zip(finals + stacks, found, strict=True)}


def _batch_first(stack: Instruction, batch: Shape) -> Value:
    return permute(stack, [*range(1, len(batch) + 1), 0, *range(len(batch) + 1, stack.ndim)])


def pulled(
    entry: Instruction, cotangents: dict[Instruction, Value], batch: Shape, reverse: Sweep
) -> list[tuple[Instruction, Value]]:
    """Each active operand of a loop with its cotangent, given those of some results."""
    reached = behind(cotangents, stops={x for x in entry.operands if type(x) is Instruction})
    is_pulled = [x.active and x in reached for x in entry.primitive.parameters]
    loop = entry.primitive = _copy_of(entry.primitive)
    tape, size = loop.counter.tape, len(loop.state)
    # The reverse loop's state: the cotangent of this one's, then a total for each invariant.
    carried = {i: _seed_for(tape, x, batch) for i, x in enumerate(loop.parameters) if is_pulled[i]}
    stacks = {
        _seed_for(tape, y, batch): (y, cotangents[one])
        for y, one in zip(loop.emitted, loop.results[size:], strict=True)
        if one in cotangents
    }
    seeded = [((loop.updated + loop.invariants)[i], seed) for i, seed in carried.items()]
    seeded += [(y, seed) for seed, (y, _) in stacks.items()]
    ends = reverse(tape, _summed(seeded), [loop.parameters[i] for i in carried])
    guards = _new_guards(loop)
    saved = _save(entry, ends, guards)

    def step(body: Tape, counter: Value, now: list[Value]) -> tuple[list[Value], list[Value]]:
        index = loop.count - 1 - counter
        values = dict(zip(loop.invariants, entry.operands[size:], strict=True))
        values |= dict(zip(carried.values(), now, strict=True)) | {loop.counter: index}
        values |= {seed: item_of(stack, index, len(y.shape)) for seed, (y, stack) in stacks.items()}
        values |= {x: item_of(stack, index, x.ndim) for x, stack in saved.items()}
        return _computed(body, values, ends, guards), []

    initial = [
        _or_zeros(cotangents.get(loop.results[i]) if i < size else None, seed)
        for i, seed in carried.items()
    ]
    results = repeat(entry.tape, loop.count, initial, step)
    pairs = zip([entry.operands[i] for i in carried], results, strict=True)
    return [(x, cotangent) for x, cotangent in pairs if is_active(x)]


def _summed(seeded: list[tuple[Value, Value]]) -> dict[Instruction, Value]:
    seeds: dict[Instruction, Value] = {}
    for y, seed in seeded:
        if is_active(y):
            seeds[y] = seeds[y] + seed if y in seeds else seed
    return seeds


def _save(
    entry: Instruction, ends: list[Value], guards: list[Instruction]
) -> dict[Instruction, Instruction]:
    """Make the loop emit what its reverse needs. Returns the stack of each such value."""
    loop = entry.primitive
    tape = loop.counter.tape
    # The sweep has made inner loops save values too, which may be saved here in turn.
    own = set(loop.instructions)
    forward = [
        x for x in tape.instructions if x in own or (x.primitive is result and x.operands[0] in own)
    ]
    saved = worth_saving(forward, loop.state, ends, guards)
    loop.emitted += [x for x in saved if not any(x is y for y in loop.emitted)]
    loop.instructions = live(forward, loop.outputs)
    add_results(entry)
    stacks = dict(zip(map(id, loop.emitted), loop.results[len(loop.state) :], strict=True))
    return {x: stacks[id(x)] for x in saved}
