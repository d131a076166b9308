"""Series and DataFrames made from tracked values, or from what a callback returns."""

import functools
import inspect
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.errors import UntrackedError
from dispatchad.ir import refuse
from dispatchad.overloads.pandas.arithmetic import check_same
from dispatchad.overloads.pandas.expressions import evaluate
from dispatchad.overloads.pandas.labelled import has_labels, like, unlabelled, unsupported
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import Tracked, overload, plain, replaces
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.tracking.values import shape_like


def _make(kind: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    if status(data) is not ACTIVE:
        return kind(plain(data), *plain(args), **plain(kwargs))
    if kind is pd.DataFrame and _are_records(data):
        data = {name: [row[name] for row in data] for name in data[0]}
    if kind is pd.DataFrame and type(data) is dict and not args and set(kwargs) <= {"index"}:
        blanks = {name: _blank(column) for name, column in data.items()}
        return _side_by_side(pd.DataFrame(blanks, **kwargs), list(data.values()))
    if has_labels(data) or isinstance(data, dict) or not _holds_only_numbers(data):
        raise unsupported(f"{kind.__name__}(...) from labelled values")
    numbers = see(np.array)(data, kwargs.pop("dtype", None))
    layout = kind(np.zeros(numbers.shape), *plain(args), **plain(kwargs))
    return like(layout, numbers.reshape(layout.shape) if numbers.ndim else layout.values + numbers)


def _are_records(rows: Any) -> bool:
    return type(rows) is list and all(type(x) is dict and x.keys() == rows[0].keys() for x in rows)


def _blank(x: Any) -> Any:
    """Zeros in the form of `x`, from which pandas can work out the labels of a result."""
    return like(x, np.zeros(x.shape)) if has_labels(x) else np.zeros(shape_like(x))[()]


def _floats(x: Any) -> Any:
    numbers = see(np.asarray)(unlabelled(x))
    if numbers.dtype.kind not in "iuf":
        raise unsupported("joining tracked values to a column that does not hold numbers")
    return numbers


def _side_by_side(layout: Any, columns: list[Any]) -> Any:
    for column in filter(has_labels, columns):
        check_same(layout.index, column.index)
    filled = [x if x.ndim else np.broadcast_to(x, len(layout)) for x in map(_floats, columns)]
    return like(layout, np.column_stack(filled))


@overload(pd.concat)
def concat(objs: Any, *, axis: Any = 0, ignore_index: bool = False) -> Any:
    if isinstance(objs, dict):
        raise unsupported("concat of a dict")
    layout = pd.concat(map(_blank, objs), axis=axis, ignore_index=ignore_index)
    if axis in (1, "columns"):
        return _side_by_side(layout, objs)
    for piece in objs if layout.ndim == 2 else ():
        check_same(layout.columns, piece.axes[-1])
    return like(layout, np.concatenate([_floats(piece) for piece in objs]))


def _holds_only_numbers(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return all(map(_holds_only_numbers, x))
    return not has_labels(x) and isinstance(x, int | float | np.number | np.ndarray)


def _apply(bound: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
    """pandas gathers tracked results as objects, which its reductions could not follow."""
    callback = see(func) if inspect.isroutine(func) or type(func) is functools.partial else func
    result = see(bound.__func__)(bound.__self__, callback, *args, **kwargs)
    if has_labels(result) and not isinstance(result, Tracked) and status(result.to_numpy()):
        return like(result, see(np.array)(result.to_numpy().tolist()))
    return result


def _seen_method(bound: Any) -> Any:
    if bound.__name__ in ("query", "eval"):
        return functools.partial(evaluate, bound)
    return functools.partial(_apply, bound) if bound.__name__ in ("apply", "map") else None


for _kind in (pd.Series, pd.DataFrame):
    replaces(_kind)(functools.partial(_make, _kind))
    BOUND_METHODS[_kind] = _seen_method


@overload(pd.DataFrame.__setitem__)
def _set_column(frame: Any, key: Any, value: Any) -> None:
    if status(value) is ACTIVE:
        raise refuse(
            UntrackedError(
                "a plain DataFrame cannot take a column of tracked values. Keep them in a "
                "variable of their own, or build a new frame with pd.DataFrame({...})"
            )
        )
    frame[plain(key)] = plain(value)
