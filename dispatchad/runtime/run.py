"""One run of the user's function, and the derivatives taken from it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.backends import Backend, backend_for
from dispatchad.cpython import with_room_to_recurse
from dispatchad.errors import InputError
from dispatchad.ir import Instruction, Recording, Value, current_recording
from dispatchad.ir.devices import can_exist, on_host
from dispatchad.ir.instruction import concrete, held, without_hints
from dispatchad.ir.walks import WithOuterValues, evaluate
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import array_content
from dispatchad.runtime.inputs import check_unmasked, explain_arity, read_output
from dispatchad.runtime.stacks import packed, treedef_for
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber, TrackedReal, wrap
from dispatchad.tracking.calls import load_deferred
from dispatchad.tracking.deferral import is_duck
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import explained, map_tracked
from dispatchad.tracking.immutability import mark_input
from dispatchad.tracking.rng_tracking import watching_globals
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import TrackedInstance, real_instance
from dispatchad.tracking.workspaces import WORKSPACES, check_for_unseen_reads
from dispatchad.transforms.replay import replayed
from dispatchad.watching.uses import consumed

_WORTH_REUSING = 4096  # elements


@dataclasses.dataclass
class Run:
    """A recording with its output. It must be released once it has been swept."""

    tape: Recording
    backend: Backend  # the one that it was started for
    variables: list[Instruction] = dataclasses.field(default_factory=list)
    output: Value = dataclasses.field(init=False)
    aux: object = None
    treedef: object = None  # of the function's result, if the output has that packed into it
    started: float | None = None  # the time, for an eager call whose sweep may be compiled
    # For an input that an outer recording tracks, that recording's instruction.
    outer: dict[Instruction, Value] = dataclasses.field(default_factory=dict)
    # What each instruction has become in the outer recording, and how many have got there.
    _lifted: WithOuterValues = dataclasses.field(default_factory=WithOuterValues)
    _lifted_count: int = 0

    @property
    def is_nested(self) -> bool:
        """Whether an outer recording has a part in it."""
        output = self.output
        is_outers = type(output) is Instruction and output.tape is not self.tape
        return bool(self.outer) or self.tape.reads_outer or is_outers

    def __post_init__(self) -> None:
        self.is_on_device = self.tape.site is not None

    def lifted(self, x: Value) -> Any:
        """What `x` is to an outer recording's code, on whose tape this run is repeated for that."""
        values, entries = self._lifted, self.tape.instructions
        if len(values) < len(entries) + len(self.tape.inputs):
            new = [one for one in self.tape.inputs if one not in values]
            values.update({one: self.outer.get(one) or concrete(one) for one in new})
            has_writes = any(entry.primitive.writes for entry in entries)  # over earlier values
            with np.errstate(all="ignore"):
                evaluate(entries[self._lifted_count :], values, replayed if has_writes else _reused)
            self._lifted_count = len(entries)
        return for_outer_code(values[x] if type(x) is Instruction else x)


def _reused(entry: Instruction, operands: list[Any]) -> object:
    """As `replayed`, but a large array is not computed and held a second time."""
    given, outer = [x for x in operands if type(x) is Instruction], current_recording()
    is_large = type(entry.value) is np.ndarray and entry.value.size >= _WORTH_REUSING
    is_direct = type(outer) is Recording and not outer.speculates and not entry.primitive.can_fail
    if outer is None or not (is_large and is_direct and {x.tape for x in given} == {outer}):
        return replayed(entry, operands)
    params, is_active = without_hints(entry.params), any(x.active for x in given)
    return outer.append_known(entry.primitive, tuple(operands), params, entry.value, is_active)


def for_outer_code(x: Value) -> Any:
    return wrap(x) if type(x) is Instruction else np.array(x)[()]


def start(
    point: Sequence[Value],
    kept: bool = False,
    backend: Backend | None = None,
    data: Sequence[object] = (),
) -> Run:
    """A new recording, with an input for each value in `point`.

    It is made on the back end's device, if the point or any of `data` is on one.
    """
    backend = backend or backend_for("numpy")
    run = Run(backend.recording([*map(held, point), *map(held, data)], kept), backend)
    run.variables = [add_input(run, x, active=True) for x in point]
    return run


def add_input(run: Run, x: Value, active: bool) -> Instruction:
    numbers: Any = held(x)
    if not (run.is_on_device and run.backend.owns(numbers)):
        # A copy, as the function may reach the caller's array by another way and change it.
        numbers = np.array(on_host(concrete(x)), order="A")[()]
    entry = run.tape.add_input(numbers.shape, numbers.dtype, active, numbers)
    mark_input(entry, x)
    if type(x) is Instruction:
        run.outer[entry] = x
    return entry


def mark_point(run: Run, x: object) -> None:
    """Note which inputs came as device arrays, as they may have left their device since."""
    if can_exist():
        for entry, given in zip(run.variables, x if type(x) is tuple else (x,), strict=True):
            mark_input(entry, given)


def track(entry: Instruction) -> Tracked:
    return TrackedArray(Storage(entry), (), entry.shape) if entry.shape else TrackedReal(entry)


def call(
    run: Run, f: Callable[..., Any], args: Sequence[Any], is_tuple: bool, has_aux: bool = False
) -> None:
    """Run `f` on the recording's inputs, and note its output."""
    load_deferred()
    try:
        with run.tape.running(), watching_globals(run.tape):
            y = with_room_to_recurse(see(f), *map(track, run.variables), *args)
            if has_aux:
                y, run.aux = _split_aux(y)
            run.treedef = treedef_for(run.tape, y)
            run.output = read_output(_as_numbers(y) if run.treedef is None else packed(y))
            if WORKSPACES:
                check_for_unseen_reads(run.output)
    except BaseException as error:
        run.tape.release()
        if type(error) is TypeError:
            explain_arity(error, f, len(run.variables), len(args), is_tuple)
        if type(error) in (TypeError, ValueError) and (ours := explained(error)) is not None:  # type: ignore[arg-type]
            raise ours from error
        raise
    if type(run.output) is not Instruction:
        run.output = np.array(run.output)[()]


def _as_numbers(y: object) -> object:
    """An output without its units or labels."""
    y = consumed(y)
    if is_duck(y):
        check_unmasked(y, "the function's output")
    return see(np.asarray)(y) if is_duck(y) else array_content(y) if type(y) is list else y


def _split_aux(returned: object) -> tuple[object, object]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError("with has_aux=True the function must return a pair, (y, aux)")
    return returned[0], returned[1]


def untracked_aux(run: Run, lift: Callable[[Value], Any]) -> object:
    """The auxiliary output, with this run's tracking taken off."""

    def change(tracked: Tracked) -> object:
        if type(tracked) is TrackedInstance:
            return real_instance(tracked, functools.partial(map_tracked, change))
        lifted = lift(tracked.node)
        return as_number(lifted) if type(tracked) is TrackedNumber else lifted

    return map_tracked(change, run.aux, trees.children)
