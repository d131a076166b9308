"""Overloads that leave the last word to the library wherever their own result is not finite.

Two formulas that agree on ordinary numbers may part at inf, at NaN or on overflow.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.support import times, with_value
from dispatchad.primitives.factorisations import chosen_by
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.calls import Function, name_of
from dispatchad.tracking.exits import ACTIVE, PLAIN, no_rule, status

# Each argument of a call, under its position or its keyword.
_Arguments = dict[int | str, Any]


def call_or_refuse(target: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call an overload. An argument that it does not take is refused in the name of `target`."""
    try:
        return function(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **kwargs)
        except TypeError as error:
            raise no_rule(f"{name_of(target)} with these arguments ({error})") from None
        raise


def _rerun(*numbers: Any, target: Any, keys: Any, others: Any, part: int | None) -> Any:
    given = dict(others) | dict(zip(keys, map(np.array, numbers), strict=True))
    args = [given.pop(i) for i in sorted(key for key in given if type(key) is int)]
    with np.errstate(all="ignore"):
        result = target(*args, **given)
    return result if part is None else result[part]


def _holds_numbers(x: Any) -> bool:
    if isinstance(x, list | np.ndarray):
        return status(x) is not PLAIN or np.asarray(x).dtype.kind in "biufc"
    return status(x) is not PLAIN


def _from_library(target: Any, given: _Arguments, own: Any, part: int | None) -> Any:
    """The library's value in place of `own`, whose slope stays unless only `own` has failed."""
    arrays = {key: x for key, x in given.items() if _holds_numbers(x)}
    others = tuple((key, x) for key, x in given.items() if key not in arrays)
    options = {"target": target, "keys": tuple(arrays), "others": others, "part": part}
    operands = map(strong_operand, arrays.values())
    value = wrap(chosen_by(_rerun, *operands, shape=own.shape, dtype=own.dtype, **options))
    # After an overflow the formula's slope may be a wrong zero, so NaN is added to it directly.
    unknown = np.where(np.isfinite(value) & ~np.isfinite(own), np.nan, 0)
    with np.errstate(all="ignore"):
        link = sum(np.sum(wrap(strong_operand(x))) for x in arrays.values() if status(x) is ACTIVE)
        return with_value(value, own + times(unknown, link))


def while_finite(result: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`result` if it is finite throughout, and else the values of `target(*args, **kwargs)`."""
    parts = result if type(result) is tuple else (result,)
    if all(np.all(np.isfinite(part)) for part in parts):
        return result
    given: _Arguments = dict([*enumerate(args), *kwargs.items()])
    if type(result) is not tuple:
        return _from_library(target, given, result, None)
    return tuple(_from_library(target, given, part, i) for i, part in enumerate(parts))


def overload_while_finite(*targets: Any) -> Callable[[Function], Function]:
    """As `overload`, for a formula that gives an array or a tuple of arrays."""

    def register(formula: Function) -> Function:
        for target in targets:
            overload(target)(functools.partial(_with_fallback, target, formula))
        return formula

    return register


def _with_fallback(target: Any, formula: Any, /, *args: Any, **kwargs: Any) -> Any:
    return while_finite(call_or_refuse(target, formula, *args, **kwargs), target, *args, **kwargs)
