"""A graph as text."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dispatchad.cpython import Line
from dispatchad.ir.instruction import Instruction, Operand, shape_of, without_hints
from dispatchad.ir.lines import quoted
from dispatchad.ir.primitive import INPUT

if TYPE_CHECKING:
    from dispatchad.ir.graph import Graph


def listing(graph: "Graph") -> Iterator[str]:
    """Its inputs, instructions and outputs. The graphs of a compound are indented below it."""
    return _block(graph, {})


def annotated(graph: "Graph", lines: Sequence[Line]) -> Iterator[str]:
    """The inputs and instructions of a recording, quoting the source wherever it moves on."""
    names: dict[Instruction, str] = {}
    yield from (_statement(entry, names) for entry in graph.inputs)
    for entry, line, before in zip(graph.instructions, lines, [None, *lines], strict=False):
        yield _statement(entry, names) + ("" if line == before else f"  # {quoted(line, True)}")


def _block(graph: "Graph", names: dict[Instruction, str]) -> Iterator[str]:
    for entry in graph.inputs + graph.instructions:
        yield _statement(entry, names)
        for inner in entry.primitive.graphs:
            yield from (f"    {line}" for line in _block(inner, names))
    yield "return " + ", ".join(_described(y, names) for y in graph.outputs)


def _statement(entry: Instruction, names: dict[Instruction, str]) -> str:
    parts = [_described(operand, names) for operand in entry.operands]
    # A guard's line only repeats what the quoted source says.
    parts += [f"{k}={v}" for k, v in without_hints(entry.params).items() if k != "line"]
    call = "input" if entry.primitive is INPUT else f"{entry.primitive}({', '.join(parts)})"
    names[entry] = f"v{len(names)}"
    kind = "" if entry.primitive.graphs else f": {entry.dtype}{list(entry.shape)}"
    return f"{names[entry]}{kind} = {call}"


def _described(operand: Operand, names: dict[Instruction, str]) -> str:
    if type(operand) is Instruction:
        return names[operand]
    return f"constant{list(shape_of(operand))}" if shape_of(operand) else str(operand)
