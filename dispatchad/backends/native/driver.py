"""The code that does the scalar work, repeats loops and calls the kernels, in schedule order."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from dispatchad.backends.lowering.buffers import Buffer, Planner
from dispatchad.backends.lowering.steps import Repeat, Step, buffers_of, flattened
from dispatchad.backends.native.entry import FAILED, THREADS_SLOT, Header
from dispatchad.backends.native.fusion import FusedLoop, Item, Tiled, Work, uses
from dispatchad.backends.native.ir import TYPES, Function, address, literal
from dispatchad.backends.native.kernel import Kernel
from dispatchad.backends.native.parts import Part
from dispatchad.backends.native.registers import Registers, is_computed
from dispatchad.backends.native.routines import KernelCall
from dispatchad.backends.native.statements import UNROLLED, Access, BlasCall, Guard, Statement
from dispatchad.backends.native.threads import Task
from dispatchad.backends.native.work import BETWEEN_POLLS, is_hot, is_metered, own_work
from dispatchad.ir import INDEX

# The driver is cut into parts of about this many instructions, which bounds its stack frames
# and keeps LLVM's time linear.
_PART = 3000
# A hot loop shares its part with at most about this many instructions on either side.
_BESIDE_HOT = 300

# Values in registers, by buffer and offset.
_Elements: TypeAlias = dict[tuple[Buffer, int], str]


def _in_memory(body: Sequence[Item]) -> set[Buffer]:
    """The buffers that a body hands to other code, or indexes by a number that it computes."""
    found: set[Buffer] = set()
    items: Iterator[Work] = flattened(body)
    for item in items:
        if type(item) is Statement:
            found.update(x.buffer for x in (item.out, *item.reads) if is_computed(x))
        elif type(item) is not Guard:
            found.update(*uses(item))
    return found


def _phi(name: str, kind: str, before: str, after: str) -> str:
    """One value if control comes from before the body `name`, and another if from its end."""
    return f"phi {kind} [{before}, %{name}.before], [{after}, %{name}.latch]"


class Driver:
    def __init__(
        self,
        header: Header,
        planner: Planner,
        calls: dict[int, tuple[int, Kernel]],
        polls: bool,
    ) -> None:
        """`calls` has the address and kernel of each loop and product, by its id.

        With `polls`, long loops look for signals from time to time.
        """
        self.calls = calls
        self.tasks: list[str] = []
        self.has_threads = False
        self.header, self.planner = header, planner
        self.declarations: set[str] = set()
        self.parts: list[Part] = []
        self.on_host: list[Step] = []
        # The work that is left until the next look. It runs on from one call to the next.
        self._countdown = Buffer(1, INDEX) if polls else None
        if self._countdown is not None:
            planner.place(self._countdown)
        self._start_part()

    def _start_part(self) -> None:
        self.f = Function(self.declarations)
        self.registers = Registers(self.f, self.header, self.planner)
        self.holds = "1"  # whether every guard since the last check holds
        self._hot_until = 0  # where the last hot loop of this part ends, if it has one

    def _end_part(self) -> None:
        for buffer in list(self.registers.unsaved):
            self.registers.save(buffer)
        self._check_guards()
        self.f.lines.append("ret i32 0")
        self.parts.append(Part(self.f, is_hot=self._hot_until > 0))
        self._start_part()

    def write(self, items: Sequence[Item], kept: set[Buffer]) -> None:
        writing = self._written(items, kept)
        for item in items:
            is_in_hot_loop = is_hot(item)
            is_beside_hot = is_in_hot_loop or self._hot_until > 0
            length = len(self.f.lines)
            if length > _PART or (is_beside_hot and length - self._hot_until > _BESIDE_HOT):
                self._end_part()
            self.registers.is_hot = is_in_hot_loop
            next(writing)
            if is_in_hot_loop:
                self._hot_until = len(self.f.lines)
        self._end_part()

    def _written(self, items: Sequence[Item], kept: set[Buffer]) -> Iterator[None]:
        """Write the items, pausing after each. Buffers that are not `kept` go at their last use."""
        last_use: dict[Buffer, int] = {}
        for time, item in enumerate(items):
            reads, writes = uses(item)
            for buffer in reads + writes:
                last_use[buffer] = time
        done_at = defaultdict(list)
        for buffer, time in last_use.items():
            if buffer not in kept:
                done_at[time].append(buffer)
        for time, item in enumerate(items):
            if self.holds != "1" and any(buffer.input >= 0 for buffer in uses(item)[1]):
                self._check_guards()  # before the caller's result is written
            if type(item) is Statement:
                self.registers.unroll(item)
            elif type(item) is Guard:
                self._guard(item)
            elif type(item) is Repeat:
                self._repeat(item)
            else:
                self._call(item)
            for buffer in done_at.get(time, ()):
                self.registers.drop(buffer)
                self.planner.release(buffer)
            yield

    def _repeat(self, loop: Repeat[Work]) -> None:
        """A loop or a branch. The small parts of its state stay in registers throughout."""
        is_counted = self._countdown is not None and is_metered(loop)
        if self._countdown is not None and is_counted:
            loop = loop._replace(changing=[*loop.changing, self._countdown])
        for buffer in buffers_of(loop):
            if buffer.input < 0:
                self.planner.place(buffer)
        in_memory = _in_memory(loop.body)
        small = [
            x
            for x in loop.changing
            if x.size <= UNROLLED and x.dtype in TYPES and x not in in_memory
        ]
        work = own_work(loop) if is_counted else 0
        if loop.is_branch:
            self._branch(loop, small, work)
            return
        for buffer in loop.constant:
            if buffer in in_memory:
                self.registers.save(buffer)
        self._loop(loop, small, work)

    def _branch(self, branch: Repeat[Work], small: list[Buffer], work: int) -> None:
        f, name, flag = self.f, self.f.label(), self._flag(branch)
        entering, held = self._entering(branch, small), self.holds
        f.enter(f"{name}.before")
        f.lines += [f"br i1 {flag}, label %{name}, label %{name}.done", f"{name}:"]
        with self.registers.skippable(branch.constant):
            leaving = self._iteration(branch, small, work)
        f.enter(f"{name}.latch")
        f.enter(f"{name}.done")
        self._join(branch, name, entering, leaving)
        self.holds = self._either(name, "i1", held, self.holds)

    def _loop(self, loop: Repeat[Work], small: list[Buffer], work: int) -> None:
        f, name, flag = self.f, self.f.label(), self._flag(loop)
        entering = self._entering(loop, small)
        self._check_guards()
        f.enter(f"{name}.before")
        if flag is None:
            f.enter(name)
        else:
            f.lines += [f"br i1 {flag}, label %{name}, label %{name}.done", f"{name}:"]
        head = len(f.lines)
        f.lines += [""] * (1 + len(entering))  # the phi nodes, once their other values are known
        current = {place: f"%{name}.{number}" for number, place in enumerate(entering)}
        with self.registers.skippable(loop.constant):
            self._hold(loop, current)
            leaving = self._iteration(loop, small, work)
            self._check_guards()
            f.end_loop(name, str(loop.times), self._flag(loop))
        f.lines[head : head + 1 + len(entering)] = [
            f"%{name}.i = {_phi(name, 'i64', '0', f'%{name}.next')}",
            *(
                f"{phi} = {_phi(name, TYPES[x[0].dtype], entering[x], leaving[x])}"
                for x, phi in current.items()
            ),
        ]
        self._join(loop, name, leaving if flag is None else entering, leaving)

    def _flag(self, loop: Repeat[Work]) -> str | None:
        flag = loop.flag
        return None if flag is None else self.registers.read(flag.buffer, flag.offset)

    def _entering(self, loop: Repeat[Work], small: list[Buffer]) -> _Elements:
        for buffer in set(small).intersection(loop.stacks):  # any number will do, so none is loaded
            for offset in range(buffer.size):
                self.registers.hold(buffer, offset, literal(0, TYPES[buffer.dtype]))
        return self._carried(loop, small)

    def _iteration(self, loop: Repeat[Work], small: list[Buffer], work: int) -> _Elements:
        for _ in self._written(loop.body, set(buffers_of(loop))):
            pass
        if work:
            self._count_down(work)
        return self._carried(loop, small)

    def _carried(self, loop: Repeat[Work], small: list[Buffer]) -> _Elements:
        """Save all that changes but the small buffers, and return each element of those."""
        for buffer in loop.changing:
            if buffer not in small:
                self.registers.save(buffer)
        return {
            (x, offset): self.registers.read(x, offset) for x in small for offset in range(x.size)
        }

    def _hold(self, loop: Repeat[Work], elements: _Elements) -> None:
        """Know just these elements of all that the loop changes."""
        for buffer in loop.changing:
            self.registers.drop(buffer)
        for place, value in elements.items():
            self.registers.hold(*place, value)

    def _join(self, loop: Repeat[Work], name: str, skipped: _Elements, ran: _Elements) -> None:
        merged = {x: self._either(name, TYPES[x[0].dtype], skipped[x], ran[x]) for x in ran}
        self._hold(loop, merged)

    def _either(self, name: str, kind: str, skipped: str, ran: str) -> str:
        return ran if ran == skipped else self.f.pure(_phi(name, kind, skipped, ran))

    def _count_down(self, work: int) -> None:
        """Let Python handle signals, once enough work has been done since it last did."""
        assert self._countdown is not None
        f, name = self.f, self.f.label()
        left = f.pure(f"sub i64 {self.registers.read(self._countdown, 0)}, {work}")
        is_due = f.pure(f"icmp slt i64 {left}, 0")
        f.enter(f"{name}.before")
        f.lines += [f"br i1 {is_due}, label %{name}, label %{name}.done", f"{name}:"]
        self._leave_on(f.effect("call i32 @poll(ptr %w)"))
        f.enter(f"{name}.latch")
        f.enter(f"{name}.done")
        self.registers.hold(self._countdown, 0, self._either(name, "i64", left, str(BETWEEN_POLLS)))

    def _guard(self, guard: Guard) -> None:
        flag = guard.flag
        value = (
            self.registers.read(flag.buffer, flag.offset)
            if type(flag) is Access
            else literal(flag, "i1")
        )
        holds = value if guard.expected else self.f.pure(f"xor i1 {value}, 1")
        self.holds = holds if self.holds == "1" else self.f.pure(f"and i1 {self.holds}, {holds}")

    def _leave_unless(self, condition: str, status: str) -> None:
        name = self.f.label()
        self.f.lines += [f"br i1 {condition}, label %{name}, label %{name}.out", f"{name}.out:"]
        self.f.lines += [f"ret i32 {status}", f"{name}:"]

    def _leave_on(self, status: str) -> None:
        self._leave_unless(self.f.effect(f"icmp eq i32 {status}, 0"), status)

    def _check_guards(self) -> None:
        if self.holds != "1":
            self._leave_unless(self.holds, str(FAILED))
            self.holds = "1"

    def _call(self, item: Step | BlasCall | KernelCall | FusedLoop | Tiled) -> None:
        reads, writes = uses(item)
        for buffer in (*reads, *writes):
            self.registers.save(buffer)
        self._check_guards()
        if type(item) is Step:
            self._call_numpy(item)
        elif type(item) is Tiled:
            self._call_tiles(item)
        else:
            self._call_kernel(self.f, self.registers.pointer, item)
        for buffer in writes:
            self.registers.drop(buffer)

    def _call_numpy(self, step: Step) -> None:
        for buffer in buffers_of(step):
            self.planner.place(buffer)
        slot = self.header.host_slot(len(self.on_host))
        self._leave_on(self.f.effect(f"call i32 @host(ptr %w, i64 {slot})"))
        self.on_host.append(step)

    def _call_kernel(
        self,
        f: Function,
        pointer: Callable[[Buffer, int], str],
        item: BlasCall | KernelCall | FusedLoop,
        further: Sequence[str] = (),
    ) -> None:
        where, kernel = self.calls[id(item)]
        given = [*[f"ptr {pointer(*x)}" for x in kernel.pointers], *kernel.scalars, *further]
        f.lines.append(f"call void {address(where)}({', '.join(given)})")

    def _call_tiles(self, tiled: Tiled) -> None:
        name, f = f"@task{len(self.tasks)}", Function(self.declarations)
        used = [[x for x, _ in self.calls[id(loop)][1].pointers] for loop in tiled.loops]
        task = Task(tiled, Registers(f, self.header, self.planner), used)
        self.tasks.append(task.text(name, functools.partial(self._call_kernel, f, task.pointer)))
        task.run(name, self.registers, self.f.offset("%w", THREADS_SLOT))
        self.planner.release(task.memory)
        self.has_threads |= task.threads > 1
