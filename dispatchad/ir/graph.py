"""`Graph`: inputs, instructions and outputs, which no longer change."""

import dataclasses
import hashlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dispatchad.ir.compound import Compound, Restriction, result
from dispatchad.ir.instruction import Array, Instruction, Operand, Value, dtype_of, without_hints
from dispatchad.ir.listing import listing
from dispatchad.ir.tape import Tape
from dispatchad.ir.verifier import verify
from dispatchad.ir.walks import (
    Apply,
    Environment,
    apply_again,
    backward_slice,
    evaluate,
    last_uses,
    looked_up,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """A function in single-assignment form. It reads nothing but its inputs and constants."""

    inputs: tuple[Instruction, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[Value, ...]

    is_verifying: ClassVar[bool] = False  # the tests set it, to verify what every pass makes

    def __post_init__(self) -> None:
        if self.is_verifying:
            self.verify()

    def verify(self) -> None:
        """Raise MalformedGraphError unless it keeps the rules that every pass relies on."""
        verify(self)

    @property
    def can_fail(self) -> bool:
        return any(entry.primitive.can_fail for entry in self.instructions)

    def evaluate(
        self, inputs: Iterable[object], apply: Apply = apply_again, sparingly: bool = False
    ) -> list[Any]:
        """The outputs for these inputs. `sparingly` lets go of each value after its last use."""
        values: Environment = dict(zip(self.inputs, inputs, strict=True))
        evaluate(self._dropping(values) if sparingly else self.instructions, values, apply)
        return looked_up(values, self.outputs)

    def _dropping(self, values: Environment) -> Iterator[Instruction]:
        last = last_uses(self.instructions, self.outputs)
        for time, entry in enumerate(self.instructions):
            yield entry
            for x in (entry, *entry.operands):
                if type(x) is Instruction and last.get(x, time) == time:
                    values.pop(x, None)

    def live(self) -> "Graph":
        """Without what no output needs, at any depth. All that can fail stays."""
        found = backward_slice(self.instructions, self.outputs)
        if not found.restrictions:
            return Graph(self.inputs, tuple(found.instructions), self.outputs)
        return copied(self.inputs, found.instructions, self.outputs, found.restrictions).graph

    def digest(self) -> Hashable:
        """Equal for graphs of the same instructions, constants and types."""
        places = {x: place for place, x in enumerate(self.inputs + self.instructions)}

        def named(x: Operand) -> Hashable:
            if type(x) is Instruction:
                return places[x]
            content = hashlib.blake2b(np.asarray(x).tobytes()).digest()
            return (type(x).__name__, np.shape(x), dtype_of(x), content)

        steps = [(_operation(x), *map(named, x.operands)) for x in self.instructions]
        types = [(x.shape, x.dtype, x.active) for x in self.inputs]
        return (tuple(types), tuple(steps), tuple(map(named, self.outputs)))

    def __str__(self) -> str:
        return "\n".join(listing(self))


def _operation(entry: Instruction) -> Hashable:
    primitive = entry.primitive
    if isinstance(primitive, Compound):
        return (repr(primitive), *[graph.digest() for graph in primitive.graphs])
    return (primitive, *without_hints(entry.params).items())


class Copy(NamedTuple):
    graph: Graph
    captured: list[Instruction]  # what it read from elsewhere, which became its last inputs
    copies: Environment


class _Copies(dict[Instruction, Any]):
    """Makes an input of each value that it is asked for and does not have."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.captured: list[Instruction] = []

    def __missing__(self, x: Instruction) -> Instruction:
        self.captured.append(x)
        entry = self[x] = self.tape.add_input(x.shape, x.dtype, x.active)
        return entry


def copied(
    inputs: Iterable[Instruction],
    instructions: Iterable[Instruction],
    outputs: Iterable[Operand],
    restrictions: Mapping[Instruction, Restriction] | None = None,
    constants: Mapping[Instruction, Array] | None = None,
) -> Copy:
    """A graph of these instructions, which shares none with them and holds no values.

    Compounds are cut down by `restrictions`, and any instruction in `constants` is replaced.
    """
    tape = Tape()
    copies = _Copies(tape)
    copies.update(constants or {})
    copies.update({x: tape.add_input(x.shape, x.dtype, x.active) for x in inputs})
    for entry in instructions:
        if entry.primitive is result:
            copies[entry] = copies[entry.source][entry.params["index"]]
        elif restrictions and (part := restrictions.get(entry)):
            operands = looked_up(copies, [entry.operands[i] for i in part.operands])
            results = tape.append_compound(part.primitive, operands)
            copies[entry] = dict(zip(part.results, results, strict=True))
        else:
            operands = [copies[x] if type(x) is Instruction else x for x in entry.operands]
            copies[entry] = tape.append_like(entry, operands)
    return Copy(finished(tape, looked_up(copies, outputs)), copies.captured, copies)


def extracted(
    inputs: Collection[Instruction],
    instructions: Sequence[Instruction],
    outputs: Sequence[Operand],
    guards: Collection[Instruction] | None = None,
) -> Copy:
    """A copy of just what leads from `inputs`, which may be any values, to outputs and guards."""
    given = set(inputs)
    found = backward_slice([x for x in instructions if x not in given], outputs, guards)
    return copied(inputs, found.instructions, outputs, found.restrictions)


def graph_of(
    tape: Tape, outputs: Sequence[Operand], guards: Collection[Instruction] | None = None
) -> Graph:
    """What a tape does to reach `outputs`. The tape stays as it is."""
    return extracted(tape.inputs, tape.instructions, outputs, guards).graph


def finished(tape: Tape, outputs: Iterable[Value]) -> Graph:
    """All of a tape, which is closed by this."""
    graph = Graph(tuple(tape.inputs), tuple(tape.instructions), tuple(outputs))
    tape.release()
    return graph


class Part(NamedTuple):
    """Some of a graph's instructions, as a graph from what they read to what they make."""

    graph: Graph
    reads: list[Instruction]
    makes: list[Instruction]


def split(graph: Graph, runs: Iterable[Sequence[Instruction]]) -> Iterator[Part]:
    """A part for each of some consecutive runs of instructions, which make up all of `graph`."""
    last, stop = last_uses(graph.instructions, graph.outputs), 0
    for run in runs:
        stop += len(run)
        makes = [x for x in run if last.get(x, 0) >= stop]
        yield Part(*copied((), run, makes)[:2], makes)
