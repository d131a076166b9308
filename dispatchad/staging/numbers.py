"""Numbers whose type depends on the path, as that of a sum which starts as the integer 0 does.

Such a number acts as Python's, which is the stricter, and a computed *rank* says what it really is.
Arithmetic gives the highest rank of its operands.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dispatchad.ir import BOOL, INDEX, DType, Instruction, Value, current_recording
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast
from dispatchad.staging.attempt import Rank, current_attempt
from dispatchad.staging.failures import UnsettledError
from dispatchad.tracking import TrackedNumber, TrackedReal
from dispatchad.tracking.assumptions import SameFloatTypes, assumed
from dispatchad.tracking.conditions import insist
from dispatchad.tracking.intervals import interval_of

WHOLE, FLOAT, NUMPY = range(3)  # Python's int or bool, its float or complex, and NumPy's scalars
_PYTHON_TYPES = {
    bool: (BOOL, WHOLE),
    int: (INDEX, WHOLE),
    float: (np.dtype(float), FLOAT),
    complex: (np.dtype(complex), FLOAT),
}
_LARGEST_INT, _LARGEST_EXACT = 2**62, 2**53


def type_of(x: Any) -> tuple[DType, int] | None:
    """The dtype and the rank that a number shows, or None for anything else."""
    kind = type(x)
    if kind is TrackedNumber:
        return x.dtype, FLOAT if x.dtype.kind in "fc" else WHOLE
    if kind is TrackedReal or issubclass(kind, np.number | np.bool_):
        return x.dtype, NUMPY
    return None if kind is int and abs(x) > _LARGEST_INT else _PYTHON_TYPES.get(kind)


def mixed(x: object) -> Rank | None:
    return current_attempt().ranks.get(id(x))


def rank_of(x: object) -> Any:
    if (found := mixed(x)) is not None:
        return found.value
    return INDEX.type((type_of(x) or (None, NUMPY))[1])


def exactly_as(node: Value, dtype: DType) -> Value:
    """An int that shares a variable with floats is held as a float, so it must fit in one."""
    converted = cast(node, dtype)
    is_widened = node.dtype.kind == "i" and dtype.kind == "f"
    if is_widened and not interval_of(node).lies_within(-_LARGEST_EXACT, _LARGEST_EXACT):
        insist(ufuncs.less(ufuncs.absolute(converted), _LARGEST_EXACT), OverflowError())
    return converted


def number(node: Any, rank: int) -> Any:
    """What the user's code gets for a scalar whose rank is known."""
    if type(node) is Instruction:
        return TrackedReal(node) if rank == NUMPY else TrackedNumber(node)
    if rank == NUMPY:
        return node[()]
    return int(node) if rank == WHOLE and node.dtype.kind == "f" else node.item()


def mixed_number(node: Value, rank: Value, may_be_int: bool) -> Any:
    if type(rank) is not Instruction and type(node) is not Instruction:
        return number(node, int(rank))
    made = TrackedNumber(node)
    current_attempt().ranks[id(made)] = Rank(made, rank, may_be_int)
    return made


@contextlib.contextmanager
def used_alike(operands: Iterable[object]) -> Iterator[None]:
    """The context for code that must not tell which type any of these numbers has."""
    recording = current_recording()
    if recording is None or not any(map(mixed, operands)):
        yield
        return
    assumed(recording).discard(SameFloatTypes)
    yield
    if SameFloatTypes in assumed(recording):
        raise UnsettledError("it tells Python's numbers from NumPy's, and a value may be either")


def ranked(result: Any, *operands: object, divides: bool = False) -> Any:
    """The result of an operator, with the rank that follows from its operands."""
    ranks = list(map(mixed, operands))
    if type(result) is not TrackedNumber or not any(ranks):
        return result
    floor: Any = INDEX.type(FLOAT if divides else WHOLE)
    rank: Any = functools.reduce(ufuncs.maximum, map(rank_of, operands), floor)
    wholes = [
        r.may_be_int if r else rank_of(x) == WHOLE for r, x in zip(ranks, operands, strict=True)
    ]
    may_be_int = all(wholes) and not divides
    if may_be_int and result.dtype.kind == "f":
        is_exact = ufuncs.less(ufuncs.absolute(result.node), _LARGEST_EXACT)
        insist(ufuncs.logical_or(is_exact, cast(rank, BOOL)), OverflowError())
    return mixed_number(result.node, rank, may_be_int)
