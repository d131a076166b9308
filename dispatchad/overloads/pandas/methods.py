"""The methods that pandas could not do through a column's own interface, or only with a guard.

Each gives NotImplemented for arguments that it leaves to pandas.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.overloads.numpy import creation
from dispatchad.overloads.pandas.column import bare_dtype, holds_numbers
from dispatchad.overloads.pandas.functions import dot, elementwise, have_same_labels
from dispatchad.overloads.pandas.reductions import reduced
from dispatchad.overloads.pandas.tables import columns_of, is_table, labelled, like, numbers_of
from dispatchad.tracking import as_tracked_array
from dispatchad.tracking.elementwise import COMPARISONS
from dispatchad.tracking.protocols import ARITHMETIC

AXES = {"index": 0, "rows": 0, "columns": 1}


def is_numeric(x: Any) -> bool:
    if is_table(x):
        return all(holds_numbers(bare_dtype(one.dtype)) for one in columns_of(x))
    return isinstance(x, int | float | complex | np.number | np.ndarray | list | tuple)


def _are_alike(*operands: Any) -> bool:
    """Whether NumPy's broadcasting does to them what pandas would."""
    return all(map(is_numeric, operands)) and have_same_labels(list(filter(is_table, operands)))


def _operator(
    function: Any, swap: bool, x: Any, other: Any, *rest: Any, axis: Any = None, **more: Any
) -> Any:
    if rest or more or not _are_alike(x):
        return NotImplemented
    if AXES.get(axis, axis) == 0 and x.ndim == 2 and np.ndim(other) == 1:
        if not _are_alike(other) or (is_table(other) and not x.index.equals(other.index)):
            return NotImplemented
        other = creation.asarray(other)[:, None]
    if not _are_alike(x, other):
        return NotImplemented
    with np.errstate(all="ignore"):
        other = other if is_table(other) or np.ndim(other) == 0 else creation.asarray(other)
        return elementwise(function, *[x, other][:: -1 if swap else 1])


def _where(x: Any, cond: Any, other: Any = np.nan, **more: Any) -> Any:
    fits = all(np.ndim(one) == x.ndim or not is_table(one) for one in (cond, other))
    if more or not (fits and _are_alike(x, cond, other)):
        return NotImplemented
    return like(x, numbers_of(elementwise(np.where, cond, x, other)))


def _clip(x: Any, lower: Any = None, upper: Any = None, **more: Any) -> Any:
    limits = [limit for limit in (lower, upper) if limit is not None]
    if more or not _are_alike(x, *limits) or any(np.ndim(one) not in (0, x.ndim) for one in limits):
        return NotImplemented
    if len(limits) == 2 and not any(map(np.ndim, limits)) and lower > upper:
        lower, upper = upper, lower  # pandas puts them in order
    for limit, crosses in ((lower, np.less), (upper, np.greater)):
        if limit is not None:
            x = _where(x, ~elementwise(crosses, x, limit), limit)
    return x


def _fillna(x: Any, value: Any = None, **more: Any) -> Any:
    return _where(x, ~np.isnan(x), value, **more) if is_numeric(x) else NotImplemented


def _reduce(
    name: str,
    x: Any,
    axis: Any = 0,
    skipna: bool = True,
    numeric_only: bool = False,
    **options: Any,
) -> Any:
    """A whole frame takes one operation, where pandas would ask each column."""
    if not is_numeric(x) or options.keys() - {"ddof", "min_count"}:
        return NotImplemented
    axis, numbers = AXES.get(axis, axis), numbers_of(x)
    if axis is None or x.ndim == 1:
        return reduced(name, np.ravel(numbers), skipna=skipna, **options)
    found = reduced(name, numbers if axis else numbers.T, skipna=skipna, **options)
    return labelled(found, [x.axes[1 - axis]])


def _to_numpy(x: Any, dtype: Any = None, copy: bool = False, **more: Any) -> Any:
    if not is_numeric(x) or more:
        return NotImplemented
    view = as_tracked_array(numbers_of(x)).view_by((), x.shape, writeable=False)
    return creation.array(view, dtype, copy=copy or None)


def _covariances(a: Any, b: Any, is_scaled: bool, ddof: int) -> Any:
    """Between the rows of two matrices, over the places where both have a number."""
    present = ~np.isnan(a)[:, None] & ~np.isnan(b)
    count = np.sum(present, -1, keepdims=True)
    u, v = (np.where(present, x, 0) for x in (a[:, None], b))
    u, v = (np.where(present, x - np.sum(x, -1, keepdims=True) / count, 0) for x in (u, v))
    spread = np.sqrt(np.sum(u * u, -1) * np.sum(v * v, -1)) if is_scaled else count[..., 0] - ddof
    return np.sum(u * v, -1) / spread


def _cov(
    is_scaled: bool, x: Any, *args: Any, ddof: int = 1, method: str = "pearson", **more: Any
) -> Any:
    if (
        more
        or method != "pearson"
        or len(args) != 2 - x.ndim
        or not all(map(is_numeric, (x, *args)))
    ):
        return NotImplemented
    if x.ndim == 2:
        rows = numbers_of(x).T
        return labelled(_covariances(rows, rows, is_scaled, ddof), [x.columns] * 2)
    a, b = (numbers_of(one)[None] for one in x.align(args[0], join="inner"))
    return _covariances(a, b, is_scaled, ddof)[0, 0]


def _extremes(
    is_ascending: bool, x: Any, n: int = 5, columns: Any = None, keep: str = "first"
) -> Any:
    if keep != "first":
        return NotImplemented
    by = {} if x.ndim == 1 else {"by": columns}
    return x.sort_values(**by, ascending=is_ascending, kind="stable").head(n)


def _describe(x: Any, *args: Any, **more: Any) -> Any:
    if args or more or not is_numeric(x):
        return NotImplemented
    columns = numbers_of(x).reshape(len(x), -1).T
    rows = {
        "count": np.sum(~np.isnan(columns), -1),
        "mean": np.nanmean(columns, -1),
        "std": np.nanstd(columns, -1, ddof=1),
        "min": np.nanmin(columns, -1),
        **{f"{k}%": np.nanpercentile(columns, k, -1) for k in (25, 50, 75)},
        "max": np.nanmax(columns, -1),
    }
    numbers = np.stack(list(rows.values())).reshape(len(rows), *x.shape[1:])
    return labelled(numbers, [pd.Index(rows), *x.axes[1:]], x.name if x.ndim == 1 else None)


def _dtypes(x: Any) -> Any:
    dtypes = [bare_dtype(one.dtype) for one in columns_of(x)]
    return dtypes[0] if x.ndim == 1 else pd.Series(dtypes, x.columns, object)


METHODS: dict[str, Callable[..., Any]] = {
    "dot": dot,
    "__matmul__": dot,
    "__rmatmul__": lambda x, other: dot(other, x),
    "where": _where,
    "mask": lambda x, cond, *args, **more: (
        NotImplemented if callable(cond) else _where(x, ~cond, *args, **more)
    ),
    "clip": _clip,
    "describe": _describe,
    "fillna": _fillna,
    "to_numpy": _to_numpy,
    "values": _to_numpy,
    "dtype": _dtypes,
    "dtypes": _dtypes,
    "nsmallest": functools.partial(_extremes, True),
    "nlargest": functools.partial(_extremes, False),
    "cov": functools.partial(_cov, False),
    "corr": functools.partial(_cov, True),
}
for _name in "sum prod mean var std sem min max median any all".split():  # noqa: SIM905
    METHODS[_name] = functools.partial(_reduce, _name)
OPERATORS = {
    name: getattr(operator, f"__{name}__")
    for name in (*ARITHMETIC, *COMPARISONS)
    if name != "matmul"
}
for _name, _function in OPERATORS.items():
    for _prefix in ("", "r"):
        _method = functools.partial(_operator, _function, bool(_prefix))
        METHODS[f"{_prefix}{_name}"] = METHODS[f"__{_prefix}{_name}__"] = _method
