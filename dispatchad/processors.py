"""How many threads native code may use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

# What `limits` has set.
THREAD_LIMIT: ContextVar[int | None] = ContextVar("dispatchad_threads", default=None)
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# In each version of Linux's control groups, the files that hold a quota and its period.
_QUOTA_FILES = [("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])]


def most_threads() -> int:
    """What `threads_allowed` can ever be."""
    return os.cpu_count() or 1


def _own_groups(controller: str) -> Iterator[Path]:
    """The folder of this process's group, and of each one that it is in."""
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_GROUPS / controller / folder for folder in (own, *own.parents))


@functools.cache
def _quota() -> float:
    """The processors' worth of time that a container is allowed."""
    shares = [math.inf]
    for controller, names in _QUOTA_FILES if _MEMBERSHIP.exists() else ():
        for folder in _own_groups(controller):
            with contextlib.suppress(OSError, ValueError):  # no such file, or no quota
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                shares += [math.ceil(int(quota) / int(period))] if int(quota) > 0 else []
    return min(shares)


def threads_allowed() -> int:
    """For a call that is made now."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else most_threads()
    # OpenMP takes a list, with a number for each level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    caps = [int(asked) if asked.isdecimal() else 0, THREAD_LIMIT.get(), _quota()]
    return int(min(cores, *filter(None, caps)))
