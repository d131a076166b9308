"""The rules that every graph keeps."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dispatchad.ir.compound import Compound, result
from dispatchad.ir.instruction import Instruction, Operand, dtype_of, shape_of, without_hints
from dispatchad.ir.primitive import INPUT
from dispatchad.ir.walks import with_results

if TYPE_CHECKING:
    from dispatchad.ir.graph import Graph


class MalformedGraphError(BaseException):
    """A fault in one of our passes. It is no Exception, which a replay takes for a failed guard."""


def _expect(condition: bool, entry: Instruction, fault: str, *details: object) -> None:
    if not condition:
        raise MalformedGraphError(f"`{entry.primitive}` {fault.format(*details)}")


def verify(graph: "Graph") -> None:
    defined: set[Instruction] = set()
    for position, entry in enumerate(graph.inputs + graph.instructions):
        is_input = position < len(graph.inputs)
        _expect((entry.primitive is INPUT) == is_input, entry, "is on the wrong side of the inputs")
        _expect(entry not in defined, entry, "is defined twice")
        _expect(entry.value is None, entry, "still holds the numbers of a recording")
        _check_defined(entry.operands, defined)
        if not is_input:
            _check_type(entry)
        defined.add(entry)
    _check_defined(graph.outputs, defined)
    for entry, *results in with_results(graph.instructions):
        _check_compound(entry, results)


def _check_defined(operands: Iterable[Operand], defined: set[Instruction]) -> None:
    for x in operands:
        if type(x) is Instruction:
            _expect(x in defined, x, "is read before the graph defines it")


def _check_type(entry: Instruction) -> None:
    inferred = entry.primitive.infer(*entry.operands, **without_hints(entry.params))
    own = (entry.shape, entry.dtype)
    _expect(inferred == own, entry, "has the type {}, but its operands give {}", own, inferred)
    reads_tuple = any(type(x) is Instruction and x.primitive.graphs for x in entry.operands)
    _expect(entry.primitive is result or not reads_tuple, entry, "reads a whole compound")


def _check_compound(entry: Instruction, results: list[Instruction]) -> None:
    primitive = entry.primitive
    operand_types, result_types = primitive.types() if isinstance(primitive, Compound) else ([], [])
    found = [(one.operands[0], one.params["index"]) for one in results]
    expected = [(entry, index) for index in range(len(result_types))]
    _expect(found == expected, entry, "is not followed by just its results, in order")
    if isinstance(primitive, Compound):
        given = [(shape_of(x), dtype_of(x)) for x in entry.operands]
        _expect(given == operand_types, entry, "takes {}, but is given {}", operand_types, given)
        _expect(primitive.is_well_typed(), entry, "has graphs that do not fit it")
        for graph in primitive.graphs:
            if not graph.is_verifying:  # or else it was verified when it was made
                verify(graph)
