"""Calls of routines that only choose, such as which points are neighbours. They get the values."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.ir import INDEX, Array, Shape, Value
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived
from dispatchad.primitives.factorisations import chosen_by
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.conditions import NeedsNumberError, decide, is_speculating, needs_guard
from dispatchad.tracking.exits import map_tracked
from dispatchad.watching.fingerprints import has_same_content


class _Place:
    """Where a tracked value was among the arguments."""


def _on_numbers(function: Callable[..., Any], given: Any) -> tuple[Callable[..., Any], list[Value]]:
    """The call as a function of the numbers of its tracked values, and those values."""
    operands: list[Value] = []

    def taken_out(x: object) -> _Place:
        operands.append(outlived(strong_operand(x)))
        return _Place()

    form = trees.mapped(_own, map_tracked(taken_out, given), trees.items)

    def call(*numbers: Array) -> Any:
        each = iter(numbers)
        filled = trees.mapped(
            lambda x: np.array(next(each))[()] if type(x) is _Place else x, form, trees.items
        )
        return function(*filled[0], **filled[1])

    return call, operands


def _own(x: object) -> object:
    return x.copy() if type(x) is np.ndarray else x


def _repeats(call: Callable[..., Any], recorded: object, *numbers: Array) -> bool:
    return has_same_content(call(*numbers), recorded)


def guarded_choice(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The plain result, which must hold no floats. A replay is held to the same."""
    if is_speculating():
        raise NeedsNumberError
    call, operands = _on_numbers(function, (args, kwargs))
    found = call(*map(concrete, operands))
    if any(map(needs_guard, operands)):
        check = functools.partial(_repeats, call, copy.deepcopy(found))
        decide(chosen_by(check, *operands, shape=(), dtype=bool))
    return found


def computed_choice(
    function: Callable[..., Any], shape: Shape, /, *args: Any, **kwargs: Any
) -> Any:
    """Indices of a fixed shape, which a replay chooses afresh."""
    call, operands = _on_numbers(function, (args, kwargs))
    return wrap(chosen_by(call, *operands, shape=shape, dtype=INDEX))
