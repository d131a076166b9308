"""An operation that a tape can hold."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from dispatchad.ir.instruction import Array, DType, Instruction, Operand, Shape, Value
from dispatchad.ir.nesting import record_across_tapes

if TYPE_CHECKING:
    from dispatchad.ir.graph import Graph

Type: TypeAlias = tuple[Shape, DType]
Infer: TypeAlias = Callable[..., Type]


class Primitive:
    """Computes on plain values, and records itself on the tape of any operand that has one.

    `infer` gives the result's shape and dtype from those of the operands. `can_fail` marks one
    that may raise for some values: a replay must run it even if its result is unused.
    """

    graphs: tuple["Graph", ...] = ()  # only a `Compound` holds any
    # What the layers above say of a primitive. `Operation` explains each.
    linear = broadcasts = writes = False
    slopes: tuple[Any, ...] = ()

    def __init__(
        self, name: str, evaluate: Callable[..., Any], infer: Infer, *, can_fail: bool = False
    ) -> None:
        self.name = name
        self.evaluate: Callable[..., Array] = evaluate
        self.infer = infer
        self.can_fail = can_fail
        self.differentiable = False

    def rule(self, position: int) -> object:
        """The derivative rule for an operand, or None."""
        return None

    def __call__(self, *operands: Operand, **params: object) -> Value:
        tape = None
        for operand in operands:
            if type(operand) is Instruction and operand.tape is not tape:
                if tape is not None or operand.tape.closed:
                    return record_across_tapes(self, operands, params)
                tape = operand.tape
        if tape is None:
            return self.evaluate(*operands, **params)
        return tape.record(self, operands, params)

    def pair(self, a: Operand, b: Operand) -> Value:
        """`self(a, b)`, without the cost of packing arguments: for Python's binary operators."""
        if type(a) is not Instruction:
            tape = b.tape if type(b) is Instruction else None
        else:
            tape = None if type(b) is Instruction and b.tape is not a.tape else a.tape
        return self(a, b) if tape is None or tape.closed else tape.record_pair(self, a, b)

    def __repr__(self) -> str:
        return self.name


def _given_by_the_caller() -> NoReturn:
    raise TypeError("an input is given, not computed")


INPUT = Primitive("input", _given_by_the_caller, _given_by_the_caller)
