"""A tape that computes as it records, and the rules for values from other recordings."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from dispatchad.cpython import UNKNOWN_LINE
from dispatchad.errors import (
    DispatchADError,
    InputError,
    StaleTapeError,
    TapeTooLongError,
    user_line,
)
from dispatchad.ir.constants import Constants
from dispatchad.ir.forgetting import Forgetter, small_bytes
from dispatchad.ir.instruction import Instruction, Value, concrete
from dispatchad.ir.lines import Lines
from dispatchad.ir.tape import Tape

_DEFAULT_LIMIT = 4_000_000
_BYTES_PER_INSTRUCTION = 500
_NO_PARAMS: dict[str, Any] = {}
_limit = ContextVar("dispatchad_max_instructions", default=0)
_current: ContextVar["Recording | None"] = ContextVar("dispatchad_recording", default=None)
current_recording = _current.get


class Recording(Tape):
    """One run of a function. `kept` says that it may be replayed, and so needs guards."""

    site: Any = None  # where its arrays are, if that is not on the host

    def __init__(self, *, kept: bool = False) -> None:
        self.parent = current_recording()
        super().__init__(0 if self.parent is None else self.parent.level + 1)
        self.kept: bool = kept or (self.parent is not None and self.parent.kept)
        self.limit, self._has_default_limit = sys.maxsize, False
        self.reusable = True
        self.refusal: DispatchADError | None = None
        # Scratch space for the layers above.
        self.notes: dict[Any, Any] = {}
        self.constants = Constants()
        self.forgetter: Forgetter | None = None
        self.observer: Lines | None = None
        self.unrepeatable_at = UNKNOWN_LINE

    def allow_forgetting(self) -> None:
        """For a caller that can take the derivative without the values of old instructions."""
        if self.parent is None:
            self.forgetter = Forgetter(self.instructions)

    @property
    def has_forgotten(self) -> bool:
        return self.forgetter is not None and self.forgetter.has_forgotten

    def _count_array(self, entry: Instruction) -> None:
        # An inner recording's derivative, or a solver's, may yet read this one's values.
        forgetter = self.forgetter
        is_due = forgetter is not None and forgetter.is_due(entry)
        if forgetter is None or current_recording() is not self:
            self.count_held(small_bytes(entry))
        elif is_due:
            before = forgetter.small_bytes_held
            forgetter.forget()
            self.count_held(forgetter.small_bytes_held - before)

    def record(self, primitive: Any, operands: tuple[Value, ...], params: dict[str, Any]) -> Value:
        active = False
        values = []
        for operand in operands:
            if type(operand) is Instruction:
                values.append(operand.value)
                active = active or operand.active
            else:
                values.append(operand)
        try:
            value = primitive.evaluate(*values, **params)
        except Exception:
            self.use_once()
            raise
        dtype = value.dtype
        active = active and primitive.differentiable and dtype.kind in "fc"
        entry = Instruction(self, primitive, operands, params, value, value.shape, dtype, active)
        self.instructions.append(entry)
        if len(self.instructions) > self.limit:
            raise refuse(_too_long(len(self.instructions) - 1))
        if self.observer is not None:
            self.observer.observe(entry)
        if entry.shape:
            self._count_array(entry)
        return entry

    def record_pair(self, primitive: Any, a: Value, b: Value) -> Value:
        """`record`, spelled out for arithmetic on floats, where eager calls spend their time."""
        active, x, y = False, a, b
        if type(a) is Instruction:
            active, x = a.active, a.value
        if type(b) is Instruction:
            active, y = active or b.active, b.value
        if not (active and primitive.differentiable) or len(self.instructions) >= self.limit:
            return self.record(primitive, (a, b), _NO_PARAMS)
        try:
            z = primitive.evaluate(x, y)
        except Exception:
            self.use_once()
            raise
        entry = Instruction(self, primitive, (a, b), _NO_PARAMS, z, z.shape, z.dtype, True)
        self.instructions.append(entry)
        if self.observer is not None:
            self.observer.observe(entry)
        if entry.shape:
            self._count_array(entry)
        return entry

    def count_held(self, size: int) -> None:
        """Bring the default limit nearer, for `size` bytes of small arrays that it must hold."""
        if self._has_default_limit:
            self.limit -= round(size / _BYTES_PER_INSTRUCTION)

    def use_once(self) -> None:
        """Note that no guard can tell when this run's path applies again."""
        if self.reusable and self.kept:
            self.unrepeatable_at = user_line()
        self.reusable = False
        if self.parent is not None:
            self.parent.use_once()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The context in which the user's function runs."""
        self.limit, self._has_default_limit = _limit.get() or _DEFAULT_LIMIT, not _limit.get()
        try:
            yield from _as_current(self)
        except Exception as error:
            # NumPy turns some refusals into errors of its own, which name no way out.
            if self.refusal is None or self.refusal is error:
                raise
        finally:
            self.limit = sys.maxsize
        if self.refusal is not None:
            # The function caught it, and so took a path that it would not take on plain values.
            raise refuse(self.refusal)

    def release(self) -> None:
        super().release()
        self.notes, self.constants = {}, Constants()
        self.refusal = self.forgetter = self.observer = self.inspector = None
        if self.parent is None and self._is_running():
            _current.set(None)  # Ctrl-C struck before `running` could clean up

    def _is_running(self) -> bool:
        current = current_recording()
        return current is not None and (current is self or _encloses(self, current))


def _as_current(recording: Recording | None) -> Iterator[None]:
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
    return _as_current(None)


def refuse(error: DispatchADError) -> DispatchADError:
    """Return `error` for raising, and make sure that it ends the recording even if caught."""
    recording = current_recording()
    if recording is not None and recording.refusal is None:
        recording.refusal = error
    return error


def _too_long(limit: int) -> TapeTooLongError:
    return TapeTooLongError(
        f"the recording passed {limit:,} instructions. If the loop is meant to run this long, "
        "raise the limit with `with ad.limits(max_instructions=n):`"
    )


@contextlib.contextmanager
def limits(*, max_instructions: int) -> Iterator[None]:
    """Within the block, stop any recording that passes `max_instructions`."""
    if not isinstance(max_instructions, int | np.integer) or max_instructions < 1:
        raise InputError(f"max_instructions must be a positive integer, not {max_instructions!r}")
    token = _limit.set(int(max_instructions))
    try:
        yield
    finally:
        _limit.reset(token)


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


def record_across_tapes(
    primitive: Any, operands: tuple[Value, ...], params: dict[str, Any]
) -> Value:
    """Record on the innermost of the operands' tapes. To it, the others' values are constants."""
    operands = tuple(map(outlived, operands))
    tapes = {operand.tape for operand in operands if type(operand) is Instruction}
    if not tapes:
        return primitive.evaluate(*operands, **params)
    innermost = max(tapes, key=lambda tape: tape.level)
    for tape in tapes - {innermost}:
        if isinstance(innermost, Recording) and not _encloses(tape, innermost):
            raise stale_value_error()
        innermost.reads_outer = True
    if isinstance(innermost, Recording) and innermost.site is None:
        for operand in operands:
            if type(operand) is Instruction:
                operand.value = concrete(operand)
    return innermost.record(primitive, operands, params)


def _encloses(outer: Tape, inner: Recording) -> bool:
    return inner.parent is not None and (inner.parent is outer or _encloses(outer, inner.parent))
