"""Between SciPy's sparse matrices and lists of entries.

A sparse matrix of tracked values is an ordinary SciPy object that holds them in place of its
numbers. SciPy itself works out every pattern, on a matrix whose values are serial numbers.
"""

import bisect
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dispatchad.ir import Shape
from dispatchad.overloads.numpy.subclasses.making import new_instance
from dispatchad.overloads.numpy.support import times
from dispatchad.primitives.arithmetic import scale, with_slope_of
from dispatchad.primitives.indexing import scatter_add
from dispatchad.primitives.layout import zeros
from dispatchad.tracking import Tracked, as_tracked_array, plain, strong_operand, wrap
from dispatchad.tracking.exits import PLAIN, Status, no_rule, status

# These hold Python objects, so a mark on the matrix tells how far they are tracked.
ITEMISED = ("lil", "dok")
LEVEL = "_dispatchad_status"
# Entries that SciPy would not store, as they are zero now, but that may have a derivative.
_VANISHED = "_dispatchad_vanished"


class Entries(NamedTuple):
    """Values at plain places. Those at the same place add up."""

    data: Any
    rows: Any
    columns: Any
    shape: Shape
    zeros_are_absent: bool = False  # SciPy would not store them, so they never meet inf or NaN

    def times(self, mine: Any, other: Any) -> Any:
        """The product of some of these values with others."""
        product = mine * other
        if not self.zeros_are_absent:
            return product
        return np.where(mine == 0, times(mine, other), product)

    def transposed(self) -> "Entries":
        return self._replace(rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def adjoint(self) -> "Entries":
        return self.transposed()._replace(data=np.conj(self.data))

    def selected(self, which: Any) -> "Entries":
        return self._replace(
            data=self.data[which], rows=self.rows[which], columns=self.columns[which]
        )

    def flat_places(self) -> Any:
        return self.rows.astype(np.int64) * self.shape[1] + self.columns


def as_matrix(dense: Any) -> Any:
    return new_instance(np.atleast_2d(dense), np.matrix, None)


def is_sparse(x: Any) -> bool:
    return bool(scipy.sparse.issparse(x))


def level_of(matrix: Any) -> Status:
    """The `status` of a sparse matrix's values."""
    return (
        Status(vars(matrix).get(LEVEL, PLAIN)) if matrix.format in ITEMISED else status(matrix.data)
    )


def holds_tracked(x: Any) -> bool:
    """Whether `x` is or holds a sparse matrix that SciPy's own code could not use."""
    if is_sparse(x):
        return level_of(x) > PLAIN
    return isinstance(x, list | tuple) and any(map(holds_tracked, x))


def totals(data: Any, places: Any, size: int) -> Any:
    """The sum of the values at each of `size` places."""
    value = strong_operand(data)
    blank = zeros((size, *value.shape[1:]), value.dtype)
    return wrap(scatter_add(blank, value, places.astype(np.intp), span=1, after=value.ndim - 1))


def joined(parts: list[Entries]) -> Entries:
    data, rows, columns = (np.concatenate([part[i] for part in parts]) for i in range(3))
    return Entries(data, rows, columns, parts[0].shape)


def merged(entries: Entries) -> Entries:
    """With one entry at each place, row by row."""
    places = entries.flat_places()
    if (places[1:] > places[:-1]).all():
        return entries
    unique, groups = np.unique(places, return_inverse=True)
    rows, columns = np.divmod(unique, entries.shape[1])
    return entries._replace(
        data=totals(entries.data, groups, len(unique)), rows=rows, columns=columns
    )


def products(left: Entries, mine: Any, right: Entries, theirs: Any) -> Any:
    """The product of values from two matrices."""
    if not right.zeros_are_absent:
        return left.times(mine, theirs)
    return np.where(theirs == 0, times(mine, theirs), left.times(mine, theirs))


def of_dense(array: Any) -> Entries:
    rows, columns = np.indices(array.shape).reshape(2, -1)
    return Entries(array.ravel(), rows, columns, array.shape)


def serial_numbers(shape: Shape, start: int = 1) -> Any:
    return start + np.arange(np.prod(shape), dtype=float).reshape(shape)


def picked(data: Any, numbers: Any) -> Any:
    """The values with these serial numbers, where 0 stands for a zero."""
    padded = np.concatenate([np.zeros(1, data.dtype), data])
    return padded[np.asarray(numbers).astype(np.intp)]


def with_data(matrix: Any, data: Any) -> Any:
    """A matrix that shares the pattern of another."""
    twin = copy.copy(matrix)
    vars(twin).pop(_VANISHED, None)
    twin.data = data
    return twin


def _items(matrix: Any) -> Entries:
    if matrix.format == "dok":
        (rows, columns), items = np.reshape(list(matrix.keys()), (-1, 2)).T, list(matrix.values())
    else:
        rows = np.repeat(np.arange(matrix.shape[0]), [len(row) for row in matrix.rows])
        columns = np.array([column for row in matrix.rows for column in row])
        items = [item for row in matrix.data for item in row]
    data = wrap(strong_operand(items)).astype(matrix.dtype, copy=False)
    return Entries(data, rows.astype(np.intp), columns.astype(np.intp), matrix.shape)


def stored_entries(matrix: Any) -> Entries:
    if matrix.ndim != 2:
        raise no_rule("a sparse array that is not two-dimensional")
    if level_of(matrix) is PLAIN:
        listed = matrix.tocoo()
        return Entries(listed.data, listed.row, listed.col, matrix.shape)
    if matrix.format in ITEMISED:
        return _items(matrix)
    listed = with_data(matrix, serial_numbers(matrix.data.shape)).tocoo()
    data = matrix.data
    if matrix.format in ("dia", "bsr"):
        data = data.ravel()[listed.data.astype(np.intp) - 1]
    return Entries(data, listed.row, listed.col, matrix.shape)


def unmark(matrix: Any) -> None:
    """For a matrix whose values are plain again."""
    for mark in (LEVEL, _VANISHED):
        vars(matrix).pop(mark, None)


def has_vanished(matrix: Any) -> bool:
    return _VANISHED in getattr(matrix, "__dict__", ())


def entries_of(matrix: Any) -> Entries:
    stored = stored_entries(matrix)
    if not has_vanished(matrix):
        return stored
    vanished, data = vars(matrix)[_VANISHED]
    if getattr(matrix.data, "node", None) is not data:
        # The stored values were changed directly. What that would do to the others is unknown.
        zero = strong_operand(vanished.data)
        vanished = vanished._replace(data=wrap(with_slope_of(zero, scale(zero, np.nan))))
    return joined([stored, vanished])._replace(zeros_are_absent=True)


def class_of(like: Any, format: str) -> Any:
    """The class for `format`, in the family of the matrix or class `like`."""
    is_matrix = issubclass(like if isinstance(like, type) else type(like), scipy.sparse.spmatrix)
    return getattr(scipy.sparse, f"{format}_{'matrix' if is_matrix else 'array'}")


def numbered(entries: Entries, kind: Any, start: int = 1) -> Any:
    """A matrix of class `kind` that holds the serial numbers of entries at distinct places."""
    numbers = serial_numbers(entries.rows.shape, start)
    return kind(class_of(kind, "coo")((numbers, (entries.rows, entries.columns)), entries.shape))


def filled(pattern: Any, data: Any) -> Any:
    """Put values in place of the serial numbers in a new matrix."""
    if pattern.format not in ITEMISED:
        pattern.data = picked(data, pattern.data)
        return pattern
    listed, matrix = pattern.tocoo(), type(pattern)(pattern.shape, dtype=data.dtype)
    for row, column, number in zip(listed.row, listed.col, listed.data, strict=True):
        store(matrix, int(row), int(column), data[int(number) - 1])
    return matrix


def store(matrix: Any, row: int, column: int, value: Any) -> None:
    """Set one item of a list-of-lists or dictionary matrix."""
    vars(matrix)[LEVEL] = max(level_of(matrix), status(value))
    if matrix.format == "dok":
        matrix.pop((row, column), None)
        matrix.setdefault((row, column), value)  # unlike assignment, it converts nothing
        return
    columns, items = matrix.rows[row], matrix.data[row]
    at = bisect.bisect_left(columns, column)
    stop = at + (columns[at : at + 1] == [column])
    columns[at:stop], items[at:stop] = [column], [value]


def assembled(entries: Entries, kind: Any) -> Any:
    if kind is class_of(kind, "coo"):
        return with_data(numbered(entries, kind), entries.data.copy())
    entries = merged(entries)
    return filled(numbered(entries, kind), entries.data)


def pruned(entries: Entries, kind: Any) -> Any:
    """A matrix that stores only the entries that are not zero, but remembers the others."""
    if kind((1, 1)).format not in ("csr", "csc", "coo") or not isinstance(entries.data, Tracked):
        return assembled(entries, kind)
    entries = merged(entries)
    nonzero = np.asarray(plain(entries.data != 0))
    matrix = assembled(entries.selected(nonzero), kind)
    if not nonzero.all():
        matrix.data = as_tracked_array(matrix.data)
        vars(matrix)[_VANISHED] = (entries.selected(~nonzero), matrix.data.node)
    return matrix


def rearranged(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that only moves the entries of the sparse matrices among its arguments."""
    values: list[Any] = []

    def number(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(number, x))
        if not is_sparse(x):
            return plain(x)
        entries, start = merged(entries_of(x)), 1 + sum(map(len, values))
        values.append(entries.data)
        return numbered(entries, class_of(x, x.format), start)

    result = function(*number(args), **{name: number(x) for name, x in kwargs.items()})
    data = np.concatenate(values)
    if not is_sparse(result):
        dense = picked(data, result)
        return as_matrix(dense) if isinstance(result, np.matrix) else dense
    matrix = filled(result, data)
    if any(map(has_vanished, args)) and matrix.ndim == 2:
        return pruned(entries_of(matrix), type(matrix))
    return matrix
