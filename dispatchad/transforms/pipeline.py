"""From a function's graph to what a back end compiles: the derivative, with nothing to spare."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.cpython import without_collection
from dispatchad.ir import Compound, Graph, Instruction, Tape, Value, result
from dispatchad.ir.devices import on_host
from dispatchad.ir.graph import finished, graph_of
from dispatchad.ir.loop import Loop, applies_solver
from dispatchad.ir.walks import at_every_depth
from dispatchad.primitives.arithmetic import stop_gradient, with_slope_of
from dispatchad.transforms.autodiff.derivatives import MANY_SEEDS, Sparse
from dispatchad.transforms.autodiff.merging import Replacements, merged
from dispatchad.transforms.autodiff.seedings import (
    Block,
    BlockShape,
    Push,
    PushedGradient,
    Seeding,
    Seedings,
    Units,
    differentiate,
    entries_of,
)
from dispatchad.transforms.loops.capacity import with_room
from dispatchad.transforms.loops.rolling import rolled
from dispatchad.transforms.loops.segments import in_segments
from dispatchad.transforms.optimise.shifts import with_constant_shifts
from dispatchad.transforms.optimise.simplify import SimplifyingTape
from dispatchad.transforms.sparsity.patterns import Pattern

# These steer differentiation. Once it is done, each is just its first operand.
_MARKERS = (stop_gradient, with_slope_of)
_GRADIENT = (Units(True, BlockShape.LIKE_INPUT),)
_MOST_EXPANDED = 6  # solvers that are alike, each of which gets its own code


class Derivative(NamedTuple):
    graph: Graph  # its outputs are the function's value, then the derivative's blocks
    patterns: list["Pattern | None"]  # for each block that is sparse

    def blocks(self, outputs: Sequence[Value]) -> list[Block]:
        """Those of the derivative, from the graph's outputs."""
        pairs = zip(outputs[1:], self.patterns, strict=True)
        return [y if pattern is None else Sparse(on_host(y), pattern) for y, pattern in pairs]


def finalised(graph: Graph) -> Graph:
    """Without markers, and with each solver expanded. It cannot be differentiated any more."""
    entries = list(at_every_depth(graph.instructions))
    if not any(entry.primitive in _MARKERS or applies_solver(entry) for entry in entries):
        return graph
    counts = Counter(repr(x.primitive) for x in entries if applies_solver(x))
    return _finalised(graph, counts).live()


def _finalised(graph: Graph, counts: Counter[str]) -> Graph:
    tape = Tape()

    def copy(entry: Instruction, operands: list[Value]) -> object:
        primitive = entry.primitive
        if primitive is result:
            return result(*operands, **entry.params)
        if not isinstance(primitive, Compound):
            return operands[0] if primitive in _MARKERS else tape.append_or_fold(entry, operands)
        expansion = primitive.expansion(operands, counts[repr(primitive)] > _MOST_EXPANDED)
        if expansion is not None:
            return expansion.evaluate([x for x in operands if type(x) is Instruction], copy)
        graphs = [_finalised(one, counts) for one in primitive.graphs]
        return tape.append_compound(primitive.with_graphs(graphs), operands)

    return finished(tape, graph.evaluate(tape.inputs_like(graph.inputs), copy))


@without_collection
def optimised(function: Graph) -> Graph:
    """The function itself, ready for a back end."""
    tape = SimplifyingTape()
    with np.errstate(all="ignore"):
        graph = graph_of(tape, rolled(tape, function, tape.inputs_like(function.inputs)))
    tape.release()
    return finalised(graph)


def derivative_of(
    function: Graph, seedings: Seedings, seeds: Sequence[Value] = (), room: int = 1
) -> Derivative:
    """The derivative's inputs are those of `function`, then one like each seed.

    Each `while` gets `room` times its capacity.
    """
    graph, patterns = marked_derivative_of(function, seedings, seeds, room)
    return Derivative(finalised(graph), patterns)


def _only_pushes(seeding: Seeding, variables: Sequence[Value]) -> bool:
    """Whether it only sweeps forwards, so that its loops can give the value too."""
    if type(seeding) is Units and not seeding.pulls and seeding.shape is not BlockShape.SPARSE:
        return sum(math.prod(x.shape) for x in variables) < MANY_SEEDS
    return type(seeding) is PushedGradient or seeding == Push()


def _is_cheaper_forwards(function: Graph) -> bool:
    """A reverse sweep runs a `while` twice, and needs a stack. One tangent just goes along."""
    if [(math.prod(x.shape), x.dtype.kind) for x in function.inputs if x.active] != [(1, "f")]:
        return False
    stops = any(isinstance(x.primitive, Loop) and x.primitive.stops for x in function.instructions)
    # A solver or a custom rule may be far cheaper in reverse.
    return stops and not any(
        applies_solver(x) or "routine" in x.params for x in at_every_depth(function.instructions)
    )


@without_collection
def marked_derivative_of(
    function: Graph, seedings: Seedings, seeds: Sequence[Value], room: int
) -> Derivative:
    """The same, in a form that can be differentiated further."""
    function = with_constant_shifts(with_room(function, room)) if seedings else function
    if seedings == _GRADIENT and _is_cheaper_forwards(function):
        seedings = (PushedGradient(),)
    # The passes share one tape, so that the derivative reuses what the function has computed.
    tape: Tape = SimplifyingTape()
    with np.errstate(all="ignore"):
        (y,) = rolled(tape, function, tape.inputs_like(function.inputs))
        if Graph.is_verifying:  # a graph is verified when it is made
            graph_of(tape, [y])
        if seedings not in ((), (Push(),), (PushedGradient(),)):
            tape, y = in_segments(tape, y)
    variables = [x for x in tape.inputs if x.active]
    seed_inputs = [tape.add_input(seed.shape, seed.dtype, False) for seed in seeds]
    own, only_pushes = (
        set(tape.instructions),
        len(seedings) == 1 and _only_pushes(seedings[0], variables),
    )
    if only_pushes:
        tape.states[Replacements] = Replacements(keeps_guards=True)
    blocks = differentiate(seedings, tape, variables, y, seed_inputs)
    outputs = [y, *map(entries_of, blocks)]
    graph = merged(tape, own, outputs) if tape.states.get(Replacements) else graph_of(tape, outputs)
    tape.release()
    return Derivative(graph, [getattr(block, "pattern", None) for block in blocks])
