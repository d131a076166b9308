import os

import numpy as np
import pytest
from checks import assert_close, check

import dispatchad as ad
from dispatchad.backends.native import runner, threads

RNG = np.random.default_rng(0)
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    np.inf,
    -np.inf,
    np.nan,
    5e-324,
    -5e-324,
    1e-310,
    709.78,
    709.79,
    -745.1,
    -745.2,
]


def natively(f, x):
    """The value of `f` from its kernel."""
    with np.errstate(all="ignore"):
        model = ad.prepare(f, backend="native")
        model(np.ones_like(x))
        return model(x)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("largest", [1e9, 1e308], ids=["moderate", "huge"])
@pytest.mark.parametrize("ufunc", [np.exp, np.log, np.log1p, np.tanh, np.sin, np.cos])
def test_vector_math_is_within_two_ulp(ufunc, largest, dtype):
    sizes = np.concatenate([np.geomspace(1e-320, largest, 50_000), np.pi / 2 * np.arange(5000)])
    spread = [RNG.uniform(-limit, limit, 50_000) for limit in (1, 25, 750)]
    with np.errstate(all="ignore"):
        x = np.concatenate(
            [sizes, -sizes, *spread, SPECIAL if largest > 1e9 else SPECIAL[:4]]
        ).astype(dtype)
        expected = ufunc(x.astype(float)).astype(dtype)
    actual, finite = natively(ufunc, x), np.isfinite(expected)
    np.testing.assert_array_max_ulp(actual[finite], expected[finite], 2)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert np.array_equal(np.signbit(actual[x == 0]), np.signbit(expected[x == 0]))


@pytest.mark.parametrize("size", [3, 1000])
def test_users_arithmetic_is_not_contracted(size):
    x = np.tile(RNG.random(size), (2, 1))
    assert not natively(lambda x: x[0] * x[0] - x[1] * x[1], x).any()


def test_long_float32_sum_is_accurate():
    x = np.full(2_000_000, 0.1, np.float32)
    assert_close(natively(np.sum, x), x.sum(dtype=float), 1e-6)


@pytest.mark.parametrize("flips", [(a, b) for a in (0, 1) for b in (0, 1)])
@pytest.mark.parametrize("shape", [(20, 30, 5), (1, 40, 50), (50, 40, 1), (60, 30, 2)])
def test_blas_products(shape, flips):
    m, k, n = shape
    a, b = RNG.normal(size=(m, k)), RNG.normal(size=(k, n))

    def f(x):
        left = (x[0] * a.T.copy()).T if flips[0] else np.repeat(x[0] * a, 2, 1)[:, ::2]
        right = np.sin(x[1] * b.T.copy()).T if flips[1] else np.sin(x[1] * b)
        return np.sum(np.cos(left @ right))

    x = np.array([0.3, 0.7])
    assert_close(ad.hessian(ad.compile(ad.HessianTape(f, x + 1)), x), ad.hessian(f, x))


def test_many_shapes_share_general_kernels():
    check(
        lambda x: sum(np.sum(np.exp(x[:i]) * x[-i:]) for i in range(1, 90)), RNG.random(90), order=1
    )


def test_systems_share_a_factorisation_only_while_it_holds():
    def f(x):
        a = x.reshape(5, 5) + 5 * np.eye(5)
        first = np.linalg.solve(a, x[:5])
        a[0, 1] += 1
        return first + np.linalg.solve(a.T, x[5:10])

    check(f, RNG.random(25))


@pytest.mark.skipif(os.name != "posix", reason="native code has one thread")
@pytest.mark.parametrize("shape", [(700_001,), (901, 801)])
def test_the_result_does_not_depend_on_the_number_of_threads(shape, monkeypatch):
    monkeypatch.setattr(threads, "most_threads", lambda: 5)
    counts = iter([1, 2, 5])
    monkeypatch.setattr(runner, "threads_allowed", lambda: next(counts))

    def f(x):
        return (
            np.sum(np.sin(x[1:]) * (x[:-1] - x[1:] ** 2)) + np.sum(np.exp(x).sum(-1) ** 2) / x.size
        )

    x = RNG.random(shape)
    compiled = ad.compile(ad.GradientTape(f, x + 1))
    first, *others = (ad.gradient_(ad.GradientResult(x), compiled, x) for _ in range(3))
    assert others == [first, first]
    assert_close(first.value, f(x))
    assert_close(first.gradient, ad.gradient(f, x))


def test_stencil_on_a_long_vector():
    def f(x):
        return np.sum((x[2:] - x[1:-1] * x[:-2]) ** 2) + x[0] * x[7] + np.sum(np.cos(x))

    x, v = RNG.random((2, 30_000))
    compiled = ad.compile(ad.GradientTape(f, x + 1))
    assert_close(ad.gradient(compiled, x), ad.gradient(f, x))
    assert_close(ad.hvp(compiled, x, v), ad.hvp(f, x, v))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("repeats", [1, 20])
def test_floats_become_the_integers_that_numpy_gives(dtype, repeats):
    x = np.tile(np.array([-2.7, 0.9, np.nan, np.inf, -np.inf, 1e30, -1e30], dtype), repeats)
    with np.errstate(invalid="ignore"):
        assert np.array_equal(natively(lambda x: x.astype(int) * 1.0, x), x.astype(int) * 1.0)
