"""A primitive with its derivative rules.

Each operand has at most one rule, of one of three kinds, and that rule serves every mode.

Seeds travel as a batch, in extra leading axes. So a primitive that is linear in an operand
addresses that operand's axes from the right, and passes any further leading axes through.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dispatchad.ir import Array, Operand, Params, Primitive, Value
from dispatchad.ir.primitive import Infer, Type

Slope: TypeAlias = complex | Callable[..., Operand]


@dataclass(frozen=True, slots=True)
class Partial:
    """An elementwise slope: a number, or `slope(y, *operands, **params)`."""

    slope: Slope


@dataclass(frozen=True, slots=True)
class Transpose:
    """For an operand in which the primitive is linear: `pull(cotangent, *operands, **params)`.

    Of operands that are linear together, `pull` may use the shapes but not the values. It gives a
    `Value`, or an `indexing.Patch` if the primitive reads only a part of the operand.
    """

    pull: Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Pushforward:
    """`push(tangent, y, *operands, **params)`, linear in the tangent, which has no batch axis."""

    push: Callable[..., Value]


Rule: TypeAlias = Partial | Transpose | Pushforward | None


class Sample(NamedTuple):
    """Arguments on which the tester checks a primitive. It varies the floating-point arrays."""

    operands: tuple[Any, ...]
    params: Params


def sample(*operands: Operand, **params: object) -> Sample:
    return Sample(operands, params)


def draw(*shape: int, low: float = -1.5, high: float = 1.5, seed: int = 0) -> Array:
    """A repeatable random array for samples."""
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def complex_draw(*shape: int) -> Array:
    return draw(*shape) + 1j * draw(*shape, seed=1)


def like_first(x: Value, *others: Value, **params: object) -> Type:
    """`infer`, for a result with the shape and dtype of the first operand."""
    return x.shape, x.dtype


OPERATIONS: dict[str, "Operation"] = {}


class Operation(Primitive):
    """A primitive that has one rule for each operand; the last also serves any further ones.

    `linear`: it is linear in all the operands that have a `Transpose`, taken together.
    `broadcasts`: its operands' leading axes broadcast against each other.
    `writes`: it returns its first operand with some entries changed, and takes `in_place`.
    """

    def __init__(
        self,
        name: str,
        evaluate: Callable[..., Any],
        infer: Infer,
        rules: Sequence[Rule],
        samples: Callable[[], Sequence[Sample]],
        *,
        linear: bool = False,
        broadcasts: bool = False,
        writes: bool = False,
        can_fail: bool = False,
    ) -> None:
        super().__init__(name, evaluate, infer, can_fail=can_fail)
        self.rules = tuple(rules)
        self.samples = samples
        self.linear = linear
        self.broadcasts = broadcasts
        self.writes = writes
        self.differentiable = any(rule is not None for rule in rules)
        # Where every rule is a partial derivative: the slopes, for the sweeps' busiest path.
        self.slopes: tuple[Any, ...] = ()
        if all(rule is None or type(rule) is Partial for rule in rules):
            self.slopes = tuple(rule.slope if type(rule) is Partial else None for rule in rules)
        if OPERATIONS.setdefault(name, self) is not self:
            raise ValueError(f"two primitives are named {name}")

    def rule(self, position: int) -> Rule:
        return self.rules[position if position < len(self.rules) else -1]
