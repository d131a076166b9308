"""Ufuncs and other functions, on instances whose classes do not take the call over."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.ir.nesting import suspended
from dispatchad.overloads.numpy.support import record_through
from dispatchad.packages import package_of
from dispatchad.private_names import python_implementation
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked, as_tracked_array, plain
from dispatchad.tracking.calls import (
    FOR_SUBCLASSES,
    OVERLOADS,
    call_overload,
    call_ufunc,
    name_of,
)
from dispatchad.tracking.conditions import NeedsNumberError, is_speculating
from dispatchad.tracking.exits import CONSTANT, map_tracked, no_rule, status
from dispatchad.tracking.tracked import TrackedInstance, is_subclassed, real_instance, stripped

_NUDGE = 1e-3


def _bare(given: Any) -> Any:
    return trees.mapped(stripped, given, trees.items)


def call_and_wrap(ufunc: np.ufunc, how: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    results = call_ufunc(ufunc, how, *_bare((tuple(inputs), kwargs)))
    if how == "at":
        return None
    is_several = type(results) is tuple
    results = results if is_several else (results,)
    outs = kwargs.get("out", (None,) * len(results))
    arguments = (*inputs, *kwargs.get("out", ()))
    wrapper = _first_in_rank(inputs) if kwargs.get("subok", True) else None
    wrapped = [
        _wrapped(
            result, out, wrapper, (ufunc, arguments, i) if how in ("__call__", "outer") else None
        )
        for i, (result, out) in enumerate(zip(results, outs, strict=True))
    ]
    return tuple(wrapped) if is_several else wrapped[0]


def _first_in_rank(inputs: Sequence[Any]) -> Any:
    """The input whose `__array_wrap__` NumPy calls, if that is not a bare array."""
    best = max(filter(is_subclassed, inputs), key=lambda x: x.__array_priority__, default=None)
    has_bare = any(isinstance(x, np.ndarray) and not is_subclassed(x) for x in inputs)
    return None if best is None or (has_bare and best.__array_priority__ < 0) else best


def _wrapped(result: Any, out: Any, wrapper: Any, context: object) -> Any:
    if out is not None:
        is_own = out.__class__.__array_wrap__ is not np.ndarray.__array_wrap__
        return see(out.__array_wrap__)(out, context, False) if is_own else out
    if wrapper is None:
        return result
    array = as_tracked_array(result) if status(result) > CONSTANT else np.asarray(plain(result))
    return see(wrapper.__array_wrap__)(array, context, not array.shape)


def call_with_classes(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """By the overload where the classes change no number, and else through its source."""
    if package_of(function) == "math":
        numbers = [see(float)(x) if is_subclassed(x) and not x.shape else stripped(x) for x in args]
        return call_overload(function, numbers, kwargs)
    if any(callable(x) and not isinstance(x, type) for x in (*args, *kwargs.values())):
        return call_overload(function, *_bare((tuple(args), kwargs)))
    implementation = python_implementation(function) or function
    has_source = inspect.isfunction(implementation)
    calls_method = has_source and implementation.__code__.co_filename.endswith("fromnumeric.py")
    if id(function) in OVERLOADS and not calls_method:
        models = _results_if_indifferent(function, tuple(args), kwargs)
        if models is not None:
            found = call_overload(function, *_bare((tuple(args), kwargs)))
            return kwargs["out"] if kwargs.get("out") is not None else _dressed(found, models[0])
    if not has_source:
        kinds = {x.__class__.__name__ for x in trees.leaves((args, kwargs)) if is_subclassed(x)}
        raise no_rule(f"{name_of(function)} of a {' and a '.join(sorted(kinds))}")
    return record_through(function, *args, **kwargs)


def _results_if_indifferent(function: Callable[..., Any], *given: Any) -> list[Any] | None:
    """Try the plain function with and without the classes. The numbers are nudged, since a zero
    would hide a change of units or a mask.
    """
    if is_speculating():
        raise NeedsNumberError
    nudged = map_tracked(_nudged, given)
    try:
        with suspended(), np.errstate(all="ignore"):
            calls = [_copied(nudged), _bare(_copied(nudged))]
            results = [function(*args, **kwargs) for args, kwargs in calls]
    except Exception:
        if not inspect.isfunction(python_implementation(function) or function):
            raise
        return None  # its own source will raise what there is to raise
    first, second = (trees.leaves(x, trees.items) for x in zip(results, calls, strict=True))
    return results if len(first) == len(second) and all(map(_agree, first, second)) else None


def _nudged(x: Tracked) -> Any:
    if type(x) is TrackedInstance:
        return real_instance(x, lambda part: _nudged(part) if part is stripped(x) else plain(part))
    numbers = x.peek()
    if x.dtype.kind not in "fc":
        return numbers
    size = _NUDGE * (np.abs(np.nan_to_num(numbers)).mean() if x.size else 0.0) or _NUDGE
    return (numbers + size * np.random.default_rng(0).uniform(0.5, 1, x.shape)).astype(x.dtype)


def _copied(given: Any) -> Any:
    return trees.mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, given, trees.items)


def _agree(a: Any, b: Any) -> bool:
    if not isinstance(a, np.ndarray | np.number | float):
        return not isinstance(b, np.ndarray | np.number | float)
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    return a.size == b.size and np.allclose(a.ravel(), b.ravel(), 1e-9, 0, equal_nan=True)


def _dressed(found: Any, model: Any) -> Any:
    """`found`, with the classes and attributes that `model` has."""
    if isinstance(model, tuple | list):
        return trees.rebuilt(model, dict(enumerate(map(_dressed, found, model))))
    if not is_subclassed(model):
        return found
    numbers = as_tracked_array(found)
    numbers = numbers if numbers.ndim == model.ndim else numbers.reshape(model.shape)
    made = TrackedInstance(numbers, type(model), dict(getattr(model, "__dict__", {})))
    return made if status(made) > CONSTANT else plain(made)


FOR_SUBCLASSES.update(ufunc=call_and_wrap, function=call_with_classes)
