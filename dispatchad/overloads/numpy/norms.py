"""Norms, condition numbers and ranks."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dispatchad.overloads.numpy.least_squares import rounding_level
from dispatchad.overloads.numpy.linalg import matrices, square_matrices
from dispatchad.overloads.numpy.support import as_array, inexact
from dispatchad.primitives.arithmetic import conj, real
from dispatchad.primitives.inverses import inverse_or_nan
from dispatchad.tracking import overload, wrap
from dispatchad.tracking.even_powers import multiply
from dispatchad.tracking.exits import ACTIVE, status


def _euclidean(x: Any, axis: Any, keepdims: bool) -> Any:
    # The root comes last, so that the square of the result is seen to be smooth at zero.
    value = inexact(x)
    squares = real(value * conj(value)) if value.dtype.kind == "c" else multiply(value, value)
    return np.sqrt(np.sum(wrap(squares), axis, keepdims=keepdims))


@overload(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    is_fixed = status(ord) is not ACTIVE  # else a short cut would lose the slope in `ord`
    if ord is None or (is_fixed and ord == 2):
        return _euclidean(x, axis, keepdims)
    sizes = np.abs(wrap(inexact(x)))
    if ord == np.inf:
        return (np.max if sizes.size else np.sum)(sizes, axis, keepdims=keepdims)
    if ord == -np.inf:
        return np.min(sizes, axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(sizes != 0, axis, sizes.dtype, keepdims=keepdims)
    if is_fixed and ord == 1:
        return np.sum(sizes, axis, keepdims=keepdims)
    return np.sum(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)


def _matrix_norm(x: Any, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if ord in (None, "fro", "f"):
        return _euclidean(x, axes, keepdims)
    x = np.moveaxis(x, axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svd(x, compute_uv=False)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.sum(np.abs(x), -2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    size = np.sum(sizes, -1) if ord == "nuc" else (np.max if ord > 0 else np.min)(sizes, -1)
    return np.expand_dims(size, axes) if keepdims else size


@overload(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None and axis is None:
        return _euclidean(x, None, keepdims)
    x = wrap(inexact(x))
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 2:
        return _matrix_norm(x, ord, axes, keepdims)
    raise ValueError("Improper number of dimensions to norm.")


@overload(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@overload(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x = wrap(matrices(x))
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = np.linalg.svd(x, compute_uv=False)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            inverse = wrap(inverse_or_nan(square_matrices(x)))
            ratio = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
    singular = np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1))
    return np.where(singular, np.inf, ratio)[()]


@overload(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    A = as_array(A)
    if A.ndim < 2:
        return int(np.any(A != 0))
    s = np.linalg.svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s[..., 0] * (rounding_level(inexact(A)) if rtol is None else as_array(rtol))
    return np.count_nonzero(s > np.expand_dims(tol, -1), axis=-1)
