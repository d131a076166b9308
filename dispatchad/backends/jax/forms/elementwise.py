"""NumPy's ufuncs. Most are jax.numpy's of the same name; those here would differ."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dispatchad.backends.jax.forms.table import Form, Unchecked
from dispatchad.ir import DType, Primitive


def ufunc_form(primitive: Primitive) -> Form | None:
    ufunc = getattr(primitive, "ufunc", None)
    name = getattr(ufunc, "__name__", "")
    # The spacing of a small number is subnormal, and XLA flushes those to zero.
    is_numpys = ufunc is not None and ufunc is getattr(np, name, None) and name != "spacing"
    return getattr(jnp, name, None) if is_numpys else None


def _convert(x: jax.Array, dtype: DType) -> jax.Array:
    if dtype.kind == "b":
        return x != 0
    return (jnp.real(x) if dtype.kind in "fiu" else x).astype(dtype)


def _logarithm(approximate: Unchecked, base: float) -> Form:
    """Exact at the powers of `base`, as code that takes its floor expects."""

    def logarithm(x: jax.Array) -> jax.Array:
        y = approximate(x)
        if x.dtype.kind == "c":
            return y
        return jnp.where(base ** jnp.rint(y) == x, jnp.rint(y), y)

    return logarithm


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    by_zero = a / b if a.dtype.kind == "f" else 0
    return jnp.where(b == 0, by_zero, jnp.floor_divide(a, b))


def _fmod(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.fmod(a, b) if a.dtype.kind == "f" else jnp.where(b == 0, 0, jnp.fmod(a, b))


def _mirrored(function: Unchecked, part: Unchecked, mirror: Unchecked) -> Form:
    """On a branch cut the sign of a zero `part` picks the side, but XLA ignores it."""

    def by_symmetry(z: jax.Array) -> jax.Array:
        if z.dtype.kind != "c":
            return function(z)
        beyond = jnp.signbit(part(z))
        y = function(jnp.where(beyond, mirror(z), z))
        return jnp.where(beyond, mirror(y), y)

    return by_symmetry


def _sinh(z: jax.Array) -> jax.Array:
    if z.dtype.kind != "c":
        return jnp.sinh(z)
    # XLA subtracts two exponentials, which cancel near zero.
    imaginary = jnp.where(z.imag == 0, z.imag, jnp.cosh(z.real) * jnp.sin(z.imag))
    return lax.complex(jnp.sinh(z.real) * jnp.cos(z.imag), imaginary)


def _power(a: jax.Array, b: jax.Array) -> jax.Array:
    y = jnp.power(a, b)
    return jnp.where((a == 0) & (b.real > 0), 0, y) if y.dtype.kind == "c" else y


def _identity_derivative(x: jax.Array, taken: int, most: int) -> jax.Array:
    return x if taken == 0 else jnp.full_like(x, taken == 1)


FORMS: dict[str, Form] = {
    "scale": lambda a, b: jnp.where((a == 0) | (b == 0), 0, a * b),
    "where": jnp.where,
    "convert": _convert,
    "imag": jnp.imag,
    "conjugate": jnp.conjugate,
    "stop_gradient": lambda x: x,
    "with_slope_of": lambda value, formula: value,
    "limited_order": _identity_derivative,
    "spoil": lambda x, mask: jnp.where(mask, np.nan, x),
    "frexp_exponent": lambda x: jnp.frexp(x)[1],
    "exp2": lambda x: jnp.exp2(x) if x.dtype.kind == "c" else 2.0**x,
    "log2": _logarithm(jnp.log2, 2.0),
    "log10": _logarithm(jnp.log10, 10.0),
    **{
        name: _mirrored(getattr(jnp, name), jnp.imag, jnp.conjugate)
        for name in ("sqrt", "arcsin", "arccos", "arccosh")
    },
    "arcsinh": _mirrored(jnp.arcsinh, jnp.real, jnp.negative),
    "sinh": _sinh,
    "power": _power,
    "floor_divide": _floor_divide,
    "fmod": _fmod,
    "heaviside": lambda x, at_zero: jnp.where(jnp.isnan(x), x, jnp.heaviside(x, at_zero)),
}
