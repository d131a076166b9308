"""The straight-line code that does the scalar work and calls the kernels, in schedule order.

Elements of small arrays stay in registers, and reach the workspace only when a kernel, NumPy or
a later part of the driver needs them there.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from dispatchad.backends.buffers import Buffer, Planner
from dispatchad.backends.native.entry import FAILED, Header
from dispatchad.backends.native.fusion import Together, uses
from dispatchad.backends.native.ir import TYPES, Function, address, literal
from dispatchad.backends.native.loops import Kernel, compute
from dispatchad.backends.native.operations import OPERATIONS
from dispatchad.backends.native.statements import UNROLLED, Access, Guard, Statement
from dispatchad.backends.native.threads import run_together
from dispatchad.backends.steps import Repeat, Step, buffers_of
from dispatchad.tape import Shape

# The driver is cut into parts of about this many instructions, which bounds its stack frames
# and keeps LLVM's time linear.
_PART = 3000


@functools.lru_cache(maxsize=4096)
def _offsets(shape: Shape, strides: Shape) -> list[int]:
    steps = [[i * stride for i in range(n)] for n, stride in zip(shape, strides, strict=True)]
    return list(map(sum, itertools.product(*steps)))


def _elements(x: Access, shape: Shape) -> Sequence[int]:
    if not shape and x.by is None:
        return (x.offset,)
    found = [x.offset + offset for offset in _offsets(shape, x.strides)]
    if x.by is None:
        return found
    indices = x.by.buffer.constant[list(_elements(x.by, shape))].tolist()
    return [offset + index * x.spacing for offset, index in zip(found, indices, strict=True)]


def _is_computed(x: Access) -> bool:
    return x.by is not None and x.by.buffer.constant is None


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
        self.registers: dict[Buffer, dict[int, str]] = defaultdict(dict)
        self.unsaved: dict[Buffer, set[int]] = defaultdict(set)
        self.holds = "1"  # whether every guard since the last check holds

    def _end_part(self) -> None:
        for buffer in list(self.unsaved):
            self._save(buffer)
        self._check_guards()
        self.f.lines.append("ret i32 0")
        self.parts.append(
            self.f.text(f"define internal i32 @part{len(self.parts)}(ptr %w) noinline nounwind")
        )
        self.length += len(self.f.lines)
        self._start_part()

    def write(self, items: Sequence[Any], kept: set[Buffer]) -> None:
        for _ in self._written(items, kept):
            if len(self.f.lines) > _PART:
                self._end_part()
        self._end_part()

    def _written(self, items: Sequence[Any], kept: set[Buffer]) -> Iterator[None]:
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
                self._unroll(item)
            elif type(item) is Guard:
                self._guard(item)
            elif type(item) is Repeat:
                self._repeat(item)
            else:
                self._call(item)
            for buffer in done_at.get(time, ()):
                self.registers.pop(buffer, None)
                self.unsaved.pop(buffer, None)
                self.planner.release(buffer)
            yield

    def _repeat(self, loop: Repeat) -> None:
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
            self.registers.pop(buffer, None)
        for number, (buffer, offset) in enumerate(entering):
            self.registers[buffer][offset] = f"%{name}.{number}"
            self.unsaved[buffer].add(offset)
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
                self._save(buffer)
        self._check_guards()
        return {(x, offset): self._read(x, offset) for x in small for offset in range(x.size)}

    def _pointer(self, buffer: Buffer, offset: int) -> str:
        offset *= buffer.dtype.itemsize
        if buffer.constant is not None:
            return address(buffer.constant.ctypes.data + offset)
        if buffer.input >= 0:
            slot = self.f.offset("%w", self.header.input_slot(buffer.input))
            return self.f.offset(self.f.pure(f"load ptr, ptr {slot}"), offset)
        self.planner.place(buffer)
        return self.f.offset("%w", buffer.start + offset)

    def _read(self, buffer: Buffer, offset: int) -> str:
        registers = self.registers[buffer]
        value = registers.get(offset)
        if value is None:
            kind = TYPES[buffer.dtype]
            if buffer.constant is not None:
                return literal(buffer.constant[offset], kind)
            value = registers[offset] = self.f.load(kind, self._pointer(buffer, offset))
        return value

    def _values(self, x: Any, statement: Statement) -> list[str]:
        if type(x) is not Access:
            return [literal(x, TYPES[x.dtype])] * statement.size
        if not statement.shape and x.by is None:
            return [self._read(x.buffer, x.offset)]
        if _is_computed(x):
            pointers = self._computed_pointers(x, statement.shape)
            return [self.f.load(TYPES[x.buffer.dtype], pointer) for pointer in pointers]
        return [self._read(x.buffer, offset) for offset in _elements(x, statement.shape)]

    def _computed_pointers(self, x: Access, shape: Shape) -> list[str]:
        """Where the elements lie, for an index that is known only at run time."""
        assert x.by is not None
        self._save(x.buffer)
        f, pointers = self.f, []
        places = _elements(x._replace(by=None), shape), _elements(x.by, shape)
        for offset, at in zip(*places, strict=True):
            # Its guard may not have been checked yet.
            index = f.intrinsic("umin", "i64", self._read(x.by.buffer, at), str(x.length - 1))
            step = f.pure(f"mul nsw i64 {index}, {x.spacing * x.buffer.dtype.itemsize}")
            start = self._pointer(x.buffer, offset)
            pointers.append(f.pure(f"getelementptr inbounds i8, ptr {start}, i64 {step}"))
        return pointers

    def _unroll_into_memory(self, statement: Statement) -> None:
        f, kind = self.f, TYPES[statement.out.buffer.dtype]
        columns = [self._values(x, statement) for x in statement.operands]
        pointers = self._computed_pointers(statement.out, statement.shape)
        for pointer, *operands in zip(pointers, *columns, strict=True):
            value = compute(f, statement, operands)
            if statement.combine:
                value = OPERATIONS[kind][statement.combine](f, kind, f.load(kind, pointer), value)
            f.store(kind, value, pointer)
        self.registers.pop(statement.out.buffer, None)

    def _unroll(self, statement: Statement) -> None:
        if _is_computed(statement.out):
            self._unroll_into_memory(statement)
            return
        buffer = statement.out.buffer
        targets = _elements(statement.out, statement.shape)
        columns = [self._values(x, statement) for x in statement.operands]
        registers = self.registers[buffer]
        for target, *operands in zip(targets, *columns, strict=True):
            value = compute(self.f, statement, operands)
            if statement.combine:
                kind = TYPES[buffer.dtype]
                value = OPERATIONS[kind][statement.combine](
                    self.f, kind, self._read(buffer, target), value
                )
            registers[target] = value
        self.unsaved[buffer].update(targets)

    def _save(self, buffer: Buffer) -> None:
        for offset in sorted(self.unsaved.pop(buffer, ())):
            self.f.store(
                TYPES[buffer.dtype], self.registers[buffer][offset], self._pointer(buffer, offset)
            )

    def _guard(self, guard: Guard) -> None:
        flag = guard.flag
        value = (
            self._read(flag.buffer, flag.offset) if type(flag) is Access else literal(flag, "i1")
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

    def _call(self, item: Any) -> None:
        reads, writes = uses(item)
        for buffer in (*reads, *writes):
            self._save(buffer)
        self._check_guards()
        if type(item) is Step:
            self._call_numpy(item)
        elif type(item) is Together:
            run_together(self.f, [self._task(loop) for loop in item.loops])
        else:
            self._call_kernel(item)
        for buffer in writes:
            self.registers.pop(buffer, None)

    def _call_numpy(self, step: Step) -> None:
        for buffer in buffers_of(step):
            self.planner.place(buffer)
        slot = self.header.host_slot(len(self.on_host))
        status = self.f.effect(f"call i32 @host(ptr %w, i64 {slot})")
        self._leave_unless(self.f.pure(f"icmp eq i32 {status}, 0"), status)
        self.on_host.append(step)

    def _call_kernel(self, item: Any) -> None:
        where, kernel = self.calls[id(item)]
        pointers = [f"ptr {self._pointer(*pointer)}" for pointer in kernel.pointers]
        self.f.lines.append(f"call void {address(where)}({', '.join(pointers + kernel.scalars)})")

    def _task(self, loop: Any) -> str:
        """A function of the workspace alone, as a thread needs, that runs `loop`."""
        name, part, self.f = f"@task{len(self.tasks)}", self.f, Function(self.declarations)
        self._call_kernel(loop)
        self.f.lines.append("ret ptr null")
        self.tasks.append(self.f.text(f"define internal ptr {name}(ptr %w) nounwind"))
        self.f = part
        return name
