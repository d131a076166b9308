"""Reductions of labelled values. As in pandas, they skip NaN and run down the index by default."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.pandas.labelled import Labelled, labelled, like, pandas_method

_AXES = {"index": 0, "rows": 0, "columns": 1}


def _count(values: Any, present: Any, axis: Any) -> Any:
    return np.sum(present, axis)


def _sum(values: Any, present: Any, axis: Any) -> Any:
    return np.sum(np.where(present, values, 0), axis)


def _mean(values: Any, present: Any, axis: Any) -> Any:
    return _sum(values, present, axis) / np.sum(present, axis)


def _var(values: Any, present: Any, axis: Any, ddof: int = 1) -> Any:
    mean = _mean(values, present, axis)
    deviations = np.where(present, values - (mean[:, None] if axis == 1 else mean), 0)
    freedom = np.sum(present, axis) - ddof
    return np.sum(deviations**2, axis) / np.where(freedom > 0, freedom, np.nan)


def _extreme(function: Any, identity: float) -> Callable[..., Any]:
    def reduce(values: Any, present: Any, axis: Any) -> Any:
        found = function(np.where(present, values, identity), axis)
        return np.where(np.any(present, axis), found, np.nan)[()]

    return reduce


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def method(x: Labelled, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        axis, values = _AXES.get(axis, axis), x.values
        present = ~np.isnan(values) if skipna else np.ones(x.shape, bool)
        with np.errstate(invalid="ignore", divide="ignore"):
            result = reduce(values, present, axis, **options)
        return labelled(result, [] if axis is None else x.axes[:axis] + x.axes[axis + 1 :])

    return method


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "count": _count,
    "sum": _sum,
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **options: np.sqrt(_var(*args, **options)),
    "prod": lambda values, present, axis: np.prod(np.where(present, values, 1), axis),
    "min": _extreme(np.min, np.inf),
    "max": _extreme(np.max, -np.inf),
    "any": lambda values, present, axis: np.any(present & (values != 0), axis),
    "all": lambda values, present, axis: np.all(values != 0, axis),
}
for _name, _reduce in _REDUCTIONS.items():
    pandas_method(_name)(_reduction(_reduce))


def _running(function: Any, identity: int) -> Callable[..., Any]:
    def method(x: Labelled, axis: Any = 0) -> Any:
        missing = np.isnan(x.values)
        running = function(np.where(missing, identity, x.values), _AXES.get(axis, axis or 0))
        return like(x, np.where(missing, x.values, running))

    return method


pandas_method("cumsum")(_running(np.cumsum, 0))
pandas_method("cumprod")(_running(np.cumprod, 1))
