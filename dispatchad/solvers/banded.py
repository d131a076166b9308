"""Gaussian elimination within a narrow band, as loops on the tape.

It does not pivot, so it is only for a caller that can tell when a solution is poor.
"""

from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.indexing import scatter_add, stack
from dispatchad.primitives.layout import reshape_to
from dispatchad.solvers.building import row, scan

_WIDEST = 4  # diagonals on either side


class Band(NamedTuple):
    """In this `order` of the unknowns, no entry is more than `width` from the diagonal."""

    order: Array
    width: int
    places: Array  # of the entries, in a table with a row for each unknown

    def factors(self, entries: Value, shift: float) -> Value:
        """Each row holds that of `L`, one over the pivot, and the rest of that of `U`."""
        size, width = len(self.order), self.width
        start = np.tile(shift * np.eye(2 * width + 1)[width], size)
        table = scatter_add(start, entries, self.places, span=1, after=0)
        table = reshape_to(table, (size, 2 * width + 1))

        def eliminate(i: Value, *above: Value) -> list[Value]:
            own = _entries(row(table, i))
            for j, (reciprocal, *rest) in enumerate(map(_entries, above)):
                own[j] = own[j] * reciprocal
                for k, x in enumerate(rest, j + 1):
                    own[k] = own[k] - own[j] * x
            own[width] = 1 / own[width]
            return [*above[1:], stack(own[width:], -1), stack(own, -1)]

        return scan(size, [np.zeros(width + 1)] * width, eliminate)[-1]

    def solve(self, factors: Value, right: Value) -> Value:
        size, width, blank = len(self.order), self.width, [0.0] * self.width

        def down(i: Value, *earlier: Value) -> list[Value]:
            x = row(right, row(self.order, i))
            for weight, other in zip(_entries(row(factors, i)), earlier, strict=False):
                x = x - weight * other
            return [*earlier[1:], x, x]

        def up(i: Value, *later: Value) -> list[Value]:
            reciprocal, *weights = _entries(row(factors, size - 1 - i))[width:]
            x = row(halfway, size - 1 - i)
            for weight, other in zip(weights, later, strict=True):
                x = x - weight * other
            return [x * reciprocal, *later[:-1], x * reciprocal]

        halfway = scan(size, blank, down)[-1]
        return row(scan(size, blank, up)[-1], size - 1 - np.argsort(self.order))


def _entries(vector: Value) -> list[Value]:
    return [row(vector, i) for i in range(vector.shape[0])]


def band_of(rows: Array, columns: Array, size: int) -> Band | None:
    """The narrowest that is found for entries at these places, if it is narrow enough."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    links = csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    bands = []
    for order in (np.arange(size), csgraph.reverse_cuthill_mckee(links).astype(np.intp)):
        ranks = np.argsort(order)
        offsets = ranks[columns] - ranks[rows]
        width = int(np.abs(offsets).max(initial=1))
        bands.append(Band(order, width, ranks[rows] * (2 * width + 1) + width + offsets))
    narrowest = min(bands, key=lambda band: band.width)
    return narrowest if narrowest.width <= _WIDEST else None
