"""A fused loop as a kernel: a nest of plain scalar loops, which LLVM vectorises."""

import math
from collections.abc import Container, Sequence

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native import vector_math
from dispatchad.backends.native.fusion import FusedLoop
from dispatchad.backends.native.ir import TYPES, Function, literal
from dispatchad.backends.native.kernel import NAME, Kernel
from dispatchad.backends.native.operations import OPERATIONS, convert
from dispatchad.backends.native.statements import Access, Source, Statement, dtype_in

# LLVM would write out every element of so small a nest, which takes it long and gains nothing.
_SMALL_NEST = 64
_SMALL_SCATTERED_NEST = 4096  # of three loops or more, whose vectors would have to be gathered


def compute(f: Function, statement: Statement, values: Sequence[str]) -> str:
    """The statement's operation on the values of its operands."""
    kind = TYPES[dtype_in(statement.operands[-1])]
    if statement.operation == "convert":
        return convert(f, kind, TYPES[statement.out.buffer.dtype], values[0])
    return OPERATIONS[kind][statement.operation](f, kind, *values)


def _loop_axes(loop: FusedLoop, accesses: list[Access]) -> list[tuple[int, list[int]]]:
    """The length of each loop, outermost first, with every access's stride along it."""
    axes = [(n, [x.strides[axis] for x in accesses]) for axis, n in enumerate(loop.shape) if n > 1]
    # Of several writes to one element the last must win, so such a loop keeps its order.
    if not any(s.out.by is not None and s.combine is None for s in loop.statements):
        indices = {x.by for x in accesses}
        gathers = [x in indices for x in accesses]
        axes.sort(key=lambda axis: -_cost_as_innermost(axis[0], axis[1], gathers))
    merged: list[tuple[int, list[int]]] = []
    for length, strides in axes:
        if merged and merged[-1][1] == [length * stride for stride in strides]:
            length *= merged.pop()[0]
        merged.append((length, strides))
    return merged


def _cost_as_innermost(length: int, strides: list[int], gathers: list[bool]) -> float:
    pairs = zip(strides, gathers, strict=True)
    scattered = sum(2 if is_index else abs(s) > 1 for s, is_index in pairs if s)
    wasted_lanes = len(strides) / length if length < 8 else 0
    return scattered + wasted_lanes + 1e-3 * math.log1p(sum(map(abs, strides)))


class _Writer:
    def __init__(
        self, loop: FusedLoop, private: Container[Buffer], general: bool, declarations: set[str]
    ) -> None:
        self.loop, self.private, self.general = loop, private, general
        self.f = Function(declarations)
        everything = (x for s in loop.statements for x in (*s.reads, s.out))
        self.accesses = [x for x in dict.fromkeys(everything) if x.buffer not in private]
        self.bases: dict[Buffer, tuple[str, int]] = {}
        for x in self.accesses:
            self.bases.setdefault(x.buffer, (f"%p{len(self.bases)}", x.offset))
        self.scalars: list[str] = []
        self.parameters: list[str] = []
        self.positions: dict[Access, str] = {}
        self.values: dict[Access, str] = {}

    def scalar(self, kind: str, text: str) -> str:
        """A parameter, so that loops that differ only in their numbers share a kernel."""
        self.scalars.append(f"{kind} {text}")
        self.parameters.append(f"{kind} %s{len(self.scalars)}")
        return f"%s{len(self.scalars)}"

    def integer(self, number: int) -> str:
        return self.scalar("i64", str(number)) if self.general and abs(number) > 1 else str(number)

    def write(self) -> Kernel:
        f = self.f
        f.lines.append("entry:")
        self.positions = {
            x: self.integer(x.offset - self.bases[x.buffer][1]) for x in self.accesses
        }
        axes = _loop_axes(self.loop, self.accesses)
        self._nest(axes, "entry")
        f.lines.append("ret void")
        parameters = [f"ptr noalias {name}" for name, _ in self.bases.values()] + self.parameters
        attributes = "nounwind optsize" if self._is_compact(axes) else "nounwind"
        text = f.text(f"define void @{NAME}({', '.join(parameters)}) {attributes}")
        return Kernel(
            text, [(buffer, base[1]) for buffer, base in self.bases.items()], self.scalars
        )

    def _is_compact(self, axes: list[tuple[int, list[int]]]) -> bool:
        size = math.prod(self.loop.shape)
        if len(axes) < 3 or any(s.operation in vector_math.NAMES for s in self.loop.statements):
            return len(axes) > 1 and size <= _SMALL_NEST
        is_scattered = any(abs(stride) > 1 for stride in axes[-1][1])
        return size <= (_SMALL_SCATTERED_NEST if is_scattered else _SMALL_NEST)

    def _nest(self, axes: list[tuple[int, list[int]]], block: str) -> None:
        f = self.f
        if not axes:
            self._body()
            return
        (length, strides), name = axes[0], f.label()
        f.lines += [f"br label %{name}", f"{name}:"]
        f.lines.append(f"%{name}.i = phi i64 [0, %{block}], [%{name}.next, %{name}.latch]")
        for x, stride in zip(self.accesses, strides, strict=True):
            if stride:
                step = f.pure(f"mul nsw i64 %{name}.i, {self.integer(stride)}")
                self.positions[x] = f.pure(f"add nsw i64 {self.positions[x]}, {step}")
        self._nest(axes[1:], name)
        f.end_loop(name, self.integer(length))

    def _pointer(self, x: Access) -> str:
        f, position = self.f, self.positions[x]
        if x.by is not None:
            index = self._read(x.by)
            if x.by.buffer.constant is None:  # its guard may not have been checked yet
                index = f.intrinsic("umin", "i64", index, self.integer(x.length - 1))
            step = f.pure(f"mul nsw i64 {index}, {self.integer(x.spacing)}")
            position = f.pure(f"add nsw i64 {position}, {step}")
        kind = TYPES[x.buffer.dtype].replace("i1", "i8")
        return f.pure(
            f"getelementptr inbounds {kind}, ptr {self.bases[x.buffer][0]}, i64 {position}"
        )

    def _read(self, x: Source) -> str:
        if type(x) is not Access:
            kind = TYPES[x.dtype]
            return literal(x, kind) if x == 0 or x == 1 else self.scalar(kind, literal(x, kind))
        if x not in self.values:
            self.values[x] = self.f.load(TYPES[x.buffer.dtype], self._pointer(x))
        return self.values[x]

    def _body(self) -> None:
        f = self.f
        stores = {}
        for statement in self.loop.statements:
            out, kind = statement.out, TYPES[statement.out.buffer.dtype]
            operands = [self._read(x) for x in statement.operands]
            if statement.operation in vector_math.NAMES:
                value = vector_math.emit(statement.operation, f, kind, *operands)
            else:
                value = compute(f, statement, operands)
            if statement.combine == "accumulate" and kind in ("double", "float"):
                value = f.pure(f"fadd reassoc nsz {kind} {self._read(out)}, {value}")
            elif statement.combine:
                value = OPERATIONS[kind][statement.combine](f, kind, self._read(out), value)
            self.values[out] = value
            if out.buffer not in self.private:
                stores[out] = (kind, value)
        for out, (kind, value) in stores.items():
            f.store(kind, value, self._pointer(out))


def kernel_for(
    loop: FusedLoop, private: Container[Buffer], general: bool, declarations: set[str]
) -> Kernel:
    """`private` buffers live in registers. With `general`, lengths and strides are parameters."""
    return _Writer(loop, private, general, declarations).write()
