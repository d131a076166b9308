"""Saying why a function had to be recorded again, by comparing the new version with an old one."""

import itertools
from typing import Any

import numpy as np

from dispatchad.cpython import Line
from dispatchad.ir import DType, Instruction, Operand, Shape
from dispatchad.ir.instruction import without_hints
from dispatchad.ir.lines import quoted
from dispatchad.runtime.arguments import CallInputs
from dispatchad.runtime.version import Version


def difference(old: Version, new: Version, inputs: CallInputs) -> str:
    """What sets the version `new`, which was recorded for `inputs`, apart from `old`."""
    if old.signature != new.signature:
        return _changed_inputs(old.signature, new.signature)
    if (broken := old.broken(inputs)) is not None:
        return broken.explain()
    if (line := parting_line(old, new)) is None:
        return "a guard failed by the back end's rounding, or a random draw changed its form"
    return f"a branch, loop count, mask or exception went another way at {quoted(line)}"


def parting_line(old: Version, new: Version) -> Line | None:
    """Where two versions for the same inputs take different paths, if they do."""
    agreeing = _agreeing(old, new)
    return old.lines[agreeing] if agreeing < len(old.lines) else None


def closeness(old: Version, new: Version) -> tuple[int, int]:
    """Greatest for the old version that came nearest to serving."""
    if old.signature == new.signature:
        return 2, _agreeing(old, new)
    return int(old.signature[:-1] == new.signature[:-1]), 0


def _agreeing(old: Version, new: Version) -> int:
    """How many instructions two versions have in common at their start."""
    alike = map(_is_alike, old.graph.instructions, new.graph.instructions)
    return sum(itertools.takewhile(bool, alike))


def _is_alike(a: Instruction, b: Instruction) -> bool:
    is_same = a.primitive is b.primitive or (
        a.primitive.graphs and repr(a.primitive) == repr(b.primitive)
    )
    if not is_same or (a.shape, len(a.operands)) != (b.shape, len(b.operands)):
        return False
    # Other parameters may be objects that are made anew, as a solver's problem is.
    if a.primitive.name in ("guard", "slice") and without_hints(a.params) != without_hints(
        b.params
    ):
        return False
    return all(map(_is_same_operand, a.operands, b.operands))


def _is_same_operand(x: Operand, y: Operand) -> bool:
    if type(x) is not type(y):
        return False
    if type(x) is np.ndarray:
        return np.array_equal(x, np.asarray(y), equal_nan=True)
    return type(x) is Instruction or bool(x == y or (x != x and y != y))


def _changed_inputs(old: tuple[Any, ...], new: tuple[Any, ...]) -> str:
    if old[:-1] != new[:-1]:
        return f"x changed from {_point(old)} to {_point(new)}"
    before, now = old[-1][1:], new[-1][1:]
    if len(before) != len(now):
        return f"the number of args changed from {len(before)} to {len(now)}"
    place = next(
        (i for i, pair in enumerate(zip(before, now, strict=True)) if pair[0] != pair[1]), 0
    )
    a, b = _argument(before[place]), _argument(now[place])
    return f"args[{place}] changed" + (f" from {a} to {b}" if a and b and a != b else "")


def _array(shape: Shape, dtype: DType) -> str:
    return f"{dtype}{list(shape)}"


def _point(signature: tuple[Any, ...]) -> str:
    arrays = ", ".join(_array(*one) for one in signature[1:-1])
    return f"({arrays})" if signature[0] else arrays


def _argument(signature: object) -> str | None:
    """An argument, if its signature is that of a plain value or an array."""
    match signature:
        case (type(), int() | str() | bytes() | range() | None as value):
            return f"{value!r:.40}"
        case (_, tuple() as shape, np.dtype() as dtype):
            return _array(shape, dtype)
    return None
