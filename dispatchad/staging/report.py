"""What became of each loop in a recording."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dispatchad.cpython import Line
from dispatchad.ir.lines import quoted


class Refusal(NamedTuple):
    reason: str
    line: Line | None  # of the code that could not be staged
    is_needless: bool  # if so, nothing was lost

    def __str__(self) -> str:
        return self.reason + ("" if self.line is None else f", at {quoted(self.line, True)}")


class Report:
    def __init__(self) -> None:
        self.loops: dict[Line, Refusal | None] = {}  # None for one that was staged
        self.guarded_arms: dict[Line, str] = {}  # within those, and why each is not staged

    def note(
        self, loop: Line, reason: str, line: Line | None = None, is_needless: bool = False
    ) -> None:
        self.loops[loop] = Refusal(reason, line, is_needless)

    def note_staged(self, loops: Iterable[Line], guarded_arms: Mapping[Line, str]) -> None:
        self.loops |= dict.fromkeys(loops)
        self.guarded_arms |= guarded_arms
