"""Lists that a staged loop appends to or indexes, as an array for each leaf of their items."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Instruction, Recording, Value, current_recording
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import indexing
from dispatchad.primitives.layout import zeros
from dispatchad.staging import forms
from dispatchad.staging.attempt import Attempt, current_attempt
from dispatchad.staging.branches import chosen, flag_of, guard, note_choice
from dispatchad.staging.choices import Choice
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.forms import Fixed, Form
from dispatchad.staging.places import Variable
from dispatchad.staging.scope import Scope
from dispatchad.tracking import TrackedArray, operand, strong_operand
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.intervals import interval_of
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.subscripts import get_item, in_range, set_item
from dispatchad.tracking.values import Listed, last_stretch
from dispatchad.watching.uses import consumed

_LARGEST_BUFFER = 1 << 25  # elements, of which a run holds several copies
_DEEPEST = 3  # records within records
_PLAIN = (float, int, bool, np.float64, np.int64)


def _fields_of(items: Sequence[Any]) -> dict[Any, Sequence[object]] | None:
    """For plain records that are all alike, the column of each field. That is far quicker."""
    kind, buffers = type(items[0]), current_attempt().buffers
    is_record = kind in (tuple, list, dict) or (
        issubclass(kind, tuple) and hasattr(kind, "_fields")
    )
    if not is_record or any(type(x) is not kind or id(x) in buffers for x in items):
        return None
    keys = list(forms.members_of(items[0]) or ())
    if any(list(x) != keys if kind is dict else len(x) != len(keys) for x in items):
        return None
    rows = map(dict.values, items) if kind is dict else items
    return dict(zip(keys, zip(*rows, strict=True), strict=True))


def _shared_form(items: Sequence[Any], depth: int = _DEEPEST) -> Form:
    if depth and (fields := _fields_of(items)) is not None:
        inside = {key: _shared_form(column, depth - 1) for key, column in fields.items()}
        return forms.Container(type(items[0]), inside)
    kinds = set(map(type, items))
    if len(kinds) == 1 and kinds <= set(_PLAIN):
        items = [min(items), max(items)] if kinds == {int} else items[:1]
    form = forms.loosened(Fixed(items[0]))
    for item in items[1:]:
        if (form := forms.joined(form, Fixed(item))) is forms.CONFLICT:
            break
    return form


def common_form(items: Sequence[object]) -> Form:
    if not forms.is_concrete(form := _shared_form(items)):
        raise UnstagedError("the items of a list are not all numbers or arrays of one kind")
    return form


def are_numeric(items: Sequence[object]) -> bool:
    return not any(isinstance(part, forms.Symbol) for part in common_form(items).parts())


def columns_of(form: Form, items: Sequence[object]) -> list[Value]:
    """For each leaf of the form, an array with a row for each item."""
    kinds = form.types()
    if isinstance(form, forms.Container) and (fields := _fields_of(items)) is not None:
        return [x for key, one in form.children.items() for x in columns_of(one, fields[key])]
    if len(kinds) == 1 and set(map(type, items)) <= set(_PLAIN):  # so ints and floats do not mix
        return [np.array(items, kinds[0][1])]
    return [_stacked(column) for column in zip(*map(form.leaves, items), strict=True)]


def _stacked(rows: Sequence[Value]) -> Value:
    start, stretch = last_stretch(rows)
    if stretch is not None and not start:
        return stretch
    return indexing.stack(rows, -1 - len(rows[0].shape))


def computed_item(items: Sequence[Any], index: Any) -> Any:
    """`items[index]` for a list or tuple that does not change, and an index that does."""
    attempt = current_attempt()
    if not items or index.dtype.kind not in "iu":
        raise UnstagedError("it indexes a list with what is not a valid index")
    form = _shared_form(consumed(items))
    note_choice(index.node)
    position: Any = in_range(operand(index), len(items))
    if not forms.is_concrete(form):
        return Choice(position, tuple(items))
    # The table is made outside every loop that it does not depend on.
    made_in = {getattr(getattr(x, "node", None), "tape", None) for x in items}
    is_outside = made_in.isdisjoint(attempt.scopes[1:]) and isinstance(form, forms.Number)
    with (
        attempt.scopes[0].entered()
        if is_outside and _is_direct(attempt)
        else contextlib.nullcontext()
    ):
        columns = columns_of(form, items)
    item = form.built(indexing.take(x, position, span=1, after=x.ndim - 1) for x in columns)
    if copies := form.holders(item):
        originals = [holder for one in items for holder in form.holders(one)]
        for holder in copies:
            attempt.tie(holder, originals)
    return item


def _is_direct(attempt: Attempt) -> bool:
    """Whether no derivative is being taken within the attempt, on a recording of its own."""
    recording = current_recording()
    assert recording is not None
    return all(type(one) is Scope for one in recording.chain()[: len(attempt.scopes)])


def rows_of(whole: Value, positions: range, tape: Recording) -> list[Value]:
    """The rows of an array, noted so that making an array of them again costs nothing."""
    if type(whole) is not Instruction or not positions:
        return list(concrete(whole)[positions.start : positions.stop]) if positions else []
    params = {"span": 1, "after": whole.ndim - 1}
    indices = np.arange(positions.start, positions.stop, dtype=INDEX)
    rows: list[Any]
    if tape.speculates:
        rows = [indexing.take(whole, index, **params) for index in indices]
    else:
        rows = _recorded_rows(tape, whole, indices, params)
    rows[0].tape.states.of(Listed).update(zip(rows, ((whole, k) for k in positions), strict=True))
    return list(rows)


def _recorded_rows(
    tape: Recording, whole: Instruction, indices: Any, params: dict[str, int]
) -> list[Instruction]:
    """As `take` would record them, but at a tenth of the cost."""
    take, shape, dtype, active = indexing.take, whole.shape[1:], whole.dtype, whole.active
    rows = [
        Instruction(tape, take, (whole, index), params, value, shape, dtype, active)
        for index, value in zip(indices, whole.value[indices], strict=True)
    ]
    tape.extend(rows)
    return rows


@dataclasses.dataclass
class Usage:
    """What a loop has been seen to do to a list."""

    items: list[Any]
    form: Form
    appends: int = 0  # in one iteration, at most
    is_regular: bool = True  # whether it is always that many
    is_read: bool = False
    is_assigned: bool = False


class ListUsedError(BaseException):
    """The body of `loop` must be staged again, as it does more to a list than was known."""

    def __init__(self, loop: Scope, items: list[Any], usage: Usage | None) -> None:
        self.loop, self.items, self.usage = loop, items, usage


def outermost_loop_within(items: object) -> Scope | None:
    """Of the loops that are being staged, the outermost that began after the list was made."""
    found = None
    for scope in reversed(current_attempt().scopes):
        if scope.owns(items):
            break
        found = scope if scope.is_loop else found
    return found


class ListBuffer:
    """Stands for a list while a loop is staged. The list itself keeps its old items meanwhile."""

    loop: Scope
    home: Scope | None = None  # the scope in which it stands for the list after the loop too

    def __init__(self, usage: Usage, iterations: int) -> None:
        self.usage, self.old = usage, len(usage.items)
        self.skipped = 0 if usage.is_read else self.old  # the old items that it does not hold
        self.base: Any = self.old  # the length at the start of the iteration, if that is regular
        self.added: Variable = current_attempt().variable(0)
        room = usage.appends * iterations
        columns: list[Value] = [zeros((room, *shape), dtype) for shape, dtype in usage.form.types()]
        if sum(math.prod(x.shape) for x in columns) > _LARGEST_BUFFER:
            raise UnstagedError("it fills a list that would be too large")
        if self.old > self.skipped:
            pairs = zip(columns_of(usage.form, consumed(usage.items)), columns, strict=True)
            columns = [indexing.concatenate(pair, -pair[0].ndim) for pair in pairs]
        self.arrays = [TrackedArray(Storage(x), (), x.shape) for x in columns]

    def length(self) -> Any:
        added = self.added.get()
        return self.base if type(added) is int and not added else self.base + added

    def _needs(self, item: object = None, **more: bool) -> None:
        """Start again unless it has been made for this use."""
        usage = dataclasses.replace(self.usage, **more)  # type: ignore[arg-type]
        if usage.is_read and not self.usage.is_read and usage.items:
            usage.form = forms.joined(usage.form, common_form(usage.items))
        if item is not None:
            usage.form = forms.joined(usage.form, forms.loosened(Fixed(item)))
        if not forms.is_concrete(usage.form):
            raise UnstagedError("the items of a list are not all numbers or arrays of one kind")
        if (usage.form, usage.is_read, usage.is_assigned) != (
            self.usage.form,
            self.usage.is_read,
            self.usage.is_assigned,
        ):
            self.restart(usage)

    def stay_open(self, scope: Scope) -> None:
        if not (scope.owns(self.usage.items) or scope is scope.attempt.root):
            raise UnstagedError("it fills a list whose length depends on a test")
        self._needs(is_read=True)
        self.home = scope

    def restart(self, usage: Usage | None) -> None:
        if self.loop.closed:
            raise UnstagedError("it uses a list whose length is not yet known")
        raise ListUsedError(self.loop, self.usage.items, usage)

    def _store(self, position: Any, item: object) -> None:
        attempt, form = current_attempt(), self.usage.form
        for array, leaf in zip(self.arrays, form.leaves(item), strict=True):
            stored = (
                TrackedArray(Storage(leaf), (), leaf.shape) if type(leaf) is Instruction else leaf
            )
            set_item(array, position, stored)
        for holder in form.holders(item):
            attempt.scope.appended.append(attempt.identities(holder))
            attempt.scope.frozen |= attempt.identities(holder)

    def append(self, item: object) -> None:
        if item is None or self.loop.closed:
            raise UnstagedError("it appends None, or to a list whose length is not yet known")
        self._needs(item)
        if not self.usage.appends:
            self.restart(dataclasses.replace(self.usage, appends=1))
        attempt = current_attempt()
        self._store(self.length() - self.skipped if self.skipped else self.length(), item)
        attempt.store(self.added, self.added.get() + 1)
        attempt.scope.appends[id(self.usage.items)] += 1

    def _position(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer) or isinstance(index, bool):
            raise UnstagedError("it indexes a list with what is not a valid index")
        length = self.length()
        index = as_number(index)
        is_from_end = interval_of(operand(index)).low < 0 and flag_of(index < 0)
        position = chosen(is_from_end, lambda: length + index, lambda: index)
        for flag in map(flag_of, (position >= 0, position < length)):
            if flag is False:
                raise IndexError
            if type(flag) is Instruction:
                guard(flag)
        return position

    def get(self, index: Any) -> Any:
        self._needs(is_read=True)
        if type(index) is slice:
            if (
                type(index.start) is not int
                or index.start >= 0
                or (index.stop, index.step) != (None, None)
            ):
                raise UnstagedError("it takes a slice of a list that it fills")
            return current_attempt().made([self.get(k) for k in range(index.start, 0)])
        position, form = self._position(index), self.usage.form
        item = form.built(strong_operand(get_item(array, position)) for array in self.arrays)
        for holder in form.holders(item):
            current_attempt().tie(holder, [self])
        return item

    def set(self, index: Any, item: object) -> None:
        self._needs(item, is_read=True, is_assigned=True)
        if item is None or self.usage.form.holders(item) or self.loop.closed:
            raise UnstagedError("it assigns arrays or containers to a list by a computed index")
        self._store(self._position(index), item)

    def new_items(self, length: int, tape: Recording) -> tuple[int, list[Any]]:
        """What the list holds in the end, from the first position that may have changed."""
        first = 0 if self.usage.is_assigned else self.old
        positions = range(first - self.skipped, length - self.skipped)
        columns = [rows_of(array.storage.value, positions, tape) for array in self.arrays]
        rows = zip(*columns, strict=True) if columns else [()] * len(positions)
        return first, [self.usage.form.built(iter(row)) for row in rows]


def buffer_for(items: list[Any], item: object, is_append: bool) -> ListBuffer | None:
    """The buffer through which a store into a list goes, or None if it is stored into itself."""
    attempt = current_attempt()
    if id(items) in attempt.buffers:
        return attempt.buffers[id(items)]
    loop = None if id(items) in attempt.whole_lists else outermost_loop_within(items)
    if loop is None:
        return None
    form = common_form([item])
    raise ListUsedError(loop, items, Usage(items, form, appends=int(is_append)))
