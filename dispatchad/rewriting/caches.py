"""Functions under `functools.lru_cache`, which would key on a value and forget its derivative."""

import functools
from collections.abc import Callable
from typing import Any

from dispatchad.ir import current_recording
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking.exits import PLAIN, reaches_active, status
from dispatchad.tracking.tracked import TrackedReal
from dispatchad.watching import current_watcher
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.reads import Read
from dispatchad.watching.uses import read_key


class _Caches(dict[object, dict[object, object]]):
    """For each cached function, its results within one recording."""


def _result(call: Callable[[], object], *_: object) -> object:
    return call()


def _call_plainly(cached: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A replay asks the cache again, and must get the same object."""
    result = cached(*args, **kwargs)
    if (watcher := current_watcher()) is not None:
        key = (*args, *kwargs.items())
        read_key(watcher, key)
        name, call = f"the cache of {cached.__name__}", functools.partial(cached, *args, **kwargs)
        watcher.reach(result, name)
        watcher.note(cached, key, lambda: Read(name, _result, call, None, value=result))
    return result


@reads_exactly
def call_cached(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) is PLAIN and not reaches_active((args, kwargs)):
        return _call_plainly(cached, args, kwargs)
    # The recording has a cache of its own, or a recursion might take exponential time.
    recording = current_recording()
    results = {} if recording is None else recording.states.of(_Caches).setdefault(cached, {})
    key = _cache_key((*args, None, *kwargs, *kwargs.values()))
    if key not in results:
        results[key] = HOOKS.see(cached.__wrapped__)(*args, **kwargs)
    return results[key]


def _cache_key(x: Any) -> Any:
    if isinstance(x, TrackedReal):
        return type(x), _Identity(x.node)
    if isinstance(x, tuple):
        return tuple(map(_cache_key, x))
    # Another object may hash the tracked values within it.
    return _Identity(x) if reaches_active(x) else x


class _Identity:
    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target
