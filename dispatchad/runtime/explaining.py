"""The text of `.explain()`."""

import collections
from collections.abc import Iterator, Sequence

from dispatchad.cpython import Line
from dispatchad.ir import require
from dispatchad.ir.lines import quoted
from dispatchad.runtime.version import Version
from dispatchad.staging.report import Refusal
from dispatchad.transforms.loops.capacity import AT_LIMIT
from dispatchad.watching.arrays import array_read_by

_MOST_LISTED = 20


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    yield f"{title}:" if items else f"{title}: none"
    yield from (f"  {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED} more"


def _outcomes(found: dict[Line, Refusal | None], yes: str, no: str) -> list[str]:
    return [
        f"{quoted(line, True)}\n    " + (yes if refusal is None else f"{no}, as {refusal}")
        for line, refusal in sorted(found.items(), key=lambda pair: pair[0])
    ]


def _guards(version: Version) -> list[str]:
    """Those that Python's own tests have left, and the arms that staging has left out."""
    pairs = zip(version.graph.instructions, version.lines, strict=False)
    lines = [
        line
        for x, line in pairs
        if x.primitive is require and x.params["line"] not in ("", AT_LIMIT)
    ]
    counts = collections.Counter(line for line in lines if version.report.loops.get(line, True))
    found = [quoted(line, True) + (f" ({n} times)" if n > 1 else "") for line, n in counts.items()]
    arms = version.report.guarded_arms.items()
    return found + [f"{quoted(line, True)}\n    is not recorded, as {why}" for line, why in arms]


def _on_host(version: Version) -> list[str]:
    counts = collections.Counter[str]()
    for executable in list(version.executables.values()):
        counts |= collections.Counter(executable.host_calls())
    return [name + (f" (in {n} places)" if n > 1 else "") for name, n in sorted(counts.items())]


def _compared(version: Version) -> list[str]:
    arrays = [(read.name, array_read_by(read)) for read in version.reads.reads]
    found = [f"{name}: {array.nbytes:,} bytes" for name, array in arrays if array is not None]
    others = len(arrays) - len(found)
    return found + ([f"{others} variables, attributes and items"] if others else [])


def explanation(version: Version) -> Iterator[str]:
    report, seconds = version.report, version.seconds
    yield from _section(
        "Loops", _outcomes(report.loops, "is recorded once", "is recorded step by step")
    )
    if report.functions:
        outcomes = _outcomes(report.functions, "has both arms of each recorded", "keeps its guards")
        yield from _section("Functions whose branches keep flipping", outcomes)
    if report.solvers:
        outcomes = _outcomes(report.solvers, "is compiled", "runs in Python")
        yield from _section("Solvers", outcomes)
    yield from _section("Branches that are guards", _guards(version))
    if version.executables:
        yield from _section("Calls of NumPy and SciPy from machine code", _on_host(version))
    yield from _section("Compared at each call", _compared(version))
    recording, compiling = seconds["recording"], seconds["compiling"]
    yield f"Seconds so far: {recording:.3f} recording, {compiling:.3f} compiling"
