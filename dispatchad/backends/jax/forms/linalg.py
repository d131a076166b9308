"""Products, systems and factorisations, packed as their primitives pack them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dispatchad.backends.jax.forms.table import Checked, Form, real_only
from dispatchad.primitives.matrix_functions import PIVOT_CHOICES


def _common(*matrices: jax.Array) -> list[jax.Array]:
    dtype = np.result_type(*(m.dtype for m in matrices))
    return [m.astype(dtype) for m in matrices]


def _matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = _common(a, b)
    if a.shape[-1] == 1 == b.shape[-2]:
        return a * b
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _diagonal(a: jax.Array) -> jax.Array:
    return a.diagonal(0, -2, -1)


def _stacked(solver: Callable[..., tuple[jax.Array, jax.Array]]) -> Form:
    """A solver for stacks that broadcast. One matrix is factorised once."""

    def solve(a: jax.Array, b: jax.Array, **params: object) -> Checked:
        a, b = _common(a, b)
        if a.ndim == 2 < b.ndim:
            columns = jnp.moveaxis(b, -2, 0)
            solved, pivots = solver(a, columns.reshape(len(columns), -1), **params)
            solved = jnp.moveaxis(solved.reshape(columns.shape), 0, -2)
        else:
            stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            spread = [jnp.broadcast_to(m, stack + m.shape[-2:]) for m in (a, b)]
            solved, pivots = solver(*spread, **params)
        return Checked(solved, (pivots != 0).all())

    return solve


def _substitute(a: jax.Array, b: jax.Array, lower: bool) -> tuple[jax.Array, jax.Array]:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower), _diagonal(a)


def _eliminate(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution, and the pivots. NumPy raises if one of those is zero."""
    factors, _, order = lax.linalg.lu(a)
    permuted = jnp.take_along_axis(b, order[..., None], -2, mode="clip")
    half = lax.linalg.triangular_solve(
        factors, permuted, left_side=True, lower=True, unit_diagonal=True
    )
    return _substitute(factors, half, lower=False)


def _inverse_and_regularity(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    inverse, pivots = _eliminate(a, jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape))
    return inverse, (pivots != 0).all(-1)


def _inverse(a: jax.Array) -> Checked:
    inverse, regular = _inverse_and_regularity(a)
    return Checked(inverse, regular.all())


def _inverse_or_nan(a: jax.Array) -> jax.Array:
    inverse, regular = _inverse_and_regularity(a)
    return jnp.where(regular[..., None, None], inverse, np.nan)


def _sign_and_logarithm(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    factors, exchanges, _ = lax.linalg.lu(a)
    pivots = _diagonal(factors)
    stays = exchanges == jnp.arange(a.shape[-1], dtype=exchanges.dtype)
    sign = jnp.where(stays, jnp.sign(pivots), -jnp.sign(pivots)).prod(-1)
    singular = (pivots == 0).any(-1)
    logarithm = jnp.log(jnp.abs(pivots)).sum(-1)
    return jnp.where(singular, 0, sign), jnp.where(singular, -np.inf, logarithm)


def _det(a: jax.Array) -> jax.Array:
    sign, logarithm = _sign_and_logarithm(a)
    return sign * jnp.exp(logarithm).astype(a.dtype)


def _finite_part(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`a` without inf and NaN, on which an iteration may never end, and whether it had none."""
    finite = jnp.isfinite(a)
    return jnp.where(finite, a, 0), finite.all()


def _singular_cofactors(a: jax.Array) -> jax.Array:
    u, s, vh = jnp.linalg.svd(_finite_part(a)[0])
    others = jnp.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    scaled = u * others[..., None, :].astype(a.dtype)
    return (_det(u) * _det(vh))[..., None, None] * _matmul(scaled, vh).conj()


@jax.jit
def _cofactors(a: jax.Array) -> jax.Array:
    determinant = _det(a)[..., None, None]
    found = determinant * _inverse_or_nan(a).mT
    failed = (determinant == 0) | ~jnp.isfinite(found).all((-2, -1), keepdims=True)
    failed &= jnp.isfinite(a).all((-2, -1), keepdims=True)
    cofactors: jax.Array = lax.cond(
        failed.any(), lambda: jnp.where(failed, _singular_cofactors(a), found), lambda: found
    )
    return cofactors


def _cholesky(a: jax.Array) -> Checked:
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    return Checked(factor, ~jnp.isnan(_diagonal(factor)).any())


def _inverse_from_factor(factor: jax.Array) -> jax.Array:
    identity = jnp.eye(len(factor), dtype=factor.dtype)
    half = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    return lax.linalg.triangular_solve(factor, half, left_side=True, lower=True, transpose_a=True)


def _eigh(a: jax.Array, lower: bool) -> Checked:
    half, finite = _finite_part(jnp.tril(a) if lower else jnp.triu(a))
    whole = jnp.where(np.eye(a.shape[-1], dtype=bool), half, half + half.mT)
    vectors, values = lax.linalg.eigh(whole, lower=lower, symmetrize_input=False)
    packed = jnp.concatenate([values[..., None, :], vectors], -2)
    return Checked(packed, finite & ~jnp.isnan(values).any())


def _checked_svd(a: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    a, finite = _finite_part(a)
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return u, s[..., None, :], vh.mT.conj(), finite & ~jnp.isnan(s).any()


def _svd(a: jax.Array) -> Checked:
    u, s, v, succeeded = _checked_svd(a)
    return Checked(jnp.concatenate([s, u, v], -2), succeeded)


def _pinv(a: jax.Array, cutoff: float) -> Checked:
    u, s, v, succeeded = _checked_svd(a)
    reciprocals = jnp.where(s > cutoff * s[..., :1], 1 / s, 0).astype(a.dtype)
    return Checked(_matmul(v * reciprocals, u.mT.conj()), succeeded)


def _library_call(
    *operands: jax.Array, function: object, options: tuple[tuple[str, int], ...], **_: object
) -> jax.Array | None:
    """The pivots must be those of the form of `lu`. Any other choice is the library's own."""
    if function is PIVOT_CHOICES.exchanges:
        return lax.linalg.lu(operands[0])[1]
    if function is PIVOT_CHOICES.order:
        exchanges = operands[0].astype(np.int32)
        return lax.linalg.lu_pivots_to_permutation(exchanges, dict(options)["rows"])
    return None


FORMS: dict[str, Form] = {
    "matmul": _matmul,
    "solve": _stacked(_eliminate),
    "solve_triangular": _stacked(_substitute),
    "cholesky": _cholesky,
    "inverse_from_factor": _inverse_from_factor,
    "half_log_det": lambda a: jnp.log(
        _diagonal(lax.linalg.cholesky(a, symmetrize_input=False))
    ).sum(),
    "inverse": _inverse,
    "inverse_or_nan": _inverse_or_nan,
    "det": _det,
    "slogdet": lambda a: jnp.stack(_common(*_sign_and_logarithm(a)), -1),
    "cofactors": _cofactors,
    "pinv": _pinv,
    "lu": lambda a: lax.linalg.lu(a)[0],
    "library_call": _library_call,
    "qr": lambda a: jnp.concatenate(jnp.linalg.qr(a), -2),
    # The rules for complex vectors rely on the phases that LAPACK gives them.
    "eigh": real_only(_eigh),
    "svd": real_only(_svd),
}
