"""Builtins and library functions that iterate, or call back a function that they are given."""

import functools
import heapq
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Instruction
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.hooks import iterable
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import TrackedArray, TrackedNumber, TrackedReal, replaces, wrap
from dispatchad.tracking.conditions import needs_guard
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.tracked import Wholes
from dispatchad.tracking.unsure_types import note_unsure
from dispatchad.tracking.values import last_stretch
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed

_FEW = 32  # terms, which are as quickly added one by one
_PLAIN_REALS = frozenset({float, int, bool, np.float64, np.int64})


def _seeing(function: Callable[..., Any], place: int | None = None) -> Callable[..., Any]:
    """`function`, seeing the callback at `place` or under `key`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("key") is not None:
            kwargs["key"] = see(kwargs["key"])
        seen = [see(x) if i == place and x is not None else x for i, x in enumerate(args)]
        return function(*seen, **kwargs)

    return call


_function: Any
for _function in (map, filter, functools.reduce, functools.cmp_to_key, itertools.starmap):
    replaces(_function)(_seeing(_function, 0))
for _function in (itertools.takewhile, itertools.dropwhile, itertools.filterfalse):
    replaces(_function)(_seeing(_function, 0))
replaces(heapq.merge)(_seeing(heapq.merge))
for _function in (heapq.nsmallest, heapq.nlargest):
    replaces(_function)(_seeing(_function, 2))
replaces(itertools.groupby)(_seeing(itertools.groupby, 1))
BOUND_METHODS[list] = lambda bound: _seeing(bound) if bound.__name__ == "sort" else None


def _over_iterables(function: Callable[..., Any], count: int | None) -> Callable[..., Any]:
    """`function`, seeing into `__iter__` of its first `count` arguments."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(
            *map(iterable, args[:count]), *args[len(args[:count]) :], **consumed(kwargs)
        )

    return reads_exactly(call)


for _function in (list, tuple, enumerate):
    replaces(_function)(_over_iterables(_function, 1))
for _function in (zip, itertools.chain, itertools.product):
    replaces(_function)(_over_iterables(_function, None))


@replaces(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    step = HOOKS.add if func is None else see(func)
    return itertools.accumulate(HOOKS.iterable(iterable), step, initial=initial)


def _is_filled(x: Any) -> bool:
    return type(x) is TrackedArray and x.ndim > 0 and x.size > 0


def _sum_of_rows(items: list[Any], start: Any) -> Any:
    """One instruction for a list that a staged loop has filled, and otherwise None."""
    numbers = itertools.takewhile(
        lambda x: type(x) in (TrackedNumber, TrackedReal), reversed(items)
    )
    last = list(numbers)[::-1] if len(items) > _FEW else []
    first, rows = last_stretch([x.node for x in last]) if last else (0, None)
    if rows is None or rows.dtype != float:
        return None
    total, before = np.sum(wrap(rows)), items[: len(items) - len(last) + first]
    is_numpys = TrackedReal in map(type, last[first:])
    return HOOKS.add(sum_(before, start), total if is_numpys else as_number(total))


@replaces(sum)
@reads_exactly
def sum_(items: Any, /, start: Any = 0) -> Any:
    if _is_filled(items) and items.dtype.kind in "fc":
        return HOOKS.add(start, np.sum(items, axis=0))
    if isinstance(start, str | bytes):
        return sum(items, start)
    if type(items) is list and (total := _sum_of_rows(iterable(items), start)) is not None:
        return total
    # Terms are added as they come, since a generator may yield one buffer again and again.
    terms = iter(iterable(items))
    leading: list[Any] = []
    for term in terms:
        if type(term) not in _PLAIN_REALS or type(start) not in _PLAIN_REALS:
            total = sum(leading, start)
            return functools.reduce(HOOKS.add, itertools.chain([term], terms), total)
        leading.append(term)
    return sum(leading, start)


def _can_select(items: list[Any]) -> bool:
    """Whether one dtype holds whichever of `items` is chosen, so that a tape needs no guard."""
    tracked = [x for x in items if isinstance(x, TrackedReal)]
    plains = [x for x in items if not isinstance(x, TrackedReal)]
    if not any(needs_guard(x.node) for x in tracked) or set(map(type, plains)) - _PLAIN_REALS:
        return False
    dtypes = {x.dtype for x in tracked}
    if dtypes == {np.dtype(np.intp)}:
        return all(isinstance(x, int | np.int64) and abs(int(x)) < 2**62 for x in plains)
    is_exact = all(type(x) is not bool and (type(x) is not int or abs(x) < 2**53) for x in plains)
    return dtypes == {np.dtype(float)} and is_exact


def _select(beats: Callable[[Any, Any], Any], items: list[Any]) -> Any:
    """The first of `items` that no later one beats."""
    best = chosen = items[0]
    for item in items[1:]:
        wins = beats(item, best)
        if status(wins) > CONSTANT:
            best = np.where(wins, item, best)[()]
            note_unsure(best.node, wins.node, {x.__class__ for x in items})
            wins = wins.peek()
        elif wins:
            best = item
        chosen = item if wins else chosen
    node = best.node if isinstance(best, TrackedReal) else None
    if isinstance(chosen, int) and type(node) is Instruction and node.dtype.kind == "f":
        node.tape.states.of(Wholes).add(node)
    is_python = type(chosen) is TrackedNumber or not isinstance(chosen, np.generic)
    return as_number(best) if is_python else best


def _is_tracked_vector(x: Any) -> bool:
    return _is_filled(x) and x.ndim == 1 and x.dtype.kind == "f" and status(x) > CONSTANT


def _extreme(builtin: Any, beats: Callable[[Any, Any], Any], locate: Any) -> Callable[..., Any]:
    def choose(*args: Any, key: Any = None, **kwargs: Any) -> Any:
        if key is not None or not args or (kwargs and len(args) > 1):
            return builtin(*args, key=key and see(key), **kwargs)
        items = args[0] if len(args) == 1 else args
        if _is_tracked_vector(items) and not np.isnan(items).any():
            return items[locate(items)]
        items = list(iterable(items))
        return _select(beats, items) if _can_select(items) else builtin(items, **kwargs)

    return choose


@replaces(sorted)
def sorted_(items: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    if key is None and _is_tracked_vector(items) and not np.isnan(items).any():
        return list(items[np.argsort(-items if reverse else items, kind="stable")])
    return sorted(iterable(items), key=key and see(key), reverse=reverse)


replaces(max)(_extreme(max, operator.gt, np.argmax))
replaces(min)(_extreme(min, operator.lt, np.argmin))
