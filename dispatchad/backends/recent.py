"""Code that was compiled for one use, kept in case an equal graph comes again."""

import collections
from collections.abc import Callable, Hashable
from typing import TypeVar

from dispatchad.backends import Backend, backend_for
from dispatchad.errors import BackendError
from dispatchad.forks import new_lock

Made = TypeVar("Made")
_MOST_KEPT = 32


class Recent(collections.OrderedDict[Hashable, object]):
    """Compiled code for the last few graphs, by their digests."""

    def __init__(self, most: int = _MOST_KEPT) -> None:
        super().__init__()
        self._most, self._lock = most, new_lock()

    def found(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            made = self.pop(key, None)
        made = make() if made is None else made
        with self._lock:
            self[key] = made
            if len(self) > self._most:
                self.popitem(last=False)
        return made  # type: ignore[return-value]


COMPILED = Recent()


def fastest_backend() -> Backend:
    try:
        return backend_for("native")
    except BackendError:
        return backend_for("numpy")
