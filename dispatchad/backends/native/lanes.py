"""Writing scalar instructions so that each works on a vector of elements."""

import math
import re
from collections.abc import Sequence

from dispatchad.backends.native.ir import SUFFIXES, Function, literal
from dispatchad.backends.native.operations import OPERATIONS

# A type, or a number, which has the type that was named last.
_TOKEN = re.compile(r"(?<![\w%@.])(?:(double|float|i64|i32|i8|i1)|0x[0-9a-f]+|-?\d+)\b")
# Elements that lie further apart are loaded one by one.
_WIDEST_SHUFFLE = 4
_NEUTRAL = {
    "accumulate": (-0.0, 0, 0),
    "multiply": (1.0, 1, 1),
    "maximum": (-math.inf, -(2**63), 0),
    "minimum": (math.inf, 2**63 - 1, 1),
    "bitwise_or": (0.0, 0, 0),
}


def neutral(combine: str, kind: str) -> float:
    """The term that leaves a total as it is."""
    return _NEUTRAL[combine][{"i64": 1, "i1": 2}.get(kind, 0)]


def stored(kind: str) -> str:
    """The type in memory."""
    return "i8" if kind == "i1" else kind


def moved(f: Function, kind: str, pointer: str, by: int | str) -> str:
    return f.pure(f"getelementptr {stored(kind)}, ptr {pointer}, i64 {by}") if by else pointer


def padded(width: int) -> int:
    """The lanes of the registers that hold so many. LLVM takes other vectors apart."""
    return 1 << (width - 1).bit_length()


class Lanes(Function):
    """Adds to the function `f`. Every value is a vector, and a number stands for one too.

    The first `width` lanes count. Any others hold numbers that never reach memory.
    """

    def __init__(self, f: Function, width: int) -> None:
        self.f, self.width, self.declarations = f, width, f.declarations
        self._all = padded(width)

    def vector(self, kind: str) -> str:
        return f"<{self._all} x {kind}>"

    def widened(self, text: str) -> str:
        kind = ""

        def wide(token: re.Match[str]) -> str:
            nonlocal kind
            kind = token[1] or kind
            return self.vector(kind) if token[1] else f"splat ({kind} {token[0]})"

        return _TOKEN.sub(wide, text)

    def pure(self, text: str) -> str:
        return self.f.pure(self.widened(text))

    def intrinsic(self, name: str, kind: str, *arguments: str) -> str:
        name, vector = f"llvm.{name}.v{self._all}{SUFFIXES[kind]}", self.vector(kind)
        self.declare(name, vector, len(arguments))
        given = self.widened(", ".join(f"{kind} {x}" for x in arguments))
        return self.f.pure(f"call {vector} @{name}({given})")

    def invoke(self, name: str, kind: str, *arguments: str) -> str:
        columns = zip(*[self.elements(kind, x) for x in arguments], strict=True)
        return self.gathered(kind, [self.f.invoke(name, kind, *given) for given in columns])

    def elements(self, kind: str, x: str) -> list[str]:
        given = self.widened(f"{kind} {x}")
        return [self.f.pure(f"extractelement {given}, i32 {i}") for i in range(self.width)]

    def gathered(self, kind: str, elements: Sequence[str]) -> str:
        x = "zeroinitializer" if len(elements) > 1 else "poison"
        for i, element in enumerate(elements):
            x = self.f.pure(f"insertelement {self.vector(kind)} {x}, {kind} {element}, i32 {i}")
        return x

    def repeated(self, kind: str, scalar: str) -> str:
        return self._shuffled(self.vector(kind), self.gathered(kind, [scalar]), [0] * self._all)

    def _shuffled(self, vector: str, x: str, places: Sequence[int], other: str = "poison") -> str:
        mask = f"<{len(places)} x i32> <{', '.join(f'i32 {i}' for i in places)}>"
        return self.f.pure(f"shufflevector {vector} {x}, {vector} {other}, {mask}")

    def from_lane(self, first: str) -> str:
        """True in each lane from a computed one on."""
        numbers = f"<{', '.join(f'i32 {i}' for i in range(self._all))}>"
        bound = self.repeated("i32", self.f.pure(f"trunc i64 {first} to i32"))
        return self.f.pure(f"icmp sle {self.vector('i32')} {bound}, {numbers}")

    def folded(self, combine: str, kind: str, x: str) -> str:
        """The scalar that the lanes combine to, pair by pair."""
        lanes, filler = self, f"splat ({kind} {literal(neutral(combine, kind), kind)})"
        while lanes.width > 1:
            half = lanes._all // 2
            places = [i if i < lanes.width else lanes._all for i in range(lanes._all)]
            low = self._shuffled(lanes.vector(kind), x, places[:half])
            high = self._shuffled(lanes.vector(kind), x, places[half:], filler)
            lanes = Lanes(self.f, half)
            x = OPERATIONS[kind][combine](lanes, kind, low, high)
        return lanes.elements(kind, x)[0]

    def load(self, kind: str, pointer: str, stride: int = 1) -> str:
        f, width = self.f, self.width
        if stride == 0:
            return self.repeated(kind, f.load(kind, pointer))
        if abs(stride) > _WIDEST_SHUFFLE:
            places = [moved(f, kind, pointer, i * stride) for i in range(width)]
            return self.gathered(kind, [f.load(kind, place) for place in places])
        span, lowest = (width - 1) * abs(stride) + 1, min(0, (width - 1) * stride)
        vector = f"<{span} x {stored(kind)}>"
        x = f.effect(f"load {vector}, ptr {moved(f, kind, pointer, lowest)}, align 1")
        if (stride, width) != (1, self._all):
            wanted = [i * stride - lowest if i < width else span for i in range(self._all)]
            x = self._shuffled(vector, x, wanted, "zeroinitializer")
        return self.pure(f"icmp ne i8 {x}, 0") if kind == "i1" else x

    def store(
        self, kind: str, value: str, pointer: str, stride: int = 1, is_blend: bool = False
    ) -> None:
        """A blend keeps some of the lanes that are there."""
        if stride != 1:
            for i, element in enumerate(self.elements(kind, value)):
                self.f.store(kind, element, moved(self.f, kind, pointer, i * stride))
            return
        value = self.pure(f"zext i1 {value} to i8") if kind == "i1" else value
        kind = stored(kind)
        value = value if value.startswith("%") else f"splat ({kind} {value})"
        if self.width != self._all:
            value = self._shuffled(self.vector(kind), value, range(self.width))
        # Unless it is volatile, LLVM makes a masked store of a blend, which AMD runs slowly.
        store = "store volatile" if is_blend else "store"
        self.f.lines.append(f"{store} <{self.width} x {kind}> {value}, ptr {pointer}, align 1")

    def variable(self, kind: str, first: str) -> str:
        """The place of a vector that a loop changes. LLVM moves it into registers."""
        place = self.f.slot(self.vector(kind))
        self.set(kind, first, place)
        return place

    def get(self, kind: str, variable: str) -> str:
        return self.f.effect(f"load {self.vector(kind)}, ptr {variable}")

    def set(self, kind: str, value: str, variable: str) -> None:
        self.f.lines.append(f"store {self.widened(f'{kind} {value}')}, ptr {variable}")
