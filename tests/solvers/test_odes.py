import numpy as np
import pytest
from checks import BACKENDS, assert_close
from scipy import integrate, linalg, optimize, sparse

import dispatchad as ad
from tests.solvers.replays import differences, replays

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
TIMES = np.linspace(0.5, 6, 7)


def van_der_pol(t, y, damping, drive):
    return [y[1], damping * (1 - y[0] ** 2) * y[1] - y[0] + drive * np.sin(t)]


def oscillation(p, method, **options):
    found = integrate.solve_ivp(
        van_der_pol, (0, 6), [p[2], 0], method, TIMES, args=p[:2], **options
    )
    return np.sum(found.y[0] * TIMES)


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_values_are_scipys_and_derivatives_are_accurate_at_a_loose_tolerance(method):
    accurate = lambda p: oscillation(p, "DOP853", **TIGHT)  # noqa: E731
    replays(lambda p: oscillation(p, method), [1.2, 0.3, 2], exact=accurate, tolerance=3e-5)


def robertson(p, method, **options):
    def rate(t, c):
        made, paired = p[0] * c[0] - p[2] * c[1] * c[2], p[1] * c[1] ** 2
        return [-made, made - paired, paired]

    found = integrate.solve_ivp(rate, (0, 1e5), [1, 0, 0], method, [1, 1e2, 1e5], **options)
    return np.sum(np.log(found.y[:2]))


def hires(p, method, **options):
    def rate(t, y):
        bound = p[0] * y[5] * y[7] - 1.81 * y[6]
        return [
            -1.71 * y[0] + 0.43 * y[1] + p[1] * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -bound - 1.12 * y[6] + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5],
            bound,
            -bound,
        ]

    start = [1, 0, 0, 0, 0, 0, 0, 0.0057]
    return integrate.solve_ivp(rate, (0, 100), start, method, **options).y[5, -1]


def oregonator(p, method, **options):
    def rate(t, y):
        return [
            p[0] * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
            (y[2] - (1 + y[0]) * y[1]) / p[0],
            p[1] * (y[0] - y[2]),
        ]

    return np.log(integrate.solve_ivp(rate, (0, 60), [1, 2, 3], method, [60], **options).y).sum()


def relaxation(p, method, **options):
    found = integrate.solve_ivp(van_der_pol, (0, 300), [2, 0], method, args=(p[0], 0), **options)
    return found.y[0, -1]


@pytest.mark.parametrize(
    ("model", "x", "method"),
    [
        (robertson, [0.04, 3e7, 1e4], "BDF"),
        (robertson, [0.04, 3e7, 1e4], "LSODA"),
        (hires, [280, 8.32], "Radau"),
        (oregonator, [77.27, 0.161], "LSODA"),
        (relaxation, [250], "LSODA"),
    ],
)
def test_stiff_problems(model, x, method):
    replays(
        lambda p: model(p, method, rtol=1e-7, atol=1e-12),
        x,
        exact=lambda p: model(p, "LSODA", rtol=1e-12, atol=1e-16),
        tolerance=1e-5,
        values=1e-4,
        spread=0.03,
    )


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize("size", [1, 20])
def test_a_state_at_rest_has_derivatives_that_oscillate(method, size):
    speeds = np.linspace(9, 3, size)

    def f(p):
        return integrate.solve_ivp(lambda t, y: p @ np.cos(speeds * t), (0, 10), [0.0], method).y[
            0, -1
        ]

    assert_close(ad.gradient(f, np.zeros(size)), np.sin(10 * speeds) / speeds, 1e-5)


def test_second_derivative_where_the_first_vanishes():
    def f(p):
        rate = lambda t, y: np.sum(p**2) * np.cos(7 * t)  # noqa: E731
        return integrate.solve_ivp(rate, (0, 10), [0.0]).y[0, -1]

    for size in (1, 18):
        assert_close(
            ad.hvp(f, np.zeros(size), np.ones(size)), np.full(size, 2 * np.sin(70) / 7), 1e-5
        )


def chain(size):
    return sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (size, size)).tocsr()


def decay_along_a_chain(size, method, stiffness):
    coupling, start = stiffness * chain(size), np.linspace(0, 1, size)

    def f(rates):
        def rate(t, y):
            return coupling @ y - rates * y

        return integrate.solve_ivp(
            rate, (0, 1), start, method, [0.5, 1], rtol=1e-7, atol=1e-9
        ).y.sum()

    def slopes(rates):
        values, vectors = linalg.eigh(coupling.toarray() - np.diag(rates))
        gaps = np.subtract.outer(values, values) + np.eye(size)
        weights = sum(
            np.subtract.outer(np.exp(t * values), np.exp(t * values)) / gaps
            + np.diag(t * np.exp(t * values))
            for t in (0.5, 1)
        )
        return -np.sum((vectors * vectors.sum(0)) @ weights * (vectors * (start @ vectors)), 1)

    return f, slopes


@pytest.mark.parametrize(
    ("size", "method", "stiffness"),
    [(30, "DOP853", 5), (30, "Radau", 1e3), (30, "LSODA", 1e4), (150, "BDF", 1e4)],
)
def test_adjoint(size, method, stiffness):
    f, slopes = decay_along_a_chain(size, method, stiffness)
    model = ad.prepare(f)
    for rates in np.random.default_rng(0).uniform(0, 2, (2, size)):
        assert_close(model.gradient(rates), slopes(rates), 1e-6)
    assert model.recordings == 1


def test_adjoint_of_more_steps_than_it_has_room_for(monkeypatch):
    monkeypatch.setattr("dispatchad.solvers.ode.flow.Flow.room", 16)
    speeds = np.linspace(5, 7, 17)

    def f(p):
        return integrate.solve_ivp(lambda t, y: p @ np.cos(speeds * t), (0, 10), [0.0]).y[0, -1]

    assert_close(ad.gradient(f, np.ones(17)), np.sin(10 * speeds) / speeds, 1e-5)


def decay(p, **options):
    return integrate.solve_ivp(lambda t, y: -p[0] * y, (0, p[1]), p[2:], **TIGHT, **options)


def forced(p):
    knots = np.linspace(0, 2, 5)
    rate = lambda t, y: np.interp(t, knots, p[0] * knots**2) - p[1] * y  # noqa: E731
    return integrate.solve_ivp(rate, (0, 2), p[2:], rtol=1e-13, atol=1e-14).y[0, -1]


def doses(p):
    y, total = np.zeros(2), 0.0
    for dose in np.arange(1.0, 9):
        y[0] += dose
        rate = lambda y, t, a, b: [-a * y[0], a * y[0] - b * y[1]]  # noqa: E731
        y = integrate.odeint(rate, y, [0, p[2]], (p[0], p[1]), **TIGHT)[-1]
        total += y[1]
    return total


RECORDED_ONCE = {
    "tracked_end": lambda p: decay(p).y[0][-1] * decay(p).t[-1],
    "dense_output": lambda p: np.sum(decay(p, dense_output=True).sol([0.7, 0.2, p[1] / 2]) ** 2),
    "given_jacobian": lambda p: decay(p, method="BDF", jac=lambda t, y: [[-p[0]]]).y.T[-1, 0],
    "full_output": lambda p: integrate.odeint(
        lambda y, t: -p[0] * y, p[2], [0, p[1]], full_output=True, **TIGHT
    )[0][-1, 0],
    "extremes": lambda p: np.max(decay(p).y) + decay(p).y[0].min(),
    "tracked_start": lambda p: integrate.solve_ivp(
        lambda t, y: -t * y, p[:2], p[2:], t_eval=[p[0], p[1]], **TIGHT
    ).y.sum(),
    "backwards": lambda p: integrate.solve_ivp(
        lambda t, y: p[0] * t * y, (p[1], 0), p[2:], **TIGHT
    ).y[0, -1],
    "table": forced,
    "staged_loop": doses,
    "root_in_rate": lambda p: integrate.solve_ivp(
        lambda t, y: -optimize.brentq(lambda x: x**3 + p[0] * x - y[0], -9, 9),
        (0, 1),
        p[2:],
        **TIGHT,
    ).y[0, -1],
    "shooting": lambda p: optimize.brentq(
        lambda k: decay(np.array([k, *p[1:]])).y[0, -1] - p[0], 0, 5
    ),
    "integral_of_solution": lambda p: integrate.quad(
        lambda t, solution: solution(t)[0] ** 2, 0, 1, args=decay(p, dense_output=True).sol
    )[0],
}


@pytest.mark.parametrize("name", RECORDED_ONCE)
def test_recorded_once(name):
    tape = replays(RECORDED_ONCE[name], [0.6, 1.5, 2], values=1e-7, spread=0.2, tolerance=1e-5)
    assert "Python" not in tape.explain()


@pytest.mark.parametrize("backend", sorted(set(BACKENDS) - {"native"}))
def test_other_back_ends(backend):
    def f(p):
        rate = lambda t, y: (1.0 if t < p[1] else 0.0) - p[0] * y  # noqa: E731
        return integrate.solve_ivp(rate, (0, 2), [0.0], rtol=1e-6, atol=1e-9).y[0, -1]

    def exact(p):
        return (1 - np.exp(-p[0] * p[1])) * np.exp(-p[0] * (2 - p[1])) / p[0]

    replays(f, [0.6, 1.5], exact=exact, values=1e-8, backend=backend)


def test_delay_equation_by_the_method_of_steps():
    def f(k):
        past, y = lambda t: np.ones(1), [1.0]
        for i in range(3):
            rate = lambda t, y, past=past: -k * past(t - 1)  # noqa: E731
            found = integrate.solve_ivp(rate, (i, i + 1), y, dense_output=True)
            past, y = found.sol, found.y[:, -1]
        return y[0]

    assert_close(ad.derivative(f, 0.5), -3 + 4 * 0.5 - 0.5**2 / 2)


def test_counts_follow_the_replay():
    model = ad.prepare(lambda p: p[0] * decay(p).nfev)
    for point in np.array([[0.6, 1.5, 2], [3, 2, 1]]):
        assert model.gradient(point)[0] == decay(point).nfev
    assert model.recordings == 1


def test_steps_as_a_table():
    def f(p):
        found = integrate.solve_ivp(lambda t, y: [p[0] + 0 * y[0]], (0, 2), p[1:])
        return np.trapezoid(found.y[0], found.t) + np.interp(0.7, found.t, found.y[0])

    replays(f, [0.6, 1.5], spread=0.5)


def test_steps_that_rounding_decides_are_those_of_the_recording():
    def f(p):
        rate = lambda t, y: np.interp(t, [0, 0.5, 1, 2], [0, p[0], 0, 1]) - p[1] * y  # noqa: E731
        return integrate.solve_ivp(rate, (0, 2), p[2:], **TIGHT).y.copy()[0, -1]

    for point in np.random.default_rng(0).uniform(0.5, 2, (4, 3)):
        assert_close(ad.gradient(f, point)[2], np.exp(-2 * point[1]), 1e-8)


def test_views_of_the_last_state_stay_views():
    def f(p):
        found = integrate.solve_ivp(lambda t, y: [p[0], 1], (0, 2), p)
        last = found.y[:, -1]
        last[0] *= 3
        peak, whole = found.y[0].max(), found.y.copy()
        last[1] = 0
        return peak + whole[0, -1] + found.y[1].sum() - whole[1].sum()

    replays(f, [0.6, 1.5], recordings=3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["RK45", "Radau"])
@pytest.mark.parametrize(
    "rate",
    [lambda t, y, p: p * y**2, lambda t, y, p: np.sqrt(1 - p * t) * y],
    ids=["blow-up", "nan"],
)
def test_a_failure_on_replay_is_scipys(rate, method):
    def f(p):
        try:
            found = integrate.solve_ivp(rate, (0, 1), [1.0], method, [0.2, 1], args=tuple(p))
        except ValueError:
            return -p[0]
        return found.y[0, -1] if found.success else p[0] * len(found.message)

    model = ad.prepare(f)
    model.gradient([0.5])
    value, gradient = model.value_and_gradient([2.0])
    assert value == f([2.0]) and gradient == value / 2


def test_times_that_leave_the_span_raise_on_replay():
    model = ad.prepare(lambda p: decay(p, t_eval=[1.0]).y[0, 0])
    model.gradient([0.6, 1.5, 2])
    with pytest.raises(ValueError, match="not within"):
        model.gradient([0.6, 0.9, 2])


def test_check_allows_for_the_tolerance():
    f = lambda p: oscillation(p, "BDF", rtol=1e-5)  # noqa: E731
    tape, x = ad.compile(ad.GradientTape(f, [1.2, 0.3, 2]), check=True), np.array([1.1, 0.3, 2])
    assert_close(
        ad.gradient(tape, x), differences(lambda p: oscillation(p, "DOP853", **TIGHT), x), 1e-5
    )
