"""Making arrays, and converting to them."""

import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.cpython import is_unshared
from dispatchad.overloads.numpy.subclasses.making import instance_like
from dispatchad.overloads.numpy.support import demand
from dispatchad.primitives import layout
from dispatchad.primitives.arithmetic import cast
from dispatchad.rewriting.hooks import array_content
from dispatchad.rewriting.printing import before_parsing
from dispatchad.tracking import (
    Tracked,
    TrackedArray,
    as_tracked_array,
    method,
    overload,
    plain,
    replaces,
    strong_operand,
    wrap,
)
from dispatchad.tracking.exits import CONSTANT, PLAIN, status
from dispatchad.tracking.tracked import TrackedInstance, stripped
from dispatchad.tracking.values import constant


def wrap_array(value: Any) -> Any:
    """As `wrap`, but a result without axes is a 0-d array, not a scalar."""
    result = wrap(value)
    if value.shape:
        return result
    return (
        as_tracked_array(result) if value.dtype.kind in "fc" or status(result) else np.array(result)
    )


def _fresh(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function on plain values. A new array that it gives can take tracked stores."""
    kwargs.pop("like", None)
    box = [function(*plain(args), **plain(kwargs))]
    return constant(box.pop()) if type(box[0]) is np.ndarray and is_unshared(box) else box[0]


def _only_layout(prototype: Any) -> Any:
    """A plain array with the shape, dtype and memory order of `prototype`."""
    if status(prototype) is PLAIN:
        return prototype
    is_instance = type(prototype) is TrackedInstance
    return prototype.peek() if is_instance else as_tracked_array(prototype).outline()


def _like(function: Callable[..., Any], prototype: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    prototype = kwargs.pop("a", kwargs.pop("prototype", prototype))
    return _fresh(function, _only_layout(prototype), *args, **kwargs)


def _in_every_call(function: Any, stand_in: Callable[..., Any]) -> None:
    """Register for calls in rewritten code, and for those that NumPy dispatches."""
    overload(function, on_constants=True)(replaces(function)(stand_in))


_function: Any
_maker: Any
# `empty` gives zeros: a tape would copy, compare and print whatever the memory held.
for _function, _maker in {
    np.zeros: np.zeros,
    np.ones: np.ones,
    np.empty: np.zeros,
    np.eye: np.eye,
    np.identity: np.identity,
}.items():
    replaces(_function)(functools.partial(_fresh, _maker))
for _function, _maker in {
    np.zeros_like: np.zeros_like,
    np.ones_like: np.ones_like,
    np.empty_like: np.zeros_like,
}.items():
    _in_every_call(_function, functools.partial(_like, _maker))


@replaces(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **kwargs: Any) -> Any:
    if status(fill_value) is PLAIN:
        return _fresh(np.full, shape, fill_value, dtype, order, **kwargs)
    return array(np.broadcast_to(array(fill_value, dtype), plain(shape)), order=order)


@overload(np.full_like, on_constants=True)
@replaces(np.full_like)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    if status(fill_value) is PLAIN:
        return _like(np.full_like, a, fill_value, *args, **kwargs)
    blank = _like(np.zeros_like, a, *args, **kwargs)
    return full(blank.shape, fill_value, blank.dtype)


def _as_objects(tracked: Any) -> Any:
    boxed = np.empty(tracked.shape, object)
    for place in np.ndindex(tracked.shape):
        boxed[place] = tracked[place]
    return boxed


def _converted(x: Any, dtype: Any, copy: bool | None, order: Any) -> Any:
    tracked = as_tracked_array(x)
    dtype = tracked.dtype if dtype is None else np.dtype(dtype)
    if dtype.kind == "O":
        return _as_objects(tracked)
    if dtype.kind not in "biufc":
        return np.array(plain(tracked, f"converting to dtype {dtype}"), dtype)
    fits_order = order not in ("C", "F") or tracked.outline().flags[order]
    if dtype == tracked.dtype and fits_order and (not copy or tracked is not x):
        return tracked if status(tracked) > CONSTANT or dtype.kind in "fc" else plain(tracked)
    if copy is False and tracked is x:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return wrap_array(layout.copy(cast(strong_operand(tracked), dtype), order=order or "K"))


@replaces(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    **kwargs: Any,
) -> Any:
    object = array_content(object)
    if type(object) is TrackedInstance:
        numbers = array(stripped(object), dtype, copy=copy, order=order, ndmin=ndmin)
        if not kwargs.get("subok"):
            return numbers
        return object if numbers is stripped(object) else instance_like(object, numbers)
    if status(object) is PLAIN:
        if dtype is not None and np.dtype(dtype).kind in "fc":
            before_parsing(object)
        return _fresh(np.array, object, dtype, copy=copy, order=order, ndmin=ndmin, **kwargs)
    if dtype is not None and np.dtype(dtype).kind == "O" and not isinstance(object, Tracked):
        return np.array(_scalars_within(object), dtype, ndmin=ndmin)
    if isinstance(copy, enum.Enum):  # NumPy's own enumeration, which SciPy passes
        copy = None if copy.name == "IF_NEEDED" else bool(copy)
    result = _converted(object, dtype, copy, order)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def _scalars_within(x: Any) -> Any:
    if isinstance(x, list | tuple) or (issubclass(type(x), TrackedArray) and x.shape):
        return [_scalars_within(item) for item in x]
    return x


@replaces(np.asarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, **_: Any
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@replaces(np.asanyarray)
def asanyarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, **_: Any
) -> Any:
    return array(a, dtype, copy=copy, order=order, subok=True)


@replaces(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, **_: Any) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@replaces(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, **_: Any) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@overload(np.asarray_chkfinite, on_constants=True)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    result = asarray(a, dtype, order)
    demand(np.isfinite(result), ValueError("array must not contain infs or NaNs"))
    return result


@overload(np.require, on_constants=True)
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    letters = {name[0].upper() for name in requirements or ()}
    result = asarray(a, dtype, "F" if "F" in letters else "C" if "C" in letters else None)
    lacking = ("W" in letters and not result.flags.writeable) or (
        "O" in letters and result.base is not None
    )
    return array(result) if lacking else result


@replaces(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if status(items) is PLAIN or len(items) < count:
        return _fresh(np.fromiter, items, dtype, count)
    return array(items, np.dtype(dtype).base)


@overload(np.copy, on_constants=True)
@replaces(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return array(a, order=order, subok=subok)


@method("copy")
def copy_method(a: Any, order: Any = "C") -> Any:
    return array(a, order=order) if isinstance(a, np.ndarray) else a


@method()
def astype(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast from {a.dtype!r} to {np.dtype(dtype)!r} by the rule {casting!r}"
        )
    result = array(a, dtype, copy=copy or None, order=order)
    return result if isinstance(a, np.ndarray) else result[()]


overload(np.astype, on_constants=True)(
    lambda x, dtype, copy=True, device=None: astype(x, dtype, copy=copy)
)


def _scalar_type(kind: Any, x: Any = 0, /, *more: Any) -> Any:
    if status(x) is PLAIN or more:
        before_parsing(x)
        return kind(x, *more)
    converted = array(x, kind, copy=None)
    return converted if converted.shape else converted[()]


for _kind in (
    np.float16,
    np.float32,
    np.float64,
    np.longdouble,
    np.complex64,
    np.complex128,
    np.int32,
    np.int64,
    np.bool_,
):
    replaces(_kind)(functools.partial(_scalar_type, _kind))
