"""Which line of the user's code each instruction came from."""

import linecache
import os

from dispatchad.cpython import Line, LineFinder
from dispatchad.errors import is_users_frame
from dispatchad.ir.instruction import Instruction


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
        self._running = LineFinder(is_users_frame).running

    def observe(self, entry: Instruction) -> None:
        self.found.append(self._running())
