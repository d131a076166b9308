"""The cotangent of several shifted slices of a long array, in one pass over it.

Adding each slice's cotangent in turn takes a pass each. Here the array is cut where any slice
starts or stops, and each piece is the sum of the shifted cotangents that cover it. The cheap
arithmetic behind those is repeated for each shift, so that none of it is stored.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

from dispatchad.ir import Instruction, Shape, Value, shape_of
from dispatchad.primitives import arithmetic, indexing, layout
from dispatchad.primitives.region import Region

_LONG = 20_000  # elements; a shorter array stays in the cache between passes
_WIDEST_EDGE = 4
_DEEPEST = 8
_CHEAP = frozenset(
    {
        arithmetic.add,
        arithmetic.subtract,
        arithmetic.multiply,
        arithmetic.negative,
        arithmetic.scale,
    }
)


def is_shift(shape: Shape, at: Region) -> bool:
    """Whether `at` takes all of a long vector but for a few elements at its ends."""
    if len(shape) != 1 or shape[0] < _LONG or not isinstance(at.axes[0], range):
        return False
    return at.axes[0].step == 1 and len(at.axes[0]) >= shape[0] - _WIDEST_EDGE


def _part(x: Value, part: range, depth: int, known: dict[tuple[int, range], Value]) -> Value:
    if shape_of(x)[-1:] in ((), (1,)):
        return x
    if (id(x), part) not in known:
        if depth and type(x) is Instruction and x.primitive in _CHEAP:
            found = x.primitive(*[_part(operand, part, depth - 1, known) for operand in x.operands])
        else:
            found = indexing.part_along(x, -1, part)
        known[id(x), part] = found
    return known[id(x), part]


def sum_of_shifts(terms: Sequence[tuple[Value, range]], shape: Shape) -> Value:
    """An array of `shape`: the sum of the terms, each along its part of the last axis."""
    cuts = sorted({0, shape[-1]}.union(*[(at.start, at.stop) for _, at in terms]))
    pieces = []
    known: dict[tuple[int, range], Value] = {}
    for start, stop in itertools.pairwise(cuts):
        covering = [
            _part(term, range(start - at.start, stop - at.start), _DEEPEST, known)
            for term, at in terms
            if at.start <= start and stop <= at.stop
        ]
        total = functools.reduce(operator.add, covering) if covering else terms[0][0].dtype.type(0)
        pieces.append(layout.broadcast_to(total, (*shape[:-1], stop - start)))
    return indexing.concatenate(pieces, -1)
