"""Whether the arrays and containers that a loop carries may be treated as values.

A stand-in is a copy. That is the same to the user's code unless some store would have shown through
another name, in the loop or after it.
"""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from dispatchad.cpython import is_unshared, other_references
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.failures import UnsettledError, UnstagedError
from dispatchad.staging.forms import members_of
from dispatchad.staging.places import Content, Members, Place
from dispatchad.staging.scope import Scope
from dispatchad.tracking import TrackedArray
from dispatchad.watching.watcher import INERT


def _in_journals(key: int) -> int:
    """How many references the attempt's own notes hold to the object with this id."""
    scopes = current_attempt().scopes
    places = {id(place) for scope in scopes for place in scope.journal if id(place.holder) == key}
    values = sum(id(old) == key for scope in scopes for old in scope.journal.values())
    return len(places) + values + sum(key in scope.births for scope in scopes)


def _sole_in(box: list[Any]) -> set[int]:
    """The ids of the holders in `box` that can be reached only by way of what holds it."""
    if type(box[0]) in INERT and type(box[0]) is not TrackedArray:
        return set()
    known = 1 + _in_journals(id(box[0]))
    if type(box[0]) is np.ndarray:
        return {id(box[0])} if box[0].base is None and is_unshared(box, known) else set()
    if other_references(box) > known:
        return set()
    if type(box[0]) is TrackedArray:
        key = id(box[0].storage)
        return {key} if other_references([box[0].storage]) <= 1 + _in_journals(key) else set()
    return {id(box[0])} | _sole_within(box[0])


def _sole_within(container: Any) -> set[int]:
    inside = dict(enumerate(container)) if type(container) is collections.deque else None
    inside = inside or members_of(container) or {}
    return set().union(*[_sole_in([inside.pop(key)]) for key in list(inside)])


def sole_holders(place: Place) -> set[int]:
    if type(place) is Content:
        return set()
    return _sole_within(place.holder) if type(place) is Members else _sole_in([place.get()])


def sole_contents(variables: Iterable[Place]) -> set[Place]:
    """The content of each list or dict that has no other name than one of these variables."""
    holding = [place for place in variables if type(place.get()) in (list, dict)]
    return {Members(place.get()) for place in holding if _is_sole_name(place)}


def _is_sole_name(place: Place) -> bool:
    box = [place.get()]
    return other_references(box) <= 1 + _in_journals(id(box[0]))


@dataclasses.dataclass(eq=False)
class Slot:
    """One array or container within a carried value. Dicts of holders go by id."""

    place: Place
    initial: dict[int, object]  # what it may be before the loop, unless it has no other name
    stand_in: object
    final: dict[int, object]  # what it may be at the end of an iteration
    is_live: bool  # after the loop


class Aliasing:
    """`exclusive` are pairs of places of which at most one is ever read again."""

    def __init__(
        self, scope: Scope, slots: Sequence[Slot], exclusive: Collection[tuple[Place, Place]]
    ) -> None:
        self._scope, self._slots, self._exclusive = scope, slots, exclusive
        self._by_stand_in = {id(slot.stand_in): slot for slot in slots}

    def _sources(self, holders: Iterable[int]) -> list[Slot]:
        """The slots whose values may come to be these holders, in any number of iterations."""
        found = [self._by_stand_in[key] for key in holders if key in self._by_stand_in]
        for slot in found:
            earlier = [self._by_stand_in[key] for key in slot.final if key in self._by_stand_in]
            found += [one for one in earlier if one not in found]
        return found

    def _foreign(self, holders: dict[int, object]) -> dict[int, object]:
        """Those that were there before the loop."""
        return {
            key: x
            for key, x in holders.items()
            if key not in self._by_stand_in and not self._scope.owns(x)
        }

    def _reach(self, holders: dict[int, object]) -> dict[int, object]:
        """All from before the loop that these holders may be, and that has another name."""
        found = self._foreign(holders)
        for slot in self._sources(holders):
            found |= slot.initial | self._foreign(slot.final)
        return found

    def _partners(self, slot: Slot) -> list[Slot]:
        """The other slots that may end an iteration with the same holder."""
        return [
            other
            for other in self._slots
            if other is not slot
            and not slot.final.keys().isdisjoint(other.final)
            and (slot.place, other.place) not in self._exclusive
            and (other.place, slot.place) not in self._exclusive
        ]

    def check_stores(self, written: Collection[int]) -> None:
        appended = {key for item in self._scope.appended for key in item}
        for slot in self._sources(written):
            if self._partners(slot) or self._foreign(slot.final) or appended & slot.final.keys():
                raise UnstagedError(f"it changes {slot.place}, which has another name too")
            if slot.initial:
                raise UnsettledError(f"it changes {slot.place}, which has another name too")
        for slot in self._slots:
            if any(key in written for key in slot.initial | self._foreign(slot.final)):
                raise UnsettledError(f"it changes what {slot.place} is another name for")

    def check_appends(self) -> None:
        """Each item of a list becomes an object of its own, so it must have been one."""
        items = self._scope.appended
        keys = collections.Counter(key for item in items for key in item)
        carried = [slot for slot in self._slots if not keys.keys().isdisjoint(slot.final)]
        appended_later = self._sources(keys)
        needed = [one for slot in self._slots if slot.is_live for one in self._sources(slot.final)]
        if any(count > 1 for count in keys.values()) or any(
            slot.is_live or slot in needed or slot in appended_later for slot in carried
        ):
            raise UnstagedError("it appends an array or container that has another name too")
        if any(map(self._reach, items)):
            raise UnsettledError("it appends an array or container that has another name too")

    def others_after(self, may_skip: bool, twins: Collection[Place]) -> list[list[object]]:
        """For each slot, what else it may be once the loop has ended."""
        token, live = object(), [slot for slot in self._slots if slot.is_live]
        shared = [
            slot
            for slot in live
            if slot.place not in twins
            and any(self._partners(one) for one in [slot, *self._sources(slot.final)])
        ]
        found = []
        for slot in self._slots:
            others = self._reach(slot.final) | (slot.initial if may_skip else {})
            tokens = [token] if slot in shared and len(shared) > 1 else []
            found.append([*others.values(), *tokens] if slot.is_live else [])
        return found
