"""One recording of a function, in the form in which a tape keeps it."""

import collections
import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Container, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.backends import Backend
from dispatchad.cpython import Line
from dispatchad.forks import new_lock
from dispatchad.ir import Instruction, Recording, Value, require
from dispatchad.ir.graph import copied
from dispatchad.ir.instruction import held
from dispatchad.ir.walks import Apply, last_uses
from dispatchad.runtime.arguments import CallInputs, objects_in, split
from dispatchad.runtime.fragility import Fragility
from dispatchad.runtime.noise import NOTHING, Drawn, Noise, is_complete
from dispatchad.runtime.request import Operator
from dispatchad.runtime.run import Run, add_input, start
from dispatchad.runtime.stand_ins import write_back
from dispatchad.runtime.workspaces import read_workspaces
from dispatchad.staging.report import Report
from dispatchad.tracking.assumptions import (
    Assumption,
    SameIndices,
    SeparateArguments,
    assumed,
)
from dispatchad.tracking.draws import Log
from dispatchad.tracking.values import Captured, Listed
from dispatchad.tracking.workspaces import owner_of
from dispatchad.transforms.replay import replayed
from dispatchad.transforms.sparsity.indices import index_inputs
from dispatchad.watching.arrays import snapshot_of
from dispatchad.watching.outcome import Outcome, SameReads, names_of
from dispatchad.watching.reads import Origin

if TYPE_CHECKING:
    from dispatchad.runtime.plan import Executable

_SECONDS_PER_ELEMENT = 3e-9
_FEWEST_INDICES = 32  # fewer make a dense block that is too small to matter


def _signature_after(inputs: CallInputs, needs_same_objects: bool) -> tuple[Any, ...]:
    """The function may have counted its calls in `args`, and the next call brings that count."""
    free: list[Any] = []
    arguments = split(inputs.args, free) if inputs.args else ()
    is_alike = list(map(np.shape, free)) == list(map(np.shape, inputs.free))
    signature = (*inputs.signature[:-1], arguments) if is_alike else inputs.signature
    for one in objects_in(signature):
        one.must_be_itself = needs_same_objects
    return signature


def _without_unread_rows(run: Run, lines: list[Line]) -> tuple[list[Instruction], list[Line]]:
    """Each item of a list that a staged loop has filled is an instruction, but few are read."""
    entries, rows = run.tape.instructions, run.tape.states.get(Listed)
    if not (rows and run.tape.has_compounds) or run.tape.states[Log].draws:
        return entries, lines
    unread = rows.keys() - last_uses(entries, [run.output]).keys()
    kept = [entry not in unread for entry in entries]
    return list(itertools.compress(entries, kept)), list(itertools.compress(lines, kept))


class Version:
    """A function's graph, and what must hold for it to stand for the function.

    The graph's inputs are the point, the free parts of `args`, the noise, and then the
    captured arrays that it reads where they lie.
    """

    def __init__(self, run: Run, inputs: CallInputs, writes_args: bool) -> None:
        tape, watcher = run.tape, run.tape.watcher
        read_workspaces(run)
        outcome = Outcome(watcher)
        if any(read.origin is Origin.COPY for read in outcome.disturbed):
            write_back(watcher)
        self.signature = _signature_after(inputs, watcher.needs_same_objects)
        self.reads = SameReads(outcome.assumed)
        self.disturbed = names_of(outcome.disturbed)
        self.fragility = Fragility(run)
        kinds = sorted(assumed(tape), key=lambda kind: kind.__name__)
        self.assumptions: list[Assumption] = [self.reads, *watcher.identities.values()]
        self.assumptions += [kind(*inputs.given) for kind in kinds]
        self.assumptions += [SeparateArguments()] if writes_args else []
        log: Log = tape.states[Log]
        self.treedef = run.treedef
        self.is_constant = not tape.varies(run.output)
        self.reusable = tape.reusable and not (run.is_nested or self.disturbed) and is_complete(log)
        self._is_heavy = tape.has_forgotten
        captured = dict(tape.states.of(Captured).values())
        self.captured = [one if type(one) is np.ndarray else held(x) for x, one in captured.items()]
        self._names = {id(array): entry.name for _, entry, array in watcher.inputs.values()}
        ordered = [*(x for x in tape.inputs if x not in captured), *captured]
        self.is_staged, self.report = tape.has_compounds, tape.states.of(Report)
        # Its tape's, once it is kept.
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.room = 1  # for the reverse sweep of each `while`, in units of its capacity
        lines = tape.observer.found if tape.observer else []
        entries, self.lines = _without_unread_rows(run, lines)
        self.graph, _, copies = copied(ordered, entries, [run.output])
        is_random = self.reusable and log.draws
        named = [read.value for read in outcome.assumed if read.origin is Origin.CAPTURED]
        self.noise = Noise(log, copies, named) if is_random else None
        self.forget_compilations()
        self.compiling = new_lock()
        self.unrepeatable_at = tape.unrepeatable_at
        self._has_fixed_indices = False

    def forget_compilations(self) -> None:
        self.executables: dict[Hashable, Executable] = {}
        self.compiled_for: set[Operator] = set()
        # The seconds that each operator has taken on this path while it was not compiled.
        self.uncompiled: dict[Operator, float] = collections.defaultdict(float)

    def _with_reads(self, reads: SameReads) -> "Version":
        other = copy.copy(self)
        other.reads, other.assumptions = reads, [reads, *self.assumptions[1:]]
        other.forget_compilations()
        return other

    def when_frozen(self) -> "Version":
        """The same, but taking on trust that captured data does not change in place."""
        return self._with_reads(self.reads.when_frozen())

    def with_constants(self, spared: Container[int] = ()) -> "Version":
        """The same, with captured NumPy arrays as constants, but for those with a spared owner.

        A device then has to fetch them only once, and their zeros count in a sparsity pattern.
        """
        pairs = zip(reversed(self.graph.inputs), reversed(self.captured), strict=False)
        arrays = {x: a for x, a in pairs if type(a) is np.ndarray and id(owner_of(a)) not in spared}
        if not arrays:
            return self
        snapshots = [snapshot_of(array, self._names[id(array)]) for array in arrays.values()]
        other = self._with_reads(SameReads([*self.reads.reads, *snapshots]))
        other.captured = [a for a in self.captured if not any(a is b for b in arrays.values())]
        inputs = [x for x in self.graph.inputs if x not in arrays]
        constants = {x: array.copy() for x, array in arrays.items()}
        other.graph = copied(
            inputs, self.graph.instructions, self.graph.outputs, None, constants
        ).graph
        return other

    def with_fixed_indices(self, inputs: CallInputs) -> "Version":
        """The same, with the arrays of indices in `args` as constants, as they are in this call.

        A sparsity pattern that had to hold for any indices would be dense.
        """
        is_repeatable = self.noise is None and self.is_pure
        if self._has_fixed_indices or not is_repeatable or inputs.signature != self.signature:
            return self
        places = {x: i for i, x in enumerate(self.graph.inputs[len(inputs.point) :])}
        given = {places[x]: x for x in index_inputs(self.graph, _FEWEST_INDICES) if x in places}
        arrays = {
            i: x.copy() for i, x in enumerate(inputs.free) if i in given and type(x) is np.ndarray
        }
        self._has_fixed_indices = not arrays
        if not arrays or (run := self.rerun(inputs.point, inputs.free, inputs.backend)) is None:
            return self
        run.tape.release()
        other = self._with_reads(self.reads)
        other.assumptions.append(SameIndices(arrays))
        constants = {given[i]: x for i, x in arrays.items()}
        # Each keeps its place among the inputs, though nothing reads it any more.
        kept = [copy.copy(x) if x in constants else x for x in self.graph.inputs]
        other.graph = copied(
            kept, self.graph.instructions, self.graph.outputs, None, constants
        ).graph
        other._has_fixed_indices = True
        return other

    @functools.cached_property
    def least_seconds(self) -> float:
        """What its arrays alone have cost to record, and would cost at each uncompiled call."""
        return _SECONDS_PER_ELEMENT * sum(math.prod(x.shape) for x in self.graph.instructions)

    @functools.cached_property
    def is_pure(self) -> bool:
        """Whether running it twice is harmless."""
        return all(entry.is_pure for entry in self.graph.instructions if entry.params)

    def broken(self, inputs: CallInputs) -> Assumption | None:
        """The first assumption that does not hold for a call with its signature."""
        return next((one for one in self.assumptions if not one.holds(*inputs.given)), None)

    def draw(self, inputs: CallInputs) -> Drawn | None:
        """Its random inputs, or None if the call leaves its path."""
        if self.noise is None:
            return NOTHING
        return self.noise.draw([*inputs.point, *inputs.free], inputs.args)

    def rerun(self, point: Sequence[Value], data: Sequence[Any], backend: Backend) -> Run | None:
        """A run at other numbers, or None if they leave this version's path."""
        try:
            return self.run_at(point, data, backend, replayed)
        except Exception:  # it counts as a failed guard, and the caller records again
            return None

    def run_at(
        self, point: Sequence[Value], data: Sequence[Any], backend: Backend, apply: Apply
    ) -> Run:
        """`data` are the free parts of `args` and the noise."""
        data = [*data, *self.captured]
        run = start(point, False, backend, data)
        run.treedef = self.treedef
        try:
            for x in data:
                add_input(run, x, active=False)
            with np.errstate(all="ignore"):
                run.output = self._replayed_on(run.tape, apply)
        except BaseException:
            run.tape.release()
            raise
        return run

    def _replayed_on(self, tape: Recording, apply: Apply) -> Value:
        if self._is_heavy:
            tape.allow_forgetting()
        with tape.running() if self._is_heavy else contextlib.nullcontext():
            y: Value = self.graph.evaluate(tape.inputs, apply, sparingly=self._is_heavy)[0]
        return y


def unguarded(entry: Instruction, operands: list[Value]) -> object:
    """For a replay along a path that is known to be the right one."""
    return None if entry.primitive is require else replayed(entry, operands)
