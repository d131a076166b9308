"""Arrays with a length that a replay may find to be different, as the steps of a solver have.

Most uses of an array take its shape, and so hold replays to that length. But its last item, an item
at a fixed place, and its extremes can be had without it.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Instruction, Value
from dispatchad.ir.instruction import is_active
from dispatchad.primitives import ufuncs
from dispatchad.primitives.indexing import take
from dispatchad.tracking.calls import ON_UNSIZED, call_overload
from dispatchad.tracking.conditions import NeedsNumberError, is_speculating, pin, succeeds
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import TrackedArray, TrackedNumber
from dispatchad.tracking.values import wrap

_ALL = slice(None)
_View = Callable[[Any], Any]


class _Rows:
    """The first `count` rows of `padded`. `last` may be a cheaper way to the last of them."""

    def __init__(self, count: Value, padded: Value, last: Value | None) -> None:
        self.count = count
        self._padded: Any = TrackedArray(Storage(padded), (), padded.shape)
        self._last: Any = None if last is None else TrackedArray(Storage(last), (), last.shape)
        self._views: list[tuple[TrackedArray, _View]] = []  # that have been made of `_last`
        self.is_pinned = False

    @property
    def source(self) -> Value:
        """The most tracked of its contents."""
        held = [x.storage.value for x in (self._padded, self._last) if x is not None]
        return next((x for x in held if is_active(x)), self.count)

    def has(self, place: int) -> bool:
        return succeeds(ufuncs.greater(self.count, max(place, -1 - place)))

    def _fits(self) -> None:
        succeeds(ufuncs.less_equal(self.count, self._padded.shape[0]))

    def _final_row(self) -> Any:
        self._fits()
        return self._padded[TrackedNumber(self.count - 1), ...]

    def last(self, view: _View) -> Any:
        if self._last is None:
            return view(self._final_row())
        found = view(self._last)
        self._views += [(found, view)] if type(found) is TrackedArray else []
        return found

    def padded(self) -> Any:
        """From now on all views are of this array, so that each sees what another writes."""
        self._fits()
        if self._last is not None and self._views:
            if is_speculating():
                raise NeedsNumberError
            self._final_row()[...] = self._last
            for old, view in self._views:
                _redirect(old, view(self._final_row()))
        self._last, self._views = None, []
        return self._padded

    def repeating(self) -> Any:
        """A copy in which the last row fills the rest."""
        self._fits()
        rows, places = self._padded.node, np.arange(self._padded.shape[0], dtype=INDEX)
        found = wrap(
            take(rows, ufuncs.minimum(places, self.count - 1), span=1, after=rows.ndim - 1)
        )
        if self._last is None or not self._views:
            return found
        is_last = wrap(ufuncs.greater_equal(places, self.count - 1))
        return np.where(is_last, self._last[..., None], found.T).T

    def whole(self) -> Any:
        if is_speculating() or (type(self.count) is Instruction and self.count.tape.speculates):
            raise NeedsNumberError
        count, self.is_pinned = int(pin(self.count)), True
        # SciPy's array of no events has one axis.
        return self.padded()[:count] if count else self.padded()[:0].reshape(0)


def _redirect(array: TrackedArray, other: TrackedArray) -> None:
    array.storage, array.steps, array.shape = other.storage, other.steps, other.shape
    array._read_from = None


class Unsized:
    """A view of some rows, which lie along its `axis`. `of_row` is the same view of one row."""

    def __init__(self, rows: _Rows, ndim: int, axis: int, of_all: _View, of_row: _View) -> None:
        self._rows, self.ndim, self.axis = rows, ndim, axis
        self._of_all, self._of_row = of_all, of_row
        parts: Any = [_Pending(self, name) for name in ("storage", "steps", "shape")]
        self.array = TrackedArray(*parts)

    def sized(self) -> Any:
        if type(self.array.shape) is not tuple:
            _redirect(self.array, self._of_all(self._rows.whole()))
        return self.array

    @property
    def source(self) -> Value:
        return self._rows.source

    def length(self) -> TrackedNumber:
        return TrackedNumber(self._rows.count)

    def repeating(self) -> Any:
        return self._of_all(self._rows.repeating())

    @property
    def is_open(self) -> bool:
        """Whether there is anything to gain by not taking its length."""
        return not self._rows.is_pinned

    def _view(self, ndim: int, axis: int, of_all: _View, of_row: _View) -> TrackedArray:
        whole, one = (lambda x: of_all(self._of_all(x))), (lambda x: of_row(self._of_row(x)))
        return Unsized(self._rows, ndim, axis, whole, one).array

    def attribute(self, name: str) -> Any:
        if name == "T" and self.is_open:
            return self._view(self.ndim, self.ndim - 1 - self.axis, np.transpose, np.transpose)
        if name == "size" and self.ndim == 1:
            return self.length()
        return getattr(self.array if name in ("max", "min", "ndim") else self.sized(), name)

    def item(self, key: Any) -> Any:
        parts = _parts(key, self.ndim) if self.is_open else None
        if parts is not None:
            own, others = parts[self.axis], parts[: self.axis] + parts[self.axis + 1 :]
            if type(own) is int and own >= -1 and self._rows.has(own):
                if own < 0:
                    return self._rows.last(lambda row: self._of_row(row)[others])
                return self._of_all(self._rows.padded())[parts]
            if own == _ALL:
                kept = [type(part) is slice for part in parts]
                views = (lambda x: x[parts]), (lambda row: row[(*others, ...)])
                return self._view(sum(kept), sum(kept[: self.axis]), *views)
        return self.sized()[key]


def _parts(key: Any, ndim: int) -> tuple[Any, ...] | None:
    """One for each axis, if all are plain integers or slices."""
    given = list(key) if type(key) is tuple else [key]
    given = [int(x) if type(x) is np.intp else x for x in given]
    given = [_ALL if x is ... and len(given) == ndim else x for x in given]
    bounds = [b for x in given if type(x) is slice for b in (x.start, x.stop, x.step)]
    is_plain = set(map(type, given)) <= {int, slice} and set(map(type, bounds)) <= {int, type(None)}
    return (*given, *[_ALL] * (ndim - len(given))) if is_plain and len(given) <= ndim else None


class _Pending:
    """Stands for the storage, steps or shape of an array. Any use takes the array's length."""

    __slots__ = ("_name", "unsized")
    _name: str
    unsized: Unsized

    def __init__(self, unsized: Unsized, name: str) -> None:
        object.__setattr__(self, "unsized", unsized)
        object.__setattr__(self, "_name", name)

    def _real(self) -> Any:
        return getattr(self.unsized.sized(), self._name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real(), name, value)

    def __len__(self) -> int:
        return self.unsized.ndim if self._name == "shape" else len(self._real())

    def __iter__(self) -> Iterator[Any]:
        yield from self._real()

    def __getitem__(self, key: Any) -> Any:
        return self._real()[key]

    def __eq__(self, other: object) -> bool:
        return bool(self._real() == other)

    def __hash__(self) -> int:
        return hash(self._real())

    def __add__(self, other: Any) -> Any:
        return self._real() + other

    def __radd__(self, other: Any) -> Any:
        return other + self._real()


def unsized(count: Value, padded: Value, last: Value | None = None) -> TrackedArray:
    """The first `count` rows of `padded`, which has room for those of this run."""
    return Unsized(_Rows(count, padded, last), len(padded.shape), 0, _same, _same).array


def _same(x: Any) -> Any:
    return x


def unsized_of(x: object) -> Unsized | None:
    return x.shape.unsized if type(x) is TrackedArray and type(x.shape) is not tuple else None  # type: ignore[attr-defined]


def transposed(x: TrackedArray) -> Any:
    found = unsized_of(x)
    return x.T if found is None else found.attribute("T")  # type: ignore[attr-defined]


def _on_repeating(
    function: Any, places: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Any]:
    """For a function that gives the same if the last items of those arguments are repeated."""
    found = [unsized_of(args[i]) if i < len(args) else None for i in places]
    if None in found or len(args) != places[-1] + 1 or not kwargs.keys() <= {"axis"}:
        return []
    arrays: list[Any] = found
    axis = kwargs.get("axis", -1 if len(places) > 1 else None)
    is_along = axis is None or (type(axis) is int and axis % arrays[0].ndim == arrays[0].axis)
    is_paired = all(x._rows.count is arrays[0]._rows.count and x.ndim == 1 for x in arrays[1:])
    if not (is_along and is_paired and arrays[0].is_open and arrays[0]._rows.has(0)):
        return []
    given = [*args[: places[0]], *[x.repeating() for x in arrays]]
    return [call_overload(function, given, kwargs)]


for _function, _places in [
    *[(extreme, [0]) for extreme in (np.max, np.min, np.amax, np.amin, np.ptp)],
    (np.trapezoid, [0, 1]),
    (np.interp, [1, 2]),
]:
    ON_UNSIZED[id(_function)] = functools.partial(_on_repeating, _function, _places)
