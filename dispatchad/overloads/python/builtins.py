"""Builtins that would turn a tracked value into a plain one."""

from typing import Any

import numpy as np

from dispatchad.tracking import Tracked, replaces
from dispatchad.tracking.elementwise import as_number


@replaces(type)
def type_(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Tracked):
        return args[0].__class__
    return type(*args, **kwargs)


@replaces(float)
def float_(x: Any = 0.0, /) -> Any:
    if not isinstance(x, Tracked):
        return float(x)
    float(x.peek())  # raises or warns as NumPy does
    return as_number(np.real(x).reshape(()).astype(float)[()])
