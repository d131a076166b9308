"""What a finished recording's reads come to: assumptions, or a reason not to keep it."""

from collections.abc import Iterable, Sequence

import numpy as np

from dispatchad.ir import Array
from dispatchad.ir.instruction import concrete
from dispatchad.tracking.assumptions import Assumption, Inputs
from dispatchad.tracking.workspaces import owner_of
from dispatchad.watching.arrays import array_read_by
from dispatchad.watching.liveness import live_sites
from dispatchad.watching.reads import (
    ROUTINE_ARGUMENTS,
    Origin,
    Read,
    is_equivalent,
)
from dispatchad.watching.watcher import Watcher


class SameReads(Assumption):
    """All that the function has read from outside is as it was."""

    def __init__(self, reads: Sequence[Read]) -> None:
        self.reads = reads
        self._claims = [(r.get, r.holder, r.key, r.default, r.value) for r in reads]

    def holds(self, point: Inputs, free: Inputs) -> bool:
        try:
            for get, holder, key, default, value in self._claims:
                if get(holder, key, default) is not value:
                    return self._adopts_equivalents()
        except Exception:  # a holder is gone, or is no longer of the same kind
            return False
        return True

    def _adopts_equivalents(self) -> bool:
        """Take an equal number for the recorded one, so that the next check is quick again."""
        claims = []
        for read in self.reads:
            if not is_equivalent(now := read.now(), read.value):
                return False
            claims.append((read.get, read.holder, read.key, read.default, now))
        self._claims = claims
        return True

    def broken(self) -> list[Read]:
        return [read for read in self.reads if not read.holds()]

    def may_return(self) -> bool:
        return all(read.may_return for read in self.broken())

    def explain(self) -> str:
        broken = self.broken()
        if rebound := [read for read in broken if not read.is_content]:
            return f"{names_of(rebound)} had been rebound"
        return f"{names_of(broken)} had been changed in place"

    def changed_arrays(self) -> list[Array]:
        """The arrays that own the memory which has changed."""
        found = map(array_read_by, self.broken())
        return [owner_of(array) for array in found if array is not None]

    def when_frozen(self) -> "SameReads":
        """Without the content of captured data."""
        return SameReads([r for r in self.reads if r.origin or not r.is_content])


def names_of(reads: Iterable[Read]) -> str:
    names = sorted({"a function's code" if r.name == "__code__" else r.name for r in reads})
    return " and ".join(names[:3]) + (" and more" if len(names) > 3 else "")


class Outcome:
    """`assumed` are the reads to check. `disturbed` are those that the function has itself changed.

    If there are any of the latter the next call differs from this one, and a replay would not.
    """

    def __init__(self, watcher: Watcher) -> None:
        self.assumed: list[Read] = []
        self.disturbed: list[Read] = []
        reads = [read for read in watcher.reads.values() if read is not None]
        live = live_sites(watcher, reads)
        mattering = {r for r in reads if r.sites is None or not live.isdisjoint(r.sites)}
        # A store into an array shows in each view of it.
        arrays = [*map(array_read_by, mattering), *[x for _, _, x in watcher.inputs.values()]]
        memory = {id(owner_of(array)) for array in arrays if array is not None}
        for read in reads:
            if not read.holds():
                array = array_read_by(read)
                is_seen = read in mattering or (array is not None and id(owner_of(array)) in memory)
                self.disturbed += [read] if is_seen else []
            elif read.origin is not Origin.COPY and (read in mattering or _is_stored(read)):
                self.assumed.append(read)
        for made, entry, array in watcher.inputs.values():
            if not np.array_equal(array, concrete(made), equal_nan=array.dtype.kind in "fc"):
                self.disturbed.append(Read(entry.name, getattr, None, None))


def _is_stored(read: Read) -> bool:
    """Whether it has gone somewhere from which it could yet reach the result."""
    return any(site.sinks or site is ROUTINE_ARGUMENTS for site in read.sites or ())
