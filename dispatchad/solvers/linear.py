"""Linear systems with a function's exact Jacobian, which is kept sparse where it is."""

import functools
from collections.abc import Callable

import numpy as np

from dispatchad.ir import Array, Graph, Instruction, Value
from dispatchad.ir.graph import extracted
from dispatchad.primitives.indexing import scatter_add
from dispatchad.primitives.inverses import inverse_or_nan
from dispatchad.primitives.layout import raveled, reshape_to
from dispatchad.primitives.linalg import matmul
from dispatchad.primitives.sparse import Pattern, sparse_solve
from dispatchad.solvers.banded import band_of
from dispatchad.solvers.building import (
    applied,
    current_tape,
    frozen,
    graph_from,
    size_of,
    type_of,
)
from dispatchad.transforms.autodiff.derivatives import Differentiator
from dispatchad.transforms.loops.unrolling import unrolled, unrolled_length
from dispatchad.transforms.sparsity.patterns import TooDenseError, jacobian_pattern

# Up to this many unknowns a dense inverse is quicker than a sparse factorisation.
_LARGEST_ALWAYS_DENSE, _LARGEST_UNEXAMINED = 100, 8
_DENSEST = 0.2
_LONGEST_UNROLLED = 200_000


class Jacobian:
    """Of a graph's first output in one of its inputs, which are vectors of one length."""

    def __init__(
        self, graph: Graph, position: int, is_dense: bool = False, must_pivot: bool = True
    ) -> None:
        self._graph = extracted(graph.inputs, graph.instructions, graph.outputs[:1], ()).graph
        self._position, self.size = position, size_of(graph.inputs[position])
        places = None if is_dense else self._pattern()
        self._is_diagonal = places is not None and np.array_equal(*places)
        may_be_banded = not (must_pivot or self._is_diagonal)
        self._band = band_of(*places, self.size) if places and may_be_banded else None
        is_large = self.size > _LARGEST_ALWAYS_DENSE
        is_sparse = places is not None and is_large and len(places[0]) < _DENSEST * self.size**2
        # The row and column of each entry, or None for a dense matrix.
        self.places = places if is_sparse or self._is_diagonal or self._band else None

    def _traced(self, build: Callable[..., list[Value]]) -> Graph:
        return graph_from(build, map(type_of, self._graph.inputs), [self._position])

    def _pattern(self) -> tuple[Array, Array] | None:
        is_long = unrolled_length(self._graph.instructions) > _LONGEST_UNROLLED
        if self.size <= _LARGEST_UNEXAMINED or is_long:
            return None
        graph = unrolled(self._traced(functools.partial(applied, self._graph)))
        try:
            rows, columns = jacobian_pattern(graph, self._position).nonzero()
        except TooDenseError:
            return None
        return rows.astype(np.intp), columns.astype(np.intp)

    @functools.cached_property
    def entries(self) -> Graph:
        """From the graph's inputs to the matrix, or to its entries at `places`."""

        def build(*inputs: Instruction) -> list[Value]:
            ys = applied(self._graph, *inputs)
            sweeps = Differentiator(current_tape(), [inputs[self._position]])
            if self.places is None:
                return sweeps.compressed_jacobian(ys, by_rows=False)
            return [sweeps.sparse_jacobian(ys)[0].entries]

        return self._traced(build)

    def at(self, *inputs: Value) -> Value:
        """The entries, with no derivative."""
        return applied(self.entries, *map(frozen, inputs))[0]

    def factors(self, entries: Value, shift: float = 0) -> Value:
        """What `solve` takes for the matrix of these entries, plus `shift` on its diagonal."""
        if self.size == 1:
            return 1 / (raveled(entries) + shift if shift else raveled(entries))
        if self.places is None:
            return inverse_or_nan(entries + shift * np.eye(self.size) if shift else entries)
        if self._band is not None:
            return self._band.factors(entries, shift)
        if self._is_diagonal:
            start = np.full(self.size, float(shift))
            return 1 / scatter_add(start, entries, self.places[0], span=1, after=0)
        start = np.append(np.zeros(entries.shape), np.full(self.size, float(shift)))
        return scatter_add(start, entries, np.arange(entries.shape[0]), span=1, after=0)

    def solve(self, factors: Value, right: Value) -> Value:
        if self._is_diagonal or self.size == 1:
            return factors * right
        if self._band is not None:
            return self._band.solve(factors, right)
        column = reshape_to(right, (self.size, 1))
        if self.places is None:
            return raveled(matmul(factors, column))
        rows, columns = (np.append(x, np.arange(self.size)) for x in self.places)
        pattern = Pattern.of(rows, columns, (self.size, self.size))
        return raveled(sparse_solve(factors, column, pattern=pattern, transposed=False))
