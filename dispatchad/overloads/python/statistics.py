"""The functions of `statistics` that compute in exact fractions. The rest are recorded through."""

import math
import statistics
from collections.abc import Callable
from typing import Any

from dispatchad.rewriting import see
from dispatchad.tracking import replaces
from dispatchad.tracking.exits import PLAIN, status


def _mean(data: list[Any]) -> Any:
    return sum(data) / len(data)


def _variance(data: list[Any], centre: Any, spent: int) -> Any:
    if len(data) <= spent:
        raise statistics.StatisticsError("variance requires at least two data points")
    centre = _mean(data) if centre is None else centre
    return sum((x - centre) ** 2 for x in data) / (len(data) - spent)


def _define(function: Callable[..., Any], formula: Callable[..., Any]) -> None:
    @replaces(function)
    def call(data: Any, *args: Any, **kwargs: Any) -> Any:
        items = see(list)(data)
        is_plain = not items or status((items, args, kwargs)) is PLAIN
        return (function if is_plain else formula)(items, *args, **kwargs)


_define(statistics.mean, _mean)
_define(statistics.variance, lambda data, xbar=None: _variance(data, xbar, 1))
_define(statistics.pvariance, lambda data, mu=None: _variance(data, mu, 0))
_define(statistics.stdev, lambda data, xbar=None: see(math.sqrt)(_variance(data, xbar, 1)))
_define(statistics.pstdev, lambda data, mu=None: see(math.sqrt)(_variance(data, mu, 0)))
