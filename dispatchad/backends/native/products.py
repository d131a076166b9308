"""A matrix product as a kernel that keeps a block of the result in registers.

It serves products whose smaller factor stays in the cache, so that nothing has to be packed. Unlike
a call of BLAS, it can be a part of a tile.
"""

import contextlib
import itertools
from typing import cast

from dispatchad.backends.native import jit
from dispatchad.backends.native.fusion import FusedLoop
from dispatchad.backends.native.ir import TYPES, literal
from dispatchad.backends.native.kernel import Kernel
from dispatchad.backends.native.lanes import Lanes, moved, padded
from dispatchad.backends.native.nests import Axis, Nest
from dispatchad.backends.native.statements import Access

# In a block: the most vectors side by side, and the most rows.
_WIDEST, _TALLEST = 4, 8
_FOLDING = 24  # what summing a vector's lanes costs, in multiplications of vectors


def _even_step(axis: Axis, most: int) -> int:
    """At most `most` elements, and so many that the last step repeats few of them."""
    return min(axis.shortest, -(-axis.length // -(-axis.length // most)))


def _width(axis: Axis, most: int, fewest: int) -> int:
    """Whole registers, of which the last step wastes few."""
    if axis.length == axis.last_length <= 2 * fewest and axis.length <= most:
        return axis.length
    while most > fewest and (most > axis.shortest or -axis.length % most > axis.length / 8):
        most //= 2
    return min(most, axis.shortest)


class _ProductWriter:
    def __init__(self, loop: FusedLoop, nest: Nest) -> None:
        (statement,) = loop.statements
        self._nest, self._kind = nest, TYPES[statement.out.buffer.dtype]
        self._out, self._factors = statement.out, cast(tuple[Access, Access], statement.operands)
        (self._summed,) = [axis for axis in nest.axes if not axis.strides[self._out]]
        unit = jit.vector_unit()
        self._native = unit.lanes * (2 if self._kind == "float" else 1)
        self._across = min(nest.axes, key=self._cost_across)
        others = [x for x in nest.axes if x is not self._across and x is not self._summed]
        # Along a blocked axis one factor stays the same, so that each load of it serves many sums.
        shared = [x for x in others if any(not x.strides[factor] for factor in self._factors)]
        blocked = sorted(shared, key=lambda axis: -axis.length)[: 1 + self._is_dot]
        registers = unit.registers * 3 // 4
        vectors = 1 if self._is_dot else min(_WIDEST, registers // 6) if blocked else _TALLEST
        width = _width(self._across, vectors * self._native, self._native)
        rows = min(_TALLEST, registers // -(-padded(width) // self._native))
        rows = int(registers**0.5) if len(blocked) > 1 else rows
        self._lanes = Lanes(nest.f, width)
        self._blocks = [(axis, _even_step(axis, rows)) for axis in blocked]
        self._outer = [x for x in others if all(x is not one for one in blocked)]

    @property
    def _is_dot(self) -> bool:
        """Whether the vectors lie along the axis that is summed."""
        return self._across is self._summed

    def _cost_across(self, axis: Axis) -> float:
        """Of each term, if the vectors lie along this axis."""
        strides, lanes = axis.strides, min(axis.shortest, self._native)
        gathers = sum(strides[x] not in (0, 1) for x in self._factors)
        ending = _FOLDING / 3 if axis is self._summed else float(strides[self._out] != 1)
        loads = sum(strides[x] != 0 for x in self._factors)
        return (loads / 2 + gathers * self._native / 2) / lanes + ending / self._summed.length

    def write(self) -> None:
        nest = self._nest
        with contextlib.ExitStack() as loops:
            for axis in self._outer:
                loops.enter_context(nest.along(axis))
            if not self._is_dot:
                loops.enter_context(nest.along(self._across, self._lanes.width))
            for axis, step in self._blocks:
                loops.enter_context(nest.along(axis, step))
            self._block()

    def _pointer(self, x: Access, place: tuple[int, ...]) -> str:
        offset = sum(i * axis.strides[x] for i, (axis, _) in zip(place, self._blocks, strict=True))
        return moved(self._nest.f, self._kind, self._nest.pointers[x], offset)

    def _block(self) -> None:
        """A block that overlaps the one before it only stores some results a second time."""
        lanes, kind = self._lanes, self._kind
        places = itertools.product(*[range(step) for _, step in self._blocks])
        totals = {place: lanes.variable(kind, literal(0.0)) for place in places}
        with self._nest.along(self._summed, lanes.width if self._is_dot else 1) as overlap:
            self._add_terms(totals, overlap and lanes.from_lane(overlap))
        for place, total in totals.items():
            value, pointer = lanes.get(kind, total), self._pointer(self._out, place)
            if self._is_dot:
                self._nest.f.store(kind, lanes.folded("accumulate", kind, value), pointer)
            else:
                lanes.store(kind, value, pointer, self._across.strides[self._out])

    def _add_terms(self, totals: dict[tuple[int, ...], str], is_fresh: str | None) -> None:
        lanes, kind = self._lanes, self._kind
        loaded: dict[tuple[Access, str], str] = {}
        for place, total in totals.items():
            keys = [(x, self._pointer(x, place)) for x in self._factors]
            for x, pointer in keys:
                if (x, pointer) not in loaded:
                    loaded[x, pointer] = lanes.load(kind, pointer, self._across.strides[x])
            before = lanes.get(kind, total)
            after = lanes.intrinsic("fmuladd", kind, *[loaded[key] for key in keys], before)
            lanes.set(
                kind, lanes.select(is_fresh, kind, after, before) if is_fresh else after, total
            )


def kernel_for_blocks(loop: FusedLoop, declarations: set[str]) -> Kernel:
    nest = Nest(loop, (), False, declarations)
    _ProductWriter(loop, nest).write()
    return nest.kernel()
