"""Making an attempt's outcome real: running what it staged, and giving that to the recording."""

import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.ir import INDEX, Instruction, Value, require, result
from dispatchad.ir.instruction import concrete
from dispatchad.ir.loop import STEPS, Loop
from dispatchad.ir.recording import most_instructions
from dispatchad.ir.walks import compute
from dispatchad.primitives.arithmetic import cast
from dispatchad.staging import numbers
from dispatchad.staging.attempt import Attempt, holder_of
from dispatchad.staging.choices import Choice
from dispatchad.staging.failures import UnsettledError, UnstagedError
from dispatchad.staging.forms import Maybe, Number, Unknown, members_of
from dispatchad.staging.loops import CAPACITY
from dispatchad.staging.places import Place, Stored, Variable
from dispatchad.staging.report import Report
from dispatchad.staging.scope import Scope
from dispatchad.staging.sequences import Arranged
from dispatchad.staging.tables import Indexer
from dispatchad.tracking import TrackedArray, TrackedReal
from dispatchad.tracking.conditions import decide, pin
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import Wholes
from dispatchad.tracking.unsure_types import note_unsure
from dispatchad.transforms.loops.capacity import AT_LIMIT
from dispatchad.transforms.loops.unrolling import unrolled_length

_FEW_ITEMS = 64
_USUAL_ROUNDS = 10  # of an inner `while`


class FailedRunError(UnstagedError):
    """A guard of the staged loop has failed at the recorded point."""


class EndlessError(UnstagedError):
    """A `while` has reached the limit, which recording it step by step would also do, far later."""


def _length(loop: Loop) -> int:
    """An estimate of the instructions in one iteration."""
    inner = [x.primitive for x in loop.body.instructions if isinstance(x.primitive, Loop)]
    nested = [(_USUAL_ROUNDS if one.capacity else one.count) * _length(one) for one in inner]
    others = [x for x in loop.body.instructions if not isinstance(x.primitive, Loop)]
    return unrolled_length(others) + len(inner) + sum(nested)


def _value_in(x: Any) -> Value | None:
    if type(x) is TrackedArray:
        return x.storage.base.value
    return x.value if type(x) is Stored else x.node if isinstance(x, TrackedReal) else None


class Outcome:
    """What an attempt has left in the places `changed`, and on its outermost scope."""

    def __init__(self, attempt: Attempt, root: Scope, changed: Iterable[Place]) -> None:
        self._attempt, self._root, self._host = attempt, root, attempt.host
        self._places = list(changed)
        self._entries = list(root.instructions)
        self._own = set(self._entries)
        self._dependent = self._find_dependent()
        self._has_run = False
        self._seen: set[int] = set()  # the ids of all that the places hold
        self._items = 0  # how many the list has that is being filled, if one is
        self._settled: dict[int, tuple[object, object]] = {}

    def work(self) -> int:
        """How many instructions its loops would be if written out: until they have run, at most."""
        loops = [(x.primitive, x.value) for x in self._entries if isinstance(x.primitive, Loop)]
        counts = [int(y[STEPS]) if x.stops and self._has_run else x.count for x, y in loops]
        return sum(count * _length(loop) for count, (loop, _) in zip(counts, loops, strict=True))

    def values_read(self) -> int:
        """How many of the recording's values it takes, each of which must be compiled for."""
        given = {x for entry in self._entries for x in entry.operands if type(x) is Instruction}
        return len(given - self._own)

    @property
    def reads_inputs(self) -> bool:
        return bool(self._dependent)

    def _find_dependent(self) -> set[Instruction]:
        """The instructions whose numbers may be different at a replay."""
        found: set[Instruction] = set()

        def depends(x: Value) -> bool:
            return type(x) is Instruction and (x in found or x not in self._own)

        for entry in self._entries:
            operands = entry.operands
            if entry.primitive is result and not entry.active and entry.source in found:
                loop: Any = entry.source.primitive
                needed = loop.restricted(frozenset([entry.params["index"]]), False).operands
                operands = tuple([entry.source.operands[i] for i in needed])
            if any(map(depends, operands)):
                found.add(entry)
        return found

    def _inside(self, x: Any) -> list[Any]:
        """What a value holds, if the attempt may have put it there."""
        if type(x) is Maybe:
            return [x.value]
        if type(x) is Choice:
            return list(x.options)
        if type(x) is types.FunctionType and self._root.owns(x):
            return [*[Variable(cell).get() for cell in x.__closure__ or ()], x.__defaults__]
        is_open = isinstance(x, tuple | types.MappingProxyType) or self._root.owns(x)
        return list((members_of(x) or {}).values()) if is_open else []

    def check(self) -> None:
        """Raise unless every value can be given to Python code."""
        self._check_unspoilt([x for entry in self._entries for x in entry.operands])
        pending, seen = [(place, place.get()) for place in self._places], self._seen
        for place, x in pending:
            if type(x) in (Unknown, Arranged, Indexer) or (callable(x) and self._root.owns(x)):
                raise UnsettledError(f"what it leaves in {place} has no fixed form")
            if id(holder_of(x)) in self._root.may_be:
                raise UnsettledError(f"what it leaves in {place} may be another name for an array")
            self._check_unspoilt([_value_in(x)])
            if id(x) not in seen:
                seen.add(id(x))
                pending += [(place, one) for one in self._inside(x)]

    def _check_unspoilt(self, values: Iterable[object]) -> None:
        for x in values:
            if type(x) is Instruction and x in self._attempt.spoilt:
                raise UnsettledError(self._attempt.spoilt[x])

    def run(self) -> None:
        """Replace the examples by real numbers."""
        try:
            with np.errstate(all="ignore"):
                for entry in self._entries:
                    entry.value = compute(entry, list(map(concrete, entry.operands)))
        except Exception as error:
            if self._is_endless(entry):
                raise EndlessError from None
            raise FailedRunError("it meets an error, or a path that cannot be staged") from error
        self._has_run = True

    def _is_endless(self, failed: Instruction) -> bool:
        flag = failed.operands[0] if failed.params.get("line") == AT_LIMIT else None
        if type(flag) is not Instruction or flag.primitive is not result:
            return False
        loop: Any = flag.source.primitive
        return flag in self._dependent and bool(loop.count >= most_instructions())

    def commit(self) -> None:
        """From here on nothing fails."""
        for entry in self._entries:
            if entry.primitive is result and entry.params["index"] == STEPS:
                self._fit_to_steps(entry.source, entry)
        self._root.journal.clear()
        self._host.extend(self._entries)
        self._host.has_compounds |= any(entry.primitive.graphs for entry in self._entries)
        lines = self._attempt.lines
        self._host.states.of(Report).lines |= {id(x): lines[x] for x in self._entries if x in lines}
        self._guard_events()
        for place in self._places:
            place.put(self.settled(place.get()))
        for buffer in self._attempt.buffers.values():
            if buffer.home is None or self._is_reached(buffer):
                self._fill(buffer)

    def _guard_events(self) -> None:
        """See `special_points`."""
        for (line, _), seen in self._attempt.events.items():
            node = _value_in(seen.get())
            if node is not None and not self._is_plain(node) and not concrete(node):
                require(node, expected=False, line="{}:{}".format(*line))

    def _is_reached(self, buffer: Any) -> bool:
        """Whether Python's code will get a list that an inner loop has filled."""
        items = buffer.usage.items
        is_old = not self._root.owns(items)
        return buffer.home is self._root and (is_old or id(items) in self._seen)

    def _fit_to_steps(self, entry: Instruction, steps: Instruction) -> None:
        """Now that the number of iterations is known, a reverse sweep can be made to fit."""
        loop = entry.primitive
        if not isinstance(loop, Loop) or not loop.stops or loop.count == 1:
            return
        count = int(steps.value)
        if steps not in self._dependent and count:
            fitted = Loop(count, loop.body, loop.size)
        else:
            capacity = loop.capacity and max(CAPACITY, 2 * count)
            fitted = Loop(loop.count, loop.body, loop.size, True, capacity)
        fitted.lines, entry.primitive = loop.lines, fitted

    def _fill(self, buffer: Any) -> None:
        length = buffer.length()
        length = length if type(length) is int else int(self._known(length.node, pin))
        for array in buffer.arrays:
            array.storage.value = self._settled_node(array.storage.value)
        first, items = buffer.new_items(length, self._host)
        self._items = len(items)
        is_final = isinstance(buffer.usage.form, Number) and buffer.usage.form.rank is not None
        buffer.usage.items[first:] = items if is_final else map(self.settled, items)

    def _known(self, node: Value, guarded: Callable[[Value], Any]) -> Any:
        return (
            guarded(node)
            if type(node) is Instruction and not self._is_plain(node)
            else concrete(node)
        )

    def _is_plain(self, node: Value) -> bool:
        if type(node) is not Instruction:
            return True
        is_idle = not (self._host.kept or node.active)
        return node in self._own and (is_idle or node not in self._dependent)

    def _settled_node(self, node: Value) -> Value:
        return (
            np.array(concrete(node)) if type(node) is Instruction and self._is_plain(node) else node
        )

    def settled(self, x: Any) -> Any:
        """`x` as the recorded function is to have it: plain where it can be, and of one type."""
        if id(x) not in self._settled:
            self._settled[id(x)] = (x, x)
            self._settled[id(x)] = (x, self._settle(x))
        return self._settled[id(x)][1]

    def _settle(self, x: Any) -> Any:
        if type(x) is Maybe:
            return self.settled(x.value) if self._known(x.flag, decide) else x.otherwise
        if type(x) is Choice:
            return self.settled(x.options[int(self._known(x.index, pin))])
        if type(x) is Stored:
            return Stored(self._settled_node(x.value))
        if isinstance(x, TrackedReal):
            return self._number(x)
        if type(x) is TrackedArray:
            return self._array(x)
        is_fixed = isinstance(x, tuple | types.MappingProxyType)
        inside = members_of(x) if is_fixed or self._root.owns(x) else None
        new = {key: self.settled(one) for key, one in (inside or {}).items()}
        if inside is None or all(new[key] is one for key, one in inside.items()):
            return x
        if is_fixed:
            return trees.rebuilt(x, new)
        trees.refill(x, new)
        return x

    def _number(self, x: TrackedReal) -> Any:
        mixed, node = self._attempt.ranks.get(id(x)), x.node
        if mixed is None and (type(node) is not Instruction or not self._is_plain(node)):
            return x
        rank = int(concrete(mixed.value)) if mixed else (numbers.type_of(x) or (0, 0))[1]
        if mixed and self._host.kept and self._is_plain(node):
            self._known(mixed.value, pin)
        if self._is_plain(node):
            return numbers.number(concrete(node), rank)
        if mixed and self._host.kept and not self._is_plain(mixed.value):
            kinds = {node.dtype.type, type(x.peek()), *[int] * mixed.may_be_int}
            note_unsure(node, mixed.value, kinds)
        if mixed and rank == numbers.WHOLE and node.dtype.kind == "f":
            return self._whole_number(node, mixed.value)
        return numbers.number(node, rank)

    def _whole_number(self, node: Any, rank: Value) -> Any:
        """Python has an int here. Holding a replay to that for each item would stop all replays."""
        is_unsure = self._host.kept and not self._is_plain(rank)
        if self._items > _FEW_ITEMS or (self._items and is_unsure):
            self._host.states.of(Wholes).add(node)
            return numbers.number(node, numbers.FLOAT)
        self._known(rank, pin)
        return numbers.number(
            cast(node if self._host.kept else concrete(node), INDEX), numbers.WHOLE
        )

    def _array(self, x: TrackedArray) -> Any:
        storage: Storage = x.storage
        if storage.base is not storage or not self._root.owns(storage):
            return x
        storage.value, storage.owned = self._settled_node(storage.value), False
        is_plain = type(storage.value) is not Instruction and x.dtype.kind not in "fc"
        return x.peek() if is_plain and not x.steps else x
