"""Making sparse matrices of tracked values."""

import functools
from collections.abc import Callable
from copy import copy as shallow_copy
from typing import Any

import numpy as np
import scipy.sparse

from dispatchad.overloads.numpy.fallback import call_or_refuse
from dispatchad.overloads.scipy.sparse.arithmetic import dense_operand, mapped
from dispatchad.overloads.scipy.sparse.entries import (
    Entries,
    assembled,
    class_of,
    entries_of,
    filled,
    has_vanished,
    holds_tracked,
    is_sparse,
    of_dense,
    products,
    pruned,
    rearranged,
    serial_numbers,
    with_data,
)
from dispatchad.overloads.scipy.sparse.methods import FORMATS
from dispatchad.tracking import plain, replaces
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.exits import CONSTANT, no_rule, status


def when_tracked(*targets: Any) -> Callable[[Any], Any]:
    """As `overload`, but it sees into sparse matrices, and passes the target on as well."""

    def dispatch(function: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if status(given) > CONSTANT or holds_tracked(given):
            return call_or_refuse(target, function, target, *args, **kwargs)
        return call_on_plain(target, args, kwargs)

    def register(function: Any) -> Any:
        for target in targets:
            replaces(target)(functools.partial(dispatch, function, target))
        return function

    return register


def _named(*names: str) -> list[Any]:
    return [getattr(scipy.sparse, name) for name in names if hasattr(scipy.sparse, name)]


def _in_dtype(data: Any, dtype: Any) -> Any:
    data = dense_operand(data)
    return data if dtype is None else data.astype(dtype, copy=False)


@when_tracked(*_named(*(f"{f}_{family}" for f in FORMATS for family in ("matrix", "array"))))
def _construct(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Any:
    shape = plain(shape)
    if is_sparse(arg1) and kind is type(arg1) and dtype in (None, arg1.dtype) and not copy:
        return shallow_copy(arg1)
    if is_sparse(arg1):
        entries, build = entries_of(arg1), pruned if has_vanished(arg1) else assembled
        return build(entries._replace(data=_in_dtype(entries.data, dtype)), kind)
    if not isinstance(arg1, tuple):
        dense = _in_dtype(arg1, dtype)
        is_matrix = issubclass(kind, scipy.sparse.spmatrix)
        if not is_matrix and dense.ndim != 2:
            raise no_rule("a sparse array that is not two-dimensional")
        return pruned(of_dense(np.atleast_2d(dense)), kind)
    if not np.ndim(arg1[0]):
        return kind(plain(arg1), dtype=dtype)
    data, structure = _in_dtype(arg1[0], dtype), plain(arg1[1:])
    if len(structure) == 2 or kind in (class_of(kind, "dia"), class_of(kind, "coo")):
        pattern = kind((np.ones(data.shape), *structure), shape, copy=copy)
        if pattern.data.shape != data.shape:
            data = data.ravel()[: pattern.data.size].reshape(pattern.data.shape)
        return with_data(pattern, data.copy() if copy else data)  # SciPy shares it too
    listed = class_of(kind, "coo")((np.ones(data.shape), *structure), shape)
    return assembled(Entries(data, listed.row, listed.col, listed.shape), kind)


@when_tracked(*_named("diags", "diags_array", "spdiags"))
def _from_diagonals(function: Any, diagonals: Any, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = plain(args), plain(kwargs)
    dtype = kwargs.pop("dtype", None)
    is_ragged = isinstance(diagonals, list | tuple) and any(map(np.ndim, diagonals))
    parts = [_in_dtype(part, dtype) for part in (diagonals if is_ragged else [diagonals])]
    starts = np.cumsum([1, *(part.size for part in parts)])
    numbers = [serial_numbers(part.shape, n) for part, n in zip(parts, starts, strict=False)]
    pattern = function(numbers if is_ragged else numbers[0], *args, **kwargs)
    return filled(pattern, np.concatenate([part.ravel() for part in parts]))


def _as_sparse(x: Any, like: Any = scipy.sparse.coo_matrix) -> Any:
    if x is None or is_sparse(x):
        return x
    dense = np.atleast_2d(dense_operand(x))
    if status(dense) <= CONSTANT:
        return like(plain(dense))
    return assembled(of_dense(dense), like)


def _typed(matrix: Any, dtype: Any) -> Any:
    return matrix if dtype is None else mapped(matrix, lambda v: v.astype(dtype), linear=True)


@when_tracked(*_named("hstack", "vstack", "block_diag"))
def _join(function: Any, blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _typed(rearranged(function, [_as_sparse(b) for b in blocks], format=format), dtype)


@when_tracked(*_named("bmat", "block_array"))
def _join_grid(function: Any, blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    grid = [[_as_sparse(block) for block in row] for row in blocks]
    return _typed(rearranged(function, grid, format=format), dtype)


@when_tracked(*_named("tril", "triu"))
def _triangle(function: Any, A: Any, k: int = 0, format: Any = None) -> Any:
    return rearranged(function, _as_sparse(A), k, format)


@when_tracked(scipy.sparse.kron)
def _kron(function: Any, A: Any, B: Any, format: Any = None) -> Any:
    a, b = entries_of(_as_sparse(A)), entries_of(_as_sparse(B))
    rows = np.add.outer(a.rows.astype(np.intp) * b.shape[0], b.rows).ravel()
    columns = np.add.outer(a.columns.astype(np.intp) * b.shape[1], b.columns).ravel()
    shape = (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1])
    is_array = any(isinstance(m, scipy.sparse.sparray) for m in (A, B))
    kind = scipy.sparse.coo_array if is_array else scipy.sparse.coo_matrix
    product = Entries(products(a, a.data[:, None], b, b.data).ravel(), rows, columns, shape)
    return assembled(product, class_of(kind, format or "coo"))
