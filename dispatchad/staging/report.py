"""What became of each loop in a recording."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dispatchad.cpython import Line
from dispatchad.ir.lines import quoted
from dispatchad.packages import is_installed_file, is_standard_file


class Refusal(NamedTuple):
    reason: str
    line: Line | None = None  # of the code that could not be staged
    is_needless: bool = False  # if so, nothing was lost
    beside: tuple[range, ...] = ()  # the numbers of the lines of its function that are not its own

    def __str__(self) -> str:
        return self.reason + ("" if self.line is None else f", at {quoted(self.line, True)}")


class Report:
    def __init__(self) -> None:
        self.loops: dict[Line, Refusal | None] = {}  # None for one that was staged
        self.functions: dict[Line, Refusal | None] = {}  # those whose branches kept flipping
        self.solvers: dict[Line, Refusal | None] = {}  # None for one whose function was staged
        self.guarded_arms: dict[Line, str] = {}  # within all these, and why each is not staged
        self.lines: dict[int, Line] = {}  # by id, of the staged tests and poles that are in no loop

    def note_staged(self, loops: Iterable[Line], guarded_arms: Mapping[Line, str]) -> None:
        self.loops |= dict.fromkeys(loops)
        self.guarded_arms |= guarded_arms

    def refusal_around(self, line: Line) -> tuple[Line, Refusal] | None:
        """The outermost loop that could not be staged, of those that may have led to `line`."""
        for loop, refusal in self.loops.items():
            is_a_librarys = is_installed_file(loop[0]) or is_standard_file(loop[0])
            if refusal is None or refusal.is_needless or is_a_librarys:
                continue
            if loop[0] != line[0] or not any(line[1] in part for part in refusal.beside):
                return loop, refusal
        return None
