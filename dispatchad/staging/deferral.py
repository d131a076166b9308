"""Calls of `zip` and the like, put off so that staging can see what they were given."""

import collections
import inspect
import itertools
import math
import types
from typing import Any, NamedTuple

import numpy as np

from dispatchad.packages import is_users
from dispatchad.rewriting import see
from dispatchad.staging.tables import gives_rows, is_series
from dispatchad.tracking import Tracked, TrackedArray

_COMBINERS = (itertools.pairwise, itertools.product, itertools.combinations)
ARRANGERS = (zip, enumerate, reversed, map, range, itertools.islice, *_COMBINERS)


class Deferred(NamedTuple):
    """A call of `zip` or the like that has not been made, as a loop that is offered gets it."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def deferred(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is range and not any(isinstance(x, Tracked) for x in args):
        return range(*args, **kwargs)
    return Deferred(function, args, kwargs)


def is_generator_function(function: Any) -> bool:
    """Whether it is one of the user's. Calling it then only binds the arguments."""
    function = function.__func__ if type(function) is types.MethodType else function
    is_plain = type(function) is types.FunctionType
    return (
        is_plain and bool(function.__code__.co_flags & inspect.CO_GENERATOR) and is_users(function)
    )


def has_generator(x: Any) -> bool:
    return type(x) is Deferred and (
        is_generator_function(x.function) or any(map(has_generator, x.args))
    )


def realised(x: Any) -> Any:
    """What the code as written would have had."""
    if type(x) is not Deferred:
        return x
    return see(x.function)(*map(realised, x.args), **x.kwargs)


def length_of(x: Any) -> int | None:
    """How many items it has, if staging can index them. None of the user's code runs."""
    kind = type(x)
    if kind is range:
        return max(0, -((x.start - x.stop) // x.step))
    if kind is np.ndarray or kind is TrackedArray:
        return x.shape[0] if x.shape else None
    if kind in (list, tuple, collections.deque) or is_series(x):
        return len(x)
    if kind is not Deferred or has_generator(x):
        return None
    if x.function is itertools.islice:
        is_simple = len(x.args) == 2 and type(x.args[1]) is int and x.args[1] >= 0
        whole = length_of(x.args[0]) if is_simple else None
        return whole and min(whole, x.args[1])
    if x.function is range:
        bounds = [one.peek() if isinstance(one, Tracked) else one for one in x.args]
        is_valid = 0 < len(bounds) < 3 and all(isinstance(one, int | np.integer) for one in bounds)
        return length_of(range(*bounds)) if is_valid else None
    if gives_rows(x.function):
        return len(x.function.__self__)
    firsts = dict.fromkeys((enumerate, itertools.combinations), x.args[:1])
    sequences = {**firsts, map: x.args[1:]}.get(x.function, x.args)
    lengths = [n for n in map(length_of, sequences) if n is not None]
    if not lengths or len(lengths) < len(sequences):
        return None
    return _combined_length(x, lengths) if x.function in _COMBINERS else min(lengths)


def _combined_length(x: Deferred, lengths: list[int]) -> int | None:
    if x.function is itertools.pairwise:
        return max(lengths[0] - 1, 0)
    is_product = x.function is itertools.product
    number = x.kwargs.get("repeat", 1) if is_product else x.kwargs.get("r", x.args[-1])
    if type(number) is not int or number < 0:
        return None
    return int(math.prod(lengths) ** number) if is_product else math.comb(lengths[0], number)


def holds_items(x: Any) -> bool:
    """Whether an iterator over it keeps items, so that it cannot be taken up part of the way."""
    if type(x) is not Deferred:
        return False
    holds = gives_rows(x.function) or is_generator_function(x.function) or x.function in _COMBINERS
    return holds or any(map(holds_items, x.args))
