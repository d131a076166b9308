"""Routines that walk along a last axis: running totals, and searches for a position."""

import math

from dispatchad.backends.lowering.buffers import View
from dispatchad.backends.lowering.steps import Step
from dispatchad.backends.native.ir import Function, literal
from dispatchad.backends.native.operations import OPERATIONS
from dispatchad.backends.native.routines import (
    Argument,
    Block,
    KernelCall,
    as_view,
    repeating,
    routine_call,
)

# On more elements, NumPy's vector instructions or its memory of the last key repay a call.
_LONGEST_SEARCH = 2000


class _Variable:
    """A value that a loop changes. LLVM moves it from the stack into a register."""

    def __init__(self, f: Function, kind: str, first: str) -> None:
        self._f, self._kind, self._slot = f, kind, f.slot(kind.replace("i1", "i8"))
        self.set(first)

    def get(self) -> str:
        return self._f.load(self._kind, self._slot)

    def set(self, value: str) -> None:
        self._f.store(self._kind, value, self._slot)

    def set_if(self, condition: str, value: str) -> None:
        self.set(self._f.select(condition, self._kind, value, self.get()))


def _running_total(f: Function, out: Block, x: Block, length: str, operation: str) -> None:
    total = _Variable(f, x.kind, literal(-0.0 if operation == "add" else 1.0, x.kind))
    with repeating(f, length) as i:
        total.set(OPERATIONS[x.kind][operation](f, x.kind, total.get(), x.load(i)))
        out.store(total.get(), i)


def _precedes(f: Function, kind: str, a: str, b: str, comparison: str = "less") -> str:
    """The comparison, by which a NaN comes after every number."""
    operations = OPERATIONS[kind]
    is_number = f.pure(f"xor i1 {operations['isnan'](f, kind, a)}, 1")
    only_b_is_nan = f.pure(f"and i1 {is_number}, {operations['isnan'](f, kind, b)}")
    return f.pure(f"or i1 {operations[comparison](f, kind, a, b)}, {only_b_is_nan}")


def _first_extreme(f: Function, out: Block, x: Block, length: str, comparison: str) -> None:
    place, best = _Variable(f, "i64", "0"), _Variable(f, x.kind, x.load(0))
    with repeating(f, length) as i:
        value = x.load(i)
        is_beaten = _precedes(f, x.kind, best.get(), value, comparison)
        place.set_if(is_beaten, i)
        best.set_if(is_beaten, value)
    out.store(place.get())


def _bisect(
    f: Function, out: Block, table: Block, x: Block, length: str, halvings: str, side: str
) -> None:
    key, low, high = x.load(), _Variable(f, "i64", "0"), _Variable(f, "i64", length)
    with repeating(f, halvings):
        middle = f.pure(f"lshr i64 {f.pure(f'add i64 {low.get()}, {high.get()}')}, 1")
        # Once the bounds have met, the last entry may be compared again, to no effect.
        middle = f.intrinsic("umin", "i64", middle, f.pure(f"sub i64 {length}, 1"))
        entry = table.load(middle)
        pair = (entry, key) if side == "left" else (key, entry)
        holds = _precedes(f, x.kind, *pair)
        fails = f.pure(f"xor i1 {holds}, 1")
        low.set_if(holds if side == "left" else fails, f.pure(f"add i64 {middle}, 1"))
        high.set_if(fails if side == "left" else holds, middle)
    out.store(low.get())


def running_total(step: Step, operation: str) -> list[KernelCall] | None:
    (x,) = step.operands
    if type(x) is not View or 0 in x.shape:
        return None
    out, operand = (Argument(view, 1, any_strides=True) for view in (step.out, x))
    return [routine_call(_running_total, [out], [operand], operation, integers=x.shape[-1:])]


def first_extreme(step: Step, comparison: str) -> list[KernelCall] | None:
    """An element wins if `comparison(best so far, element)` holds, or if it is the first NaN."""
    (x,) = step.operands
    if type(x) is not View or not 0 < math.prod(x.shape) <= _LONGEST_SEARCH:
        return None
    outs, operands = [Argument(step.out, 0)], [Argument(x, 1, any_strides=True)]
    return [routine_call(_first_extreme, outs, operands, comparison, integers=x.shape[-1:])]


def sorted_position(step: Step) -> list[KernelCall] | None:
    out, side, (table, x) = step.out, step.params["side"], map(as_view, step.operands)
    length = table.shape[0]
    if (
        table.dtype != x.dtype
        or not 0 < math.prod(x.shape) * length.bit_length() <= _LONGEST_SEARCH
    ):
        return None
    operands, integers = [Argument(table, 1), Argument(x, 0)], (length, length.bit_length())
    return [routine_call(_bisect, [Argument(out, 0)], operands, side, integers=integers)]
