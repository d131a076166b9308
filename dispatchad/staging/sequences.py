"""What a staged loop can run over: sequences whose items can be indexed, and generators."""

import collections
import functools
import itertools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX
from dispatchad.overloads.python.builtins import len_
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import has_python_method, iterable
from dispatchad.staging import streams
from dispatchad.staging.access import DICTS, get_item
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, chosen, flag_of
from dispatchad.staging.cases import MOST_ARMS, by_case, is_computed
from dispatchad.staging.choices import Choice, refuse
from dispatchad.staging.deferral import Deferred, deferred, is_generator_function, length_of
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.lists import are_numeric
from dispatchad.staging.loops import Repetition, repeat
from dispatchad.staging.purity import in_library
from dispatchad.staging.streams import Consumer, Indexed, Stream, only_indexed
from dispatchad.staging.tables import gives_rows, is_series
from dispatchad.tracking import Tracked, TrackedArray
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.intervals import interval_of
from dispatchad.tracking.unsized import unsized_of
from dispatchad.watching import current_watcher, uses

_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_LONGEST_BOUNDED = 1 << 20


class Arranged:
    """What `zip` or the like gives in staged code. Unless it is a range, it serves one loop."""

    __slots__ = ("_is_fresh", "_sequence", "is_range")

    def __init__(self, sequence: Indexed | Stream, is_range: bool = False) -> None:
        self._sequence, self.is_range = sequence, is_range
        self._is_fresh = current_attempt().variable(True)

    def taken(self) -> Indexed | Stream:
        if self._is_fresh.get() is not True:
            raise UnstagedError("it uses an iterator twice")
        if not self.is_range:
            current_attempt().store(self._is_fresh, False)
        if isinstance(self._sequence, Indexed):
            self._sequence.check()
        return self._sequence

    __bool__ = __hash__ = __eq__ = __repr__ = refuse


def arranged(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = deferred(function, *args, **kwargs)
    return Arranged(iterated(call), function is range) if type(call) is Deferred else call


def indexed(x: Any) -> Indexed:
    return only_indexed(iterated(x))


def iterated(x: Any) -> Indexed | Stream:
    kind = type(x)
    if kind is Arranged:
        return x.taken()  # type: ignore[no-any-return]
    if kind is Deferred and is_generator_function(x.function):
        return iterated(see(x.function)(*x.args, **x.kwargs))
    if kind is Deferred:
        is_rows = gives_rows(x.function)
        make = functools.partial(_rows, x.function) if is_rows else _ARRANGED[x.function]
        return make(*x.args, **x.kwargs)
    if kind is range:
        return _counted(x.start, x.step, length_of(x))
    if kind is Choice and all(type(one) in (list, tuple, np.ndarray) for one in x.options):
        return Indexed(length(x), functools.partial(get_item, x), _unchanged(*x.options))
    if kind is np.ndarray or kind is TrackedArray:
        return Indexed(length(x), functools.partial(get_item, x))
    if has_python_method(x, "__iter__") and not is_series(x):
        raise UnstagedError(f"it loops over a {kind.__name__}")
    if isinstance(x, list | tuple | collections.deque):
        return _members(iterable(x))
    if kind in (*DICTS, *_VIEWS, types.MappingProxyType):
        return _entries(x)
    if kind in (str, frozenset) or is_series(x):
        return _members(tuple(uses.consumed(x)))
    raise UnstagedError(f"it loops over a {kind.__name__}")


def length(x: Any) -> Any:
    """`len(x)`."""
    attempt, watcher = current_attempt(), current_watcher()
    if type(x) is Choice:
        return by_case(length, x)
    if id(x) in attempt.buffers:
        if watcher is not None:
            uses.read_length(watcher, x)
        return attempt.buffers[id(x)].length()
    unsized = unsized_of(x)
    return unsized.length() if unsized is not None and not unsized.axis else len_(x)


def _unchanged(*sequences: Any) -> Callable[[], None]:
    buffers = current_attempt().buffers
    # Nothing can be added to a list once its length has come to depend on a test.
    open_ = [x for x in sequences if id(x) not in buffers or not buffers[id(x)].loop.closed]
    counts = list(map(length, open_))

    def check() -> None:
        now = list(map(length, open_))
        if not set(map(type, now)) <= {int} or now != counts:
            raise UnstagedError("it changes the length of what it loops over")

    return check


def _members(x: Any) -> Indexed:
    def item(index: Any) -> Any:
        is_few = 0 < len(x) <= MOST_ARMS and id(x) not in current_attempt().buffers
        if is_few and is_computed(index) and not are_numeric(x):  # written out, more is known
            raise UnstagedError("it loops over a few names")
        return get_item(x, index)

    return Indexed(length(x), item, _unchanged(x))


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


def _shorter(strict: bool, a: Any, b: Any) -> Any:
    return chosen(flag_of(a != b if strict else b < a), _uneven if strict else lambda: b, lambda: a)


def _uneven() -> None:
    raise UnstagedError("it zips sequences whose lengths differ")


def _zip(*sequences: Any, strict: bool = False) -> Indexed | Stream:
    return _side_by_side(list(map(iterated, sequences)), strict)


def _side_by_side(parts: Sequence[Indexed | Stream], strict: bool = False) -> Indexed | Stream:
    for k, part in enumerate(parts):
        if isinstance(part, Stream) and not strict:
            return streams.zipped(_in_step(parts[:k]), part, _in_step(parts[k + 1 :]))
    return _in_step(parts, strict) if parts else Indexed(0, tuple)


def _in_step(sequences: Sequence[Indexed | Stream], strict: bool = False) -> Indexed:
    parts = list(map(only_indexed, sequences))
    counts = [part.count for part in parts if part.count is not None]
    count = functools.reduce(functools.partial(_shorter, strict), counts) if counts else None

    def check() -> None:
        for part in parts:
            part.check()

    return Indexed(count, lambda index: tuple([part.item(index) for part in parts]), check)


def _enumerate(sequence: Any, start: Any = 0) -> Indexed | Stream:
    if not isinstance(start, int):
        raise TypeError
    return _side_by_side([_counted(start, 1, None), iterated(sequence)])


def _first_items(sequence: Any, count: Any, /) -> Indexed | Stream:
    if type(count) is not int or count < 0:
        raise UnstagedError("it takes a slice of an iterator that is not its first few items")
    return _each(_zip(range(count), sequence), lambda pair: pair[1])


def _each(sequence: Indexed | Stream, function: Callable[[Any], Any]) -> Indexed | Stream:
    if isinstance(sequence, Stream):
        return streams.mapped(sequence, function)
    return sequence._replace(item=lambda index: function(sequence.item(index)))


def _reversed(sequence: Any, /) -> Indexed:
    is_iterator = type(sequence) is Arranged and not sequence.is_range
    if is_iterator or (type(sequence) is Deferred and sequence.function is not range):
        raise TypeError
    inner = indexed(sequence)
    return inner._replace(item=lambda index: inner.item(inner.count - 1 - index))


def _map(function: Any, first: Any, /, *others: Any) -> Indexed | Stream:
    return _each(_zip(first, *others), lambda items: see(function)(*items))


def _pairwise(sequence: Any, /) -> Indexed:
    inner, content = indexed(sequence), _content_of(sequence)

    def check() -> None:
        inner.check()
        if list(map(id, _content_of(sequence))) != list(map(id, content)):
            raise UnstagedError("it changes what it loops over in pairs")

    pairs = chosen(flag_of(inner.count > 0), lambda: inner.count - 1, lambda: 0)
    return Indexed(pairs, lambda index: (inner.item(index), inner.item(index + 1)), check)


def _content_of(x: Any) -> list[object]:
    """Objects that stay the same while the items of a sequence do."""
    if type(x) is TrackedArray:
        return [x.storage.base.value]
    if type(x) in (list, collections.deque) and id(x) not in current_attempt().buffers:
        return list(x)
    return [] if type(x) in (range, tuple, np.ndarray) or is_series(x) else refuse()


def _product(*sequences: Any, repeat: int = 1) -> Indexed:
    parts = list(map(_listed, sequences)) * repeat
    strides = [math.prod(part.count for part in parts[k + 1 :]) for k in range(len(parts))]

    def item(index: Any) -> Any:
        pairs = zip(parts, strides, strict=True)
        return tuple([part.item(index // stride % part.count) for part, stride in pairs])

    return Indexed(math.prod(part.count for part in parts), item)


def _combinations(sequence: Any, r: int) -> Indexed:
    inner = _listed(sequence)
    if math.comb(inner.count, r) > _LONGEST_BOUNDED:
        raise UnstagedError("it loops over too many combinations")
    positions = np.array(list(itertools.combinations(range(inner.count), r)), INDEX)

    def item(index: Any) -> Any:
        return tuple([inner.item(as_number(get_item(positions, (index, k)))) for k in range(r)])

    return Indexed(len(positions), item)


def _listed(x: Any) -> Indexed:
    """The items as they are now. `itertools` holds on to them, whatever the loop then stores."""
    if type(x) is not range and (type(x) is not np.ndarray or x.dtype.hasobject):
        return _members(tuple(items_of(x)))
    return indexed(x)


def _rows(method: Any, /, *args: Any, **kwargs: Any) -> Indexed:
    with in_library():
        return _members(list(see(method)(*args, **kwargs)))


_ARRANGED: dict[Any, Callable[..., Indexed | Stream]] = {
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    map: _map,
    range: _range,
    itertools.islice: _first_items,
    itertools.pairwise: _pairwise,
    itertools.product: _product,
    itertools.combinations: _combinations,
}


def loop_over(
    sequence: Indexed | Stream,
    visit: Callable[[Any], None],
    stays: Callable[[], Flag],
    **details: Any,
) -> None:
    """Stage `visit` for each item, while `stays()` holds. `details` go to the `Repetition`."""
    if isinstance(sequence, Stream):
        consumer = Consumer(visit, stays, (), details.get("is_outermost", False))
        return streams.drain(sequence, consumer, details.get("dead", ()))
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
    return repeat(Repetition(iteration, proceeds, limit, **details))


def items_of(x: Any) -> list[Any]:
    """All of them, for unpacking."""
    sequence = indexed(x)
    if type(sequence.count) is not int:
        raise UnstagedError("it unpacks a sequence whose length changes")
    for _ in range(sequence.count // 8):
        current_attempt().spend()
    return [sequence.item(index) for index in range(sequence.count)]
