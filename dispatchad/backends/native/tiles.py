"""Running statements over long arrays a tile of rows at a time.

What they hand to each other then stays in the cache, and threads can share the tiles. The tiles
make up a fixed number of parts, each with totals of its own, which are combined in order. So the
result does not depend on the number of threads.
"""

import math
from collections import Counter
from collections.abc import Sequence

from dispatchad.backends.lowering.buffers import Buffer, whole
from dispatchad.backends.native.fusion import Item, Tile, Tiled, fused, uses
from dispatchad.backends.native.ir import TYPES
from dispatchad.backends.native.lanes import neutral
from dispatchad.backends.native.rowwise import (
    Group,
    Links,
    Split,
    around,
    is_total,
    with_rows_first,
)
from dispatchad.backends.native.statements import PRODUCT, Access, Source, Statement, own_shape
from dispatchad.backends.native.work import WORK_PER_THREAD, work_of
from dispatchad.ir import Shape

SMALLEST = 8192  # elements of a statement; less stays in the cache anyway
TILE_BYTES = 1 << 17
_FEWEST_ROWS, _FEWEST_CONTIGUOUS = 4, 32
_FEWEST_SUMMED = 128  # rows in a tile, to repay summing the lanes of a vector
_SHORT = 32  # elements along an axis
_MOST_PARTS, _PARTS_PER_THREAD = 32, 4
# A part does at least this much work for each element of its totals.
_WORK_PER_TOTAL = 32
_SEARCH_BUDGET = 50_000
_CACHE_LINE = 8  # elements


def _is_awkward(statement: Statement) -> bool:
    """Whether the axes that are contiguous in memory are too short to fill vectors."""
    accesses = [statement.out, *statement.reads]
    pairs = [pair for x in accesses for pair in zip(statement.shape, x.strides, strict=True)]
    return any(stride == 1 and length < _SHORT and length % 16 for length, stride in pairs)


class _Tiling:
    """`users` counts the items that touch each buffer. One that is needed later has one more."""

    def __init__(self, group: Group, users: Counter[Buffer]) -> None:
        self._group, self._statements = group, list(group.statements.values())[::-1]
        self._rows, self._work = self._statements[0].shape[0], sum(map(work_of, self._statements))
        own = Counter(x for s in self._statements for x in {*uses(s)[0], s.out.buffer})
        self._local = {x for x in group.written if own[x] == users[x] and self._is_by_rows(x)}
        self._total_size = sum(x.size for x in group.totals)
        self._is_one_loop = len({(s.shape, s.operation == PRODUCT) for s in self._statements}) == 1
        awkward = sum(work_of(s) for s in self._statements if _is_awkward(s))
        # Whether the local buffers have the rows innermost.
        self._turns = 2 * awkward > self._work and self._rows >= _SHORT and not self._is_one_loop
        self._length = self._tile_length()
        self._tiles = max(1, round(self._rows / self._length))
        self._length = self._rows if self._tiles == 1 else self._length
        self._last = self._rows - (self._tiles - 1) * self._length
        self._parts = self._part_count()

    def _is_by_rows(self, buffer: Buffer) -> bool:
        window = self._group.windows.get(buffer)
        if window is None:
            return False
        return window.high < window.stride and buffer.size % (self._rows * window.stride) == 0

    def _touched(self) -> tuple[float, float]:
        """The bytes for each row, and the bytes that every tile touches."""
        by_row, shared = dict[Buffer, int](), dict[Buffer, int]()
        for statement in self._statements:
            for x in (statement.out, *statement.reads):
                size = math.prod(own_shape(x, statement.shape)[1:]) * x.buffer.dtype.itemsize
                (by_row if x.strides[0] else shared)[x.buffer] = size
        # Most links in a chain of elementwise statements never leave the registers.
        sizes = sorted(by_row.values(), reverse=True)
        return sum(size / rank for rank, size in enumerate(sizes, 1)), sum(shared.values())

    def _tile_length(self) -> int:
        each, shared = self._touched()
        accesses = [x for s in self._statements for x in (s.out, *s.reads)]
        is_contiguous = self._turns or any(x.strides[0] == 1 for x in accesses)
        unit = _FEWEST_CONTIGUOUS if is_contiguous else _FEWEST_ROWS
        rows = max(TILE_BYTES, 4 * shared) / max(each, 1)
        if self._turns and any(map(_is_long_product, self._statements)):
            rows = max(rows, _FEWEST_SUMMED)
        if self._work >= 2 * WORK_PER_THREAD:
            rows = min(rows, self._rows / (2 * _PARTS_PER_THREAD))
        return max(1, round(rows / unit)) * unit

    def _part_count(self) -> int:
        wanted = _PARTS_PER_THREAD * self._work // WORK_PER_THREAD
        affordable = self._work // (_WORK_PER_TOTAL * self._total_size + 1)
        most = min(self._tiles, _MOST_PARTS, wanted, affordable)
        # With a power of two, most machines have an equal share for each thread.
        return 1 << most.bit_length() - 1 if self._work >= 2 * WORK_PER_THREAD and most else 1

    @property
    def gain(self) -> float:
        """Roughly the work that it saves: through the cache, full vectors and threads."""
        reads = Counter(x.buffer for s in self._statements for x in s.reads if x.strides[0])
        spared = sum(x.size for x in self._local) + sum(x.size for x, n in reads.items() if n > 1)
        is_cached = self._tiles > 1 and not self._is_one_loop
        saved = is_cached * spared - (self._tiles + self._parts) * self._total_size
        return saved + self._work * (self._turns / 4 + (self._parts > 1) / 2)

    def items(self) -> list[Item]:
        """The tiles, between what starts the totals and what combines them."""
        before: list[Item] = [_zeroed(s.out, s) for s in self._statements if _is_long_product(s)]
        after: list[Item] = []
        partial = {}
        for total, combine in self._group.totals.items() if self._parts > 1 else ():
            partial[total], start, end = _in_parts(total, combine or "accumulate", self._parts)
            before.append(start)
            after.append(end)
        body = _Body(self._rows, self._length, self._last, self._turns, self._local, partial)
        statements = [new for one in self._statements for new in body.statements_for(one)]
        tile = Tile(self._length, self._last, frozenset(body.local))
        threads = max(1, min(self._parts, self._work // WORK_PER_THREAD))
        loops, shares = fused(statements, tile), frozenset(partial.values())
        return [*before, Tiled(loops, tile, self._tiles, self._parts, threads, shares), *after]


def _in_parts(total: Buffer, combine: str, count: int) -> tuple[Buffer, Statement, Statement]:
    """A buffer with a copy of `total` for each part, what starts those, and what combines them."""
    spacing = (total.size // _CACHE_LINE + 2) * _CACHE_LINE
    parts = Buffer(count * spacing, total.dtype)
    start = total.dtype.type(neutral(combine, TYPES[total.dtype]))
    terms = (Access(parts, 0, (spacing, 1)),)
    return (
        parts,
        Statement("copy", Access(parts, 0, (1,)), (start,), (parts.size,)),
        Statement("copy", Access(total, 0, (0, 1)), terms, (count, total.size), combine),
    )


class _Body:
    """Restates statements over all the rows as statements over those of one tile."""

    def __init__(
        self,
        rows: int,
        length: int,
        last: int,
        turns: bool,
        local: set[Buffer],
        partial: dict[Buffer, Buffer],
    ) -> None:
        self._rows, self._length, self._turns, self._partial = rows, length, turns, partial
        # An odd number of cache lines keeps the columns out of each other's way.
        self._room = (-(-max(length, last) // _CACHE_LINE) | 1) * _CACHE_LINE
        self._shrunk = {x: Buffer(x.size // rows * self._room, x.dtype) for x in local}
        self.local = set(self._shrunk.values())
        self._copies: dict[tuple[Access, Shape], Access] = {}

    def _moved(self, x: Access) -> Access:
        if x.buffer not in self._shrunk:
            return x._replace(buffer=self._partial.get(x.buffer, x.buffer))
        width = x.strides[0]
        period, across = self._rows * width, self._room if self._turns else 1

        def shrunk(step: int) -> int:
            return step * across if step % period else step // self._rows * self._room

        offset = shrunk(x.offset - x.offset % period) + shrunk(x.offset % period)
        strides = (1 if self._turns else width, *map(shrunk, x.strides[1:]))
        return Access(self._shrunk[x.buffer], offset, strides, x.by, shrunk(x.spacing), x.length)

    def _turned(self, x: Source, shape: Shape, copies: list[Statement]) -> Source:
        """What is read again and again across the rows is first copied with those innermost."""
        if type(x) is not Access or x.by is not None or abs(x.strides[0]) <= 1 or all(x.strides):
            return x
        own = own_shape(x, shape)
        if (x, own) not in self._copies:
            buffer = Buffer(math.prod(own[1:]) * self._room, x.buffer.dtype)
            turned = whole(buffer, (self._room, *own[1:]), first_axis_innermost=True)
            strides = tuple([s if n > 1 else 0 for n, s in zip(own, turned.strides, strict=True)])
            self._copies[x, own] = Access(buffer, 0, strides)
            self.local.add(buffer)
            copy = Statement("copy", self._copies[x, own], (x,), own)
            copies.append(with_rows_first(copy, 0, self._length))
        return self._copies[x, own]

    def statements_for(self, statement: Statement) -> list[Statement]:
        shape, copies = (self._length, *statement.shape[1:]), list[Statement]()
        new = statement.with_accesses(self._moved, shape)
        operands = tuple([self._turned(x, shape, copies) for x in new.operands if self._turns])
        operands = operands or new.operands
        self._copies = {x: y for x, y in self._copies.items() if x[0].buffer is not new.out.buffer}
        if not _is_long_product(new):
            return [*copies, Statement(new.operation, new.out, operands, shape, new.combine)]
        # A product overwrites its result, so a tile's share goes by way of an array of its own.
        share = new.out._replace(buffer=Buffer(statement.out.buffer.size, new.out.buffer.dtype))
        self.local.add(share.buffer)
        return [
            *copies,
            Statement(PRODUCT, share, operands, shape),
            Statement("copy", new.out, (share,), (1, *shape[1:]), "accumulate"),
        ]


def _is_long_product(statement: Statement) -> bool:
    """Whether it is a product that sums over the rows."""
    return statement.operation == PRODUCT and is_total(statement)


def _zeroed(out: Access, product: Statement) -> Statement:
    zero = out.buffer.dtype.type(0)
    return Statement("copy", out._replace(strides=out.strides[1:]), (zero,), product.shape[1:])


def _best(
    items: Sequence[Item], seed: Statement, kept: set[Buffer]
) -> tuple[Split, _Tiling] | None:
    users = Counter(x for reads, writes in map(uses, items) for x in {*reads, *writes})
    users.update(kept)
    links = Links(items)
    axes = [axis for axis, length in enumerate(seed.shape) if length >= 2 * _FEWEST_ROWS]
    splits = [split for axis in axes if (split := around(items, seed, axis, links))]
    options = [(split, _Tiling(split.group, users)) for split in splits]
    return max(options, key=lambda option: option[1].gain, default=None)


def in_tiles(items: Sequence[Item], kept: set[Buffer]) -> Sequence[Item]:
    """The items, with tiles around the largest statements wherever that pays."""
    seeds = [x for x in items if type(x) is Statement and x.size >= SMALLEST]
    tried: set[Statement] = set()
    searches = _SEARCH_BUDGET // (len(items) + 1)  # each one walks all the items
    for seed in sorted(seeds, key=lambda x: -work_of(x)):
        if seed in tried or (searches := searches - 1) < 0:
            continue
        if found := _best(items, seed, kept):
            (before, group, after), tiling = found
            tried.update(group.statements)
            items = [*before, *tiling.items(), *after] if tiling.gain > 0 else items
    return items
