"""What all the stand-ins for interpolators share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.numpy.creation import array
from dispatchad.overloads.numpy.support import demand
from dispatchad.primitives.sparse import Pattern, sparse_solve
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.rewriting.hooks import item
from dispatchad.tracking import as_tracked_array, plain, strong_operand, wrap
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import CONSTANT, no_rule, status
from dispatchad.tracking.values import common_dtype

_EVALUATING = ("__call__", "integrate", "ev")
# A spline through more points is found from a sparse system, so that its memory stays linear.
MOST_DENSE = 200


class StandIn:
    """`isinstance` takes it for the class `kind`, whose other methods it refuses."""

    kind: Any = object

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(name)
        raise no_rule(f"{self.kind.__name__}.{name}")


def stands_in_for(kind: type, convert: Callable[[Any], Any]) -> None:
    """Call a plain interpolator's methods on its stand-in when they are given tracked values."""

    def seen(bound: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if bound.__name__ in _EVALUATING and status((args, kwargs)) > CONSTANT:
                return getattr(convert(bound.__self__), bound.__name__)(*args, **kwargs)
            return call_on_plain(bound, args, kwargs)

        function = bound.__func__
        if function.__module__.startswith("scipy."):
            return call
        return lambda *args, **kwargs: see(function)(bound.__self__, *args, **kwargs)

    BOUND_METHODS[kind] = seen


def floats(x: Any) -> Any:
    """A copy of `x` in double precision."""
    x = array(x)
    return x if x.dtype in (float, complex) else array(x, np.result_type(x.dtype, float))


def along_first(y: Any, axis: int) -> Any:
    y = floats(y)
    return np.moveaxis(y, axis % max(y.ndim, 1), 0)


def knots_and_values(x: Any, y: Any, axis: int, finite: bool = True) -> tuple[Any, Any]:
    """Checked, and with the values along the first axis."""
    x, y = floats(x), along_first(y, axis)
    if x.ndim != 1 or len(x) < 2 or len(x) != len(y):
        raise ValueError("`x` must be 1-dimensional, with as many elements as `y` and at least 2.")
    demand(x[1:] > x[:-1], ValueError("`x` must be strictly increasing sequence."))
    if finite:
        demand(np.isfinite(x), ValueError("`x` must contain only finite values."))
        demand(np.isfinite(y), ValueError("`y` must contain only finite values."))
    return x, y


def solved(entries: Any, rows: Any, columns: Any, totals: Any) -> Any:
    """The solution of a sparse system, whose entries add up where they share a place."""
    count = len(totals)
    right = totals.reshape(count, -1)
    if count <= MOST_DENSE:
        matrix = as_tracked_array(np.zeros((count, count), entries.dtype))
        np.add.at(matrix, (rows, columns), entries)
        return np.linalg.solve(matrix, right).reshape(totals.shape)
    operands = common_dtype([strong_operand(entries), strong_operand(right)])
    pattern = Pattern.of(rows, columns, (count, count))
    return wrap(sparse_solve(*operands, pattern=pattern, transposed=False)).reshape(totals.shape)


def interval(knots: Any, x: Any, side: Any = "right") -> Any:
    """The interval between ascending knots that holds each point, or the nearest one."""
    return see(np.searchsorted)(knots[1:-1], x, side)


def at(table: Any, index: Any) -> Any:
    """`table[index]`, where the table may be plain and the index tracked."""
    return item(table, index)


def per_point(x: Any, ndim: int) -> Any:
    """A vector, shaped to broadcast along the first of `ndim` axes."""
    return x.reshape(len(x), *[1] * (ndim - 1))


def in_place_of_axis(y: Any, shape: tuple[int, ...], axis: int) -> Any:
    """Values along the first axis, laid out as `shape` where `axis` was."""
    y = np.moveaxis(y, 0, plain(axis))
    return y.reshape((*y.shape[:axis], *shape, *y.shape[axis + 1 :]))


def nan_at_nan(y: Any, x: Any) -> Any:
    """For values that do not depend on the points `x` by any arithmetic."""
    return np.where(per_point(np.isnan(x), y.ndim), np.nan, y)


def outside_is_nan(y: Any, x: Any, low: Any, high: Any) -> Any:
    return np.where(per_point((x >= low) & (x <= high), y.ndim), y, np.nan)
