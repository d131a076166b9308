"""Eigenvalues, singular values, QR and norms."""

from typing import Any

import numpy as np
import scipy.linalg

from dispatchad.ir import Value
from dispatchad.overloads.numpy import factorisations as numpy_factorisations
from dispatchad.overloads.numpy.norms import norm as numpy_norm
from dispatchad.overloads.numpy.support import norm_in_range, unit_of, with_value
from dispatchad.overloads.scipy.linalg import functions
from dispatchad.overloads.scipy.linalg.arguments import checked, single, square
from dispatchad.primitives import linalg
from dispatchad.primitives.arithmetic import cast, with_slope_of
from dispatchad.primitives.factorisations import (
    Vectors,
    chosen_by,
    eig_factors,
    eigh_factors,
    hermitian,
)
from dispatchad.primitives.inverses import inverse_or_nan
from dispatchad.tracking import overload, plain, strong_operand, wrap
from dispatchad.tracking.exits import ACTIVE, no_rule, status
from dispatchad.tracking.values import common_dtype


def _eigenvectors(*pencil: Any, **options: Any) -> Any:
    return scipy.linalg.eigh(*pencil, check_finite=False, **options)[1]


def _signed_like(chosen: Value, vectors: Any) -> Any:
    """SciPy's own vectors, whose signs depend on its driver, with the derivative of `vectors`."""
    opposed = np.sum(wrap(chosen).conj() * vectors, -2, keepdims=True).real < 0
    return wrap(with_slope_of(chosen, strong_operand(np.where(opposed, -vectors, vectors))))


def _eigh_of_pencil(a: Value, b: Value, lower: bool, type: int) -> tuple[Value, Vectors]:
    """Through the standard problem that the Cholesky factor of `b` reduces it to."""
    factor = linalg.cholesky(hermitian(b, lower))
    change = np.linalg.inv(wrap(factor)) if type == 1 else wrap(linalg.adjoint(factor))
    reduced = change @ wrap(hermitian(a, lower)) @ change.conj().mT
    values, basis = eigh_factors(strong_operand(reduced), lower)
    vectors = basis.unmarked
    if type == 3:
        return values, basis._replace(unmarked=linalg.matmul(factor, vectors))
    vectors = linalg.solve_triangular(linalg.adjoint(factor), vectors, lower=False)
    return values, basis._replace(unmarked=vectors)


@overload(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    pencil = common_dtype([square(m, check_finite) for m in (a, b) if m is not None])
    if b is None:
        spectrum, basis = eigh_factors(pencil[0], bool(lower))
    else:
        spectrum, basis = _eigh_of_pencil(pencil[0], pencil[1], bool(lower), type)
    values, vectors, undefined = wrap(spectrum), wrap(basis.unmarked), wrap(basis.undefined)
    subset: Any = None
    if subset_by_value is not None:
        low, high = subset_by_value
        subset = (int(np.sum(values <= low)), int(np.sum(values <= high)) - 1)
    elif subset_by_index is not None:
        subset = tuple(map(int, subset_by_index))
        if not 0 <= subset[0] <= subset[1] < values.shape[-1]:
            raise ValueError("Requested eigenvalue indices are not valid.")
    if subset is not None:
        wanted = slice(subset[0], subset[1] + 1)
        values, vectors, undefined = (x[..., wanted] for x in (values, vectors, undefined))
    if eigvals_only or not values.size:
        return values if eigvals_only else (values, vectors)
    options: dict[str, Any] = {"lower": lower, "type": type, "driver": driver}
    if subset_by_value is None:
        options["subset_by_index"] = subset
    else:  # the signs depend even on how the subset is asked for
        options["subset_by_value"] = tuple(plain(subset_by_value))
    chosen = chosen_by(_eigenvectors, *pencil, shape=vectors.shape, dtype=vectors.dtype, **options)
    signed = Vectors(strong_operand(_signed_like(chosen, vectors)), strong_operand(undefined))
    return values, numpy_factorisations.wrap_vectors(signed)


overload(scipy.linalg.eigvalsh)(lambda a, b=None, **kwargs: eigh(a, b, eigvals_only=True, **kwargs))


def _tridiagonal(d: Any, e: Any, check_finite: bool) -> Any:
    return np.diag(wrap(checked(d, check_finite))) + np.diag(wrap(checked(e, check_finite)), -1)


def _tridiagonal_vectors(d: Any, e: Any, **options: Any) -> Any:
    return scipy.linalg.eigh_tridiagonal(d, e, **options)[1]


def _selection(select: Any) -> str:
    """Its first letter, from any of the ways in which SciPy lets it be spelled."""
    select = select.lower() if isinstance(select, str) else select
    for number, word in enumerate(["all", "value", "index"]):
        if select in (number, word, word[0]):
            return word[0]
    raise ValueError("invalid argument for select")


@overload(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    **options: Any,
) -> Any:
    values, vectors = np.linalg.eigh(_tridiagonal(d, e, check_finite))
    select = _selection(select)
    if select != "a":
        low, high = select_range = tuple(plain(select_range))
        wanted = slice(low, high + 1) if select == "i" else (values > low) & (values <= high)
        values, vectors = values[wanted], vectors[:, wanted]
    if eigvals_only:
        return values
    options.update(
        select=select, select_range=select_range, shape=vectors.shape, dtype=values.dtype
    )
    chosen = chosen_by(_tridiagonal_vectors, checked(d, False), checked(e, False), **options)
    return values, _signed_like(chosen, vectors)


overload(scipy.linalg.eigvalsh_tridiagonal)(
    lambda d, e, *args, **kwargs: eigh_tridiagonal(d, e, True, *args, **kwargs)
)


def _order_in_pencil(values: Any, a: Any, b: Any = None) -> Any:
    """Which of `values` is each of SciPy's, as the QZ algorithm finds them in another order."""
    left, order = list(range(len(values))), []
    for value in scipy.linalg.eigvals(a, b):
        order.append(left.pop(int(np.argmin(abs(values[left] - value)))))
    return order


def _eigenvalues_of_pencil(a: Value, b: Value) -> Any:
    a, b = common_dtype([single(a, "eig"), single(b, "eig")])
    values = eig_factors(linalg.solve(b, a))[0]
    order = chosen_by(_order_in_pencil, values, a, b, shape=values.shape, dtype=np.intp)
    return wrap(values)[wrap(order)]


def _right_vectors(a: Any) -> Any:
    return scipy.linalg.eig(a)[1]


def _as_in_single_precision(a: Value, values: Value, vectors: Value) -> tuple[Value, Value]:
    """NumPy works in double precision, and so may come to another order and other signs."""
    order = wrap(chosen_by(_order_in_pencil, values, a, shape=values.shape, dtype=np.intp))
    chosen = chosen_by(_right_vectors, a, shape=vectors.shape, dtype=vectors.dtype)
    signed = _signed_like(chosen, wrap(vectors)[:, order])
    return strong_operand(wrap(values)[order]), strong_operand(signed)


@overload(scipy.linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if left or (right and b is not None):
        raise no_rule("scipy.linalg.eig, for left or generalised eigenvectors,")
    matrix = square(a, check_finite)
    if b is not None:
        return _eigenvalues_of_pencil(matrix, square(b, check_finite))
    values, vectors = eig_factors(matrix)
    if matrix.dtype.char in "fF" and matrix.ndim == 2:
        values, vectors = _as_in_single_precision(matrix, values, vectors)
    if not right:
        return wrap(values)
    if matrix.dtype.kind == "f" and numpy_factorisations.is_real(values):
        vectors = cast(vectors, matrix.dtype)
    return wrap(values), wrap(vectors)


@overload(scipy.linalg.eigvals)
def eigvals(a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return eig(a, b, right=False, check_finite=check_finite)


@overload(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    matrix = checked(a, check_finite)
    result = numpy_factorisations.svd(wrap(matrix), full_matrices, compute_uv)
    # NumPy works in double precision, and so may come to other signs.
    if not compute_uv or (lapack_driver == "gesdd" and matrix.dtype.char in "dD"):
        return tuple(result) if compute_uv else result
    u, s, vh = result
    options = {"full": full_matrices, "driver": lapack_driver}
    left, right = (
        chosen_by(_svd_factor, matrix, shape=m.shape, dtype=m.dtype, which=i, **options)
        for i, m in [(0, u), (2, vh)]
    )
    return _signed_like(left, u), s, _signed_like(strong_operand(wrap(right).mT), vh.mT).mT


def _svd_factor(a: Any, *, full: bool, driver: str, which: int) -> Any:
    return scipy.linalg.svd(a, full, check_finite=False, lapack_driver=driver)[which]


@overload(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _column_order(a: Any) -> Any:
    return scipy.linalg.qr(a, mode="r", pivoting=True, check_finite=False)[1]


@overload(scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if mode not in ("full", "qr", "economic", "r"):
        raise no_rule(f"scipy.linalg.qr with mode={mode!r}")
    matrix = checked(a, check_finite)
    if pivoting:
        order = wrap(
            chosen_by(_column_order, single(matrix, "qr"), shape=matrix.shape[1:], dtype=np.int32)
        )
        return (*qr(wrap(matrix)[:, order], mode=mode, check_finite=False), order)
    q, r = numpy_factorisations.qr(wrap(matrix), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@overload(scipy.linalg.polar)
def polar(a: Any, side: str = "right") -> Any:
    """From a square root, which unlike singular vectors is smooth where values are repeated."""
    if side not in ("left", "right"):
        raise ValueError("`side` must be either 'right' or 'left'")
    matrix = wrap(single(checked(a), "polar"))
    if matrix.shape[0] < matrix.shape[1]:
        rotation = polar(matrix.T)[0].T
    else:
        u, _, vh = np.linalg.svd(matrix, full_matrices=False)
        rotation = with_value(u @ vh, _nearest_isometry(matrix))
    return rotation, rotation.conj().T @ matrix if side == "right" else matrix @ rotation.conj().T


def _nearest_isometry(a: Any) -> Any:
    a = a / unit_of(a)
    stretch = functions.sqrtm(a.conj().T @ a)
    return a @ wrap(inverse_or_nan(strong_operand(stretch)))


@overload(scipy.linalg.norm)
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    x = checked(a, check_finite)
    is_euclidean = status(ord) is not ACTIVE and ord in (None, 2)
    if x.ndim == 1 and is_euclidean and axis is None and not keepdims:
        return norm_in_range(numpy_norm, wrap(x))
    return numpy_norm(a, ord, axis, keepdims)
