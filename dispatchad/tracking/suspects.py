"""Noting, while a function runs, where its derivative may hold at one point only.

A *tie* is a comparison whose sides are nearly equal. A *pole* is an operation at a point where its
slope is infinite. A *decision* is a value that Python consumed, and that follows from a tie.
These tests are cheap and generous. `runtime/fragility` examines what they find.
"""

import functools
import math
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from dispatchad.cpython import UNKNOWN_LINE, Line, calling_frame, module_of
from dispatchad.errors import is_users_frame
from dispatchad.ir import Array, Instruction, Primitive, Recording, Value
from dispatchad.ir.devices import Resident
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import arithmetic, reductions, ufuncs
from dispatchad.primitives.layout import reduce_sum

# How near the sides of a tie are, beside their size or 1: by dtype, and in the early steps of a
# bisection.
_CLOSE = {kind: 8 * math.sqrt(np.finfo(kind).eps) for kind in "efdgFDG"}
_NEAR = 1e-3
# What measures an error, and the loosest tolerance that it is taken to be compared with.
_MEASURES = {
    *(ufuncs.absolute, ufuncs.fabs, ufuncs.sqrt, ufuncs.hypot, arithmetic.divide),
    *(reductions.reduce_max, reduce_sum),
}
_LOOSEST_TOLERANCE = 1e-2
# The examination keeps a few copies of each suspect, so later arrays go unnoted.
_MOST_ELEMENTS = 1 << 22

# Our own formulas choose their branches with care. A comparison is the user's unless it comes
# through one of these layers, apart from the modules and functions that only pass a question on.
_SWEEPING = ("dispatchad.transforms.", "dispatchad.runtime.")
_FORMULAS = (
    *_SWEEPING,
    *(f"dispatchad.{name}" for name in ("overloads", "primitives", "solvers", "rules", "random")),
)
_PASSING_ON = (
    "dispatchad.primitives.arithmetic",
    *(f"dispatchad.overloads.{name}" for name in ("pandas", "jax", "python.math")),
)
_QUESTIONS = {
    *("isclose", "allclose", "array_equal", "array_equiv", "any_", "all_", "count_nonzero"),
    *("nonzero", "where", "sign", "isin", "trim_zeros", "_is_integer", "nan_to_num", "cleaned"),
    *("<lambda>", "as_function"),
}


class Site(NamedTuple):
    line: Line  # of the user's code
    asker: Line  # where the question is written, which may be in a library
    is_count: bool  # an eager call cannot see whether a count is tested, or merely reported


class Tie(NamedTuple):
    id: int  # of the instruction: a reference would keep a long recording from forgetting arrays
    line: Line
    outcome: Array
    is_close: bool  # if not, it counts only as a step of a bisection


class Pole(NamedTuple):
    id: int
    line: Line
    mask: Array  # the elements whose slope is infinite
    values: Array  # of those elements


class Suspects:
    """Those of one recording."""

    def __init__(self) -> None:
        self.ties: list[Tie] = []
        self.poles: list[Pole] = []
        self.decisions: dict[int, Site] = {}  # by the id of the instruction
        self.elements = 0
        self.line: Line | None = None  # of the next instruction, while a staged loop is replayed
        self._following: set[int] = set()  # the ids of ties, and of constants computed from them
        self._seen = 0

    def add_tie(self, entry: Instruction, line: Line, is_close: bool) -> None:
        self._seen = self._seen if self.ties else len(entry.tape)
        self.ties.append(Tie(id(entry), line, entry.value, is_close))
        self._following.add(id(entry))
        self.elements += entry.value.size

    def add_pole(self, entry: Instruction, line: Line, mask: Array) -> None:
        mask = np.broadcast_to(mask, entry.shape)
        self.poles.append(Pole(id(entry), line, mask, np.asarray(entry.value)[mask]))
        self.elements += mask.size

    def follows_a_tie(self, x: Instruction) -> bool:
        if not self.ties:
            return False
        following, seen = self._following, self._seen
        entries = x.tape.instructions[seen:]
        for entry in entries:
            if not entry.active and not following.isdisjoint(map(id, entry.operands)):
                following.add(id(entry))
        self._seen = seen + len(entries)
        return id(x) in following


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = calling_frame()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _line(frame: FrameType | None) -> Line:
    return UNKNOWN_LINE if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def _is_ours(frame: FrameType) -> bool:
    return module_of(frame).startswith("dispatchad.")


def _user_frame(stops_at: Callable[[FrameType], bool]) -> FrameType | None:
    """The user's innermost frame, unless one that `stops_at` comes first."""
    frame = next((one for one in _callers() if is_users_frame(one) or stops_at(one)), None)
    return frame if frame is not None and is_users_frame(frame) else None


def _is_formula(frame: FrameType) -> bool:
    module, name = module_of(frame), frame.f_code.co_name
    if module.startswith(_FORMULAS):
        return not (module.startswith(_PASSING_ON) or name in _QUESTIONS)
    return name == "pin" and _is_ours(frame)  # it compares a value with itself


def _is_sweeping(frame: FrameType) -> bool:
    return module_of(frame).startswith(_SWEEPING)


def _line_of(entry: Instruction, stops_at: Callable[[FrameType], bool]) -> Line | None:
    """The user's line that has made an instruction, if it counts as theirs."""
    found = entry.tape.states.get(Suspects)
    if found is not None and found.line is not None:
        return found.line  # type: ignore[no-any-return]
    frame = _user_frame(stops_at)
    return frame and _line(frame)


def _can_note(entry: Instruction) -> bool:
    """Whether an array is on the host, and there is room to note it."""
    found = entry.tape.states.get(Suspects)
    if found is not None and found.elements > _MOST_ELEMENTS:
        return False
    for x in entry.operands:
        if type(x) is Instruction and type(x.value) is Resident:
            return False
    return 0 not in entry.shape


def _note_comparison(entry: Instruction) -> None:
    """With one operand, it compares that with zero, as `np.sign` does."""
    x: Any
    x, other = entry.operands if len(entry.operands) == 2 else (entry.operands[0], 0)
    if type(x) is not Instruction or not x.active:
        x, other = other, x
    if type(x) is not Instruction or not x.active or x.tape is not entry.tape:
        return
    a, b = first, second = x.value, other.value if type(other) is Instruction else other
    if entry.shape:
        if not _can_note(entry):
            return
        # The elements of a bisection all converge together, so the first one tells.
        first, second = a.item(0), b.item(0) if type(b) is np.ndarray else b
    first, second = float(first.real), float(second.real)
    size, gap = abs(first), abs(first - second)
    close, is_measure = _CLOSE[x.dtype.char], x.primitive in _MEASURES
    is_close = gap <= close * (1 + size) < math.inf
    if is_measure and size <= abs(second):
        is_close = is_close or size <= close or abs(second) <= _LOOSEST_TOLERANCE
    if entry.shape and not is_close:
        is_close = _any(a == b) or (is_measure and _any(np.abs(a) <= close / 100))
    if (is_close or gap < _NEAR * (1 + size)) and (line := _line_of(entry, _is_formula)):
        entry.tape.states[Suspects].add_tie(entry, line, is_close)


def _any(mask: Array) -> bool:
    return bool(np.count_nonzero(mask))  # on a short array, far quicker than its method


def _note_conversion(entry: Instruction) -> None:
    if entry.dtype.kind == "b":
        _note_comparison(entry)


def _note_finiteness(entry: Instruction) -> None:
    """Looking for the NaN that a pole has made is a way to compare with zero."""
    found, x = entry.tape.states.get(Suspects), entry.operands[0]
    if not (found and found.poles and entry.tape.varies(x)) or (x.shape and not _can_note(entry)):
        return
    if not np.isfinite(x.value).all() and (line := _line_of(entry, _is_formula)):
        found.add_tie(entry, line, is_close=True)


def _note_poles(position: int | None, point: int, entry: Instruction) -> None:
    """They are where an operand, or else the result, equals `point`. For 1, so does -1."""
    x = entry if position is None else entry.operands[position]
    if type(x) is not Instruction or not x.active or (entry.shape and not _can_note(entry)):
        return
    mask = (abs(x.value) if point == 1 else x.value) == point
    if not (_any(mask) if x.shape else mask):
        return
    if entry.primitive is arithmetic.power:
        exponent = concrete(entry.operands[1])
        mask = mask & (exponent != 0) & (exponent != 1) & (exponent.real < 2)
    if _any(mask) and (line := _line_of(entry, _is_sweeping)):
        entry.tape.states[Suspects].add_pole(entry, line, mask)


def _note_power(entry: Instruction) -> None:
    exponent: object = entry.operands[1]
    if not ((type(exponent) is int or type(exponent) is float) and exponent >= 2):
        _note_poles(0, 0, entry)


_AT_ZERO = (ufuncs.sqrt, ufuncs.cbrt, ufuncs.reciprocal, ufuncs.log2, ufuncs.log10, arithmetic.log)
_AT_ONE = (ufuncs.arcsin, ufuncs.arccos, ufuncs.arccosh, ufuncs.arctanh)
_COMPARING = (
    *(ufuncs.equal, ufuncs.not_equal, ufuncs.sign, ufuncs.signbit),
    *(ufuncs.less, ufuncs.less_equal, ufuncs.greater, ufuncs.greater_equal),
)
_ON_RECORD: dict[Primitive, Callable[[Instruction], None]] = {
    **dict.fromkeys(_COMPARING, _note_comparison),
    **dict.fromkeys((ufuncs.isnan, ufuncs.isinf, ufuncs.isfinite), _note_finiteness),
    **dict.fromkeys(_AT_ZERO, functools.partial(_note_poles, 0, 0)),
    **dict.fromkeys(_AT_ONE, functools.partial(_note_poles, 0, 1)),
    ufuncs.log1p: functools.partial(_note_poles, 0, -1),
    ufuncs.hypot: functools.partial(_note_poles, None, 0),
    arithmetic.divide: functools.partial(_note_poles, 1, 0),
    arithmetic.power: _note_power,
    arithmetic.convert: _note_conversion,
}


def could_be_suspect(primitive: Primitive) -> bool:
    """Whether an instruction that is being staged would be looked at, were its numbers real."""
    if primitive not in _ON_RECORD:
        return False
    is_test = _ON_RECORD[primitive] in (_note_comparison, _note_finiteness, _note_conversion)
    return _user_frame(_is_formula if is_test else _is_sweeping) is not None


def start_noting(tape: Recording) -> None:
    """Note the suspects of the function that is about to run."""
    tape.on_record = _ON_RECORD


def stop_noting(tape: Recording) -> Suspects | None:
    tape.on_record = Recording.on_record
    found: Suspects | None = tape.states.pop(Suspects, None)
    return found


def note_decision(x: Value, is_count: bool = False) -> None:
    """Python is about to act on the numbers in `x`."""
    if type(x) is not Instruction:
        return
    found = x.tape.states.get(Suspects)
    if found is not None and found.follows_a_tie(x):
        asker = next((frame for frame in _callers() if not _is_ours(frame)), None)
        site = Site(_line(next(filter(is_users_frame, _callers()), None)), _line(asker), is_count)
        found.decisions.setdefault(id(x), site)


def _selects(code: CodeType) -> bool:
    return any(name in code.co_names or name in code.co_consts for name in ("where", "select"))


def stays_tracked(x: Instruction) -> bool:
    """Whether a mask or index must stay on a tape that has no replay to serve.

    One that follows from a tie does, so that the tape shows what it selects. A single truth value
    is taken for a decision, unless the function that asked for it might pass it to `np.where`.
    """
    found = x.tape.states.get(Suspects)
    if found is None or not found.follows_a_tie(x):
        return False
    if x.shape or _user_frame(_is_formula) is None:
        return True
    frame = next(filter(is_users_frame, _callers()))
    if _selects(frame.f_code):
        return True
    note_decision(x, is_count=x.dtype.kind != "b")
    return False
