"""The native back end: LLVM IR through llvmlite, with NumPy for whatever has no IR."""

import sys
from collections.abc import Callable

from dispatchad import cpython
from dispatchad.backends.choice import loading
from dispatchad.backends.protocol import Backend, Runner
from dispatchad.errors import BackendError
from dispatchad.ir import Graph

# In seconds, as measured: to load the compiler, to compile anything, and for each instruction of a
# function and each order of its derivative.
_LOADING, _ANY_GRAPH, _EACH_INSTRUCTION = 0.07, 0.015, 0.0004
# A longer graph usually has loops to roll, and is compiled with less effort.
_LONG_GRAPH, _EACH_FURTHER = 300, 0.00002


class NativeBackend(Backend):
    def __init__(self) -> None:
        if not cpython.has_known_layouts():
            raise BackendError(
                "the native back end does not know how this Python and NumPy lay out their "
                "objects in memory. Pass backend='numpy' or 'jax'"
            )

    def build(self, graph: Graph, once: bool = False) -> Callable[[], Runner]:
        with loading("native"):  # only now, as a short job never needs LLVM
            from dispatchad.backends.native.runner import runners_of

        return runners_of(graph, self.fits)

    def seconds_to_build(self, length: int, order: int) -> float:
        each = _EACH_INSTRUCTION * min(length, _LONG_GRAPH) + _EACH_FURTHER * length
        return (
            _LOADING * (f"{__name__}.runner" not in sys.modules) + _ANY_GRAPH + each * (1 << order)
        )
