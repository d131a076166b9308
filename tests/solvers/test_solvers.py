import math

import numpy as np
import pytest
from checks import assert_close, check
from scipy import integrate, optimize

import dispatchad as ad

P = np.array([1.3, 0.7])
TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.linspace(0, 1, 4)


def cubic(x, a, b):
    return x**3 + a * x - math.exp(b)


def system(x, p):
    return [x[0] ** 2 + p[0] * x[1] - 3, x[1] - np.sin(p[1] * x[0])]


def oscillator(t, y, k, c):
    return [y[1], -k * np.sin(y[0]) - c * y[1] + t]


@pytest.mark.parametrize("name", ["brentq", "brenth", "bisect", "ridder", "toms748"])
def test_bracketing(name):
    check(lambda p: getattr(optimize, name)(cubic, 0, 3 * p[0], args=tuple(p), xtol=1e-14), P)


def state_left_behind(p):
    state = {}

    def residual(x):
        state["square"] = x * x
        return state["square"] - p[0]

    optimize.brentq(residual, 0, 3, xtol=1e-15)
    return state["square"] * p[1]


def schroedinger(p):
    def rate(t, z):
        return -1j * np.array([[p[0], p[1]], [p[1], 0]]) @ z

    return integrate.solve_ivp(rate, (0, 1), [1 + 0j, 0], "DOP853", TIMES, **TIGHT).y.imag


REPLAYED = {
    "state_left_behind": state_left_behind,
    "complex_state": schroedinger,
    "jump_at_limit": lambda p: integrate.quad(lambda x: np.where(x < p[0], x, 0), 0, p[0])[0],
    "listed_start": lambda p: optimize.fsolve(system, [p[0], 1], args=p, xtol=1e-12),
    "closure": lambda p: optimize.brentq(lambda x: cubic(x, *p), 0, 3) ** 2,
    "secant": lambda p: optimize.newton(cubic, 1.0, args=(p[0], p[1]), tol=1e-12),
    "newton_array": lambda p: optimize.newton(lambda x: x**3 - p, np.ones(2), tol=1e-12),
    "root_scalar": lambda p: optimize.root_scalar(cubic, tuple(p), bracket=[0, 3]).root,
    "fsolve": lambda p: optimize.fsolve(system, [1, 1], args=p, xtol=1e-12),
    "root": lambda p: optimize.root(system, p, args=(p,), tol=1e-12).x,
    "fixed_point": lambda p: optimize.fixed_point(lambda x: p[1] * np.cos(x / p[0]), 0.5),
    "constant_root": lambda p: p * optimize.brentq(cubic, 0, 3, args=(1, 2)),
    "constant_minimum": lambda p: p * optimize.minimize_scalar(lambda x: (x - 2) ** 2).x,
    "quad": lambda p: integrate.quad(lambda x: math.sin(p[0] * x * x), p[1], p[0] ** 2)[0],
    "limits_only": lambda p: integrate.quad(np.cos, p[1], p[0])[0],
    "infinite": lambda p: integrate.quad(lambda x: np.exp(-p[0] * x * x), p[1], np.inf)[0],
    "singular": lambda p: integrate.quad(lambda x, a: x ** (a - 1), 0, 1, args=p[1])[0],
    "weighted": lambda p: integrate.quad(lambda x: p[0] ** x, 0, 1, weight="cos", wvar=3)[0],
    "complex": lambda p: abs(
        integrate.quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0]
    ),
    "quad_vec": lambda p: integrate.quad_vec(lambda x: np.sin(p * x), 0, p[0])[0],
    "fixed_quad": lambda p: integrate.fixed_quad(lambda x: np.sin(p[1] * x), 0, p[0])[0],
    "dblquad": lambda p: integrate.dblquad(
        lambda y, x: np.exp(p[0] * x * y), 0, p[1], 0, lambda x: p[0] * x
    )[0],
    "root_of_integral": lambda p: optimize.brentq(
        lambda b: integrate.quad(lambda x: np.exp(p[0] * x), 0, b)[0] - p[1], 0, 2
    ),
    "odeint": lambda p: integrate.odeint(
        lambda y, t: oscillator(t, y, *p), [p[0], 0], TIMES, **TIGHT
    ),
    "odeint_times": lambda p: integrate.odeint(
        oscillator, [1, 0], p[1] + p[0] * TIMES, (p[0], 0.2), tfirst=True, **TIGHT
    ),
}


@pytest.mark.parametrize("name", REPLAYED)
def test_replayed_without_recording_again(name):
    check(REPLAYED[name], P, tolerance=1e-5)


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    def f(p):
        options = {"args": (p[0],), "rtol": 1e-6, "atol": 1e-8}
        return integrate.solve_ivp(
            lambda t, y, k: -k * y, (0, 1), p[1:], method, TIMES, **options
        ).y

    decay = np.exp(-P[0] * TIMES)
    value, _ = ad.jvp(f, P, P)
    assert_close(value, f(P), 1e-13)
    assert_close(ad.jacobian(f, P), np.stack([-P[1] * TIMES * decay, decay], 1), 1e-5)
    expected = decay[-1] * np.array([[P[1], -1], [-1, 0]])
    assert_close(ad.hessian(lambda p: f(p)[0, -1], P), expected, 1e-5)


def final_state(p):
    return integrate.solve_ivp(oscillator, (p[1], p[0]), p, "DOP853", args=p, **TIGHT).y[:, -1]


def dense_output(p):
    result = integrate.solve_ivp(oscillator, (0, 2), [1, 0], args=p, dense_output=True, **TIGHT)
    return result.sol(p[0]) + result.sol([0.5, 0.2])[0]


def landing(p):
    def ground(t, y):
        return y[0] - 0.1 * p[1]

    ground.terminal = True
    result = integrate.solve_ivp(
        lambda t, y: [y[1], -p[0] - p[1] * y[1]], (0, 9), [1, 0], "DOP853", events=ground, **TIGHT
    )
    return result.t_events[0][0] + result.y_events[0][0] + result.y[:, -1] * result.t[-1]


def work_array(p):
    rates = np.zeros(2)

    def rhs(t, y):
        rates[0] = y[1] * (p[0] if t < 0.5 else p[1])
        rates[1] = -y[0]
        return rates.copy()

    return integrate.solve_ivp(rhs, (0, 1), [1, 0], t_eval=[1], rtol=1e-12, atol=1e-13).y


def own_slope(p):
    return optimize.newton(cubic, 1.0, lambda x, a, b: 3 * x * x + a, tuple(p), tol=1e-12)


def table_lookup(p):
    return integrate.quad(lambda x: p[int(x)] ** 2 * x, 0, 2, points=[1])[0]


@pytest.mark.parametrize("f", [final_state, dense_output, landing, own_slope, table_lookup])
def test_recorded_once(f):
    check(f, P, tolerance=1e-5)


def test_work_array_with_a_switch():
    check(work_array, P, order=1, tolerance=1e-5)


def test_sensitivity_at_an_equilibrium():
    def f(y0):
        return integrate.solve_ivp(lambda t, y: -y, (0, 5), y0).y[0, -1]

    assert_close(ad.gradient(f, np.zeros(1)), [np.exp(-5)], 1e-6)


def test_third_derivative_of_a_root():
    def slope(p):
        return ad.derivative(lambda p: optimize.brentq(lambda x: np.exp(x) - p, -5, 5), p)

    assert_close(ad.hessian(lambda p: slope(p[0]), P[:1]), [[2 / P[0] ** 3]])


def counting(function):
    """An effect keeps a function from being staged, so that it is recorded path by path."""
    calls = []

    def counted(*args):
        calls.append(None)
        return function(*args)

    return counted


def test_moving_jump_is_refused_path_by_path():
    with pytest.raises(ad.NoRuleError, match="jump"):
        ad.derivative(lambda p: integrate.quad(counting(lambda x: 1.0 * (x < p)), 0, 1)[0], 0.3)


def test_jump_in_a_while_loop_is_refused():
    def rate(t, y, period):
        while t > period:
            t -= period
        return t - y

    with pytest.raises(ad.NoRuleError, match="jump"):
        ad.derivative(lambda p: integrate.solve_ivp(rate, (0, 3), [1], args=(p,)).y[0, -1], 0.8)


def test_jump_of_a_ratio_is_refused_path_by_path():
    with pytest.raises(ad.NoRuleError, match="jump"):
        ad.derivative(
            lambda p: integrate.quad(counting(lambda x: (x - p) / abs(x - p)), 0, 1)[0], 0.3
        )


@pytest.mark.parametrize("change", [lambda t, old: old + t, lambda t, old: 1.0 if t > 0.5 else old])
def test_right_hand_side_with_a_memory_is_refused(change):
    def f(k):
        state = {"drive": 0.0}

        def rate(t, y):
            state["drive"] = change(t, state["drive"])
            return state["drive"] - k * y

        return integrate.solve_ivp(rate, (0, 1), [1.0]).y[0, -1]

    with pytest.raises(ad.NoRuleError, match="remembers"):
        ad.derivative(f, 0.3)


def test_moving_kink_has_one_derivative_path_by_path():
    def payoff(p):
        return integrate.quad(counting(lambda x: np.maximum(x - p[1], 0)), 0, 1)[0]

    assert_close(ad.gradient(payoff, P), [0, P[1] - 1], 1e-7)
    with pytest.raises(ad.NoRuleError, match="kink"):
        ad.hessian(payoff, P)


@pytest.mark.filterwarnings("ignore:The iteration is not making")
def test_no_root_gives_nan():
    assert np.isnan(ad.derivative(lambda p: optimize.fsolve(lambda x: x * x + p, 1.0)[0], 1.0))


def test_replay_follows_a_failed_bracket():
    def f(p):
        try:
            return optimize.brentq(lambda x: x * x - p[0], 0, 2)
        except ValueError:
            return 3 * p[1]

    check(f, P, [5.0, 1.0], recordings=2)
