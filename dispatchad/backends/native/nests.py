"""The frame of a kernel: its parameters, and a nest of loops that moves through its arrays."""

import contextlib
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from dispatchad.backends.lowering.buffers import Buffer
from dispatchad.backends.native.fusion import FusedLoop
from dispatchad.backends.native.ir import TYPES, Function
from dispatchad.backends.native.kernel import NAME, Kernel
from dispatchad.backends.native.lanes import moved
from dispatchad.backends.native.routines import repeating
from dispatchad.backends.native.statements import Access


class Axis(NamedTuple):
    """One loop of a nest. Along the rows of a tile, the last tile may have another length."""

    length: int
    last_length: int
    strides: dict[Access, int]

    @property
    def shortest(self) -> int:
        return min(self.length, self.last_length)

    def around(self, inner: "Axis") -> "Axis | None":
        """One loop that does the work of this one and of the one inside it, if any can."""
        is_even = all(s == inner.length * inner.strides[x] for x, s in self.strides.items())
        if not is_even or inner.length != inner.last_length:
            return None
        return Axis(self.length * inner.length, self.last_length * inner.length, inner.strides)


def merged(axes: Iterable[Axis]) -> list[Axis]:
    found: list[Axis] = []
    for axis in axes:
        if found and (both := found[-1].around(axis)):
            found[-1] = both
        else:
            found.append(axis)
    return found


class Nest:
    """`private` buffers live in registers. With `general`, lengths and strides are parameters.

    The kernel of a tile takes two further integers: its first row, and how many rows it has.
    """

    def __init__(
        self, loop: FusedLoop, private: Container[Buffer], general: bool, declarations: set[str]
    ) -> None:
        self.f, self._loop, self._general = Function(declarations), loop, general
        everything = (x for s in loop.statements for x in (*s.reads, s.out))
        accesses = [x for x in dict.fromkeys(everything) if x.buffer not in private]
        self._scalars: list[str] = []
        self._parameters: list[str] = []
        self._bases: dict[Buffer, tuple[str, int]] = {}
        self.pointers = {x: self._start(x) for x in accesses}
        last = loop.shape if loop.tile is None else (loop.tile.last_rows, *loop.shape[1:])
        self.axes = [
            Axis(length, last[axis], {x: x.strides[axis] for x in accesses})
            for axis, length in enumerate(loop.shape)
            if max(length, last[axis]) > 1
        ] or [Axis(1, 1, dict.fromkeys(accesses, 0))]

    def _start(self, x: Access) -> str:
        f, kind, tile = self.f, TYPES[x.buffer.dtype], self._loop.tile
        name, offset = self._bases.setdefault(x.buffer, (f"%p{len(self._bases)}", x.offset))
        pointer = moved(f, kind, name, x.offset != offset and self.integer(x.offset - offset))
        if tile is None or x.buffer in tile.local or not x.strides[0]:
            return pointer
        return moved(f, kind, pointer, f.pure(f"mul i64 %first, {self.integer(x.strides[0])}"))

    def scalar(self, kind: str, text: str) -> str:
        """A parameter, so that loops that differ only in their numbers share a kernel."""
        self._scalars.append(f"{kind} {text}")
        self._parameters.append(f"{kind} %s{len(self._scalars)}")
        return f"%s{len(self._scalars)}"

    def integer(self, number: int) -> str:
        return self.scalar("i64", str(number)) if self._general and abs(number) > 1 else str(number)

    def _length(self, axis: Axis) -> str:
        if axis.length == axis.last_length:
            return self.integer(axis.length)
        return self.f.pure(f"mul i64 %rows, {axis.length // self._loop.shape[0]}")

    @contextlib.contextmanager
    def along(self, axis: Axis, step: int = 1) -> Iterator[str | None]:
        """A loop that takes `step` elements at a time, and moves `pointers`.

        Its last step goes back as far as it must to stay inside. If that can happen, this gives
        the number of elements that the step before has taken already.
        """
        if axis.length == axis.last_length == step:
            yield None
            return
        f, length, before, overlap = self.f, self._length(axis), self.pointers, None
        steps = f.pure(f"udiv i64 {f.pure(f'add i64 {length}, {step - 1}')}, {step}")
        with f.skippable(), repeating(f, steps) as counter:
            i = f.pure(f"mul nuw nsw i64 {counter}, {step}")
            if axis.length % step or axis.last_length % step:
                due, i = i, f.intrinsic("umin", "i64", i, f.pure(f"sub i64 {length}, {step}"))
                overlap = f.pure(f"sub i64 {due}, {i}")
            steps_by = {
                s: f.pure(f"mul nsw i64 {i}, {self.integer(s)}")
                for s in dict.fromkeys(axis.strides.values())
                if s
            }
            self.pointers = {
                x: moved(f, TYPES[x.buffer.dtype], before[x], steps_by.get(stride, 0))
                for x, stride in axis.strides.items()
            }
            yield overlap
        self.pointers = before

    @contextlib.contextmanager
    def beyond(self, axis: Axis) -> Iterator[None]:
        """Move `pointers` to the first element after the end of an axis."""
        before = self.pointers
        self.pointers = {
            x: moved(self.f, TYPES[x.buffer.dtype], before[x], s and self.integer(s * axis.length))
            for x, s in axis.strides.items()
        }
        yield
        self.pointers = before

    def kernel(self) -> Kernel:
        self.f.lines.append("ret void")
        parameters = [f"ptr noalias {name}" for name, _ in self._bases.values()] + self._parameters
        parameters += [] if self._loop.tile is None else ["i64 %first", "i64 %rows"]
        text = self.f.text(f"define void @{NAME}({', '.join(parameters)}) nounwind")
        return Kernel(text, [(x, base[1]) for x, base in self._bases.items()], self._scalars)
