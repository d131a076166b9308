"""Rewritten copies of Python functions, with their code cached."""

import functools
import types
import weakref
from typing import Any

from dispatchad.cpython import copy_of_function
from dispatchad.packages import NUMERICAL, package_of
from dispatchad.rewriting.source import nested_code, rewritten_code
from dispatchad.tracking import calls
from dispatchad.tracking.exits import UNREWRITTEN
from dispatchad.watching import current_watcher
from dispatchad.watching.functions import read_function
from dispatchad.watching.watcher import bookkeeping_of

# By id, as hashing a code object is slow. None says that the code runs as it is.
REWRITTEN: dict[int, tuple[weakref.ref[types.CodeType], types.CodeType | None]] = {}


def _remember(code: types.CodeType, new_code: types.CodeType | None) -> None:
    """The entry goes when `code` does, by a callback that Ctrl-C cannot interrupt."""
    REWRITTEN[id(code)] = (weakref.ref(code, functools.partial(REWRITTEN.pop, id(code))), new_code)


def _rewritten_anew(code: types.CodeType, namespace: dict[str, Any]) -> types.CodeType | None:
    new_code = rewritten_code(code, namespace)
    if new_code is None:
        UNREWRITTEN[id(code)] = code
    use_code(code, new_code)
    return new_code


def use_code(code: types.CodeType, new_code: types.CodeType | None) -> None:
    """From now on, `new_code` is the rewritten form of `code`."""
    for inner in nested_code(new_code) if new_code else ():
        _remember(inner, None)
    _remember(code, new_code)


def code_for(function: types.FunctionType) -> types.CodeType:
    """Its code, rewritten if that can be done."""
    code = function.__code__
    known = REWRITTEN.get(id(code))
    return (_rewritten_anew(code, function.__globals__) if known is None else known[1]) or code


def rewritten(function: Any) -> Any:
    """A copy of a Python function that shares all but its code."""
    new_code = code_for(function)
    if (watcher := current_watcher()) is not None and package_of(function) not in NUMERICAL:
        read_function(watcher, function, new_code)
    if new_code is function.__code__:
        return function
    return copy_of_function(function, code=new_code)


def as_written(function: Any) -> Any:
    """A function that rewritten code has defined, as a compiler of Python must get it."""
    table = bookkeeping_of(function.__code__) if type(function) is types.FunctionType else None
    if table is None:
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    code = table.as_written(function.__code__)
    closure = tuple(cells[name] for name in code.co_freevars)
    return copy_of_function(function, code=code, closure=closure)


calls.RECORD_THROUGH.append(rewritten)
