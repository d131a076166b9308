"""Derivatives of a run that holds staged loops. They come from its graph, never from a sweep."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from dispatchad.backends import Backend, Runner, backend_for
from dispatchad.ir import Graph, GuardFailedError, Instruction, Value, require
from dispatchad.ir.graph import extracted
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import suspended
from dispatchad.runtime.run import Run
from dispatchad.staging.running import COMPILED, MOST_INTERPRETED, fastest_backend
from dispatchad.transforms.autodiff.seedings import Block, Seedings
from dispatchad.transforms.loops.capacity import AT_LIMIT, GROWTH, is_cramped
from dispatchad.transforms.loops.unrolling import unrolled_length
from dispatchad.transforms.pipeline import Derivative, derivative_of, marked_derivative_of

_COMPILING_COSTS = 20  # for each instruction, in units of running one on NumPy


def _graph(run: Run, guards: Collection[Instruction] | None) -> tuple[Graph, list[Instruction]]:
    """The run's graph, and the values of outer recordings that are its last inputs."""
    graph, captured, _ = extracted(run.tape.inputs, run.tape.instructions, [run.output], guards)
    for x in graph.inputs[len(run.tape.inputs) :]:
        x.active = False
    return graph, captured


def _candidates(run: Run) -> Iterator[tuple[Graph, list[Instruction], int]]:
    """Graphs with ever more room. The run has passed its guards, so few of them are needed."""
    limits = [
        x for x in run.tape.instructions if x.primitive is require and x.params["line"] == AT_LIMIT
    ]
    graph, captured = _graph(
        run, [*limits, *[x for x in run.tape.instructions if x.primitive.graphs]]
    )
    room = 1
    yield graph, captured, room
    while is_cramped(graph, room):
        room *= GROWTH
        yield graph, captured, room
    yield *_graph(run, ()), room  # a guard within a loop has failed by a back end's rounding


def _compiled(
    graph: Graph, seedings: Seedings, seeds: Sequence[Value], room: int, backend: Backend
) -> tuple[Derivative, Callable[[], Runner]]:
    worthwhile = max(MOST_INTERPRETED, _COMPILING_COSTS * len(graph.instructions))
    if backend is backend_for("numpy") and unrolled_length(graph.instructions) > worthwhile:
        backend = fastest_backend()

    def make() -> tuple[Derivative, Callable[[], Runner]]:
        derivative = derivative_of(graph, seedings, seeds, room)
        return derivative, backend.build(derivative.graph)

    kinds = tuple([(seed.shape, seed.dtype) for seed in seeds])
    return COMPILED.found((graph.digest(), seedings, kinds, room, backend), make)


def _answered(
    run: Run, seedings: Seedings, seeds: Sequence[Value], backend: Backend
) -> tuple[list[Block], int]:
    """The blocks, and the room that they took."""
    for graph, captured, room in _candidates(run):
        with suspended():
            derivative, new_runner = _compiled(graph, seedings, seeds, room, backend)
        runner = new_runner()
        if runner.run(*map(concrete, [*run.tape.inputs, *captured, *seeds])):
            return derivative.blocks(runner.outputs), room
    raise GuardFailedError


def staged_blocks(
    run: Run, seedings: Seedings, seeds: Sequence[Value], backend: Backend
) -> list[Block]:
    return _answered(run, seedings, seeds, backend)[0]


def lifted_blocks(run: Run, seedings: Seedings, seeds: Sequence[Value]) -> list[Any]:
    """The blocks as values of the outer recordings, on which the derivative is recorded."""
    (graph, captured), room = _graph(run, None), 1
    if is_cramped(graph, room) and not run.tape.speculates:
        room = _answered(run, seedings, seeds, backend_for("numpy"))[1]
    derivative = marked_derivative_of(graph, seedings, seeds, room)
    inputs = [run.outer.get(x) or concrete(x) for x in run.tape.inputs]
    return derivative.graph.evaluate([*inputs, *captured, *seeds])[1:]
