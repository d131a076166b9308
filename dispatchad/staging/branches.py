"""Recording both arms of a test, and merging what they changed.

A cheap arm is always computed, and its results are selected. Any other becomes a loop that runs
once or not at all.
"""

import collections
import math
from collections.abc import Callable, Container, Sequence
from typing import Any

from dispatchad.ir import BOOL, Instruction, Value, current_recording, require
from dispatchad.ir.graph import copied
from dispatchad.ir.loop import Loop
from dispatchad.ir.walks import WithOuterValues, apply_again, evaluate
from dispatchad.primitives import arithmetic, indexing, layout, ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.layout import reshape_to, zeros
from dispatchad.rewriting.statements import truth as with_truth_read
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.choices import Choice
from dispatchad.staging.failures import ARM_FAILURES, UnstagedError, reason_for
from dispatchad.staging.forms import (
    CONFLICT,
    Fixed,
    Form,
    Maybe,
    Unknown,
    constant_flag,
    constant_index,
    is_concrete,
    joined,
)
from dispatchad.staging.places import Content, Place, Variable
from dispatchad.staging.scope import Scope, has_computed_index
from dispatchad.staging.special_points import note_test
from dispatchad.tracking import Tracked, operand
from dispatchad.tracking.intervals import interval_of
from dispatchad.watching.reads import ABSENT

# Whether a test holds: a bool, or an instruction if that is known only when the loop runs.
Flag = bool | Instruction

_LONGEST_CHEAP, _LARGEST_CHEAP = 80, 16  # instructions, and elements of each
# Neither these nor their derivatives let a NaN in an arm that is not taken reach the result.
_HARMLESS = frozenset(
    {require, indexing.read, indexing.take, indexing.join, arithmetic.convert}
    | {layout.reshape, layout.transpose, layout.broadcast, layout.copy, layout.reduce_sum}
    | {arithmetic.stop_gradient, arithmetic.with_slope_of}
)


def flag_of(x: Any) -> Flag:
    """The truth of any value."""
    if type(x) is Choice and all(one is None or type(one) is str for one in x.options):
        return x.looked_up(list(map(bool, x.options)))  # type: ignore[return-value]
    buffer = current_attempt().buffers.get(id(x))
    x = with_truth_read(x) if buffer is None else buffer.length()
    if not isinstance(x, Tracked) or x.size != 1:
        return bool(x)
    node = cast(reshape_to(operand(x), ()), BOOL)
    return node if type(node) is Instruction else bool(node)


def negated(flag: Flag) -> Flag:
    return ufuncs.logical_not(flag) if type(flag) is Instruction else not flag  # type: ignore[return-value]


def guard(flag: Value, expected: bool = True) -> None:
    require(flag, expected=expected, line="{}:{}".format(*current_attempt().line))


def note_choice(flag: Instruction) -> None:
    """Note if a test depends on the function's inputs, and so may go another way at a replay."""
    attempt, pending, seen = current_attempt(), [flag], {flag}
    while pending and not attempt.has_choice:
        entry = pending.pop()
        attempt.has_choice = entry.active or not entry.tape.speculates
        further = {x for x in entry.operands if type(x) is Instruction} - seen
        pending += further
        seen |= further


def nothing() -> None:
    """An arm that is empty."""


def chosen(flag: Flag, yes: Callable[[], object], no: Callable[[], object]) -> Any:
    """What `yes() if flag else no()` gives."""
    if type(flag) is not Instruction:
        return yes() if flag else no()
    attempt = current_attempt()
    result = attempt.variable()
    branch(flag, lambda: attempt.store(result, yes()), lambda: attempt.store(result, no()))
    return read(result)


def read(variable: Variable) -> Any:
    """What a variable holds. One that may hold nothing is guarded to hold something."""
    value = variable.get()
    if type(value) is Unknown:
        raise UnstagedError(f"the type or shape of {variable} depends on a test")
    if value is ABSENT:
        raise UnstagedError(f"{variable} has no value")
    if type(value) is not Maybe:
        return value
    guard(value.flag)
    return value.value


def branch(
    flag: Flag, yes: Callable[[], object], no: Callable[[], object], dead: Container[Place] = ()
) -> None:
    """Stage `if flag: yes() else: no()`. Nothing reads the `dead` places afterwards."""
    if type(flag) is not Instruction:
        (yes if flag else no)()
        return
    attempt, arms = current_attempt(), list[_Arm]()
    line = attempt.line
    try:
        for run in (yes, no):
            arms.append(_Arm(run))
    except ARM_FAILURES as error:
        attempt.guarded_arms.setdefault(attempt.line, reason_for(error))
    finally:
        attempt.line = line
    try:
        if len(arms) == 2:
            note_choice(flag)
            _Merger(flag, arms).merge(dead)
            note_test(flag)
            return
    finally:
        for arm in arms:
            arm.scope.release()
    guard(flag, expected=bool(arms))
    (yes if arms else no)()


class _Arm:
    def __init__(self, run: Callable[[], object]) -> None:
        self.scope = Scope(current_attempt())
        try:
            with self.scope.entered():
                run()
            self.changes = self.scope.undo()
        except BaseException:
            self.scope.discard()
            raise
        self.leaves: list[Value] = []

    def left_in(self, place: Place) -> Any:
        return self.changes[place] if place in self.changes else place.get()

    def has_made(self, x: Value) -> bool:
        return type(x) is Instruction and x.tape is self.scope

    @property
    def is_cheap(self) -> bool:
        entries = self.scope.instructions
        return len(entries) <= _LONGEST_CHEAP and all(map(_is_cheap, entries))

    def inline(self, flag: Value) -> None:
        """Record it in the scope around it, where it must not fail unless `flag` holds."""
        attempt, values = current_attempt(), WithOuterValues()

        def predicated(entry: Instruction, operands: list[Value]) -> Value:
            if entry.primitive is require:
                holds = operands[0] if entry.params["expected"] else ufuncs.logical_not(operands[0])
                is_safe = ufuncs.logical_or(holds, ufuncs.logical_not(flag))
                return require(is_safe, **{**entry.params, "expected": True})
            if has_computed_index(entry.primitive, entry.params) and not _is_in_range(entry):
                operands[-1] = where(flag, operands[-1], 0)
            made = apply_again(entry, operands)
            if type(made) is Instruction:
                attempt.lines.pop(made, None)
                attempt.lines.update({made: attempt.lines[entry]} if entry in attempt.lines else {})
            return made

        evaluate(self.scope.instructions, values, predicated)
        self.leaves = [values[x] if type(x) is Instruction else x for x in self.leaves]


def _is_cheap(entry: Instruction) -> bool:
    primitive = entry.primitive
    if type(primitive) is Elementwise:
        can_raise = primitive.can_fail or (
            primitive is arithmetic.power and entry.dtype.kind == "i"
        )
    else:
        can_raise = primitive not in _HARMLESS
    largest = max(
        math.prod(x.shape) for x in [entry, *entry.operands[: primitive is layout.reduce_sum]]
    )
    return not can_raise and largest <= _LARGEST_CHEAP


def _is_in_range(take: Instruction) -> bool:
    size = math.prod(indexing.split_shape(take.operands[0].shape, **take.params)[1])
    index = take.operands[1]
    return type(index) is not Instruction or interval_of(index).lies_within(0, size - 1)


class _Merger:
    def __init__(self, flag: Instruction, arms: Sequence[_Arm]) -> None:
        self._attempt, self._arms = current_attempt(), arms
        self._flags = [flag, ufuncs.logical_not(flag)]
        self._forms: dict[Place, Form] = {}
        # Each that holds what an earlier one does, in both arms.
        self._twins: dict[Place, Place] = {}
        self._before: list[Value | None] = []  # for each leaf that is an array's content

    def merge(self, dead: Container[Place]) -> None:
        places = dict.fromkeys(place for arm in self._arms for place in arm.changes)
        self._find_forms([place for place in places if place not in dead])
        for arm in self._arms:
            with arm.scope.entered():
                arm.leaves = [x for p, f in self._forms.items() for x in f.leaves(arm.left_in(p))]
        sources = self._sources()
        leaves = iter(self._merged_leaves())
        values = {place: form.built(leaves) for place, form in self._forms.items()}
        for place in places:
            self._attempt.store(place, values.get(self._twins.get(place, place), ABSENT))
        holders = [x for place, form in self._forms.items() for x in form.holders(values[place])]
        for holder, others in zip(holders, sources, strict=True):
            self._attempt.tie(holder, others)
        scope, (first, second) = self._attempt.scope, (arm.scope for arm in self._arms)
        scope.appends += first.appends | second.appends
        scope.appended += first.appended + second.appended
        scope.frozen |= {key: x for one in scope.appended for key, x in one.items()}

    def _find_forms(self, places: Sequence[Place]) -> None:
        known: dict[tuple[int, ...], Place] = {}
        for place in places:
            a, b = (arm.left_in(place) for arm in self._arms)
            form = joined(Fixed(a), Fixed(b))
            if not is_concrete(form, may_be_optional=isinstance(place, Variable)):
                if not isinstance(place, Variable):
                    raise UnstagedError(f"the type or size of {place} depends on a test")
                form = CONFLICT
            first = (
                known.setdefault((id(a), id(b)), place) if isinstance(place, Variable) else place
            )
            if first is place:
                self._forms[place] = form
                self._before += (
                    [place.get().operand()]
                    if type(place) is Content
                    else [None] * len(form.types())
                )
            else:
                self._twins[place] = first

    def _sources(self) -> list[list[object]]:
        """For each array or container that the merge makes, the others that it may be."""
        columns = [
            [
                self._identities(arm, x)
                for p, f in self._forms.items()
                for x in f.holders(arm.left_in(p))
            ]
            for arm in self._arms
        ]
        rows = [first | second for first, second in zip(*columns, strict=True)]
        uses = collections.Counter(key for row in rows for key in row)
        own = [
            {key for key, x in row.items() if self._is_new(x) and uses[key] == 1} for row in rows
        ]
        return [[row[key] for key in row.keys() - new] for row, new in zip(rows, own, strict=True)]

    def _is_new(self, holder: object) -> bool:
        is_appended = any(id(holder) in one for arm in self._arms for one in arm.scope.appended)
        return any(arm.scope.owns(holder) for arm in self._arms) and not is_appended

    def _identities(self, arm: _Arm, holder: object) -> dict[int, object]:
        if holder is ABSENT:
            return {}
        if any(place.holder is holder for place in arm.changes):
            raise UnstagedError("an arm changes an array or container, and gives it a new name")
        return self._attempt.identities(holder, arm.scope)

    def _merged_leaves(self) -> list[Value]:
        costly = []
        for arm, flag in zip(self._arms, self._flags, strict=True):
            if arm.is_cheap:
                arm.inline(flag)
            else:
                costly.append((arm, flag))
        yes, no = self._arms
        merged = list(map(self._start, yes.leaves, no.leaves, self._before))
        for arm, flag in costly:
            merged = self._through(arm, flag, merged)
        return merged

    def _start(self, a: Value, b: Value, before: Value | None) -> Value:
        """A leaf as it is if no costly arm runs."""
        first, second = self._arms[0].has_made(a), self._arms[1].has_made(b)
        if first and second:
            return zeros(a.shape, a.dtype) if before is None else before
        if first or second or a is b:
            return b if first else a
        return where(self._flags[0], a, b)

    def _through(self, arm: _Arm, flag: Value, leaves: list[Value]) -> list[Value]:
        """The leaves after a loop that runs the arm if `flag` holds."""
        scope, attempt = arm.scope, self._attempt
        own = [i for i, x in enumerate(arm.leaves) if arm.has_made(x)]
        header = [
            scope.stand_in(x) for x in (constant_index(0), constant_flag(True), constant_index(0))
        ]
        # An array's old content is read by way of its leaf, so that it can be written in place.
        # If the other arm has changed that leaf, then this one does not run.
        contents: dict[Any, int] = {
            x: i for i, x in enumerate(self._before) if self._keeps_content(i)
        }
        old = {i: x for x, i in contents.items()}
        state = [old[i] if i in old else scope.stand_in(leaves[i]) for i in own]
        outputs = [constant_flag(False), constant_index(1), *[arm.leaves[i] for i in own]]
        body, captured, copies = copied([*header, *state], scope.instructions, outputs)
        loop = Loop(1, body, len(outputs), stops=True)
        loop.lines = {copies[x]: attempt.lines[x] for x in scope.instructions if x in attempt.lines}
        invariants = [leaves[contents[x]] if x in contents else x for x in captured]
        operands = [flag, constant_index(0), *[leaves[i] for i in own], *invariants]
        recording = current_recording()
        assert recording is not None
        results = dict(zip(own, recording.append_compound(loop, operands)[2:], strict=True))
        return [results.get(i, x) for i, x in enumerate(leaves)]

    def _keeps_content(self, position: int) -> bool:
        """Whether a leaf is an array's old content until a costly arm changes it."""
        before = self._before[position]
        is_old = [
            one.has_made(one.leaves[position]) or one.leaves[position] is before
            for one in self._arms
        ]
        return type(before) is Instruction and all(is_old)
