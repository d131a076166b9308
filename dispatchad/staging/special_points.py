"""Paths that may hold at one point only, on which a derivative may be fragile.

A recording is examined for those, but a replay is not. So if the recording took none, a guard makes
the first replay that does take one record again.
"""

from typing import Any

from dispatchad.ir import Instruction, Operand, Value
from dispatchad.primitives import arithmetic, ufuncs
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.places import Variable
from dispatchad.tracking import TrackedNumber, strong_operand

_TOLERANCE = 1e-5
_EXACT = (ufuncs.equal, ufuncs.not_equal)
_ORDERS = (ufuncs.less, ufuncs.less_equal, ufuncs.greater, ufuncs.greater_equal)
_DEEPEST = 6  # instructions, between a test and the comparisons that it combines


def _is_tolerance(x: Operand) -> bool:
    if type(x) is Instruction:
        return x.primitive is arithmetic.multiply and any(map(_is_tiny, x.operands))
    return _is_tiny(x)


def _is_tiny(x: Any) -> bool:
    is_number = type(x) is not Instruction and not getattr(x, "shape", ())
    return is_number and bool(0 < abs(x) <= _TOLERANCE)


def is_narrow(flag: Operand, depth: int = _DEEPEST) -> bool:
    """Whether a test asks if values that depend on the inputs are equal, or nearly so."""
    if type(flag) is not Instruction or not depth or flag.dtype.kind == "c":
        return False
    if flag.dtype.kind == "f":
        return flag.active  # its truth is a comparison with zero
    is_comparison = flag.primitive in (*_EXACT, *_ORDERS)
    if is_comparison and any(type(x) is Instruction and x.active for x in flag.operands):
        return flag.primitive in _EXACT or any(map(_is_tolerance, flag.operands))
    given = [x for x in flag.operands if flag.primitive is arithmetic.convert or _is_discrete(x)]
    return any(is_narrow(x, depth - 1) for x in given)


def _is_discrete(x: Operand) -> bool:
    return type(x) is Instruction and x.dtype.kind in "bi"


def _note(event: str, happens: Value) -> None:
    attempt = current_attempt()
    key = (attempt.line, event)
    if key not in attempt.events:
        attempt.events[key] = attempt.lasting_variable(False)
    seen: Variable = attempt.events[key]
    attempt.store(seen, TrackedNumber(ufuncs.logical_or(strong_operand(seen.get()), happens)))


def note_test(flag: Instruction) -> None:
    if current_attempt().host.kept and is_narrow(flag):
        current_attempt().narrow_tests += 1
        _note("holds", flag)
        _note("fails", ufuncs.logical_not(flag))


def note_steps(steps: Value, fewest: int) -> None:
    """An iteration may have started at its answer, if it ends as soon as it can."""
    if current_attempt().host.kept:
        _note("ends at once", ufuncs.less_equal(steps, fewest))
