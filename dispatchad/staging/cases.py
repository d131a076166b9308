"""Operations on a `Choice`, which are done for each of its options, and lookups by a number."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Instruction
from dispatchad.primitives import indexing, ufuncs
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import Flag, branch, chosen, guard, note_choice, nothing
from dispatchad.staging.choices import Choice, is_symbol, refuse
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.forms import Fixed
from dispatchad.staging.lists import computed_item
from dispatchad.staging.scope import Scope
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber, operand
from dispatchad.tracking.exits import CONSTANT, status

MOST_ARMS = 16
_LARGEST_EXACT = 2**53
_NUMBERS = (int, float, np.integer, np.float64, np.bool_)
_FAILED = object()


def is_computed(key: object) -> bool:
    return isinstance(key, Tracked) and status(key) > CONSTANT


def by_case(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, where any argument may be a `Choice`."""
    place = next((i for i, x in enumerate(args) if type(x) is Choice), None)
    if place is None:
        return function(*args)
    choice = args[place]

    def case(option: object) -> Any:
        return by_case(function, *args[:place], option, *args[place + 1 :])

    results = _tabulated(case, choice.options)
    if results is None:
        return in_arms(choice, case)
    valid = [x for x in results if x is not _FAILED]
    if len(valid) < len(results):
        guard(choice.looked_up([x is not _FAILED for x in results]))
    if all(Fixed(x) == Fixed(valid[0]) for x in valid):
        return valid[0]
    results = [valid[0] if x is _FAILED else x for x in results]
    return computed_item(results, TrackedNumber(choice.index))


def _tabulated(case: Callable[[Any], Any], options: Sequence[Any]) -> list[Any] | None:
    """The result for each option, unless that takes the user's code or any instruction."""
    attempt, results = current_attempt(), list[Any]()
    scope, steps = Scope(attempt), attempt.steps
    try:
        with scope.entered():
            for option in options:
                results.append(_tried(case, option))
                if scope.instructions or scope.journal or attempt.steps != steps:
                    return None
    finally:
        scope.discard()
    return results if any(x is not _FAILED for x in results) else None


def _tried(case: Callable[[Any], Any], option: object) -> Any:
    try:
        return case(option)
    except (Exception, UnstagedError):
        return _FAILED


def _tests(choice: Choice) -> list[tuple[Any, Any]]:
    if len(choice.options) > MOST_ARMS:
        refuse()
    return [(ufuncs.equal(choice.index, k), x) for k, x in enumerate(choice.options)]


def in_arms(choice: Choice, case: Callable[[Any], Any]) -> Any:
    """`case(option)`, as a chain of branches."""

    def from_(tests: list[tuple[Any, Any]]) -> Any:
        (flag, option), *others = tests
        return chosen(flag if others else True, lambda: case(option), lambda: from_(others))

    return from_(_tests(choice))


def for_each(choice: Choice, action: Callable[[Any], object]) -> None:
    for flag, option in _tests(choice):
        branch(flag, functools.partial(action, option), nothing)


def key_among(number: Any, keys: Iterable[Any]) -> tuple[Flag, Choice]:
    """Whether a computed number is one of the keys of a dict or the like, and which."""
    numeric = _numbers_among(keys)
    is_exact = type(number) is not TrackedArray and (
        number.dtype.kind in "bi" or number.dtype == float
    )
    if not (is_exact and numeric):
        raise UnstagedError("it looks up a key that is not there, or is no plain number")
    table, wanted = np.array(numeric, float), number * np.float64(1)
    place = np.minimum(np.searchsorted(table, wanted), len(numeric) - 1)
    position: Any = operand(place.astype(INDEX))
    found = ufuncs.equal(indexing.take(table, position, span=1, after=0), operand(wanted))
    assert type(found) is Instruction
    note_choice(found)
    return found, Choice(position, numeric)


def _numbers_among(keys: Iterable[Any]) -> list[Any]:
    """Sorted. No number is equal to any of the other keys."""
    others = [x for x in keys if not (type(x) in (str, tuple) or x is None)]
    if not all(
        isinstance(x, _NUMBERS) and status(x) < CONSTANT and not is_symbol(x) for x in others
    ) or not all(abs(x) < _LARGEST_EXACT for x in others):
        raise UnstagedError("it looks up a number among keys of other kinds")
    return sorted(others)


def known_key(number: Tracked, keys: Iterable[Any]) -> Choice:
    found, key = key_among(number, keys)
    guard(found)  # type: ignore[arg-type]
    return key
