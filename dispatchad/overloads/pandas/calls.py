"""What stands in for any callable of pandas: it converts tracked values on the way in and out."""

import functools
import inspect
import weakref
from typing import Any

import numpy as np
import pandas as pd

from dispatchad.ir import current_recording
from dispatchad.overloads.numpy import creation
from dispatchad.overloads.pandas import construction, expressions
from dispatchad.overloads.pandas.column import Column, bare
from dispatchad.overloads.pandas.methods import AXES, METHODS, OPERATORS
from dispatchad.overloads.pandas.tables import is_table, like, settled, with_tracked_columns
from dispatchad.overloads.pandas.windows import WINDOWS, like_window
from dispatchad.packages import NUMERICAL, STAND_INS_BY_PACKAGE, package_of
from dispatchad.private_names import become
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS, call_foreign
from dispatchad.rewriting.printing import as_text, peeked
from dispatchad.tracking import Tracked, plain
from dispatchad.tracking.exits import ACTIVE, CONSTANT, PLAIN, reaches_active, status

_ALIASES = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
_ALIASES |= {"rdiv": "rtruediv", "product": "prod"}
_OPERATORS = {f"{prefix}{name}" for name in OPERATORS for prefix in ("", "r")}
# These put their arguments' values beside the table's own.
_MIXING = {
    "where",
    "mask",
    "clip",
    "fillna",
    "update",
    "combine_first",
    "replace",
    "shift",
    "reindex",
}
_SHOWING = {"__repr__", "__str__", "to_string", "info"}
_ASKING = {"isna", "isnull", "notna", "notnull"}


def _table_of(owner: object) -> Any:
    """The table itself, or that of its groups or of an indexer such as `loc`."""
    table = (
        owner
        if is_table(owner)
        else getattr(owner, "obj", None)
        if package_of(owner) == "pandas"
        else None
    )
    return table if is_table(table) else None


def _seen_callback(x: Any) -> Any:
    is_code = inspect.isroutine(x) or type(x) is functools.partial
    if type(x) in (list, tuple, dict) and any(map(callable, x.values() if type(x) is dict else x)):
        return (
            {k: _seen_callback(v) for k, v in x.items()}
            if type(x) is dict
            else type(x)(map(_seen_callback, x))
        )
    if not is_code or package_of(x) in NUMERICAL | {"pandas"} or x in (sum, min, max, len):
        return x
    seen = see(x)
    return functools.wraps(x)(
        lambda *args, **kwargs: construction.for_pandas(seen(*args, **kwargs))
    )


def _result(x: Any) -> Any:
    if is_table(x):
        return settled(x)
    if type(x) is tuple:
        return tuple(map(_result, x))
    is_boxed = type(x) is np.ndarray and x.dtype.kind == "O" and status(x) is not PLAIN
    return (
        bare(x)
        if type(x) is Column
        or (is_boxed and all(np.ndim(one) == 0 and isinstance(one, float | int) for one in x.flat))
        else x
    )


def _beside(table: Any, x: Any, axis: Any) -> Any:
    """A bare tracked operand, with the labels that pandas would give it."""
    if not isinstance(x, Tracked):
        return x
    is_down = table.ndim == 2 and x.ndim == 1 and AXES.get(axis, axis) == 0
    return like(table, creation.array(x)[:, None] if is_down else creation.array(x))


def _store(function: Any, owner: Any, key: Any, value: Any) -> None:
    """`__setitem__` of a table or of an indexer."""
    table = _table_of(owner)
    is_column = table is owner and table.ndim == 2 and pd.api.types.is_hashable(key)
    if isinstance(value, Tracked) and is_column:
        value = Column(
            creation.array(
                np.broadcast_to(np.squeeze(creation.array(value)), len(table) or value.shape)
            )
        )
    elif isinstance(value, Tracked) and value.ndim == 2:
        target = owner[plain(key)] if table is not owner else table.reindex(columns=key)
        value = like(target, creation.array(value))
    if not is_column:
        become(table, with_tracked_columns(table))
    try:
        function(owner, plain(key), construction.for_pandas(value))
    finally:
        _after_change(table)


def _after_change(table: Any) -> None:
    """Once the recording ends, the table holds what the plain function would have left."""
    become(table, settled(table))
    if (recording := current_recording()) is not None and status(table) is not PLAIN:
        recording.chain()[-1].endings.append(functools.partial(_make_plain, weakref.ref(table)))


def _make_plain(reference: "weakref.ref[Any]") -> None:
    if (table := reference()) is not None:
        become(table, peeked(table).copy())


def _call_method(function: Any, name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    table, stem = _table_of(owner), name.strip("_")
    if name in WINDOWS:
        return WINDOWS[name](name, owner, args, kwargs)
    if name in _SHOWING:
        return as_text(function(peeked(owner), *args, **kwargs) or "", owner)
    if name == "__setitem__":
        return _store(function, owner, *args)
    if table is owner and name.startswith("__i") and stem[1:] in OPERATORS:
        become(table, see(getattr(table, f"__{stem[1:]}__"))(*args).reindex_like(table))
        _after_change(table)
        return table
    method = METHODS.get(name) if table is owner else None
    if method is not None and (found := method(table, *args, **kwargs)) is not NotImplemented:
        return found
    if name == "quantile" and table is not owner and not np.ndim([*args, kwargs.get("q", 0.5)][0]):
        return _result(owner.agg(lambda part: part.quantile(*args, **kwargs)))
    if name == "assign":
        return _assigned(table, kwargs)
    if table is owner and (stem in _OPERATORS or name in _MIXING):
        return _mixed(function, name, table, args, kwargs)
    if name in ("__getitem__", "groupby"):
        args = plain(args, "using it as a label")
    found = function(owner, *construction.for_pandas(args), **construction.for_pandas(kwargs))
    if table is owner and (name == "insert" or kwargs.get("inplace")):
        _after_change(table)
    return _result(found)


def _mixed(function: Any, name: str, table: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    is_operator, in_place = name not in _MIXING, name == "update" or kwargs.get("inplace")
    if is_operator or name in ("where", "mask", "clip", "fillna"):
        args = [_beside(table, x, kwargs.get("axis")) for x in args]
    ready = with_tracked_columns(table, "biufc" if is_operator else "fc")
    found = function(ready, *construction.for_pandas(args), **construction.for_pandas(kwargs))
    if in_place:
        become(table, ready)
        _after_change(table)
    return _result(found)


def _assigned(table: Any, columns: dict[str, Any]) -> Any:
    made = table.copy()
    for name, value in columns.items():
        value = value(made) if callable(value) else value
        _store(
            pd.DataFrame.__setitem__, made, name, bare(value) if type(value) is Column else value
        )
    return made


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(function, "__name__", "")
    name, table = _ALIASES.get(name, name), _table_of(args[0]) if args else None
    is_method = table is not None and "." in getattr(function, "__qualname__", "")
    if (
        name == "apply"
        and type(args[0]).__name__ in ("Rolling", "Expanding")
        and reaches_active((args[1:], kwargs))
    ):
        return like_window(args[0]).apply(*args[1:], **kwargs)
    level = max(status(table), status((args, kwargs)))
    given = (tuple(map(_seen_callback, args)), {k: _seen_callback(x) for k, x in kwargs.items()})
    has_callback = any(
        a is not b
        for a, b in zip((*args, *kwargs.values()), (*given[0], *given[1].values()), strict=True)
    )
    if level <= CONSTANT and not (has_callback and name == "assign"):
        found = call_foreign(function, *given[0], **given[1])
        return _result(found) if has_callback else found
    if is_method:
        return _call_method(function, name, *given[0], **given[1])
    if name in _ASKING and isinstance(args[0], Tracked):
        is_missing = np.isnan(creation.array(args[0])[()])
        return is_missing if name.startswith("is") else ~is_missing
    if level is not ACTIVE and not any(map(is_table, args)):
        return call_foreign(function, *given[0], **given[1])
    return _result(
        function(*construction.for_pandas(given[0]), **construction.for_pandas(given[1]))
    )


def _evaluating(bound: Any) -> Any:
    is_expression = bound.__name__ in ("query", "eval")
    return functools.partial(expressions.evaluate, bound) if is_expression else None


BOUND_METHODS[pd.DataFrame] = _evaluating
STAND_INS_BY_PACKAGE["pandas"] = lambda function: functools.partial(_call, function)
