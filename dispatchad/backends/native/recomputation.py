"""Computing a value again at each use, where that is cheaper than storing and reloading it."""

from collections import Counter
from collections.abc import Sequence

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native.fusion import Item, uses
from dispatchad.backends.native.statements import Access, Statement

_CHEAP = frozenset({"copy", "add", "subtract", "multiply", "negative"})
_SMALLEST = 1024  # elements; less than this stays in the nearest cache anyway


def _is_cheap(
    item: Statement, writes: Counter[Buffer], last_write: dict[Buffer, int], time: int
) -> bool:
    """One quick operation on sources that never change, and take no more room than its result."""
    if item.size < _SMALLEST or item.operation not in _CHEAP:
        return False
    out, sources = item.out, {x.buffer for x in item.reads}
    if item.combine or out.by is not None or writes[out.buffer] > 1 or out.buffer.size != item.size:
        return False
    is_stable = all(last_write.get(buffer, -1) < time for buffer in sources)
    room = sum(buffer.size for buffer in sources)
    return is_stable and (room < item.size or (room == item.size and item.operation != "copy"))


def _with_own_copies(reader: Statement, cheap: dict[Buffer, Statement]) -> list[Statement]:
    copies, operands = [], []
    for x in reader.operands:
        if (
            type(x) is Access
            and (origin := cheap.get(x.buffer))
            and origin.out == x
            and origin.shape == reader.shape
        ):
            x = x._replace(buffer=Buffer(x.buffer.size, x.buffer.dtype))
            copies.append(Statement(origin.operation, x, origin.operands, origin.shape))
        operands.append(x)
    if not copies:
        return [reader]
    return [
        *copies,
        Statement(reader.operation, reader.out, tuple(operands), reader.shape, reader.combine),
    ]


def with_recomputation(items: Sequence[Item], kept: set[Buffer]) -> Sequence[Item]:
    if not any(type(item) is Statement and item.size >= _SMALLEST for item in items):
        return items
    written = [(time, buffer) for time, item in enumerate(items) for buffer in uses(item)[1]]
    writes, last_write = Counter(b for _, b in written), {b: time for time, b in written}
    cheap = {
        x.out.buffer: x
        for time, x in enumerate(items)
        if type(x) is Statement
        and _is_cheap(x, writes, last_write, time)
        and x.out.buffer not in kept
    }
    changed = [
        new for x in items for new in (_with_own_copies(x, cheap) if type(x) is Statement else [x])
    ]
    # An original that is no longer read goes, and then so do its own copies of others.
    made = cheap.keys() | ({x for item in changed for x in uses(item)[1]} - writes.keys())
    while unread := made - {buffer for item in changed for buffer in uses(item)[0]}:
        changed = [x for x in changed if type(x) is not Statement or x.out.buffer not in unread]
        made -= unread
    return changed
