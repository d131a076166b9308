"""Recording the function that a solver is given, once and with its branches."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.errors import user_line
from dispatchad.ir import Recording, current_recording
from dispatchad.ir.graph import extracted
from dispatchad.ir.nesting import outlived
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import hook
from dispatchad.solvers.building import Function
from dispatchad.solvers.pathwise.inner import Variable
from dispatchad.staging.attempt import CURRENT, Attempt, current_attempt
from dispatchad.staging.calls import stand_in
from dispatchad.staging.failures import ARM_FAILURES, AbandonedError, UnstagedError, reason_for
from dispatchad.staging.policy import FIRST_ROOM, checkpoint_of, is_watched_closely
from dispatchad.staging.purity import check_argument, whole_list
from dispatchad.staging.report import Refusal, Report
from dispatchad.staging.scope import Scope
from dispatchad.tracking import strong_operand
from dispatchad.watching.uses import consumed


@hook
def staged_function(
    function: Callable[..., Any], variables: Sequence[Variable], args: Sequence[Any]
) -> Function | None:
    """`function(*variables, *args)` as a graph, or None if it cannot be staged."""
    recording = current_recording()
    assert recording is not None
    if recording.staging is not None:
        return _staged(current_attempt(), function, variables, args)
    if not recording.may_stage or is_watched_closely(recording):
        return None
    line = user_line()
    attempt = Attempt(recording, line, stand_in, FIRST_ROOM, is_last=True)
    try:
        with _undone_on_failure(attempt), attempt.root.entered(), np.errstate(all="ignore"):
            found = _staged(attempt, function, variables, args)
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
    elif refusal is not None:
        raise UnstagedError(f"it calls a solver that is not compiled, as {refusal}")


@contextlib.contextmanager
def _undone_on_failure(attempt: Attempt) -> Iterator[None]:
    host: Recording = attempt.host
    take_back, token = checkpoint_of(host), CURRENT.set(attempt)
    try:
        yield
    except BaseException:
        take_back()
        raise
    finally:
        attempt.close()
        CURRENT.reset(token)


def _staged(
    attempt: Attempt, function: Any, variables: Sequence[Variable], args: Sequence[Any]
) -> Function:
    scope, before = Scope(attempt), (attempt.is_in_library, attempt.line, attempt.narrow_tests)
    watcher = attempt.host.watcher
    try:
        attempt.is_in_library = False
        with scope.entered():
            inputs = [scope.stand_in(np.ones(x.shape, x.dtype)[()]) for x in variables]
            given = [x.tracked(entry) for x, entry in zip(variables, inputs, strict=True)]
            y = whole_list(see(function)(*given, *args))
            check_argument(y)
            output = outlived(strong_operand(consumed(y)))
            _check_has_no_effect(scope)
        graph, captured, _ = extracted(inputs, scope.instructions, [output])
    finally:
        scope.discard()
        attempt.is_in_library = before[0]
    attempt.line, attempt.narrow_tests = before[1:]
    if watcher is not None and id(function) in watcher.callbacks:
        watcher.callbacks[id(function)] = (function, True)  # it has noted its own reads
    return Function(graph, tuple(captured))


def _check_has_no_effect(scope: Scope) -> None:
    """No one could say how often the solver would have made a change."""
    changed = scope.journal.keys() - scope.attempt.events.values()
    if changed or scope.appends.total():
        raise UnstagedError(f"its function changes {next(iter(changed), 'a list')}")
