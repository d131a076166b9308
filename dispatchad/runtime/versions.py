"""The recordings that one tape keeps: one for each path, shape and dtype that it has met."""

import collections
import copy
import warnings
from collections.abc import Container

from dispatchad.cpython import UNKNOWN_LINE, Line
from dispatchad.errors import user_line
from dispatchad.forks import new_lock
from dispatchad.ir.lines import quoted
from dispatchad.runtime.arguments import CallInputs
from dispatchad.runtime.plan import CallPlan
from dispatchad.runtime.reasons import closeness, difference, parting_line
from dispatchad.runtime.version import Version

MOST_VERSIONS = 16
# Each call forgives this much of one recording, so that a path that settles is kept again.
_FORGIVEN_PER_CALL = 0.02
_MOST_REASONS = 100
_MOST_DISTURBED = 3
_FLIPS_BEFORE_WARNING, _PATHS_BEFORE_WARNING = 2, 3
_FEW_VERSIONS = 4
_CHEAP_TO_TRY = 300  # instructions of a path that is not compiled


class Versions:
    """A bounded collection, most recently used first."""

    def __init__(self) -> None:
        self.kept: tuple[Version, ...] = ()
        self.latest: Version | None = None
        self.recordings = 0
        self.calls = 0
        # For each kind of call, a plan for each version that has answered one, the latest first.
        self.plans: dict[tuple[object, ...], tuple[CallPlan, ...]] = {}
        self.reasons: collections.deque[str] = collections.deque(maxlen=_MOST_REASONS)
        self.volatile: set[int] = set()  # the ids of captured arrays that have changed in place
        self.flipping: frozenset[Line] = frozenset()  # the branches to stage outside loops too
        self._staged = self.flipping  # as it was when staging them last succeeded
        self._flips: list[Line] = []  # where each of the latest recordings left the known paths
        # Spent on "recording" and on "compiling".
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self._dormant: set[Version] = set()  # kept in case a setting gets its old value back
        self._why_none = ""  # why the last recording is not among those kept
        self._churn, self._calls_forgiven, self._has_warned = 0.0, 0, False
        # How many recordings in a row changed what they read, and how many calls go unwatched.
        self._disturbed = self._unwatched = 0
        self._lock = new_lock()

    def forget_outdated(self, for_good: bool = True) -> None:
        """Drop the versions whose reads have changed: by default, only if they never come back."""
        broken = [version for version in self.kept if not version.reads.holds((), ())]
        news = [version for version in broken if version not in self._dormant]
        outdated = [version for version in broken if not (for_good and version.reads.may_return())]
        for version in outdated:
            self.volatile.update(map(id, version.reads.changed_arrays()))
        if news or outdated:
            self._forget(outdated, (news or outdated)[0].reads.explain())
        self._dormant = set(broken) - set(outdated)

    def replace(self, old: Version, new: Version) -> Version:
        """Put another form of a version in its place, and return that."""
        with self._lock:
            self._keep([new if version is old else version for version in self.kept])
            self.latest = new if self.latest is old else self.latest
        return new

    def _forget(self, versions: Container[Version], why: str) -> None:
        with self._lock:
            self._keep([version for version in self.kept if version not in versions])
            self.latest, self._why_none = next(iter(self.kept), None), why

    def prefer(self, version: Version) -> None:
        if self.kept[:1] == (version,):
            return
        with self._lock:
            if version in self.kept:  # another thread may have dropped it as stale
                self._put_first(version)

    def prefer_plan(self, key: tuple[object, ...], plan: CallPlan) -> None:
        with self._lock:
            if plan.version in self.kept:
                self._put_first(plan.version)
                others = [one for one in self.plans.get(key, ()) if one.version is not plan.version]
                self.plans[key] = (plan, *others)

    def _put_first(self, version: Version) -> None:
        self._keep([version, *[other for other in self.kept if other is not version]])
        self.latest = version

    def _keep(self, versions: list[Version]) -> None:
        kept = tuple(versions[:MOST_VERSIONS])
        if not set(self.kept) <= set(kept):
            for key, plans in list(self.plans.items()):
                self.plans[key] = tuple([plan for plan in plans if plan.version in kept])
        self.kept = kept

    def add(self, version: Version, inputs: CallInputs, earlier: int) -> None:
        """`earlier` is the number of recordings that there were when this one began."""
        with self._lock:
            if self.recordings:
                self.reasons.append(self._reason_for(version, inputs))
            version.seconds = self.seconds
            self._why_none = "" if version.reusable else _why_unkept(version)
            if version.reusable:
                self._put_first(version)
                # Threads that meet a new path together all record it, and it counts once.
                self._churn += self.recordings == earlier
            self._disturbed = self._disturbed + 1 if version.disturbed else 0
            self._unwatched = 2**self._disturbed if self._disturbed >= _MOST_DISTURBED else 0
            self.recordings += 1
            self.latest = self.latest or version
            if None in version.report.functions.values() and self.flipping != self._staged:
                self._churn, self._staged = 0.0, self.flipping
        self._warn_if_unstaged(version)

    def _warn_if_unstaged(self, version: Version) -> None:
        """A loop that is recorded step by step has more paths than can ever be kept."""
        if self._has_warned or len(self._flips) < _FLIPS_BEFORE_WARNING:
            return
        found = [
            version.report.refusal_around(line) for line in self._flips[-_FLIPS_BEFORE_WARNING:]
        ]
        if found[-1] is not None and None not in found:
            self._warn(
                f"the loop at {'{}:{}'.format(*found[-1][0])} is recorded step by step, and its "
                f"path keeps changing, which is slow. That is because {found[-1][1]}"
            )
        elif self._churn > _PATHS_BEFORE_WARNING and None in version.report.loops.values():
            self._warn(
                f"the path around a staged loop keeps changing at {quoted(self._flips[-1])}, as "
                "when the length of a list depends on the inputs. Each new path is compiled "
                "again, which is slow"
            )

    def _warn(self, message: str) -> None:
        with self._lock:
            is_first, self._has_warned = not self._has_warned, True
        if is_first:
            warnings.warn_explicit(message, RuntimeWarning, *user_line())

    def _reason_for(self, version: Version, inputs: CallInputs) -> str:
        current = [old for old in self.kept if old.reads.holds((), ())]
        alike = [old for old in current if old.signature == version.signature]
        if not alike and (self._why_none or not self.kept):
            return self._why_none or "another thread was recording at the same time"
        nearest = max(alike or self.kept, key=lambda old: closeness(old, version))
        if alike and nearest.broken(inputs) is None and (line := parting_line(nearest, version)):
            self._flips = [*self._flips[-_MOST_REASONS:], line]
        return difference(nearest, version, inputs)

    @property
    def has_flipped(self) -> bool:
        """Whether two recordings have taken different paths."""
        return bool(self._flips)

    @property
    def has_passing_paths(self) -> bool:
        """Whether paths or shapes come and go, so that a new one must prove itself."""
        return len(self._flips) > 1 or len(self.kept) > _FEW_VERSIONS

    def candidates(self, signature: object) -> list[Version]:
        """The versions to try for a call. Once paths keep changing, few are worth a replay."""
        alike = [one for one in self.kept if one.signature == signature]
        if self._churn < MOST_VERSIONS - 1:
            return alike
        is_cheap = [x.executables or len(x.graph.instructions) <= _CHEAP_TO_TRY for x in alike]
        return [one for one, cheap in zip(alike, is_cheap, strict=True) if cheap or one is alike[0]]

    def inherit(self, other: "Versions", frozen: bool) -> None:
        """Start from the recordings of `other`, but with nothing compiled."""
        self.kept = tuple(map(Version.when_frozen if frozen else copy.copy, other.kept))
        self.volatile = set(other.volatile)
        for version in self.kept:
            version.forget_compilations()
            version.seconds = self.seconds
        self.seconds["recording"] += other.seconds["recording"]
        self.flipping = self._staged = other.flipping
        self.latest = self.kept[0] if self.kept else other.latest
        self.recordings, self._why_none = other.recordings, other._why_none
        self.reasons.extend(list(other.reasons))

    def reset(self) -> None:
        self._forget(self.kept, "reset() had been called")
        self._churn, self._disturbed, self._unwatched = 0.0, 0, 0

    def skips_watching(self) -> bool:
        """Whether this call is to run eagerly, as its recording would most likely not be kept."""
        with self._lock:
            if not self._unwatched:
                return False
            self._unwatched -= 1
            self.recordings += 1
            self.reasons.append(self._why_none)
        return True

    def keeps_changing(self) -> bool:
        """Whether new paths come so often that they are no longer worth keeping."""
        with self._lock:
            calls, self._calls_forgiven = self.calls - self._calls_forgiven, self.calls
            self._churn = max(0.0, self._churn - _FORGIVEN_PER_CALL * calls)
            is_full = self._churn >= MOST_VERSIONS - 1
            # Each path around a staged loop would compile that loop again.
            is_costly = self.latest is not None and None in self.latest.report.loops.values()
            is_new = not self.flipping.issuperset(self._flips)
            if (is_full or is_costly) and is_new and self._can_stage_more:
                self.flipping = self.flipping.union(self._flips)
                return False  # for one more recording, with those branches staged
            if not is_full:
                return False
        self._warn(
            "this tape now runs its function eagerly on new paths, because its path keeps "
            f"changing. The last time, {self.reasons[-1]}"
        )
        return True

    @property
    def _can_stage_more(self) -> bool:
        return self.flipping == self._staged


def _why_unkept(version: Version) -> str:
    line = version.unrepeatable_at
    if version.disturbed:
        return f"the last recording was not kept, as it changed what it read of {version.disturbed}"
    if line == UNKNOWN_LINE:
        return "the last recording used a random generator in a way that cannot be repeated"
    return f"the last recording was not kept, as no guard covers what happened at {quoted(line)}"
