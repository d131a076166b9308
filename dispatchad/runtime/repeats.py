"""Compiled sweeps for eager calls that keep recording the same instructions.

That is sound without guards, since the function has just run. Its large constants become inputs, so
that they need not be compared.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.backends.recent import Recent, fastest_backend
from dispatchad.forks import new_lock
from dispatchad.ir import Graph, Instruction, Tape, Value, shape_of
from dispatchad.ir.graph import graph_of
from dispatchad.ir.instruction import concrete
from dispatchad.primitives.arithmetic import with_slope_of
from dispatchad.primitives.linalg import matmul
from dispatchad.runtime.run import Run
from dispatchad.transforms.autodiff.seedings import Block, Seedings
from dispatchad.transforms.pipeline import derivative_of

_SMALL = 64  # elements of a constant that is compared by its content
_MOST_INPUTS = 64
# A compiled sweep keeps its workspace, so there is none for a run with more elements than this.
_LARGEST = 1 << 24
_MOST_COMPILED = 8
_THREADED = 1 << 18  # multiplications


class _Form(NamedTuple):
    key: Hashable  # equal for runs that differ only in the numbers of their inputs and `known`
    known: dict[int, Value]  # by id: large constants, and products that are worth reusing


def _is_threaded_by_blas(entry: Instruction) -> bool:
    """Compiling gains little then, and SciPy's BLAS threads would fight with NumPy's."""
    if entry.primitive is matmul:
        return (
            min(entry.shape[-2:]) > 1
            and math.prod(entry.shape[-2:]) * entry.operands[0].shape[-1] > _THREADED
        )
    return entry.primitive.can_fail and math.prod(shape_of(entry.operands[0])) ** 1.5 > _THREADED


def _form_of(run: Run) -> _Form | None:
    """Like `Graph.digest`, but quick enough for every call. None if it is not to be compiled."""
    places: dict[Instruction, Hashable] = {x: -1 - i for i, x in enumerate(run.tape.inputs)}
    known: dict[int, Value] = {}
    key: list[object] = []

    def named(x: Any) -> object:
        if type(x) is not np.ndarray:
            return (type(x), x or repr(x))  # the sign of a zero counts
        if x.size <= _SMALL:
            return (x.shape, x.dtype, x.tobytes())
        known[id(x)] = x
        return (x.shape, x.dtype, list(known).index(id(x)))

    for place, entry in enumerate(run.tape.instructions):
        places[entry] = place
        key.append(entry.primitive)
        for x in entry.operands:
            key.append(places[x] if type(x) is Instruction else named(x))
        if entry.params:
            key.append(tuple(entry.params.items()))
            if "routine" in entry.params or "problem" in entry.params:
                return None
        elif entry.primitive is matmul and entry.active and entry.value.size > _SMALL:
            known[id(entry)] = entry
        if len(known) > _MOST_INPUTS:
            return None
    return _Form((*key, places.get(run.output)), known)  # type: ignore[arg-type]


def _graph(run: Run, known: dict[int, Value]) -> Graph:
    tape = Tape()
    values: dict[int, Value] = dict(
        zip(map(id, run.tape.inputs), tape.inputs_like(run.tape.inputs), strict=True)
    )
    values |= {key: tape.add_input(x.shape, x.dtype, False) for key, x in known.items()}
    for entry in run.tape.instructions:
        new = tape.append_like(entry, [values.get(id(x), x) for x in entry.operands])
        values[id(entry)] = with_slope_of(values[id(entry)], new) if id(entry) in known else new
    graph = graph_of(tape, [values[id(run.output)]], guards=())
    tape.release()
    return graph


class _Compiled:
    def __init__(self, derivative: Graph) -> None:
        self._runner = fastest_backend().build(derivative)()
        self._lock = new_lock()

    def blocks(self, given: Sequence[Value]) -> list[Block] | None:
        runner, inputs = self._runner, list(map(concrete, given))
        blocks = [np.empty(y.shape, y.dtype) for y in runner.outputs[1:]]
        with self._lock:
            if not (runner.run_into and runner.run_into(*inputs, *blocks) is True):
                if not runner.run(*inputs):
                    return None
                for block, y in zip(blocks, runner.outputs[1:], strict=True):
                    block[...] = y
        return [block[()] for block in blocks]


def _compiled(graph: Graph, seedings: Seedings, seeds: Sequence[Value]) -> list[_Compiled]:
    """Nothing, if the sweep is better left to NumPy."""
    derivative = derivative_of(graph, seedings, seeds).graph
    is_bound = any(x.shape and _is_threaded_by_blas(x) for x in derivative.instructions)
    return [] if is_bound else [_Compiled(derivative)]


@dataclasses.dataclass
class _Account:
    """For the calls that look alike from outside."""

    seconds: float = 0.0  # that they have taken uncompiled, since the last compilation
    has_compiled: bool = False
    last_form: int = 0  # a hash, which keeps nothing of the call alive

    def affords(self, run: Run, seedings: Seedings) -> bool:
        return 0 < fastest_backend().seconds_to_build(len(run.tape), len(seedings)) < self.seconds


_ACCOUNTS, _COMPILED = Recent(), Recent(_MOST_COMPILED)


def _compiled_blocks(
    run: Run, seedings: Seedings, seeds: Sequence[Value], kind: Hashable, account: _Account
) -> list[Block] | None:
    if (form := _form_of(run)) is None:
        account.seconds = 0.0
        return None
    key = (kind, form.key)
    if key not in _COMPILED:
        is_repeat, account.last_form = account.last_form == hash(key), hash(key)
        if not (is_repeat and account.affords(run, seedings)):
            return None
        account.seconds = 0.0
        if sum(math.prod(x.shape) for x in run.tape.instructions) > _LARGEST:
            return None
    compiled = _COMPILED.found(key, lambda: _compiled(_graph(run, form.known), seedings, seeds))
    if not compiled:
        account.seconds = 0.0
        return None
    account.has_compiled = True
    return compiled[0].blocks([*run.tape.inputs, *form.known.values(), *seeds])


def compiled_if_repeated(
    run: Run, seedings: Seedings, seeds: Sequence[Value], sweep: Callable[[], list[Block]]
) -> list[Block]:
    """What `sweep` gives: from compiled code, once such calls have cost as much as compiling."""
    assert run.started is not None
    kind = (len(run.tape), seedings, *[(x.shape, x.dtype) for x in (*run.tape.inputs, *seeds)])
    account = _ACCOUNTS.found(kind, _Account)
    is_worth_a_look = account.has_compiled or account.affords(run, seedings)
    if is_worth_a_look and (blocks := _compiled_blocks(run, seedings, seeds, kind, account)):
        return blocks
    blocks = sweep()
    account.seconds += time.perf_counter() - run.started
    return blocks
