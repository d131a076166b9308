"""Primitives, instructions, tapes and guards. Knows no calculus and no back end."""

from dispatchad.tape.guards import GuardFailedError, require
from dispatchad.tape.instruction import Instruction, Shape, Value, dtype_of, shape_of
from dispatchad.tape.primitive import Primitive
from dispatchad.tape.recording import Recording, current_recording, limits, refuse
from dispatchad.tape.tape import Tape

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
