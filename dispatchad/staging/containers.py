"""The methods of lists, deques and dicts in staged code, and searches in them."""

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

from dispatchad.ir import current_recording
from dispatchad.rewriting.callables import seen_in
from dispatchad.staging import access, numbers
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import chosen, flag_of
from dispatchad.staging.cases import MOST_ARMS, by_case, is_computed, key_among
from dispatchad.staging.choices import Choice
from dispatchad.staging.expressions import spread
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.lists import buffer_for
from dispatchad.staging.operators import apply
from dispatchad.staging.sequences import items_of, length
from dispatchad.watching import current_watcher, uses

KINDS = (list, collections.deque, *access.DICTS)
_READING = frozenset({"get", "keys", "values", "items", "copy"})
_REARRANGING = frozenset({"pop", "popleft", "appendleft", "insert", "reverse", "rotate", "clear"})


def append(items: Any, item: object, /) -> None:
    if (watcher := current_watcher()) is not None:
        uses.add_to(watcher, items)
    buffer = buffer_for(items, item, is_append=True) if type(items) is list else None
    if buffer is not None:
        buffer.append(item)
    else:
        access.before_changing(items)
        items.append(item)


def extend(items: Any, more: object, /) -> None:
    for item in items_of(more):
        append(items, item)


def _index(items: Any, wanted: object, /) -> Any:
    members = items_of(items)
    if not all(map(numbers.type_of, [wanted, *members])) or len(members) > MOST_ARMS:
        raise UnstagedError("it searches a list that is long, or is not of numbers")

    def from_(place: int) -> Any:
        if place == len(members):
            raise UnstagedError("it searches a list for what is not there")
        is_found = members[place] is wanted or flag_of(apply("eq", members[place], wanted))
        return chosen(is_found, lambda: place, lambda: from_(place + 1))

    return from_(0)


def bisect(is_right: bool, items: Any, x: object, /) -> Any:
    """A binary search, written out for the most steps that it can take."""
    count = length(items)

    def halved(low: Any, high: Any) -> Any:
        middle = (low + high) // 2
        item = access.get_item(items, middle)
        is_less = flag_of(apply("lt", x, item) if is_right else apply("lt", item, x))
        halves = (lambda: (low, middle), lambda: (middle + 1, high))
        return chosen(is_less, *(halves if is_right else halves[::-1]))

    bounds = (0, count)
    for _ in range(operator.index(count).bit_length()):
        low, high = bounds
        bounds = chosen(flag_of(low < high), lambda: halved(low, high), lambda: (low, high))  # noqa: B023
    return bounds[0]


def _update(entries: Any, other: Any = None, /, **more: object) -> None:
    for key, value in (more if other is None else spread(other) | more).items():
        access.set_item(entries, key, value)


def _call(bound: Any, /, *args: Any) -> Any:
    owner, recording, watcher = bound.__self__, current_recording(), current_watcher()
    assert recording is not None
    if bound.__name__ == "get" and args and type(args[0]) is Choice:
        return by_case(lambda key: _call(bound, key, *args[1:]), args[0])
    if bound.__name__ == "get" and 0 < len(args) < 3 and is_computed(args[0]) and owner:
        is_there, key = key_among(args[0], uses.consumed(owner))
        return chosen(is_there, lambda: access.get_item(owner, key), lambda: (*args, None)[1])
    if isinstance(owner, dict) and args:
        access.check_key(args[0])
    if bound.__name__ in _REARRANGING:
        if watcher is not None and id(owner) in watcher.outside:
            raise UnstagedError("it rearranges a container from outside the function")
        access.before_changing(owner)
    elif id(owner) in current_attempt().buffers:
        raise UnstagedError("it uses the whole of a list that it fills")
    return current_attempt().adopted([seen_in(recording, bound)(*args)])


def method_of(bound: Any) -> Callable[..., Any] | None:
    """What stands for a method of a container, if anything can."""
    name, owner = bound.__name__, bound.__self__
    if name in _READING | _REARRANGING:
        return functools.partial(_call, bound)
    for_lists = {"append": append, "extend": extend, "index": _index}
    own: dict[str, Any] = {"update": _update} if isinstance(owner, dict) else for_lists
    return functools.partial(own[name], owner) if name in own else None
