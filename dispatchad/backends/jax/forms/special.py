"""The special functions that JAX computes as accurately as SciPy, for real arguments."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from dispatchad.backends.jax.forms.table import Form, Unchecked, real_only

_ROOT_HALF = math.sqrt(0.5)


def _is_pole(x: jax.Array) -> jax.Array:
    return (x <= 0) & (x == jnp.floor(x))


def _gammaln(x: jax.Array) -> jax.Array:
    """By reflection on the left, about the nearest pole."""
    sine = jnp.abs(jnp.sin(np.pi * (x - jnp.rint(x))))
    right = lax.lgamma(jnp.where(x < 0.5, 1 - x, x))
    return jnp.where(jnp.isinf(x), x, jnp.where(x < 0.5, jnp.log(np.pi / sine) - right, right))


def _digamma(x: jax.Array) -> jax.Array:
    right = lax.digamma(jnp.where(x < 0.5, 1 - x, x))
    left = right - np.pi / jnp.tan(np.pi * (x - jnp.rint(x)))
    at_pole = jnp.where(x == 0, -1 / x, np.nan)
    return jnp.select([_is_pole(x), x < 0.5, x == np.inf], [at_pole, left, x], right)


def _gammasgn(x: jax.Array) -> jax.Array:
    sign = jnp.where((x > 0) | (jnp.floor(x) % 2 == 0), 1, -1).astype(x.dtype)
    undefined = _is_pole(x) | jnp.isnan(x)
    return jnp.where(x == 0, jnp.copysign(sign, x), jnp.where(undefined, np.nan, sign))


def _erfcx(x: jax.Array) -> jax.Array:
    """Far to the right, where erfc underflows, by its continued fraction."""
    fraction = x
    for k in range(16, 0, -1):
        fraction = x + 0.5 * k / fraction
    return jnp.where(x > 6, 1 / (math.sqrt(math.pi) * fraction), jnp.exp(x * x) * lax.erfc(x))


def _ndtr(x: jax.Array) -> jax.Array:
    return 0.5 * lax.erfc(-_ROOT_HALF * x)


def _log_ndtr(x: jax.Array) -> jax.Array:
    left = jnp.log(0.5 * _erfcx(-_ROOT_HALF * x)) - 0.5 * x * x
    return jnp.where(x < -1, left, jnp.log1p(-_ndtr(-x)))


def _ndtri(p: jax.Array) -> jax.Array:
    return jnp.where((p >= 0) & (p <= 1), special.ndtri(p), np.nan)


def _erfinv(x: jax.Array) -> jax.Array:
    """XLA's own loses digits near ±1."""
    tail = jnp.copysign(_ROOT_HALF * _ndtri(0.5 * (1 - jnp.abs(x))), x)
    return jnp.where(jnp.abs(x) < 0.5, lax.erf_inv(x), tail)


def _logit(p: jax.Array) -> jax.Array:
    central = jnp.log1p(2 * p - 1) - jnp.log1p(1 - 2 * p)
    return jnp.where(jnp.abs(p - 0.5) < 0.2, central, jnp.log(p / (1 - p)))


def _times_logarithm(logarithm: Unchecked) -> Form:
    return lambda a, b: jnp.where((a == 0) & ~jnp.isnan(b), 0, a * logarithm(b))


def _entr(x: jax.Array) -> jax.Array:
    return jnp.where(x < 0, -np.inf, jnp.where(x == 0, 0, -x * jnp.log(x)))


def _divergence(a: jax.Array, b: jax.Array, inside: jax.Array, at_zero: jax.Array) -> jax.Array:
    cases = [jnp.isnan(a) | jnp.isnan(b), (a > 0) & (b > 0), (a == 0) & (b >= 0)]
    return jnp.select(cases, [a + b, inside, at_zero], np.inf)


def _rel_entr(a: jax.Array, b: jax.Array) -> jax.Array:
    ratio = a / b
    far = jnp.where((ratio > 0) & (ratio < np.inf), jnp.log(ratio), jnp.log(a) - jnp.log(b))
    logarithm = jnp.where((ratio > 0.5) & (ratio < 2), jnp.log1p((a - b) / b), far)
    return _divergence(a, b, a * logarithm, jnp.zeros_like(b))


def _exprel(x: jax.Array) -> jax.Array:
    return jnp.where(x == 0, 1, jnp.where(x == np.inf, x, jnp.expm1(x) / x))


def _unscaled(scaled: Unchecked) -> Form:
    return lambda x: scaled(x) * jnp.exp(jnp.abs(x))


_REAL_FORMS: dict[str, Form] = {
    "gammaln": _gammaln,
    "loggamma": lambda x: jnp.where(x < 0, np.nan, _gammaln(x)),
    "digamma": _digamma,
    "gammasgn": _gammasgn,
    "erf": lax.erf,
    "erfc": lax.erfc,
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": lambda x: -_ROOT_HALF * _ndtri(0.5 * x),
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "ndtri": _ndtri,
    "expit": lambda x: 1 / (1 + jnp.exp(-x)),
    "log_expit": lambda x: jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x))),
    "logit": _logit,
    "xlogy": _times_logarithm(jnp.log),
    "xlog1py": _times_logarithm(jnp.log1p),
    "entr": _entr,
    "rel_entr": _rel_entr,
    "kl_div": lambda a, b: _divergence(a, b, a * jnp.log(a / b) - a + b, b),
    "exprel": _exprel,
    "i0e": lax.bessel_i0e,
    "i1e": lax.bessel_i1e,
    "i0": _unscaled(lax.bessel_i0e),
    "i1": _unscaled(lax.bessel_i1e),
    "dawsn": special.dawsn,
    "spence": special.spence,
}
FORMS = {name: real_only(jax.jit(form)) for name, form in _REAL_FORMS.items()}
