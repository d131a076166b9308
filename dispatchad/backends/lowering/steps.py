"""What a graph is lowered to: steps over memory, and loops of them."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar, final

import numpy as np

from dispatchad.backends.lowering.buffers import Buffer, View
from dispatchad.ir import Params, Primitive
from dispatchad.primitives import layout

COPY = layout.copy

StepOperand: TypeAlias = View | np.generic
Leaf = TypeVar("Leaf", covariant=True)


@final
class Step(NamedTuple):
    """`out = primitive(*operands)`.

    For a primitive that writes, the first operand is `out` itself.
    """

    primitive: Primitive
    out: View
    operands: tuple[StepOperand, ...]
    params: Params


@final
class Repeat(NamedTuple, Generic[Leaf]):
    """Runs its body `times` times, or with a `flag`, only for as long as that is true beforehand.

    Of the buffers that outlive an iteration, the body only reads the `constant` ones. Among the
    others are the `stacks`, which hold any numbers until an iteration writes them.
    """

    times: int
    body: Sequence["Leaf | Repeat[Leaf]"]
    constant: list[Buffer]
    changing: list[Buffer]
    flag: View | None = None
    stacks: Sequence[Buffer] = ()

    @property
    def is_branch(self) -> bool:
        return self.flag is not None and self.times == 1


class Lowered(NamedTuple):
    inputs: list[View]
    steps: list[Step | Repeat[Step]]
    outputs: list[View]


def buffers_of(step: Step | Repeat[object]) -> list[Buffer]:
    if isinstance(step, Repeat):
        return step.changing + step.constant
    return [x.buffer for x in (step.out, *step.operands) if type(x) is View]


def flattened(items: Sequence[Leaf | Repeat[Leaf]]) -> Iterator[Leaf]:
    """The items, with the body of each loop in its place."""
    for item in items:
        if isinstance(item, Repeat):
            body: Sequence[Leaf | Repeat[Leaf]] = item.body
            yield from flattened(body)
        else:
            yield item


def repeats_in(items: Sequence[Leaf | Repeat[Leaf]]) -> Iterator[Repeat[Leaf]]:
    """The loops and branches, at every depth."""
    for item in items:
        if isinstance(item, Repeat):
            loop: Repeat[Leaf] = item
            yield loop
            yield from repeats_in(loop.body)
