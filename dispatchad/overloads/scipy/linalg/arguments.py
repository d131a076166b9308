"""The checks that `scipy.linalg` makes of its arguments."""

from typing import Any

import numpy as np

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import inexact
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import reshape_to
from dispatchad.tracking.conditions import insist
from dispatchad.tracking.exits import no_rule


def checked(a: Any, check_finite: bool = True) -> Value:
    value = inexact(a)
    if value.dtype == np.float16:  # LAPACK has no half precision
        value = cast(value, np.dtype(np.float32))
    if check_finite:
        insist(ufuncs.isfinite(value), ValueError("array must not contain infs or NaNs"))
    return value


def square(a: Any, check_finite: bool = True) -> Value:
    value = checked(a, check_finite)
    if value.shape in ((), (1,)):
        return reshape_to(value, (1, 1))
    if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
        raise ValueError("expected square matrix")
    return value


def single(a: Value, function: str) -> Value:
    if a.ndim > 2:
        raise no_rule(f"scipy.linalg.{function} of a stack of matrices (loop over them)")
    if a.ndim < 2:
        raise ValueError("expected a matrix")
    return a
