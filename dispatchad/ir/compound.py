"""The protocol for a primitive that holds graphs, as a loop does.

Its instruction stands for a tuple of results, and a `result` instruction picks each one out. So the
passes that only follow operands need know nothing of it. Each kind also registers its derivative
rules with `transforms.autodiff`. It has code in `backends.lowering` and `backends.jax`, or else an
`expansion` into other instructions.
"""

import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dispatchad.ir.instruction import Array, Instruction, Operand, Value
from dispatchad.ir.primitive import Primitive, Type

if TYPE_CHECKING:
    from dispatchad.ir.graph import Graph
    from dispatchad.ir.tape import Tape


class Restriction(NamedTuple):
    """A smaller compound, and the positions of the operands and results that it keeps."""

    primitive: "Compound"
    operands: Sequence[int]
    results: Sequence[int]


class Compound(Primitive, abc.ABC):
    """It never changes once made. `repeats` is how often its graphs run, or an estimate of that."""

    def __init__(self, name: str, graphs: Sequence["Graph"], repeats: int) -> None:
        can_fail = any(graph.can_fail for graph in graphs)
        super().__init__(name, self.run, _tuple_type, can_fail=can_fail)
        self.graphs, self.repeats, self.differentiable = tuple(graphs), repeats, True

    def run(self, *operands: Array) -> Sequence[Array]:
        """As `compute`, by machine code if that is worth making."""
        return RUNNERS[-1](self, operands)

    def __call__(self, *operands: Any, **params: object) -> Any:
        tapes = [x.tape for x in operands if type(x) is Instruction]
        if not tapes:
            return self.evaluate(*operands)
        tape = max(tapes, key=lambda tape: tape.level)
        if tape.computes:  # a recording keeps it as it is, and so finds its compiled code again
            return tape.append_compound(self, operands)
        return self.record_on(tape, operands)

    def expansion(self, operands: Sequence[Value], is_shared: bool) -> "Graph | None":
        """What a back end is to compile in its place, or None if back ends know it.

        The graph takes the operands that are instructions. `is_shared` says that many others
        are like it, so that they had better call one piece of code.
        """
        return None

    @abc.abstractmethod
    def __repr__(self) -> str:
        """All that sets it apart, other than its graphs."""

    @abc.abstractmethod
    def types(self) -> tuple[list[Type], list[Type]]:
        """The shape and dtype of each operand, and of each result."""

    @abc.abstractmethod
    def is_well_typed(self) -> bool:
        """Whether the inputs and outputs of its graphs fit together."""

    @abc.abstractmethod
    def compute(self, *operands: Array) -> Sequence[Array]:
        """The results, from plain numbers."""

    @abc.abstractmethod
    def record_on(self, tape: "Tape", operands: Sequence[Value]) -> Sequence[Value]:
        """Record it afresh, so that its graphs are simplified for these operands."""

    @abc.abstractmethod
    def active_results(self, operands: Sequence[bool]) -> Sequence[bool]:
        """Which results carry a derivative, given which operands do."""

    @abc.abstractmethod
    def restricted(self, results: frozenset[int], with_guards: bool) -> Restriction:
        """Just what leads to some results, and if `with_guards`, to all in it that can fail."""

    @abc.abstractmethod
    def with_graphs(self, graphs: Sequence["Graph"]) -> "Compound":
        """The same around other graphs, whose inputs and outputs have the same types."""


# The last of these runs a compound. A layer that can compile adds its own.
RUNNERS: list[Callable[[Compound, Sequence[Array]], Sequence[Array]]] = [
    lambda primitive, operands: primitive.compute(*operands)
]


def _tuple_type(*operands: Operand) -> Type:
    return (), np.dtype(object)


def _result_type(of: Instruction, *, index: int) -> Type:
    assert isinstance(of.primitive, Compound)
    return of.primitive.types()[1][index]


result = Primitive("result", lambda results, *, index: results[index], _result_type)
result.differentiable = True
