"""Series and DataFrames made from tracked values, or from what a callback returns."""

import functools
import inspect
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.overloads.pandas.labelled import has_labels, like, unsupported
from dispatchad.tracking import Tracked, plain, replaces, see
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.tracking.rewriting.callables import BOUND_METHODS


def _make(kind: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    if status(data) is not ACTIVE:
        return kind(plain(data), *plain(args), **plain(kwargs))
    if has_labels(data) or isinstance(data, dict) or not _holds_only_numbers(data):
        raise unsupported(f"{kind.__name__}(...) from labelled values")
    numbers = see(np.array)(data, kwargs.pop("dtype", None))
    layout = kind(np.zeros(numbers.shape), *plain(args), **plain(kwargs))
    return like(layout, numbers.reshape(layout.shape) if numbers.ndim else layout.values + numbers)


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


def _with_callback(bound: Any) -> Any:
    return functools.partial(_apply, bound) if bound.__name__ in ("apply", "map") else None


for _kind in (pd.Series, pd.DataFrame):
    replaces(_kind)(functools.partial(_make, _kind))
    BOUND_METHODS[_kind] = _with_callback
