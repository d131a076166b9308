"""Numbers whose type depends on the path, as that of `max(0, x)` does.

A replay is held to the recorded type only if the function goes on to ask for it.
"""

from collections.abc import Collection
from typing import Any

from dispatchad.ir import Instruction, Value
from dispatchad.tracking.conditions import is_speculating, pin


class _Unsure(dict[Instruction, tuple[Value, Collection[type]]]):
    """For each such number: the value that decides its type, and the types that it may have."""


class _Visited(set[tuple[Instruction, object]]):
    pass


def note_unsure(number: Value, decider: Value, kinds: Collection[type]) -> None:
    if type(number) is Instruction and len(kinds) > 1:
        number.tape.states.of(_Unsure)[number] = (decider, kinds)


def guard_type(number: Value, asked: Any) -> None:
    """The function asks whether a number is an instance of `asked`, or with None, for its type."""
    if type(number) is not Instruction:
        return
    if not any(_Unsure in one.states for one in number.tape.chain()):  # type: ignore[attr-defined]
        return
    # A guard in staged code covers only that code.
    visited = _Visited() if is_speculating() else number.tape.states.of(_Visited)
    pending = [number]
    for entry in pending:
        if entry.shape or (entry, asked) in visited:
            continue
        visited.add((entry, asked))
        pending += [x for x in entry.operands if type(x) is Instruction]
        decider, kinds = entry.tape.states.get(_Unsure, {}).get(entry, (None, ()))
        if len({kind if asked is None else isinstance(kind(), asked) for kind in kinds}) > 1:
            pin(decider)
