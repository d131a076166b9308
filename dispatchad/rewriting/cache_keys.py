"""Keys that are made by printing or rounding a tracked value to many digits.

Such a key is plain, so it finds what a plain call or an earlier recording has left in a cache. A
key with few digits is taken to belong to a table, whose entries are constants.
"""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.errors import user_line, warn_fragile
from dispatchad.ir import Instruction, current_recording
from dispatchad.tracking import Tracked
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.exits import ACTIVE, map_tracked, status
from dispatchad.tracking.tracked import source

_MANY_DIGITS, _MOST_KEPT = 6, 1000
_PRECISION = re.compile(r"\.(\d+)")
_HIT = (
    "this key is made from the input, and finds a result that an earlier call has cached, which "
    "has no derivative. Clear the cache first, key it by x.tobytes(), or take the value from "
    "ad.prepare too"
)


class _Keys:
    """Those of one recording."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self.values: set[Hashable] = set()  # rounded numbers, and their bytes
        self.missed: set[tuple[int, Hashable]] = set()  # what the recording may have stored itself

    def is_part(self, x: Any) -> bool:
        if type(x) is str:
            return any(text in x for text in self.texts)
        x = x.peek() if isinstance(x, Tracked) and not x.shape else x
        return isinstance(x, float | bytes) and x in self.values


def _keys_for(x: object) -> _Keys | None:
    recording = current_recording()
    if recording is None or recording.speculates or status(x) is not ACTIVE:
        return None
    keys: _Keys = recording.states.of(_Keys)
    return keys if len(keys.texts) + len(keys.values) < _MOST_KEPT else None


def note_printed(text: str, shown: object, layout: str) -> None:
    """`layout` is the format or template by which `text` was made."""
    is_fine = all(int(digits) >= _MANY_DIGITS for digits in _PRECISION.findall(layout))
    if is_fine and len(text) > 1 and (keys := _keys_for(shown)):
        keys.texts.add(text)


def note_rounded(rounded: Any, x: Any, decimals: int) -> None:
    if decimals >= _MANY_DIGITS and np.size(x) < _MOST_KEPT and (keys := _keys_for(x)):
        numbers = np.asarray(rounded.peek() if isinstance(rounded, Tracked) else rounded)
        keys.values.update([numbers.tobytes(), *numbers.ravel().tolist()])


def before_lookup(cache: dict[Any, Any], key: Any) -> None:
    """Drop the entry if an earlier recording has left it, and warn if a plain call has."""
    recording = current_recording()
    keys = None if recording is None else recording.states.get(_Keys)
    if not keys or not any(map(keys.is_part, trees.leaves(key, trees.items))):
        return
    place = (id(cache), repr(map_tracked(lambda x: x.peek(), key)))
    if place in keys.missed or type(key).__hash__ is None:
        return
    held = trees.leaves(dict.get(cache, key))
    if any(map(_is_stale, held)):
        del cache[key]
    elif status(held) is not ACTIVE and any(isinstance(x, float | np.ndarray) for x in held):
        use_once()  # a replay would not warn
        warn_fragile(_HIT, user_line())
    keys.missed.add(place)


def _is_stale(x: object) -> bool:
    node = source(x) if isinstance(x, Tracked) else None
    return type(node) is Instruction and node.active and node.tape.closed


def call_lookup(bound: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A dict's `get` or `setdefault`."""
    before_lookup(bound.__self__, key)
    return bound(key, *args, **kwargs)
