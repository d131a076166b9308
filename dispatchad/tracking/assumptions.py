"""What a recording takes for granted, beyond the shapes of its inputs and the guards on its tape.

While the function runs, tracked values only say which kinds of assumption have come to matter. A
version then makes each from the inputs that it was recorded with, and checks it before a replay.
"""

import abc
import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Tape, current_recording
from dispatchad.ir.devices import is_device_array
from dispatchad.ir.instruction import Array

# Either the inputs that `x` stands for, or the numbers and arrays in `args`.
Inputs: TypeAlias = Sequence[object]


class Assumption(abc.ABC):
    # Whether its failing means that no recording could serve the call, which then runs eagerly.
    forbids_tapes = False

    @abc.abstractmethod
    def holds(self, point: Inputs, free: Inputs) -> bool: ...

    @abc.abstractmethod
    def explain(self) -> str:
        """What has changed, once it has failed."""


class AboutInputs(Assumption):
    """Some property of the inputs is as it was when they were recorded."""

    def __init__(self, point: Inputs, free: Inputs) -> None:
        self._recorded = self.observed(point, free)

    @abc.abstractmethod
    def observed(self, point: Inputs, free: Inputs) -> object: ...

    def holds(self, point: Inputs, free: Inputs) -> bool:
        return self.observed(point, free) == self._recorded


class SameFloatTypes(AboutInputs):
    """A Python float has behaved otherwise than a float64 would have."""

    def observed(self, point: Inputs, free: Inputs) -> object:
        return [type(x) for x in free if isinstance(x, float)]

    def explain(self) -> str:
        return "an argument changed between float and np.float64, which matters here"


class SameMutability(AboutInputs):
    """An update in place would have made a new array if an input were JAX's, or the reverse."""

    def observed(self, point: Inputs, free: Inputs) -> object:
        return [is_device_array(x) for x in (*point, *free)]

    def explain(self) -> str:
        return "an array changed between NumPy's and JAX's, on which `+=` means something else"


class SameMemoryOrder(AboutInputs):
    """A result has depended on whether an array is in C or Fortran order."""

    def observed(self, point: Inputs, free: Inputs) -> object:
        return [type(x) is np.ndarray and x.flags.fnc for x in (*point, *free)]

    def explain(self) -> str:
        return "an array changed between C and Fortran order, which matters here"


class SeparateArguments(Assumption):
    """The function writes into one of several arrays in `args`, each recorded as its own copy."""

    forbids_tapes = True

    def holds(self, point: Inputs, free: Inputs) -> bool:
        arrays = [x for x in free if type(x) is np.ndarray]
        return not any(np.may_share_memory(a, b) for a, b in itertools.combinations(arrays, 2))

    def explain(self) -> str:
        return "arrays in args overlap, and the function writes into one of them"


class SameIndices(Assumption):
    """Arrays in `args`, by their place, from whose numbers a sparsity pattern was read."""

    def __init__(self, arrays: Mapping[int, Array]) -> None:
        self._arrays = arrays

    def holds(self, point: Inputs, free: Inputs) -> bool:
        return all(np.array_equal(np.asarray(free[i]), x) for i, x in self._arrays.items())

    def explain(self) -> str:
        return "an array of indices in args changed, and with it the sparsity pattern"


class _Assumed(set[type[AboutInputs]]):
    pass


def assume(kind: type[AboutInputs]) -> None:
    """Hold replays of the current recording, and of those around it, to this assumption."""
    recording = current_recording()
    for each in () if recording is None else recording.chain():
        assumed(each).add(kind)


def assumed(tape: Tape) -> set[type[AboutInputs]]:
    return tape.states.of(_Assumed)
