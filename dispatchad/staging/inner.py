"""Recording the function that a solver is given, once and with its branches."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dispatchad.errors import user_line
from dispatchad.ir import Instruction, Recording, current_recording
from dispatchad.ir.graph import extracted
from dispatchad.ir.nesting import outlived
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import hook
from dispatchad.solvers.building import Function
from dispatchad.solvers.pathwise.inner import Variable
from dispatchad.staging.attempt import CURRENT, Attempt, current_attempt
from dispatchad.staging.calls import stand_in
from dispatchad.staging.failures import ARM_FAILURES, AbandonedError, UnstagedError, reason_for
from dispatchad.staging.places import Content, Stored
from dispatchad.staging.policy import FIRST_ROOM, checkpoint_of, is_watched_closely
from dispatchad.staging.purity import check_argument, whole_list
from dispatchad.staging.report import Refusal, Report
from dispatchad.staging.scope import Scope
from dispatchad.staging.work_arrays import WorkArrays
from dispatchad.tracking import strong_operand
from dispatchad.tracking.storage import Storage
from dispatchad.watching.uses import consumed


@hook
def staged_function(
    function: Callable[..., Any], variables: Sequence[Variable], args: Sequence[Any], is_alone: bool
) -> Function | None:
    """`function(*variables, *args)` as a graph, or None if it cannot be staged.

    It may use work arrays if it `is_alone`: the solver calls nothing else that could read them.
    """
    recording = current_recording()
    assert recording is not None
    if recording.staging is not None:
        return _without_effect(_staged(current_attempt(), function, variables, args))
    if not recording.may_stage or is_watched_closely(recording):
        return None
    line = user_line()
    try:
        with trial_attempt(recording) as attempt:
            stage = functools.partial(_staged, attempt, function, variables, args)
            found = _with_work_arrays(recording, stage) if is_alone else _without_effect(stage())
            if any(getattr(x, "tape", None) is attempt.root for x in found.data):
                raise UnstagedError("it changes an array that may also go by another name")
    except (*ARM_FAILURES, AbandonedError) as error:
        recording.states.of(Report).solvers[line] = Refusal(reason_for(error), attempt.line)
        return None
    recording.states.of(Report).note_staged((), attempt.guarded_arms)
    return found


@hook
def note_solver(refusal: str | None) -> None:
    """Note that a solver is compiled, or why it is not. A staged loop can hold no other."""
    recording = current_recording()
    assert recording is not None
    if recording.staging is None:
        solvers = recording.states.of(Report).solvers
        solvers.setdefault(user_line(), None if refusal is None else Refusal(refusal))
        recording.states.of(WorkArrays).settle(is_compiled=refusal is None)
    elif refusal is not None:
        raise UnstagedError(f"it calls a solver that is not compiled, as {refusal}")


@contextlib.contextmanager
def trial_attempt(host: Recording) -> Iterator[Attempt]:
    """An attempt that is never committed. Unless it fails, the host keeps what it has read."""
    attempt = Attempt(host, user_line(), stand_in, FIRST_ROOM, is_last=True)
    take_back, token = checkpoint_of(host), CURRENT.set(attempt)
    try:
        with attempt.root.entered(), np.errstate(all="ignore"):
            yield attempt
    except BaseException:
        take_back()
        raise
    finally:
        attempt.close()
        CURRENT.reset(token)


class _Staged(NamedTuple):
    function: Function
    changed: list[Storage]


def _without_effect(staged: _Staged) -> Function:
    if staged.changed:
        raise UnstagedError("its function changes the content of an array")
    return staged.function


def _with_work_arrays(recording: Recording, stage: Callable[..., _Staged]) -> Function:
    arrays = recording.states.of(WorkArrays)
    with arrays.restored() as used:
        found, changed = stage()
        if followed := list(dict.fromkeys(used + changed)):
            arrays.check(followed, stage(followed).function.graph)
    return found


def _staged(
    attempt: Attempt,
    function: Any,
    variables: Sequence[Variable],
    args: Sequence[Any],
    followed: Sequence[Storage] = (),
) -> _Staged:
    """The content of each `followed` array becomes an input and an output, before the others."""
    scope, before = Scope(attempt), (attempt.is_in_library, attempt.line, attempt.narrow_tests)
    watcher = attempt.host.watcher
    try:
        attempt.is_in_library = False
        with scope.entered():
            contents = [_with_stand_in(scope, storage) for storage in followed]
            inputs = [scope.stand_in(np.ones(x.shape, x.dtype)[()]) for x in variables]
            given = [x.tracked(entry) for x, entry in zip(variables, inputs, strict=True)]
            y = whole_list(see(function)(*given, *args))
            check_argument(y)
            output = outlived(strong_operand(consumed(y)))
            changed, outputs = _changed_arrays(scope), [*[x.value for x in followed], output]
        graph, captured, _ = extracted(contents + inputs, scope.instructions, outputs)
    finally:
        scope.discard()
        attempt.is_in_library = before[0]
    attempt.line, attempt.narrow_tests = before[1:]
    if watcher is not None and id(function) in watcher.callbacks:
        watcher.callbacks[id(function)] = (function, True)  # it has noted its own reads
    return _Staged(Function(graph, tuple(captured)), changed)


def _with_stand_in(scope: Scope, storage: Storage) -> Instruction:
    entry = scope.stand_in(storage.value)
    scope.attempt.store(Content(storage), Stored(entry))
    return entry


def _changed_arrays(scope: Scope) -> list[Storage]:
    """It raises for any other change, as no one could say how often the solver would make it."""
    changed = [x for x in scope.journal if x not in scope.attempt.events.values()]
    others = [x for x in changed if type(x) is not Content or x.holder.value.dtype.kind != "f"]
    if others or scope.appends.total():
        raise UnstagedError(f"its function changes {next(iter(others), 'a list')}")
    return [place.holder for place in changed]
