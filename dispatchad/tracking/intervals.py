"""The bounds of an integer that is computed from loop counters, which make many guards needless."""

import collections
import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Instruction, Operand, Primitive
from dispatchad.primitives import arithmetic, ufuncs

_DEEPEST = 8  # instructions, through which to look back


class Interval(NamedTuple):
    low: int
    high: int

    def lies_within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high


ANY = Interval(-(2**63), 2**63 - 1)
# Each takes its extremes at the ends of its operands' intervals.
_MONOTONE: dict[Primitive, Callable[..., int]] = {
    arithmetic.add: operator.add,
    arithmetic.subtract: operator.sub,
    arithmetic.multiply: operator.mul,
    arithmetic.negative: operator.neg,
}


class Counters(dict[Instruction, Interval]):
    """Those of a tape's inputs whose bounds are known."""


def interval_of(x: Operand, depth: int = _DEEPEST) -> Interval:
    if type(x) is not Instruction:
        is_whole = isinstance(x, int | np.integer)
        return Interval(int(x), int(x)) if is_whole else ANY  # type: ignore[arg-type]
    if x.dtype.kind == "b":
        return Interval(0, 1)
    if x.dtype != np.int64 or not depth:
        return ANY
    if not x.operands:
        return x.tape.states.get(Counters, {}).get(x, ANY)  # type: ignore[no-any-return]
    found = applied(x.primitive, [interval_of(one, depth - 1) for one in x.operands])
    return found if found.lies_within(*ANY) else ANY


def applied(primitive: Primitive, operands: list[Interval]) -> Interval:
    """Bounds on the result, were there no limit to an integer's size."""
    last = operands[-1]
    if primitive in _MONOTONE or (primitive is ufuncs.floor_divide and last.low > 0):
        function: Callable[..., int] = _MONOTONE.get(primitive, operator.floordiv)
        ends = [function(*corner) for corner in itertools.product(*operands)]
        return Interval(min(ends), max(ends))
    if primitive is ufuncs.remainder and last.low > 0:
        return Interval(0, last.high - 1)
    if primitive is arithmetic.where:
        return Interval(min(operands[1].low, last.low), max(operands[1].high, last.high))
    return last if primitive is arithmetic.convert else ANY


def constant_difference(a: Operand, b: Operand) -> int | None:
    """`a - b` for two integers, if it is the same whatever the counters are."""
    terms: dict[Instruction | None, int] = collections.defaultdict(int)
    _add_terms(terms, a, 1)
    _add_terms(terms, b, -1)
    constant = terms.pop(None, 0)
    return None if any(terms.values()) else constant


def _add_terms(terms: dict[Instruction | None, int], x: Any, factor: int) -> None:
    if type(x) is not Instruction:
        terms[None] += factor * int(x)
    elif x.primitive in (arithmetic.add, arithmetic.subtract):
        _add_terms(terms, x.operands[0], factor)
        _add_terms(terms, x.operands[1], factor if x.primitive is arithmetic.add else -factor)
    elif x.primitive is arithmetic.multiply and {Instruction} != set(map(type, x.operands)):
        other, constant = sorted(x.operands, key=lambda one: type(one) is not Instruction)
        _add_terms(terms, other, factor * int(constant))  # type: ignore[arg-type]
    else:
        terms[x] += factor
