"""Computing a chain of shifted slices of a long array in one pass over it.

Each write or join of a slice would take a pass of its own. Here the array is cut wherever one of
them starts or stops, and each piece is computed from the sources at once. The cheap arithmetic on
the way is repeated for each shift, so that none of it is stored.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Graph, Instruction, Primitive, Shape, Value
from dispatchad.ir.graph import graph_of
from dispatchad.ir.loop import Loop
from dispatchad.ir.walks import Environment, at_every_depth, looked_up
from dispatchad.primitives import arithmetic, indexing, layout
from dispatchad.primitives.region import region
from dispatchad.transforms.optimise.simplify import SimplifyingTape

# In a shorter array, the passes cost less than compiling the pieces at its ends.
_LONG, _LONG_AXIS = 512, 32
# Cuts along several axes leave thin strips, which pay only in an array beyond the nearest caches.
_LARGE = 1 << 15
_WIDEST_EDGE, _MOST_PIECES = 4, 9
_DEEPEST = 40  # instructions between two arrays that are stored
_CHEAP: set[Primitive] = {
    arithmetic.add,
    arithmetic.subtract,
    arithmetic.multiply,
    arithmetic.negative,
}
_CHEAP |= {arithmetic.scale, layout.broadcast}
_WRITES = (indexing.update, indexing.accumulate)

_Box: TypeAlias = tuple[range, ...]
_Cuts: TypeAlias = tuple[frozenset[int], ...]  # for each axis, the places inside it


def _size(box: Sequence[range]) -> Shape:
    return tuple(map(len, box))


def _box_of(entry: Instruction, shape: Shape) -> _Box | None:
    """The block of an array that an instruction reads or writes, if that has no gaps."""
    axes = entry.params["at"].axes
    own = [range(x, x + 1) if isinstance(x, int) else x for x in axes]
    box = (*map(range, layout.leading(shape, len(axes))), *own)
    return box if all(x and x.step == 1 for x in box) else None


def _is_shift(box: _Box, shape: Shape) -> bool:
    """Whether it is the whole array, but for a few elements at the ends of long axes."""
    pairs = zip(_size(box), shape, strict=True)
    return all(own == n or (n >= _LONG_AXIS and own >= n - _WIDEST_EDGE) for own, n in pairs)


def _placed(entry: Instruction) -> list[tuple[Value, _Box]]:
    """The operands that it lays into its result, each with its place there. Else none."""
    whole = list(map(range, entry.shape))
    if entry.primitive in _WRITES:
        box = _box_of(entry, entry.shape)
        return [] if box is None else [(entry.operands[1], box)]
    if entry.primitive is not indexing.join or not isinstance(entry.params["parts"][0], range):
        return []
    axis, pairs = (
        entry.ndim + entry.params["axis"],
        zip(entry.operands, entry.params["parts"], strict=True),
    )
    return [(x, (*whole[:axis], part, *whole[axis + 1 :])) for x, part in pairs if part]


def _lays_shift(entry: Instruction) -> bool:
    is_long = math.prod(entry.shape) >= _LONG and entry.dtype.kind == "f"
    boxes = [box for _, box in _placed(entry)] if is_long else []
    cuts = [_union([_ends(box)], entry.shape) for box in boxes if _is_shift(box, entry.shape)]
    return any(any(one) and _is_affordable(one, entry.shape) for one in cuts)


def _ends(box: _Box) -> _Cuts:
    return tuple([frozenset((one.start, one.stop)) for one in box])


def _pieces(cuts: _Cuts, shape: Shape) -> list[list[range]]:
    ends = [[0, *sorted(own), n] for own, n in zip(cuts, shape, strict=True)]
    return [list(itertools.starmap(range, itertools.pairwise(one))) for one in ends]


def _is_affordable(cuts: _Cuts, shape: Shape) -> bool:
    is_few = math.prod(len(own) + 1 for own in cuts) <= _MOST_PIECES
    return is_few and (sum(map(bool, cuts)) < 2 or math.prod(shape) >= _LARGE)


def _union(all_cuts: Sequence[_Cuts], shape: Shape) -> _Cuts:
    return tuple(
        frozenset(x for cuts in all_cuts for x in cuts[axis] if 0 < x < n)
        for axis, n in enumerate(shape)
    )


class _Analysis:
    """Which values can be computed piece by piece, and where each must be cut for that."""

    def __init__(self, graph: Graph) -> None:
        self.cuts: dict[Instruction, _Cuts] = {}
        self.stored: set[Instruction] = set()  # those that are computed whole, and then read
        self._depths: dict[Instruction, int] = {}
        for entry in graph.instructions:
            if math.prod(entry.shape) >= _LONG // 2 and self._is_local(entry):
                self._add(entry)

    def _is_cut(self, x: Value) -> bool:
        return self.is_inlined(x) and type(x) is Instruction and any(self.cuts[x])

    def is_inlined(self, x: Value) -> bool:
        return type(x) is Instruction and x in self.cuts and x not in self.stored

    def _is_local(self, entry: Instruction) -> bool:
        if entry.primitive is indexing.read:
            box = _box_of(entry, entry.source.shape)
            return (
                box is not None and _size(box) == entry.shape and _is_shift(box, entry.source.shape)
            )
        if entry.primitive in _WRITES and self._is_cut(entry.operands[0]):
            return bool(_placed(entry))
        return entry.primitive in _CHEAP or _lays_shift(entry)

    def _moved(self, x: Value, starts: Sequence[int]) -> Iterator[_Cuts]:
        if self.is_inlined(x) and type(x) is Instruction:
            own = (frozenset[int](),) * (len(starts) - x.ndim) + self.cuts[x]
            yield tuple(
                [frozenset(n + by for n in one) for one, by in zip(own, starts, strict=True)]
            )

    def _cuts_of(self, entry: Instruction) -> _Cuts:
        found, origin = list[_Cuts](), [0] * entry.ndim
        for x, box in _placed(entry):
            found += [_ends(box), *self._moved(x, [one.start for one in box])]
        if entry.primitive is indexing.read:
            origin = [-one.start for one in _box_of(entry, entry.source.shape) or ()]
        if entry.primitive is not indexing.join:
            given = entry.operands[:1] if entry.primitive in _WRITES else entry.operands
            found += [cuts for x in given for cuts in self._moved(x, origin)]
        return _union(found, entry.shape)

    def _add(self, entry: Instruction) -> None:
        inlined = [x for x in entry.operands if type(x) is Instruction and self.is_inlined(x)]
        depth = 1 + max([self._depths[x] for x in inlined], default=0)
        self.stored.update(
            x for x, box in _placed(entry) if type(x) is Instruction and x.shape != _size(box)
        )
        if depth > _DEEPEST or not _is_affordable(self._cuts_of(entry), entry.shape):
            self.stored.update(inlined)
        if _is_affordable(cuts := self._cuts_of(entry), entry.shape):
            self.cuts[entry], self._depths[entry] = cuts, 1 if depth > _DEEPEST else depth


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._found, self.tape = _Analysis(graph), SimplifyingTape()
        self.values: Environment = dict(
            zip(graph.inputs, self.tape.inputs_like(graph.inputs), strict=True)
        )
        self._parts: dict[tuple[Instruction, _Box], Value] = {}
        # Arrays that are cut alike have pieces of one shape, which can share a loop.
        self._shared: dict[Shape, _Cuts] = {}
        for entry, cuts in self._found.cuts.items():
            both = _union([cuts, self._shared.get(entry.shape, cuts)], entry.shape)
            self._shared[entry.shape] = both if _is_affordable(both, entry.shape) else cuts
        for entry in graph.instructions:
            self.values[entry] = self._whole(entry)

    def _whole(self, entry: Instruction) -> object:
        """Most of these are never read, and go as dead code."""
        primitive, operands = entry.primitive, looked_up(self.values, entry.operands)
        if isinstance(primitive, Loop):
            body = with_fused_stencils(primitive.body)
            return self.tape.append_compound(primitive.with_graphs([body]), operands)
        cuts = self._found.cuts.get(entry, ())
        if not any(cuts):
            return self.tape.append_or_fold(entry, operands)
        shared = _union([cuts, self._shared[entry.shape]], entry.shape)
        pieces = _pieces(shared if _is_affordable(shared, entry.shape) else cuts, entry.shape)
        return self._joined(entry, pieces, ())

    def _joined(self, entry: Instruction, pieces: list[list[range]], box: _Box) -> Value:
        if len(box) == entry.ndim:
            return layout.broadcast_to(self._computed(entry, box), _size(box))
        parts = [self._joined(entry, pieces, (*box, one)) for one in pieces[len(box)]]
        return parts[0] if len(parts) == 1 else indexing.concatenate(parts, len(box) - entry.ndim)

    def _part(self, x: Value, box: _Box) -> Value:
        """What `x` broadcasts to in a box that crosses none of its cuts."""
        if not x.shape:
            return looked_up(self.values, [x])[0]  # type: ignore[no-any-return]
        pairs = zip(box[len(box) - len(x.shape) :], x.shape, strict=True)
        box = tuple([one if n > 1 else range(1) for one, n in pairs])
        if type(x) is Instruction and self._found.is_inlined(x):
            return self._computed(x, box)
        return indexing.read(looked_up(self.values, [x])[0], at=region(*box))

    def _computed(self, entry: Instruction, box: _Box) -> Value:
        if (entry, box) not in self._parts:
            self._parts[entry, box] = self._compute(entry, box)
        return self._parts[entry, box]

    def _compute(self, entry: Instruction, box: _Box) -> Value:
        primitive, first = entry.primitive, entry.operands[0]
        if primitive is indexing.read:
            return self._part(first, _shifted(box, _box_of(entry, first.shape) or (), 1))
        if primitive in _CHEAP:
            parts = [self._part(x, box) for x in entry.operands]
            return parts[0] if primitive is layout.broadcast else primitive(*parts)
        for x, place in _placed(entry):
            if all(one.start in outer for one, outer in zip(box, place, strict=True)):
                new = self._laid(x, place, _shifted(box, place, -1))
                return (
                    _sum(self._part(first, box), new) if primitive is indexing.accumulate else new
                )
        return self._part(first, box)

    def _laid(self, x: Value, place: _Box, box: _Box) -> Value:
        """A write at a single position has dropped that axis from its operand."""
        if x.shape == _size(place):
            return self._part(x, box)
        return indexing.read(
            layout.reshape_to(looked_up(self.values, [x])[0], _size(place)), at=region(*box)
        )


def _sum(total: Value, term: Value) -> Value:
    """As in the write that it stands for, the sign of a zero does not matter."""
    return term if type(total) is not Instruction and not total.any() else total + term


def _shifted(box: _Box, by: _Box, sign: int) -> _Box:
    pairs = zip(box, by, strict=True)
    return tuple([range(x.start + sign * y.start, x.stop + sign * y.start) for x, y in pairs])


def with_fused_stencils(graph: Graph) -> Graph:
    """For a graph that will not be differentiated any more."""
    if not any(map(_lays_shift, at_every_depth(graph.instructions))):
        return graph
    with np.errstate(all="ignore"):
        rewriter = _Rewriter(graph)
    fused = graph_of(rewriter.tape, looked_up(rewriter.values, graph.outputs))
    rewriter.tape.release()
    return fused
