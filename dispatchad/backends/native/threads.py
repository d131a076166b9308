"""Splitting long loops across cores.

The parts are fixed when a tape is compiled and their sums are added in order, so results do not
vary from run to run. Each call starts and joins its own threads, which leaves nothing running for
a fork to trip over.
"""

import ctypes
import os
from collections.abc import Sequence

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native.fusion import FusedLoop, Item, Together
from dispatchad.backends.native.ir import Function, address
from dispatchad.backends.native.statements import Access, Statement

# In simple operations: several times what it costs to start a thread.
_WORK_PER_THREAD = 1_500_000
_COSTLY = {
    "divide": 4,
    "sqrt": 8,
    **dict.fromkeys(["exp", "log", "log1p", "tanh", "near_sin", "near_cos", "power"], 16),
}
_MOST_THREADS = 16
_CACHE_LINE = 8  # elements


def cores() -> int:
    if os.name != "posix":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_total(statement: Statement) -> bool:
    """Whether it folds the whole loop into one number that may start from zero."""
    is_foldable = statement.combine in ("accumulate", "bitwise_or") and statement.out.by is None
    return is_foldable and not any(statement.out.strides)


def _axis_to_split(loop: FusedLoop, count: int) -> int | None:
    """The outermost axis along which no two parts would write one element."""
    outs = [statement.out for statement in loop.statements if not _is_total(statement)]
    if any(out.by is not None for out in outs):
        return None
    fit = [
        axis
        for axis, length in enumerate(loop.shape)
        if length >= 4 * count and all(out.strides[axis] for out in outs)
    ]
    return max(fit, key=lambda axis: sum(abs(out.strides[axis]) for out in outs), default=None)


def _moved(x: Access, axis: int, start: int) -> Access:
    by = None if x.by is None else _moved(x.by, axis, start)
    return x._replace(offset=x.offset + start * x.strides[axis], by=by)


def _split(loop: FusedLoop, axis: int, count: int) -> list[Item]:
    before, parts, after = [], [], []
    length = -(-loop.shape[axis] // count)
    for start in range(0, loop.shape[axis], length):
        shape = (*loop.shape[:axis], min(length, loop.shape[axis] - start), *loop.shape[axis + 1 :])
        parts.append(FusedLoop(shape))
        for statement in loop.statements:
            out = _moved(statement.out, axis, start)
            if _is_total(statement):
                dtype = out.buffer.dtype
                out = Access(Buffer(4 * _CACHE_LINE, dtype), 0, out.strides)
                own, total = out._replace(strides=()), statement.out._replace(strides=())
                before.append(Statement("copy", own, (dtype.type(0),), ()))
                after.append(Statement("copy", total, (own,), (), statement.combine))
            operands = tuple(
                _moved(x, axis, start) if type(x) is Access else x for x in statement.operands
            )
            moved = Statement(statement.operation, out, operands, shape, statement.combine)
            parts[-1].add(moved, moved.reads)
    return [*before, Together(parts), *after]


def _spread(loop: FusedLoop, most: int) -> list[Item]:
    work = sum(s.size * _COSTLY.get(s.operation, 1) for s in loop.statements)
    count = min(most, work // _WORK_PER_THREAD)
    axis = _axis_to_split(loop, count) if count > 1 else None
    return [loop] if axis is None else _split(loop, axis, count)


def across_cores(items: Sequence[Item]) -> list[Item]:
    most = min(cores(), _MOST_THREADS)
    return [new for x in items for new in (_spread(x, most) if type(x) is FusedLoop else [x])]


def _posix(name: str) -> str:
    return address(ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0)


def run_together(f: Function, tasks: Sequence[str]) -> None:
    """Call each of the functions on the workspace. One that gets no thread runs on this one."""
    threads = []
    for task in tasks[1:]:
        thread = f.slot("i64")
        status = f.effect(
            f"call i32 {_posix('pthread_create')}(ptr {thread}, ptr null, ptr {task}, ptr %w)"
        )
        threads.append((task, thread, f.pure(f"icmp eq i32 {status}, 0")))
    f.effect(f"call ptr {tasks[0]}(ptr %w)")
    for task, thread, started in threads:
        name = f.label()
        f.lines += [f"br i1 {started}, label %{name}.join, label %{name}.here", f"{name}.join:"]
        f.effect(f"call i32 {_posix('pthread_join')}(i64 {f.load('i64', thread)}, ptr null)")
        f.lines += [f"br label %{name}", f"{name}.here:"]
        f.effect(f"call ptr {task}(ptr %w)")
        f.lines += [f"br label %{name}", f"{name}:"]
