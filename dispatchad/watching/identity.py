"""`is` and `id`, on what stands in for the parts of `args`."""

from dispatchad.tracking.assumptions import Assumption, Inputs
from dispatchad.tracking.conditions import use_once
from dispatchad.watching.reads import Origin
from dispatchad.watching.watcher import Watcher


class SameIdentity(Assumption):
    """A number or array in `args` is, or is not, another one or some captured object."""

    def __init__(self, place: int, other_place: int | None, other: object, is_same: bool) -> None:
        self._place, self._other_place, self._is_same = place, other_place, is_same
        self._other = other if other_place is None else None

    def holds(self, point: Inputs, free: Inputs) -> bool:
        other = self._other if self._other_place is None else free[self._other_place]
        return (free[self._place] is other) == self._is_same

    def explain(self) -> str:
        return "the function asks whether an argument is a certain object, and the answer changed"


def _original(watcher: Watcher, x: object) -> tuple[object, int | None]:
    """What the caller gave, and its place among the free parts of `args` if it is one."""
    return watcher.originals.get(id(x), (x, x, None))[1:]


def is_same(watcher: Watcher, a: object, b: object) -> bool:
    """`a is b`, as it would be on the caller's own objects."""
    (first, place), (second, other_place) = _original(watcher, a), _original(watcher, b)
    if type(first) is not type(second) or (a is b and id(a) in watcher.originals):
        return a is b
    if place is None and other_place is not None:
        return is_same(watcher, b, a)
    if place is not None:
        found = SameIdentity(place, other_place, second, first is second)
        watcher.identities[place, id(second) if other_place is None else -other_place] = found
    else:
        read_identity(watcher, a)
        read_identity(watcher, b)
    return first is second


def read_identity(watcher: Watcher, x: object) -> None:
    """Which object `x` is has come to matter, and not only what it holds."""
    entry = watcher.outside.get(id(x))
    if entry is not None and entry.origin is Origin.COPY:
        use_once()  # a signature does not say which container it came from
    elif entry is not None and entry.origin is Origin.ARGUMENT:
        watcher.needs_same_objects = True


def identity_of(watcher: Watcher, x: object) -> int:
    """`id(x)`, as it would be on the caller's own object."""
    original, place = _original(watcher, x)
    if place is None:
        read_identity(watcher, x)
    else:
        watcher.identities[place, id(original)] = SameIdentity(place, None, original, True)
    return id(original)
