"""The `cmath` module."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.python.math import define, is_close, logarithm
from dispatchad.overloads.python.numbers import complex_


def _phase(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


_PARTIAL: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log10"]
    },
    **{
        name: getattr(np, f"arc{name[1:]}")
        for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]
    },
    "log": logarithm,
}
_TOTAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ["sqrt", "isnan", "isinf", "isfinite"]},
    "phase": _phase,
    "polar": lambda z: (np.abs(z), _phase(z)),
    "isclose": is_close,
}
for _name, _formula in (_PARTIAL | _TOTAL).items():
    define(getattr(cmath, _name), _formula, can_raise=_name in _PARTIAL, convert=complex_)
define(cmath.rect, lambda radius, angle: radius * np.exp(1j * angle))
