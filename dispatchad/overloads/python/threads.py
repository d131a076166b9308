"""Threads and pools of threads that the function uses. Their work goes on its tape."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any

from dispatchad.ir import Recording, current_recording
from dispatchad.ir.nesting import as_current
from dispatchad.private_names import thread_target
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.hooks import iterable
from dispatchad.tracking.exits import reaches_active
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed

# In seconds: how long a task waits its turn behind one that records nothing.
_PATIENCE = 0.05
_MAPPING = frozenset({"map", "map_async", "imap", "imap_unordered", "starmap", "starmap_async"})


class _Turns:
    """Tasks run one at a time, as they may promote and write into the same arrays."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken = 0

    @contextlib.contextmanager
    def taken(self, recording: Recording) -> Iterator[None]:
        # A task that has stopped may be waiting for this one, which then goes ahead.
        has_lock, progress = False, None
        while not has_lock and progress != (progress := (len(recording), self._taken)):
            has_lock = self._lock.acquire(timeout=_PATIENCE)
        self._taken += 1
        try:
            yield
        finally:
            if has_lock:
                self._lock.release()


def _as_task(function: Callable[..., Any]) -> Callable[..., Any]:
    recording = current_recording()
    assert recording is not None
    recording.may_stage = False  # staging changes the function's objects for a while
    turns = recording.states.of(_Turns)

    def task(*args: Any, **kwargs: Any) -> Any:
        if recording.closed:
            return function(*args, **kwargs)
        with turns.taken(recording), contextlib.contextmanager(as_current)(recording):
            return see(function)(*args, **kwargs)

    return task


@reads_exactly
def _start(thread: threading.Thread) -> None:
    run: Callable[..., object] = thread.run
    if type(thread).run is threading.Thread.run and (target := thread_target(thread)) is not None:
        run = target
    if thread.daemon and not reaches_active(run):
        consumed(run)  # it works in the background, and may well outlive the recording
    else:
        thread.run = _as_task(run)  # type: ignore[method-assign]
    thread.start()


@reads_exactly
def _submit(method: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ in _MAPPING and args:
        count = len(args) if isinstance(method.__self__, ThreadPoolExecutor) else 1
        depth = int("star" in method.__name__)
        args = (*[list(iterable(x, depth)) for x in _shortened(args[:count])], *args[count:])
    elif method.__name__ != "submit":
        consumed([x for x in (*args, *kwargs.values()) if type(x) in (list, dict)])
    return method(_as_task(function), *args, **kwargs)


def _shortened(iterables: tuple[Any, ...]) -> Any:
    """Each cut to the length of the shortest, as some may be endless."""
    if len(iterables) == 1:
        return iterables
    return list(zip(*zip(*map(iterable, iterables), strict=False), strict=True)) or [()]


def _pool_method(bound: Any) -> Any:
    takes_task = bound.__name__ in _MAPPING | {"submit", "apply", "apply_async"}
    return functools.partial(_submit, bound) if takes_task else None


BOUND_METHODS[ThreadPoolExecutor] = BOUND_METHODS[ThreadPool] = _pool_method
BOUND_METHODS[threading.Thread] = lambda bound: (
    functools.partial(_start, bound.__self__) if bound.__func__ is threading.Thread.start else None
)
