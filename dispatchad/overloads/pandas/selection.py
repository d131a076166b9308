"""Selecting from labelled values, by letting pandas select from their positions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.pandas.labelled import (
    Labelled,
    has_labels,
    labelled,
    like,
    pandas_method,
    unsupported,
)
from dispatchad.rewriting import see
from dispatchad.tracking import plain


def _select(x: Labelled, choose: Callable[[Any], Any]) -> Any:
    chosen = choose(like(x, np.arange(x.size).reshape(x.shape)))
    if not has_labels(chosen):
        return np.ravel(x.values)[chosen]
    places = chosen.to_numpy(float)
    missing = np.isnan(places)
    numbers = np.ravel(x.values)[np.where(missing, 0, places).astype(np.intp)]
    return like(chosen, np.where(missing, np.nan, numbers) if missing.any() else numbers)


def _check_key(key: Any) -> None:
    if any(map(callable, key if type(key) is tuple else [key])):
        raise unsupported("indexing by a function")


class _Indexer:
    def __init__(self, x: Labelled, name: str) -> None:
        self._x, self._name = x, name

    def __getitem__(self, key: Any) -> Any:
        _check_key(key)
        return _select(self._x, lambda places: getattr(places, self._name)[plain(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        raise unsupported(f"assignment through .{self._name}")


@pandas_method()
def __getitem__(x: Labelled, key: Any) -> Any:
    _check_key(key)
    return _select(x, lambda places: places[plain(key)])


def _indexer(name: str) -> property:
    return property(lambda x: _Indexer(x, name))


def _rearranging(name: str) -> Callable[..., Any]:
    def method(x: Labelled, *args: Any, **kwargs: Any) -> Any:
        if "fill_value" in kwargs or kwargs.get("inplace"):
            raise unsupported(f"{name} with these keywords")
        return _select(x, lambda places: getattr(places, name)(*args, **kwargs))

    return method


for _name in ("loc", "iloc", "at", "iat"):
    setattr(Labelled, _name, _indexer(_name))
for _name in ("head", "tail", "shift", "reindex", "sort_index", "transpose", "squeeze", "take"):
    pandas_method(_name)(_rearranging(_name))
Labelled.T = property(_rearranging("transpose"))  # type: ignore[attr-defined]
pandas_method("diff")(lambda x, periods=1: x - x.shift(periods))
pandas_method("pct_change")(lambda x, periods=1: x / x.shift(periods) - 1)


@pandas_method()
def dropna(x: Any) -> Any:
    return x[x.notna() if x.ndim == 1 else x.notna().all(axis=1)]


@pandas_method("apply", "map")
def apply(x: Any, function: Any) -> Any:
    if x.ndim != 1 or not callable(function):
        raise unsupported("apply")
    return labelled(see(np.array)([see(function)(v) for v in x]), x.axes, x.name)
