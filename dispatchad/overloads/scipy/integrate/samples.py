"""Integrals of samples."""

from typing import Any

import numpy as np
from scipy import integrate

from dispatchad.overloads.numpy.support import as_operand
from dispatchad.overloads.numpy.unmasked import inexact_array, unmasked_array
from dispatchad.tracking import overload


def _samples_and_steps(y: Any, x: Any, axis: int) -> tuple[Any, Any]:
    """Both along the last axis."""
    y, x = np.moveaxis(unmasked_array(y), axis, -1), unmasked_array(x)
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, x[..., 1:] - x[..., :-1]


def _trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """The area over each interval. An array `dx` broadcasts against these as they lie in `y`."""
    if x is None:
        y, h = np.moveaxis(unmasked_array(y), axis, -1), as_operand(dx)
        return h * np.moveaxis(y[..., 1:] + y[..., :-1], -1, axis) / 2.0
    y, h = _samples_and_steps(y, x, axis)
    return np.moveaxis(h * (y[..., 1:] + y[..., :-1]) / 2.0, -1, axis)


@overload(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return _trapezoids(y, x, dx, axis).sum(axis)


@overload(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    totals = np.cumsum(np.moveaxis(_trapezoids(y, x, dx, axis), axis, -1), -1)
    if initial is not None:
        if initial != 0:
            raise ValueError("`initial` must be `None` or `0`.")
        totals = np.concatenate([np.zeros((*totals.shape[:-1], 1), totals.dtype), totals], -1)
    return np.moveaxis(totals, -1, axis)


def _ratio(a: Any, b: Any) -> Any:
    """Zero where samples coincide, as in SciPy."""
    return np.where(b != 0, a / np.where(b != 0, b, 1), 0)


@overload(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    if x is None:  # here an array `dx` broadcasts against the result
        y = inexact_array(y)
        return simpson(y, np.arange(float(y.shape[axis])), axis=axis) * as_operand(dx)
    y, h = _samples_and_steps(y, x, axis)
    count = y.shape[-1]
    if count < 3:
        return (h * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)
    stop = (count - 1) // 2 * 2
    a, b = h[..., 0:stop:2], h[..., 1:stop:2]
    weighted = (
        y[..., 0:stop:2] * (2 - _ratio(b, a))
        + y[..., 1:stop:2] * (a + b) * _ratio(a + b, a * b)
        + y[..., 2 : stop + 1 : 2] * (2 - _ratio(a, b))
    )
    total = ((a + b) / 6 * weighted).sum(-1)
    if count % 2:
        return total
    # The odd interval at the end lies under the parabola through the last three samples.
    a, b = h[..., -2], h[..., -1]
    return total + (
        y[..., -1] * _ratio(b * (2 * b + 3 * a), 6 * (a + b))
        + y[..., -2] * _ratio(b * (b + 3 * a), 6 * a)
        - y[..., -3] * _ratio(b**3, 6 * a * (a + b))
    )
