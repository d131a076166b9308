"""`debug_nans`: finding the line at which a NaN first appears."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dispatchad.cpython import Line, innermost_frame, module_of
from dispatchad.errors import NotANumberError, is_users_frame
from dispatchad.ir import Array, Instruction, Operand, Value, refuse
from dispatchad.ir.instruction import concrete
from dispatchad.ir.lines import Lines
from dispatchad.primitives import arithmetic
from dispatchad.primitives.elementwise import Elementwise

_is_debugging = ContextVar("dispatchad_debug_nans", default=False)
is_debugging = _is_debugging.get
# An operation that comes through these alone is one that the user wrote.
_LAYERS = ("ir", "primitives", "tracking", "rewriting")
_PASSING_ON = (*[f"dispatchad.{layer}." for layer in _LAYERS], __name__)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Within the block, run every operator eagerly, and look for NaNs.

    FloatingPointError is raised at the line that first makes a NaN, in the function or in its
    derivative, or at which a zero cancels an infinite slope.
    """
    token = _is_debugging.set(True)
    try:
        yield
    finally:
        _is_debugging.reset(token)


class _Origin(NamedTuple):
    message: str
    line: Line | None


def _name(entry: Instruction) -> str:
    return str(getattr(entry.params.get("routine"), "name", entry.primitive))


def _nans(x: Value) -> Array | np.bool_:
    numbers = np.asarray(concrete(x))
    return np.isnan(numbers) if numbers.dtype.kind in "fc" else np.False_


def _has_made_nan(entry: Instruction) -> bool:
    inherited = list(map(_nans, entry.operands))
    if type(entry.primitive) is Elementwise:
        return bool((_nans(entry) & ~functools.reduce(np.logical_or, inherited)).any())
    return not any(mask.any() for mask in inherited)


def _is_users_own() -> bool:
    frame = innermost_frame(lambda frame: not module_of(frame).startswith(_PASSING_ON))
    return frame is not None and is_users_frame(frame)


def _operands_at_nan(entry: Instruction) -> str:
    """For an elementwise operation, the numbers that gave its first NaN."""
    if type(entry.primitive) is not Elementwise:
        return ""
    operands = np.broadcast_arrays(*map(concrete, entry.operands))
    is_new = _nans(entry) & ~functools.reduce(np.logical_or, map(_nans, operands))
    index = tuple(np.argwhere(is_new)[0].tolist())
    numbers = " and ".join(str(x[index]) for x in operands)
    return f" from {numbers}" + (f", at index {list(index)}" if index else "")


def _raise(error: Exception) -> NoReturn:
    raise error


def _raise_at(origin: _Origin) -> NoReturn:
    """Raise as if from the origin's line, which has finished running."""
    error = NotANumberError(origin.message)
    if origin.line is None:
        raise error
    error.filename, error.lineno = origin.line
    code = _raise.__code__.replace(
        co_filename=error.filename, co_firstlineno=max(error.lineno - 1, 0), co_name="<recorded>"
    )
    raise FunctionType(code, {})(error)


class NanFinder(Lines):
    """Observes a recording, and then each step of the sweeps over it."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: dict[Instruction, Line] = {}
        self._origins: dict[Instruction, _Origin] = {}
        # While a sweep is at an instruction: that of the function that it stems from.
        self._swept: Any = None
        self._stems: dict[Instruction, Instruction] = {}

    def observe(self, entry: Instruction) -> None:
        if self._swept is not None:
            self._stems[entry] = self._swept
            return
        super().observe(entry)
        line = self._lines[entry] = self.found[-1]
        if not _nans(entry).any():
            return
        if not _has_made_nan(entry):
            self._origins[entry] = self._inherited_origin(entry, line)
            return
        message = f"{_name(entry)} made a NaN{_operands_at_nan(entry)}"
        self._origins[entry] = _Origin(message, line)
        # A library's formula may yet discard it, so there it counts only if it reaches the output.
        if _is_users_own():
            raise refuse(NotANumberError(message))

    def _inherited_origin(self, entry: Instruction, line: Line) -> _Origin:
        for x in entry.operands:
            if type(x) is Instruction and x in self._origins:
                return self._origins[x]
        message = (
            f"{_name(entry)} was given a NaN. It is in x, args or plain data, or it is a library's "
            "answer to an argument that is out of range"
        )
        return _Origin(message, line)

    def check_output(self, y: Value) -> None:
        if _nans(y).any():
            unknown = _Origin("the function returned a NaN that no tracked operation made", None)
            _raise_at(self._origins.get(y, unknown) if type(y) is Instruction else unknown)

    @contextlib.contextmanager
    def sweeping(self, entry: Instruction) -> Iterator[None]:
        self._swept = self._stems.get(entry, entry)
        try:
            yield
        finally:
            self._swept = None

    def check_derivative(self, derivative: Value | None, of: Instruction) -> None:
        """Where the value is NaN too, it has been reported or is masked later."""
        if derivative is not None and (_nans(derivative) & ~_nans(of)).any():
            self._stop("the derivative of {} made a NaN, though its value is a number")

    def scale(self, seed: Value, slope: Operand) -> Value:
        a, b = concrete(seed), concrete(slope)
        if np.any(((a == 0) & np.isinf(b)) | (np.isinf(a) & (b == 0))):
            self._stop(
                "a zero cancels an infinite slope in the derivative of {}. The product counts as "
                "0, which is right for a masked value, but not if the two have a finite limit"
            )
        return arithmetic.scale(seed, slope)

    def _stop(self, message: str) -> NoReturn:
        _raise_at(_Origin(message.format(_name(self._swept)), self._lines.get(self._swept)))
