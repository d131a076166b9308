"""Operators for source that numba compiles, where all arithmetic on integers is in 64 bits.

So `(a > 0) + (b > 0)` counts, a byte times a byte does not wrap, and a Python int does.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.cpython import copy_of_function
from dispatchad.primitives.arithmetic import cast
from dispatchad.rewriting.rewritten_code import code_for, use_code
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import Tracked, TrackedNumber, wrap
from dispatchad.watching.calls import reads_exactly

_BITWISE = ("and", "or", "xor")
_WIDENING = ("add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift", *_BITWISE)


def _kind(x: Any) -> str:
    is_number = type(x) in (int, bool) or isinstance(x, Tracked | np.generic | np.ndarray)
    return str(np.dtype(getattr(x, "dtype", type(x))).kind) if is_number else "O"


def _is_python_int(x: Any) -> bool:
    return type(x) is int or (type(x) is TrackedNumber and x.dtype.kind == "i")


def _as(dtype: Any, x: Any) -> Any:
    if isinstance(x, Tracked):
        return wrap(cast(x.node, np.dtype(dtype)))
    return np.uint64(int(x) % 2**64).astype(dtype)


def applied(name: str, operate: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`operate(a, b)`, which is the operator `name`."""
    kinds = {_kind(a), _kind(b)}
    is_logical = kinds == {"b"} and name in _BITWISE
    if name not in _WIDENING or not kinds <= set("biu") or is_logical:
        return operate(a, b)
    if np.ndim(a) or np.ndim(b):  # NumPy's own rules, but an int does not give way to the array
        return operate(*[_as(np.int64, x) if _is_python_int(x) else x for x in (a, b)])
    if not (_is_python_int(a) and _is_python_int(b)):
        dtype = np.uint64 if kinds == {"u"} else np.int64
        with np.errstate(over="ignore"):
            return operate(_as(dtype, a), _as(dtype, b))
    found = operate(a, b)
    return (found + 2**63) % 2**64 - 2**63 if type(found) is int else found


def _in_place(name: str) -> Callable[[Any, Any, bool], Any]:
    @reads_exactly
    def in_place(a: Any, b: Any, is_local: bool) -> Any:
        if _kind(a) in "biu" and not np.ndim(a):
            return applied(name, getattr(HOOKS, name), a, b)
        box = [a]
        del a  # the usual hook counts the names of an array
        return getattr(HOOKS, f"i{name}")(box.pop(), b, is_local)

    return in_place


_HOOKS = types.ModuleType("dispatchad_machine_hooks")
_HOOKS.__getattr__ = functools.partial(getattr, HOOKS)  # type: ignore[method-assign]
for _name in _WIDENING:
    setattr(_HOOKS, _name, functools.partial(applied, _name, getattr(HOOKS, _name)))
    setattr(_HOOKS, f"i{_name}", _in_place(_name))


def _with_own_hooks(code: types.CodeType) -> types.CodeType:
    constants = [
        _with_own_hooks(x) if type(x) is types.CodeType else _HOOKS if x is HOOKS else x
        for x in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))


def has_machine_integers(code: types.CodeType) -> bool:
    return any(x is _HOOKS for x in code.co_consts)


@functools.lru_cache(maxsize=1024)
def with_machine_integers(function: Any) -> Any:
    """A copy of a Python function, which has these operators once it is rewritten."""
    code = code_for(function)
    if code is function.__code__:
        return function
    copy = copy_of_function(function, code=function.__code__.replace())
    use_code(copy.__code__, _with_own_hooks(code))
    return copy
