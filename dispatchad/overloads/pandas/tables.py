"""Between Series or DataFrames and the tracked arrays within them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dispatchad import trees
from dispatchad.errors import UntrackedError
from dispatchad.ir import refuse
from dispatchad.overloads.numpy import creation
from dispatchad.overloads.pandas.column import Column, bare, holds_numbers
from dispatchad.private_names import block_arrays, column_values
from dispatchad.tracking import Tracked, TrackedArray, plain
from dispatchad.tracking.exits import CONSTANT, PLAIN, status
from dispatchad.tracking.holders import HOLDERS, Holder
from dispatchad.tracking.workspace_views import resolved
from dispatchad.tracking.workspaces import WORKSPACES

TABLES = (pd.Series, pd.DataFrame)
# pandas would skip the NaN that stands in the array's own memory.
_SHARED = (
    "this table shares its memory with an array into which tracked values were stored afterwards. "
    "Make the table after the store, or assign to its column"
)


def is_table(x: object) -> bool:
    return issubclass(type(x), TABLES)


def columns_of(table: Any) -> list[Any]:
    if table.ndim == 1:
        return block_arrays(table)
    return [column_values(table, position) for position in range(table.shape[1])]


def _tracked_columns(table: Any) -> trees.Children:
    if WORKSPACES and any(resolved(x) is not x for x in block_arrays(table)):
        raise refuse(UntrackedError(_SHARED))
    if Column not in map(type, block_arrays(table)):
        return {}
    return {i: x.numbers for i, x in enumerate(columns_of(table)) if type(x) is Column}


def with_columns(table: Any, new: trees.Children) -> Any:
    """A table with other arrays at these positions."""
    if not new:
        return table
    arrays = {i: Column(x) if type(x) is TrackedArray else x for i, x in new.items()}
    if table.ndim == 1:
        return pd.Series(arrays[0], table.index, name=table.name, copy=False)
    made = table.copy(deep=False)
    for position, array in arrays.items():
        made.isetitem(position, array)
    return made


def with_tracked_columns(table: Any, kinds: str = "fc") -> Any:
    """The same, but its columns of these kinds can meet tracked values."""
    found = enumerate(map(_without_mask, columns_of(table)))
    return with_columns(
        table, {i: Column(x) for i, x in found if type(x) is np.ndarray and x.dtype.kind in kinds}
    )


def _without_mask(x: Any) -> Any:
    """A nullable column as floats, in which NaN is missing."""
    return bare(x) if isinstance(x, pd.arrays.FloatingArray | pd.arrays.IntegerArray) else x


def _settled_column(x: Any) -> Any:
    if type(x) is Column:
        return np.array(plain(x.numbers)) if status(x.numbers) <= CONSTANT else x
    if type(x) is not np.ndarray or x.dtype.kind != "O" or status(x) is PLAIN:
        return x
    is_numeric = all(
        one is None
        or isinstance(one, int | float | complex | np.number | np.bool_)
        or _is_scalar(one)
        for one in x
    )
    return _settled_column(Column(bare(x))) if is_numeric else x


def _is_scalar(x: object) -> bool:
    return isinstance(x, Tracked) and not x.shape


def settled(table: Any) -> Any:
    """With tracked scalars gathered into columns, and constant columns made plain."""
    if not any(type(x) is Column or x.dtype == object for x in block_arrays(table)):
        return table
    pairs = [(x, _settled_column(x)) for x in columns_of(table)]
    return with_columns(table, {i: new for i, (old, new) in enumerate(pairs) if new is not old})


def numbers_of(table: Any) -> Any:
    """What `np.asarray` would give, if it could keep derivatives."""
    if not _tracked_columns(table):
        return np.asarray(table)
    columns = columns_of(table)
    if table.ndim == 1:
        return columns[0].numbers
    matrix = (getattr(columns[0], "source", None) or [None])[0]
    sources = [getattr(x, "source", None) for x in columns]
    is_whole = matrix is not None and matrix.shape == table.shape
    if is_whole and all(x and x[0] is matrix and x[1] == i for i, x in enumerate(sources)):
        return matrix
    if not all(type(x) is Column or holds_numbers(x.dtype) for x in columns):
        return table.astype(object).to_numpy()
    return np.stack(list(map(bare, columns)), axis=1)


def labelled(numbers: Any, axes: list[Any], name: Any = None) -> Any:
    """A Series or DataFrame, tracked if `numbers` is. Without axes, `numbers` itself."""
    if not axes:
        return numbers
    if status(numbers) <= CONSTANT:
        numbers = plain(numbers)
        return pd.DataFrame(numbers, *axes) if axes[1:] else pd.Series(numbers, *axes, name=name)
    if len(axes) == 1:
        return pd.Series(Column(numbers), *axes, name=name, copy=False)
    columns = {i: Column(numbers[:, i], (numbers, i)) for i in range(numbers.shape[1])}
    made = pd.DataFrame(columns, axes[0], copy=False)
    made.columns = axes[1]
    return made


def _labeller(table: Any) -> Callable[[Any], Any]:
    return functools.partial(
        labelled, axes=table.axes, name=table.name if table.ndim == 1 else None
    )


def like(table: Any, numbers: Any) -> Any:
    """A table with the labels of another. `numbers` are broadcast to its shape."""
    if np.shape(numbers) != table.shape:
        numbers = creation.array(np.broadcast_to(numbers, table.shape))
    return _labeller(table)(numbers)


HOLDERS.update(dict.fromkeys(TABLES, Holder(_tracked_columns, with_columns, numbers_of, _labeller)))
