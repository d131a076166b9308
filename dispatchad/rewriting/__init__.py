"""Call rewriting: while recording, run a copy of each function in which every call is seen."""

from dispatchad.rewriting import statements, stores
from dispatchad.rewriting.callables import see

__all__ = ["see", "statements", "stores"]
