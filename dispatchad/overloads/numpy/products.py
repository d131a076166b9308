"""Matrix and vector products."""

import math
from typing import Any

import numpy as np

from dispatchad.primitives import linalg
from dispatchad.primitives.layout import permute, reshape_to
from dispatchad.tracking import overload, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.values import common_dtype


@overload(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = common_dtype([strong_operand(x1), strong_operand(x2)])
    if not a.shape or not b.shape:
        raise ValueError("matmul: an operand does not have enough dimensions")
    left = reshape_to(a, (1, *a.shape)) if a.ndim == 1 else a
    right = reshape_to(b, (*b.shape, 1)) if b.ndim == 1 else b
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} have a mismatch in their core dimension"
        )
    product = linalg.matmul(left, right)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    return wrap(reshape_to(product, product.shape[:-2] + rows + columns))


@overload(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    left, right = strong_operand(a), strong_operand(b)
    if not left.shape or not right.shape:
        return deliver(np.multiply(wrap(left), wrap(right)), out)
    if right.ndim <= 2:
        return deliver(matmul(a, b), out)
    others = (*right.shape[:-2], right.shape[-1])
    moved = permute(right, [right.ndim - 2, *range(right.ndim - 2), right.ndim - 1])
    product = matmul(a, wrap(reshape_to(moved, (right.shape[-2], math.prod(others)))))
    return deliver(product.reshape(left.shape[:-1] + others), out)
