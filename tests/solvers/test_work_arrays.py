"""Solvers whose function fills an array that was made outside it."""

import numpy as np
import pytest
from checks import assert_close
from scipy import integrate, optimize

import dispatchad as ad
from tests.solvers.replays import differences, replays

TIMES = np.linspace(0, 2, 5)


def solved(rate, start):
    return integrate.odeint(rate, start, TIMES, rtol=1e-11, atol=1e-12)


def by_element(p):
    d = np.zeros(2)

    def rate(y, t):
        d[0] = y[1]
        d[1] = -p[0] * y[0] - p[1] * d[0]
        return d

    return np.sum(solved(rate, [1, 0]) ** 2)


def with_fixed_ends(p):
    d = np.zeros(6)
    d[0] = p[1]

    def rate(y, t):
        d[1:-1] = p[0] * (y[2:] - 2 * y[1:-1] + y[:-2])
        return d

    return np.sum(solved(rate, np.arange(6.0) ** 2) ** 2)


def in_a_long_loop(p):
    flux = np.zeros(81)

    def rate(y, t):
        for i in range(1, 80):
            flux[i] = p[0] * (y[i - 1] - y[i])
        return flux[:-1] - flux[1:] - p[1] * y

    return np.sum(solved(rate, np.sin(np.arange(80.0))) ** 2)


def cleared_and_summed(p):
    d = np.ones(2)

    def rate(y, t):
        d[:] = 0
        d[0] += y[1]
        d[1] -= p[0] * y[0]
        if t > 1:
            d[1] -= p[1] * y[1]
        return d

    return np.sum(solved(rate, [1, 0]) ** 2)


def for_several_solves(p):
    d = np.empty(1)

    def rate(y, t):
        d[0] = p[1] - p[0] * y[0]
        return d

    return sum(np.sum(solved(rate, [start]) ** 2) for start in (1.0, 2.0, 3.0))


def in_a_root(p):
    misfit = np.zeros(2)

    def residual(x):
        misfit[0], misfit[1] = x[0] ** 3 - p[0], x[0] * x[1] - p[1]
        return misfit.copy()

    return np.sum(optimize.fsolve(residual, [1.0, 1.0], xtol=1e-12))


@pytest.mark.parametrize(
    "f",
    [
        by_element,
        with_fixed_ends,
        in_a_long_loop,
        cleared_and_summed,
        for_several_solves,
        in_a_root,
    ],
)
def test_an_array_that_is_filled_before_it_is_read_is_compiled(f):
    assert "runs in Python" not in replays(f, [2, 0.3], values=1e-8, tolerance=1e-5).explain()


def test_an_eager_call_may_use_one():
    x = np.array([2, 0.3])
    assert_close(ad.gradient(by_element, x), differences(by_element, x), 1e-5)


def read_then_filled(d, y, p):
    slope = -p[0] * y + d[0]
    d[0] = 1e-3
    return slope


def compared_then_filled(d, y, p):
    slope = -p[0] * y if d[0] > 0 else -2 * p[0] * y
    d[0] = y[0]
    return slope


def shifted(d, y, p):
    d[1], d[0] = d[0], y[0]
    return -p[0] * d[1:]


def filled_in_one_arm(d, y, p):
    if y[0] > 0.5:
        d[0] = y[0]
    return -p[0] * d[:1]


@pytest.mark.parametrize(
    "rate", [read_then_filled, compared_then_filled, shifted, filled_in_one_arm]
)
def test_an_array_that_carries_a_memory_is_not_compiled(rate):
    def f(p):
        d = np.zeros(2)
        return integrate.odeint(lambda y, t: rate(d, y, p), [1.0], TIMES)[-1, 0]

    try:
        explanation = ad.GradientTape(f, np.array([0.7])).explain()
    except ad.DispatchADError:
        return
    assert "what an earlier call left" in explanation


def test_what_the_last_call_leaves_cannot_be_read():
    def f(p):
        d = np.zeros(1)

        def rate(y, t):
            d[0] = -p[0] * y[0]
            return d

        return solved(rate, [1.0])[-1, 0] + d[0]

    with pytest.raises(ad.StaleTapeError):
        ad.gradient(f, np.array([0.7]))


def test_a_later_solver_cannot_read_what_an_earlier_one_left():
    def f(p):
        d = np.zeros(1)

        def rate(y, t):
            d[0] = -p[0] * y[0]
            return d

        return solved(rate, [1.0])[-1, 0] + solved(lambda y, t: d * y, [1.0])[-1, 0]

    with pytest.raises(ad.StaleTapeError):
        ad.gradient(f, np.array([0.7]))
