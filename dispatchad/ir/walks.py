"""Walks along a list of instructions. Graphs and tapes share them."""

import collections
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dispatchad.ir.compound import Compound, Restriction, result
from dispatchad.ir.instruction import Array, Instruction, Operand, Value, without_hints

# Gives what an instruction stands for, from what its operands stand for. These may be numbers,
# instructions of another tape, or a back end's own values.
Apply: TypeAlias = Callable[[Instruction, list[Any]], Any]
Environment: TypeAlias = dict[Instruction, Any]


class WithOuterValues(dict[Instruction, Any]):
    """An environment for a nested recording, in which the values of outer ones stay as they are."""

    def __missing__(self, x: Instruction) -> Instruction:
        return x


def apply_again(entry: Instruction, operands: Sequence[Operand]) -> Value:
    """Compute on numbers, and record on the tape of any operand that is an instruction."""
    return entry.primitive(*operands, **without_hints(entry.params))


def compute(entry: Instruction, operands: Sequence[Operand]) -> Array:
    """For numbers only. It writes in place wherever the instruction did."""
    return entry.primitive.evaluate(*operands, **entry.params)


def evaluate(
    instructions: Iterable[Instruction], values: Environment, apply: Apply = apply_again
) -> None:
    """Apply each instruction, reading its operands from `values` and adding its result."""
    for entry in instructions:
        operands = [values[x] if type(x) is Instruction else x for x in entry.operands]
        values[entry] = apply(entry, operands)


def looked_up(values: Mapping[Instruction, Any], operands: Iterable[Operand]) -> list[Any]:
    return [values[x] if type(x) is Instruction else x for x in operands]


def at_every_depth(instructions: Iterable[Instruction]) -> Iterator[Instruction]:
    for entry in instructions:
        yield entry
        for graph in entry.primitive.graphs:
            yield from at_every_depth(graph.instructions)


def with_results(instructions: Iterable[Instruction]) -> list[list[Instruction]]:
    """A graph's instructions in groups: each compound with its results, and any other alone."""
    groups: list[list[Instruction]] = []
    for entry in instructions:
        if entry.primitive is result:
            groups[-1].append(entry)
        else:
            groups.append([entry])
    return groups


def last_uses(
    instructions: Sequence[Instruction], outputs: Iterable[Operand] = ()
) -> dict[Instruction, int]:
    """The position of the last instruction that reads each value. Outputs outlast all."""
    last = {
        x: time
        for time, entry in enumerate(instructions)
        for x in entry.operands
        if type(x) is Instruction
    }
    return last | {y: len(instructions) for y in outputs if type(y) is Instruction}


def forward_slice(
    instructions: Iterable[Instruction], starts: Iterable[Instruction]
) -> set[Instruction]:
    """`starts`, and the instructions that depend on them."""
    found = set(starts)
    for entry in instructions:
        if any(type(x) is Instruction and x in found for x in entry.operands):
            found.add(entry)
    return found


def with_derivative(
    instructions: Iterable[Instruction], starts: Iterable[Instruction]
) -> set[Instruction]:
    """The instructions that would be active if just `starts` were."""
    found = set(starts)
    results: dict[Instruction, Sequence[bool]] = {}
    for entry in instructions:
        primitive, active = entry.primitive, [_is_in(found, x) for x in entry.operands]
        if isinstance(primitive, Compound):
            results[entry] = primitive.active_results(active)
        elif primitive is result:
            found.update([entry] if results[entry.source][entry.params["index"]] else ())
        elif primitive.differentiable and entry.dtype.kind in "fc" and any(active):
            found.add(entry)
    return found


def _is_in(group: Collection[Instruction], x: Operand) -> bool:
    return type(x) is Instruction and x in group


def failing(instructions: Iterable[Instruction]) -> list[Instruction]:
    """The guards, and all else that may raise for some values."""
    return [entry for entry in instructions if entry.primitive.can_fail]


class Slice(NamedTuple):
    instructions: list[Instruction]  # in their order
    needed: set[Instruction]  # these, and the values that they read
    restrictions: dict[Instruction, Restriction]  # what is needed of each compound


def backward_slice(
    instructions: Sequence[Instruction],
    outputs: Iterable[Operand],
    guards: Collection[Instruction] | None = None,
    reads: Callable[[Instruction], Sequence[Operand]] | None = None,
) -> Slice:
    """What the outputs and guards are computed from. By default, all that can fail is a guard.

    `reads` gives the operands that count, for a caller that follows only some of them.
    """
    guards = set(failing(instructions) if guards is None else guards)
    found = Slice([], {y for y in outputs if type(y) is Instruction} | guards, {})
    kept, needed, restrictions = found
    results: dict[Instruction, set[int]] = collections.defaultdict(set)
    for entry in reversed(instructions):
        if entry not in needed:
            continue
        kept.append(entry)
        primitive = entry.primitive
        operands: Sequence[Operand] = entry.operands
        if reads is not None:
            operands = reads(entry)
        elif primitive is result:
            results[entry.source].add(entry.params["index"])
        elif primitive.graphs and isinstance(primitive, Compound):
            restrictions[entry] = primitive.restricted(frozenset(results[entry]), entry in guards)
            operands = [operands[position] for position in restrictions[entry].operands]
        needed.update([x for x in operands if type(x) is Instruction])
    kept.reverse()
    return found
