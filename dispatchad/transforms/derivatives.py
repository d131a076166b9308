"""Each operator, as sweeps over a tape."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast, has_nan
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import reshape_to, swap_last
from dispatchad.tape import Instruction, Tape, Value
from dispatchad.tape.instruction import concrete
from dispatchad.transforms.sweeps import forward, reverse

# A batch of seeds is split if one tangent or cotangent would have more elements than this.
_LARGEST_BATCH = 1 << 24


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """What to take of a function. Orders above the first are Jacobians of the one before."""

    name: str
    first: str  # "gradient", "derivative", "jacobian", "jvp", "vjp" or "hvp"
    order: int = 1


def is_variable(y: Value, tape: Tape) -> bool:
    """Whether `y` has a derivative with respect to the inputs of `tape`."""
    return type(y) is Instruction and y.tape is tape and y.active


class _Differentiator:
    def __init__(
        self,
        tape: Tape,
        inputs: Sequence[Instruction],
        numeric: bool = False,
        scale: Callable[..., Value] = arithmetic.scale,
    ) -> None:
        self.tape, self.inputs, self.numeric, self.scale = tape, inputs, numeric, scale

    def vjp(self, y: Value, seed: Value, batch: tuple[int, ...] = ()) -> list[Value]:
        seeds = {y: cast(seed, y.dtype)} if is_variable(y, self.tape) else {}
        return reverse(self.tape, seeds, self.inputs, batch, self.numeric, self.scale)

    def jvp(
        self, ys: Sequence[Value], seeds: dict[Instruction, Value], batch: tuple[int, ...] = ()
    ) -> list[Value]:
        return forward(self.tape, seeds, ys, batch, self.numeric, self.scale)

    def gradient(self, y: Value) -> list[Value]:
        return self.vjp(y, np.ones(y.shape, y.dtype)[()])

    def derivative(self, ys: Sequence[Value]) -> list[Value]:
        """For each output and then each scalar input, the derivative in the output's shape."""
        if len(ys) == 1 and not ys[0].shape:
            return self.gradient(ys[0])
        columns = [self.jvp(ys, {x: np.ones(x.shape, x.dtype)[()]}) for x in self.inputs]
        return [block for row in zip(*columns, strict=True) for block in row]

    def jacobian(self, ys: Sequence[Value]) -> list[Value]:
        """For each output and then each input, the block of the Jacobian."""
        columns = sum(math.prod(x.shape) for x in self.inputs)
        rows = sum(math.prod(y.shape) for y in ys)
        if rows < columns:
            return [block for y in ys for block in self._by_rows(y)]
        by_input = [self._by_columns(ys, x) for x in self.inputs]
        return [block for row in zip(*by_input, strict=True) for block in row]

    def _by_rows(self, y: Value) -> list[Value]:
        parts = [self.vjp(y, seed, seed.shape[:1]) for seed in self._unit_seeds(y)]
        return [_as_matrix(pieces) for pieces in zip(*parts, strict=True)]

    def _by_columns(self, ys: Sequence[Value], x: Instruction) -> list[Value]:
        parts = [self.jvp(ys, {x: seed}, seed.shape[:1]) for seed in self._unit_seeds(x)]
        return [swap_last(_as_matrix(pieces)) for pieces in zip(*parts, strict=True)]

    def _unit_seeds(self, like: Value) -> Any:
        size = math.prod(like.shape)
        shapes = {entry.shape for entry in itertools.chain(self.inputs, self.tape.instructions)}
        step = max(1, _LARGEST_BATCH // max(1, *map(math.prod, shapes)))
        for start in range(0, max(size, 1), step):
            count = min(step, size - start)
            yield np.eye(count, size, start, like.dtype).reshape(count, *like.shape)


def _as_matrix(pieces: Sequence[Value]) -> Value:
    rows = [reshape_to(piece, (piece.shape[0], math.prod(piece.shape[1:]))) for piece in pieces]
    return rows[0] if len(rows) == 1 else concatenate(rows, -2)


def _first_order(
    name: str, sweeps: _Differentiator, y: Value, seeds: Sequence[Value]
) -> list[Value]:
    if name == "gradient":
        return sweeps.gradient(y)
    if name == "vjp":
        return sweeps.vjp(y, seeds[0])
    if name in ("derivative", "jacobian"):
        return getattr(sweeps, name)([y])  # type: ignore[no-any-return]
    ys = [y] if name == "jvp" else _Differentiator(sweeps.tape, sweeps.inputs).gradient(y)
    return sweeps.jvp(ys, dict(zip(sweeps.inputs, seeds, strict=True)))


def differentiate(
    wanted: Operator,
    tape: Tape,
    inputs: Sequence[Instruction],
    y: Value,
    seeds: Sequence[Value] = (),
    numeric: bool = False,
) -> list[list[Value]]:
    """For each order, the blocks of the derivative. With `numeric` they are plain numbers."""
    with np.errstate(all="ignore"):
        recorded = _Differentiator(tape, inputs)
        orders: list[list[Value]] = []

        def next_order(sweeps: _Differentiator) -> list[Value]:
            if not orders:
                return _first_order(wanted.first, sweeps, y, seeds)
            repeat = sweeps.derivative if wanted.first == "derivative" else sweeps.jacobian
            return repeat(orders[-1])

        for _ in range(wanted.order - numeric):
            orders.append(next_order(recorded))
        if not numeric:
            return orders
        # Zero wins only over inf and NaN. If plain products give no NaN, they gave the same.
        last = next_order(_Differentiator(tape, inputs, True, operator.mul))
        if any(map(has_nan, last)):
            last = next_order(_Differentiator(tape, inputs, True))
        return [[concrete(block) for block in blocks] for blocks in orders] + [last]
