"""Which seeds go through a tape, and in which direction. A derivative has one for each order.

The methods in `dispatchad.seeding` choose them. They are plain values, so that what has been
compiled for one can be found again.
"""

import abc
import dataclasses
import enum
import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Instruction, Recording, Shape, Tape, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives.arithmetic import cast, has_nan
from dispatchad.primitives.layout import reshape_to
from dispatchad.transforms.autodiff.derivatives import Differentiator, Sparse
from dispatchad.transforms.autodiff.spectra import FurtherOrder

# The derivative of one output with respect to one input.
Block: TypeAlias = Value | Sparse


class BlockShape(enum.Enum):
    LIKE_INPUT = enum.auto()  # the output has one element
    LIKE_OUTPUT = enum.auto()  # each input is a scalar
    MATRIX = enum.auto()
    SPARSE = enum.auto()


class Seeding(abc.ABC):
    @abc.abstractmethod
    def blocks(
        self, sweeps: Differentiator, ys: Sequence[Value], seeds: Sequence[Value]
    ) -> Sequence[Block]:
        """The derivative of `ys`: the function's output, or the blocks of the order before."""


Seedings: TypeAlias = tuple[Seeding, ...]


@dataclasses.dataclass(frozen=True)
class Pull(Seeding):
    """A given seed, like the output but for the leading axes `batch`."""

    batch: Shape = ()

    def blocks(
        self, sweeps: Differentiator, ys: Sequence[Value], seeds: Sequence[Value]
    ) -> Sequence[Block]:
        return sweeps.vjp(ys[0], seeds[0], self.batch)


@dataclasses.dataclass(frozen=True)
class Push(Seeding):
    """A given seed for each input, or with `through_gradient`, the Hessian's product with them."""

    batch: Shape = ()
    through_gradient: bool = False

    def blocks(
        self, sweeps: Differentiator, ys: Sequence[Value], seeds: Sequence[Value]
    ) -> Sequence[Block]:
        if self.through_gradient:
            sweeps.tape.states.of(FurtherOrder).follows = True
            ys = Differentiator(sweeps.tape, sweeps.inputs).gradient(ys[0])
        return sweeps.jvp(ys, dict(zip(sweeps.inputs, seeds, strict=True)), self.batch)


@dataclasses.dataclass(frozen=True)
class Units(Seeding):
    """A 1 at each element in turn: of the output if `pulls`, and else of the inputs.

    Where a Jacobian's pattern is known, seeds that cannot meet share a sweep, in either direction.
    """

    pulls: bool
    shape: BlockShape

    def blocks(
        self, sweeps: Differentiator, ys: Sequence[Value], seeds: Sequence[Value]
    ) -> Sequence[Block]:
        if self.shape is BlockShape.SPARSE:
            return sweeps.sparse_jacobian(ys)
        if self.shape is BlockShape.MATRIX:
            # Looking for a pattern pays only on a tape that is compiled.
            is_eager = isinstance(sweeps.tape, Recording)
            return (sweeps.jacobian if is_eager else sweeps.compressed_jacobian)(ys, self.pulls)
        if not self.pulls:
            columns = [sweeps.jvp(ys, {x: x.dtype.type(1)}) for x in sweeps.inputs]
            return [block for row in zip(*columns, strict=True) for block in row]
        if self.shape is BlockShape.LIKE_INPUT or not ys[0].shape:
            return sweeps.gradient(ys[0])
        return [reshape_to(block, ys[0].shape) for block in sweeps.jacobian(ys, by_rows=True)]


@dataclasses.dataclass(frozen=True)
class PushedGradient(Seeding):
    """The gradient in an input of one element, by a forward sweep."""

    def blocks(
        self, sweeps: Differentiator, ys: Sequence[Value], seeds: Sequence[Value]
    ) -> Sequence[Block]:
        (x,) = sweeps.inputs
        (slope,) = sweeps.jvp(ys, {x: np.ones(x.shape, x.dtype)[()]})
        return [cast(reshape_to(slope, x.shape), x.dtype)]


def entries_of(block: Block) -> Value:
    return block.entries if isinstance(block, Sparse) else block


def differentiate(
    seedings: Seedings,
    tape: Tape,
    inputs: Sequence[Instruction],
    y: Value,
    seeds: Sequence[Value] = (),
    numeric: bool = False,
) -> list[Block]:
    """The blocks of the derivative, order by order. With `numeric` they are plain numbers."""
    blocks: list[Block] = []
    ys = [y]
    with np.errstate(all="ignore"):
        for order, seeding in enumerate(seedings[: len(seedings) - numeric], 1):
            tape.states.of(FurtherOrder).follows = order < len(seedings)
            found = seeding.blocks(Differentiator(tape, inputs), ys, seeds)
            blocks += found
            ys = list(map(entries_of, found))
        if not numeric or not seedings:
            return blocks
        # Zero wins only over inf and NaN. If plain products give no NaN, they gave the same.
        last = seedings[-1].blocks(Differentiator(tape, inputs, True, operator.mul), ys, seeds)
        if any(has_nan(concrete(entries_of(block))) for block in last):
            last = seedings[-1].blocks(Differentiator(tape, inputs, True), ys, seeds)
    return [*[concrete(entries_of(block)) for block in blocks], *last]
