"""Inverses and determinants of stacks of matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.ir import Array, Value
from dispatchad.primitives.arithmetic import cast, conj, imag, real, scale, where
from dispatchad.primitives.factorisations import (
    adjoint_product,
    as_column,
    as_row,
    diagonal_of,
    matrix_samples,
    svd_factors,
)
from dispatchad.primitives.indexing import part_along, stack
from dispatchad.primitives.layout import reduce_sum, reshape_to, swap_last
from dispatchad.primitives.linalg import adjoint, matmul
from dispatchad.primitives.operation import Operation, Pushforward, like_first, sample
from dispatchad.primitives.reductions import products_of_others


def _inverse_or_nan(a: Array) -> Array:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return np.full_like(a, np.nan) if a.ndim == 2 else np.array([*map(_inverse_or_nan, a)])


def _inverse(name: str, evaluate: Callable[[Array], Array], can_fail: bool) -> Operation:
    rule = Pushforward(lambda tangent, y, a: -matmul(y, matmul(tangent, y)))
    return Operation(
        name, evaluate, like_first, [rule], lambda: matrix_samples(3, 3), can_fail=can_fail
    )


inverse = _inverse("inverse", np.linalg.inv, can_fail=True)
# For rules, which must not raise where the function itself did not.
inverse_or_nan = _inverse("inverse_or_nan", _inverse_or_nan, can_fail=False)


def _cofactors(a: Array) -> Any:
    with np.errstate(all="ignore"):
        determinant = np.linalg.det(a)
        found = determinant[..., None, None] * swap_last(_inverse_or_nan(a))
        failed = (determinant == 0) | ~np.isfinite(found).all((-2, -1))
        failed &= np.isfinite(a).all((-2, -1))
        if failed.any():
            u, s, vh = np.linalg.svd(a[failed])
            turn = (np.linalg.det(u) * np.linalg.det(vh))[:, None, None]
            found[failed] = turn * conj((u * as_row(products_of_others(s))) @ vh)
    return found


def _push_cofactors(tangent: Value, y: Value, a: Value) -> Value:
    """In the singular vectors' bases, where each minor is a product of singular values."""
    if not a.shape[-1]:
        return tangent
    u, s, vh = svd_factors(a)
    on_diagonal = np.eye(a.shape[-1], dtype=bool)
    minors = where(on_diagonal, 0, products_of_others(where(on_diagonal, 1, as_row(s))))
    change = matmul(adjoint_product(u, tangent), adjoint(vh))
    along = reduce_sum(minors * as_row(diagonal_of(change)), axes=(-1,))
    inner = where(on_diagonal, as_column(along), 0) - minors * swap_last(change)
    turn = reshape_to(det(u) * det(vh), (*a.shape[:-2], 1, 1))
    return turn * matmul(matmul(conj(u), inner), conj(vh))


cofactors = Operation(
    "cofactors",
    _cofactors,
    like_first,
    [Pushforward(_push_cofactors)],
    lambda: matrix_samples(3, 3),
)
det = Operation(
    "det",
    np.linalg.det,
    lambda a: (a.shape[:-2], a.dtype),
    [Pushforward(lambda tangent, y, a: reduce_sum(scale(tangent, cofactors(a)), axes=(-2, -1)))],
    lambda: [*matrix_samples(3, 3), sample(np.array([[1.0, 2.0], [2.0, 4.0]]))],
)


def _push_slogdet(tangent: Value, y: Value, a: Value) -> Value:
    relative = reduce_sum(scale(tangent, swap_last(inverse_or_nan(a))), axes=(-2, -1))
    if a.dtype.kind != "c":
        return stack([np.zeros(a.shape[:-2], a.dtype)[()], relative], -1)
    return stack([imag(relative) * (1j * part_along(y, -1, 0)), cast(real(relative), a.dtype)], -1)


# The sign and the logarithm, along a last axis.
slogdet = Operation(
    "slogdet",
    lambda a: np.stack(np.linalg.slogdet(a), -1),
    lambda a: ((*a.shape[:-2], 2), a.dtype),
    [Pushforward(_push_slogdet)],
    lambda: matrix_samples(3, 3),
)


def _push_pinv(tangent: Value, y: Value, a: Value, *, cutoff: float) -> Value:
    """At constant rank. No product is larger than `a`, if that is tall."""
    turned = adjoint(tangent)
    off_range = turned - matmul(matmul(turned, a), y)
    change = matmul(y, tangent)
    spread = adjoint(change)
    off_rows = spread - matmul(matmul(y, a), spread)
    return matmul(off_rows - change, y) + matmul(matmul(y, adjoint(y)), off_range)


# Its rule holds if the singular values below the relative `cutoff` are negligible.
pinv = Operation(
    "pinv",
    lambda a, cutoff: np.linalg.pinv(a, cutoff),
    lambda a, cutoff: ((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
    [Pushforward(_push_pinv)],
    lambda: matrix_samples(3, 2, cutoff=1e-15),
    can_fail=True,
)
