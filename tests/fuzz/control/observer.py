"""Lowering the thresholds of staging, and noting what it then makes of a program."""

import contextlib
import re
import traceback
from collections import Counter
from pathlib import Path
from unittest import mock

from dispatchad.ir import GuardFailedError, Recording
from dispatchad.runtime import staged
from dispatchad.staging import branches, commit, loops, policy, running
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.failures import reason_for


def without_staging():
    return mock.patch.object(Recording, "allow_staging", lambda _: None)


def thresholds(rng, compiles):
    """With `compiles`, even the run that checks a staged loop is in machine code."""
    capacity, interpreted = rng.choice([2, 4, 256]), 0 if compiles else 10**7
    # An eager call makes its attempt before the first iteration, the second, or a later one.
    eagerly = rng.choice([0, 1, 1, 8])
    return [
        mock.patch.multiple(policy, WORTHWHILE=0, WORTHWHILE_EAGERLY=eagerly, FEWEST_EAGERLY=2),
        mock.patch.object(policy, "FEWEST_ITERATIONS", rng.choice([2, 4])),
        mock.patch.object(loops, "_LONGEST_UNROLLED", rng.choice([4, 4, 64])),
        *[mock.patch.object(module, "CAPACITY", capacity) for module in (loops, commit)],
        *[mock.patch.object(one, "MOST_INTERPRETED", interpreted) for one in (running, staged)],
    ]


def _wrapped(owner, name, wrapper):
    function = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args: wrapper(function, *args))


class Observer:
    """`raises` are the exceptions that the program's own code may raise."""

    def __init__(self, raises):
        self._raises = (GuardFailedError, OverflowError, *raises)  # the second for long ints
        self.ways, self.reasons = Counter(), Counter()  # counts of 1
        self.swallowed = {}  # tracebacks, by the kind of exception and where it came from

    @contextlib.contextmanager
    def watching(self):
        with (
            _wrapped(commit.Outcome, "commit", self._commit),
            _wrapped(policy.Site, "note_failure", self._fail),
            _wrapped(loops._Stager, "stage", self._stage),
            _wrapped(branches, "reason_for", self._guard),
        ):
            yield

    def _commit(self, function, outcome):
        self.ways["staged"] = 1
        function(outcome)
        if current_attempt().host.has_compounds:
            self.ways["staged, and not by writing it out"] = 1

    def _fail(self, function, site, error, attempt):
        self._note(error)
        self.reasons[re.sub(r"`?\b[uvw]\d+`?", "NAME", reason_for(error))] = 1
        return function(site, error, attempt)

    def _stage(self, function, stager):
        try:
            return function(stager)
        except Exception as error:
            self._note(error)
            raise

    def _guard(self, function, error):
        self._note(error)
        return function(error)

    def _note(self, error):
        """Staging takes any exception for the program's, so one of its own would go unseen."""
        error = error.__cause__ if isinstance(error, commit.FailedRunError) else error
        if isinstance(error, Exception) and not isinstance(error, self._raises):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{type(error).__name__} in {Path(frame.filename).name}, {frame.name}"
            self.swallowed.setdefault(where, "".join(traceback.format_exception(error, limit=-7)))
