"""A fused loop as a kernel: a nest of loops, of which the innermost works on vectors."""

import math
from collections.abc import Container, Sequence

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native import jit, vector_math
from dispatchad.backends.native.fusion import FusedLoop
from dispatchad.backends.native.ir import TYPES, Function, literal
from dispatchad.backends.native.kernel import Kernel
from dispatchad.backends.native.lanes import Lanes, moved, neutral
from dispatchad.backends.native.nests import Axis, Nest, merged
from dispatchad.backends.native.operations import CALLS, OPERATIONS, convert
from dispatchad.backends.native.statements import Access, Source, Statement, dtype_in

# A short body takes several vectors at once, to hide the latency of its sums. In a small loop that
# would not repay the time to compile it.
_WORTH_INTERLEAVING, _LONGEST_INTERLEAVED, _MOST_INTERLEAVED = 2048, 16, 4
_LONGEST_EXACT, _MANY_ROWS = 1024, 16


def compute(f: Function, statement: Statement, values: Sequence[str]) -> str:
    """The statement's operation on the values of its operands."""
    kind = TYPES[dtype_in(statement.operands[-1])]
    if statement.operation == "convert":
        return convert(f, kind, TYPES[statement.out.buffer.dtype], values[0])
    return OPERATIONS[kind][statement.operation](f, kind, *values)


def _scattered(axis: Axis) -> int:
    """How many accesses do not move along it element by element."""
    gathers = sum(x.by is not None and axis.strides.get(x.by, 1) != 0 for x in axis.strides)
    return 2 * gathers + sum(abs(stride) > 1 for stride in axis.strides.values())


def _cost_as_innermost(axis: Axis) -> float:
    wasted_lanes = len(axis.strides) / axis.length if axis.length < 8 else 0
    return _scattered(axis) + wasted_lanes + 1e-3 * math.log1p(sum(map(abs, axis.strides.values())))


def _ordered(loop: FusedLoop, axes: list[Axis]) -> list[Axis]:
    """Outermost first. Of several writes to one element the last must win, so such a loop stays."""
    is_free = not any(s.out.by is not None and s.combine is None for s in loop.statements)
    return merged(sorted(axes, key=lambda axis: -_cost_as_innermost(axis)) if is_free else axes)


def _width(loop: FusedLoop, axis: Axis) -> int:
    operations = [s.operation for s in loop.statements]
    length = sum(_LONGEST_INTERLEAVED if x in vector_math.NAMES else 1 for x in operations)
    width = jit.vector_unit().lanes
    if not CALLS.isdisjoint(set(operations) - vector_math.NAMES):
        return min(2, axis.shortest)
    if axis.length == axis.last_length <= 2 * width:
        return axis.length
    if math.prod(loop.shape) >= _WORTH_INTERLEAVING and not _scattered(axis):
        most = min(_MOST_INTERLEAVED, _LONGEST_INTERLEAVED // length, axis.shortest // (4 * width))
        width <<= max(0, most.bit_length() - 1)
    return min(width, axis.shortest)


class _LoopWriter:
    def __init__(self, loop: FusedLoop, nest: Nest) -> None:
        self._statements, self._nest, self._f = loop.statements, nest, nest.f
        *self._outer, self._inner = _ordered(loop, nest.axes)
        self._lanes = Lanes(nest.f, _width(loop, self._inner))
        self._values: dict[Access, str] = {}
        self._numbers: dict[tuple[str, str], str] = {}
        self._totals: dict[Access, str] = {}  # the variable of each that the lanes add to
        self._is_fresh: str | None = None  # in the lanes that the last step has not done

    def write(self, depth: int = 0) -> None:
        """The loops from this depth on. A total stays in registers while its place is the same."""
        axes = [*self._outer[depth:], self._inner]
        starting = [
            s
            for s in self._statements
            if s.combine and s.out.by is None and s.out not in self._totals
            if s.out in self._inner.strides and not any(axis.strides[s.out] for axis in axes)
        ]
        for statement in starting:
            kind = TYPES[statement.out.buffer.dtype]
            self._totals[statement.out] = self._lanes.variable(kind, _neutral(statement))
        if depth < len(self._outer):
            with self._nest.along(axes[0]):
                self.write(depth + 1)
        else:
            self._innermost()
        for statement in starting:
            out, kind = statement.out, TYPES[statement.out.buffer.dtype]
            terms = self._lanes.get(kind, self._totals[out])
            term = self._lanes.folded(str(statement.combine), kind, terms)
            self._combine_into(self._nest.pointers[out], statement, term)

    def _combine_into(self, pointer: str, statement: Statement, term: str) -> None:
        f, kind = self._f, TYPES[statement.out.buffer.dtype]
        combine = OPERATIONS[kind][str(statement.combine)]
        f.store(kind, combine(f, kind, f.load(kind, pointer), term), pointer)

    def _innermost(self) -> None:
        written = {s.out for s in self._statements}
        for x in (x for s in self._statements for x in s.operands):
            if type(x) is not Access or (x not in written and self._is_uniform(x)):
                self._read(x)
        rest = self._inner.length % self._lanes.width if self._wants_exact_end() else 0
        whole = self._inner.length - rest
        axis = self._inner._replace(length=whole, last_length=whole) if rest else self._inner
        with self._nest.along(axis, self._lanes.width) as overlap:
            self._is_fresh = overlap and self._lanes.from_lane(overlap)
            self._body()
        if rest:
            self._lanes, self._values = Lanes(self._f, rest), {}
            with self._nest.beyond(axis):
                self._body()

    def _wants_exact_end(self) -> bool:
        """Whether short rows are updated in place, so that a second copy of the body pays.

        A last step that goes back would wait for the stores of the one before, in every row.
        """
        inner, statements = self._inner, self._statements
        rows = math.prod(axis.length for axis in self._outer)
        is_short = inner.length == inner.last_length <= _LONGEST_EXACT and rows >= _MANY_ROWS
        read = {x for s in statements for x in s.reads}
        is_in_place = any(
            s.out in inner.strides and (s.combine or s.out in read) for s in statements
        )
        return is_short and is_in_place and not self._totals

    def _is_uniform(self, x: Access) -> bool:
        return self._inner.strides.get(x) == 0 and (x.by is None or self._is_uniform(x.by))

    def _is_lane_by_lane(self, x: Access) -> bool:
        return x.by is not None and not (self._is_uniform(x.by) and self._inner.strides[x])

    def _indexed(self, x: Access, lane: int) -> str:
        """Where a lane's element is. Indices in memory are read one by one, which is quicker."""
        f, nest, kind = self._f, self._nest, TYPES[x.buffer.dtype]
        pointer = moved(f, kind, nest.pointers[x], lane * self._inner.strides[x])
        if x.by is None:
            return pointer
        if x.by in self._values:
            index = self._lanes.elements("i64", self._values[x.by])[lane]
        else:
            index = f.pure(f"load i64, ptr {self._indexed(x.by, lane)}")
        if x.by.buffer.constant is None:  # its guard may not have been checked yet
            index = f.intrinsic("umin", "i64", index, self._number("i64", str(x.length - 1)))
        return moved(f, kind, pointer, f.pure(f"mul nsw i64 {index}, {x.spacing}"))

    def _number(self, kind: str, text: str) -> str:
        if (kind, text) not in self._numbers:
            self._numbers[kind, text] = self._nest.scalar(kind, text)
        return self._numbers[kind, text]

    def _load(self, x: Access) -> str:
        kind, lanes = TYPES[x.buffer.dtype], self._lanes
        if self._is_uniform(x) or not self._is_lane_by_lane(x):
            return lanes.load(kind, self._indexed(x, 0), self._inner.strides[x])
        places = [self._indexed(x, lane) for lane in range(lanes.width)]
        return lanes.gathered(kind, [self._f.load(kind, place) for place in places])

    def _read(self, x: Source) -> str:
        if type(x) is not Access:
            kind = TYPES[x.dtype]
            text = literal(x, kind)
            return text if x in (0, 1) else self._lanes.repeated(kind, self._number(kind, text))
        if x not in self._values:
            self._values[x] = self._load(x)
        return self._values[x]

    def _if_fresh(self, kind: str, value: str, otherwise: str) -> str:
        return (
            self._lanes.select(self._is_fresh, kind, value, otherwise) if self._is_fresh else value
        )

    def _computed(self, statement: Statement) -> str:
        operands = list(map(self._read, statement.operands))
        if statement.operation not in vector_math.NAMES:
            return compute(self._lanes, statement, operands)
        kind = TYPES[statement.out.buffer.dtype]
        return vector_math.emit(statement.operation, self._lanes, kind, *operands)

    def _add_to_total(self, statement: Statement, value: str) -> None:
        out, kind, lanes = statement.out, TYPES[statement.out.buffer.dtype], self._lanes
        value = self._if_fresh(kind, value, _neutral(statement))
        if out in self._totals:
            combine, total = OPERATIONS[kind][str(statement.combine)], self._totals[out]
            lanes.set(kind, combine(lanes, kind, lanes.get(kind, total), value), total)
            return
        for lane, term in enumerate(lanes.elements(kind, value)):
            self._combine_into(self._indexed(out, lane), statement, term)

    def _body(self) -> None:
        stores: dict[Access, None] = {}
        is_in_place = False  # if so, lanes that are done a second time give other values
        for statement in self._statements:
            out, kind = statement.out, TYPES[statement.out.buffer.dtype]
            value = self._computed(statement)
            if statement.combine and (out in self._totals or self._is_lane_by_lane(out)):
                self._add_to_total(statement, value)
                continue
            if statement.combine:
                combine = OPERATIONS[kind][statement.combine]
                value = combine(self._lanes, kind, self._read(out), value)
            is_in_place |= out in self._values and out not in stores and out in self._inner.strides
            self._values[out] = value
            if out in self._inner.strides:
                stores[out] = None
        for out in stores:
            self._store(out, is_in_place)

    def _store(self, out: Access, only_fresh: bool) -> None:
        kind, value = TYPES[out.buffer.dtype], self._values[out]
        is_blend = bool(only_fresh and self._is_fresh)
        if is_blend:
            value = self._if_fresh(kind, value, self._load(out))
        if not self._is_lane_by_lane(out):
            self._lanes.store(
                kind, value, self._indexed(out, 0), self._inner.strides[out], is_blend
            )
            return
        for lane, element in enumerate(self._lanes.elements(kind, value)):
            self._f.store(kind, element, self._indexed(out, lane))


def _neutral(statement: Statement) -> str:
    kind = TYPES[statement.out.buffer.dtype]
    return literal(neutral(str(statement.combine), kind), kind)


def kernel_for(
    loop: FusedLoop, private: Container[Buffer], general: bool, declarations: set[str]
) -> Kernel:
    """See `Nest`."""
    nest = Nest(loop, private, general, declarations)
    _LoopWriter(loop, nest).write()
    return nest.kernel()
