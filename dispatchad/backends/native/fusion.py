"""Putting statements of one shape into shared loops, each as late as its first use allows.

Late is what the reverse sweep wants: a slope is computed in the loop that consumes it, and is
never stored.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, final

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.lowering.steps import Repeat, buffers_of
from dispatchad.backends.native import vector_math
from dispatchad.backends.native.routines import KernelCall
from dispatchad.backends.native.statements import (
    PRODUCT,
    UNROLLED,
    Access,
    BlasCall,
    Guard,
    Statement,
    Translated,
)
from dispatchad.ir import Shape

_LARGEST_LOOP = 160  # statements; longer bodies run out of registers and compile slowly
# A loop further back than this from the first use would keep the result alive for too long.
_FURTHEST = 6
_WORTH_A_VECTOR = 8  # elements


class Tile(NamedTuple):
    """How many rows each has, and the buffers that hold just those."""

    rows: int
    last_rows: int
    local: frozenset[Buffer]


@final
class FusedLoop:
    """Statements that run together, element by element."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.tile: Tile | None = None  # if its first axis is the rows of one
        self.statements: list[Statement] = []
        self._accesses: dict[Buffer, set[Access]] = defaultdict(set)
        self._written: set[Buffer] = set()
        # Written in such a way that one element is not finished within its own iteration.
        self._sealed: set[Buffer] = set()

    def accepts(self, statement: Statement, reads: list[Access]) -> bool:
        """Whether `statement` can lead each iteration, in place of running before the loop."""
        out = statement.out
        if len(self.statements) >= _LARGEST_LOOP or out.buffer in self._sealed:
            return False
        if PRODUCT in (statement.operation, self.statements[0].operation):
            return False
        others = self._accesses.get(out.buffer)
        if others and (_is_spread(statement) or not self._is_apart(out, others)):
            return False
        return all(
            x.buffer not in self._written
            or (x.buffer not in self._sealed and self._is_apart(x, self._accesses[x.buffer]))
            for x in reads
        )

    def _is_apart(self, x: Access, others: set[Access]) -> bool:
        """Whether each of the others is `x` itself, or never touches an element that `x` does."""
        return all(other == x or _are_disjoint(x, other, self.shape) for other in others)

    def add(self, statement: Statement, reads: list[Access]) -> None:
        self.statements.append(statement)
        for x in (statement.out, *reads):
            self._accesses[x.buffer].add(x)
        self._written.add(statement.out.buffer)
        if _is_spread(statement):
            self._sealed.add(statement.out.buffer)

    @property
    def buffers(self) -> list[Buffer]:
        return list(self._accesses)

    @property
    def written(self) -> set[Buffer]:
        return self._written

    @property
    def transient(self) -> set[Buffer]:
        """Those whose elements are finished within an iteration, and so could be registers."""
        return self._written - self._sealed


@final
class Tiled(NamedTuple):
    """Loops that run for one tile after another. Parts of the tiles may run at the same time."""

    loops: list[FusedLoop]
    tile: Tile
    tiles: int
    parts: int
    threads: int  # the most that are worth starting
    partial: frozenset[Buffer]  # each part has an equal share of these


Work: TypeAlias = Translated | FusedLoop | Tiled
# What a schedule is made of.
Item: TypeAlias = Work | Repeat[Work]


def _are_disjoint(a: Access, b: Access, shape: Shape) -> bool:
    if a.strides != b.strides or a.by is not None or b.by is not None:
        return False
    distance = abs(a.offset - b.offset)
    reach = sum((n - 1) * abs(stride) for n, stride in zip(shape, a.strides, strict=True))
    return distance > reach or distance % math.gcd(*a.strides) != 0


def _is_spread(statement: Statement) -> bool:
    """Whether several iterations may write the same element."""
    pairs = zip(statement.shape, statement.out.strides, strict=True)
    return statement.out.by is not None or any(n > 1 and not stride for n, stride in pairs)


def is_unrolled(statement: Statement) -> bool:
    return statement.size <= UNROLLED


def _looped_shapes(items: Sequence[Item]) -> set[Shape]:
    """Those that are too large to unroll, or on which one vector can replace many calls."""
    return {
        x.shape
        for x in items
        if type(x) is Statement
        and (not is_unrolled(x) or (x.size >= _WORTH_A_VECTOR and x.operation in vector_math.NAMES))
    }


def uses(item: Item) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that an item of a schedule reads, and those that it writes."""
    if type(item) is Statement:
        return [x.buffer for x in item.reads], [item.out.buffer]
    if type(item) is FusedLoop:
        return item.buffers, list(item.written)
    if type(item) is Tiled:
        used = [x for loop in item.loops for x in loop.buffers if x not in item.tile.local]
        return used, [x for x in used if any(x in loop.written for loop in item.loops)]
    if type(item) is Guard:
        return [item.flag.buffer] if type(item.flag) is Access else [], []
    if type(item) is BlasCall:
        return [item.a.buffer, item.b.buffer], [item.out.buffer]
    if type(item) is KernelCall:
        return [x.buffer for x in item.operands], [x.buffer for x in item.outs]
    if type(item) is Repeat:
        return buffers_of(item), item.changing
    return buffers_of(item)[1:], [item.out.buffer]


class _Scheduler:
    """Works from the last item to the first, so a higher place is an earlier one.

    Odd places hold one loop or call each. Even places hold the unrolled statements between them.
    """

    def __init__(self, looped: set[Shape]) -> None:
        self.looped = looped  # statements of other shapes are unrolled
        self.places: list[list[Item]] = [[]]
        self.fused: dict[int, FusedLoop] = {}  # by place
        self.loops: dict[Shape, list[int]] = defaultdict(list)
        # For each buffer, the earliest place that uses it, and the earliest that writes it.
        self.used: dict[Buffer, int] = {}
        self.written: dict[Buffer, int] = {}

    def add(self, item: Item) -> None:
        reads, writes = uses(item)
        latest = 0
        for buffer in writes:
            latest = max(latest, self.used.get(buffer, 0))
        for buffer in reads:
            latest = max(latest, self.written.get(buffer, 0))
        place = self._place(item, latest)
        for buffer in (*reads, *writes):
            if self.used.get(buffer, 0) < place:
                self.used[buffer] = place
        for buffer in writes:
            self.written[buffer] = place

    def _place(self, item: Item, latest: int) -> int:
        if type(item) is Statement and item.shape in self.looped:
            return self._place_in_loop(item, latest)
        if type(item) in (Statement, Guard):
            # A guard stays where it is, so that nothing costly runs on the wrong path.
            place = len(self.places) - 1 if type(item) is Guard else latest + latest % 2
            self.places[place].append(item)
            return place
        self.places += [[item], []]
        return len(self.places) - 2

    def _place_in_loop(self, statement: Statement, latest: int) -> int:
        reads, loops = statement.reads, self.loops[statement.shape]
        first = bisect.bisect_left(loops, latest)
        for place in loops[first : first + _FURTHEST]:
            if self.fused[place].accepts(statement, reads):
                self.fused[place].add(statement, reads)
                return place
        loop = self.fused[len(self.places)] = FusedLoop(statement.shape)
        loop.add(statement, reads)
        loops.append(len(self.places))
        self.places += [[loop], []]
        return loops[-1]

    def ordered(self, items: Sequence[Item]) -> list[Item]:
        for item in reversed(items):
            self.add(item)
        for loop in self.fused.values():
            loop.statements.reverse()
        return [item for place in self.places[::-1] for item in place[::-1]]


def schedule(items: Iterable[Item]) -> list[Item]:
    """The items in an order to run them in, with every large statement inside a `FusedLoop`."""
    items = [item for item in items if type(item) is not Statement or item.size]
    shapes = _looped_shapes(items)
    if not shapes:
        return items
    first = next(i for i, x in enumerate(items) if type(x) is Statement and x.shape in shapes)
    return items[:first] + _Scheduler(shapes).ordered(items[first:])


def fused(statements: Sequence[Statement], tile: Tile) -> list[FusedLoop]:
    """The loops of a tile. One that runs along no rows takes the tile's arguments all the same."""
    scheduler = _Scheduler({statement.shape for statement in statements})
    loops = [x for x in scheduler.ordered(statements) if type(x) is FusedLoop]
    for loop in loops:
        loop.tile = tile if loop.shape[0] == tile.rows else tile._replace(last_rows=loop.shape[0])
    return loops
