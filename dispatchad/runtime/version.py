"""One recording of a function, in the form in which a tape keeps it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.backends import Backend
from dispatchad.forks import new_lock
from dispatchad.ir import Instruction, Recording, Value, require
from dispatchad.ir.graph import copied
from dispatchad.ir.instruction import held
from dispatchad.ir.lines import Lines
from dispatchad.ir.walks import Apply
from dispatchad.runtime.arguments import CallInputs, generators_in, substitute
from dispatchad.runtime.noise import NOTHING, Drawn, Noise, is_complete
from dispatchad.runtime.run import Run, add_input, call, mark_point, start, track
from dispatchad.tracking import TrackedArray, TrackedNumber
from dispatchad.tracking.assumptions import (
    Assumption,
    SameFloatTypes,
    SeparateArguments,
    assumed,
)
from dispatchad.tracking.draws import Log
from dispatchad.tracking.immutability import mark_input
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.values import Captured
from dispatchad.tracking.watch import SameBindings, bindings_read
from dispatchad.transforms.autodiff.seedings import Seedings
from dispatchad.transforms.replay import replayed

if TYPE_CHECKING:
    from dispatchad.runtime.plan import Executable


def record(f: Callable[..., object], inputs: CallInputs) -> tuple[Run, bool]:
    """Run `f` with the free parts of `args` as further inputs, and tell if it wrote into several.

    SciPy passes now a float and now a float64. Python's float is the stricter, so a version
    recorded with it serves both, unless the difference came to matter.
    """
    run = start(inputs.point, True, inputs.backend, inputs.free)
    log, kinds = Log(run.tape, generators_in(inputs.args) if inputs.args else []), assumed(run.tape)
    has_float64 = np.float64 in map(type, inputs.free)
    try:
        writes = _call_with(run, f, inputs, (float, complex, np.float64))
        if not (has_float64 and SameFloatTypes in kinds):
            return run, writes
    except Exception:
        if not (has_float64 and SameFloatTypes in kinds):
            raise
    run.tape.release()
    log.rewind()
    run = start(inputs.point, True, inputs.backend, inputs.free)
    Log(run.tape, log.given)
    assumed(run.tape).add(SameFloatTypes)
    return run, _call_with(run, f, inputs, (float, complex))


def _call_with(
    run: Run, f: Callable[..., object], inputs: CallInputs, numbers: tuple[type, ...]
) -> bool:
    """`numbers` are the types that are given the behaviour of Python's numbers."""
    storages: dict[Instruction, Storage] = {}

    def stand_in(entry: Instruction, original: object) -> object:
        if type(original) in numbers:
            return TrackedNumber(entry)
        if type(original) is np.ndarray:
            storages[entry] = Storage(entry)
            return TrackedArray(storages[entry], (), entry.shape)
        mark_input(entry, original)
        return track(entry)

    mark_point(run, inputs.x)
    entries = [add_input(run, one, active=False) for one in inputs.free]
    run.tape.allow_forgetting()
    run.tape.observer = Lines()
    stand_ins = (functools.partial(stand_in, entry) for entry in entries)
    call(run, f, substitute(inputs.args, stand_ins) if inputs.args else (), inputs.is_tuple)
    return len(storages) > 1 and any(one.value is not entry for entry, one in storages.items())


class Version:
    """A function's graph, and what must hold for it to stand for the function.

    The graph's inputs are the point, the free parts of `args`, the noise, and then the device
    arrays that the function captures.
    """

    def __init__(self, run: Run, inputs: CallInputs, writes_args: bool) -> None:
        tape, bindings = run.tape, bindings_read(run.tape)
        self.signature = inputs.signature
        kinds = sorted(assumed(tape), key=lambda kind: kind.__name__)
        self.assumptions: list[Assumption] = [SameBindings(bindings)] if bindings else []
        self.assumptions += [kind(*inputs.given) for kind in kinds]
        self.assumptions += [SeparateArguments()] if writes_args else []
        log: Log = tape.states[Log]
        self.is_constant = not tape.varies(run.output)
        self.reusable = tape.reusable and not run.is_nested and is_complete(log)
        self._is_heavy = tape.has_forgotten
        captured = {x: held(x) for x, _ in tape.states.of(Captured).values()}
        self.captured = list(captured.values())
        ordered = [*(x for x in tape.inputs if x not in captured), *captured]
        self.graph, _, copies = copied(ordered, tape.instructions, [run.output])
        is_random = self.reusable and log.draws
        self.noise = Noise(log, copies, [one.value for one in bindings]) if is_random else None
        self.executables: dict[tuple[Seedings, Backend], Executable] = {}
        self.compiling = new_lock()
        self.lines = tape.observer.found if tape.observer else []
        self.unrepeatable_at = tape.unrepeatable_at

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
