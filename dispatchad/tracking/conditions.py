"""Guards: what a replay must find again wherever Python itself has consumed a value."""

import numpy as np

from dispatchad.errors import user_line, warn_fragile
from dispatchad.ir import (
    BOOL,
    INDEX,
    Array,
    Instruction,
    Tape,
    Value,
    current_recording,
    require,
)
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import reduce_sum
from dispatchad.private_names import error_state_token
from dispatchad.tracking.suspects import note_decision


def needs_guard(value: Value) -> bool:
    return type(value) is Instruction and value.tape.kept and not value.tape.closed


def count_true(mask: Value) -> Value:
    return reduce_sum(cast(mask, INDEX), axes=tuple(range(-len(mask.shape), 0)))


def every(mask: Value) -> Value:
    return ufuncs.equal(count_true(ufuncs.logical_not(mask)), 0) if mask.shape else mask


def decide(flag: Value) -> bool:
    """The truth of a scalar, which a replay must repeat."""
    truth = bool(concrete(outlived(flag)))
    if type(flag) is Instruction and not flag.tape.closed:
        flag = cast(flag, BOOL)  # for a float, this is a comparison with zero
        note_decision(flag)
    if needs_guard(flag):
        require(flag, expected=truth, line="{}:{}".format(*user_line()))
    return truth


def is_speculating() -> bool:
    """Whether the numbers behind tracked values are only examples just now."""
    recording = current_recording()
    return recording is not None and recording.speculates


def succeeds(flag: Value) -> bool:
    """As `decide`, for a test whose failure is an error. An example that fails it says nothing."""
    if type(flag) is not Instruction or not flag.tape.speculates:
        return decide(flag)
    require(flag, expected=True, line="")
    return True


class NeedsNumberError(BaseException):
    """Code in a staged loop has asked for the numbers of a value that changes as the loop runs.

    It is no Exception, which a library on the way might catch.
    """


class Varying(set[Instruction]):
    """The instructions of a speculating tape that differ from one iteration to the next."""


def pin(value: Value) -> Array:
    """The numbers in `value`, which a replay must repeat."""
    if type(value) is Instruction and value in value.tape.states.get(Varying, ()):
        raise NeedsNumberError
    numbers = concrete(outlived(value))
    note_decision(value)
    if needs_guard(value):
        numbers = np.array(numbers)[()]
        same = ufuncs.equal(value, numbers)
        if value.dtype.kind in "fc" and np.isnan(numbers).any():
            same = ufuncs.logical_or(
                same, ufuncs.logical_and(ufuncs.isnan(value), np.isnan(numbers))
            )
        decide(every(same))
    return numbers


def use_once() -> None:
    """Keep the current recording from being replayed: no guard can tell when it would hold."""
    recording = current_recording()
    if recording is not None:
        recording.use_once()


def warn_about(solver: str, reason: str) -> None:
    """Warn at the user's line that the derivative of a solver's result may be wrong."""
    use_once()  # a replay would not warn
    warn_fragile(f"{solver} {reason}", user_line())


def insist(condition: Value, error: Exception) -> None:
    """Raise `error` unless `condition` holds throughout, now and at every replay."""
    if not succeeds(every(condition)):
        use_once()
        raise error


def expect_finite(result: Value) -> None:
    """Guard an operation that would have raised in place of giving inf or NaN."""
    if needs_guard(result) and result.dtype.kind in "fc":
        finite = succeeds(every(ufuncs.isfinite(result)))
        if not finite:
            use_once()  # an operand was not finite, and a replay could not tell that from failure


def watch_float_errors(result: Instruction) -> None:
    """Under `np.errstate(...="raise")`, any operation may raise."""
    if errors_raise(result.tape):
        expect_finite(result)


class _FloatErrors:
    """How a recording's function has set NumPy and the warnings filter to treat inf and NaN."""

    token: object = None  # of the NumPy settings that were last looked at
    numpy_raises = warnings_raise = False


def note_warnings_raise() -> None:
    """The function has turned warnings into exceptions."""
    recording = current_recording()
    for each in () if recording is None else recording.chain():
        each.states.of(_FloatErrors).warnings_raise = True


def errors_raise(tape: Tape) -> bool:
    """Whether an operation that gives inf or NaN would raise just now."""
    errors: _FloatErrors = tape.states[_FloatErrors]
    token = error_state_token()
    if errors.token is not token:
        settings, errors.token = np.geterr(), token
        errors.numpy_raises = any(settings[k] == "raise" for k in ("divide", "over", "invalid"))
    return errors.numpy_raises or errors.warnings_raise
