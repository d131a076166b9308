"""Derivatives of a run that holds staged loops. They come from its graph, never from a sweep."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from dispatchad.backends import Backend, Runner, backend_for
from dispatchad.backends.recent import COMPILED, fastest_backend
from dispatchad.ir import Graph, GuardFailedError, Instruction, Value, require, result
from dispatchad.ir.graph import extracted
from dispatchad.ir.instruction import concrete
from dispatchad.ir.loop import Loop
from dispatchad.ir.nesting import suspended
from dispatchad.runtime.run import Run
from dispatchad.solvers.compounds import Search
from dispatchad.solvers.hosting import last_failure
from dispatchad.staging.running import MOST_INTERPRETED
from dispatchad.transforms.autodiff.seedings import Block, Seedings
from dispatchad.transforms.loops.capacity import AT_LIMIT, GROWTH, is_cramped
from dispatchad.transforms.loops.unrolling import unrolled_length
from dispatchad.transforms.pipeline import Derivative, derivative_of, marked_derivative_of

_COMPILING_COSTS = 20  # for each instruction, in units of running one on NumPy


def _graph(
    run: Run, guards: Collection[Instruction] | None, given: Collection[Instruction] = ()
) -> tuple[Graph, list[Instruction]]:
    """The run's graph. Its last inputs are values of outer recordings, and the `given` ones."""
    entries = [x for x in run.tape.instructions if x not in given]
    graph, captured, _ = extracted(run.tape.inputs, entries, [run.output], guards)
    for x in graph.inputs[len(run.tape.inputs) :]:
        x.active = False
    return graph, captured


def _found_by_searches(run: Run) -> set[Instruction]:
    """Found again, they might differ by rounding, and so no longer fit the run's path."""
    searches = {x for x in run.tape.instructions if isinstance(x.primitive, Search)}
    return {x for x in run.tape.instructions if x.primitive is result and x.source in searches}


def _candidates(run: Run) -> Iterator[tuple[Graph, list[Instruction], int]]:
    """Graphs with ever more room. The run has passed its guards, so few of them are needed."""
    limits = [
        x for x in run.tape.instructions if x.primitive is require and x.params["line"] == AT_LIMIT
    ]
    loops = [x for x in run.tape.instructions if isinstance(x.primitive, Loop)]
    found = _found_by_searches(run)
    graph, captured = _graph(run, [*limits, *loops], found)
    room = 1
    yield graph, captured, room
    while is_cramped(graph, room):
        room *= GROWTH
        yield graph, captured, room
    yield *_graph(run, (), found), room  # a guard within a loop has failed by a back end's rounding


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
    raise last_failure() or GuardFailedError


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
