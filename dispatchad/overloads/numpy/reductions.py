"""Sums, products, extremes and moments along axes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatchad.ir import BOOL, Primitive, Shape, Value
from dispatchad.overloads.numpy.support import as_array
from dispatchad.primitives import indexing, layout, reductions
from dispatchad.primitives.arithmetic import cast, real_dtype
from dispatchad.primitives.arithmetic import where as select
from dispatchad.primitives.layout import keep_axes, permute, raveled, reshape_to
from dispatchad.private_names import NO_VALUE
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.calls import deliver


def given(option: Any, default: Any = None) -> Any:
    """A keyword's value, where NumPy's own wrappers pass a marker for "not given"."""
    return default if option is NO_VALUE else option


def negative_axes(axis: Any, ndim: int) -> Shape:
    """The `axis` of a reduction, as primitives take it."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(-ndim, 0))
    return tuple(sorted(a - ndim for a in normalize_axis_tuple(axis, ndim)))


def merged_last(x: Value, axes: Shape) -> Value:
    """`x` with `axes` moved to the end and merged into one."""
    kept = [axis for axis in range(-x.ndim, 0) if axis not in axes]
    merged = math.prod(x.shape[axis] for axis in axes)
    moved = permute(x, [x.ndim + axis for axis in (*kept, *axes)])
    return reshape_to(moved, (*layout.without_axes(x.shape, axes), merged))


def _in_total_dtype(a: Any, dtype: Any) -> Value:
    x = strong_operand(a)
    if dtype is None and x.dtype.kind in "fc":
        return x
    return cast(x, np.zeros(0, x.dtype).sum(dtype=dtype).dtype)


def _reduce(
    x: Value, reducer: Callable[..., Value], axis: Any, keepdims: Any, where: Any, neutral: Any
) -> Any:
    axes = negative_axes(axis, x.ndim)
    if given(where, True) is not True:
        mask = layout.broadcast_to(cast(strong_operand(where), BOOL), x.shape)
        filler = strong_operand(neutral) if hasattr(neutral, "dtype") else neutral
        x = cast(select(mask, x, filler), x.dtype)
    y = reducer(x, axes=axes) if axes else x
    return wrap(keep_axes(y, x.shape, axes) if given(keepdims) else y)


@overload(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    total = _reduce(_in_total_dtype(a, dtype), layout.reduce_sum, axis, keepdims, where, 0)
    return deliver(total if given(initial) is None else (total + initial).astype(total.dtype), out)


def _product(x: Value, *, axes: Shape) -> Value:
    return reductions.reduce_prod(merged_last(x, axes))


@overload(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    total = _reduce(_in_total_dtype(a, dtype), _product, axis, keepdims, where, 1)
    return deliver(total if given(initial) is None else (total * initial).astype(total.dtype), out)


def _range_of(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


def _extreme(
    primitive: Primitive,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    x = strong_operand(a)
    if given(initial) is None:
        if given(where, True) is not True:
            raise ValueError("to use a where mask one has to specify 'initial'")
        return deliver(_reduce(x, primitive, axis, keepdims, True, None), out)
    start = cast(strong_operand(initial), x.dtype)

    def with_start(x: Value, *, axes: Shape) -> Value:
        rows = merged_last(x, axes)
        first = layout.broadcast_to(start, (*rows.shape[:-1], 1))
        return primitive(indexing.concatenate([first, rows], -1), axes=(-1,))

    # Masked entries get a value that never wins, as `initial` itself would count as a tie.
    loser = _range_of(x.dtype)[0 if primitive is reductions.reduce_max else 1]
    x, axis = (x, axis) if x.shape else (reshape_to(x, (1,)), None)
    return deliver(_reduce(x, with_start, axis, keepdims, where, loser), out)


max_ = overload(np.max, np.amax)(functools.partial(_extreme, reductions.reduce_max))
min_ = overload(np.min, np.amin)(functools.partial(_extreme, reductions.reduce_min))


def _minmax(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    outs, starts = out or (None, None), initial if isinstance(initial, tuple) else (initial,) * 2
    triples = zip((min_, max_), outs, starts, strict=True)
    return tuple(
        [extreme(a, axis, into, keepdims, start, where) for extreme, into, start in triples]
    )


if hasattr(np, "minmax"):  # new in NumPy 2.6
    overload(np.minmax)(_minmax)


@overload(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return deliver(max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims), out)


def _position(
    primitive: Any, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    x = strong_operand(a)
    axes = negative_axes(axis, x.ndim)
    found = primitive(merged_last(x, axes))
    return deliver(wrap(keep_axes(found, x.shape, axes) if given(keepdims) else found), out)


overload(np.argmax)(functools.partial(_position, reductions.argmax))
overload(np.argmin)(functools.partial(_position, reductions.argmin))


def _running(primitive: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    x = _in_total_dtype(a, dtype)
    if axis is None or not x.shape:
        x, axis = raveled(x), 0
    order = list(range(x.ndim))
    order.append(order.pop(normalize_axis_index(axis, x.ndim)))
    return deliver(wrap(permute(primitive(permute(x, order)), layout.inverse_order(order))), out)


overload(np.cumsum)(functools.partial(_running, reductions.cumsum))
overload(np.cumprod)(functools.partial(_running, reductions.cumprod))


def _cumulative(
    running: Any,
    start: int,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Any:
    x = np.atleast_1d(as_array(x))
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension `axis` is required.")
    totals = running(x, axis or 0, dtype)
    if not include_initial:
        return totals
    first = np.full(
        layout.with_unit_axes(x.shape, negative_axes(axis, x.ndim)), start, totals.dtype
    )
    return np.concatenate([first, totals], axis or 0)


if hasattr(np, "cumulative_sum"):  # new in NumPy 2.1
    overload(np.cumulative_sum)(functools.partial(_cumulative, np.cumsum, 0))
    overload(np.cumulative_prod)(functools.partial(_cumulative, np.cumprod, 1))


@overload(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_(wrap(cast(strong_operand(a), BOOL)), axis, keepdims=keepdims)


@overload(np.any)
def any_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    is_true = np.not_equal(wrap(strong_operand(a)), 0)
    return deliver(sum_(is_true, axis, keepdims=keepdims, where=where) > 0, out)


@overload(np.all)
def all_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    is_false = np.equal(wrap(strong_operand(a)), 0)
    return deliver(sum_(is_false, axis, keepdims=keepdims, where=where) == 0, out)


def _count(shape: Shape, axis: Any, keepdims: Any, where: Any, dtype: np.dtype[Any]) -> Any:
    if given(where, True) is True:
        return math.prod(shape[a] for a in negative_axes(axis, len(shape)))
    return sum_(np.broadcast_to(where, shape), axis, real_dtype(dtype), keepdims=keepdims)


@overload(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x = strong_operand(a)
    dtype = np.dtype(dtype or (x.dtype if x.dtype.kind in "fc" else float))
    summed_in = np.dtype(np.float32) if dtype == np.float16 else dtype  # as NumPy does
    total = _reduce(cast(x, summed_in), layout.reduce_sum, axis, keepdims, where, 0)
    average = total / _count(x.shape, axis, keepdims, where, total.dtype)
    return deliver(average if average.dtype == dtype else average.astype(dtype), out)


def squared_magnitude(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@overload(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    _too_few: float = 0,  # the divisor where no degree of freedom is left
    **options: Any,
) -> Any:
    where, centre = options.pop("where", True), given(options.pop("mean", None))
    if given(options.get("correction")) is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    ddof = given(options.pop("correction", ddof), ddof)
    if options:
        raise TypeError(f"unexpected keyword argument {next(iter(options))!r}")
    a = wrap(strong_operand(a))
    centre = mean(a, axis, dtype, keepdims=True, where=where) if centre is None else centre
    total = sum_(squared_magnitude(a - centre), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(a.shape, axis, keepdims, where, total.dtype) - ddof
    if type(freedom) in (int, float):
        variance = total / (freedom if freedom > 0 else _too_few)
    else:
        variance = total / np.where(freedom > 0, freedom, _too_few)
    return deliver(variance if variance.dtype == total.dtype else variance.astype(total.dtype), out)


@overload(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Any:
    variance = var(a, axis, dtype, None, *args, **kwargs)
    root = np.sqrt(variance)
    return deliver(root if root.dtype == variance.dtype else root.astype(variance.dtype), out)
