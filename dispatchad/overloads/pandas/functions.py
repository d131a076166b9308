"""NumPy's and SciPy's functions, on tables that hold tracked values or stand beside them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dispatchad import trees
from dispatchad.overloads.pandas.tables import TABLES, is_table, labelled, like, numbers_of
from dispatchad.rewriting import see
from dispatchad.tracking.calls import TAKEOVERS
from dispatchad.tracking.exits import no_rule

# NumPy hands these on to the object's own method, with these defaults.
_AS_METHODS: dict[Any, dict[str, Any]] = {
    **{function: {"axis": None} for function in (np.sum, np.prod, np.mean, np.any, np.all)},
    **{function: {"axis": None} for function in (np.min, np.max, np.amin, np.amax)},
    **{function: {"axis": None, "ddof": 0} for function in (np.std, np.var)},
    **{function: {} for function in (np.cumsum, np.cumprod, np.argmin, np.argmax, np.argsort)},
    **{function: {} for function in (np.round, np.around, np.transpose, np.squeeze, np.take)},
    **{function: {} for function in (np.repeat, np.clip)},
}
_METHOD_NAMES = {"amin": "min", "amax": "max", "around": "round"}


def unlabelled(x: Any) -> Any:
    return trees.mapped(lambda one: numbers_of(one) if is_table(one) else one, x, trees.items)


def _aligned(tables: list[Any]) -> list[Any]:
    """With the union of their labels. A Series lies along a DataFrame's columns."""
    axes = list(max(tables, key=lambda x: x.ndim).axes)
    for x in tables:
        for k in range(-x.ndim, 0):
            axes[k] = axes[k] if axes[k].equals(x.axes[k]) else axes[k].union(x.axes[k])
    return [
        x.reindex(axes[-1]) if x.ndim == 1 else x.reindex(index=axes[0], columns=axes[1])
        for x in tables
    ]


def have_same_labels(tables: list[Any]) -> bool:
    widest = max(tables, key=lambda x: x.ndim)
    return all(widest.axes[k].equals(x.axes[k]) for x in tables for k in range(-x.ndim, 0))


def elementwise(function: Callable[..., Any], *inputs: Any, **kwargs: Any) -> Any:
    tables = list(filter(is_table, inputs))
    if not have_same_labels(tables):
        tables = _aligned(tables)
    each = iter(tables)
    results = function(*[numbers_of(next(each)) if is_table(x) else x for x in inputs], **kwargs)
    widest = max(tables, key=lambda x: x.ndim)
    if np.shape(results[0] if type(results) is tuple else results) != widest.shape:
        raise ValueError(f"the operands do not fit a pandas object of shape {widest.shape}")
    if widest.ndim == 1 and any(x.name != widest.name for x in tables):
        widest = widest.rename(None)
    if type(results) is tuple:
        return tuple(like(widest, result) for result in results)
    return like(widest, results)


def dot(a: Any, b: Any) -> Any:
    if is_table(a) and is_table(b) and not a.axes[-1].equals(b.index):
        if len(a.axes[-1].union(b.index)) > min(len(b), a.shape[-1]):
            raise ValueError("matrices are not aligned")
        b = b.reindex(a.axes[-1])
    product = see(np.matmul)(*[see(np.asarray)(unlabelled(x)) for x in (a, b)])
    if not any(is_table(x) and x.ndim == 2 for x in (a, b)):
        return product
    rows = a.axes[:-1] if is_table(a) else [pd.RangeIndex(n) for n in np.shape(a)[:-1]]
    columns = b.axes[1:] if is_table(b) else [pd.RangeIndex(n) for n in np.shape(b)[1:]]
    return labelled(product, [*rows, *columns])


def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.get("out")
    if any(map(is_table, out if type(out) is tuple else [out])):
        raise no_rule("`out=` with a pandas object")
    if function is np.matmul and not kwargs:
        return dot(*args)
    if isinstance(function, np.ufunc) and out is None:
        return elementwise(function, *args, **kwargs)
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        raise no_rule(f"{function.__self__.__name__}.{function.__name__} of a pandas object")
    if function in _AS_METHODS and is_table(args[0]):
        method = getattr(args[0], _METHOD_NAMES.get(function.__name__, function.__name__))
        defaults = {k: v for k, v in _AS_METHODS[function].items() if k != "axis" or len(args) < 2}
        given = {{"a_min": "lower", "a_max": "upper"}.get(k, k): v for k, v in kwargs.items()}
        return see(method)(*args[1:], **(defaults | given))
    return see(function)(*unlabelled(tuple(args)), **unlabelled(kwargs))


TAKEOVERS[TABLES] = _call
