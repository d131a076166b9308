"""Recording a function for a tape, with stand-ins for the free parts of `args`."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.cpython import Line
from dispatchad.ir import Instruction, Value
from dispatchad.ir.devices import is_device_array
from dispatchad.ir.instruction import concrete
from dispatchad.ir.lines import Lines
from dispatchad.runtime.arguments import CallInputs, generators_in, is_float_list, substitute
from dispatchad.runtime.inputs import read_output
from dispatchad.runtime.run import Run, add_input, call, mark_point, start, track
from dispatchad.runtime.stacks import packed
from dispatchad.tracking import TrackedArray, TrackedNumber, TrackedReal
from dispatchad.tracking.assumptions import SameFloatTypes, assumed
from dispatchad.tracking.draws import Log
from dispatchad.tracking.exits import map_tracked
from dispatchad.tracking.immutability import mark_input
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.suspects import start_noting
from dispatchad.tracking.values import Listed
from dispatchad.watching import Watcher
from dispatchad.watching.reads import Origin


def record(
    f: Callable[..., object],
    inputs: CallInputs,
    volatile: Collection[int] | None,
    flipping: Collection[Line] | None,
) -> tuple[Run, bool]:
    """Run `f` with the free parts of `args` as further inputs, and tell if it wrote into several.

    `volatile` has the ids of the captured arrays that are known to change, or is None if captured
    arrays are all to be constants. `flipping` has the branches to stage outside loops, or is None
    if nothing is to be staged.

    SciPy passes now a float and now a float64. Python's float is the stricter, so a version
    recorded with it serves both, unless the difference came to matter.
    """
    run = _watched_run(inputs, volatile, flipping)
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
    run = _watched_run(inputs, volatile, flipping)
    Log(run.tape, log.given)
    assumed(run.tape).add(SameFloatTypes)
    return run, _call_with(run, f, inputs, (float, complex))


def _watched_run(
    inputs: CallInputs, volatile: Collection[int] | None, flipping: Collection[Line] | None
) -> Run:
    run = start(inputs.point, True, inputs.backend, inputs.free)
    run.tape.watcher = Watcher(None if run.is_on_device else volatile)
    if flipping is not None:
        run.tape.allow_staging()
        run.tape.flipping = flipping
    return run


class _StandIns:
    """Makes each in turn. `numbers` are the types that get the behaviour of Python's numbers."""

    def __init__(self, run: Run, inputs: CallInputs, numbers: tuple[type, ...]) -> None:
        self._watcher: Watcher = run.tape.watcher
        self._numbers = numbers
        self._entries = enumerate([add_input(run, one, active=False) for one in inputs.free])
        self._storages: dict[Instruction, Storage] = {}
        self._labels = {id(one): f"args[{place}]" for place, one in enumerate(inputs.args)}

    def for_part(self, original: Any) -> object:
        place, entry = next(self._entries)
        if is_float_list(original):
            return self._copy(original, type(original)(_floats(entry, type(original[0]))))
        made: object
        if type(original) in self._numbers:
            made = TrackedNumber(entry)
        elif type(original) is np.ndarray:
            self._storages[entry] = Storage(entry)
            made = TrackedArray(self._storages[entry], (), entry.shape)
        else:
            mark_input(entry, original)
            made = track(entry)
        self._watcher.originals[id(made)] = (made, original, place)
        return made

    def for_container(self, original: object, inside: trees.Children) -> object:
        return self._copy(original, trees.rebuilt(original, inside))

    def _copy(self, original: object, made: object) -> object:
        if not isinstance(made, tuple):
            self._watcher.originals[id(made)] = (made, original, None)
            self._watcher.reach(made, self._labels.get(id(original), "args"), Origin.COPY)
        return made

    @property
    def has_written_into_several(self) -> bool:
        is_written = any(one.value is not entry for entry, one in self._storages.items())
        return is_written and len(self._storages) > 1


def _floats(vector: Instruction, kind: type) -> list[TrackedReal]:
    nodes = [one.node for one in TrackedArray(Storage(vector), (), vector.shape)]  # type: ignore[attr-defined]
    vector.tape.states.of(Listed).update({x: (vector, place) for place, x in enumerate(nodes)})
    return list(map(TrackedNumber if kind is float else TrackedReal, nodes))


def _call_with(
    run: Run, f: Callable[..., object], inputs: CallInputs, numbers: tuple[type, ...]
) -> bool:
    mark_point(run, inputs.x)
    stand_ins = _StandIns(run, inputs, numbers)
    run.tape.allow_forgetting()
    run.tape.observer = Lines()
    start_noting(run.tape)
    args = substitute(inputs.args, stand_ins.for_part, stand_ins.for_container)
    run.tape.watcher.reach(f, "the function")
    for place, one in enumerate(args):
        run.tape.watcher.reach(one, f"args[{place}]", Origin.ARGUMENT)
    call(run, f, args, inputs.is_tuple)
    return stand_ins.has_written_into_several


def write_back(watcher: Watcher) -> None:
    """Give the containers in `args` the changes that the function has made to their copies."""

    def restored(x: object) -> object:
        known = watcher.originals.get(id(x))
        return map_tracked(lambda one: one.peek(), x) if known is None else known[1]

    for made, original, place in watcher.originals.values():
        if place is None:
            inside = trees.children(made) or {}
            trees.refill(original, {key: restored(one) for key, one in inside.items()})


def plain_value(f: Callable[..., object], inputs: CallInputs, is_packed: bool) -> Value:
    """What `f` gives when it is not rewritten, on copies of the inputs."""
    point = [x if is_device_array(x) else np.array(x)[()] for x in inputs.given[0]]
    y = f(*point, *substitute(inputs.args, copy.copy))
    return concrete(read_output(packed(y) if is_packed else y))
