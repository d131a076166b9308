"""Optimisers, differentiated at their solution."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse
from scipy.optimize import elementwise

import dispatchad as ad
from tests.checks import assert_close, check, finite_differences

pytestmark = [
    pytest.mark.filterwarnings("error::dispatchad.FragileDerivativeWarning"),
    pytest.mark.filterwarnings("ignore:delta_grad"),
]

P = np.array([0.7, 1.3])
TIMES = np.linspace(0, 2, 7)
SAMPLES = 2 * np.exp(-TIMES) + 0.1 * np.cos(9 * TIMES)
MATRIX = np.array([[1.0, 0.4, 0.1], [0.2, 1.5, 0.3], [0.1, 0.6, 1.2], [0.5, 0.1, 0.7]])
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def agrees(f, exact, points=(P, 1.1 * P), tolerance=1e-7, recordings=1):
    """`f` has SciPy's value and the derivative of `exact`, on one tape at all the points."""
    tape = ad.JacobianTape(f, np.array(points[0]))
    for point in map(np.array, points):
        found = ad.jacobian_(ad.JacobianResult(np.array(f(point), float), point), tape, point)
        assert_close(found.value, f(point), 1e-4)
        assert_close(found.jacobian, finite_differences(exact, point), tolerance)
    assert recordings is None or tape.recordings == recordings


def bowl(x, p):
    return np.exp(x[0]) - p[0] * x[0] + (x[1] - p[1] * x[0]) ** 2


def bowl_gradient(x, p):
    gap = 2 * (x[1] - p[1] * x[0])
    return np.array([np.exp(x[0]) - p[0] - p[1] * gap, gap])


def bowl_hessian(x, p):
    return np.array([[np.exp(x[0]) + 2 * p[1] ** 2, -2 * p[1]], [-2 * p[1], 2]])


def bowl_minimum(p):
    return np.log(p[0]) * np.array([1, p[1]])


def distance(x, p):
    return np.sum((x - p) ** 2)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_jacobian(t, height, rate):
    return np.stack([np.exp(-rate * t), -height * t * np.exp(-rate * t)], axis=1)


@pytest.mark.parametrize(
    "options",
    [
        *[{"method": name} for name in ("Nelder-Mead", "Powell", "TNC")],
        {"jac": "2-point", "tol": 1e-14},  # it ends with a loss of precision
        {
            "method": "Newton-CG",
            "jac": bowl_gradient,
            "hessp": lambda x, v, p: bowl_hessian(x, p) @ v,
        },
        {"method": "trust-exact", "jac": bowl_gradient, "hess": bowl_hessian},
    ],
    ids=lambda options: options.get("method", "BFGS"),
)
def test_methods_at_default_tolerances(options):
    agrees(lambda p: optimize.minimize(bowl, [0.1, 0.1], (p,), **options).x, bowl_minimum)


def test_second_order_and_fields():
    def f(p):
        def both(x):
            return (bowl(x, p), bowl_gradient(x, p))

        found = optimize.minimize(both, p, jac=True, tol=1e-12)
        return np.array([*found.x, found.fun, *found.jac])

    check(f, P, tolerance=1e-4, backends=["numpy"])


@pytest.mark.parametrize("method", ["L-BFGS-B", "Powell", "trust-constr"])
def test_active_bounds_change_without_recording(method):
    def f(p):
        bounds = zip([None, 0], [p[2], None], strict=True)
        if method == "trust-constr":
            bounds = optimize.Bounds([-np.inf, 0], [p[2], np.inf])
        return optimize.minimize(distance, [0.1, 0.1], (p[:2],), method, bounds=bounds).x

    def exact(p):
        return np.array([min(p[0], p[2]), max(p[1], 0)])

    agrees(f, exact, [[2, 1, 0.5], [0.2, -1, 0.5]])


@pytest.mark.parametrize("method", ["SLSQP", "COBYLA", "trust-constr"])
def test_active_constraint_changes_without_recording(method):
    def f(p):
        disc = {"type": "ineq", "fun": lambda x, r: r**2 - x @ x, "args": (p[2],)}
        if method == "trust-constr":
            disc = optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, p[2] ** 2)
        return optimize.minimize(distance, [0.1, 0.1], (p[:2],), method, constraints=disc).x

    def exact(p):
        return p[:2] * min(1, p[2] / np.hypot(*p[:2]))

    agrees(f, exact, [[2, 1, 1.2], [0.2, -0.4, 1.2]])


def test_multipliers():
    def f(p):
        constraints = [
            {"type": "ineq", "fun": lambda x: x[0] - p[0], "jac": lambda x: np.array([1.0, 0, 0])},
            {"type": "eq", "fun": lambda x: np.sum(x) - p[1] ** 2},
        ]
        options = {"jac": lambda x: 2 * x, "constraints": constraints, "tol": 1e-14}
        found = optimize.minimize(lambda x: x @ x, np.ones(3), **options)
        return np.array([*found.x, *found.multipliers, found.fun])

    check(f, P)


def test_linear_programme_that_stops_short_of_its_vertex():
    def f(p):
        line = optimize.LinearConstraint([[p[0], 1]], ub=p[1])
        options = {"method": "trust-constr", "constraints": line, "bounds": [(0, None)] * 2}
        found = optimize.minimize(lambda x: -3 * x[0] - x[1], [0.1, 0.1], **options)
        return np.array([*found.x, *found.v[0], *found.v[1], *found.constr[0]])

    agrees(f, lambda p: np.array([p[1] / p[0], 0, 3 / p[0], 0, 1 - 3 / p[0], p[1]]))


def test_bounds_that_the_method_ignores():
    def f(p):
        return optimize.minimize(distance, [0, 0], (p,), "BFGS", bounds=[(0, 0.1)] * 2).x

    with pytest.warns(RuntimeWarning, match="cannot handle bounds"):
        assert_close(ad.jacobian(f, P), np.eye(2))


def hollow(x, a):
    return np.exp(x) - a * x


OF_LOGARITHM = {
    "brent": lambda p: optimize.minimize_scalar(hollow, args=(p[0],)).x,
    "golden": lambda p: optimize.golden(hollow, (p[0],)),
    "fminbound": lambda p: optimize.fminbound(hollow, -p[1], 3, (p[0],)),
    "fmin": lambda p: optimize.fmin(bowl, [1, 1], (p,), disp=False)[0],
    "fmin_l_bfgs_b": lambda p: optimize.fmin_l_bfgs_b(bowl, [1, 1], bowl_gradient, (p,))[0][0],
    "fmin_slsqp": lambda p: optimize.fmin_slsqp(
        lambda x: x[0], [1.0], ieqcons=[lambda x: np.exp(x[0]) - p[0]], iprint=0
    )[0],
    "leastsq": lambda p: optimize.leastsq(lambda x: np.exp(x) - p[0], 1.0)[0][0],
    "quad": lambda p: (
        optimize.minimize_scalar(lambda x: integrate.quad(lambda t: np.exp(t) - p[0], 0, x)[0]).x
    ),
    "brentq": lambda p: (
        optimize.minimize_scalar(
            lambda x: optimize.brentq(lambda y: y**3 + y - hollow(x, p[0]), -9, 9), bounds=(-2, 2)
        ).x
    ),
}


@pytest.mark.parametrize("name", OF_LOGARITHM)
def test_other_forms(name):
    agrees(OF_LOGARITHM[name], lambda p: np.log(p[0]))


def test_scalar_minimum_on_a_bound():
    def f(p):
        return optimize.minimize_scalar(hollow, bounds=(-2, p[1]), args=(p[0],)).x

    agrees(f, lambda p: min(np.log(p[0]), p[1]), [[3, 0.5], [1.2, 0.5]])


def own_loss(z):
    return np.stack([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan", own_loss])
def test_least_squares(loss):
    def f(p):
        found = optimize.least_squares(
            lambda x, power: decay(TIMES, *x) - SAMPLES**power,
            [1.5, 1],
            lambda x, power: decay_jacobian(TIMES, *x),
            loss=loss,
            f_scale=p[1] / 10,
            kwargs={"power": p[0]},
            **TIGHT,
        )
        return np.array([*found.x, found.cost, *found.fun, *found.grad, *found.jac[1]])

    agrees(f, f, [P, 1.01 * P], 1e-4, None if callable(loss) else 1)


@pytest.mark.parametrize(
    "options",
    [
        lambda p: {"sigma": 1 + p[1] * TIMES},
        lambda p: {"sigma": np.eye(7) + p[1] / 9, "absolute_sigma": True, "p0": p},
        lambda p: {"bounds": (0, [p[1], 9]), "loss": "soft_l1"},
    ],
)
def test_curve_fit(options):
    def f(p):
        data = (TIMES * p[0], SAMPLES + p[1] / 9)
        best, covariance = optimize.curve_fit(
            decay, *data, jac=decay_jacobian, **options(p), **TIGHT
        )
        return np.array([*best, *covariance.ravel()])

    agrees(f, f, tolerance=1e-4)


def test_curve_fit_omits_points():
    gaps = np.where(TIMES == 1, np.nan, 1)

    def f(p):
        return optimize.curve_fit(decay, TIMES, gaps * decay(TIMES, *p), nan_policy="omit")[0]

    assert_close(ad.jacobian(f, P), np.eye(2), 1e-7)


def test_badly_scaled_fit():
    def f(p):
        best = optimize.curve_fit(
            lambda t, a, tau: a * np.exp(-t / tau),
            1e-9 * TIMES,
            1e6 * decay(TIMES, *p),
            [1e6, 1e-9],
        )[0]
        return best / [1e6, 1e-9]

    agrees(f, lambda p: np.array([p[0], 1 / p[1]]))


def test_linear_fits():
    def f(p):
        matrix, target = MATRIX + p[0] * np.eye(4, 3), np.array([1, p[1], 2, 0.5])
        x, norm = optimize.nnls(matrix, target)
        bounded = optimize.lsq_linear(matrix, target, (-p[0] / 9, 0.9), "bvls")
        return np.array([*x, norm, *bounded.x, bounded.cost])

    check(f, P, [0.7, -1.3])


def test_sparse_matrix():
    def f(p):
        return optimize.lsq_linear(sparse.csr_array(MATRIX) * p[1], MATRIX[:, 0] * p[0]).x[0]

    assert_close(ad.gradient(f, P), [1 / P[1], -P[0] / P[1] ** 2], 1e-7)


def test_elementwise_roots():
    def f(p):
        def cubic(x, c):
            return x**3 + p[0] * x - c

        args = (p[1] * np.arange(1, 13).reshape(3, 4),)
        bracket = elementwise.bracket_root(cubic, 0.0, args=args).bracket
        found = elementwise.find_root(cubic, bracket, args=args)
        return found.x + found.f_x

    check(f, P)


def test_elementwise_minima():
    def f(p):
        bracket = elementwise.bracket_minimum(hollow, 0.0, args=(p,)).bracket
        found = elementwise.find_minimum(hollow, bracket, args=(p,))
        return np.array([found.x, found.f_x])

    agrees(f, lambda p: np.array([np.log(p), hollow(np.log(p), p)]))


def test_failed_element_spoils_no_other():
    def f(p):
        return elementwise.find_root(lambda x, c: x**2 - c, (0, 1), args=(p,)).x

    with pytest.warns(ad.FragileDerivativeWarning, match="not converged"):
        found = ad.jacobian(f, P)
    assert_close(found[0], [0.5 / np.sqrt(P[0]), 0])
    assert np.isnan(found[1, 1])


def simplex(cost, **options):
    return optimize.minimize(cost, [0.3, 0.2], method="Nelder-Mead", **options).x


DEGENERATE = {
    "unconverged": lambda p: simplex(lambda x: bowl(x, p), options={"maxiter": 3}),
    "singular": lambda p: simplex(lambda x: (x[0] + x[1] - p[0]) ** 2),
    "quartic": lambda p: simplex(lambda x: (x[0] - p[0]) ** 4 + (x[1] - p[1]) ** 2),
    "kink": lambda p: optimize.minimize_scalar(lambda x: abs(x - p[0]) + x**2 / 9).x,
    "slight kink": lambda p: (
        optimize.minimize_scalar(lambda x: 1e-3 * abs(x) + (x - 1e-4 * p[0]) ** 2).x
    ),
    "exact kink": lambda p: (
        optimize.minimize(
            lambda x: abs(x[0]) + (x[0] - p[0] + P[0]) ** 2, [0.0], method="Nelder-Mead"
        ).x
    ),
    "median": lambda p: optimize.minimize_scalar(lambda x: np.sum(abs(x - p[0] * TIMES))).x,
    "saddle": lambda p: optimize.minimize(lambda x: p[0] * np.cos(x[0]), [0.0]).x,
    "stalled": lambda p: optimize.minimize(lambda x: 1e-9 * distance(x, p), [0.0, 0.0]).x,
    "redundant": lambda p: (
        optimize.least_squares(lambda x: x[0] * x[1] * TIMES - p[0] * SAMPLES, [1.0, 2.0]).x
    ),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_minima_warn(name):
    with pytest.warns(ad.FragileDerivativeWarning, match="NaN") as caught:
        assert np.isnan(ad.jacobian(DEGENERATE[name], P)[:, 0]).all()
    assert caught[0].filename == __file__


def test_weakly_active_bound_warns_at_a_replay():
    def f(p):
        return optimize.minimize_scalar(lambda x: (x - p[0]) ** 2, bounds=(0, 1)).x

    tape = ad.compile(ad.GradientTape(f, P))
    assert_close(ad.gradient(tape, P), [1.0, 0])
    for _ in range(2):
        with pytest.warns(ad.FragileDerivativeWarning, match="only just active"):
            ad.gradient(tape, np.zeros(2))


def test_dependent_constraints_warn():
    def f(p):
        twice = {"type": "ineq", "fun": lambda x: x[0] - 2 * p[0]}
        bounds = [(2 * p[0], None), (None, None)]
        return optimize.minimize(distance, [3, 3], (p,), bounds=bounds, constraints=twice).x

    with pytest.warns(ad.FragileDerivativeWarning, match="not independent"):
        assert_close(ad.jacobian(f, P), np.diag([2.0, 1]))


@pytest.mark.parametrize(
    ("method", "read"),
    [
        ("BFGS", lambda found: found.hess_inv),
        ("L-BFGS-B", lambda found: found.hess_inv.todense()),
        ("Nelder-Mead", lambda found: found.final_simplex[0]),
    ],
)
def test_fields_with_no_derivative(method, read):
    def f(p):
        return np.sum(read(optimize.minimize(bowl, [0.1, 0.1], (p,), method)))

    assert np.isnan(ad.gradient(f, P)).all()
    assert np.isnan(ad.gradient(ad.compile(ad.GradientTape(f, P)), P)).all()
    assert np.isnan(ad.jvp(f, P, np.array([1.0, -1]))[1])


def test_effects_and_callbacks(capsys):
    history, iterates = [], []

    def f(p):
        def cost(x):
            history.append(1)
            print(f"{x[0]:.3f}", x)
            return bowl(x, p)

        return optimize.minimize(cost, [0.1, 0.1], callback=lambda x: iterates.append(1)).x

    agrees(f, bowl_minimum, recordings=None)
    assert history
    assert iterates
    assert capsys.readouterr().out


def test_in_a_staged_loop():
    def f(p):
        total = 0.0
        for k in range(1, 201):
            total += optimize.minimize_scalar(hollow, args=(p[0] + k / 100,)).x
        return total

    tape = ad.GradientTape(f, P)
    assert len(tape._latest().graph.instructions) < 100
    assert_close(ad.gradient(tape, P), [np.sum(1 / (P[0] + np.arange(1, 201) / 100)), 0])


def test_plain_problems_and_errors_are_scipys():
    def f(p):
        found = optimize.minimize(lambda x: abs(x[0] - 2), [0.0], method="Powell")
        assert found.success is True
        return p * found.x[0]

    assert_close(ad.jacobian(f, P), 2 * np.eye(2), 1e-4)
    with pytest.raises(ValueError, match="Unknown solver"):
        ad.gradient(lambda p: optimize.minimize(bowl, [0, 0], (p,), "none").fun, P)


def test_global_optimisers_refuse():
    with pytest.raises(ad.NoRuleError, match="started from its answer"):
        ad.gradient(lambda p: optimize.brute(lambda x: (x[0] - p[0]) ** 2, [(0, 1)])[0], P)
