"""When a loop is worth an attempt, and how one is made so that it can leave no trace."""

import dataclasses
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.cpython import Line
from dispatchad.errors import user_line
from dispatchad.ir import GuardFailedError, Recording
from dispatchad.ir.recording import most_instructions, too_long
from dispatchad.rewriting.loop_syntax import Position
from dispatchad.staging.access import NotYetError
from dispatchad.staging.attempt import CURRENT, Attempt
from dispatchad.staging.calls import stand_in
from dispatchad.staging.commit import EndlessError, FailedRunError, Outcome
from dispatchad.staging.failures import ARM_FAILURES, AbandonedError, reason_for
from dispatchad.staging.places import Variable
from dispatchad.staging.report import Refusal, Report
from dispatchad.tracking.conditions import errors_raise
from dispatchad.tracking.immutability import has_immutables
from dispatchad.tracking.values import Captured
from dispatchad.transforms.loops.capacity import AT_LIMIT

FEWEST_ITERATIONS = 4
# In instructions, were the loop written out: from how many it is staged although its path is fixed.
# An eager call must win back the time to compile in that one call.
WORTHWHILE, WORTHWHILE_EAGERLY = 2000, 12_000
# An eager call cannot measure a comprehension's first iterations, so it goes by their number.
FEWEST_EAGERLY = 100
# What compiling an instruction adds, in units of recording one; and for how many that is nothing.
_COMPILING_COSTS, _COMPILING_COSTS_EAGERLY, _ALWAYS_AFFORDABLE = 2, 20, 500
_MOST_ATTEMPTS = 3
_FUNCTION = "function"
FIRST_ROOM, _GROWTH = 1024, 32


class _NeedlessError(AbandonedError):
    """Recording it step by step is as good."""


class _Failures(dict[object, float]):
    """For each site: up to which count it is not worth another attempt in this recording."""


@dataclasses.dataclass
class Site:
    """One run of a loop. `count` is None for a `while` or a generator."""

    host: Recording
    code: Any
    position: Position
    count: int | None
    is_expression: bool = False  # if so, it is staged whole or not at all
    rounds: int = 0

    def __post_init__(self) -> None:
        self._key = (id(self.code), self.position)
        self.start, self._attempts, self._next = len(self.host), 0, 0
        limit = self.host.states.of(_Failures).get(self._key, 0)
        self.is_over = (self.count or 1) <= limit

    @classmethod
    def of_call(cls, host: Recording, count: int) -> "Site":
        path, line = user_line()
        return cls(host, None, (path, line, 0, None, None), count, is_expression=True)

    @classmethod
    def of_function(cls, host: Recording, code: types.CodeType) -> "Site":
        return cls(
            host, code, (_FUNCTION, code.co_firstlineno, 0, None, None), 1, is_expression=True
        )

    @property
    def line(self) -> Line:
        return (self.position[0] if self.code is None else self.code.co_filename, self.position[1])

    def is_due(self, index: int) -> bool:
        """Whether to make an attempt before the iteration of this number."""
        if self.is_over or index < self._next or self.host.closed:
            return False
        left = None if self.count is None else self.count - index
        if self.host.kept:
            self.is_over = index > 0 and left is not None and left < FEWEST_ITERATIONS
            return not self.is_over
        if self.is_expression:
            return left is None or left >= FEWEST_EAGERLY
        made = len(self.host) - self.start
        expected = 2 * made if left is None else made * left / max(index, 1)
        self._next = index + 1 if expected >= WORTHWHILE_EAGERLY else index + 1 + index // 2
        self.is_over = left is not None and index >= 8 and expected < WORTHWHILE_EAGERLY / 4
        return expected >= WORTHWHILE_EAGERLY

    @property
    def is_last_attempt(self) -> bool:
        return self.is_expression or self._attempts + 1 >= _MOST_ATTEMPTS

    def note_failure(self, error: BaseException, attempt: Attempt) -> None:
        is_final = isinstance(error, AbandonedError) and not isinstance(error, NotYetError)
        is_final |= isinstance(error, FailedRunError) and not attempt.guarded_arms
        self.is_over, self._attempts = is_final or self.is_last_attempt, self._attempts + 1
        if self.is_over:
            is_short = isinstance(error, _NeedlessError) and self.count is not None
            limit = 2 * (self.count or 0) if is_short else np.inf
            self.host.states.of(_Failures)[self._key] = limit
        if isinstance(error, _NeedlessError):
            self.refuse(reason_for(error), is_needless=True)
        elif isinstance(error, FailedRunError) and attempt.guarded_arms:
            line, reason = next(iter(attempt.guarded_arms.items()))
            self.refuse(reason, line)
        else:
            self.refuse(reason_for(error), None if attempt.line == self.line else attempt.line)

    @property
    def outcomes(self) -> dict[Line, Refusal | None]:
        report = self.host.states.of(Report)
        return report.functions if self.position[0] == _FUNCTION else report.loops

    def refuse(self, reason: str, line: Line | None = None, is_needless: bool = False) -> None:
        first, last = self.position[1], self.position[3] or self.position[1]
        own = [n for *_, n in self.code.co_lines() if n] if self.code else [first]
        beside = (range(min(own), first), range(last + 1, max(own) + 1))
        self.outcomes[self.line] = Refusal(reason, line, is_needless, beside)


def is_watched_closely(host: Recording) -> bool:
    """Whether a debugger must see each line run, or each operation may raise."""
    tracer = sys.gettrace()
    is_debugger = tracer is not None and "coverage" not in type(tracer).__module__
    return is_debugger or errors_raise(host) or has_immutables(host)


def checkpoint_of(host: Recording) -> Callable[[], None]:
    """A function that takes back what the recording has noted of the world from now on."""
    watcher, count = host.watcher, len(host.inputs)
    restore, captured = watcher and watcher.checkpoint(), dict(host.states.of(Captured))

    def take_back() -> None:
        if restore:
            restore()
        del host.inputs[count:]
        host.states[Captured] = Captured(captured)

    return take_back


def attempted(site: Site, stage: Callable[[], list[Variable]]) -> list[Any] | None:
    """Call `stage` in an attempt. If that is committed: what its variables hold. Otherwise None."""
    if is_watched_closely(site.host):
        site.is_over = True
        return None
    room, unrolls = FIRST_ROOM, False
    while True:
        attempt = Attempt(site.host, site.line, stand_in, room, site.is_last_attempt)
        attempt.unrolls = unrolls
        try:
            return _attempt(attempt, site, stage)
        except (*ARM_FAILURES, AbandonedError) as error:
            if attempt.is_committed:
                raise
            if type(error) is EndlessError:
                raise too_long(most_instructions(), site.line) from None
            has_run = type(error) is FailedRunError
            is_late = (has_run and attempt.guarded_arms) or attempt.spoilt
            if is_late and attempt.has_short_loop and not unrolls:
                unrolls = True  # what failed may only have lacked the number of its iteration
            elif attempt.needs_room and _may_lack_room(error) and room < most_instructions():
                room *= _GROWTH
            else:
                site.note_failure(error, attempt)
                return None


def _may_lack_room(error: BaseException) -> bool:
    """Whether a run has failed at the limit of a loop, or at a guard that compiled code hides."""
    cause = error.__cause__ if type(error) is FailedRunError else None
    return type(cause) is GuardFailedError and cause.args in ((), (AT_LIMIT,))


def _attempt(attempt: Attempt, site: Site, stage: Callable[[], list[Variable]]) -> list[Any]:
    host, root = site.host, attempt.root
    take_back, token = checkpoint_of(host), CURRENT.set(attempt)
    try:
        with root.entered(), np.errstate(all="ignore"):
            results = stage()
        outcome = Outcome(attempt, root, [*root.journal, *results])
        if not attempt.guarded_arms:  # or else all of its work may lie in one of those
            _check_worth(attempt, outcome, site)
        outcome.check()
        outcome.run()
        _check_worth(attempt, outcome, site)  # now with the true count of each `while`
        attempt.is_committed = True
        outcome.commit()
    finally:
        if not attempt.is_committed:
            take_back()
        attempt.close()
        CURRENT.reset(token)
    site.outcomes[site.line] = None
    host.states.of(Report).note_staged(attempt.loops, attempt.guarded_arms)
    return [variable.get() for variable in results]


def _check_worth(attempt: Attempt, outcome: Outcome, site: Site) -> None:
    if not outcome.reads_inputs:
        raise _NeedlessError("it does not depend on the inputs")
    if site.host.kept and (attempt.has_choice or site.host.flipping):
        return
    # A run with a staged loop is compiled whole, with all that was recorded step by step.
    others = site.start + outcome.values_read()
    factor = _COMPILING_COSTS if site.host.kept else _COMPILING_COSTS_EAGERLY
    if others > _ALWAYS_AFFORDABLE and outcome.work() < factor * others:
        raise _NeedlessError("it is short, beside the rest of the function")
    if site.count is None and not (site.host.kept or site.is_expression):  # seen to run for long
        return
    if outcome.work() < (WORTHWHILE if site.host.kept else WORTHWHILE_EAGERLY // 2):
        raise _NeedlessError("it is short")
