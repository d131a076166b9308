"""Even powers of a root are smooth at zero, however the root is scaled or rearranged."""

import math

import numpy as np
import pytest
from checks import BACKENDS, assert_close, check

import dispatchad as ad

norm = np.linalg.norm
WIDTHS = np.array([1.0, 2.0, 4.0])
ZERO, EYE = np.zeros(3), np.eye(3)


def spring(x):
    r = norm(x)
    return 0.5 * 3 * r * r


def pairs(x):
    distances = np.abs(x[:, None] - x)
    return np.sum((distances[np.triu_indices(3, 1)] / 2) ** 2)


# Each function, and its Hessian at zero.
CASES = [
    (lambda x: np.exp(-((norm(x) / 2) ** 2)), -EYE / 2),
    (lambda x: np.square(-norm(x) * 3), 18 * EYE),
    (spring, 3 * EYE),
    (lambda x: -norm(x) * norm(x) / 2, -EYE),
    (lambda x: (np.sum(x * x) ** 0.5 / 2) ** 2.0, EYE / 2),
    (lambda x: np.sum((norm(x) / WIDTHS) ** 2), 2.625 * EYE),
    (lambda x: np.sum((np.abs(x) * WIDTHS) ** 2), 2 * np.diag(WIDTHS**2)),
    (lambda x: (np.hypot(x[0], x[1]) / (2 + x[2])) ** 2, np.diag([0.5, 0.5, 0])),
    (lambda x: (math.hypot(x[0], x[1]) / 2) ** 2, np.diag([0.5, 0.5, 0])),
    (lambda x: (3 * np.std(x)) ** 2, 6 * EYE - 2),
    (lambda x: (2 * abs(x[0] + 1j * x[1])) ** 2, np.diag([8.0, 8, 0])),
    (lambda x: (norm(x + [1, 0, 0]) * norm(x)) ** 2, 2 * EYE),
    (lambda x: (np.hypot(x, 2 * x[0]) / WIDTHS)[1] ** 2, np.diag([2, 0.5, 0])),
    (lambda x: np.sum((np.abs(x)[:, None] / WIDTHS).T ** 2), 2.625 * EYE),
    (lambda x: np.sum((np.array([norm(x), norm(x - 1), x[0]]) / 2) ** 2), np.diag([1.5, 1, 1])),
    (lambda x: np.where(norm(x) < 1, norm(x) / 2, 0.5) ** 2, EYE / 2),
    (lambda x: ((norm(x) - 0) / 2) ** 2, EYE / 2),
    (lambda x: norm(np.abs(x) / 2) ** 2, EYE / 2),
    (pairs, 1.5 * EYE - 0.5),
]


@pytest.mark.parametrize(("f", "expected"), CASES)
def test_hessian_at_zero(f, expected):
    away = np.array([0.3, -0.2, 0.5])
    check(f, away, backends=())
    assert_close(ad.hessian(f, ZERO), expected)
    for backend in BACKENDS if f is spring else ["numpy"]:
        assert_close(ad.hessian(ad.compile(ad.HessianTape(f, away), backend), ZERO), expected)


def test_scale_and_exponent_among_the_arguments():
    def f(x, width, exponent):
        return (norm(x) / width) ** exponent

    tape = ad.compile(ad.HessianTape(f, WIDTHS, args=(1.0, 3.0)), "numpy")
    assert_close(ad.hessian(tape, ZERO, args=(2.0, 2.0)), EYE / 2)
    assert_close(ad.hessian(tape, EYE[0], args=(1.0, 3.0)), np.diag([6, 3, 3]))
    assert tape.recordings == 1


def test_fourth_derivative_of_a_fourth_power():
    def f(t):
        return (2 * norm(t * WIDTHS)) ** 4

    for _ in range(4):
        f = lambda t, f=f: ad.derivative(f, t)  # noqa: E731
    assert_close(f(0.0), 24 * 16 * 21**2)


def test_products_of_different_entries_or_roots_keep_their_own_slope():
    def f(x):
        r = np.abs(x)
        return r[0] * r[1] + r[:, None] * r + norm(x) * norm(x + 1) + r * (2 / r) + r[::-1] * r

    check(f, [0.3, -0.2, 0.5], backends=())


def test_roots_nested_by_a_loop():
    def f(x):
        r = x[0]
        for _ in range(1000):
            r = np.where(r > 0, np.hypot(r, x[1]), r)
        return r**2

    assert_close(ad.gradient(f, np.ones(2)), [2, 2000])


def test_a_scale_whose_square_is_out_of_range():
    x = np.float32([3e-25, -1e-25])
    assert_close(ad.gradient(lambda x: np.sum((abs(x) / 1e-25) ** 2), x), [6e25, -2e25], 1e-6)
