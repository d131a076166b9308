"""Keys for caches, made by `tobytes`, `hash` and `hashlib`.

What a cache holds from a plain call, or from an earlier recording, has no derivative here. So the
key of a value that carries one must find only what this recording has stored.
"""

import functools
import hashlib
import uuid
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dispatchad.ir import current_recording
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import Tracked, TrackedArray, TrackedReal, plain, replaces
from dispatchad.tracking.conditions import NeedsNumberError, is_speculating
from dispatchad.tracking.exits import ACTIVE, reaches_active, status


class TrackedBytes:
    """What `tobytes` gives. It has no buffer, so that compiled code cannot take the numbers."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts  # tracked vectors, and plain bytes

    def _content(self) -> bytes:
        return b"".join(x if type(x) is bytes else x.peek().tobytes() for x in self.parts)

    def __hash__(self) -> int:
        return hash(self._content())

    def __eq__(self, other: object) -> bool:
        if type(other) is not TrackedBytes:
            return current_recording() is None and self._content() == other
        if list(map(type, self.parts)) != list(map(type, other.parts)):
            return False
        pairs = zip(self.parts, other.parts, strict=True)
        return all(a == b if type(a) is bytes else np.array_equal(a, b) for a, b in pairs)

    def __add__(self, other: Any) -> "TrackedBytes":
        return TrackedBytes(*self.parts, *getattr(other, "parts", None) or [bytes(other)])

    def __radd__(self, other: bytes) -> "TrackedBytes":
        return TrackedBytes(bytes(other), *self.parts)

    def __len__(self) -> int:
        return len(self._content())

    def hex(self) -> str:
        return _token(self).hex()

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        return bytes


class _Tokens(dict[Hashable, bytes]):
    pass


def _token(key: Hashable) -> bytes:
    """Bytes that stand for `key` in this recording alone."""
    recording = current_recording()
    tokens = _Tokens() if recording is None else recording.states.of(_Tokens)
    return tokens.setdefault(key, uuid.uuid4().bytes)


def tobytes(a: Any, order: Any = "C") -> Any:
    if status(a) is not ACTIVE:
        return plain(a).tobytes(order)
    if is_speculating():
        raise NeedsNumberError
    return TrackedBytes(a.flatten(order))


TrackedArray.tobytes = TrackedReal.tobytes = tobytes  # type: ignore[attr-defined]


@replaces(np.frombuffer)
def frombuffer(buffer: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
    """The way back, for a function under `lru_cache` that takes an array as bytes."""
    parts = buffer.parts if type(buffer) is TrackedBytes else [buffer]
    if status(parts) is ACTIVE and len(parts) == 1 and not (args or kwargs):
        return parts[0].flatten().view(dtype)
    return np.frombuffer(
        b"".join(plain(parts)) if parts[1:] else plain(parts[0]), dtype, *args, **kwargs
    )


@replaces(hash)
def hash_(x: Hashable, /) -> int:
    is_by_value = type(x).__hash__ is not object.__hash__
    return hash(_token(x)) if is_by_value and reaches_active(x) else hash(x)


def _digestible(x: Any) -> Any:
    x = tobytes(x) if isinstance(x, Tracked) else x
    return _token(x) if type(x) is TrackedBytes else x


def _digesting(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(_digestible, args), **kwargs)


_function: Any
for _function in (zlib.crc32, zlib.adler32, hashlib.new):
    replaces(_function)(functools.partial(_digesting, _function))
for _name in hashlib.algorithms_guaranteed:
    _function = getattr(hashlib, _name)
    replaces(_function)(functools.partial(_digesting, _function))
    BOUND_METHODS[type(_function(usedforsecurity=False))] = lambda bound: functools.partial(
        _digesting, bound
    )
