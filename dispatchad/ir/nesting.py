"""Which recording is running, and where an operation goes whose operands are on several tapes."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from dispatchad.errors import DispatchADError, StaleTapeError
from dispatchad.ir.instruction import Instruction, Operand, Params, Value, concrete

if TYPE_CHECKING:
    from dispatchad.ir.primitive import Primitive
    from dispatchad.ir.recording import Recording

_current: ContextVar["Recording | None"] = ContextVar("dispatchad_recording", default=None)
current_recording = _current.get


def leave_all_recordings() -> None:
    _current.set(None)


def as_current(recording: "Recording | None") -> Iterator[None]:
    before, is_abandoned = current_recording(), False
    try:
        _current.set(recording)
        yield
    except GeneratorExit:  # collected long after a Ctrl-C, perhaps amid another recording
        is_abandoned = True
        raise
    finally:
        if not is_abandoned:
            _current.set(before)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """The context for code that runs on plain values, as if nothing were recording."""
    return as_current(None)


def refuse(error: DispatchADError) -> DispatchADError:
    """Return `error` for raising, and make sure that it ends the recording even if caught."""
    recording = current_recording()
    if recording is not None and recording.refusal is None:
        recording.refusal = error
    return error


def stale_value_error() -> DispatchADError:
    return refuse(
        StaleTapeError(
            "this value was computed from the input of another recording, so its derivative "
            "here is unknown. Clear the cache or attribute that kept it, or store "
            "`ad.value(v)` if it is meant as a constant"
        )
    )


def outlived(value: Value) -> Value:
    """`value`, or its plain numbers if its recording has ended."""
    if type(value) is not Instruction or not value.tape.closed:
        return value
    if value.active and current_recording() is not None:
        raise stale_value_error()
    return concrete(value)


def _from_stale(
    primitive: "Primitive", operands: tuple[Operand, ...], params: Params
) -> Instruction | None:
    """A part of an earlier recording's value is as stale. A cache may only want to compare it."""
    first = operands[0]
    is_stale = type(first) is Instruction and first.tape.closed and first.active
    if len(operands) > 1 or not (is_stale and primitive.linear) or current_recording() is None:
        return None
    assert type(first) is Instruction
    value = primitive.evaluate(concrete(first), **params)
    return Instruction(first.tape, primitive, (), params, value, value.shape, value.dtype, True)


def record_across_tapes(
    primitive: "Primitive", operands: tuple[Operand, ...], params: Params
) -> Value:
    """Record on the innermost of the operands' tapes. To it, the others' values are constants."""
    if (stale := _from_stale(primitive, operands, params)) is not None:
        return stale
    operands = tuple([outlived(x) if type(x) is Instruction else x for x in operands])
    entries = [operand for operand in operands if type(operand) is Instruction]
    if not entries:
        return primitive.evaluate(*operands, **params)
    innermost = max([entry.tape for entry in entries], key=lambda tape: tape.level)
    for entry in entries:
        innermost.admit(entry)
    return innermost.record(primitive, operands, params)
