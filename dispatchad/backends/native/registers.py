"""Small statements, written out one element at a time.

Elements stay in registers, and reach the workspace only when a kernel, NumPy or a later part of
the driver needs them there.
"""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dispatchad.backends.lowering.buffers import Buffer, Planner
from dispatchad.backends.native.entry import Header
from dispatchad.backends.native.ir import TYPES, Function, address, literal
from dispatchad.backends.native.loops import compute
from dispatchad.backends.native.operations import OPERATIONS
from dispatchad.backends.native.statements import Access, Source, Statement
from dispatchad.ir import Shape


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
    assert x.by.buffer.constant is not None
    indices = x.by.buffer.constant[list(_elements(x.by, shape))].tolist()
    return [offset + index * x.spacing for offset, index in zip(found, indices, strict=True)]


def is_computed(x: Access) -> bool:
    return x.by is not None and x.by.buffer.constant is None


def _masked_scale(f: Function, kind: str, a: str, b: str) -> str:
    """`scale` in one lane of a vector. On x86, a select between scalars would become two jumps,
    which double the time to compile, and are hard to predict where selects make zeros.
    """
    product = OPERATIONS[kind]["relaxed_scale"](f, kind, a, b)
    if product == literal(0.0):
        return product
    lanes = 2 if kind == "double" else 4
    vector, mask = f"<{lanes} x {kind}>", f"<{lanes} x i1>"
    *factors, whole = [
        f.pure(f"insertelement {vector} poison, {kind} {x}, i64 0") for x in (a, b, product)
    ]
    first, second = [f.pure(f"fcmp une {vector} {x}, zeroinitializer") for x in factors]
    keeps = f.pure(f"and {mask} {first}, {second}")
    kept = f.pure(f"select {mask} {keeps}, {vector} {whole}, {vector} zeroinitializer")
    return f.pure(f"extractelement {vector} {kept}, i64 0")


class Registers:
    """What one function holds of each buffer, by offset, and which of that is not in memory yet."""

    def __init__(self, f: Function, header: Header, planner: Planner) -> None:
        self.f, self.header, self.planner = f, header, planner
        self.held: dict[Buffer, dict[int, str]] = defaultdict(dict)
        self.unsaved: dict[Buffer, set[int]] = defaultdict(set)
        self.is_hot = False  # whether the code being written runs many times, and so is optimised

    def hold(self, buffer: Buffer, offset: int, value: str) -> None:
        self.held[buffer][offset] = value
        self.unsaved[buffer].add(offset)

    def drop(self, buffer: Buffer) -> None:
        self.held.pop(buffer, None)
        self.unsaved.pop(buffer, None)

    @contextlib.contextmanager
    def skippable(self, buffers: Sequence[Buffer]) -> Iterator[None]:
        """For code that may not run, and so counts as having neither loaded nor saved these."""
        held = {x: dict(self.held.get(x, ())) for x in buffers}
        unsaved = {x: set(self.unsaved.get(x, ())) for x in buffers}
        with self.f.skippable():
            yield
        self.held.update(held)
        self.unsaved.update(unsaved)

    def pointer(self, buffer: Buffer, offset: int) -> str:
        offset *= buffer.dtype.itemsize
        if buffer.constant is not None:
            return address(buffer.constant.ctypes.data + offset)
        if buffer.input >= 0:
            slot = self.f.offset("%w", self.header.input_slot(buffer.input))
            return self.f.offset(self.f.pure(f"load ptr, ptr {slot}"), offset)
        self.planner.place(buffer)
        return self.f.offset("%w", buffer.start + offset)

    def read(self, buffer: Buffer, offset: int) -> str:
        held = self.held[buffer]
        value = held.get(offset)
        if value is None:
            kind = TYPES[buffer.dtype]
            if buffer.constant is not None:
                return literal(buffer.constant[offset], kind)
            value = held[offset] = self.f.load(kind, self.pointer(buffer, offset))
        return value

    def _values(self, x: Source, statement: Statement) -> list[str]:
        if type(x) is not Access:
            return [literal(x, TYPES[x.dtype])] * statement.size
        if not statement.shape and x.by is None:
            return [self.read(x.buffer, x.offset)]
        if is_computed(x):
            pointers = self._computed_pointers(x, statement.shape)
            return [self.f.load(TYPES[x.buffer.dtype], pointer) for pointer in pointers]
        return [self.read(x.buffer, offset) for offset in _elements(x, statement.shape)]

    def _computed_pointers(self, x: Access, shape: Shape) -> list[str]:
        """Where the elements lie, for an index that is known only at run time."""
        assert x.by is not None
        self.save(x.buffer)
        f, pointers = self.f, []
        places = _elements(x._replace(by=None), shape), _elements(x.by, shape)
        for offset, at in zip(*places, strict=True):
            # Its guard may not have been checked yet.
            index = f.intrinsic("umin", "i64", self.read(x.by.buffer, at), str(x.length - 1))
            step = f.pure(f"mul nsw i64 {index}, {x.spacing * x.buffer.dtype.itemsize}")
            start = self.pointer(x.buffer, offset)
            pointers.append(f.pure(f"getelementptr inbounds i8, ptr {start}, i64 {step}"))
        return pointers

    def _computed(self, statement: Statement, operands: Sequence[str]) -> str:
        if self.is_hot and statement.operation == "scale":
            return _masked_scale(self.f, TYPES[statement.out.buffer.dtype], *operands)
        return compute(self.f, statement, operands)

    def _unroll_into_memory(self, statement: Statement) -> None:
        f, kind = self.f, TYPES[statement.out.buffer.dtype]
        columns = [self._values(x, statement) for x in statement.operands]
        pointers = self._computed_pointers(statement.out, statement.shape)
        for pointer, *operands in zip(pointers, *columns, strict=True):
            value = self._computed(statement, operands)
            if statement.combine:
                value = OPERATIONS[kind][statement.combine](f, kind, f.load(kind, pointer), value)
            f.store(kind, value, pointer)
        self.held.pop(statement.out.buffer, None)

    def unroll(self, statement: Statement) -> None:
        if is_computed(statement.out):
            self._unroll_into_memory(statement)
            return
        buffer = statement.out.buffer
        targets = _elements(statement.out, statement.shape)
        columns = [self._values(x, statement) for x in statement.operands]
        held = self.held[buffer]
        for target, *operands in zip(targets, *columns, strict=True):
            value = self._computed(statement, operands)
            if statement.combine:
                kind = TYPES[buffer.dtype]
                value = OPERATIONS[kind][statement.combine](
                    self.f, kind, self.read(buffer, target), value
                )
            held[target] = value
        self.unsaved[buffer].update(targets)

    def save(self, buffer: Buffer) -> None:
        for offset in sorted(self.unsaved.pop(buffer, ())):
            self.f.store(
                TYPES[buffer.dtype], self.held[buffer][offset], self.pointer(buffer, offset)
            )
