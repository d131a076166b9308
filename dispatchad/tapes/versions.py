"""The recordings that one tape keeps: one for each path, shape and dtype that it has met."""

import copy
import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from dispatchad.backends.devices import Backend
from dispatchad.errors import user_line
from dispatchad.evaluation.run import Run, add_input, call, start, track
from dispatchad.tape import GuardFailedError, Instruction, Tape, Value
from dispatchad.tape.instruction import held
from dispatchad.tapes.arguments import generators_in, scalar_types, substitute
from dispatchad.tapes.noise import NOTHING, Drawn, Noise, is_complete
from dispatchad.tracking import TrackedArray, TrackedNumber
from dispatchad.tracking.conditions import LAYOUT_MATTERS, PYTHON_SEMANTICS
from dispatchad.tracking.rewriting.draws import LOG, Log
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.values import CAPTURED
from dispatchad.tracking.watch import Watched, is_rebound
from dispatchad.transforms.derivatives import is_variable
from dispatchad.transforms.replay import replay, replay_sparingly

MOST_VERSIONS = 16
# Each call forgives this much of one recording, so that a path that settles is kept again.
_FORGIVEN_PER_CALL = 0.02
# A key of `Recording.notes`: the function wrote into one of several arrays in `args`.
_WRITES_ARGS = "writes args"


def record(
    f: Callable[..., Any],
    point: Sequence[Value],
    is_tuple: bool,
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
        _call_with(run, f, is_tuple, args, free, (float, complex, np.float64))
    except Exception:
        if PYTHON_SEMANTICS not in notes or np.float64 not in scalar_types(free):
            raise
    if PYTHON_SEMANTICS in notes and np.float64 in scalar_types(free):
        run.tape.release()
        log.rewind()
        run = start(point, True, backend, free)
        run.tape.notes[LOG] = Log(run.tape, log.given)
        run.tape.notes[PYTHON_SEMANTICS] = True
        _call_with(run, f, is_tuple, args, free, (float, complex))
    return run


def _call_with(
    run: Run, f: Any, is_tuple: bool, args: Any, free: Sequence[Any], numbers: Any
) -> None:
    storages: dict[Instruction, Storage] = {}

    def stand_in(entry: Instruction, original: Any) -> Any:
        if type(original) in numbers:
            return TrackedNumber(entry)
        if type(original) is np.ndarray:
            storages[entry] = Storage(entry)
            return TrackedArray(storages[entry], (), entry.shape)
        return track(entry)

    entries = [add_input(run, x, active=False) for x in free]
    run.tape.allow_forgetting()
    call(run, f, substitute(args, (functools.partial(stand_in, e) for e in entries)), is_tuple)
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
        watched: Iterable[Watched],
    ) -> None:
        log = run.tape.notes[LOG]
        self.signature = signature
        self.orders = None
        if LAYOUT_MATTERS in run.tape.notes:
            self.orders = _orders([x.value for x in run.tape.inputs])
        self.scalar_types = scalar_types if PYTHON_SEMANTICS in run.tape.notes else None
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
        self.failed_at: str | None = None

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
        except Exception as error:  # only the function itself can say what follows from it
            self.failed_at = str(error) if isinstance(error, GuardFailedError) else None
            run.tape.release()
            return None
        run.output = values[self.output] if type(self.output) is Instruction else self.output
        return run

    def _replay_on(self, run: Run, values: dict[Instruction, Value]) -> None:
        if not self._is_heavy:
            replay(self.tape.instructions, values)
            return
        run.tape.allow_forgetting()
        with run.tape.running():
            replay_sparingly(self.tape.instructions, values, self.output)


class Versions:
    """A bounded collection, most recently used first."""

    def __init__(self) -> None:
        self.kept: tuple[Version, ...] = ()
        self.latest: Version | None = None
        self.recordings = 0
        self.calls = 0
        self.epoch = 0  # changes whenever the first version to try does
        self.watched: tuple[Watched, ...] = ()
        self._watched: dict[Hashable, Watched] = {}
        self._churn, self._calls_forgiven, self._has_warned = 0.0, 0, False
        self._lock = threading.Lock()

    def forget_if_rebound(self) -> None:
        if is_rebound(self.watched):
            self.clear()

    def matching(self, signature: Hashable, scalar_types: list[type]) -> list[Version]:
        self.forget_if_rebound()
        return [
            v
            for v in self.kept
            if v.signature == signature and v.scalar_types in (None, scalar_types)
        ]

    def prefer(self, version: Version) -> None:
        if self.kept[:1] == (version,):
            return
        with self._lock:
            others = [other for other in self.kept if other is not version]
            self.kept, self.latest = (version, *others[: MOST_VERSIONS - 1]), version
            self.epoch += 1

    def add(self, version: Version, watched: dict[Hashable, Watched]) -> None:
        with self._lock:
            if version.reusable:
                self._watched = {**self._watched, **watched}
                self.watched = tuple(self._watched.values())
            self.recordings += 1
            self._churn += version.reusable
            self.latest = self.latest or version
        if version.reusable:
            self.prefer(version)

    def inherit(self, other: "Versions") -> None:
        """Start from the recordings of `other`, but with none of its kernels."""
        self.kept = tuple(map(copy.copy, other.kept))
        for version in self.kept:
            version.compiled = {}
        self.latest = self.kept[0] if self.kept else other.latest
        self.recordings = other.recordings
        self.watched, self._watched = other.watched, other._watched

    def clear(self, forgive: bool = False) -> None:
        with self._lock:
            self.kept, self.latest, self.watched, self._watched = (), None, (), {}
            self.epoch += 1
            self._churn *= not forgive

    def keeps_changing(self, tried: Sequence[Version]) -> bool:
        """Whether new paths come so often that they are no longer worth keeping."""
        with self._lock:
            calls, self._calls_forgiven = self.calls - self._calls_forgiven, self.calls
            self._churn = max(0.0, self._churn - _FORGIVEN_PER_CALL * calls)
            if self._churn < MOST_VERSIONS - 1:
                return False
            is_first, self._has_warned = not self._has_warned, True
        if is_first:
            _warn(next((version.failed_at for version in tried if version.failed_at), None))
        return True


def _warn(guard_line: str | None) -> None:
    cause = (
        f"the branch, loop count or mask at {guard_line} keeps changing"
        if guard_line
        else "its shapes, the ints or objects in `args`, or variables that it reads keep changing"
    )
    message = f"this tape now runs its function eagerly on new paths, because {cause}"
    warnings.warn_explicit(message, RuntimeWarning, *user_line())
