"""Call rewriting: while recording, run a copy of each function in which every call is seen."""

from dispatchad.rewriting import operators, statements, stores
from dispatchad.rewriting.callables import see

__all__ = ["operators", "see", "statements", "stores"]
