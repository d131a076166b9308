"""Sparse linear systems."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg

from dispatchad.ir import Value
from dispatchad.overloads.numpy.support import inexact
from dispatchad.overloads.scipy.sparse.arithmetic import dense_operand, to_dense
from dispatchad.overloads.scipy.sparse.construction import when_tracked
from dispatchad.overloads.scipy.sparse.entries import (
    Entries,
    assembled,
    class_of,
    entries_of,
    is_sparse,
    joined,
    merged,
    of_dense,
)
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, conj
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.sparse import Pattern, factored_solve, sparse_solve
from dispatchad.rewriting.callables import BOUND_METHODS
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.calls import call_on_plain
from dispatchad.tracking.conditions import insist
from dispatchad.tracking.exits import CONSTANT, no_rule, status
from dispatchad.tracking.values import common_dtype


def _square_entries(a: Any) -> Entries:
    entries = entries_of(a) if is_sparse(a) else of_dense(dense_operand(a))
    if entries.shape[0] != entries.shape[1]:
        raise ValueError(f"matrix must be square (has shape {entries.shape})")
    return entries


def _solved(solver: Callable[..., Value], size: int, b: Any, trans: str) -> Any:
    right = inexact(dense_operand(b))
    if right.ndim not in (1, 2) or right.shape[0] != size or trans not in ("N", "T", "H"):
        raise ValueError(f"cannot solve for a right-hand side of shape {right.shape}, {trans=}")
    columns = right if right.ndim == 2 else reshape_to(right, (size, 1))
    solution = solver(conj(columns) if trans == "H" else columns, transposed=trans != "N")
    return wrap(reshape_to(conj(solution) if trans == "H" else solution, right.shape))


class _Factorisation:
    """Stands for a SuperLU object. The primitive factorises, and keeps the latest factors."""

    def __init__(self, entries: Entries) -> None:
        self.shape = entries.shape
        # Wrapped, so that `reaches_active` finds it within a `LinearOperator` made of `solve`.
        self._data = wrap(inexact(entries.data))
        self._pattern = Pattern.of(entries.rows, entries.columns, entries.shape)

    def _solve(self, b: Value, transposed: bool) -> Value:
        operands = common_dtype([strong_operand(self._data), b])
        return sparse_solve(*operands, pattern=self._pattern, transposed=transposed)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        return _solved(self._solve, self.shape[0], rhs, trans)

    def regular(self, error: Exception) -> "_Factorisation":
        probe = strong_operand(self.solve(np.ones(self.shape[0], self._data.dtype)))
        insist(ufuncs.logical_not(ufuncs.isnan(probe)), error)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_r", "perm_c", "nnz"):
            raise no_rule(f"SuperLU.{name}")
        raise AttributeError(name)


@when_tracked(scipy.sparse.linalg.spsolve)
def _spsolve(_: Any, A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    solution = _Factorisation(_square_entries(A)).solve(to_dense(b) if is_sparse(b) else b)
    if solution.shape[1:] in ((), (1,)):
        return solution.ravel()
    return assembled(of_dense(solution), class_of(A, "csc")) if is_sparse(b) else solution


@when_tracked(scipy.sparse.linalg.splu)
def _splu(_: Any, A: Any, *args: Any, **options: Any) -> _Factorisation:
    return _Factorisation(_square_entries(A)).regular(RuntimeError("Factor is exactly singular"))


when_tracked(scipy.sparse.linalg.factorized)(lambda _, A: _splu(_, A).solve)


@when_tracked(scipy.sparse.linalg.inv)
def _inv(_: Any, A: Any) -> Any:
    inverse = _splu(_, A).solve(np.eye(A.shape[0], dtype=A.dtype))
    return assembled(of_dense(inverse), class_of(A, "csc"))


@when_tracked(scipy.sparse.linalg.spsolve_triangular)
def _spsolve_triangular(
    _: Any,
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    entries = _square_entries(A)
    depth = (entries.rows - entries.columns) * (1 if lower else -1)
    entries = entries.selected(depth >= unit_diagonal)
    if unit_diagonal:
        places = np.arange(entries.shape[0])
        ones = np.ones(len(places), entries.data.dtype)
        entries = joined([entries, Entries(ones, places, places, entries.shape)])
    return _Factorisation(entries).regular(np.linalg.LinAlgError("A is singular.")).solve(b)


@when_tracked(scipy.sparse.linalg.norm)
def _norm(_: Any, x: Any, ord: Any = None, axis: Any = None) -> Any:
    if ord in (None, "fro") and axis is None:
        return np.linalg.norm(merged(entries_of(x)).data)
    return np.linalg.norm(to_dense(x), ord, axis)


def _solve_with_constant(bound: Any, /, rhs: Any, trans: str = "N") -> Any:
    if status(rhs) <= CONSTANT:
        return call_on_plain(bound, (rhs, trans), {})
    factor = bound.__self__
    dtype = factor.solve(np.zeros((factor.shape[0], 0), bool)).dtype
    if not np.can_cast(inexact(rhs).dtype, dtype):
        raise TypeError(f"Cannot cast the right-hand side to {dtype!r} by the rule 'safe'")

    def solver(b: Value, transposed: bool) -> Value:
        return factored_solve(cast(b, dtype), factor=factor, transposed=transposed)

    return _solved(solver, factor.shape[0], rhs, trans)


BOUND_METHODS[scipy.sparse.linalg.SuperLU] = lambda bound: (
    functools.partial(_solve_with_constant, bound) if bound.__name__ == "solve" else bound
)
