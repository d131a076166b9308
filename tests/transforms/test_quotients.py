"""A slope that fits its dtype survives a denominator whose own cotangent does not."""

import numpy as np
import pytest
from checks import BACKENDS, check

import dispatchad as ad

# Functions of a large z, each with its first and second derivatives there, to rounding.
DECAYING = (lambda z: -np.exp(-z), lambda z: np.exp(-z))
SATURATING = (lambda z: np.exp(-z), lambda z: -np.exp(-z))
LINEAR = (np.ones_like, lambda z: np.exp(-z))
TAILS = {
    "bose": (lambda z: 1 / (np.exp(z) - 1), *DECAYING),
    "expm1": (lambda z: np.reciprocal(np.expm1(z)), *DECAYING),
    "fermi": (lambda z: (1 + np.exp(z)) ** -1, *DECAYING),
    "sech": (lambda z: 0.5 / np.cosh(z), *DECAYING),
    "csch": (lambda z: 0.5 / np.sinh(z), *DECAYING),
    "sech squared": (lambda z: 0.25 / np.cosh(z / 2) ** 2, *DECAYING),
    "two exponentials": (lambda z: 1 / (np.exp(z) + np.exp(-z) + 1), *DECAYING),
    "factor outside": (lambda z: 3 / (3 * (np.exp(z) - 1)), *DECAYING),
    "factor inside": (lambda z: -3 / (1 - 3 * np.exp(z)), *DECAYING),
    "varying factor": (lambda z: z / (1 + z * np.exp(z)), *DECAYING),
    "power of two": (lambda z: 1 / (1 + 2.0 ** (z / float(np.log(2)))), *DECAYING),
    "partition": (lambda z: 2 / np.sum(np.exp(np.stack([z, z, -z])), 0), *DECAYING),
    "density": (lambda z: np.exp(z / 2) / (1 + np.exp(z / 2)) ** 2 * np.exp(-z / 2), *DECAYING),
    "kept from zero": (lambda z: 1 / np.maximum(np.exp(z) - 1, 1e-30), *DECAYING),
    "masked": (lambda z: 1 / np.where(z > 0, np.exp(z) - 1, 1), *DECAYING),
    "squared": (lambda z: 1 / (1 + np.exp(z / 2) ** 2), *DECAYING),
    "share": (lambda z: np.exp(z) / (1 + np.exp(z)), *SATURATING),
    "scaled share": (lambda z: 2 * np.exp(z) / (2 + np.exp(z)) / 4, *SATURATING),
    "softplus": (lambda z: np.log(1 + np.exp(z)), *LINEAR),
    "log1p": (lambda z: np.log1p(np.exp(z)), *LINEAR),
    "log sigmoid": (lambda z: -np.log(1 / (1 + np.exp(z))), *LINEAR),
}
LARGE = {np.float32: np.array([60, 75], np.float32), np.float64: np.array([400.0, 650.0])}


def assert_slopes(f, z, first, second=None, backends=BACKENDS):
    """`f` is elementwise. Each mode, eagerly and replayed, is right to a relative tolerance."""

    def total(z):
        return np.sum(f(z))

    def agree(found, expected):
        assert found.dtype == z.dtype
        np.testing.assert_allclose(found, expected, 1e-4 if z.dtype == np.float32 else 1e-11)

    with np.errstate(all="ignore"):
        value, pushed = ad.jvp(f, z, np.ones_like(z))
        np.testing.assert_array_equal(value, f(z))
        agree(pushed, first)
        agree(ad.gradient(total, z), first)
        for backend in backends:
            agree(ad.gradient(ad.compile(ad.GradientTape(total, 1 + 0 * z), backend), z), first)
        if second is not None:
            agree(ad.hessian(total, z), np.diag(second))
            agree(ad.gradient(lambda z: np.sum(ad.gradient(total, z)), z), second)
            tape = ad.compile(ad.HessianTape(total, 1 + 0 * z), "numpy")
            agree(ad.hessian(tape, z), np.diag(second))


@pytest.mark.parametrize("dtype", LARGE)
@pytest.mark.parametrize("name", TAILS)
def test_far_tails(name, dtype):
    (f, first, second), z = TAILS[name], LARGE[dtype]
    backends = BACKENDS if name in ("bose", "share", "log1p") else ["numpy"]
    assert_slopes(f, z, first(z.astype(float)), second(z.astype(float)), backends)


@pytest.mark.parametrize("name", TAILS)
def test_ordinary_arguments(name):
    check(TAILS[name][0], [0.4, 1.3], backends=["numpy"])


@pytest.mark.parametrize("dtype", LARGE)
def test_an_exponential_that_overflows(dtype):
    z = np.array([-2000, 2000], dtype)
    assert_slopes(TAILS["softplus"][0], z, [0, 1], [0, 0])
    for name in ("log1p", "log sigmoid"):
        assert_slopes(TAILS[name][0], z, [0, 1], [0, 0], ["numpy"])
    assert_slopes(lambda z: np.log(np.cosh(z)), z, [-1, 1], [0, 0], ["numpy"])
    assert_slopes(lambda z: np.log(1 + 3 * np.exp(z)), z, [0, 1], [0, 0], ["numpy"])
    assert_slopes(lambda z: np.log(np.exp(z) + np.exp(z)), z, [1, 1], [0, 0], ["numpy"])
    assert_slopes(lambda z: np.log(1 + z * np.exp(z)), z, [0, 1.0005], backends=["numpy"])
    for name in ("share", "fermi", "sech"):
        assert_slopes(TAILS[name][0], z, [0, 0], backends=["numpy"])


@pytest.mark.parametrize(
    ("f", "slope", "b"),
    [
        (lambda b: 1 / b**2, lambda b: -2 / b**3, [1e-11, -1e12]),
        (lambda b: 1 / (b * b * b), lambda b: -3 / b**4, [1e-9, 1e9]),
        (lambda b: 1 / (1.38e-23 * b), lambda b: -1 / 1.38e-23 / b**2, [3, 300]),
        (lambda b: 1 / (1 + b**2), lambda b: -2 * b / (1 + b**2) ** 2, [0, 1e12]),
        (lambda b: 1 / (1 + b**3), lambda b: -3 * b**2 / (1 + b**3) ** 2, [0, 1e9]),
    ],
)
def test_products_and_powers_in_float32(f, slope, b):
    assert_slopes(f, np.float32(b), slope(np.array(b, float)), backends=["numpy"])


def test_a_term_that_is_zero_keeps_its_slope():
    check(lambda x: np.log(2 + x[0] * np.exp(x[1])) + x[1] / (1 + x[0] ** 2 - x[0] * x[1]), [0, 1])


def test_operands_that_broadcast():
    def f(x):
        e, column = np.exp(x), x[:, None]
        softmax = np.exp(column * x) / np.sum(np.exp(column * x), axis=1, keepdims=True)
        shares = e / (e + np.exp(column)) + x[0] * e / (column**2 - e) + e / (e - 9 * x[1])
        return softmax + shares + column / (x[0] * np.cosh(x) * x**column) + np.log1p(e * column)

    check(f, [0.4, 1.3, 0.8])
