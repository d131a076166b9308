"""One recording of a function, in the form in which a tape keeps it."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from dispatchad.backends.devices import Backend
from dispatchad.ir import Instruction, Tape, Value
from dispatchad.ir.instruction import held
from dispatchad.ir.lines import Lines
from dispatchad.runtime.arguments import generators_in, scalar_types, substitute
from dispatchad.runtime.noise import NOTHING, Drawn, Noise, is_complete
from dispatchad.runtime.run import Run, add_input, call, mark_point, start, track
from dispatchad.tracking import TrackedArray, TrackedNumber
from dispatchad.tracking.conditions import LAYOUT_MATTERS, MUTABILITY_MATTERS, PYTHON_SEMANTICS
from dispatchad.tracking.draws import LOG, Log
from dispatchad.tracking.immutability import mark_input
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.values import CAPTURED
from dispatchad.tracking.watch import Watched
from dispatchad.transforms.autodiff.derivatives import is_variable
from dispatchad.transforms.replay import replay, replay_sparingly

# A key of `Recording.notes`: the function wrote into one of several arrays in `args`.
_WRITES_ARGS = "writes args"


def record(
    f: Callable[..., Any],
    x: Any,
    point: Sequence[Value],
    args: Any,
    free: Sequence[Any],
    backend: Backend,
) -> Run:
    """Run `f` with the free parts of `args` as further inputs.

    SciPy passes now a float and now a float64. Python's float is the stricter, so a version
    recorded with it serves both, unless the difference came to matter.
    """
    run = start(point, True, backend, free)
    notes = run.tape.notes
    log = notes[LOG] = Log(run.tape, generators_in(args))
    try:
        _call_with(run, f, x, args, free, (float, complex, np.float64))
    except Exception:
        if PYTHON_SEMANTICS not in notes or np.float64 not in scalar_types(free):
            raise
    if PYTHON_SEMANTICS in notes and np.float64 in scalar_types(free):
        run.tape.release()
        log.rewind()
        run = start(point, True, backend, free)
        run.tape.notes[LOG] = Log(run.tape, log.given)
        run.tape.notes[PYTHON_SEMANTICS] = True
        _call_with(run, f, x, args, free, (float, complex))
    return run


def _call_with(run: Run, f: Any, x: Any, args: Any, free: Sequence[Any], numbers: Any) -> None:
    storages: dict[Instruction, Storage] = {}

    def stand_in(entry: Instruction, original: Any) -> Any:
        if type(original) in numbers:
            return TrackedNumber(entry)
        if type(original) is np.ndarray:
            storages[entry] = Storage(entry)
            return TrackedArray(storages[entry], (), entry.shape)
        mark_input(entry, original)
        return track(entry)

    mark_point(run, x)
    entries = [add_input(run, one, active=False) for one in free]
    run.tape.allow_forgetting()
    run.tape.observer = Lines()
    stand_ins = (functools.partial(stand_in, entry) for entry in entries)
    call(run, f, substitute(args, stand_ins), type(x) is tuple)
    if len(storages) > 1 and any(one.value is not entry for entry, one in storages.items()):
        run.tape.notes[_WRITES_ARGS] = True


def writes_args(run: Run) -> bool:
    return _WRITES_ARGS in run.tape.notes


def _orders(inputs: Sequence[Any]) -> list[bool]:
    return [type(x) is np.ndarray and x.flags.fnc for x in inputs]


class Version:
    """A recording without its numbers. It shares nothing with the run that it was copied from."""

    def __init__(
        self,
        run: Run,
        signature: tuple[Any, ...],
        scalar_types: list[type],
        from_jax: list[bool],
        watched: Iterable[Watched],
    ) -> None:
        log = run.tape.notes[LOG]
        self.signature = signature
        self.orders = None
        if LAYOUT_MATTERS in run.tape.notes:
            self.orders = _orders([x.value for x in run.tape.inputs])
        self.scalar_types = scalar_types if PYTHON_SEMANTICS in run.tape.notes else None
        self.from_jax = from_jax if MUTABILITY_MATTERS in run.tape.notes else None
        # Each array was recorded as a copy of its own, so no other could see what was written.
        self.needs_separate_args = writes_args(run)
        self.is_constant = not is_variable(run.output, run.tape)
        self.reusable = run.tape.reusable and not run.is_nested and is_complete(log)
        self._is_heavy = run.tape.has_forgotten
        self.tape = tape = Tape()
        captured = {x: held(x) for x, _ in run.tape.notes.get(CAPTURED, {}).values()}
        # The device arrays that the function captures. They are its last inputs, after the noise.
        self.captured = list(captured.values())
        inputs = [*(x for x in run.tape.inputs if x not in captured), *captured]
        copies = {x: tape.add_input(x.shape, x.dtype, x.active) for x in inputs}
        for entry in run.tape.instructions:
            operands = tuple(
                [copies.get(x, x) if type(x) is Instruction else x for x in entry.operands]
            )
            copies[entry] = Instruction(
                tape,
                entry.primitive,
                operands,
                entry.params,
                None,
                entry.shape,
                entry.dtype,
                entry.active,
            )
            tape.instructions.append(copies[entry])
        self.output = (
            copies.get(run.output, run.output) if type(run.output) is Instruction else run.output
        )
        is_random = self.reusable and log.draws
        self.noise = Noise(log, copies, [value for _, value in watched]) if is_random else None
        # What has been compiled from it, by operator and back end.
        self.compiled: dict[Hashable, Any] = {}
        self.lines = run.tape.observer.found if run.tape.observer else []
        self.unrepeatable_at = run.tape.unrepeatable_at

    def draw(self, point: Sequence[Value], free: Sequence[Any], args: Any) -> Drawn | None:
        """Its random inputs, which come after `free`, or None if the call leaves its path."""
        return NOTHING if self.noise is None else self.noise.draw([*point, *free], args)

    def suits_layout(self, inputs: Sequence[Any]) -> bool:
        return self.orders is None or self.orders[: len(inputs)] == _orders(inputs)

    def rerun(self, point: Sequence[Value], free: Sequence[Any], backend: Backend) -> Run | None:
        """A run at other numbers, or None if they leave this version's path."""
        free = [*free, *self.captured]
        run = start(point, False, backend, free)
        for x in free:
            add_input(run, x, active=False)
        values: dict[Instruction, Value] = dict(zip(self.tape.inputs, run.tape.inputs, strict=True))
        try:
            with np.errstate(all="ignore"):
                self._replay_on(run, values)
        except Exception:  # only the function itself can say what follows from it
            run.tape.release()
            return None
        except BaseException:
            run.tape.release()
            raise
        run.output = values[self.output] if type(self.output) is Instruction else self.output
        return run

    def _replay_on(self, run: Run, values: dict[Instruction, Value]) -> None:
        if not self._is_heavy:
            replay(self.tape.instructions, values)
            return
        run.tape.allow_forgetting()
        with run.tape.running():
            replay_sparingly(self.tape.instructions, values, self.output)
