"""Writing LLVM IR as text. Only numbers and names made here enter it."""

import contextlib
import struct
from collections.abc import Iterator

import numpy as np

# By dtype: the type in registers. A boolean is an i8 in memory.
TYPES = {
    np.dtype("f8"): "double",
    np.dtype("f4"): "float",
    np.dtype("i8"): "i64",
    np.dtype("?"): "i1",
}
SUFFIXES = {"double": "f64", "float": "f32", "i64": "i64", "i1": "i1"}


def literal(number: float | np.generic, kind: str = "double") -> str:
    if kind in ("double", "float"):
        return "0x" + struct.pack(">d", number).hex()
    return str(int(number))


def address(number: int) -> str:
    return f"inttoptr (i64 {number} to ptr)"


class Function:
    """The body of one function. A pure instruction that is asked for twice is written once."""

    def __init__(self, declarations: set[str]) -> None:
        self.lines: list[str] = []
        self._slots: list[str] = []
        self.declarations = declarations
        self.known: dict[str, str] = {}

    def pure(self, text: str) -> str:
        name = self.known.get(text)
        if name is None:
            name = self.known[text] = f"%v{len(self.lines)}"
            self.lines.append(f"{name} = {text}")
        return name

    def effect(self, text: str) -> str:
        """An instruction whose result depends on when it runs."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def slot(self, kind: str) -> str:
        """A place on the stack, made on entry so that a loop does not make it again and again."""
        name = f"%slot{len(self._slots)}"
        self._slots.append(f"{name} = alloca {kind}")
        return name

    def label(self) -> str:
        self.lines.append("")
        return f"b{len(self.lines)}"

    def enter(self, name: str) -> None:
        """Go on in a new block, so that a phi node can name where it comes from."""
        self.lines += [f"br label %{name}", f"{name}:"]

    @contextlib.contextmanager
    def skippable(self) -> Iterator[None]:
        """For code that may not run. What follows it cannot reuse its instructions."""
        count = len(self.known)
        yield
        while len(self.known) > count:
            self.known.popitem()

    def end_loop(self, name: str, length: str, flag: str | None = None) -> None:
        """Close the loop whose head is the block `name`, and whose counter is `%name.i`."""
        self.lines += [f"br label %{name}.latch", f"{name}.latch:"]
        self.lines.append(f"%{name}.next = add nuw nsw i64 %{name}.i, 1")
        again = self.effect(f"icmp slt i64 %{name}.next, {length}")
        again = again if flag is None else self.effect(f"and i1 {again}, {flag}")
        self.lines += [f"br i1 {again}, label %{name}, label %{name}.done", f"{name}.done:"]

    def call(self, name: str, kind: str, *arguments: str) -> str:
        """Call a pure function that is declared, not defined, in this module."""
        self.declare(name, kind, len(arguments))
        return self.invoke(name, kind, *arguments)

    def declare(self, name: str, kind: str, count: int) -> None:
        types = ", ".join([kind] * count)
        self.declarations.add(f"declare {kind} @{name}({types}) nounwind willreturn memory(none)")

    def invoke(self, name: str, kind: str, *arguments: str) -> str:
        return self.pure(f"call {kind} @{name}({', '.join(f'{kind} {x}' for x in arguments)})")

    def intrinsic(self, name: str, kind: str, *arguments: str) -> str:
        return self.call(f"llvm.{name}.{SUFFIXES[kind]}", kind, *arguments)

    def select(self, condition: str, kind: str, a: str, b: str) -> str:
        return self.pure(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def offset(self, pointer: str, bytes_: int) -> str:
        return (
            self.pure(f"getelementptr inbounds i8, ptr {pointer}, i64 {bytes_}")
            if bytes_
            else pointer
        )

    def load(self, kind: str, pointer: str) -> str:
        if kind != "i1":
            return self.effect(f"load {kind}, ptr {pointer}")
        return self.pure(f"icmp ne i8 {self.effect(f'load i8, ptr {pointer}')}, 0")

    def store(self, kind: str, value: str, pointer: str) -> None:
        if kind == "i1":
            kind, value = "i8", self.pure(f"zext i1 {value} to i8")
        self.lines.append(f"store {kind} {value}, ptr {pointer}")

    def text(self, header: str) -> str:
        return "\n".join([f"{header} {{", *self._slots, *self.lines, "}"])
