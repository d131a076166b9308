"""pandas' reductions and running totals, along the last axis. `present` masks what is not NaN."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.tracking.exits import no_rule

Reduction = Callable[..., Any]


def _sum(values: Any, present: Any, min_count: int = 0) -> Any:
    return _if_enough(np.sum(np.where(present, values, 0), -1), present, min_count)


def _prod(values: Any, present: Any, min_count: int = 0) -> Any:
    return _if_enough(np.prod(np.where(present, values, 1), -1), present, min_count)


def _if_enough(found: Any, present: Any, count: int) -> Any:
    return found if count <= 0 else np.where(np.sum(present, -1) >= count, found, np.nan)[()]


def _over(total: Any, count: Any) -> Any:
    return total / np.where(count > 0, count, np.nan)[()]


def _mean(values: Any, present: Any) -> Any:
    return _over(_sum(values, present), np.sum(present, -1))


def _moment(values: Any, present: Any, power: int) -> Any:
    return _sum(np.where(present, values - _mean(values, present)[..., None], 0) ** power, present)


def _var(values: Any, present: Any, ddof: int = 1) -> Any:
    return _over(_moment(values, present, 2), np.sum(present, -1) - ddof)


def _skew(values: Any, present: Any) -> Any:
    n, second, third = np.sum(present, -1), *(_moment(values, present, k) for k in (2, 3))
    return _over(n * np.sqrt(np.maximum(n - 1, 0)) * third / second**1.5, n - 2)


def _kurt(values: Any, present: Any) -> Any:
    n, second, fourth = np.sum(present, -1), *(_moment(values, present, k) for k in (2, 4))
    excess = n * (n + 1) * (n - 1) * fourth / second**2 - 3 * (n - 1) ** 2
    return _over(excess, (n - 2) * (n - 3) * (n > 3))


def _extreme(
    function: Reduction, identity: float, values: Any, present: Any, min_count: int = 0
) -> Any:
    found = function(np.where(present, values, identity), -1, initial=identity)
    found = _if_enough(found, present, max(min_count, 1))
    return found if values.dtype.kind == "f" or not np.all(present) else found.astype(values.dtype)


def _at(values: Any, places: Any) -> Any:
    places = np.clip(places, 0, values.shape[-1] - 1)[..., None]
    return np.take_along_axis(values, places, -1)[..., 0][()]


def _quantile(values: Any, present: Any, q: Any = 0.5) -> Any:
    ordered = np.sort(np.where(present, values, np.inf), -1)
    count = np.sum(present, -1)
    place = (count - 1) * q
    below, above = (_at(ordered, f(place).astype(np.intp)) for f in (np.floor, np.ceil))
    return _if_enough(below + (place - np.floor(place)) * (above - below), present, 1)


def _first(values: Any, present: Any, min_count: int = 0) -> Any:
    return _if_enough(_at(values, np.argmax(present, -1)), present, max(min_count, 1))


_REDUCTIONS: dict[str, Reduction] = {
    "sum": _sum,
    "prod": _prod,
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **options: np.sqrt(_var(*args, **options)),
    "sem": lambda values, present, ddof=1: np.sqrt(
        _over(_var(values, present, ddof), np.sum(present, -1))
    ),
    "skew": _skew,
    "kurt": _kurt,
    "min": functools.partial(_extreme, np.min, np.inf),
    "max": functools.partial(_extreme, np.max, -np.inf),
    "median": _quantile,
    "quantile": _quantile,
    "first": _first,
    "last": lambda values, present, min_count=0: _first(
        values[..., ::-1], present[..., ::-1], min_count
    ),
    "any": lambda values, present: np.any(present & (values != 0), -1),
    "all": lambda values, present: np.all(~present | (values != 0), -1),
}
RUNNING: dict[str, tuple[Reduction, float]] = {
    "cumsum": (np.add.accumulate, 0),
    "cumprod": (np.multiply.accumulate, 1),
    "cummin": (np.minimum.accumulate, np.inf),
    "cummax": (np.maximum.accumulate, -np.inf),
}


def reduced(name: str, values: Any, inside: Any = True, skipna: bool = True, **options: Any) -> Any:
    """`inside` masks the elements that belong, where rows of several lengths have been padded."""
    if name not in _REDUCTIONS:
        raise no_rule(f"pandas' `{name}`")
    missing = np.isnan(values)
    if options.get("min_count", 0) <= 0:
        options.pop("min_count", None)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = _REDUCTIONS[name](values, inside & ~missing, **options)
    if skipna or found.dtype.kind != "f":
        return found
    return np.where(np.any(inside & missing, -1), np.nan, found)[()]


def running(name: str, values: Any, skipna: bool = True) -> Any:
    (accumulate, identity), missing = RUNNING[name], np.isnan(values)
    if not skipna or values.dtype.kind != "f":
        return accumulate(values, -1)
    return np.where(missing, values, accumulate(np.where(missing, identity, values), -1))
