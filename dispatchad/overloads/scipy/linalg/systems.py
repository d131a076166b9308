"""Linear systems, and their Cholesky and LU factors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.ir import Value
from dispatchad.overloads.scipy.linalg.arguments import checked, single, square
from dispatchad.primitives import inverses, linalg, matrix_functions, ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.factorisations import as_column, chosen_by, hermitian
from dispatchad.primitives.indexing import take
from dispatchad.primitives.layout import reshape_to, swap_last
from dispatchad.primitives.matrix_functions import pivots_of, row_order
from dispatchad.primitives.sparse import Pattern, sparse_solve
from dispatchad.tracking import overload, plain, strong_operand, wrap
from dispatchad.tracking.conditions import insist
from dispatchad.tracking.values import common_dtype


def _solved(solver: Callable[[Value, Value], Value], a: Value, b: Value) -> Any:
    """Call a solver that takes only matrices on the right."""
    a, b = common_dtype([a, b if b.shape else reshape_to(b, (1,))])
    if b.shape[-2:][0] != a.shape[-1]:
        raise ValueError(f"shapes of a {a.shape} and b {b.shape} are incompatible")
    if b.ndim > 1:
        return wrap(solver(a, b))
    solution = solver(a, as_column(b))
    return wrap(reshape_to(solution, solution.shape[:-1]))


def _cholesky(a: Value, lower: bool) -> Value:
    return linalg.cholesky(a) if lower else swap_last(linalg.cholesky(swap_last(a)))


def _assumed(a: Value, structure: str | None, lower: bool) -> Value:
    """The matrix that SciPy reads out of `a`."""
    size = a.shape[-1]
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "sym" | "symmetric":
            return where(np.tri(size, dtype=bool) == lower, a, swap_last(a))
        case "her" | "hermitian":
            return hermitian(a, lower)
        case "pos" | "positive definite":
            _cholesky(a, lower)  # raises unless it is
            return hermitian(a, lower)
        case "upper triangular" | "lower triangular":
            return linalg.triangle(a, structure == "lower triangular")
        case "diagonal" | "tridiagonal":
            distance = abs(np.subtract.outer(range(size), range(size)))
            return where(distance <= (structure == "tridiagonal"), a, 0)
    raise ValueError(f"{structure} is not a recognized matrix structure")


@overload(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    matrix = _assumed(square(a, check_finite), assume_a, bool(lower))
    matrix = swap_last(matrix) if transposed else matrix
    return _solved(linalg.solve, matrix, checked(b, check_finite))


@overload(scipy.linalg.inv)
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    return wrap(inverses.inverse(_assumed(square(a, check_finite), assume_a, bool(lower))))


@overload(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    determinant = wrap(inverses.det(square(a, check_finite)))
    return determinant.astype(np.result_type(determinant.dtype, float), copy=False)


def _solve_triangular(a: Value, b: Value, lower: bool, trans: Any = 0, unit: bool = False) -> Value:
    if unit:
        a = where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = linalg.adjoint(a) if trans in (2, "C") else swap_last(a), not lower
    return linalg.solve_triangular(a, b, lower=bool(lower))


@overload(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    return _solved(
        lambda a, b: _solve_triangular(a, b, lower, trans, unit_diagonal),
        square(a, check_finite),
        checked(b, check_finite),
    )


@overload(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return wrap(_cholesky(square(a, check_finite), lower))


@overload(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    matrix = square(a, check_finite)
    own = np.tri(matrix.shape[-1], dtype=bool)
    # Releases of SciPy differ in whether they clear the unused triangle.
    is_cleared = np.count_nonzero(scipy.linalg.cho_factor(1 + np.eye(2), lower)[0]) < 4
    unused = 0 if is_cleared else matrix
    return wrap(where(own if lower else own.T, _cholesky(matrix, lower), unused)), lower


@overload(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower

    def substitute(c: Value, b: Value) -> Value:
        first, second = "NC" if lower else "CN"
        return _solve_triangular(c, _solve_triangular(c, b, lower, first), lower, second)

    return _solved(substitute, square(factor, check_finite), checked(b, check_finite))


@overload(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    matrix = single(checked(a, check_finite), "lu_factor")
    return wrap(matrix_functions.lu(matrix)), wrap(pivots_of(matrix))


def _undone(order: Value) -> Value:
    return chosen_by(np.argsort, order, shape=order.shape, dtype=np.intp)


@overload(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors = single(square(lu_and_piv[0], False), "lu_solve")
    order = row_order(cast(strong_operand(lu_and_piv[1]), np.dtype(np.intp)), factors.shape[0])

    def substitute(lu: Value, b: Value) -> Value:
        if not trans:
            half = _solve_triangular(lu, take(b, order, span=1, after=1), True, unit=True)
            return _solve_triangular(lu, half, False)
        permuted = _solve_triangular(lu, _solve_triangular(lu, b, False, trans), True, trans, True)
        return take(permuted, _undone(order), span=1, after=1)

    return _solved(substitute, factors, checked(b, check_finite))


@overload(scipy.linalg.lu)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    matrix = single(checked(a, check_finite), "lu")
    (rows, columns), size = matrix.shape, min(matrix.shape)
    both, below = wrap(matrix_functions.lu(matrix)), np.tri(rows, columns, -1, dtype=bool)
    lower = np.where(below, both, np.eye(rows, columns, dtype=both.dtype))[:, :size]
    upper = np.where(below, 0, both)[:size]
    order = wrap(_undone(row_order(pivots_of(matrix), rows)))
    if permute_l:
        return lower[order], upper
    permutation = (order[:, None] == np.arange(rows)).astype(upper.real.dtype)
    return order.astype(np.int32) if p_indices else permutation, lower, upper


def _band_places(below: int, above: int, size: int) -> tuple[Any, Any, Any]:
    """The used slots of a band's storage, and their rows and columns in the matrix."""
    band, columns = np.indices((below + above + 1, size)).reshape(2, -1)
    rows = columns + band - above
    (slots,) = np.nonzero((rows >= 0) & (rows < size))
    return slots, rows[slots], columns[slots]


def _solve_band(band: Value, b: Value, below: int, above: int) -> Value:
    size = band.shape[-1]
    if band.shape[0] != below + above + 1:
        raise ValueError("invalid values for the number of lower and upper diagonals")
    slots, rows, columns = _band_places(below, above, size)
    data, pattern = take(band, slots, span=2, after=0), Pattern.of(rows, columns, (size, size))
    return sparse_solve(data, b, pattern=pattern, transposed=False)


def _unless_singular(solution: Any) -> Any:
    known = ufuncs.logical_not(ufuncs.isnan(strong_operand(solution)))
    insist(known, np.linalg.LinAlgError("singular matrix"))
    return solution


@overload(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    band, right = single(checked(ab, check_finite), "solve_banded"), checked(b, check_finite)
    return _unless_singular(_solved(lambda a, b: _solve_band(a, b, *plain(l_and_u)), band, right))


def _is_definite(band: Any, *, lower: bool) -> bool:
    return bool(scipy.linalg.cholesky_banded(band, lower=lower, check_finite=False).size)


@overload(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    half = single(checked(ab, check_finite), "solveh_banded")
    chosen_by(_is_definite, half, shape=(), dtype=bool, lower=bool(lower))  # raises unless it is
    outwards = wrap(half) if lower else wrap(half)[::-1]
    mirrored = [np.roll(row, k if lower else -k).conj() for k, row in enumerate(outwards)]
    rows = [*mirrored[:0:-1], outwards[0].real, *outwards[1:]]
    width = half.shape[0] - 1
    return solve_banded((width, width), rows if lower else rows[::-1], b, check_finite=check_finite)
