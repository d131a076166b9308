"""The rows of a batch as one staged loop, which stores each row's results in stacks."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dispatchad import trees
from dispatchad.ir import Array, DType, Shape, current_recording
from dispatchad.rewriting import hooks
from dispatchad.staging import access, policy
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.failures import ARM_FAILURES, AbandonedError, UnstagedError
from dispatchad.staging.forms import constant_index
from dispatchad.staging.inner import trial_attempt
from dispatchad.staging.places import Variable
from dispatchad.staging.purity import check_argument, whole_list
from dispatchad.staging.scope import Scope
from dispatchad.staging.sequences import iterated, loop_over
from dispatchad.structures.parts import Slot, slot_of
from dispatchad.tracking import TrackedArray, TrackedNumber, strong_operand, wrap
from dispatchad.tracking.storage import Storage
from dispatchad.watching.uses import consumed

Leaves: TypeAlias = dict[Any, Any]  # by their paths in a structure


class Rows(NamedTuple):
    count: int  # type: ignore[assignment]
    result_of: Callable[[Any], object]  # the row with this index
    leaves_of: Callable[[object], Leaves]


class Stacks(NamedTuple):
    """A row's result, for its structure alone, and the stack for each of its leaves."""

    example: object
    arrays: list[Any]


def _is_staging() -> bool:
    return getattr(current_recording(), "staging", None) is not None


def item(x: Any, key: object) -> object:
    """`x[key]`, as the user's own code would get it."""
    if current_recording() is None:
        return x[key]
    return access.get_item(x, key) if _is_staging() else hooks.item(x, key)


def any_row(shape: Shape, dtype: DType) -> object:
    """Stands for a row of an array that has none."""
    return wrap(current_attempt().scope.stand_in(np.ones(shape, dtype)[()]))


def rebuilt(x: object, inside: trees.Children) -> object:
    made = trees.rebuilt(x, inside)
    return current_attempt().made(made) if _is_staging() else made


def _slot(leaf: object) -> Slot | None:
    if leaf is None:
        return None
    check_argument(leaf)
    slot = slot_of(strong_operand(consumed(leaf)))
    if np.dtype(slot.dtype).kind not in "biufc":
        raise UnstagedError("it returns something other than numbers")
    return slot


def _leaves(rows: Rows, result: object) -> tuple[Leaves, dict[Hashable, Slot | None]]:
    leaves = rows.leaves_of(consumed(whole_list(result)))
    leaves = {path: whole_list(leaf) for path, leaf in leaves.items()}
    return leaves, {path: _slot(leaf) for path, leaf in leaves.items()}


def _example(rows: Rows) -> tuple[object, dict[Hashable, Slot | None]]:
    """The result of any row, and the type of each leaf. Whatever the function does is undone."""
    attempt = current_attempt()
    scope, line = Scope(attempt), attempt.line
    try:
        with scope.entered():
            result = whole_list(rows.result_of(TrackedNumber(scope.stand_in(constant_index(0)))))
            slots = _leaves(rows, result)[1]
    finally:
        scope.discard()
    attempt.line = line
    return result, slots


def _zeros(count: int, slot: Slot | None) -> Any:
    return slot and np.zeros((count, *slot.shape), slot.dtype)


def _tracked(zeros: Array) -> TrackedArray:
    return TrackedArray(Storage(zeros), (), zeros.shape)


def _staged(rows: Rows, is_outermost: bool) -> Stacks:
    example, slots = _example(rows)
    stacks = {path: slot and _tracked(_zeros(rows.count, slot)) for path, slot in slots.items()}

    def visit(index: object) -> None:
        leaves, found = _leaves(rows, rows.result_of(index))
        if found != slots:
            raise UnstagedError("the type or shape of its result changes")
        for path, stack in stacks.items():
            if stack is not None:
                access.set_item(stack, index, leaves[path])

    loop_over(iterated(range(rows.count)), visit, lambda: True, is_outermost=is_outermost)
    return Stacks(example, list(stacks.values()))


def staged_rows(rows: Rows) -> Stacks | None:
    """None if the rows must be recorded one by one, or are too few for that to matter."""
    recording = current_recording()
    if recording is None or rows.count < policy.FEWEST_ITERATIONS:
        return None
    if recording.staging is not None:
        return _staged(rows, is_outermost=False)
    site, examples = policy.Site.of_call(recording, rows.count), []

    def stage() -> list[Variable]:
        stacks = _staged(rows, is_outermost=True)
        examples.append(stacks.example)
        return list(map(current_attempt().variable, stacks.arrays))

    found = policy.attempted(site, stage) if recording.may_stage and site.is_due(0) else None
    return None if found is None else Stacks(examples[-1], found)


def empty_stacks(rows: Rows) -> Stacks | None:
    """What no rows give, learnt without running the function. None if it cannot be staged."""
    recording = current_recording()
    assert recording is not None
    if recording.staging is not None:
        example, slots = _example(rows)
    else:
        try:
            with trial_attempt(recording):
                example, slots = _example(rows)
        except (*ARM_FAILURES, AbandonedError):
            return None
    return Stacks(example, [_zeros(0, slot) for slot in slots.values()])
