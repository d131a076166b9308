"""Instructions, and the tapes and graphs that hold them. Knows no calculus and no back end."""

from dispatchad.ir.compound import Compound, result
from dispatchad.ir.graph import Graph
from dispatchad.ir.guards import GuardFailedError, require
from dispatchad.ir.instruction import (
    BOOL,
    INDEX,
    Array,
    DType,
    Instruction,
    Operand,
    Params,
    Shape,
    Value,
    dtype_of,
    shape_of,
)
from dispatchad.ir.nesting import current_recording, refuse
from dispatchad.ir.primitive import INPUT, Primitive
from dispatchad.ir.recording import Recording, limits
from dispatchad.ir.tape import Tape

__all__ = [
    "BOOL",
    "INDEX",
    "INPUT",
    "Array",
    "Compound",
    "DType",
    "Graph",
    "GuardFailedError",
    "Instruction",
    "Operand",
    "Params",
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
    "result",
    "shape_of",
]
