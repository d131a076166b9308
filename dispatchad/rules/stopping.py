"""`stop_gradient`, for numbers, arrays and whatever holds them."""

import collections
import functools
import inspect
from typing import Any

import numpy as np

from dispatchad.errors import NoRuleError
from dispatchad.ir import refuse
from dispatchad.primitives import arithmetic
from dispatchad.rules.bundles import Bundle
from dispatchad.structures.containers import members
from dispatchad.tracking import Tracked, TrackedNumber, operand, wrap
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import map_tracked, reaches_active


def stop_gradient(x: Any) -> Any:
    """`x`, or a structure like it, through which no derivative flows."""
    if type(x) is np.ndarray:  # which may hold tracked values as objects
        return map_tracked(_stopped, x)
    values: list[Any] = []
    bundle = Bundle(x, values)
    for constant in bundle.constants:
        _refuse_hidden_derivative(constant)
    return _rebuilt_stopped(x, bundle, values)


def with_leaves_stopped(x: Any) -> Any:
    """As `stop_gradient`, but what cannot be opened is passed over."""
    values: list[Any] = []
    return _rebuilt_stopped(x, Bundle(x, values), values)


def _rebuilt_stopped(x: Any, bundle: Bundle, values: list[Any]) -> Any:
    if not any(isinstance(one, Tracked) for one in values):
        return x
    return bundle.value([_stopped(one) for one in values])


def _stopped(x: Any) -> Any:
    if not isinstance(x, Tracked):
        return x
    stopped = wrap(arithmetic.stop_gradient(operand(x)))
    return as_number(stopped) if type(x) is TrackedNumber else stopped


def _refuse_hidden_derivative(x: Any) -> None:
    is_code = inspect.isroutine(x) or isinstance(x, functools.partial)
    content = list(x) if isinstance(x, collections.deque) else x
    if not is_code and members(x) is None and reaches_active(content):
        raise refuse(
            NoRuleError(
                f"stop_gradient cannot look inside a {x.__class__.__name__}, so its derivative "
                "would still flow. Stop the numbers or arrays that it is made from"
            )
        )
