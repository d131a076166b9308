"""Matrix and vector products."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dispatchad.overloads.numpy.support import as_array
from dispatchad.primitives import linalg
from dispatchad.primitives.arithmetic import conj
from dispatchad.primitives.layout import permute, raveled, reshape_to
from dispatchad.tracking import overload, plain, strong_operand, wrap
from dispatchad.tracking.calls import deliver
from dispatchad.tracking.exits import no_rule
from dispatchad.tracking.values import common_dtype


@overload(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, axes: Any = None) -> Any:
    if axes is not None:
        return _on_axes(matmul, x1, x2, axes)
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


def _on_axes(product: Any, x1: Any, x2: Any, axes: Any) -> Any:
    """A generalised ufunc whose core axes are `axes` in place of the last ones."""
    given = [(axis,) if isinstance(axis, int) else tuple(axis) for axis in axes] + [()]
    last = [range(-len(axis), 0) for axis in given]
    a, b = (np.moveaxis(as_array(x), given[i], last[i]) for i, x in enumerate((x1, x2)))
    result = product(a, b)
    return np.moveaxis(result, last[2], given[2]) if given[2] else result


@overload(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1, axes: Any = None, keepdims: bool = False) -> Any:
    if axes is not None:
        if keepdims:
            raise no_rule("np.vecdot with both axes and keepdims")
        return _on_axes(vecdot, x1, x2, axes)
    a, b = np.moveaxis(as_array(x1), axis, -1), np.moveaxis(as_array(x2), axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: shapes {a.shape} and {b.shape} differ in their core dimension")
    terms = a.conj() * b
    total = np.sum(terms, -1, terms.dtype)
    return np.expand_dims(total, axis) if keepdims else total


def matvec(x1: Any, x2: Any, /, axes: Any = None) -> Any:
    if axes is not None:
        return _on_axes(matvec, x1, x2, axes)
    return matmul(x1, as_array(x2)[..., None])[..., 0]


def vecmat(x1: Any, x2: Any, /, axes: Any = None) -> Any:
    if axes is not None:
        return _on_axes(vecmat, x1, x2, axes)
    return matmul(as_array(x1).conj()[..., None, :], x2)[..., 0, :]


for _product in (matvec, vecmat):
    if hasattr(np, _product.__name__):  # from NumPy 2.2
        overload(getattr(np, _product.__name__))(_product)


@overload(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(wrap(conj(raveled(strong_operand(a)))), wrap(raveled(strong_operand(b))))


@overload(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, (-1, -1)) if a.shape and b.shape else np.multiply(a, b)


@overload(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    column = raveled(strong_operand(a))
    return deliver(wrap(reshape_to(column, (*column.shape, 1)) * raveled(strong_operand(b))), out)


@overload(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    if as_array(x1).ndim != 1 or as_array(x2).ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return outer(x1, x2)


@overload(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = common_dtype([strong_operand(a), strong_operand(b)])
    axes = plain(axes)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, left.ndim), normalize_axis_tuple(of_b, right.ndim)
    summed = [left.shape[i] for i in of_a]
    if summed != [right.shape[i] for i in of_b]:
        raise ValueError("shape-mismatch for sum")
    rows = [i for i in range(left.ndim) if i not in of_a]
    columns = [i for i in range(right.ndim) if i not in of_b]
    before, after = [left.shape[i] for i in rows], [right.shape[i] for i in columns]
    product = linalg.matmul(
        reshape_to(permute(left, [*rows, *of_a]), (math.prod(before), math.prod(summed))),
        reshape_to(permute(right, [*of_b, *columns]), (math.prod(summed), math.prod(after))),
    )
    return wrap(reshape_to(product, (*before, *after)))


@overload(np.kron)
def kron(a: Any, b: Any) -> Any:
    left, right = strong_operand(a), strong_operand(b)
    ndim = max(left.ndim, right.ndim)
    coarse, fine = ((1,) * (ndim - x.ndim) + x.shape for x in (left, right))
    left = reshape_to(left, tuple(n for length in coarse for n in (length, 1)))
    right = reshape_to(right, tuple(n for length in fine for n in (1, length)))
    return wrap(reshape_to(left * right, tuple(m * n for m, n in zip(coarse, fine, strict=True))))


@overload(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]

    def term(i: int, j: int) -> Any:
        """A vector in the plane has no third part, not even a zero to meet an infinity."""
        return a[..., i] * b[..., j] if i < a.shape[-1] and j < b.shape[-1] else 0

    return np.stack([term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@overload(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    if as_array(x1).shape[axis] != 3 or as_array(x2).shape[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@overload(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return deliver(np.sum(np.diagonal(as_array(a), offset, axis1, axis2), -1, dtype), out)


overload(np.linalg.trace)(functools.partial(trace, axis1=-2, axis2=-1))


@overload(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    chain = [as_array(a) for a in arrays]
    if len(chain) < 2:
        raise ValueError("Expecting at least two arrays.")
    if any(a.ndim != 2 for a in chain[1:-1]):
        raise np.linalg.LinAlgError("Every array but the first and last must be two-dimensional")
    while len(chain) > 2:
        # Greedily: the longest shared axis goes first.
        i = max(range(len(chain) - 1), key=lambda i: chain[i].shape[-1])
        chain[i : i + 2] = [np.dot(chain[i], chain[i + 1])]
    return dot(chain[0], chain[1], out)
