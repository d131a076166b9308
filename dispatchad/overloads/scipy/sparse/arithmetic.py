"""Sums and products in which a sparse matrix takes part."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from dispatchad.overloads.numpy.support import as_array
from dispatchad.overloads.scipy.sparse.entries import (
    Entries,
    as_matrix,
    assembled,
    class_of,
    entries_of,
    has_vanished,
    is_sparse,
    joined,
    merged,
    products,
    pruned,
    totals,
    with_data,
)
from dispatchad.tracking.exits import no_rule
from dispatchad.tracking.tracked import stripped


def dense_operand(x: Any) -> Any:
    return as_array(stripped(x) if isinstance(x, np.matrix) else x)


def dense_result(result: Any, like: Any) -> Any:
    """The older, matrix classes give dense results as `np.matrix`."""
    is_matrix = isinstance(like, scipy.sparse.spmatrix | np.matrix)
    return as_matrix(result) if is_matrix else result


def to_dense(matrix: Any, order: Any = None) -> Any:
    if matrix.ndim == 1:
        return totals(
            matrix.data, with_data(matrix, np.ones(matrix.nnz)).tocoo().col, *matrix.shape
        )
    entries = entries_of(matrix)
    flat = totals(entries.data, entries.flat_places(), entries.shape[0] * entries.shape[1])
    return flat.reshape(entries.shape)


def _compressed(matrix: Any) -> Any:
    return class_of(matrix, "csc" if matrix.format == "csc" else "csr")


def mapped(matrix: Any, function: Any, linear: bool = False) -> Any:
    """With `function`, which keeps zero, applied to each value."""
    if linear and matrix.format in ("csr", "csc", "coo") and not has_vanished(matrix):
        pattern = with_data(matrix, np.zeros(matrix.data.shape, bool)).copy()
        return with_data(pattern, function(matrix.data))
    entries = merged(entries_of(matrix))
    build = pruned if has_vanished(matrix) else assembled
    return build(entries._replace(data=function(entries.data)), class_of(matrix, matrix.format))


def negated(x: Any) -> Any:
    return mapped(x, np.negative, linear=True) if is_sparse(x) else -as_array_or_matrix(x)


def as_array_or_matrix(x: Any) -> Any:
    return x if isinstance(x, np.matrix) else dense_operand(x)


def add(a: Any, b: Any) -> Any:
    if is_sparse(b):
        if a.shape != b.shape:
            raise ValueError("inconsistent shapes")
        return assembled(joined([entries_of(a), entries_of(b)]), _compressed(a))
    if not dense_operand(b).shape:
        if dense_operand(b) != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return mapped(a, np.copy, linear=True)
    return dense_result(to_dense(a) + dense_operand(b), a)


def multiply(a: Any, b: Any) -> Any:
    if not is_sparse(b) or a.shape != b.shape:
        if is_sparse(b) and a.shape != np.broadcast_shapes(a.shape, b.shape):
            return multiply(b, to_dense(a))
        return _times_dense(a, to_dense(b) if is_sparse(b) else dense_operand(b))
    left, right = merged(entries_of(a)), merged(entries_of(b))
    _, i, j = np.intersect1d(left.flat_places(), right.flat_places(), True, True)
    both = left.selected(i)
    return assembled(both._replace(data=both.data * right.data[j]), _compressed(a))


def _times_dense(a: Any, b: Any) -> Any:
    if not b.shape:
        return mapped(a, lambda data: data * b, linear=True)
    if a.shape != np.broadcast_shapes(a.shape, b.shape):
        raise no_rule("an elementwise product that broadcasts a sparse matrix")
    entries, b = entries_of(a), np.atleast_2d(b)
    factors = b[entries.rows % b.shape[0], entries.columns % b.shape[1]]
    return assembled(
        entries._replace(data=entries.times(entries.data, factors)), class_of(a, "coo")
    )


def divide(a: Any, b: Any) -> Any:
    if is_sparse(b):
        return dense_result(to_dense(a) / to_dense(b), a)
    b = dense_operand(b)
    return _times_dense(a, 1 / b) if b.shape else mapped(a, lambda data: data / b, linear=True)


def apply_entries(entries: Entries, x: Any) -> Any:
    """A sparse matrix times a dense vector or matrix."""
    if x.ndim not in (1, 2) or len(x) != entries.shape[1]:
        raise ValueError(f"matmul: dimension mismatch between {entries.shape} and {x.shape}")
    weights = entries.data if x.ndim == 1 else entries.data[:, None]
    return totals(entries.times(weights, x[entries.columns]), entries.rows, entries.shape[0])


def _sparse_product(left: Entries, right: Entries) -> Entries:
    """Each entry of `left` meets those in one row of `right`, which must be in order."""
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"matmul: dimension mismatch between {left.shape} and {right.shape}")
    starts = np.searchsorted(right.rows, np.arange(right.shape[0] + 1))
    counts = np.diff(starts)[left.columns]
    i = np.repeat(np.arange(len(counts)), counts)
    j = np.arange(len(i)) + np.repeat(starts[left.columns] - (np.cumsum(counts) - counts), counts)
    shape = (left.shape[0], right.shape[1])
    return Entries(
        products(left, left.data[i], right, right.data[j]), left.rows[i], right.columns[j], shape
    )


def matmul(a: Any, b: Any) -> Any:
    if is_sparse(a) and is_sparse(b):
        return assembled(_sparse_product(entries_of(a), merged(entries_of(b))), _compressed(a))
    if is_sparse(a):
        return dense_result(apply_entries(entries_of(a), dense_operand(b)), b)
    return dense_result(apply_entries(entries_of(b).transposed(), dense_operand(a).T).T, a)


def _is_scalar(x: Any) -> bool:
    return not is_sparse(x) and not dense_operand(x).shape


def dot(a: Any, b: Any) -> Any:
    if _is_scalar(a) or _is_scalar(b):
        return multiply(a, b) if is_sparse(a) else multiply(b, a)
    return matmul(a, b)


def times(a: Any, b: Any, reflected: bool = False) -> Any:
    """`a * b`, whose meaning depends on the class of the sparse `a`."""
    if isinstance(a, scipy.sparse.spmatrix):
        return dot(b, a) if reflected else dot(a, b)
    return multiply(a, b)


def power(a: Any, n: Any) -> Any:
    return mapped(a, lambda data: data**n)


def raised(a: Any, n: Any) -> Any:
    """`a ** n`."""
    if not isinstance(a, scipy.sparse.spmatrix):
        return power(a, n)
    if n < 0 or n != int(n):
        raise ValueError("exponent must be an integer, and >= 0")
    identity = scipy.sparse.identity(a.shape[0], a.dtype, "csr")
    return functools.reduce(matmul, [a] * int(n), identity)


def total(matrix: Any, axis: Any = None) -> Any:
    entries = entries_of(matrix)
    if axis is None:
        return np.sum(entries.data)
    if axis not in (-2, -1, 0, 1):
        raise no_rule(f"the sum of a sparse matrix over axis={axis}")
    entries = entries if axis % 2 else entries.transposed()
    sums = totals(entries.data, entries.rows, entries.shape[0])
    if not isinstance(matrix, scipy.sparse.spmatrix):
        return sums
    return as_matrix(sums[:, None] if axis % 2 else sums)


def mean(matrix: Any, axis: Any = None) -> Any:
    count = matrix.shape[0] * matrix.shape[1] if axis is None else matrix.shape[axis]
    return total(matrix, axis) / count
