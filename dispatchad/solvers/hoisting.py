"""Choosing which values a solver's function takes as its data."""

import numpy as np

from dispatchad.ir import BOOL, INDEX, Instruction, Tape, Value, dtype_of, result
from dispatchad.ir.graph import extracted, finished
from dispatchad.ir.walks import evaluate, forward_slice
from dispatchad.primitives.arithmetic import imag, power, real
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.solvers.building import FLOAT, Function, applied, graph_from, size_of, type_of


def _active_size(values: list[Instruction]) -> int:
    return sum(size_of(x) for x in values if x.active)


def hoisted(function: Function) -> Function:
    """With what it computes from its data alone done beforehand, unless that adds parameters."""
    graph, count = function.graph, len(function.variables)
    staying = [x for x in graph.instructions if x.primitive.can_fail or x.primitive.graphs]
    inside = forward_slice(graph.instructions, [*graph.inputs[:count], *staying])
    rest = extracted(
        graph.inputs[:count], [x for x in graph.instructions if x in inside], graph.outputs
    )
    if _active_size(rest.captured) > _active_size(list(graph.inputs[count:])):
        return function
    values = dict(zip(graph.inputs[count:], function.data, strict=True))
    evaluate([x for x in graph.instructions if x not in inside], values)
    return Function(rest.graph, tuple([values[x] for x in rest.captured]))


def with_real_data(function: Function) -> Function:
    """Solvers pack derivatives into real vectors, so a complex value is taken in two parts."""
    if all(x.dtype.kind != "c" for x in function.data):
        return function
    count = len(function.variables)
    parts = [[real(x), imag(x)] if x.dtype.kind == "c" else [x] for x in function.data]
    data = tuple([x for group in parts for x in group])

    def build(*inputs: Value) -> list[Value]:
        left = iter(inputs[count:])
        whole = [next(left) + 1j * next(left) if len(x) > 1 else next(left) for x in parts]
        return applied(function.graph, *inputs[:count], *whole)

    return Function(graph_from(build, [*function.variables, *map(type_of, data)]), data)


def generalised(function: Function) -> Function:
    """With its constants among its data, so that the calls of one line can share code."""
    tape, data = Tape(), list(function.data)
    inputs = tape.inputs_like(function.graph.inputs)

    def lifted(x: Value, kinds: str) -> Value:
        if type(x) is Instruction or dtype_of(x).kind not in kinds:
            return x
        data.append(np.array(x, FLOAT)[()])
        return tape.add_input(*type_of(data[-1]), False)

    def copy(entry: Instruction, operands: list[Value]) -> object:
        if entry.primitive is result:
            return result(*operands, **entry.params)
        dtypes = {dtype_of(x) for x in operands}
        if not dtypes <= {FLOAT, INDEX, BOOL}:
            return tape.append_like(entry, operands)
        kinds = "fi" if type(entry.primitive) is Elementwise and FLOAT in dtypes else "f"
        count = 1 if entry.primitive is power else len(operands)  # a fixed exponent is cheaper
        return tape.append_like(
            entry, [*[lifted(x, kinds) for x in operands[:count]], *operands[count:]]
        )

    return Function(finished(tape, function.graph.evaluate(inputs, copy)), tuple(data))
