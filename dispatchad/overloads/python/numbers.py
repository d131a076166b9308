"""Python's numeric builtins, and the methods of its numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import INDEX
from dispatchad.primitives.arithmetic import cast
from dispatchad.rewriting import see
from dispatchad.rewriting.cache_keys import note_rounded
from dispatchad.rewriting.hooks import has_python_method, special_method
from dispatchad.rewriting.printing import before_parsing
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import Tracked, TrackedNumber, TrackedReal, plain, replaces, wrap
from dispatchad.tracking.conditions import needs_guard, pin
from dispatchad.tracking.elementwise import as_number, python_result
from dispatchad.tracking.tracked import TrackedInstance

_DOUBLE = np.dtype(float)


def _only_element(x: Any) -> Any:
    return x if isinstance(x, TrackedReal) else x.reshape(())[()]


def numpy_scalar(number: Any) -> Any:
    return TrackedReal(number.node) if isinstance(number, Tracked) else np.asarray(number)[()]


def _unboxed(x: Any) -> Any:
    """What an object array of one element holds. Anything else is left as it is."""
    return x.item() if type(x) is np.ndarray and x.dtype.kind == "O" and x.size == 1 else x


@replaces(float)
def float_(x: Any = 0.0, /) -> Any:
    if type(x) is TrackedReal and x.dtype == _DOUBLE:
        return as_number(x)
    x = _unboxed(x)
    if type(x) is str:
        before_parsing(x)
    if isinstance(x, Tracked) and type(x) is not TrackedInstance:
        float(x.peek())  # raises or warns as NumPy does
        return as_number(np.real(_only_element(x)).astype(float))
    return special_method(x, "__float__")() if has_python_method(x, "__float__") else float(x)


@replaces(complex)
def complex_(*args: Any, **kwargs: Any) -> Any:
    before_parsing(args)
    parts = {**dict(zip(("real", "imag"), map(_unboxed, args), strict=False)), **kwargs}
    if len(args) == 1 and has_python_method(args[0], "__complex__"):
        return special_method(args[0], "__complex__")()
    if len(args) > 2 or not any(isinstance(x, Tracked) for x in parts.values()):
        return complex(*args, **kwargs)
    # Since Python 3.14, a complex number must come alone.
    python_result(complex, parts.get("real", 0.0), *([parts["imag"]] if "imag" in parts else []))
    real, imag = (
        _only_element(see(np.asarray)(parts.get(k, 0), complex)) for k in ("real", "imag")
    )
    return as_number(real + 1j * imag if "imag" in parts else real)


def _with_own_method(builtin: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if has_python_method(x, name):
            return special_method(x, name)(*args, *kwargs.values())
        return builtin(x, *args, **kwargs)

    return call


_OWN_METHODS: dict[Any, str] = {
    abs: "__abs__",
    operator.abs: "__abs__",
    math.floor: "__floor__",
    math.ceil: "__ceil__",
    math.trunc: "__trunc__",
}
for _builtin, _name in _OWN_METHODS.items():
    replaces(_builtin)(_with_own_method(_builtin, _name))


@replaces(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _with_own_method(round, "__round__")(number)
    rounded = _with_own_method(round, "__round__")(number, operator.index(ndigits))
    if isinstance(number, Tracked):
        note_rounded(rounded, number, operator.index(ndigits))
    return rounded


@replaces(pow)
def pow_(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return HOOKS.pow(base, exp)
    return pow(*plain((base, exp, mod)))


def _to_integer(exact: Callable[[Any], int], ufunc: Any) -> Callable[[Any], Any]:
    def convert(x: Any) -> Any:
        python_result(exact, x)  # raises as Python does
        if not needs_guard(x.node):
            return exact(x.peek())
        # On a tape the integer stays computed, as far as 64 bits hold it.
        if not np.abs(x) < 2.0**62:
            pin(x.node)
            return exact(x.peek())
        return as_number(wrap(cast((ufunc(x) if x.dtype.kind == "f" else x).node, INDEX)))

    return convert


_nearest_integer = _to_integer(round, np.rint)


def _round(x: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return _nearest_integer(x)
    if isinstance(x, np.generic):
        return np.round(x, ndigits)
    if needs_guard(x.node) and x.dtype.kind == "f" and abs(ndigits) < 23:
        # Python rounds the exact decimal expansion. NumPy agrees, except next to a half.
        scaled = np.multiply(x, 10.0**ndigits)
        if (np.abs(scaled - np.rint(scaled)) < 0.4999) & (np.abs(scaled) < 1e11):
            return as_number(np.round(x, ndigits))
    pin(x.node)
    return round(x.peek(), ndigits)


def _is_integer(x: Any) -> Any:
    return as_number(np.isfinite(x) & (np.rint(x) == x))


for _name, _method in {
    "__floor__": _to_integer(math.floor, np.floor),
    "__ceil__": _to_integer(math.ceil, np.ceil),
    "__trunc__": _to_integer(int, np.trunc),
    "__round__": _round,
    "is_integer": _is_integer,
}.items():
    setattr(TrackedReal, _name, _method)

# The parts of a Python number are Python numbers.
TrackedNumber.real = property(lambda x: as_number(np.real(numpy_scalar(x))))  # type: ignore[attr-defined]
TrackedNumber.imag = property(lambda x: as_number(np.imag(numpy_scalar(x))))  # type: ignore[attr-defined]
TrackedNumber.conjugate = lambda x: as_number(np.conjugate(x))  # type: ignore[attr-defined]
