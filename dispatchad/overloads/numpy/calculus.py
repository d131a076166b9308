"""Grids, differences, integrals and interpolation of sampled values."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dispatchad.overloads.numpy.sorting import searchsorted
from dispatchad.overloads.numpy.support import (
    as_array,
    as_inexact,
    as_operand,
    demand,
    gather,
    laid_out_like,
    through,
    times,
)
from dispatchad.private_names import NO_VALUE
from dispatchad.tracking import overload, plain

through("gradient logspace")


@overload(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.moveaxis(as_array(p), axis, -1)
    steps = np.diff(p)
    dtype = np.result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    short = (steps + half) % period - half
    # A step of exactly half a period keeps its sign.
    short = np.where((short == -half) & (steps > 0) & (2 * half == period), half, short)
    is_small = np.abs(steps) < (period / 2 if discont is None else discont)
    corrected = p[..., 1:] + np.cumsum(np.where(is_small, 0, short - steps), -1)
    whole = np.concatenate([p[..., :1], corrected], -1).astype(dtype)
    return laid_out_like(np.moveaxis(p, -1, axis), np.moveaxis(whole, -1, axis))


@overload(np.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, **_: Any
) -> Any:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    step = 1 if step is None else step
    natural = np.result_type(start, stop, step, np.intp)
    if np.dtype(dtype or natural).kind in "iu":
        return np.arange(*plain((start, stop, step), "making a range of integers"), dtype=dtype)
    count = max(int(np.ceil(np.divide(stop - start, step))), 0)
    return (start + step * np.arange(count, dtype=natural)).astype(dtype or natural, copy=False)


@overload(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    start, stop, num = as_operand(start), as_operand(stop), plain(num)
    span, intervals = np.subtract(stop, start), num - 1 if endpoint else num
    counts = np.linspace(0, intervals, num, endpoint, dtype=np.result_type(span, 1.0))
    step = span / max(intervals, 1)
    points = start + counts.reshape((num,) + (1,) * span.ndim) * step
    if endpoint and num > 1:  # exactly, whatever the rounding
        last = np.broadcast_to(as_array(stop), (1, *span.shape))
        points = np.concatenate([points[:-1], last], dtype=points.dtype)
    points = np.moveaxis(points, 0, axis) if axis else points
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, step if intervals > 0 else np.nan) if retstep else points


@overload(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = np.broadcast_arrays(as_inexact(start), as_inexact(stop))
    start = start.astype(np.result_type(start, stop, dtype or float))
    demand((start != 0) & (stop != 0), ValueError("Geometric sequence cannot include zero"))
    sign = np.sign(start)
    start, stop = start / sign, stop / sign
    points = 10.0 ** linspace(np.log10(start), np.log10(stop), num, endpoint)
    last = [stop[None]] if endpoint and len(points) > 1 else []
    if len(points):  # the ends are exact
        points = np.concatenate([start[None], points[1 : len(points) - len(last)], *last]) * sign
    return np.moveaxis(points, 0, axis).astype(dtype or points.dtype, copy=False)


def _neighbours(a: Any, axis: int) -> tuple[Any, Any]:
    """`a` without its last slice along `axis`, and without its first."""
    before = (slice(None),) * normalize_axis_index(axis, a.ndim)
    return a[(*before, slice(-1))], a[(*before, slice(1, None))]


@overload(np.diff)
def diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE
) -> Any:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    a = as_array(a)
    if n and (prepend is not NO_VALUE or append is not NO_VALUE):
        edge = list(a.shape)
        edge[axis] = 1
        parts = [as_array(part) for part in (prepend, a, append) if part is not NO_VALUE]
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@overload(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(np.ravel(as_array(ary)))
    parts = [as_array(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


@overload(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, widths = as_array(y), as_operand(dx)
    if x is not None and (x := as_array(x)).ndim == 1:
        widths = diff(x).reshape((-1,) + (1,) * (y.ndim - 1 - normalize_axis_index(axis, y.ndim)))
    elif x is not None:
        widths = diff(x, axis=axis)
    earlier, later = _neighbours(y, axis)
    return np.sum(widths * (later + earlier) / 2.0, axis)


def _one_period(xp: Any, fp: Any, period: Any) -> tuple[Any, Any]:
    """The table in order within one period, and one more point at either end."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = gather(xp, order), gather(fp, order)
    return (
        np.concatenate([xp[-1:] - period, xp, xp[:1] + period]),
        np.concatenate([fp[-1:], fp, fp[:1]]),
    )


def _beside_infinity(x: Any, xp: Any, fp: Any, knot: Any, slope: Any, y: Any) -> Any:
    """Where a segment is undefined from its left end, it is followed from its right one."""
    following = np.minimum(knot + 1, len(xp) - 1)
    start, low, high = gather(xp, knot), gather(fp, knot), gather(fp, following)
    backwards = high + slope * (x - gather(xp, following))
    backwards = np.where(np.isnan(backwards) & (low == high), low, backwards)
    return np.where((x != start) & (np.isnan(y) | np.isinf(start)), backwards, y)


@overload(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """At a knot the slope is that of the segment to its right, if there is one."""
    x, xp, fp = (a.astype(np.result_type(a, float), copy=False) for a in map(as_array, (x, xp, fp)))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be one-dimensional, of the same length and not empty")
    if period is not None:
        x, (xp, fp), left, right = x % abs(period), _one_period(xp, fp, abs(period)), None, None
    knot = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    y = gather(fp, knot)
    if len(xp) > 1:
        with np.errstate(all="ignore"):  # repeated knots make segments that no point lies in
            slope = gather(diff(fp) / diff(xp), np.minimum(knot, len(xp) - 2))
            y = y + times(slope, x - gather(xp, knot))
            if np.any(np.isinf(xp) | np.isinf(fp)):
                y = _beside_infinity(x, xp, fp, knot, slope, y)
        y = np.where(np.isnan(x), x, y)  # which a level segment would have hidden
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)[()]
