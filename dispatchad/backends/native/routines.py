"""Routines: kernels that are written for one small problem, and repeated over a stack of them.

The stack's lengths and strides are parameters, so one routine serves many calls.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, final

import numpy as np

from dispatchad.backends.lowering.buffers import View, constant_view
from dispatchad.backends.lowering.steps import StepOperand
from dispatchad.backends.native.ir import TYPES, Function
from dispatchad.backends.native.kernel import NAME, Kernel
from dispatchad.ir import Shape

# A number that is written into the text, or the name of a value.
Integer: TypeAlias = int | str
# For each axis, a stride that is written into the text, or None for a parameter.
_Pattern: TypeAlias = tuple[int | None, ...]


class Argument(NamedTuple):
    """Each problem has the last `rank` axes of `view`. The others broadcast over the stack."""

    view: View
    rank: int
    any_strides: bool = False  # whether its own strides are parameters too


@final
class KernelCall(NamedTuple):
    outs: list[View]
    operands: list[View]
    kernel: Kernel
    declarations: frozenset[str]
    keeps_nan: bool = False  # whether a NaN in an operand always reaches the result
    may_raise: bool = False  # whether it may set a Python exception

    @property
    def work(self) -> int:
        return sum(math.prod(x.shape) for x in (*self.outs, *self.operands))


class Block(NamedTuple):
    """One problem's part of an argument, as the routine's text sees it."""

    f: Function
    kind: str
    start: str
    strides: tuple[Integer, ...]

    def at(self, *index: Integer) -> "Block":
        """The part at these leading indices."""
        f, start, stored = self.f, self.start, self.kind.replace("i1", "i8")
        for i, stride in zip(index, self.strides, strict=False):
            if i != 0 and stride != 0:
                step = _product(f, i, stride)
                start = f.pure(f"getelementptr {stored}, ptr {start}, i64 {step}")
        return Block(f, self.kind, start, self.strides[len(index) :])

    def load(self, *index: Integer) -> str:
        return self.f.load(self.kind, self.at(*index).start)

    def store(self, value: Integer, *index: Integer) -> None:
        self.f.store(self.kind, str(value), self.at(*index).start)


def _product(f: Function, a: Integer, b: Integer) -> Integer:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return b if a == 1 else a if b == 1 else f.pure(f"mul i64 {a}, {b}")


@contextlib.contextmanager
def repeating(f: Function, times: Integer) -> Iterator[str]:
    """A loop that runs at least once. Gives its counter."""
    name = f.label()
    f.lines += [f"br label %{name}.before", f"{name}.before:", f"br label %{name}", f"{name}:"]
    f.lines.append(f"%{name}.i = phi i64 [0, %{name}.before], [%{name}.next, %{name}.latch]")
    yield f"%{name}.i"
    f.end_loop(name, str(times))


def as_view(x: StepOperand) -> View:
    return x if type(x) is View else constant_view(np.array(x))


def merged_axes(shape: Shape, views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The fewest loops that cover `shape`, the views' first axes: lengths, with every stride."""
    merged: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(shape):
        strides = [x.strides[axis] for x in views]
        if length > 1 and merged and merged[-1][1] == [length * stride for stride in strides]:
            merged[-1] = (merged[-1][0] * length, strides)
        elif length > 1:
            merged.append((length, strides))
    return merged


@functools.lru_cache(maxsize=512)
def _text(
    write: Callable[..., None],
    options: tuple[Hashable, ...],
    depth: int,
    layouts: tuple[tuple[str, _Pattern], ...],
    count: int,
) -> tuple[str, frozenset[str]]:
    """The routine within `depth` loops, and what it declares. It takes `count` further integers."""
    f = Function(set())
    names = [f"%n{i}" for i in range(depth + count)]
    blocks = []
    for i, (kind, pattern) in enumerate(layouts):
        strides = [f"%s{i}.{axis}" if s is None else s for axis, s in enumerate(pattern)]
        names += [s for s in strides if isinstance(s, str)]
        blocks.append(Block(f, kind, f"%p{i}", tuple(strides)))
    with contextlib.ExitStack() as loops:
        for length in names[:depth]:
            counter = loops.enter_context(repeating(f, length))
            blocks = [block.at(counter) for block in blocks]
        write(f, *blocks, *names[depth : depth + count], *options)
    f.lines.append("ret void")
    parameters = [f"ptr noalias %p{i}" for i in range(len(layouts))] + [f"i64 {x}" for x in names]
    header = f"define void @{NAME}({', '.join(parameters)}) nounwind"
    return f.text(header), frozenset(f.declarations)


def routine_call(
    write: Callable[..., None],
    outs: Sequence[Argument],
    operands: Sequence[Argument],
    *options: Hashable,
    integers: Sequence[int] = (),
) -> KernelCall:
    """`write(f, *outs, *operands, *integers, *options)` writes the code for one problem.

    It gets a `Block` for each argument, and a parameter for each integer. The first out has the
    whole stack, which is not empty.
    """
    arguments = [*outs, *operands]
    stack = outs[0].view.shape[: len(outs[0].view.shape) - outs[0].rank]
    views = [x.stretched(stack + x.shape[len(x.shape) - rank :]) for x, rank, _ in arguments]
    axes = merged_axes(stack, views)
    numbers, layouts = [*(length for length, _ in axes), *integers], []
    for i, (argument, view) in enumerate(zip(arguments, views, strict=True)):
        strides = [(steps[i], bool(steps[i])) for _, steps in axes]
        strides += [(stride, argument.any_strides) for stride in view.strides[len(stack) :]]
        numbers += [stride for stride, varies in strides if varies]
        pattern = tuple([None if varies else stride for stride, varies in strides])
        layouts.append((TYPES[view.dtype], pattern))
    text, declarations = _text(write, options, len(axes), tuple(layouts), len(integers))
    kernel = Kernel(text, [(x.buffer, x.offset) for x in views], [f"i64 {n}" for n in numbers])
    return KernelCall(views[: len(outs)], views[len(outs) :], kernel, declarations)
