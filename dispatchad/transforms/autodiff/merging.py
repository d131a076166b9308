"""Letting the loops that a forward sweep adds stand in for those that it swept.

The tangent of a loop is a second loop, which computes the values again. Within the body of another,
running both would double the work at each level, and each would need its own copy of any array
that they write.
"""

from collections.abc import Collection, Sequence
from typing import Any

from dispatchad.ir import Graph, Instruction, Tape, Value, result
from dispatchad.ir.graph import graph_of
from dispatchad.ir.walks import Environment, backward_slice, evaluate, looked_up


class Replacements(dict[Instruction, list[Instruction]]):
    """For each swept loop on a tape: the results of its tangent loop that equal its own."""

    def __init__(self, keeps_guards: bool) -> None:
        """With `keeps_guards`, no other run of the swept tape is left to check its own."""
        self.keeps_guards = keeps_guards
        self.is_open = True  # until the first sweep ends: a later one may read what it replaced


def merged(tape: Tape, own: Collection[Instruction], outputs: Sequence[Value]) -> Graph:
    """The graph of a swept tape, without the replaced loops. `own` is what preceded the sweep."""
    replacements, copy = tape.states[Replacements], Tape()
    values: Environment = dict(zip(tape.inputs, copy.inputs_like(tape.inputs), strict=True))
    guards: list[Instruction] = []

    def apply(entry: Instruction, operands: list[Any]) -> object:
        if entry in replacements:
            return looked_up(values, replacements[entry])
        if entry.primitive is result:
            return result(*operands, **entry.params)
        place, made = len(copy), copy.append_like(entry, operands)
        if entry.primitive.can_fail and (replacements.keeps_guards or entry not in own):
            guards.append(copy.instructions[place])
        return made

    evaluate(_interleaved(tape.instructions, own, replacements), values, apply)
    graph = graph_of(copy, looked_up(values, outputs), guards)
    copy.release()
    return graph


def _interleaved(
    instructions: Sequence[Instruction], own: Collection[Instruction], replacements: Replacements
) -> list[Instruction]:
    """An order in which each replacement comes before the loop that it replaces.

    All that the sweep did earlier moves with it, so that reads of a tangent precede its writes.
    """
    swept = [x for x in instructions if x not in own]
    places = {x: place for place, x in enumerate(swept)}
    order: dict[Instruction, None] = {}
    for entry in instructions:
        if entry in replacements:
            earlier = swept[: max(places[x] for x in replacements[entry]) + 1]
            waiting = [x for x in instructions if x not in order]
            found = backward_slice(waiting, earlier, (), lambda x: x.operands)
            order |= dict.fromkeys(found.instructions)
        order[entry] = None
    return list(order)
