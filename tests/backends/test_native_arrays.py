"""Vector loops, products and tiles, at sizes around the edges of vectors and tiles."""

import numpy as np
import pytest
from checks import assert_close
from scipy import linalg, special

import dispatchad as ad
from dispatchad.backends.native import driver

RNG = np.random.default_rng(0)


def replayed(f, *x):
    """The native gradient at `x`, of a tape that was recorded elsewhere."""
    tape = ad.compile(ad.GradientTape(f, tuple(one + 0.25 for one in x)), "native")
    value, gradient = ad.value_and_gradient(tape, x)
    assert tape.recordings == 1
    assert_close(value, f(*x), 1e-4 if x[0].dtype == np.float32 else 1e-10)
    return gradient


@pytest.fixture
def tiled(monkeypatch):
    """The tiled loops that are compiled."""
    found, call = [], driver.Driver._call_tiles
    monkeypatch.setattr(driver.Driver, "_call_tiles", lambda *a: (found.append(a[1]), call(*a)))
    return found


@pytest.mark.parametrize("n", [17, 23, 31, 32, 33, 2049, 4099])
def test_a_last_vector_that_overlaps_changes_nothing_twice(n):
    places = RNG.integers(n, size=n + 3)

    def f(x):
        y = x * 2
        y[1:] += x[:-1]
        y *= x
        return np.sum(y) + np.sum(x[places] ** 2) + np.max(x[::-1][::2]) + np.prod(1 + 0 * x)

    x = RNG.random(n)
    expected = 4 * x + np.r_[0, x[:-1]] + np.r_[x[1:], 0] + 2 * x * np.bincount(places, minlength=n)
    expected[n - 1 - 2 * np.argmax(x[::-1][::2])] += 1
    assert_close(replayed(f, x)[0], expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "shapes",
    [
        ((37, 11), (11, 13)),
        ((301, 67), (67, 1)),
        ((1, 301), (301, 67)),
        ((3, 2001), (2001, 5)),
        ((5, 41, 33), (5, 33, 35)),
        ((7, 1, 130, 3), (2, 3, 9)),
    ],
)
def test_products_of_every_form(shapes, dtype):
    a, b = (RNG.random(shape).astype(dtype) for shape in shapes)
    weights = RNG.random((a @ b).shape).astype(dtype)
    found = replayed(lambda a, b: np.sum(weights * (a @ b)), a, b)
    for one, whole in zip(found, (weights @ b.mT, a.mT @ weights), strict=True):
        padded = (1,) * (whole.ndim - one.ndim) + one.shape
        axes = tuple(i for i, n in enumerate(padded) if n == 1)
        assert_close(one, whole.sum(axes).reshape(one.shape), 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(5003, 7), (1500, 131)])
def test_a_matrix_is_passed_over_once_for_both_of_its_products(shape, tiled):
    matrix, x = RNG.normal(size=shape), RNG.normal(size=shape[1])
    (found,) = replayed(lambda x: np.sum(np.logaddexp(0, matrix @ x)), x)
    assert_close(found, special.expit(matrix @ x) @ matrix)
    (one,) = tiled
    assert sum(loop.statements[0].operation == "product" for loop in one.loops) == 2


def test_distances_to_centres_are_never_stored_whole(tiled):
    points, centres = RNG.random((3001, 5)), RNG.random((70, 5))

    def inertia(centres):
        return np.sum((np.sum(centres**2, axis=1) - 2 * points @ centres.T).min(axis=1))

    nearest = np.sum((points[:, None] - centres) ** 2, axis=2).argmin(axis=1)
    expected = np.zeros_like(centres)
    np.add.at(expected, nearest, 2 * (centres[nearest] - points))
    assert_close(replayed(inertia, centres)[0], expected)
    assert max(x.size for one in tiled for loop in one.loops for x in loop.buffers) < 3001 * 70 / 4


def test_totals_that_later_tiles_read_are_whole():
    data, x = RNG.normal(size=(6, 700, 40)), RNG.normal(size=(6, 40, 300))
    (found,) = replayed(lambda x: np.sum(np.sin(data @ x)) + np.sum(np.exp(x / 9)), x)
    assert_close(found, data.mT @ np.cos(data @ x) + np.exp(x / 9) / 9)


@pytest.mark.parametrize("lowest", [-735.0, 690.0])
def test_products_with_the_tail_of_an_exponential_are_right(lowest):
    """The first gives subnormal numbers, and the second overflows if it is scaled up."""
    exponents, x = lowest + RNG.random((2100, 48)), RNG.random((48, 48))
    weights = RNG.random((2100, 48))

    def f(x, exponents):
        return np.sum(weights * (np.exp(exponents) @ x))

    tape = ad.compile(ad.GradientTape(f, x, args=(exponents - 1,)))
    # Rescaled, the reference is computed in the normal range.
    unit = 2.0 ** (600 if lowest < 0 else 0)
    found = ad.gradient(tape, x, args=(exponents,))
    np.testing.assert_allclose(found * unit, (np.exp(exponents) * unit).T @ weights, 1e-7)


@pytest.mark.parametrize("factor", [np.linalg.cholesky, lambda a: linalg.cho_factor(a)[0]])
@pytest.mark.parametrize("backend", ["native", "numpy", "jax"])
def test_a_log_determinant_takes_an_inverse(factor, backend):
    root = RNG.normal(size=(20, 20))
    gram = root @ root.T

    def f(p):
        return 2 * np.sum(np.log(np.diag(factor(p[0] * gram + p[1] * np.eye(20)))))

    x, values = np.array([0.7, 1.3]), np.linalg.eigvalsh(gram)
    slopes = np.array([values, np.ones(20)]) / (x[0] * values + x[1])
    tape = ad.compile(ad.HessianTape(f, x + 1), backend)
    result = ad.hessian_(ad.HessianResult(x), tape, x)
    assert_close(result.value, f(x))
    assert_close(result.gradient, slopes.sum(axis=1))
    assert_close(result.hessian, -slopes @ slopes.T)
    assert backend != "native" or "inverse_from_factor" in tape.explain()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("columns", [19, 20, 21, 22, 47, 65])
def test_short_rows_that_are_updated_in_place_end_exactly(columns, dtype):
    def f(x):
        u = x * 1
        for _ in range(3):
            u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] - u[1:-1, :-2]) * x[0, 1:-1] * x[1:-1, :1]
        return np.sum(u**3)

    first, x = np.random.default_rng(0).random((2, 40, columns), dtype)
    tape = ad.GradientTape(f, first)
    found, expected = (ad.gradient(ad.compile(tape, name), x) for name in ("native", "numpy"))
    assert_close(found, expected, 100 * np.finfo(dtype).eps)
