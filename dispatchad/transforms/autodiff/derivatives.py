"""Products with a Jacobian, and the whole of one, as sweeps over a tape."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array, DType, Instruction, Shape, Tape, Value
from dispatchad.ir.graph import graph_of
from dispatchad.ir.walks import at_every_depth
from dispatchad.primitives import arithmetic, indexing
from dispatchad.primitives.arithmetic import cast, complex_dtype, conj
from dispatchad.primitives.indexing import concatenate
from dispatchad.primitives.layout import raveled, reshape_to, swap_last, zeros
from dispatchad.transforms.autodiff import forward, reverse
from dispatchad.transforms.loops.unrolling import unrolled, unrolled_length
from dispatchad.transforms.sparsity.colouring import Compression, compress
from dispatchad.transforms.sparsity.patterns import Pattern, TooDenseError, jacobian_pattern

# A batch of seeds is split if one tangent or cotangent would have more elements than this.
_LARGEST_BATCH = 1 << 24
# A dense Jacobian is worth compressing from this many seeds, if that saves this factor.
MANY_SEEDS, _WORTHWHILE_SAVING = 32, 3
_SHORT_TAPE = 1500  # instructions, over all the columns
_LONGEST_UNROLLED = 50_000  # instructions, in which to look for a pattern on the off chance


class Sparse(NamedTuple):
    """A block of a derivative: a boolean CSR array, and the value of each entry that it stores."""

    entries: Value
    pattern: Pattern


def _size(x: Value) -> int:
    return math.prod(x.shape)


def _dtype(y: Value, x: Value) -> DType:
    """That of a Jacobian's entries."""
    return complex_dtype(x.dtype) if y.dtype.kind == "c" else x.dtype


@dataclasses.dataclass
class Differentiator:
    """With `numeric`, it computes on a recording's numbers. Otherwise it appends to the tape."""

    tape: Tape
    inputs: Sequence[Instruction]
    numeric: bool = False
    scale: Callable[..., Value] = arithmetic.scale

    def vjp(self, y: Value, seed: Value, batch: Shape = ()) -> list[Value]:
        """The gradient of `Re vdot(seed, y)`. A complex cotangent is a gradient's conjugate."""
        seeds = {y: conj(cast(seed, y.dtype))} if self.tape.varies(y) else {}
        pulled = reverse(self.tape, seeds, self.inputs, batch, self.numeric, self.scale)
        return list(map(conj, pulled))

    def _rows(self, y: Value, seed: Value, batch: Shape = ()) -> list[Value]:
        """`seed @ J`, for a real seed. Each part of a complex output takes a sweep."""
        found = self.vjp(y, seed, batch)
        if y.dtype.kind != "c":
            return found
        return [a + b * 1j for a, b in zip(found, self.vjp(y, seed * 1j, batch), strict=True)]

    def jvp(
        self, ys: Sequence[Value], seeds: dict[Instruction, Value], batch: Shape = ()
    ) -> list[Value]:
        return forward(self.tape, seeds, ys, batch, self.numeric, self.scale)

    def gradient(self, y: Value) -> list[Value]:
        return self._rows(y, np.ones(y.shape, y.dtype) if y.shape else y.dtype.type(1))

    def jacobian(self, ys: Sequence[Value], by_rows: bool) -> list[Value]:
        """For each output and then each input, the block of the Jacobian."""
        if by_rows:
            return [block for y in ys for block in self._pulled(y, np.arange(_size(y)))]
        columns = [self._pushed(ys, x, np.arange(_size(x))) for x in self.inputs]
        return [swap_last(block) for row in zip(*columns, strict=True) for block in row]

    def sparse_jacobian(self, ys: Sequence[Value]) -> list[Sparse]:
        blocks = []
        for y, x in itertools.product(ys, self.inputs):
            pattern = self._pattern(y, x)
            blocks.append(Sparse(self._entries(y, x, compress(pattern)), pattern))
        return blocks

    def compressed_jacobian(self, ys: Sequence[Value], by_rows: bool) -> list[Value]:
        """As `jacobian`, by way of the pattern where that saves seeds."""
        y, x = ys[0], self.inputs[0]
        seeds, size = min(_size(y), _size(x)), _size(y) * _size(x)
        if len(ys) > 1 or len(self.inputs) > 1:
            return self.jacobian(ys, by_rows)
        if seeds < MANY_SEEDS:
            is_special = not by_rows and self._has_own_columns(y, x)
            return [self._specialised(y, x)] if is_special else self.jacobian(ys, by_rows)
        length = unrolled_length(self.tape.instructions)
        if length > max(_LONGEST_UNROLLED, size):
            return self.jacobian(ys, by_rows)
        try:
            pattern = self._pattern(y, x, budget=4 * size + 16 * length)
        except TooDenseError:
            return self.jacobian(ys, by_rows)
        if _WORTHWHILE_SAVING * pattern.nnz > size:
            return self.jacobian(ys, by_rows)
        compression = compress(pattern)
        if _WORTHWHILE_SAVING * compression.seeds > seeds:
            return self.jacobian(ys, by_rows)
        entries = self._entries(y, x, compression)
        places = np.ravel_multi_index(pattern.nonzero(), pattern.shape)
        flat = indexing.scatter(zeros((size,), entries.dtype), entries, places, span=1, after=0)
        return [reshape_to(flat, pattern.shape)]

    def _pattern(self, y: Value, x: Instruction, budget: float = math.inf) -> Pattern:
        graph = unrolled(graph_of(self.tape, [y], guards=()))
        return jacobian_pattern(graph, self.tape.inputs.index(x), budget)

    def _has_own_columns(self, y: Value, x: Instruction) -> bool:
        """Whether a short tape takes a few parameters apart to make a long output, as fits do."""
        readers = [e for e in self.tape.instructions if any(one is x for one in e.operands)]
        is_taken_apart = all(e.primitive is indexing.read for e in readers)
        return is_taken_apart and self._is_short_and_wide(y, _size(x))

    def _is_short_and_wide(self, y: Value, seeds: int) -> bool:
        """Whether it pays to compile code of its own for each seed."""
        length = seeds * unrolled_length(self.tape.instructions)
        return not self.numeric and 0 < length <= _SHORT_TAPE and _size(y) > MANY_SEEDS

    def _specialised_runs(self, y: Value, x: Instruction, compression: Compression) -> Value:
        colours = compression.column_colours.reshape(x.shape)
        seeds = ((colours == colour).astype(x.dtype) for colour in range(compression.seeds))
        columns = [cast(raveled(self.jvp([y], {x: seed})[0]), _dtype(y, x)) for seed in seeds]
        parts = [
            indexing.stack([indexing.part_along(columns[colour], -1, rows) for colour in own], -1)
            for rows, own in compression.runs
        ]
        return concatenate(list(map(raveled, parts)), -1)

    def _specialised(self, y: Value, x: Instruction) -> Value:
        """Code for each column, from which the terms that a zero in its seed cancels are gone."""
        units = np.eye(_size(x), dtype=x.dtype).reshape(_size(x), *x.shape)
        columns = [self.jvp([y], {x: unit})[0] for unit in units]
        return indexing.stack([reshape_to(column, (_size(y),)) for column in columns], -1)

    def _entries(self, y: Value, x: Instruction, compression: Compression) -> Value:
        if compression.runs and self._is_short_and_wide(y, compression.seeds):
            return self._specialised_runs(y, x, compression)
        products, dtype = [], _dtype(y, x)
        if compression.column_colours.max(initial=-1) >= 0:
            products += self._pushed([y], x, compression.column_colours)
        if compression.row_colours.max(initial=-1) >= 0:
            products.append(self._pulled(y, compression.row_colours)[self.inputs.index(x)])
        if not products:
            return np.zeros(0, dtype)
        if runs := compression.runs:
            return concatenate([cast(_run_of(products[0], *run), dtype) for run in runs], -1)
        if len(products) == 1:
            return cast(indexing.take(products[0], compression.places, span=2, after=0), dtype)
        flat = concatenate([cast(reshape_to(p, (_size(p),)), dtype) for p in products], -1)
        return indexing.take(flat, compression.places, span=1, after=0)

    def _pulled(self, y: Value, colours: Array) -> list[Value]:
        """For each input, a matrix with a row for each colour of the elements of `y`."""
        parts = [self._rows(y, seed, seed.shape[:1]) for seed in self._seeds(y, colours)]
        return [_as_matrix(pieces) for pieces in zip(*parts, strict=True)]

    def _pushed(self, ys: Sequence[Value], x: Instruction, colours: Array) -> list[Value]:
        """For each output, a matrix with a row for each colour of the elements of `x`."""
        parts = [self.jvp(ys, {x: seed}, seed.shape[:1]) for seed in self._seeds(x, colours)]
        return [_as_matrix(pieces) for pieces in zip(*parts, strict=True)]

    def _seeds(self, like: Value, colours: Array) -> Iterator[Array]:
        """Batches of seeds, each of which is 1 at the elements of one colour."""
        count = int(colours.max(initial=-1)) + 1
        entries = itertools.chain(self.inputs, at_every_depth(self.tape.instructions))
        shapes = {entry.shape for entry in entries}
        step = max(1, _LARGEST_BATCH // max(1, *map(math.prod, shapes)))
        for start in range(0, max(count, 1), step):
            batch = np.arange(start, min(start + step, count))
            yield (batch[:, None] == colours).astype(like.dtype).reshape(len(batch), *like.shape)


def _run_of(products: Value, rows: range, colours: Array) -> Value:
    """The entries of rows that all have the same colours. It takes no table of places."""
    part = indexing.part_along(products, -1, rows)
    return raveled(swap_last(indexing.take(part, colours, span=1, after=1)))


def _as_matrix(pieces: Sequence[Value]) -> Value:
    rows = [reshape_to(piece, (piece.shape[0], math.prod(piece.shape[1:]))) for piece in pieces]
    return rows[0] if len(rows) == 1 else concatenate(rows, -2)
