"""Functions written with JAX, against JAX's own values and derivatives."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import jax.scipy.stats
import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0, 0.8])
OTHER = np.array([1.4, 0.3, -0.7, 0.9])
A = jnp.asarray(np.random.default_rng(0).normal(size=(4, 4)), "float32")
REPEATED = jnp.array([2, 0, 2])


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def lopsided(x):
    return A * x + 9 * jnp.eye(4)


def updates(x):
    first = x.at[REPEATED]
    return jnp.stack(
        [
            x.at[1:3].set(x[0] ** 2),
            first.add(x[:3]),
            first.subtract(x[1:]),
            first.min(x[1:]),
            first.max(x[1:]),
            x.at[1].multiply(x[2]),
            x.at[::2].divide(x[3]),
            jnp.abs(x).at[0].power(2.0),
            jnp.zeros(4).at[jnp.argmax(x)].set(x[0]),
            jnp.zeros(4).at[REPEATED].add(first.get()),
            jnp.ones(4).at[0].set(3.0) * x,
            x,
        ]
    )


def aliases(x):
    y = jnp.sin(x) * 2
    before, part = y, y[1:]
    y += x
    part *= 3
    total = jnp.zeros_like(x)
    start = total
    total += y
    scaled = x * A[0]
    kept = scaled
    scaled -= 1
    return jnp.concatenate([before, part, y, start, total, kept, scaled])


@functools.partial(jax.jit, static_argnums=1)
def jitted(x, n):
    x += 1
    return jnp.tanh(x) ** n


def loops(x):
    state, ys = jax.lax.scan(lambda c, a: (c * a + x[0], {"y": c}), 1.0, x, reverse=True)
    total = jax.lax.fori_loop(0, 3, lambda i, v: v.at[i].add(v[i + 1] * state), x)
    return jax.lax.cond(x[1] > 0, jnp.sin, jnp.cos, total + ys["y"])


CASES = {
    "ufuncs": lambda x: jnp.add(jnp.exp(x), jnp.arctan2(x, 2.0)) * jnp.maximum(x, 0.6),
    "reductions": lambda x: jnp.array([jnp.sum(x, where=x > 0), jnp.std(x, ddof=1), x.max()]),
    "shapes": lambda x: jnp.pad(jnp.reshape(x, (2, 2)).T, 1, mode="edge") * jnp.roll(x, 1),
    "products": lambda x: jnp.einsum("ij,j->i", A, x, precision="highest") + jnp.dot(x, x),
    "constants": lambda x: (A @ x + A.dot(x)) / (A[0] - x) + x @ A + 2.0 ** A[1] * x[0],
    "computed index": lambda x: A[jnp.argmax(x)] * x + A[0][jnp.argsort(x)] * (A[2] < x),
    "selection": lambda x: jnp.where(x > 0, x, x**2) + jnp.clip(x, min=0) + jnp.clip(x, 0, 1),
    "order": lambda x: jnp.sort(x, descending=True) + x[jnp.argsort(x // 9, descending=True)],
    "fixed size": lambda x: x[jnp.where(x > 0, size=2)],
    "partition": lambda x: jnp.partition(x, 1) + x[jnp.argpartition(x, 0)] ** 2,
    "polynomials": lambda x: jnp.concatenate([*jnp.polydiv(x, x[2:]), jnp.polymul(0 * x, x)]),
    "cho_factor": lambda x: jax.scipy.linalg.cho_factor(lopsided(x) + lopsided(x).T)[0],
    "sort method": lambda x: jnp.sin(x).sort(),
    "take": lambda x: jnp.take(x, jnp.array([1, 9]), mode="clip"),
    "creation": lambda x: jnp.linspace(x[0], x[1], 4) + jnp.full(4, x[2]) + jnp.float64(x[3]),
    "copying writes": lambda x: jnp.fill_diagonal(lopsided(x), x[0], inplace=False),
    "bincount": lambda x: jnp.bincount(jnp.array([0, 1, 1, 5]), x, length=3),
    "cholesky": lambda x: jnp.linalg.cholesky(lopsided(x)),
    "eigh": lambda x: jnp.linalg.eigh(lopsided(x)).eigenvalues,
    "systems": lambda x: jnp.linalg.solve(lopsided(x), x) * jnp.linalg.slogdet(lopsided(x))[1],
    "lstsq": lambda x: jnp.concatenate(jnp.linalg.lstsq(lopsided(x)[:, :2], x)[:2]),
    "fft": lambda x: jnp.abs(jnp.fft.rfft(x, norm="ortho")) * jnp.linalg.norm(x, 3),
    "special": lambda x: jax.scipy.special.erf(x) + jax.scipy.special.logsumexp(x, where=x > 0),
    "scipy.linalg": lambda x: jax.scipy.linalg.solve_triangular(lopsided(x), x, lower=True),
    "stats": lambda x: jax.scipy.stats.norm.logpdf(x, x[0], scale=2.0),
    "stop_gradient": lambda x: x * jax.lax.stop_gradient(x),
    "trees": lambda x: sum(
        jax.tree.leaves(jax.tree.map(lambda v: jnp.sin(v), {"a": x, "b": -x[0]}))
    ),
    "jit": lambda x: jitted(x, 2) + x,
    "whole jit": jax.jit(lambda x: jnp.cumsum(x**2)),
    "updates": updates,
    "aliases": aliases,
    "loops": loops,
    "nn": lambda x: jnp.stack([getattr(jax.nn, name)(x) for name in NN]),
}
NN = ["relu", "relu6", "leaky_relu", "elu", "gelu", "sigmoid", "log_sigmoid", "softplus", "silu"]
NN += ["mish", "soft_sign", "softmax", "log_softmax"]


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_jax(name):
    f = CASES[name]
    expected = jax.jit(lambda x: (f(x), jax.jacfwd(f)(x)))
    compiled = ad.compile(ad.JacobianTape(f, X), "numpy")
    for g, x in [(f, X), (compiled, OTHER)]:
        y, jacobian = expected(x)
        result = ad.jacobian_(ad.JacobianResult(np.asarray(y), x), g, x)
        assert_close(result.value, y, 1e-7)
        assert_close(result.jacobian, jacobian.reshape(-1, 4), 1e-7)


@pytest.mark.parametrize("name", ["constants", "aliases", "jit"])
def test_jax_inputs(name):
    f, x = CASES[name], jnp.asarray(X)
    expected = jax.jit(jax.jacfwd(f))(x).reshape(-1, 4)
    assert_close(ad.jacobian(f, x), expected, 1e-7)


@pytest.mark.parametrize("backend", ["jax", "numpy"])
def test_a_jax_input_is_immutable(backend):
    def f(x):
        y = 2 * x
        before = y
        y += x
        return (before * y).sum()

    x = jnp.asarray(X)
    assert_close(ad.gradient(f, x, backend=backend), 12 * X)
    assert_close(ad.gradient(ad.compile(ad.GradientTape(f, x), backend), x), 12 * X)
    assert_close(ad.gradient(f, X, backend=backend), 18 * X)


def test_repeated_factors_all_apply():
    def f(x):
        return x.at[REPEATED].multiply(x[1:]) + x.at[REPEATED].divide(x[1:])

    assert_close(ad.jvp(f, X, X)[0], f(jnp.asarray(X)))


def test_numpy_arrays_stay_mutable_beside_jax():
    def f(x):
        y = jnp.sin(x)
        made, converted, filled = np.exp(y), np.asarray(y) * 2, np.zeros(4)
        filled[:] = y
        for array in (made, converted, filled):
            part = array[1:]
            part *= 3
        return made + converted + filled + y

    assert_close(ad.jvp(f, X, X)[0], f(X))


def test_results_are_not_views():
    def f(x):
        buffer = 2 * x
        same, reshaped = jnp.asarray(buffer), jnp.reshape(buffer, (2, 2))
        buffer += x
        return jnp.sum(same) + jnp.sum(reshaped) + np.sum(buffer)

    assert_close(ad.gradient(f, X), np.full(4, 7.0))


def test_float64_is_not_rounded_without_x64():
    def f(x):
        return jnp.sum(jnp.zeros(5).at[1:].set(jnp.sin(x)) ** 2 * jnp.ones(5))

    with jax.enable_x64(False):
        assert_close(ad.gradient(f, X), np.sin(2 * X), 1e-14)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: jax.vmap(lambda v: v**2)(x), ad.NoRuleError),
        (lambda x: jax.grad(lambda v: jnp.sum(v * x))(X), ad.DispatchADError),
        (lambda x: jax.lax.cumlogsumexp(x), ad.NoRuleError),
        (lambda x: jnp.nonzero(x, size=2)[0] * x[0], ad.NoRuleError),
        (lambda x: x.at[0].apply(jnp.sin), ad.NoRuleError),
        (lambda x: x.at[7].set(1.0), IndexError),
    ],
)
def test_the_rest_raises(f, error):
    with pytest.raises(error):
        ad.jacobian(f, X)
