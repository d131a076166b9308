"""Arithmetic between tracked values and pandas objects, which must need no alignment."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.errors import NoRuleError
from dispatchad.ir import refuse
from dispatchad.overloads.pandas.labelled import (
    PANDAS_TYPES,
    Labelled,
    has_labels,
    labelled,
    like,
    pandas_method,
    unlabelled,
    unsupported,
)
from dispatchad.rewriting import see
from dispatchad.tracking import adapter
from dispatchad.tracking.calls import OVERLOADS, TAKEOVERS
from dispatchad.tracking.protocols import ARITHMETIC

# NumPy hands these on to the object's own method, with these defaults.
_AS_METHODS: dict[Any, dict[str, Any]] = {
    **{function: {"axis": None} for function in (np.sum, np.prod, np.mean, np.any, np.all)},
    **{function: {"axis": None} for function in (np.min, np.max, np.amin, np.amax)},
    **{function: {"axis": None, "ddof": 0} for function in (np.std, np.var)},
    **{function: {} for function in (np.cumsum, np.cumprod, np.argmin, np.argmax, np.argsort)},
    **{function: {} for function in (np.round, np.around, np.transpose, np.squeeze, np.take)},
    np.repeat: {},
}
_METHOD_NAMES = {"amin": "min", "amax": "max", "around": "round"}


def check_same(a: Any, b: Any) -> None:
    if not a.equals(b):
        raise refuse(
            NoRuleError(
                "pandas would align these objects, as their labels differ, and that is not "
                "differentiated. Align the data first, or take `.to_numpy()` of each"
            )
        )


def elementwise(function: Callable[..., Any], *inputs: Any, **kwargs: Any) -> Any:
    """A Series lies along a DataFrame's columns, just as NumPy broadcasts it."""
    objects = [x for x in inputs if has_labels(x)]
    widest = max(objects, key=lambda x: x.ndim)
    for x in objects:
        for ours, theirs in zip(widest.axes[::-1], x.axes[::-1], strict=False):
            check_same(ours, theirs)
    results = function(*map(unlabelled, inputs), **kwargs)
    if np.shape(results[0] if type(results) is tuple else results) != widest.shape:
        raise ValueError(f"the operands do not fit a pandas object of shape {widest.shape}")
    if type(results) is tuple:
        return tuple(like(widest, result) for result in results)
    return like(widest, results)


def dot(a: Any, b: Any) -> Any:
    if has_labels(a) and has_labels(b):
        check_same(a.axes[-1], b.axes[0])
    product = np.matmul(*[see(np.asarray)(unlabelled(x)) for x in (a, b)])
    if not any(has_labels(x) and x.ndim == 2 for x in (a, b)):
        return product
    rows = a.axes[:-1] if has_labels(a) else [pd.RangeIndex(n) for n in np.shape(a)[:-1]]
    columns = b.axes[1:] if has_labels(b) else [pd.RangeIndex(n) for n in np.shape(b)[1:]]
    return labelled(product, [*rows, *columns])


def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A NumPy or SciPy function that is given both tracked values and pandas objects."""
    if function is pd.DataFrame.__setitem__:
        return OVERLOADS[id(function)].function(*args)
    out = kwargs.get("out")
    if any(map(has_labels, out if type(out) is tuple else [out])):
        raise unsupported("out=")
    if function is np.matmul and not kwargs:
        return dot(*args)
    if function is np.clip and has_labels(args[0]) and not kwargs:
        return _clip(*args)
    if (isinstance(function, np.ufunc) or function is np.clip) and out is None:
        return elementwise(function, *args, **kwargs)
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        raise unsupported(f"{function.__self__.__name__}.{function.__name__}")
    if function in _AS_METHODS and type(args[0]) is Labelled:
        method = getattr(args[0], _METHOD_NAMES.get(function.__name__, function.__name__))
        defaults = {k: v for k, v in _AS_METHODS[function].items() if k != "axis" or len(args) < 2}
        return method(*args[1:], **(defaults | kwargs))
    return see(function)(*map(unlabelled, args), **{k: unlabelled(v) for k, v in kwargs.items()})


TAKEOVERS[PANDAS_TYPES] = _call


def _operator(ufunc: Any, swap: bool, a: Any, b: Any, axis: Any = None) -> Any:
    if axis in (0, "index", "rows") and a.ndim == 2 and np.ndim(b) == 1:
        return _operator(ufunc, swap, a.T, b).T
    return _call(ufunc, (b, a) if swap else (a, b), {})


def _update(ufunc: Any, a: Any, b: Any) -> Any:
    if type(a) is not Labelled:
        raise unsupported("an in-place operator")
    a.numbers = _call(ufunc, (a, b), {}).numbers
    return a


def _is_series_beside_frame(x: Any, other: Any) -> bool:
    return bool(x.ndim == 2 and has_labels(other) and other.ndim == 1)


def _where(x: Any, cond: Any, other: Any = np.nan) -> Any:
    if _is_series_beside_frame(x, other):
        raise ValueError("Must specify axis=0 or 1")
    if _is_series_beside_frame(x, cond):  # unlike an operand, a condition picks rows
        return elementwise(np.where, cond, x.T, other.T if np.ndim(other) else other).T
    return elementwise(np.where, cond, x, other)


def _clip(x: Any, lower: Any = None, upper: Any = None) -> Any:
    are_numbers = all(limit is not None and not np.ndim(limit) for limit in (lower, upper))
    if are_numbers and lower > upper:  # pandas puts them in order
        lower, upper = upper, lower
    for limit, crosses in ((lower, np.less), (upper, np.greater)):
        if limit is not None:
            x = _where(x, ~elementwise(crosses, x, limit), limit)
    return x


_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_METHODS: dict[str, Callable[..., Any]] = {
    "dot": dot,
    "where": _where,
    "mask": lambda x, cond, other=np.nan: _where(x, ~cond, other),
    "clip": _clip,
    "fillna": lambda x, value: elementwise(np.where, np.isnan(x), value, x),
}
for _name, _ufunc in (ARITHMETIC | _COMPARISONS | {"eq": np.equal, "ne": np.not_equal}).items():
    _METHODS[_name] = _METHODS[f"__{_name}__"] = functools.partial(_operator, _ufunc, False)
for _name, _ufunc in ARITHMETIC.items():
    _METHODS[f"r{_name}"] = _METHODS[f"__r{_name}__"] = functools.partial(_operator, _ufunc, True)
    _METHODS[f"__i{_name}__"] = functools.partial(_update, _ufunc)
for _alias, _name in {"div": "truediv", "divide": "truediv", "multiply": "mul"}.items():
    _METHODS[_alias] = _METHODS[_name]
_METHODS["subtract"] = _METHODS["sub"]


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: function(self, *args, **kwargs)


for _name, _function in _METHODS.items():
    pandas_method(_name)(_as_method(_function))
pandas_method("abs")(lambda x: np.abs(x))
pandas_method("round")(lambda x, decimals=0: elementwise(np.round, x, decimals))
pandas_method("isna", "isnull")(lambda x: np.isnan(x))
pandas_method("notna", "notnull")(lambda x: ~np.isnan(x))


@adapter(pd.Series, pd.DataFrame)
class _Data:
    """The methods of a plain pandas object that can take tracked arguments."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(name)
        return functools.partial(_METHODS[name], self._data)
