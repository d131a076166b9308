"""Primitives, instructions, tapes and guards. Knows no calculus and no back end."""

from dispatchad.ir.guards import GuardFailedError, require
from dispatchad.ir.instruction import Instruction, Shape, Value, dtype_of, shape_of
from dispatchad.ir.primitive import Primitive
from dispatchad.ir.recording import Recording, current_recording, limits, refuse
from dispatchad.ir.tape import Tape

__all__ = [
    "GuardFailedError",
    "Instruction",
    "Primitive",
    "Recording",
    "Shape",
    "Tape",
    "Value",
    "current_recording",
    "dtype_of",
    "limits",
    "refuse",
    "require",
    "shape_of",
]
