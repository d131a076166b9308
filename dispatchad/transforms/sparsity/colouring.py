"""Seeds that recover a sparse Jacobian from a few products, and where each entry then lies."""

import itertools
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array
from dispatchad.transforms.sparsity.patterns import Pattern

_MOST_RUNS, _SHORTEST_RUN = 8, 256


class Compression(NamedTuple):
    """Columns of one colour share a tangent, and rows of one colour a cotangent.

    A colour of -1 takes part in none. `places` locates each stored entry of the pattern in the
    forward products, flattened, followed by the reverse products, flattened.

    If the rows make up a few `runs`, each with the same colours in every row, those serve instead.
    """

    column_colours: Array
    row_colours: Array
    places: Array
    runs: list[tuple[range, Array]]

    @property
    def seeds(self) -> int:
        return int(self.column_colours.max(initial=-1) + self.row_colours.max(initial=-1) + 2)


def _greedy(pattern: Pattern) -> Array:
    """A colour for each row of a CSR array, such that rows of one colour share no column."""
    taken = [0] * pattern.shape[1]  # for each column, a bit for each colour that has it
    colours = []
    starts, columns = pattern.indptr.tolist(), pattern.indices.tolist()
    for start, stop in itertools.pairwise(starts):
        own, clashes = columns[start:stop], 0
        for column in own:
            clashes |= taken[column]
        lowest_free = ~clashes & (clashes + 1)
        for column in own:
            taken[column] |= lowest_free
        colours.append(lowest_free.bit_length() - 1 if own else -1)
    return np.array(colours, np.intp)


def _column_colours(pattern: Pattern) -> Array:
    """Where rows are made of blocks, a column's last place in any row will do, and is quick."""
    starts, columns = pattern.indptr, pattern.indices
    places = np.arange(len(columns), dtype=starts.dtype) - np.repeat(starts[:-1], np.diff(starts))
    colours = np.full(pattern.shape[1], -1, places.dtype)
    np.maximum.at(colours, columns, places)
    rises = (np.diff(colours[columns]) > 0) | (places[1:] == 0)
    return colours.astype(np.intp) if rises.all() else _greedy(pattern.T.tocsr())


def _rows_for_reverse_mode(pattern: Pattern) -> Array:
    """The dense rows, each of which would force as many colours as it has entries."""
    lengths = np.diff(pattern.indptr)
    longest_left = np.append(np.sort(lengths)[::-1], 0)
    seeds = longest_left + np.arange(len(longest_left))
    taken_out = int(seeds.argmin())
    if 2 * seeds[taken_out] > seeds[0]:  # too little gain to pay for a second sweep
        taken_out = 0
    if np.bincount(pattern.indices).max(initial=0) < seeds[taken_out]:
        return np.asarray(lengths > 0)
    return np.asarray(lengths > longest_left[taken_out])


def _only_rows(pattern: Pattern, chosen: Array) -> Pattern:
    if chosen.all():
        return pattern
    lengths = np.diff(pattern.indptr)
    keep = np.repeat(chosen, lengths)
    starts = np.concatenate([[0], np.cumsum(lengths * chosen)])
    return type(pattern)((pattern.data[keep], pattern.indices[keep], starts), pattern.shape)


def _runs(pattern: Pattern, colours: Array) -> list[tuple[range, Array]]:
    """See `Compression`. There are none if the rows are less regular than that."""
    starts, height = pattern.indptr, pattern.shape[0]
    cuts = [0, *(np.flatnonzero(np.diff(starts, 2)) + 1)[:_MOST_RUNS].tolist(), height]
    if len(cuts) > min(_MOST_RUNS, height // _SHORTEST_RUN) + 1:
        return []
    runs = []
    for first, stop in itertools.pairwise(cuts):
        own = colours[pattern.indices[starts[first] : starts[stop]]].reshape(stop - first, -1)
        if (own != own[0]).any():
            return []
        runs += [(range(first, stop), own[0].copy())] if own.size else []
    return runs


def compress(pattern: Pattern) -> Compression:
    height, width = pattern.shape
    in_reverse = _rows_for_reverse_mode(pattern)
    column_colours, row_colours = np.full(width, -1), np.full(height, -1)
    if in_reverse.any():
        row_colours = _greedy(_only_rows(pattern, in_reverse))
    lengths, columns = np.diff(pattern.indptr), pattern.indices
    if lengths[~in_reverse].any():
        column_colours = _column_colours(_only_rows(pattern, ~in_reverse))
    if not in_reverse.any() and (runs := _runs(pattern, column_colours)):
        return Compression(column_colours, row_colours, np.zeros(0, np.intp), runs)
    rows = np.repeat(np.arange(height), lengths)
    forward_size = (column_colours.max(initial=-1) + 1) * height
    places = np.where(
        in_reverse[rows],
        forward_size + row_colours[rows] * width + columns,
        column_colours[columns] * height + rows,
    )
    return Compression(column_colours, row_colours, places, [])
