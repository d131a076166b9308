import warnings

import numpy as np
import pandas as pd
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0])


def cubic(x):
    return np.sum(x**3) + x[0] * x[1]


def cubic_gradient(x):
    return 3 * x**2 + [x[1], x[0], 0]


def cubic_hessian(x):
    return np.diag(6 * x) + np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])


def forms(kind, f, x, **options):
    """The function, its tape and its compiled tapes, recorded somewhere else than they are used."""
    elsewhere = tuple(np.asarray(one) + 0.25 for one in x) if type(x) is tuple else x + 0.25
    tape = kind(f, elsewhere, **options)
    return [f, tape, *(ad.compile(tape, name) for name in BACKENDS)]


def test_gradient_in_every_form():
    for f in forms(ad.GradientTape, cubic, X):
        for _ in range(2):  # a compiled tape answers a repeated call by a shorter way
            assert_close(ad.gradient(f, X), cubic_gradient(X))
            y, gradient = ad.value_and_gradient(f, X)
            assert_close([y, *gradient], [cubic(X), *cubic_gradient(X)])
        assert_close(ad.hvp(f, X, [1, 2, 3]), cubic_hessian(X) @ [1, 2, 3])
        result = ad.gradient_(ad.HessianResult(X), f, X)
        assert_close(result.hessian, cubic_hessian(X))


def test_hessian_fills_all_that_a_result_holds():
    for f in forms(ad.HessianTape, cubic, X):
        result = ad.HessianResult(X)
        assert ad.hessian_(result, f, X) is result
        assert_close([result.value, *result.gradient], [cubic(X), *cubic_gradient(X)])
        assert_close(result.hessian, cubic_hessian(X))
        assert_close(ad.hessian(f, X), cubic_hessian(X))


@pytest.mark.parametrize("rows", [2, 3, 7], ids=["reverse", "square", "forward"])
def test_jacobian_and_products(rows):
    a = np.arange(3.0 * rows).reshape(rows, 3) / 5
    expected = np.cos(a @ X)[:, None] * a
    for f in forms(ad.JacobianTape, lambda x: np.sin(a @ x), X):
        assert_close(ad.jacobian(f, X), expected)
        result = ad.jacobian_(ad.JacobianResult(np.zeros(rows), X), f, X)
        assert_close(result.value, np.sin(a @ X))
        assert_close(result.jacobian, expected)
        assert_close(ad.jvp(f, X, X)[1], expected @ X)
        assert_close(ad.vjp(f, X, np.ones(rows))[1], expected.sum(0))


def test_derivative():
    for f in forms(ad.DerivativeTape, lambda t: np.sin(t * X).reshape(3, 1), 0.3):
        assert_close(ad.derivative(f, 0.3), (X * np.cos(0.3 * X))[:, None])
    for f in forms(ad.DerivativeTape, lambda t: t**4, 2.0):
        assert ad.derivative(f, 2) == ad.derivative_(0.0, f, 2.0) == 32
        assert ad.derivative_(ad.DiffResult(0.0, 0.0, 0.0), f, 2.0) == ad.DiffResult(16, 32, 48)


def test_writing_form():
    def f_(y, x):
        y[0] = x[0] * x[1]
        y[1] += np.sum(x**2)

    expected = [[X[1], X[0], 0], 2 * X]
    tape = ad.JacobianTape(f_, np.zeros(2), X + 1)
    for f in [f_, tape, ad.compile(tape)]:
        y = np.array([7.0, 10.0])
        assert_close(ad.jacobian(f, y, X), expected)
        assert_close(y, [X[0] * X[1], 10 + X @ X])
    assert_close(ad.jacobian_(np.empty((2, 3)), ad.compile(tape), X), expected)


def test_tuples():
    a, b = np.array([1.0, 2.0]), 3.0

    def f(a, b):
        return np.sum(a**2) * b**2

    for g in forms(ad.GradientTape, f, (a, b)):
        for _ in range(2):
            da, db = ad.gradient(g, (a, b))
            assert_close([*da, db], [18, 36, 30])
            first, second = ad.gradient_((ad.GradientResult(a), np.zeros(())), g, (a, b))
            assert (first.value, second) == (45, 30)
        assert ad.gradient_(ad.GradientResult((a, b)), g, (a, b)) == ad.DiffResult(45, (da, db))
        assert ad.jvp(g, (a, b), ([1, 0], 1))[1] == 48
    for g in forms(ad.HessianTape, f, (a, b)):
        (aa, ab), (ba, bb) = ad.hessian(g, (a, b))
        assert_close(np.block([[aa, ab], [ba, bb]]), [[18, 0, 12], [0, 18, 24], [12, 24, 10]])
        result = ad.hessian_(ad.HessianResult((a, b)), g, (a, b))
        assert result == ad.DiffResult(45, (da, db), ((aa, ab), (ba, bb)))


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2], [3, 4]],
        np.asfortranarray([[1.0, 2.0], [3.0, 4.0]]),
        np.arange(8.0)[::-2],
        np.broadcast_to(1.5, (3,)),
        np.array([True, False]),
        np.arange(3.0).astype(">f8"),
        pd.Series([1.0, 2.0]),
        np.zeros((0, 2)),
    ],
)
def test_kinds_of_input(x):
    def f(x):
        x *= 2
        return np.sum(x**2)

    before = np.array(x, float)
    for g in [f, ad.compile(ad.GradientTape(f, x))]:
        for _ in range(2):
            gradient = ad.gradient(g, x)
            assert (type(gradient), gradient.dtype) == (np.ndarray, np.float64)
            assert_close(gradient, 8 * before)
    assert np.array_equal(x, before)


def test_float32_stays_float32():
    def f(x, scale):
        y = np.exp(scale * x) / 3
        assert y.dtype == np.float32
        return np.sum(y * X)

    x = X.astype(np.float32)
    for g in forms(ad.GradientTape, f, x, args=(0.1,)):
        gradient = ad.gradient(g, x, args=(0.5,))
        assert gradient.dtype == np.float32
        assert_close(gradient, np.exp(0.5 * X) * X / 6, 1e-6)


def test_shapes_of_result():
    x = np.arange(4.0).reshape(2, 2)
    for result in [np.empty((4, 4)), np.empty((2, 2, 2, 2)), np.empty(32, "f4")[::2]]:
        assert ad.jacobian_(result, lambda x: x**2, x) is result
        assert_close(result.reshape(4, 4), np.diag([0, 2, 4, 6]))


def test_result_may_overlap_x():
    for f in forms(ad.GradientTape, cubic, X):
        for _ in range(2):
            x = X.copy()
            assert_close(ad.gradient_(x, f, x), cubic_gradient(X))


@pytest.mark.parametrize("output", [2.5, 3, np.array([2.5]), np.float32(2)])
def test_constant_output(output):
    for f in forms(ad.GradientTape, lambda x: output, X):
        result = ad.gradient_(ad.DiffResult(0.0, np.ones(3)), f, X)
        assert result == ad.DiffResult(np.sum(output), np.zeros(3))
    assert_close(ad.jacobian(lambda x: np.ones(2), X), np.zeros((2, 3)))
    assert ad.derivative(lambda t: 1.0, 2.0) == 0


def test_outputs_made_of_scalars():
    def boxed(x):
        y = np.empty(2, object)
        y[0], y[1] = x[0] * x[1], 4
        return y

    for f in [lambda x: [x[0] * x[1], 4], boxed]:
        for g in forms(ad.JacobianTape, f, X):
            assert_close(ad.jacobian(g, X), [[X[1], X[0], 0], [0, 0, 0]])


def test_auxiliary_output_is_plain():
    (y, aux), gradient = ad.value_and_gradient(
        lambda x: (x @ x, {"r": 2 * x, "n": 3}), X, has_aux=True
    )
    assert type(aux["r"]) is np.ndarray
    assert_close([y, aux["n"], *aux["r"], *gradient], [X @ X, 3, *(2 * X), *(2 * X)])


def test_nested_derivatives_do_not_mix():
    d = ad.derivative
    assert d(lambda x: x * d(lambda y: x + y, 1.0), 1.0) == 1
    assert d(lambda x: x * d(lambda y: x * y, 1.0), 3.0) == 6
    assert d(lambda x: x * d(lambda y: x, 1.0), 3.0) == 0
    assert d(lambda x: d(lambda y, a: a * a * y, 1.0, args=(x,)), 3.0) == 6
    assert d(lambda x: d(lambda y: d(lambda z: z**5, y), x), 2.0) == 240
    assert d(lambda x: ad.jvp(lambda y: y**2, 3.0, x * x)[1], 2.0) == 24
    assert d(lambda x: ad.value_and_gradient(lambda y: (y, x * y), x, has_aux=True)[0][1], 2.0) == 4


@pytest.mark.parametrize("writes", [False, True])
def test_nested_derivative_of_large_arrays(writes):
    """The outer recording takes over the inner one's large values, unless it overwrote some."""
    t = np.linspace(0, 1, 5000)

    def inner(y, a):
        u = np.sin(a * t * y)
        if writes:
            u[::2] *= 1.0
        return np.sum(u * u)

    def outer(a):
        return ad.gradient(inner, a, args=(a,))[0]

    def expected(a):
        return np.sum(t * np.sin(2 * a * a * t) + 4 * (a * t) ** 2 * np.cos(2 * a * a * t))

    for g in forms(ad.GradientTape, outer, np.array([0.7])):
        for a in (0.7, 1.3):
            assert_close(ad.gradient(g, np.array([a])), [expected(a)])


def test_nested_in_a_tape():
    inner = ad.compile(ad.GradientTape(cubic, X))

    def f(x):
        return ad.gradient(inner, x) + ad.gradient_(np.zeros(3), cubic, x) + ad.hessian(cubic, x)[0]

    expected = 2 * cubic_hessian(X) + np.diag([6, 0, 0])
    for g in forms(ad.JacobianTape, f, X):
        assert_close(ad.jacobian(g, X), expected)


def test_zero_wins():
    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x), x**2)) + sum(
            np.where(v > 0, np.log(v), 0) * v for v in x
        )

    x = np.linspace(-2, 2, 40)
    with np.errstate(all="ignore"):
        expected = np.where(x > 0, 0.5 / np.sqrt(x) + np.log(x) + 1, 2 * x)
        for g in forms(ad.GradientTape, f, x):
            assert_close(ad.gradient(g, x), expected)


def test_hessians_at_a_zero_residual():
    squares = [np.square, lambda r: np.abs(r) ** 2, lambda r: np.sqrt(np.sum(r * r)) ** 2]
    for square in squares:
        for f in forms(ad.HessianTape, lambda x, square=square: np.sum(square(x - X)), X):
            assert_close(ad.hessian(f, X), 2 * np.eye(3))


def test_sweeps_raise_no_warnings():
    with warnings.catch_warnings(action="error"):
        assert ad.derivative(np.sqrt, 0.0) == np.inf
