"""Integrals and roots in machine code."""

import numpy as np
import pytest
from checks import assert_close
from scipy import integrate, optimize, special

import dispatchad as ad
from dispatchad.solvers.quadrature import rule_for
from tests.solvers.replays import replays

DATA = np.linspace(0.5, 2, 9)


@pytest.mark.parametrize("count", [7, 10])
def test_kronrod_rule_is_exact(count):
    rule, powers = rule_for(count), np.arange(3 * count + 2)
    table = rule.nodes ** powers[:, None]
    assert_close(table @ rule.kronrod, 1 / (powers + 1), 1e-14)
    assert_close(table[: 2 * count] @ rule.gauss, 1 / (powers[: 2 * count] + 1), 1e-14)


def cubic(x, a, b):
    return x**3 + a * x - b


def system(x, a, b):
    return [x[0] ** 2 + a * x[1] - 3, x[1] - np.sin(b * x[0])]


def slope(x, a, b):
    return 3 * x**2 + a


def integral(integrand, a, b, **options):
    return integrate.quad(integrand, a, b, **options)[0]


FOR_EACH = {
    "quad": lambda p, d: integral(lambda x: np.sin(9 * p[0] * x * x), p[1], d),
    "quad_infinite": lambda p, d: integral(lambda x: np.exp(-p[0] * (x - d) ** 2), -np.inf, p[1]),
    "quad_singular": lambda p, d: integral(lambda x: x ** (p[1] - 1), 0, d),
    "quad_weight": lambda p, d: integral(lambda x: p[0] ** x, 0, d, weight="cos", wvar=3),
    "quad_full": lambda p, d: integrate.quad(lambda x: p[0] ** x, 0, d, full_output=1)[0],
    "quad_vec": lambda p, d: integrate.quad_vec(lambda x: np.sin(p * x), 0, d)[0].sum(),
    "dblquad": lambda p, d: integrate.dblquad(
        lambda y, x: p[1] ** (x * y), 0, d, 0, lambda x: p[0] * x
    )[0],
    "brentq": lambda p, d: optimize.brentq(cubic, 0, 5, (p[0], d * p[1])),
    "brenth": lambda p, d: optimize.brenth(cubic, 0, 5, (p[0], d * p[1])),
    "bisect": lambda p, d: optimize.bisect(cubic, 0, 5, (p[0], d * p[1])),
    "ridder": lambda p, d: optimize.ridder(cubic, 0, 5, (p[0], d * p[1])),
    "brentq_full": lambda p, d: optimize.brentq(cubic, 0, 5, (p[0], d), full_output=True)[1].root,
    "branches": lambda p, d: optimize.brentq(
        lambda x: (x if x < p[1] else x * x + x - p[1] ** 2) - d, 0, 5
    ),
    "secant": lambda p, d: optimize.newton(cubic, d, args=(p[0], d)),
    "newton": lambda p, d: optimize.newton(cubic, d, slope, (p[0], d)),
    "halley": lambda p, d: optimize.newton(
        cubic, d, slope, (p[0], d), fprime2=lambda x, a, b: 6 * x
    ),
    "newton_array": lambda p, d: optimize.newton(cubic, DATA, args=(p[0], d * DATA)).sum(),
    "root_scalar": lambda p, d: optimize.root_scalar(cubic, (p[0], d), bracket=(0, 5)).root,
    "joint_slope": lambda p, d: (
        optimize.root_scalar(
            lambda x: (cubic(x, p[0], d), slope(x, p[0], d)), x0=1, fprime=True
        ).root
    ),
    "fsolve": lambda p, d: optimize.fsolve(system, [1, 1], (p[0], d * p[1]))[0],
    "root": lambda p, d: optimize.root(system, [1, 1], (p[0], d * p[1])).x[1],
    "root_lm": lambda p, d: optimize.root(system, [1, 1], (p[0], d * p[1]), "lm").x[1],
    "root_of_integral": lambda p, d: optimize.brentq(
        lambda b: integral(lambda x: p[0] ** x, 0, b) - d, 0, 9
    ),
    "integral_of_root": lambda p, d: integral(
        lambda b: optimize.brentq(cubic, -5, 5, (p[0], b)), 0, d
    ),
}
BY_SCIPY = {"quad_weight", "ridder", "root_lm"}


@pytest.mark.parametrize("name", FOR_EACH)
def test_in_a_staged_loop(name, monkeypatch):
    def f(p):
        return sum(FOR_EACH[name](p, d) for d in DATA)

    tape = replays(f, [1.3, 0.7], values=1e-8, tolerance=1e-5)
    assert "is recorded once" in tape.explain()
    if name not in BY_SCIPY | {"quad_singular"}:
        monkeypatch.setattr("dispatchad.solvers.hosting._InPython.solve", None)
        ad.gradient(tape, np.array([1.2, 0.8]))
        assert tape.recordings == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "solve",
    [
        lambda f, start: optimize.brentq(f, -start - 9, 2 * start + 9),
        lambda f, start: optimize.brenth(f, -start - 9, 2 * start + 9),
        lambda f, start: optimize.bisect(f, -start - 9, 2 * start + 9),
        lambda f, start: optimize.fsolve(lambda x: [f(x[0]) + x[1] / 9, x[1] - x[0]], [start, 0])[
            0
        ],
    ],
)
def test_the_root_among_many_is_scipys(solve):
    def f(p):
        return solve(lambda x: np.sin(2 * x) + p[0] * x, p[1])

    model = ad.prepare(f)
    for point in np.random.default_rng(0).uniform([0.11, 0], [0.2, 4], (40, 2)):
        assert model.value_and_gradient(point)[0] == pytest.approx(f(point), abs=1e-4)


def test_what_only_scipy_knows_follows_the_replay():
    def f(p):
        _, report = optimize.brentq(cubic, 0, 5, tuple(p), full_output=True)
        return p[0] * report.function_calls + 1e9 * integrate.quad(lambda x: p[0] ** x, 0, 9)[1]

    model = ad.prepare(f)
    for point in ([1.3, 0.7], [0.1, 99], [5, 5]):
        assert model.value_and_gradient(point)[0] == pytest.approx(f(point), rel=1e-6)
    assert model.recordings == 1


def test_a_bracket_that_fails_in_a_staged_loop_raises_on_replay():
    model = ad.prepare(lambda p: sum(optimize.brentq(cubic, 0, 5, (1, d * p[0])) for d in DATA))
    model.gradient([1.0])
    with pytest.raises(ValueError, match="different signs"):
        model.gradient([99.0])


def test_a_pole_is_no_root():
    assert np.isnan(
        ad.prepare(lambda p: optimize.brentq(lambda x: (x > p[0]) - 0.5, 0, 5)).gradient([1.0])
    )


def test_calls_that_are_recorded_one_by_one_share_their_code():
    def f(p):
        total = 0.0
        for d in DATA.tolist():
            print(end="")
            total += integral(lambda x, d: np.exp(-p[0] * (x - d) ** 2), 0, d, args=(d,))
        return total

    def exact(p):
        return np.sum(special.erf(DATA * np.sqrt(p[0]))) * np.sqrt(np.pi / p[0]) / 2

    replays(f, [1.3], exact=exact)


def test_a_large_sparse_system():
    def residual(u, source):
        return np.diff(u, 2, prepend=0, append=0) * 1e4 - u**3 + source

    def f(p):
        return optimize.fsolve(
            residual, np.zeros(120), args=(p[0] + p[1] * np.arange(120),), xtol=1e-12
        ).sum()

    replays(f, [1.3, 0.07], values=1e-8)
