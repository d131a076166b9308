"""Functions under `functools.lru_cache`, which would key on a value and forget its derivative."""

from typing import Any

from dispatchad.ir import current_recording
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking.exits import PLAIN, reaches_active, status
from dispatchad.tracking.tracked import TrackedReal


class _Caches(dict[object, dict[object, object]]):
    """For each cached function, its results within one recording."""


def call_cached(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) is PLAIN and not reaches_active((args, kwargs)):
        return cached(*args, **kwargs)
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
