"""The code that does the scalar work, repeats loops and calls the kernels, in schedule order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dispatchad.backends.lowering.buffers import Buffer, Planner
from dispatchad.backends.lowering.steps import Repeat, Step, buffers_of
from dispatchad.backends.native.entry import FAILED, Header
from dispatchad.backends.native.fusion import FusedLoop, Item, Together, Work, uses
from dispatchad.backends.native.ir import TYPES, Function, address, literal
from dispatchad.backends.native.loops import Kernel
from dispatchad.backends.native.registers import Registers
from dispatchad.backends.native.statements import UNROLLED, Access, BlasCall, Guard, Statement
from dispatchad.backends.native.threads import run_together

# The driver is cut into parts of about this many instructions, which bounds its stack frames
# and keeps LLVM's time linear.
_PART = 3000


class Driver:
    def __init__(
        self,
        header: Header,
        planner: Planner,
        calls: dict[int, tuple[int, Kernel]],
    ) -> None:
        """`calls` has the address and kernel of each loop and product, by its id."""
        self.calls = calls
        self.tasks: list[str] = []
        self.header, self.planner = header, planner
        self.declarations: set[str] = set()
        self.parts: list[str] = []
        self.length = 0
        self.on_host: list[Step] = []
        self._start_part()

    def _start_part(self) -> None:
        self.f = Function(self.declarations)
        self.registers = Registers(self.f, self.header, self.planner)
        self.holds = "1"  # whether every guard since the last check holds

    def _end_part(self) -> None:
        for buffer in list(self.registers.unsaved):
            self.registers.save(buffer)
        self._check_guards()
        self.f.lines.append("ret i32 0")
        self.parts.append(
            self.f.text(f"define internal i32 @part{len(self.parts)}(ptr %w) noinline nounwind")
        )
        self.length += len(self.f.lines)
        self._start_part()

    def write(self, items: Sequence[Item], kept: set[Buffer]) -> None:
        for _ in self._written(items, kept):
            if len(self.f.lines) > _PART:
                self._end_part()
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
        """A real loop. The small parts of its state stay in registers throughout."""
        f, outliving = self.f, buffers_of(loop)
        small = [x for x in loop.changing if x.size <= UNROLLED and x.dtype in TYPES]
        for buffer in outliving:
            if buffer.input < 0:
                self.planner.place(buffer)
        entering = self._between_iterations(outliving, small)
        name = f.label()
        f.lines += [f"br label %{name}.before", f"{name}.before:", f"br label %{name}", f"{name}:"]
        head = len(f.lines)
        f.lines += [""] * (1 + len(entering))  # the phi nodes, once their other values are known
        for buffer in loop.changing:
            self.registers.drop(buffer)
        for number, place in enumerate(entering):
            self.registers.hold(*place, f"%{name}.{number}")
        for _ in self._written(loop.body, set(outliving)):
            pass
        leaving = self._between_iterations(outliving, small)
        phis = [(f"%{name}.i", "i64", "0", f"%{name}.next")] + [
            (f"%{name}.{number}", TYPES[place[0].dtype], entering[place], leaving[place])
            for number, place in enumerate(entering)
        ]
        f.lines[head : head + len(phis)] = [
            f"{phi} = phi {kind} [{first}, %{name}.before], [{later}, %{name}.latch]"
            for phi, kind, first, later in phis
        ]
        f.end_loop(name, str(loop.times))

    def _between_iterations(
        self, outliving: list[Buffer], small: list[Buffer]
    ) -> dict[tuple[Buffer, int], str]:
        """Save all but the small buffers, and return the value of each element of those."""
        for buffer in outliving:
            if buffer not in small:
                self.registers.save(buffer)
        self._check_guards()
        return {
            (x, offset): self.registers.read(x, offset) for x in small for offset in range(x.size)
        }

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

    def _check_guards(self) -> None:
        if self.holds != "1":
            self._leave_unless(self.holds, str(FAILED))
            self.holds = "1"

    def _call(self, item: Step | BlasCall | FusedLoop | Together) -> None:
        reads, writes = uses(item)
        for buffer in (*reads, *writes):
            self.registers.save(buffer)
        self._check_guards()
        if type(item) is Step:
            self._call_numpy(item)
        elif type(item) is Together:
            run_together(self.f, [self._task(loop) for loop in item.loops])
        else:
            self._call_kernel(item, self.registers)
        for buffer in writes:
            self.registers.drop(buffer)

    def _call_numpy(self, step: Step) -> None:
        for buffer in buffers_of(step):
            self.planner.place(buffer)
        slot = self.header.host_slot(len(self.on_host))
        status = self.f.effect(f"call i32 @host(ptr %w, i64 {slot})")
        self._leave_unless(self.f.pure(f"icmp eq i32 {status}, 0"), status)
        self.on_host.append(step)

    def _call_kernel(self, item: BlasCall | FusedLoop, registers: Registers) -> None:
        where, kernel = self.calls[id(item)]
        pointers = [f"ptr {registers.pointer(*pointer)}" for pointer in kernel.pointers]
        registers.f.lines.append(
            f"call void {address(where)}({', '.join(pointers + kernel.scalars)})"
        )

    def _task(self, loop: FusedLoop) -> str:
        """A function of the workspace alone, as a thread needs, that runs `loop`."""
        name, f = f"@task{len(self.tasks)}", Function(self.declarations)
        self._call_kernel(loop, Registers(f, self.header, self.planner))
        f.lines.append("ret ptr null")
        self.tasks.append(f.text(f"define internal ptr {name}(ptr %w) nounwind"))
        return name
