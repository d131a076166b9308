"""What a staged loop can run over: anything with a known length whose items can be indexed."""

import collections
import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.overloads.python.builtins import len_
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import has_python_method, iterable
from dispatchad.staging.access import DICTS, get_item
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, chosen, flag_of
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.loops import Repetition, repeat
from dispatchad.tracking import Tracked, TrackedArray
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.intervals import interval_of
from dispatchad.watching import current_watcher, uses

ARRANGERS = (zip, enumerate, reversed, map, range)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_LONGEST_BOUNDED = 1 << 20


class Deferred(NamedTuple):
    """A call of `zip` or the like that has not been made. Inside an attempt, it never is."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def deferred(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is range and not any(isinstance(x, Tracked) for x in args):
        return range(*args, **kwargs)
    return Deferred(function, args, kwargs)


def realised(x: Any) -> Any:
    """What the code as written would have had."""
    if type(x) is not Deferred:
        return x
    return see(x.function)(*map(realised, x.args), **x.kwargs)


def _is_series(x: object) -> bool:
    return type(x).__name__ == "Series" and type(x).__module__.startswith("pandas")


def length_of(x: Any) -> int | None:
    """How many items it has, if staging can index them. None of the user's code runs."""
    kind = type(x)
    if kind is range:
        return max(0, -((x.start - x.stop) // x.step))
    if kind is np.ndarray or kind is TrackedArray:
        return x.shape[0] if x.shape else None
    if kind in (list, tuple, collections.deque) or _is_series(x):
        return len(x)
    if kind is not Deferred:
        return None
    if x.function is range:
        bounds = [one.peek() if isinstance(one, Tracked) else one for one in x.args]
        is_valid = 0 < len(bounds) < 3 and all(isinstance(one, int | np.integer) for one in bounds)
        return length_of(range(*bounds)) if is_valid else None
    sequences = {enumerate: x.args[:1], map: x.args[1:]}.get(x.function, x.args)
    lengths = [n for n in map(length_of, sequences) if n is not None]
    return min(lengths) if lengths and len(lengths) == len(sequences) else None


class Indexed(NamedTuple):
    count: Any  # an int, or a tracked one
    item: Callable[[Any], Any]
    check: Callable[[], None] = lambda: None  # raises if the sequence has changed its length


def indexed(x: Any) -> Indexed:
    kind = type(x)
    if kind is Deferred:
        return _ARRANGED[x.function](*x.args, **x.kwargs)
    if kind is range:
        return _counted(x.start, x.step, length_of(x))
    if kind is np.ndarray or kind is TrackedArray:
        return Indexed(length(x), functools.partial(get_item, x))
    if has_python_method(x, "__iter__") and not _is_series(x):
        raise UnstagedError(f"it loops over a {kind.__name__}")
    if isinstance(x, list | tuple | collections.deque):
        return _members(iterable(x))
    if kind in (*DICTS, *_VIEWS, types.MappingProxyType):
        return _entries(x)
    if kind in (str, frozenset) or _is_series(x):
        return _members(tuple(uses.consumed(x)))
    raise UnstagedError(f"it loops over a {kind.__name__}")


def length(x: Any) -> Any:
    """`len(x)`."""
    attempt, watcher = current_attempt(), current_watcher()
    if id(x) in attempt.buffers:
        if watcher is not None:
            uses.read_length(watcher, x)
        return attempt.buffers[id(x)].length()
    return len_(x)


def _unchanged(x: Any) -> Callable[[], None]:
    count = length(x)

    def check() -> None:
        if type(length(x)) is not int or length(x) != count:
            raise UnstagedError("it changes the length of what it loops over")

    return check


def _members(x: Any) -> Indexed:
    return Indexed(length(x), functools.partial(get_item, x), _unchanged(x))


def _entries(x: Any) -> Indexed:
    """A dict or a view of one. The values may change as the loop runs."""
    keys = list(iterable(getattr(x, "mapping", x) if type(x) in _VIEWS else x))

    def item(index: Any) -> Any:
        if type(index) is not int or list(getattr(x, "mapping", x)) != keys:
            raise UnstagedError("it loops over a long dict, or one whose keys change")
        return list(x)[index]

    return Indexed(len(keys), item, _unchanged(x))


def _counted(start: Any, step: int, count: Any) -> Indexed:
    def item(index: Any) -> Any:
        scaled = index if step == 1 else index * step
        return scaled if type(start) is int and not start else start + scaled

    return Indexed(count, item)


def _range(*bounds: Any) -> Indexed:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not all(isinstance(x, int | np.integer) for x in bounds) or isinstance(step, Tracked):
        raise UnstagedError("it loops over a range whose step changes")
    start, stop, step = as_number(start), as_number(stop), int(step)
    distance = stop - start if step > 0 else start - stop
    return _counted(start, step, distance if abs(step) == 1 else -(-distance // abs(step)))


def _zip(*sequences: Any, strict: bool = False) -> Indexed:
    parts = list(map(indexed, sequences))
    counts = [part.count for part in parts]
    if len(parts) > 1 and (set(map(type, counts)) != {int} or (strict and len(set(counts)) > 1)):
        raise UnstagedError("it zips sequences whose lengths may differ")

    def check() -> None:
        for part in parts:
            part.check()

    count = counts[0] if len(parts) == 1 else min(counts, default=0)
    return Indexed(count, lambda index: tuple([part.item(index) for part in parts]), check)


def _enumerate(sequence: Any, start: Any = 0) -> Indexed:
    if not isinstance(start, int):
        raise TypeError
    inner, numbers = indexed(sequence), _counted(start, 1, None)
    return inner._replace(item=lambda index: (numbers.item(index), inner.item(index)))


def _reversed(sequence: Any, /) -> Indexed:
    if type(sequence) is Deferred and sequence.function is not range:
        raise TypeError
    inner = indexed(sequence)
    return inner._replace(item=lambda index: inner.item(inner.count - 1 - index))


def _map(function: Any, first: Any, /, *others: Any) -> Indexed:
    inner = _zip(first, *others)
    return inner._replace(item=lambda index: see(function)(*inner.item(index)))


_ARRANGED: dict[Any, Callable[..., Indexed]] = {
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    map: _map,
    range: _range,
}


def loop_over(
    sequence: Indexed, visit: Callable[[Any], None], stays: Callable[[], Flag], **details: Any
) -> None:
    """Stage `visit` for each item, while `stays()` holds. `details` go to the `Repetition`."""
    count = sequence.count

    def iteration(index: Any) -> None:
        visit(sequence.item(index))
        sequence.check()

    def proceeds(index: Any) -> Flag:
        if type(count) is int:
            return stays()
        return flag_of(chosen(stays(), lambda: index < count, lambda: False))

    highest = count if type(count) is int else interval_of(count.node).high
    limit = highest if type(count) is int or highest <= _LONGEST_BOUNDED else None
    repeat(Repetition(iteration, proceeds, limit, **details))


def items_of(x: Any) -> list[Any]:
    """All of them, for unpacking."""
    sequence = indexed(x)
    if type(sequence.count) is not int:
        raise UnstagedError("it unpacks a sequence whose length changes")
    for _ in range(sequence.count // 8):
        current_attempt().spend()
    return [sequence.item(index) for index in range(sequence.count)]
