"""Tapes: a function recorded once, then replayed or compiled."""

from dispatchad.tapes.compiled import CompiledTape, compile
from dispatchad.tapes.kinds import DerivativeTape, GradientTape, HessianTape, JacobianTape
from dispatchad.tapes.prepared import PreparedFunction, prepare
from dispatchad.tapes.replayable import Replayable

__all__ = [
    "CompiledTape",
    "DerivativeTape",
    "GradientTape",
    "HessianTape",
    "JacobianTape",
    "PreparedFunction",
    "Replayable",
    "compile",
    "prepare",
]
