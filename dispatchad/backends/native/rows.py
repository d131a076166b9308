"""A short row of floats as one of LLVM's vectors, which is far less text than its elements."""

from typing import NamedTuple

from dispatchad.backends.native.ir import Function
from dispatchad.backends.native.routines import Block

_BITS = {"double": 64, "float": 32}


class RowVectors(NamedTuple):
    """Instructions on rows of one length."""

    f: Function
    element: str
    length: int

    @property
    def kind(self) -> str:
        return f"<{self.length} x {self.element}>"

    def load(self, row: Block) -> str:
        if row.strides == (1,):
            return self.f.effect(f"load {self.kind}, ptr {row.start}, align 4")
        vector = "poison"
        for i in range(self.length):
            vector = self.with_element(vector, i, row.load(i))
        return vector

    def store(self, vector: str, row: Block) -> None:
        assert row.strides == (1,) or self.length == 1
        self.f.lines.append(f"store {self.kind} {vector}, ptr {row.start}, align 4")

    def with_element(self, vector: str, i: int, x: str) -> str:
        return self.f.pure(f"insertelement {self.kind} {vector}, {self.element} {x}, i32 {i}")

    def get(self, vector: str, i: int) -> str:
        return self.f.pure(f"extractelement {self.kind} {vector}, i32 {i}")

    def _shuffled(self, vector: str, places: list[int]) -> str:
        """The places from `length` on hold zero."""
        mask = f"<{self.length} x i32> <{', '.join(f'i32 {i}' for i in places)}>"
        return self.f.pure(
            f"shufflevector {self.kind} {vector}, {self.kind} zeroinitializer, {mask}"
        )

    def repeated(self, x: str) -> str:
        return self._shuffled(self.with_element("poison", 0, x), [0] * self.length)

    def zero_before(self, vector: str, start: int) -> str:
        return self._shuffled(vector, [self.length] * start + list(range(start, self.length)))

    def intrinsic(self, name: str, *vectors: str) -> str:
        suffix = f"v{self.length}f{_BITS[self.element]}"
        return self.f.call(f"llvm.{name}.{suffix}", self.kind, *vectors)

    def plus_multiple(self, total: str, factor: str, vector: str) -> str:
        """`total + factor * vector`, with one rounding where the processor can, as in BLAS."""
        return self.intrinsic("fmuladd", self.repeated(factor), vector, total)
