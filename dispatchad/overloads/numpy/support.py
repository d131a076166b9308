"""What many overloads share, those of SciPy too."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Value
from dispatchad.primitives import indexing
from dispatchad.primitives.arithmetic import cast, scale, stop_gradient, with_slope_of
from dispatchad.private_names import python_implementation
from dispatchad.tracking import Tracked, as_tracked_array, operand, overload, strong_operand, wrap
from dispatchad.tracking.calls import RECORD_THROUGH
from dispatchad.tracking.conditions import insist
from dispatchad.tracking.elementwise import apply
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.tracking.subscripts import in_range


def as_array(x: Any) -> Any:
    """`np.asarray` for overloads, whose own calls are not rewritten."""
    if status(x) is not PLAIN:
        return as_tracked_array(x)
    if type(x) is not np.ndarray and isinstance(x, np.ndarray):
        x = operand(x)  # which refuses a subclass, where `np.asarray` would drop a mask
    return np.asarray(x)


def as_operand(x: Any) -> Any:
    """As `as_array`, but a scalar stays one, so that Python numbers still promote weakly."""
    return x if isinstance(x, Tracked | int | float | complex) else as_array(x)


def as_inexact(x: Any) -> Any:
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def inexact(a: Any) -> Value:
    """An operand that holds floats or complex numbers."""
    value = strong_operand(a)
    return value if value.dtype.kind in "fc" else cast(value, np.dtype(float))


def laid_out_like(a: Any, result: Any) -> Any:
    """A result in the memory order that NumPy gives it, which decides what a reshape aliases."""
    if np.ndim(result) < 2:
        return result
    order: Any = "F" if as_tracked_array(a).outline().flags.fnc else "C"
    return result if as_tracked_array(result).outline().flags[order] else np.copy(result, order)


def without_slope(x: Any) -> Any:
    return wrap(stop_gradient(strong_operand(x)))


def with_value(value: Any, formula: Any) -> Any:
    """`value`, with the derivatives of an equal formula."""
    return wrap(with_slope_of(strong_operand(value), strong_operand(formula)))


def times(a: Any, b: Any) -> Any:
    """A product in which a factor of zero hides inf and NaN."""
    return apply(scale, a, b)


def unit_of(x: Any, axis: Any = None) -> Any:
    """What to divide `x` by so that its squares stay in range. It is constant, and never zero."""
    size = np.max(np.abs(without_slope(x)), axis, keepdims=axis is not None, initial=0)
    return np.where((size > 0) & (size < np.inf), size, 1)[()]


def norm_in_range(norm: Callable[[Any], Any], x: Any) -> Any:
    """A Euclidean `norm` of `x`, which is scaled first if its squares overflow or underflow."""
    with np.errstate(over="ignore", under="ignore"):
        found = norm(x)
    limits = np.finfo(found.dtype)
    if (found > np.sqrt(limits.tiny) / limits.eps) & (found < np.inf):
        return found
    unit = unit_of(x)
    return found if unit == 1 else norm(x / unit) * unit


def horner(highest_first: Any, x: Any) -> Any:
    """A polynomial whose coefficients lie along the first axis."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, highest_first)


def demand(condition: Any, error: Exception) -> None:
    """Raise `error` unless `condition` holds throughout, now and at every replay."""
    insist(strong_operand(condition), error)


def gather(a: Any, positions: Any) -> Any:
    """The elements of `a` at flat positions that are known to be in range."""
    value = strong_operand(a if np.ndim(a) else np.reshape(a, 1))
    return wrap(indexing.take(value, strong_operand(positions), span=value.ndim, after=0))


def taken_along(a: Any, axis: int, indices: Any) -> Any:
    """`a[..., indices, ...]` for one axis, but in C order."""
    if not axis:
        return a[indices]
    places = in_range(strong_operand(indices), a.shape[axis], axis)
    return wrap(indexing.take(strong_operand(a), places, span=1, after=a.ndim - 1 - axis))


def gather_in_rows(rows: Any, columns: Any) -> Any:
    """`take_along_axis` on the last axis, for columns that are known to be in range."""
    if rows.ndim == 1:
        return gather(rows, columns)
    starts = numbered((*rows.shape[:-1], 1)) * rows.shape[-1]
    return gather(rows, starts + columns)


def numbered(shape: tuple[int, ...]) -> Any:
    return np.arange(math.prod(shape)).reshape(shape)


def rearranged(rearrange: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a function that only moves elements about, by seeing where it moves their numbers."""
    arrays, numbers, start = tuple(map(as_array, arrays)), [], 0
    for a in arrays:
        numbers.append(start + numbered(a.shape))
        start += a.size
    pool = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)
    return gather(pool, rearrange(*numbers))


def record_through(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run NumPy's own Python code for `function`, with its calls rewritten."""
    return RECORD_THROUGH[0](python_implementation(function) or function)(*args, **kwargs)


def through(names: str, on_constants: bool = False) -> None:
    """Record through these functions even for values that vary without carrying a derivative.

    Left alone, such values would be pinned, and a tape would record again when they change.
    """
    for function in filter(None, (getattr(np, name, None) for name in names.split())):
        overload(function, on_constants=on_constants)(functools.partial(record_through, function))
