"""Values that SciPy finds by an algorithm of its own, to which a formula then lends derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, DType, Shape, Value, shape_of
from dispatchad.primitives.operation import Operation, Partial, draw, sample


def _call(*operands: Array, function: Callable[..., ArrayLike], shape: Shape, dtype: DType) -> Any:
    with np.errstate(all="ignore"):
        return np.array(function(*operands), dtype).reshape(shape)[()]


# Any function of plain arrays. It carries no derivative, but a replay calls it afresh.
opaque_call = Operation(
    "opaque_call",
    _call,
    lambda *operands, function, shape, dtype: (shape, dtype),
    [None],
    lambda: [sample(draw(3), function=np.floor, shape=(3,), dtype=np.dtype(float))],
    can_fail=True,
)


def _limited_slope(y: Value, x: Value, *, taken: int, most: int) -> Value:
    if taken == most:
        raise NoRuleError(
            f"this quantile function has derivatives up to order {most} only. Ask for a lower "
            "order, or give it a rule of your own with ad.pullback_of"
        )
    return limited_order(x, taken=taken + 1, most=most)


def _identity_derivative(x: Array, *, taken: int, most: int) -> Any:
    return x if taken == 0 else np.full_like(x, taken == 1)[()]


# Derivative number `taken` of the identity, which refuses to go past `most`. It stands before a
# formula that is exact only to that order.
limited_order = Operation(
    "limited_order",
    _identity_derivative,
    lambda x, taken, most: (shape_of(x), x.dtype),
    [Partial(_limited_slope)],
    lambda: [sample(draw(3), taken=0, most=3)],
    broadcasts=True,
)
