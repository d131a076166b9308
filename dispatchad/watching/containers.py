"""Reads and writes of outside lists, dicts, sets and deques."""

import collections
import functools
import itertools
import operator
from collections.abc import Hashable, Iterable
from typing import Any

from dispatchad.watching.reads import ABSENT, Origin, Read, is_equivalent
from dispatchad.watching.watcher import INERT, Outside, Watcher

SEQUENCES = (list, collections.deque, set)
CONTAINERS = (dict, *SEQUENCES)
# Beyond this many of a list's items, it is quicker to compare them all.
_MOST_ITEMS = 32
_MEMBERS, _LENGTH, _PRESENT = object(), object(), object()


def members(x: Any) -> Iterable[Any]:
    """A container's items, or a dict's keys. None of a subclass's own code runs."""
    kinds: Any = (collections.OrderedDict, *CONTAINERS)
    iterate = next(kind for kind in kinds if isinstance(x, kind)).__iter__
    # No bytecode runs between its start and end, so no other thread can change the container.
    return list(itertools.chain.from_iterable(map(iterate, [x])))


def _content(entry: Outside, get: Any, key: object, default: object = ABSENT) -> Read:
    return Read(entry.name, get, entry.target, key, default, True, entry.origin)


def _list_item(items: list[object], index: int, default: object) -> object:
    return list.__getitem__(items, index) if index < list.__len__(items) else default


def _length(x: Any) -> int:
    return list.__len__(x) if isinstance(x, list) else dict.__len__(x)


def _has_length(x: Any, length: int, _: object) -> bool:
    return _length(x) == length


def _has_key(x: Any, key: object, _: object) -> bool:
    return dict.__contains__(x, key) if isinstance(x, dict) else key in x


def _same_members(x: Any, saved: list[object], unwritten: list[bool] | None) -> bool:
    now = x if type(x) is list else list(members(x))
    if len(now) != len(saved):
        return False
    if unwritten is not None:
        now, saved = (list(itertools.compress(one, unwritten)) for one in (now, saved))
    return all(map(operator.is_, now, saved)) or all(map(is_equivalent, now, saved))


def read_length(watcher: Watcher, entry: Outside) -> None:
    if isinstance(entry.target, list | dict) and not _is_covered(watcher, entry):
        watcher.note_value(
            entry.target, _LENGTH, _content(entry, _has_length, _length(entry.target))
        )
    else:
        read_keys(watcher, entry)


def _is_covered(watcher: Watcher, entry: Outside) -> bool:
    return (id(entry.target), _MEMBERS) in watcher.reads


def read_item(watcher: Watcher, entry: Outside, key: Any) -> None:
    """The function is about to evaluate `entry.target[key]`."""
    x = entry.target
    if isinstance(x, dict):
        if not watcher.is_settled(x, key) and (_is_present(x, key) or not _was_cleared(watcher, x)):
            watcher.note_value(x, key, _content(entry, dict.get, key))
    elif _is_exact(watcher, entry, key):
        if key < 0:
            read_length(watcher, entry)
        index = key + len(x) if key < 0 else key
        entry.parts_read += (id(x), index) not in watcher.reads
        watcher.note_value(x, index, _content(entry, _list_item, index))
    else:
        read_keys(watcher, entry)


def _is_present(x: dict[object, object], key: object) -> bool:
    return dict.__contains__(x, key)


def _was_cleared(watcher: Watcher, x: object) -> bool:
    return watcher.reads.get((id(x), _MEMBERS), ABSENT) is None


def _is_exact(watcher: Watcher, entry: Outside, key: object) -> bool:
    is_index = isinstance(entry.target, list) and type(key) is int and key >= -len(entry.target)
    return is_index and entry.parts_read < _MOST_ITEMS and not _is_covered(watcher, entry)


def read_presence(watcher: Watcher, entry: Outside, key: Hashable) -> None:
    """The function is about to evaluate `key in entry.target`, for a dict or a set."""
    x = entry.target
    if watcher.reads.get((id(x), key), ABSENT) is not None and not _was_cleared(watcher, x):
        watcher.note_value(x, (_PRESENT, key), _content(entry, _has_key, key))


def _members_read(watcher: Watcher, entry: Outside) -> Read:
    x, unwritten = entry.target, None
    saved = list(members(x))
    if isinstance(x, list) and entry.parts_read:
        unwritten = [watcher.reads.get((id(x), i), ABSENT) is not None for i in range(len(saved))]
    if not set(map(type, saved)) <= INERT:
        for one in saved if unwritten is None else itertools.compress(saved, unwritten):
            watcher.reach(one, entry.name, min(entry.origin, Origin.ARGUMENT))
    return _content(entry, _same_members, saved, unwritten)


def read_keys(watcher: Watcher, entry: Outside) -> Read | None:
    """Which objects a list, set or deque holds, or a dict has as keys, but not what is in them."""
    return watcher.note(entry.target, _MEMBERS, functools.partial(_members_read, watcher, entry))


def read_shallow(watcher: Watcher, entry: Outside) -> None:
    """As `read_keys`, with a dict's values."""
    read_keys(watcher, entry)
    for key in list(members(entry.target)) if isinstance(entry.target, dict) else ():
        read_item(watcher, entry, key)


def write_item(watcher: Watcher, entry: Outside, key: Any) -> None:
    """The function is about to assign to `entry.target[key]`."""
    x = entry.target
    if isinstance(x, dict):
        watcher.note_write(x, key)
    elif isinstance(x, list) and type(key) is int:
        entry.parts_read += not entry.parts_read
        watcher.note_write(x, key + len(x) if key < 0 else key)
    elif type(key) is slice and key.start is key.stop is key.step is None:
        clear(watcher, entry)
    else:
        grow(watcher, entry)


def clear(watcher: Watcher, entry: Outside) -> None:
    """From here on the container holds only what the function puts in."""
    for key in [*members(entry.target)] if isinstance(entry.target, dict) else ():
        watcher.note_write(entry.target, key)
    watcher.note_write(entry.target, _MEMBERS)


def grow(watcher: Watcher, entry: Outside) -> None:
    """The function adds to a container. What it held matters only if it is read as well."""
    place = (id(entry.target), _MEMBERS)
    if place not in watcher.reads:
        watcher.reads[place] = _members_read(watcher, entry)
    watcher.note_new_content(entry.target, entry)
