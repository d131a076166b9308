"""Removing what no output needs, from loops as well: their unused state, stacks and operands."""

import dataclasses
from collections.abc import Container, Iterable, Sequence

from dispatchad.ir import Instruction, Value
from dispatchad.transforms.loops.instruction import at_every_depth, is_loop, result


def behind(
    outputs: Iterable[Value], guards: Sequence[Instruction] = (), stops: Container[Instruction] = ()
) -> set[Instruction]:
    """All that the outputs and guards are computed from, at any depth, but not beyond `stops`.

    A loop among the guards stands for all that can fail within it.
    """
    found: set[Instruction] = set()
    checks = failing(at_every_depth(guards))
    # Where the values at a loop's boundary come from.
    sources = {x: ys for loop in filter(is_loop, checks) for x, ys in _boundary(loop).items()}
    pending = [*outputs, *checks]
    while pending:
        x = pending.pop()
        if type(x) is not Instruction or x in found:
            continue
        found.add(x)
        if x in stops or is_loop(x):
            continue
        if x.primitive is result and x not in sources:
            sources.update(_boundary(x.operands[0]))
        pending += sources.get(x, x.operands)
    return found


def _boundary(entry: Instruction) -> dict[Instruction, tuple[Value, ...]]:
    loop = entry.primitive
    sources: dict[Instruction, tuple[Value, ...]] = {
        x: (operand,) for x, operand in zip(loop.parameters, entry.operands, strict=True)
    }
    for x, y in zip(loop.state, loop.updated, strict=True):
        sources[x] += (y,)
    for one, y in zip(loop.results, loop.state + loop.emitted, strict=True):
        sources[one] = (entry, y)
    return sources


def failing(instructions: Iterable[Instruction]) -> list[Instruction]:
    return [entry for entry in instructions if entry.primitive.can_fail]


def restricted(instructions: Sequence[Instruction], needed: set[Instruction]) -> list[Instruction]:
    """The needed instructions, to be run and not swept: only its loop now names each result."""
    return [
        _cut_down(entry, needed) if is_loop(entry) else entry
        for entry in instructions
        if entry in needed and entry.primitive is not result
    ]


def _cut_down(entry: Instruction, needed: set[Instruction]) -> Instruction:
    loop = entry.primitive
    size = len(loop.state)
    state = [i for i, x in enumerate(loop.state) if x in needed]
    stacks = [i for i in range(size, len(loop.results)) if loop.results[i] in needed]
    smaller = dataclasses.replace(
        loop,
        state=[loop.state[i] for i in state],
        invariants=[x for x in loop.invariants if x in needed],
        instructions=restricted(loop.instructions, needed),
        updated=[loop.updated[i] for i in state],
        emitted=[loop.emitted[i - size] for i in stacks],
        results=[loop.results[i] for i in state + stacks],
    )
    pairs = zip(loop.parameters, entry.operands, strict=True)
    operands = tuple(operand for x, operand in pairs if x in needed)
    return Instruction(entry.tape, smaller, operands, {}, None, (), entry.dtype, entry.active)


def pruned(instructions: Sequence[Instruction], outputs: Sequence[Value]) -> list[Instruction]:
    """The instructions that the outputs need, and those that may fail."""
    return restricted(instructions, behind(outputs, failing(instructions)))
