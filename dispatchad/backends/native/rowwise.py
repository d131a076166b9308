"""Finding statements that can run together a few rows at a time, whatever their shapes."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native.fusion import Item, uses
from dispatchad.backends.native.statements import PRODUCT, Access, Statement


class Window(NamedTuple):
    """What row 0 touches of a buffer, in each of the stretches that `rows * stride` makes up."""

    stride: int
    low: int
    high: int


def window_of(x: Access, shape: Sequence[int]) -> Window | None:
    """None unless the rows keep apart. They are the first axis."""
    period = shape[0] * x.strides[0]
    if period <= 0:
        return None
    steps = [*zip(shape[1:], x.strides[1:], strict=True), (x.length, x.spacing)]
    reaches = [(length - 1) * stride for length, stride in steps if stride % period]
    low = (x.offset + sum(reach for reach in reaches if reach < 0)) % period
    high = low + sum(map(abs, reaches))
    return Window(x.strides[0], low, high) if high - low < x.strides[0] else None


def _covering(a: Window | None, b: Window | None) -> Window | None:
    if a is None or b is None or a.stride != b.stride:
        return None
    low, high = min(a.low, b.low), max(a.high, b.high)
    return Window(a.stride, low, high) if high - low < a.stride else None


def with_rows_first(statement: Statement, axis: int, rows: int) -> Statement:
    """With `axis` cut into so many rows, which come first, and without unit axes."""
    rest = statement.shape[axis] // rows
    lengths = (*statement.shape[:axis], rest, *statement.shape[axis + 1 :])
    kept = [i for i, length in enumerate(lengths) if length > 1]

    def turned(x: Access) -> Access:
        return x._replace(strides=(x.strides[axis] * rest, *[x.strides[i] for i in kept]))

    return statement.with_accesses(turned, (rows, *[lengths[i] for i in kept]))


def is_total(statement: Statement) -> bool:
    """Whether all the rows add to the same elements."""
    return not statement.out.strides[0]


def _can_run_by_rows(statement: Statement) -> bool:
    if statement.operation == PRODUCT:
        return sum(not stride for stride in statement.out.strides) == 1
    is_last_write = statement.out.by is not None or is_total(statement)
    return statement.combine is not None or not is_last_write


class Links:
    """Which statements touch each buffer."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._users: dict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
        for statement in (x for x in items if type(x) is Statement and x.size):
            for x in (statement.out, *statement.reads):
                self._users[x.buffer].append((statement, x))
        self._written = {x.out.buffer for x in items if type(x) is Statement}

    def by_rows(self, seed: Statement, axis: int) -> dict[Statement, Statement]:
        """The statements that share their rows with an axis of `seed`, each with those first."""
        rows, seen = seed.shape[axis], set()
        found = {seed: with_rows_first(seed, axis, rows)}
        # What a statement hands on says more about its rows than an input that it merely shares.
        first = [found[seed].out, *found[seed].reads]
        pending = deque(sorted(first, key=lambda x: x.buffer not in self._written))
        while pending:
            x = pending.popleft()
            if not x.strides[0] or x.buffer in seen:
                continue
            seen.add(x.buffer)
            for other, own in self._sharing(x, rows):
                if other not in found:
                    found[other] = new = with_rows_first(other, own, rows)
                    for y in (new.out, *new.reads):
                        (pending.appendleft if y.buffer in self._written else pending.append)(y)
        return {x: turned for x, turned in found.items() if _can_run_by_rows(turned)}

    def _sharing(self, x: Access, rows: int) -> Iterator[tuple[Statement, int]]:
        for other, access in self._users[x.buffer]:
            for axis, length in enumerate(other.shape):
                if length % rows == 0 and access.strides[axis] * length == x.strides[0] * rows:
                    yield other, axis


class Group:
    """Statements in which no row depends on another. It is built from the last to the first."""

    def __init__(self) -> None:
        self.statements: dict[Statement, Statement] = {}  # each with its rows first
        self.windows: dict[Buffer, Window | None] = {}
        self.written: set[Buffer] = set()
        self.totals: dict[Buffer, str | None] = {}  # how each is combined

    def takes(self, original: Statement, statement: Statement) -> bool:
        out, windows = statement.out.buffer, dict[Buffer, Window | None]()
        is_added = is_total(statement)
        for x in statement.reads if is_added else (statement.out, *statement.reads):
            own = window_of(x, statement.shape)
            windows[x.buffer] = _covering(
                own, windows.get(x.buffer, self.windows.get(x.buffer, own))
            )
        if any(x in self.totals or (not one and x in self.written) for x, one in windows.items()):
            return False
        if is_added:
            is_alike = self.totals.get(out, statement.combine) == statement.combine
            if out in windows or out in self.windows or not is_alike:
                return False
            if out in self.totals and statement.combine is None:
                return False
            self.totals[out] = statement.combine
        elif windows[out] is None:
            return False
        self.statements[original] = statement
        self.windows |= windows
        self.written.add(out)
        return True


class _Uses:
    def __init__(self) -> None:
        self._used: set[Buffer] = set()
        self._written: set[Buffer] = set()

    def add(self, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        self._used.update(reads, writes)
        self._written.update(writes)

    def clash(self, reads: Sequence[Buffer], writes: Sequence[Buffer]) -> bool:
        return not (self._used.isdisjoint(writes) and self._written.isdisjoint(reads))


class Split(NamedTuple):
    before: list[Item]
    group: Group
    after: list[Item]


def _last_group(items: Sequence[Item], by_rows: Mapping[Statement, Statement]) -> Split:
    """Guards, loops and NumPy's calls keep their order. A statement moves out of the way."""
    split, earlier, grouped = Split([], Group(), []), _Uses(), _Uses()
    for item in reversed(items):
        used, is_free = uses(item), type(item) is Statement or not split.group.statements
        is_free = is_free and not earlier.clash(*used)
        turned = by_rows.get(item) if type(item) is Statement else None
        if is_free and type(item) is Statement and turned and split.group.takes(item, turned):
            grouped.add(*used)
        elif is_free and not grouped.clash(*used):
            split.after.append(item)
        else:
            split.before.append(item)
            earlier.add(*used)
    return Split(split.before[::-1], split.group, split.after[::-1])


def _free_of(items: Sequence[Item], is_wanted: Callable[[Item], bool]) -> Iterator[Item]:
    """The wanted items that need not wait for any of the others."""
    others = _Uses()
    for item in items:
        if not others.clash(*uses(item)) and is_wanted(item):
            yield item
        else:
            others.add(*uses(item))


def _without_reductions(
    later: list[Item], group: Group, by_rows: Mapping[Statement, Statement]
) -> list[Item]:
    """Move into the group what reduces its arrays, which would otherwise have to be stored."""

    def is_by_rows(item: Item) -> bool:
        return (
            type(item) is Statement
            and item in by_rows
            and group.totals.keys().isdisjoint(uses(item)[0])
        )

    free = [x for x in _free_of(later, is_by_rows) if type(x) is Statement]
    wanted, needed = set[Statement](), set[Buffer]()
    for statement in reversed(free):
        is_reduction = statement.combine or statement.operation == PRODUCT
        if is_reduction or statement.out.buffer in needed:
            wanted.add(statement)
            needed.update(*uses(statement))
    earlier = list(group.statements)

    def is_taken(item: Item) -> bool:
        return type(item) is Statement and item in wanted and group.takes(item, by_rows[item])

    moved = [x for x in _free_of(later, is_taken) if type(x) is Statement]
    group.statements = {x: group.statements[x] for x in [*reversed(moved), *earlier]}
    return [x for x in later if type(x) is not Statement or x not in group.statements]


def around(items: Sequence[Item], seed: Statement, axis: int, links: Links) -> Split | None:
    """The items in a new order, with a group that has `seed` and runs along one of its axes."""
    by_rows, after = links.by_rows(seed, axis), list[Item]()
    while seed in by_rows:
        items, group, later = _last_group(items, by_rows)
        if seed in group.statements:
            return Split(list(items), group, _without_reductions(later + after, group, by_rows))
        if any(x is seed for x in later) or not group.statements:
            break
        after = [*reversed(group.statements), *later, *after]
    return None
