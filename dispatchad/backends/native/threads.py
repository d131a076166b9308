"""Sharing the parts of a tiled loop among threads.

Each call starts and joins its own threads, which leaves nothing running for a fork to trip over.
"""

import ctypes
import os
from collections.abc import Callable, Sequence

from dispatchad.backends.lowering.buffers import Buffer, Planner
from dispatchad.backends.native.fusion import FusedLoop, Tiled
from dispatchad.backends.native.ir import TYPES, address
from dispatchad.backends.native.lanes import moved
from dispatchad.backends.native.registers import Registers
from dispatchad.backends.native.routines import repeating
from dispatchad.ir import INDEX
from dispatchad.processors import most_threads

_WORD = 8
_LINE = 64  # bytes


def _posix(name: str) -> str:
    return address(ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0)


def _team() -> str:
    """Call a task on the workspace from up to `count` threads, of which this is one."""
    return f"""define internal void @team(ptr %w, ptr %task, i64 %count) noinline optnone {{
%thread = alloca i64
%others = sub i64 %count, 1
%is_last = icmp sle i64 %others, 0
br i1 %is_last, label %alone, label %start
start:
%status = call i32 {_posix("pthread_create")}(ptr %thread, ptr null, ptr %task, ptr %w)
%has_started = icmp eq i32 %status, 0
br i1 %has_started, label %join, label %alone
join:
call void @team(ptr %w, ptr %task, i64 %others)
%id = load i64, ptr %thread
call i32 {_posix("pthread_join")}(i64 %id, ptr null)
ret void
alone:
call ptr %task(ptr %w)
ret void
}}"""


def _scratch_size(tiled: Tiled, pointers: Sequence[Sequence[Buffer]]) -> int:
    """Place the local buffers within the memory that each thread has for itself."""
    planner = Planner()
    last_use = {x: time for time, buffers in enumerate(pointers) for x in buffers}
    for time, buffers in enumerate(pointers):
        local = [x for x in buffers if x in tiled.tile.local]
        for buffer in local:
            planner.place(buffer)
        for buffer in local:
            if last_use[buffer] == time:
                planner.release(buffer)
    return (planner.size // _LINE + 1) * _LINE


class Task:
    """A function of the workspace that takes parts until none is left. Any thread may run it."""

    def __init__(
        self, tiled: Tiled, registers: Registers, used: Sequence[Sequence[Buffer]]
    ) -> None:
        """`registers` are those of a new function. `used` has the buffers of each kernel."""
        self._tiled, self._registers, self._f = tiled, registers, registers.f
        self.threads = min(tiled.threads, most_threads())
        self._scratch_size = _scratch_size(tiled, used)
        # It holds a count of the parts that are taken, one of the threads, then their scratch.
        self.memory = Buffer((4 * _LINE + self.threads * self._scratch_size) // _WORD, INDEX)

    def _take(self, counter: int) -> str:
        place = self._registers.pointer(self.memory, counter)
        return self._f.effect(f"atomicrmw add ptr {place}, i64 1 monotonic")

    def pointer(self, buffer: Buffer, offset: int) -> str:
        f, tiled = self._f, self._tiled
        if buffer in tiled.tile.local:
            return f.offset(self._scratch, buffer.start + offset * buffer.dtype.itemsize)
        pointer = self._registers.pointer(buffer, offset)
        if buffer not in tiled.partial:
            return pointer
        own = f.pure(f"mul i64 {self._part}, {buffer.size // tiled.parts}")
        return moved(f, TYPES[buffer.dtype], pointer, own)

    def text(self, name: str, call: Callable[[FusedLoop, list[str]], None]) -> str:
        """`call` writes the call of a loop's kernel, with these further arguments."""
        f, tiled = self._f, self._tiled
        own = f.pure(f"mul i64 {self._take(1)}, {self._scratch_size}")
        self._scratch = moved(f, "i8", self._registers.pointer(self.memory, _LINE // _WORD), own)
        f.enter("take")
        self._part = part = self._take(0)
        f.lines += [
            f"br i1 {f.pure(f'icmp ult i64 {part}, {tiled.parts}')}, label %run, label %end"
        ]
        f.lines += ["end:", "ret ptr null", "run:"]
        first, stop = map(self._first_tile, (part, f.pure(f"add i64 {part}, 1")))
        with repeating(f, f.pure(f"sub i64 {stop}, {first}")) as counter:
            tile = f.pure(f"add i64 {first}, {counter}")
            is_last = f.pure(f"icmp eq i64 {tile}, {tiled.tiles - 1}")
            rows = f.select(is_last, "i64", str(tiled.tile.last_rows), str(tiled.tile.rows))
            start = f.pure(f"mul i64 {tile}, {tiled.tile.rows}")
            for loop in tiled.loops:
                call(loop, [f"i64 {start}", f"i64 {rows}"])
        f.lines.append("br label %take")
        return f.text(f"define internal ptr {name}(ptr %w) nounwind noinline optnone")

    def _first_tile(self, part: str) -> str:
        f, tiled = self._f, self._tiled
        return f.pure(f"udiv i64 {f.pure(f'mul i64 {part}, {tiled.tiles}')}, {tiled.parts}")

    def run(self, name: str, caller: Registers, allowed: str) -> None:
        """Write its call. `allowed` is where the most threads for this call are found."""
        f = caller.f
        for counter in range(2):
            f.store("i64", "0", caller.pointer(self.memory, counter))
        if self.threads == 1 or os.name != "posix":
            f.effect(f"call ptr {name}(ptr %w)")
            return
        f.declarations.add(_team())
        count = f.intrinsic("umin", "i64", f.load("i64", allowed), str(self.threads))
        f.lines.append(f"call void @team(ptr %w, ptr {name}, i64 {count})")
