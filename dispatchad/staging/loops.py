"""Recording a loop's body once.

Each pass runs the body with a stand-in for every place that it is known to change. When a pass
finds no further place, and no wider form for one, its scope is the body.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

from dispatchad.ir import Instruction, Value, current_recording, require
from dispatchad.ir.graph import copied
from dispatchad.ir.loop import RUNNING, STEPS, Loop
from dispatchad.ir.recording import most_instructions
from dispatchad.primitives import ufuncs
from dispatchad.staging import forms, numbers
from dispatchad.staging.aliasing import Aliasing, Slot, sole_holders
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, branch, note_choice, nothing
from dispatchad.staging.failures import ARM_FAILURES, UnsettledError, UnstagedError
from dispatchad.staging.forms import Fixed, Form, constant_flag, constant_index
from dispatchad.staging.lists import ListBuffer, ListUsedError, Usage
from dispatchad.staging.places import Content, Members, Place, Variable
from dispatchad.staging.scope import Scope
from dispatchad.staging.special_points import is_narrow, note_steps
from dispatchad.tracking import TrackedNumber
from dispatchad.tracking.intervals import Counters, Interval
from dispatchad.transforms.loops.capacity import AT_LIMIT
from dispatchad.watching.reads import ABSENT

# In iterations: a loop that is always written out, and one that is if it cannot be staged.
_SHORTEST, _LONGEST_UNROLLED = 5, 64
HEAVY = 100  # statements, in an iteration that is not worth writing out twice more
_MOST_PEELED = 2
_MOST_PASSES, _MOST_WIDENINGS = 16, 2
# The iterations for which a reverse sweep makes room at first, if a loop's limit is far higher.
CAPACITY = 256


@dataclasses.dataclass
class Repetition:
    """A loop of any syntax. Iterations are numbered from the start of its sequence."""

    iteration: Callable[[Any], None]
    proceeds: Callable[[Any], Flag]  # whether the iteration of this number runs, if there is one
    limit: int | None  # the number that no iteration reaches, or None for a `while`
    first: int = 0
    dead: Collection[Place] = ()  # those that neither a later iteration nor later code reads
    carried: Collection[Place] = ()  # those that it is expected to change
    finished: Collection[Place] = ()  # those that no code after the loop reads
    unread: Collection[Place] = ()  # the contents of containers that no later code can reach
    exclusive: Collection[tuple[Place, Place]] = ()  # see `Aliasing`
    is_outermost: bool = False  # if so, its lists get their items only once it has been run


def repeat(loop: Repetition, start: int | None = None, unrolls: bool = False) -> None:
    """Stage a loop, from the iteration `start` on. A few iterations may be written out first."""
    attempt, shortest = current_attempt(), _SHORTEST
    index = loop.first if start is None else start
    while loop.limit is None or index < loop.limit:
        running = loop.proceeds(index)
        if running is False:
            return
        left = math.inf if loop.limit is None else loop.limit - index
        is_short = left <= _LONGEST_UNROLLED
        if left >= shortest and not (unrolls or (is_short and attempt.unrolls)):
            attempt.has_short_loop |= is_short
            try:
                return _Stager(loop, index, running).stage()
            except ARM_FAILURES as error:
                can_peel = running is True and index < loop.first + _MOST_PEELED
                unrolls = not (can_peel and isinstance(error, UnsettledError))
                if unrolls and not is_short:
                    raise
        if running is not True:
            go_on = functools.partial(_go_on, loop, index, unrolls)
            return branch(running, go_on, nothing, loop.finished)
        steps = attempt.steps
        loop.iteration(index)
        index, shortest = index + 1, 2 if attempt.steps - steps > HEAVY else shortest


def _go_on(loop: Repetition, index: int, unrolls: bool) -> None:
    loop.iteration(index)
    repeat(loop, index + 1, unrolls)


class _Stager:
    def __init__(self, loop: Repetition, start: int, running: Flag) -> None:
        self._loop, self._start, self._running = loop, start, running
        self._attempt = current_attempt()
        self._line, self._narrow_tests = self._attempt.line, self._attempt.narrow_tests
        self._forms: dict[Place, Form] = {}
        self._widenings: collections.Counter[int] = collections.Counter()  # by the id of the holder
        self._sole: set[int] = set()
        self._usages: dict[int, Usage] = {}
        self._buffers: list[ListBuffer] = []

    @property
    def _count(self) -> int:
        if self._loop.limit is not None:
            return self._loop.limit - self._start
        grows = any(usage.appends for usage in self._usages.values())
        self._attempt.needs_room |= grows
        return min(self._attempt.room, most_instructions()) if grows else most_instructions()

    def stage(self) -> None:
        for place in self._loop.carried:
            if numbers.type_of(place.get()) is not None:
                self._forms[place] = forms.opened(Fixed(place.get()))
        try:
            if not any(self._is_last_pass() for _ in range(_MOST_PASSES)):
                raise UnstagedError("what it changes never settles into one form")
        except BaseException:
            self._drop_buffers()
            raise

    def _drop_buffers(self) -> None:
        for buffer in self._buffers:
            del self._attempt.buffers[id(buffer.usage.items)]
            for place in (buffer.added, *[Content(array.storage) for array in buffer.arrays]):
                self._forms.pop(place, None)
        self._buffers = []

    def _make_buffers(self) -> None:
        self._drop_buffers()
        for key, usage in self._usages.items():
            buffer = self._attempt.buffers[key] = ListBuffer(usage, self._count)
            self._buffers.append(buffer)
            self._forms.pop(Members(usage.items), None)
            contents = [Content(array.storage) for array in buffer.arrays]
            for place in contents if usage.is_regular else [buffer.added, *contents]:
                self._forms[place] = forms.opened(Fixed(place.get()))

    def _is_last_pass(self) -> bool:
        self._attempt.line = self._line
        self._make_buffers()
        self._sole = set().union(*map(sole_holders, self._forms))
        scope = Scope(self._attempt, is_loop=True)
        try:
            body = _Pass(scope, self._forms, self._count)
            with scope.entered():
                self._run(body)
                is_last = self._has_settled(body)
                if is_last:
                    for buffer in self._open_buffers(body):
                        buffer.stay_open(self._attempt.scopes[-2])
                    body.finish(self._loop, self._sole)
            scope.undo()
            if is_last:
                self._attempt.line = self._line
                self._append(body)
            return is_last
        except ListUsedError as use:
            if use.loop is not scope:
                raise
            self._usages.pop(id(use.items), None)
            self._usages |= {} if use.usage is None else {id(use.items): use.usage}
            self._attempt.whole_lists |= {id(use.items): use.items} if use.usage is None else {}
            return False
        finally:
            scope.discard()

    def _run(self, body: "_Pass") -> None:
        counter = body.begin()
        for buffer in self._buffers:
            buffer.loop = body.scope
            if buffer.usage.is_regular and buffer.usage.appends:
                buffer.base = _line_of(counter, buffer.usage.appends, buffer.old)
        index = _line_of(counter, 1, self._start)
        self._loop.iteration(index)
        body.running = self._loop.proceeds(index + 1)

    def _has_settled(self, body: "_Pass") -> bool:
        """Widen what is known by what this pass did, and tell if there was nothing new."""
        counters = {buffer.added for buffer in self._buffers if buffer.usage.is_regular}
        has_settled = False not in [self._is_as_assumed(one, body.scope) for one in self._buffers]
        replaced: set[int] = set()
        for place, old in list(body.scope.journal.items()):
            if (
                place in self._loop.dead
                or place in counters
                or id(place.holder) in body.scope.stand_ins
            ):
                continue
            known = self._forms.get(place, Fixed(old))
            form = forms.joined(known, Fixed(place.get()))
            if not forms.is_concrete(form, may_be_optional=isinstance(place, Variable)):
                raise UnsettledError(f"the type, shape or size of {place} changes")
            if form != known:
                self._forms[place], has_settled = self._widened(place, form), False
                replaced.update(map(id, form.holders(old)))
        # From now on, a store that went into one of these goes into its stand-in.
        self._forms = {p: form for p, form in self._forms.items() if id(p.holder) not in replaced}
        return has_settled

    def _widened(self, place: Place, form: Form) -> Form:
        self._widenings[id(place.holder)] += 1
        is_creeping = self._widenings[id(place.holder)] > _MOST_WIDENINGS
        return forms.levelled(form) if is_creeping else form

    def _is_as_assumed(self, buffer: ListBuffer, scope: Scope) -> bool:
        usage, added = buffer.usage, buffer.added.get()
        appends = max(usage.appends, scope.appends[id(usage.items)])
        is_regular = usage.is_regular and type(added) is int and added == appends
        self._usages[id(usage.items)] = dataclasses.replace(
            usage, appends=appends, is_regular=is_regular
        )
        return (appends, is_regular) == (usage.appends, usage.is_regular)

    def _stops(self, body: "_Pass") -> bool:
        return self._loop.limit is None or not (self._running is body.running is True)

    def _open_buffers(self, body: "_Pass") -> list[ListBuffer]:
        """Those that go on standing for their lists, as the length depends on a test."""
        stops = self._stops(body)
        found = [x for x in self._buffers if x.usage.appends and (stops or not x.usage.is_regular)]
        return [] if self._loop.is_outermost else found

    def _append(self, body: "_Pass") -> None:
        """Record the loop in the scope around it, and store its results."""
        attempt, loop = self._attempt, self._loop
        stops = self._stops(body)
        others = body.aliasing.others_after(stops, () if stops else body.twins)
        can_peel = self._running is True and self._start < loop.first + _MOST_PEELED
        if can_peel and body.has_live_initial(others):
            raise UnsettledError("what it leaves may be another name for an earlier array")
        leaves, steps = self._results(body, stops)
        values = {place: form.built(leaves) for place, form in self._forms.items()}
        holders = [x for place, form in self._forms.items() for x in form.holders(values[place])]
        for place in [*values, *loop.dead]:
            twin = place if stops else body.twins.get(place, place)
            attempt.store(place, ABSENT if place in loop.finished else values.get(twin, ABSENT))
        for holder, sources in zip(holders, others, strict=True):
            attempt.tie(holder, sources)
        for key, count in body.scope.appends.items():
            attempt.scope.appends[key] += 0 if key in self._usages else count * self._count
        for buffer in list(self._buffers):
            self._close(buffer, steps)
        attempt.loops[self._line] = None

    def _results(self, body: "_Pass", stops: bool) -> tuple[Iterator[Value], Any]:
        count = self._count
        capacity = CAPACITY if stops and count > 4 * CAPACITY else None
        loop, invariants = body.as_loop(stops, capacity)
        header = [_as_operand(self._running), constant_index(0)] if stops else []
        recording = current_recording()
        assert recording is not None
        results = recording.append_compound(loop, [*header, *body.initial, *invariants])
        if not stops:
            return iter(results), count
        for flag in (self._running, body.running):
            if type(flag) is Instruction:
                note_choice(flag)
        if is_narrow(body.running) or self._attempt.narrow_tests > self._narrow_tests:
            note_steps(results[STEPS], int(self._running is True) - self._start + self._loop.first)
        if self._loop.limit is None:
            require(results[RUNNING], expected=False, line=AT_LIMIT)
        elif capacity:
            has_ended = ufuncs.equal(results[STEPS], count)
            is_over = ufuncs.logical_or(ufuncs.logical_not(results[RUNNING]), has_ended)
            require(is_over, expected=True, line=AT_LIMIT)
        return iter(results[2:]), TrackedNumber(results[STEPS])

    def _close(self, buffer: ListBuffer, steps: Any) -> None:
        """Give a list its items."""
        attempt, usage = self._attempt, buffer.usage
        if usage.is_regular:
            buffer.base = (
                _line_of(steps, usage.appends, buffer.old) if usage.appends else buffer.old
            )
        if self._loop.is_outermost or buffer.home is not None:
            return
        first, items = buffer.new_items(buffer.length(), attempt.scope)
        self._buffers.remove(buffer)
        del attempt.buffers[id(usage.items)]
        attempt.store(Members(usage.items), (*usage.items[:first], *items))


def _line_of(x: Any, slope: int, offset: int) -> Any:
    scaled = x if slope == 1 else x * slope
    return scaled + offset if offset else scaled


def _as_operand(flag: Flag) -> Value:
    return flag if type(flag) is Instruction else constant_flag(bool(flag))


class _Pass:
    """One run of a body on stand-ins."""

    running: Flag  # whether a further iteration follows
    aliasing: Aliasing

    def __init__(self, scope: Scope, known: dict[Place, Form], count: int) -> None:
        self.scope, self._forms, self._count = scope, dict(known), count
        self._before = {place: place.get() for place in known}
        self.initial = [
            x for place, form in known.items() for x in form.leaves(self._before[place])
        ]
        self.twins: dict[Place, Place] = {}  # each that ends as the same object as an earlier one

    def _holders(self, values: dict[Place, Any]) -> list[tuple[Place, object]]:
        return [(p, x) for p, form in self._forms.items() for x in form.holders(values[p])]

    def begin(self) -> TrackedNumber:
        scope = self.scope
        self._header = [
            scope.stand_in(x) for x in (constant_index(0), constant_flag(True), constant_index(0))
        ]
        scope.states.of(Counters)[self._header[0]] = Interval(0, self._count - 1)
        self._state = list(map(scope.stand_in, self.initial))
        leaves = iter(self._state)
        values = {place: form.built(leaves) for place, form in self._forms.items()}
        self._stand_ins = [holder for _, holder in self._holders(values)]
        scope.stand_ins = {id(holder): holder for holder in self._stand_ins}
        scope.begin()
        for place, value in values.items():
            scope.attempt.store(place, value)
        return TrackedNumber(self._header[0])

    def finish(self, loop: Repetition, sole: Collection[int]) -> None:
        """Take the body's results, and check that they may be treated as values."""
        attempt, after = self.scope.attempt, {place: place.get() for place in self._forms}
        self._outputs = [
            x for place, form in self._forms.items() for x in form.leaves(after[place])
        ]
        self._steps = self._header[0] + 1

        def identities(holder: object) -> dict[int, object]:
            return {} if holder is ABSENT else attempt.identities(holder)

        triples = zip(
            self._holders(self._before), self._stand_ins, self._holders(after), strict=True
        )
        self._slots = [
            Slot(
                place,
                {key: x for key, x in identities(first).items() if key not in sole},
                stand_in,
                identities(last),
                place not in loop.finished and place not in loop.unread,
            )
            for (place, first), stand_in, (_, last) in triples
        ]
        self.aliasing = Aliasing(self.scope, self._slots, loop.exclusive)
        self.aliasing.check_stores({id(place.holder) for place in self.scope.journal})
        self.aliasing.check_appends()
        firsts: dict[int, Place] = {}
        for place in dict.fromkeys(slot.place for slot in self._slots if slot.is_live):
            if (
                type(place) is not Members
                and firsts.setdefault(id(after[place]), place) is not place
            ):
                self.twins[place] = firsts[id(after[place])]

    def has_live_initial(self, others: list[list[object]]) -> bool:
        initial = {key for slot in self._slots for key in slot.initial}
        return any(id(x) in initial for found in others for x in found)

    def as_loop(self, stops: bool, capacity: int | None) -> tuple[Loop, list[Instruction]]:
        """The loop, and the outer values that it reads."""
        inputs = [*(self._header if stops else self._header[:1]), *self._state]
        outputs = [*([_as_operand(self.running), self._steps] if stops else []), *self._outputs]
        if not outputs:  # only its guards are left, but a loop needs a result
            inputs, outputs = [*inputs, self._header[1]], [_as_operand(True)]
            self.initial = outputs
        entries, lines = self.scope.instructions, self.scope.attempt.lines
        body, captured, copies = copied(inputs, entries, outputs)
        loop = Loop(self._count, body, len(outputs), stops, capacity)
        loop.lines = {copies[x]: lines[x] for x in entries if x in lines}
        return loop, captured
