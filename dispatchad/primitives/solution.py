"""What a numerical solver finds, as a function of the problem's data."""

import abc
import functools

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import Array, Shape, Value
from dispatchad.primitives.operation import Operation, Pushforward, draw, sample


class Problem(abc.ABC):
    """Something to solve numerically. Its derivatives are the solutions of further problems."""

    _latest: tuple[list[bytes] | None, ArrayLike | None] = (None, None)

    @abc.abstractmethod
    def shape(self, *operands: Value) -> Shape:
        """The shape of the solution."""

    @abc.abstractmethod
    def solve(self, *operands: Array) -> ArrayLike:
        """The solution, from plain numbers."""

    @abc.abstractmethod
    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        """The change in the solution `y` for a change in one operand."""

    def remember(self, y: ArrayLike, *operands: Array) -> None:
        self._latest = (_fingerprint(operands), y)

    def solved(self, *operands: Array) -> Array:
        """As `solve`. Every sweep asks for the same sensitivities, so the latest is kept."""
        known, y = self._latest
        if known != _fingerprint(operands):
            with np.errstate(all="ignore"):
                y = self.solve(*operands)
            self.remember(y, *operands)
        return np.array(y, float).reshape(self.shape(*operands))[()]

    def __call__(self, *operands: Value) -> Value:
        return solution(*operands, problem=self)

    def __repr__(self) -> str:
        return type(self).__name__


def _fingerprint(operands: tuple[Array, ...]) -> list[bytes]:
    return [np.asarray(x).tobytes() for x in operands]


class _Solution(Operation):
    def rule(self, position: int) -> Pushforward:
        return _rule_for(position)


@functools.cache
def _rule_for(position: int) -> Pushforward:
    return Pushforward(lambda *values, problem: problem.push(position, *values))


class _CubeRoot(Problem):
    """A problem small enough for a sample."""

    def shape(self, *operands: Value) -> Shape:
        return tuple(operands[0].shape)

    def solve(self, *operands: Array) -> ArrayLike:
        return np.cbrt(operands[0])

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        return tangent / (3 * y * y)


solution = _Solution(
    "solution",
    lambda *operands, problem: problem.solved(*operands),
    lambda *operands, problem: (problem.shape(*operands), np.dtype(float)),
    [_rule_for(0)],
    lambda: [sample(draw(3, low=0.5), problem=_CubeRoot())],
    can_fail=True,
)
