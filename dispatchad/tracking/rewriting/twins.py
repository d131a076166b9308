"""Rewritten copies of Python functions, with their code cached."""

import types
from typing import Any

from dispatchad.tracking import calls
from dispatchad.tracking.exits import UNREWRITTEN
from dispatchad.tracking.rewriting.packages import NUMERICAL, package_of
from dispatchad.tracking.rewriting.source import nested_code, rewritten_code
from dispatchad.tracking.watch import watch_function

# By id, as hashing a code object is slow. Each entry keeps its key alive.
TWINS: dict[int, tuple[types.CodeType, types.CodeType]] = {}
_MOST_CACHED = 20_000


def remember(table: dict[int, Any], key: Any, value: Any) -> None:
    if len(table) > _MOST_CACHED:
        table.clear()
    table[id(key)] = (key, value)


def _twin_of(code: types.CodeType, namespace: dict[str, Any]) -> types.CodeType:
    twin = rewritten_code(code, namespace)
    if twin is None:
        UNREWRITTEN[id(code)] = code
    for inner in nested_code(twin) if twin else ():
        remember(TWINS, inner, inner)
    remember(TWINS, code, twin or code)
    return twin or code


def rewritten(function: Any) -> Any:
    """A copy of a Python function that shares all but its code."""
    if package_of(function) not in NUMERICAL:
        watch_function(function)
    code = function.__code__
    known = TWINS.get(id(code))
    twin = _twin_of(code, function.__globals__) if known is None else known[1]
    if twin is code:
        return function
    copy = types.FunctionType(
        twin, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


calls.RECORD_THROUGH.append(rewritten)
