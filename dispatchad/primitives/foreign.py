"""A call of code that the tape cannot see into."""

from typing import Protocol

import numpy as np

from dispatchad.ir import Array, DType, Shape, Value
from dispatchad.primitives.operation import Operation, Pushforward, draw, sample


class Routine(Protocol):
    """A function of one vector, which is differentiated, and of further operands, which are not."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def run(self, vector: Array, *others: Array) -> Array: ...

    def push(self, tangent: Value, y: Value, vector: Value, *others: Value) -> Value:
        """The pushforward, in terms of primitives."""


class Answered:
    """Stands for a routine with no derivative that has run, and must not run again."""

    def __init__(self, value: Array) -> None:
        self.shape, self.dtype, self.run = value.shape, value.dtype, lambda *_: value


class _Squares:
    """A routine for the samples."""

    shape, dtype = (3,), np.dtype(float)

    def run(self, vector: Array, *others: Array) -> Array:
        return vector**2

    def push(self, tangent: Value, y: Value, vector: Value, *others: Value) -> Value:
        return 2 * vector * tangent


foreign = Operation(
    "foreign",
    lambda *operands, routine: np.asarray(routine.run(*operands), routine.dtype),
    lambda *operands, routine: (routine.shape, routine.dtype),
    [Pushforward(lambda *values, routine: routine.push(*values)), None],
    lambda: [sample(draw(3), routine=_Squares())],
    can_fail=True,
)
