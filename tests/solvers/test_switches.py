"""Jumps in a right-hand side or an integrand, and events."""

import numpy as np
import pytest
from checks import assert_close
from scipy import integrate, stats

import dispatchad as ad
from tests.solvers.replays import differences, replays

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def final(rate, start, end=2.0, method="RK45"):
    return integrate.solve_ivp(rate, (0, end), start, method, **TIGHT).y[:, -1]


def heated(power, loss, off, end=2.0):
    return power / loss * (1 - np.exp(-loss * off)) * np.exp(-loss * (end - off))


def by_table(t, p):
    return np.array([p[0], 0])[np.searchsorted(p[2:], t)]


def in_a_costly_arm(t, p):
    if t < p[2]:
        return np.sum(np.full(40, p[0]) * (t - t + 1)) / 40
    return 0.0


def in_a_loop(t, p):
    total = 0.0
    for k in range(6):
        if k * p[2] <= 6 * t < (k + 1) * p[2]:
            total += p[0]
    return total


HEATERS = {
    "where": lambda t, p: np.where(t < p[2], p[0], 0),
    "if": lambda t, p: p[0] if t <= p[2] else 0,
    "heaviside": lambda t, p: p[0] * np.heaviside(p[2] - t, 0.5),
    "floor": lambda t, p: p[0] * (1 - np.floor(t / p[2])),
    "sign": lambda t, p: p[0] * (1 + np.sign(p[2] - t)) / 2,
    "remainder": lambda t, p: p[0] * (1 - (t - t % p[2]) / p[2]),
    "ratio": lambda t, p: p[0] * (1 + (p[2] - t) / abs(p[2] - t)) / 2,
    "root_of_square": lambda t, p: p[0] * (1 + (p[2] - t) / np.sqrt((p[2] - t) ** 2)) / 2,
    "angle": lambda t, p: (
        p[0] * (np.arctan2(np.sin(t - p[2]), -np.cos(t - p[2])) + t - p[2] - np.pi) / (-2 * np.pi)
    ),
    "pole": lambda t, p: p[0] * (0.5 + (np.arctan(1 / (p[2] - t)) + np.arctan(p[2] - t)) / np.pi),
    "argmax": lambda t, p: np.array([p[0], 0])[np.argmax([p[2], t])],
    "table": by_table,
    "costly_arm": in_a_costly_arm,
    "loop": in_a_loop,
}


@pytest.mark.parametrize("name", HEATERS)
def test_switch_at_a_time(name):
    def f(p):
        return final(lambda t, y: HEATERS[name](t, p) - p[1] * y, [0.0])[0]

    replays(f, [3, 0.8, 1.2], exact=lambda p: heated(*p), values=1e-7)


def thermostat(p, method="RK45"):
    return final(lambda t, y: (p[0] if y[0] < p[1] else 1.5) - p[2] * y, [0.0], method=method)[0]


def thermostat_exactly(p):
    reached = -np.log(1 - p[1] * p[2] / p[0]) / p[2]
    return 1.5 / p[2] + (p[1] - 1.5 / p[2]) * np.exp(-p[2] * (2 - reached))


@pytest.mark.parametrize("method", ["RK45", "DOP853", "LSODA", "Radau"])
def test_switch_at_a_state(method):
    replays(lambda p: thermostat(p, method), [3, 1, 0.8], exact=thermostat_exactly, values=1e-7)


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (thermostat, thermostat_exactly),
        (
            lambda p: final(lambda t, y: p[0] * (t < p[1]) - p[2] * y, [0.0])[0],
            lambda p: heated(*p[[0, 2, 1]]),
        ),
        (
            lambda p: final(lambda t, y: p[0] * np.maximum(t - p[1], 0), p[2:])[0],
            lambda p: p[0] * (2 - p[1]) ** 2 / 2,
        ),
    ],
)
def test_second_derivatives(f, exact):
    x = np.array([3, 1.1, 0.8])
    assert_close(ad.hessian(f, x), ad.hessian(exact, x), 1e-6)


@pytest.mark.parametrize("size", [2, 20])
def test_equal_lags_each_get_their_own_jump(size):
    weights = np.arange(1.0, size + 1)

    def f(lags):
        return weights @ final(lambda t, y: np.where(t > lags, 1.0, 0.0) - y, np.zeros(size))

    assert_close(ad.gradient(f, np.ones(size)), -weights * np.exp(-1), 1e-7)


def test_switch_at_the_end_of_the_span():
    def f(p):
        return final(lambda t, y: (p[0] if t < p[2] else 0) - p[1] * y, [0.0], p[2])[0]

    replays(f, [3, 0.8, 1.2], exact=lambda p: heated(*p, p[2]), values=1e-7)


def test_short_pulse_on_a_state_at_rest():
    def f(p):
        rate = lambda t, y: (p[0] if p[1] < t < p[1] + 1e-3 else 0) - y  # noqa: E731
        return final(rate, [0.0])[0]

    expected = ad.gradient(lambda p: heated(p[0], 1, 1e-3, 2 - p[1]), np.array([0, 1.2]))
    assert_close(ad.gradient(f, np.array([0, 1.2])), expected, 1e-6)


@pytest.mark.parametrize(
    "shape", [lambda u: 1.0 * (abs(u) < 0.5), lambda u: np.exp(-np.pi * u * u)]
)
def test_pulse_that_scipy_is_told_of(shape):
    def f(p):
        rate = lambda y, t: p[0] * shape((t - 61.3) / 0.4)  # noqa: E731
        return integrate.odeint(rate, 0.0, [0, 61.3, 100], tcrit=[61.3, 100])[-1, 0]

    replays(f, [2.0], exact=lambda p: 0.4 * p[0], values=1e-5)


def test_integral_split_at_a_tracked_point():
    def f(p):
        return integrate.quad(lambda x: p[0] * x * (x < p[1]), 0, 1, points=[p[1]])[0]

    replays(f, [1.3, 0.6], exact=lambda p: p[0] * p[1] ** 2 / 2)


def sliding(p, end):
    def rate(t, y):
        return [(p[0] if y[0] < p[1] else 0) - p[2] * t, y[0]]

    return integrate.solve_ivp(rate, (0, end), [0.0, 0], max_step=1e-2).y[:, -1].sum()


def sliding_exactly(p, end):
    """It rises to its setting, and is held there until the loss outgrows the heater."""
    reached, released = (p[0] - np.sqrt(p[0] ** 2 - 2 * p[1] * p[2])) / p[2], min(p[0] / p[2], end)
    area = p[0] * reached**2 / 2 - p[2] * reached**3 / 6 + p[1] * (end - reached)
    return p[1] - p[2] * (end - released) ** 2 / 2 + area - p[2] * (end - released) ** 3 / 6


@pytest.mark.parametrize("end", [2.0, 5.0], ids=["held", "released"])
def test_thermostat_with_no_dead_band(end):
    x = np.array([3, 1, 0.8])
    expected = differences(lambda p: sliding_exactly(p, end), x)
    assert_close(ad.gradient(lambda p: sliding(p, end), x), expected, 1e-4)


def ground(t, y, *args):
    return y[0]


ground.terminal, ground.direction = True, -1


def bouncing(p, method):
    t, y = 0.0, np.array([p[0], 0])
    for _ in range(5):
        found = integrate.solve_ivp(
            lambda t, y: [y[1], -p[1]], (t, 99), y, method, events=ground, **TIGHT
        )
        if found.status == 1 and len(found.t_events[0]):
            t, y = found.t_events[0][0], found.y[:, -1] * [0, -p[2]]
    return t


@pytest.mark.parametrize("method", ["RK45", "DOP853", "BDF"])
def test_bouncing_ball(method):
    def exact(p):
        return np.sqrt(2 * p[0] / p[1]) * (1 + 2 * np.sum(p[2] ** np.arange(1, 5)))

    tape = replays(lambda p: bouncing(p, method), [2, 9.8, 0.7], exact=exact, values=1e-7)
    assert "is recorded once" in tape.explain()


def swing(p, **options):
    rate = lambda t, y: [y[1], -(p[0] ** 2) * y[0]]  # noqa: E731
    return integrate.solve_ivp(rate, (0, 30), [1, 0], **TIGHT, **options)


def test_events_whose_number_changes():
    def f(p):
        found = swing(p, events=[lambda t, y: y[0] - p[1], lambda t, y: y[1]])
        return found.t_events[0][2] + found.y_events[0][1, 1] + found.t_events[1][1]

    def exact(p):
        phase = np.arccos(p[1])
        return (3 * np.pi + phase) / p[0] + p[0] * np.sin(phase)

    replays(f, [2.5, 0.3], exact=exact, spread=0.3)


def test_an_event_that_ends_the_solve_at_its_third_time():
    def third(t, y):
        return y[0]

    third.terminal = 3
    replays(lambda p: swing(p, events=third).t[-1], [2.5], exact=lambda p: 2.5 * np.pi / p[0])


@pytest.mark.parametrize("level", [np.sign, lambda gap: 1.0 if gap > 0 else -1.0])
def test_an_event_that_jumps_past_zero(level):
    def f(p):
        return swing(p, events=lambda t, y: level(y[0] - p[1])).t_events[0][0]

    replays(f, [2.5, 0.3], exact=lambda p: np.arccos(p[1]) / p[0])


def test_friction_as_a_ratio():
    def f(p):
        return final(lambda t, y: -p[0] - p[1] * y / abs(y), p[2:])[0]

    replays(f, [3, 1, 2], exact=lambda p: (p[1] - p[0]) * (2 - p[2] / (p[0] + p[1])), values=1e-7)


def test_times_up_to_an_event():
    def f(p):
        return swing(p, events=ground, t_eval=np.linspace(0, 30, 100)).y[0, -1]

    replays(f, [0.4], spread=0.3)


def test_an_event_that_stops_happening():
    def f(p):
        found = swing(p, events=ground)
        return found.t[-1] + found.y[0, -1] + len(found.message)

    model = ad.prepare(f)
    assert_close(model.gradient([1.0]), [-np.pi / 2])
    assert_close(model.value_and_gradient([0.01])[0], f([0.01]))
    assert_close(model.gradient([0.01]), [-30 * np.sin(0.3)])


INTEGRALS = {
    "indicator": (lambda x, p: p[0] * x if x < p[1] else 0.0, 0, 1, lambda p: p[0] * p[1] ** 2 / 2),
    "payoff": (lambda x, p: p[0] * max(x - p[1], 0), 0, 1, lambda p: p[0] * (1 - p[1]) ** 2 / 2),
    "window": (lambda x, p: p[0] * (abs(x - 0.5) < p[1] / 9), 1, 0, lambda p: -p[0] * p[1] / 4.5),
    "tail": (
        lambda x, p: np.exp(-p[0] * x) * (x > p[1]),
        0,
        np.inf,
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "ratio": (
        lambda x, p: p[0] * (x - p[1]) / abs(x - p[1]),
        0,
        3,
        lambda p: p[0] * (3 - 2 * p[1]),
    ),
    "tangent": (
        lambda x, p: p[0] * np.arctan(np.tan(x + p[1])),
        0,
        2,
        lambda p: p[0] * (2 + 2 * p[1] - np.pi * (2 + p[1] - np.pi / 2)),
    ),
    "density": (
        lambda x, p: x * stats.expon.pdf(x, p[1], p[0]),
        -np.inf,
        np.inf,
        lambda p: p[0] + p[1],
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_integral_with_a_surface_that_moves(name):
    integrand, a, b, exact = INTEGRALS[name]

    def f(p):
        return integrate.quad(integrand, a, b, args=(p,), limit=200)[0]

    replays(f, [1.3, 0.6], exact=exact, values=1e-4)
    x = np.array([1.3, 0.6])
    found = ad.hessian(f, x)
    # Beside its surface, the second derivative of a ratio is all rounding.
    is_lost = name == "ratio" and np.isnan(found).all()
    assert is_lost or np.allclose(found, ad.hessian(exact, x), atol=1e-6)
