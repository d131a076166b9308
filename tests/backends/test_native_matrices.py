import numpy as np
import pytest
import scipy.linalg
from checks import assert_close, check
from fuzz.memory import watching_memory
from machine_code import compiled, gradient_on_host, graph_for, natively, on_host

import dispatchad as ad
from dispatchad.backends.native.machine import Machine
from dispatchad.backends.native.runner import NativeRunner
from dispatchad.primitives import inverses, linalg
from dispatchad.primitives.layout import swap_last
from dispatchad.primitives.reductions import flip

RNG = np.random.default_rng(0)
OF_ONE = [inverses.inverse, inverses.inverse_or_nan, inverses.det, inverses.slogdet]
OF_ONE.append(inverses.cofactors)
LAYOUTS = {"plain": lambda a: a, "transposed": swap_last, "reversed": flip}


@pytest.fixture
def without_fallback(monkeypatch):
    monkeypatch.setattr(NativeRunner, "_fall_back", lambda *_: pytest.fail("it fell back"))


def agrees(f, *arrays, tolerance=1e-10):
    with watching_memory() as watch:
        actual = natively(f, *map(watch.guarded, arrays))
    expected = f(*arrays)
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, tolerance)


def positive_definite(*shape):
    a = RNG.normal(size=shape)
    return a @ a.swapaxes(-1, -2) + np.eye(shape[-1])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 3), (3, 3)),
        ((8, 8), (8, 8)),
        ((5, 7), (7, 6)),
        ((8, 8), (8, 1)),
        ((1, 6), (6, 6)),
        ((30, 4), (4, 4)),
        ((3, 4, 4), (3, 4, 4)),
        ((2, 1, 4, 3), (3, 3, 5)),
        ((6, 6), (9, 6, 6)),
        ((9, 8, 8), (9, 8, 8)),
    ],
)
def test_products(left, right, dtype, layout):
    def f(a, b):
        return linalg.matmul(layout(a), layout(b))

    a, b = (layout(RNG.normal(size=shape).astype(dtype)).copy() for shape in (left, right))
    agrees(f, a, b, tolerance=50 * np.finfo(dtype).eps)


def test_products_of_one_shape_share_a_routine():
    def f(a, b):
        return linalg.matmul(linalg.matmul(swap_last(a), linalg.matmul(a, b)), b)

    assert len(Machine(graph_for(f, np.eye(4), np.eye(4)), True).kernels) == 1


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("primitive", OF_ONE, ids=lambda primitive: primitive.name)
@pytest.mark.parametrize("n", range(1, 9))
def test_inverses_and_determinants(primitive, n):
    agrees(primitive, RNG.normal(size=(n, n)))


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("primitive", OF_ONE, ids=lambda primitive: primitive.name)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("stack", "dtype"), [((2, 3), "f8"), ((40,), "f8"), ((), "f4")])
def test_stacks_strides_and_float32(primitive, layout, stack, dtype):
    a = (RNG.normal(size=(*stack, 3, 3)) + 3 * np.eye(3)[[1, 2, 0]]).astype(dtype)
    agrees(lambda a: primitive(layout(a)), a, tolerance=100 * np.finfo(dtype).eps)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("matrix", "sides"),
    [
        ((1, 1), (1, 1)),
        ((2, 2), (2, 1)),
        ((8, 8), (8, 11)),
        ((5, 5), (20, 5, 2)),
        ((20, 3, 3), (3, 2)),
        ((2, 1, 4, 4), (3, 4, 1)),
    ],
)
def test_systems(matrix, sides, layout):
    def f(a, b):
        a = layout(a)
        triangular = [linalg.solve_triangular(a, b, lower=lower) for lower in (True, False)]
        return (
            linalg.solve(a, b) + 2 * linalg.solve(swap_last(a), b) + triangular[0] - triangular[1]
        )

    agrees(f, RNG.normal(size=matrix), RNG.normal(size=sides), tolerance=1e-8)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("shape", [*((n, n) for n in range(1, 9)), (30, 3, 3), (2, 2, 4, 4)])
def test_cholesky_reads_the_lower_triangle(shape):
    a = np.where(np.tri(shape[-1]), positive_definite(*shape), np.nan)
    agrees(linalg.cholesky, a)
    agrees(lambda a: linalg.cholesky(swap_last(a)), a.swapaxes(-1, -2).copy())


@pytest.mark.usefixtures("without_fallback")
def test_hard_matrices_need_no_fallback():
    scales = np.array([1e-3, 1.0, 1e3])
    for a in (positive_definite(3, 3) * np.outer(scales, scales), scipy.linalg.hilbert(6)):
        for primitive in (inverses.inverse, inverses.det, linalg.cholesky):
            np.testing.assert_allclose(natively(primitive, a), primitive(a), 1e-7)


def doubtful_matrices():
    """Singular ones, on which LAPACK may or may not meet a zero, and ones out of range."""
    rng = np.random.default_rng(1)
    for rank in 100 * [1, 2, 3]:
        a = rng.integers(-3, 4, (4, rank)) / rng.choice([1, 3, 10])
        yield a @ a.T
        yield a @ rng.integers(-3, 4, (rank, 4))
    yield from (np.zeros((4, 4)), -np.eye(4), np.diag([1e200, 1e200, 1e-200, 1e-200]))
    for place in range(16):
        for odd in (np.nan, np.inf, -np.inf):
            a = positive_definite(4, 4)
            a.flat[place] = odd
            yield a


@pytest.mark.parametrize("primitive", OF_ONE, ids=lambda primitive: primitive.name)
def test_doubtful_matrices_are_left_to_lapack(primitive):
    run = compiled(primitive, np.eye(4))
    for a in doubtful_matrices():
        try:
            with np.errstate(all="ignore"):
                expected = primitive(a)
        except np.linalg.LinAlgError:
            expected = None
        np.testing.assert_array_equal(run(a), expected)


@pytest.mark.parametrize(
    "f",
    [
        linalg.cholesky,
        lambda a: linalg.solve(a, np.ones((4, 1))),
        lambda a: linalg.solve_triangular(a, np.ones((4, 1)), lower=True),
    ],
    ids=["cholesky", "solve", "solve_triangular"],
)
def test_a_system_fails_where_lapack_does(f):
    def unreachable():
        pytest.fail("the fallback has none of its own")

    exact = NativeRunner(Machine(graph_for(f, np.eye(4)), False), unreachable, lambda *_: True)
    run = compiled(f, np.eye(4))
    outcomes = [(run(a) is not None, exact.run(a)) for a in doubtful_matrices()]
    assert set(outcomes) == {(True, True), (False, False)}


def test_a_singular_matrix_raises_and_leaves_the_result_alone():
    tape = ad.compile(ad.GradientTape(lambda a: np.sum(np.linalg.inv(a)), np.eye(3)), "native")
    result = np.zeros((3, 3))
    ad.gradient_(result, tape, np.eye(3))
    with pytest.raises(np.linalg.LinAlgError):
        ad.gradient_(result, tape, np.ones((3, 3)))
    assert np.all(result == -1)


def test_one_singular_step_in_a_loop():
    def f(x):
        total = 0.0
        for shift in np.arange(200.0):
            total = total + np.linalg.det(x - shift * np.eye(2)) * x[0, 1]
        return total

    x = np.array([[50.0, 1.0], [0.0, 0.5]])
    tape = ad.compile(ad.GradientTape(f, x + 0.1), "native")
    assert_close(ad.gradient(tape, x), ad.gradient(f, x))
    assert tape.recordings == 1


def test_large_systems_stay_with_lapack():
    assert on_host(graph_for(inverses.inverse, np.eye(9))) == ["inverse"]
    assert on_host(graph_for(linalg.solve, np.eye(8), np.ones((8, 5000)))) == ["solve"]


def by_inverse(spread, miss, cross):
    fit = np.log(np.linalg.det(spread)) + miss @ np.linalg.solve(spread, miss)
    return cross @ np.linalg.inv(spread), fit


def by_slogdet(spread, miss, cross):
    fit = np.linalg.slogdet(spread)[1] + miss @ np.linalg.solve(spread, miss)
    return np.linalg.solve(spread.T, cross.T).T, fit


def by_cholesky(spread, miss, cross):
    root = np.linalg.cholesky(spread)
    white = scipy.linalg.solve_triangular(root, miss, lower=True)
    fit = 2 * np.sum(np.log(np.diag(root))) + white @ white
    return scipy.linalg.cho_solve((root, True), cross.T).T, fit


def kalman_filter(n, update, steps):
    track = np.cumsum(RNG.normal(size=(steps, n // 2)), axis=0)

    def loss(p):
        step, seen = np.eye(n) + p[0] * np.eye(n, k=n // 2), np.eye(n // 2, n)
        drift, noise = np.diag(p[1 : n + 1] ** 2), np.diag(p[n + 1 :] ** 2)
        mean, cov, total = np.zeros(n), np.eye(n), 0.0
        for y in track:
            mean, cov = step @ mean, step @ cov @ step.T + drift
            spread, miss = seen @ cov @ seen.T + noise, y - seen @ mean
            gain, fit = update(spread, miss, cov @ seen.T)
            mean, cov, total = mean + gain @ miss, cov - gain @ spread @ gain.T, total + fit
        return total

    return loss, RNG.uniform(0.4, 0.9, 1 + n + n // 2)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize(("n", "update"), [(4, by_inverse), (6, by_slogdet), (8, by_cholesky)])
def test_a_kalman_filter_leaves_nothing_to_numpy(n, update):
    loss, p = kalman_filter(n, update, 100)
    assert gradient_on_host(loss, p) == []
    tape = ad.compile(ad.GradientTape(loss, p + 0.1), "native")
    assert_close(ad.gradient(tape, p), ad.gradient(loss, p))


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("update", [by_inverse, by_slogdet, by_cholesky])
def test_a_kalman_filters_hessian(update):
    loss, p = kalman_filter(4, update, 60)
    tape = ad.compile(ad.HessianTape(loss, p + 0.1), "native")
    assert_close(ad.hessian(tape, p), ad.hessian(loss, p), 1e-7)


def test_factors_are_not_shared_across_a_write():
    def f(x):
        a = x.reshape(3, 3) + 3 * np.eye(3)
        first = np.linalg.det(a)
        a[0, 1] += 1
        return first * np.linalg.solve(a.T, x[:3]) + np.linalg.det(a)

    check(f, RNG.random(9), order=1)
