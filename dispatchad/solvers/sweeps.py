"""Derivatives of a graph as further graphs, for a solver to put inside its loops."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dispatchad.ir import Graph, Instruction, Operand, Shape, Value
from dispatchad.ir.primitive import Type
from dispatchad.solvers.building import Function, applied, current_tape, graph_from, type_of
from dispatchad.transforms.autodiff import forward, reverse
from dispatchad.transforms.autodiff.spectra import FurtherOrder
from dispatchad.transforms.loops.rolling import rolled


def _batched(batch: Shape, types: Sequence[Type], positions: Sequence[int]) -> list[Type]:
    return [(batch + types[i][0], types[i][1]) for i in positions]


class Forward(NamedTuple):
    """The inputs gain a tangent for each that is `moved`. The outputs give way to theirs."""

    moved: tuple[int, ...]
    batch: Shape = ()

    def types(self, inputs: list[Type], outputs: list[Type]) -> tuple[list[Type], list[Type]]:
        tangents = _batched(self.batch, outputs, range(len(outputs)))
        return inputs + _batched(self.batch, inputs, self.moved), tangents

    def of(self, graph: Graph, is_last: bool = True, with_values: bool = False) -> Graph:
        count = len(graph.inputs)

        def build(*inputs: Instruction) -> list[Value]:
            tape, values = current_tape(), applied(graph, *inputs[:count])
            tape.states.of(FurtherOrder).follows = not is_last
            seeds: dict[Instruction, Value] = {
                inputs[i]: seed for i, seed in zip(self.moved, inputs[count:], strict=True)
            }
            return values * with_values + forward(tape, seeds, values, self.batch, False)

        return graph_from(build, self.types(*_types(graph))[0], self.moved)


class Backward(NamedTuple):
    """The inputs gain a cotangent for each `seeded` output. It gives those of the `moved` ones."""

    moved: tuple[int, ...]
    seeded: tuple[int, ...]
    batch: Shape = ()

    def types(self, inputs: list[Type], outputs: list[Type]) -> tuple[list[Type], list[Type]]:
        seeds = _batched(self.batch, outputs, self.seeded)
        return inputs + seeds, _batched(self.batch, inputs, self.moved)

    def of(self, graph: Graph, is_last: bool = True) -> Graph:
        count = len(graph.inputs)

        def build(*inputs: Instruction) -> list[Value]:
            tape, seeds = current_tape(), dict[Instruction, Value]()
            values = rolled(tape, graph, inputs[:count])  # which adds any checkpoints
            tape.states.of(FurtherOrder).follows = not is_last
            for i, seed in zip(self.seeded, inputs[count:], strict=True):
                if tape.varies(y := values[i]):
                    seeds[y] = seeds[y] + seed if y in seeds else seed
            return reverse(tape, seeds, [inputs[i] for i in self.moved], self.batch, False)

        return graph_from(build, self.types(*_types(graph))[0], self.moved)


Sweeps: TypeAlias = tuple[Forward | Backward, ...]


def _types(graph: Graph) -> tuple[list[Type], list[Type]]:
    return list(map(type_of, graph.inputs)), list(map(type_of, graph.outputs))


def swept(graph: Graph, sweeps: Sweeps) -> Graph:
    for order, sweep in enumerate(sweeps, 1):
        graph = sweep.of(graph, is_last=order == len(sweeps))
    return graph


def along(function: Function, point: Sequence[Value], direction: Sequence[Operand]) -> Value:
    """The derivative of a function when its first variables move in one direction."""
    graph = Forward(tuple(range(len(direction)))).of(function.graph, is_last=False)
    return applied(graph, *point, *function.data, *direction)[0]
