"""Pseudo-inverses and least squares."""

from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.ir import Value
from dispatchad.overloads.numpy import least_squares
from dispatchad.overloads.scipy.linalg.arguments import checked, single, square
from dispatchad.primitives.factorisations import hermitian, singular_values
from dispatchad.tracking import overload, plain, wrap

# From SciPy 1.18 on, the residues have the solution's dtype, and are NaN if the rank is not full.
_MARKS_RESIDUES = scipy.linalg.lstsq(np.zeros((2, 1)), np.ones(2))[1].size > 0


def _pseudo_inverse(a: Value, atol: Any, rtol: Any, return_rank: bool) -> Any:
    cutoff = least_squares.rounding_level(a) if rtol is None else plain(rtol)
    if not atol and not return_rank:
        return least_squares.pseudo_inverse(a, cutoff)
    s = wrap(singular_values(a))
    cutoff = cutoff + atol / s[..., 0] if atol else cutoff
    inverse = least_squares.pseudo_inverse(a, cutoff)
    rank = np.sum(s > np.expand_dims(cutoff, -1) * s[..., :1], -1)
    return (inverse, rank) if return_rank else inverse


@overload(scipy.linalg.pinv)
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    return _pseudo_inverse(checked(a, check_finite), atol, rtol, return_rank)


@overload(scipy.linalg.pinvh)
def pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    return _pseudo_inverse(hermitian(square(a, check_finite), lower), atol, rtol, return_rank)


@overload(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    matrix, right = single(checked(a, check_finite), "lstsq"), checked(b, check_finite)
    cutoff = float(np.finfo(matrix.dtype).eps) if cond is None else cond
    solution, residues, rank, s = least_squares.lstsq(wrap(matrix), wrap(right), cutoff)
    rank = rank.astype(int)
    if lapack_driver == "gelsy":
        return solution, np.zeros(0, s.dtype), rank, None
    if _MARKS_RESIDUES and matrix.shape[0] > matrix.shape[1]:
        residues = residues if residues.size else np.full(right.shape[1:] or 1, np.nan, s.dtype)
        residues = residues.astype(solution.dtype)
    return solution, residues[0] if right.ndim == 1 and residues.size else residues, rank, s
