"""Which line of the user's code each instruction came from."""

import linecache
import os
import sys
from types import CodeType, FrameType
from typing import TypeAlias

from dispatchad.errors import UNKNOWN_LINE, is_users
from dispatchad.ir.instruction import Instruction

Line: TypeAlias = tuple[str, int]  # a file and a number


def quoted(line: Line, briefly: bool = False) -> str:
    """Where a line is, and what it says if the source can be found."""
    (path, number), source = line, linecache.getline(*line).strip()
    return f"{os.path.basename(path) if briefly else path}:{number}" + (
        f": {source}" if source else ""
    )


class Lines:
    """Observes a recording. `found` has a line for each of its instructions."""

    def __init__(self) -> None:
        self.found: list[Line] = []
        # By `id`, which is quicker than hashing code: the code, and whether it is the user's.
        self._codes: dict[int, tuple[CodeType, bool]] = {}
        self._known: dict[tuple[int, int], Line] = {}

    def observe(self, entry: Instruction) -> None:
        self.found.append(self.running())

    def running(self) -> Line:
        """As `user_line`, for callers that ask very often."""
        codes = self._codes
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = frame.f_code
            known = codes.get(id(code)) or codes.setdefault(id(code), (code, is_users(frame)))
            if known[1]:
                place = (id(code), frame.f_lasti)
                return self._known.get(place) or self._known.setdefault(
                    place, (code.co_filename, frame.f_lineno)
                )
            frame = frame.f_back
        return UNKNOWN_LINE
