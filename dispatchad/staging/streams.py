"""Iterables whose items come one by one from a generator, and `zip` and the like over them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, branch, chosen, flag_of, nothing, read
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.operators import apply, as_bool
from dispatchad.staging.places import Place, Variable
from dispatchad.watching.reads import ABSENT


class Indexed(NamedTuple):
    count: Any  # an int, or a tracked one
    item: Callable[[Any], Any]
    check: Callable[[], None] = lambda: None  # raises if the sequence has changed its length


class Consumer(NamedTuple):
    visit: Callable[[Any], None]
    stays: Callable[[], Flag] = lambda: True
    carried: Sequence[Variable] = ()
    is_outermost: bool = False


class Stream(NamedTuple):
    feed: Callable[[Consumer], None]


def drain(stream: Stream, consumer: Consumer, dead: Iterable[Place]) -> None:
    """The `dead` places are cleared between items, so that the generator's loops carry none."""

    def clear() -> None:
        for place in dead:
            current_attempt().store(place, ABSENT)

    def visit(item: Any) -> None:
        consumer.visit(item)
        clear()

    clear()
    stream.feed(consumer._replace(visit=visit))


def mapped(stream: Stream, function: Callable[[Any], Any]) -> Stream:
    def feed(consumer: Consumer) -> None:
        stream.feed(consumer._replace(visit=lambda item: consumer.visit(function(item))))

    return Stream(feed)


def zipped(before: Indexed, stream: Stream, after: Indexed) -> Stream:
    """As `zip`, which takes from left to right. The items of the other two are tuples.

    A count of None stands for a sequence with no end.
    """
    return Stream(lambda consumer: _Zip(before, after, consumer).run(stream))


class _Zip:
    def __init__(self, before: Indexed, after: Indexed, consumer: Consumer) -> None:
        self._before, self._after, self._consumer = before, after, consumer
        self._attempt = attempt = current_attempt()
        self._index, self._ahead = attempt.variable(0), attempt.variable()
        self._goes_on = attempt.variable(True)

    def run(self, stream: Stream) -> None:
        self._look_ahead()
        inner = Consumer(self._visit, self._stays, (), self._consumer.is_outermost)
        branch(self._stays(), lambda: stream.feed(inner), nothing)

    def _stays(self) -> Flag:
        goes_on = self._goes_on.get()
        return flag_of(chosen(self._consumer.stays(), lambda: goes_on, lambda: False))

    def _take(self, part: Indexed, use: Callable[[Any], None]) -> None:
        part.check()
        index = read(self._index)
        has_item = part.count is None or flag_of(apply("lt", index, part.count))
        self._attempt.store(self._goes_on, as_bool(has_item))
        branch(has_item, lambda: use(part.item(index)), nothing)

    def _look_ahead(self) -> None:
        self._take(self._before, lambda items: self._attempt.store(self._ahead, items))

    def _visit(self, item: Any) -> None:
        def use(rest: tuple[Any, ...]) -> None:
            self._consumer.visit((*read(self._ahead), item, *rest))
            self._attempt.store(self._index, apply("add", read(self._index), 1))
            branch(self._consumer.stays(), self._look_ahead, nothing)

        self._take(self._after, use)


def only_indexed(sequence: Indexed | Stream) -> Indexed:
    if isinstance(sequence, Stream):
        raise UnstagedError("it needs the length of a generator")
    return sequence
