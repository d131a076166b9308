"""Draws are differentiable, equal NumPy's own, and are repeated afresh at each replay."""

import copy
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from checks import BACKENDS, assert_close, check
from scipy import integrate, special

import dispatchad as ad
import dispatchad.random

X, OTHER = np.array([0.8, 1.7]), np.array([1.1, 1.3])
KINDS = [np.random.default_rng, np.random.RandomState]
REPLAYS = [None, *BACKENDS]
UNSEEN = eval("lambda rng: [rng.random][0]()")


def covariance(x):
    return np.array([[x[0] + 1, 0.3 * x[1]], [0.3 * x[1], 2 * x[1]]])


PATHWISE = {
    "normal": lambda x, rng, n: rng.normal(x[0], x[1], n),
    "logistic": lambda x, rng, n: rng.logistic(x[0], x[1], n),
    "gumbel": lambda x, rng, n: rng.gumbel(x[0], scale=x[1], size=n),
    "laplace": lambda x, rng, n: rng.laplace(x[0], x[1], n),
    "uniform": lambda x, rng, n: rng.uniform(x[0], x[1], n),
    "exponential": lambda x, rng, n: rng.exponential(x[1], n),
    "lognormal": lambda x, rng, n: rng.lognormal(x[0], x[1] / 4, n),
    "rayleigh": lambda x, rng, n: rng.rayleigh(x[1], n),
    "weibull": lambda x, rng, n: rng.weibull(x[1], n),
    "pareto": lambda x, rng, n: rng.pareto(5 * x[1], n),
    "multivariate_normal": lambda x, rng, n: rng.multivariate_normal(x, covariance(x), n),
}
IMPLICIT = {
    "gamma": lambda x, rng, n: rng.gamma(x[0], x[1], n),
    "chisquare": lambda x, rng, n: rng.chisquare(x[1], n),
    "beta": lambda x, rng, n: rng.beta(x[0], x[1], n),
    "dirichlet": lambda x, rng, n: rng.dirichlet([x[0], x[1], 1], n)[..., 0],
    "sparse dirichlet": lambda x, rng, n: rng.dirichlet([x[0] / 20, x[1] / 20, 0.05], n)[..., 1],
}
SAMPLERS = PATHWISE | IMPLICIT
SECOND_MOMENTS = {
    "normal": lambda a, b: a**2 + b**2,
    "logistic": lambda a, b: a**2 + (np.pi * b) ** 2 / 3,
    "gumbel": lambda a, b: (a + np.euler_gamma * b) ** 2 + (np.pi * b) ** 2 / 6,
    "laplace": lambda a, b: a**2 + 2 * b**2,
    "uniform": lambda a, b: (a**2 + a * b + b**2) / 3,
    "exponential": lambda a, b: 2 * b**2,
    "lognormal": lambda a, b: np.exp(2 * a + b**2 / 8),
    "rayleigh": lambda a, b: 2 * b**2,
    "weibull": lambda a, b: special.gamma(1 + 2 / b),
    "pareto": lambda a, b: 2 / (5 * b - 1) / (5 * b - 2),
    "multivariate_normal": lambda a, b: (a**2 + b**2 + np.trace(covariance([a, b]))) / 2,
    "gamma": lambda a, b: a * (a + 1) * b**2,
    "chisquare": lambda a, b: b * (b + 2),
    "beta": lambda a, b: a * (a + 1) / (a + b) / (a + b + 1),
    "dirichlet": lambda a, b: a * (a + 1) / (a + b + 1) / (a + b + 2),
    "sparse dirichlet": lambda a, b: b * (b + 20) / (a + b + 1) / (a + b + 21),
}


def replayable(f, x, args, backend):
    tape = ad.JacobianTape(f, x, args=args)
    return tape if backend is None else ad.compile(tape, backend)


def assert_like_fresh_calls(f, backend, points=(X, OTHER, X), kind=KINDS[0], recordings=1):
    tape = replayable(f, X, (kind(9),), backend)
    ours, fresh, plain = kind(1), kind(1), kind(1)
    for x in points:
        y = np.array(f(x, plain))
        result = ad.jacobian_(ad.JacobianResult(y, x), tape, x, args=(ours,))
        assert_close(result.value, y)
        assert_close(result.jacobian, ad.jacobian(f, x, args=(fresh,)))
    assert ours.random() == fresh.random() == plain.random()
    assert recordings is None or tape.recordings == recordings


@pytest.mark.parametrize("name", SAMPLERS)
def test_gradient_of_an_expectation(name):
    def moment(x, rng):
        return np.mean(SAMPLERS[name](x, rng, 1500) ** 2)

    rng = np.random.default_rng(0)
    estimates = np.array([ad.gradient(moment, X, args=(rng,)) for _ in range(12)])
    exact = ad.gradient(lambda x: SECOND_MOMENTS[name](*x), X)
    error = estimates.std(0) / np.sqrt(len(estimates))
    assert np.all(abs(estimates.mean(0) - exact) <= 4 * error)
    assert error.max() < 0.08 * abs(exact).max()


def test_second_derivative_of_a_gamma_moment():
    rng = np.random.default_rng(0)
    hessian = ad.hessian(lambda x: np.mean(rng.gamma(x[0], x[1], 5000) ** 2), X)
    assert_close(hessian, ad.hessian(lambda x: SECOND_MOMENTS["gamma"](*x), X), 0.04)


@pytest.mark.parametrize("name", PATHWISE)
def test_seeded_function_is_an_ordinary_one(name):
    check(lambda x: PATHWISE[name](x, np.random.default_rng(3), 4), X, backends=())


@pytest.mark.parametrize("size", [None, 0, 3, (2, 3)])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", SAMPLERS)
def test_samples_are_numpys(name, kind, size):
    assert_like_fresh_calls(lambda x, rng: SAMPLERS[name](x, rng, size), None, (OTHER,), kind)


def test_location_scale_samples_are_exact():
    for name in ["normal", "logistic", "gumbel", "laplace", "uniform", "exponential"]:
        y, _ = ad.jvp(PATHWISE[name], X, X, args=(np.random.default_rng(0), 50))
        expected = PATHWISE[name](X, np.random.default_rng(0), 50)
        np.testing.assert_allclose(y, expected, 0, 1e-14)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_sampler_compiled(backend):
    slow = ("sparse dirichlet", "chisquare", "dirichlet") if backend == "jax" else ()
    draws = [draw for name, draw in SAMPLERS.items() if name not in slow]

    def f(x, rng):
        return np.concatenate([rng.gumbel(x[0], 1, 0), *[np.ravel(d(x, rng, 2)) for d in draws]])

    assert_like_fresh_calls(f, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_eager_on_each_backend(backend):
    eager = ad.gradient(IMPLICIT["gamma"], X, args=(KINDS[0](0), None), backend=backend)
    assert_close(eager, ad.gradient(IMPLICIT["gamma"], X, args=(KINDS[0](0), None)))


@pytest.mark.parametrize("name", dispatchad.random.__all__)
def test_explicit_form(name):
    parameters = {"dirichlet": (X,), "multivariate_normal": (X, covariance(X))}.get(name)
    takes_one = name in ("exponential", "rayleigh", "weibull", "pareto")
    first, *rest = parameters or X[: 2 - takes_one]
    explicit = getattr(dispatchad.random, name)
    unreadable = eval("lambda x, rng: explicit(rng, x, *rest, size=3)", dict(locals()))
    expected = ad.jvp(lambda x: getattr(KINDS[0](0), name)(x, *rest, 3), first, first)
    assert_close(ad.jvp(unreadable, first, first, args=(KINDS[0](0),)), expected)
    assert_close(explicit(KINDS[0](0), first, *rest, 3), expected[0])


def test_parameters_broadcast():
    def f(loc, scale):
        return np.sum(np.random.default_rng(0).logistic(loc, scale, (4, 2, 3)))

    in_loc, in_scale = ad.gradient(f, (np.zeros((2, 1)), np.ones(3)))
    assert_close(in_loc, np.full((2, 1), 12.0))
    assert_close(in_scale, np.random.default_rng(0).logistic(size=(8, 3)).sum(0))
    with pytest.raises(ValueError, match="not compatible"):
        ad.jacobian(lambda x: np.random.normal(x, 1, 1), X)


@pytest.mark.parametrize("backend", REPLAYS)
def test_negative_scale_raises_and_consumes_nothing(backend):
    rng = np.random.default_rng(0)
    tape = replayable(lambda x: rng.gumbel(x[0], x[1], 2), X, (), backend)
    before = copy.deepcopy(rng)
    with pytest.raises(ValueError, match="scale < 0"):
        ad.jacobian(tape, -X)
    assert_close(ad.jacobian(tape, X)[:, 1], before.gumbel(size=2))


def with_branches(x, rng):
    first = rng.normal(x[0], 1)
    return first * (rng.gamma(x[1], size=2) if x[0] > 1 else rng.random(2))


def with_unused_and_equal_draws(x, rng):
    rng.normal(size=3)
    return x * (rng.random(2) - rng.random(2)) + rng.standard_normal(2, np.float32)


def with_minibatch(x, rng):
    data = np.arange(20.0).reshape(10, 2)
    rows = data[rng.integers(0, 10, 4)] + data[rng.choice(10, 4, replace=False)]
    return rng.permutation(rows @ x) * rng.choice(x) + rng.choice([1.0, 2.0], p=[0.2, 0.8])


def with_chained_parameters(x, rng):
    shapes = np.zeros(2)
    shapes[0] = rng.gamma(x[0])
    shapes[1] = rng.gamma(shapes[0] + 1)
    return rng.beta(shapes + 1, x) + rng.poisson(rng.random() + 1)


def with_inner_gradient(x, rng):
    return ad.gradient(lambda y: np.sum(rng.normal(y, y[0]) ** 3), x) * rng.random()


def with_scalar_walk(x, rng):
    for _ in range(60):
        x = x + 0.1 * rng.normal(0, x[0] ** 2) * rng.integers(2)
    return x


@pytest.mark.parametrize("backend", REPLAYS)
@pytest.mark.parametrize(
    "f", [with_unused_and_equal_draws, with_minibatch, with_chained_parameters, with_inner_gradient]
)
def test_replay_is_a_fresh_call(f, backend):
    assert_like_fresh_calls(f, backend)


@pytest.mark.parametrize("backend", [None, "native"])
def test_many_draws(backend):
    assert_like_fresh_calls(with_scalar_walk, backend)


@pytest.mark.parametrize("backend", REPLAYS)
def test_failed_guard_consumes_nothing(backend):
    assert_like_fresh_calls(with_branches, backend, (OTHER, X, OTHER, OTHER, X), recordings=2)


def test_branch_on_a_draw():
    def f(x, rng):
        return x * rng.random() if rng.random() < 0.5 else x**2

    assert_like_fresh_calls(f, "native", [X] * 12, recordings=2)


def test_check_consumes_nothing():
    def f(x, rng):
        return np.sum(rng.gamma(x) * np.random.normal(x))

    checked = ad.compile(ad.GradientTape(f, X, args=(KINDS[0](0),)), check=True)
    runs = []
    for subject in (checked, f):
        rng = np.random.default_rng(1)
        np.random.seed(2)
        runs.append([ad.gradient(subject, X, args=(rng,)) for _ in range(3)])
    assert_close(*runs)
    assert checked.recordings == 1


def test_legacy_functions_and_prepare():
    def f(x, scale):
        return np.sum(np.random.normal(x, scale) ** 2) * np.random.randn() + np.random.randint(9)

    model, runs = ad.prepare(f), []
    for subject in (model, f):
        np.random.seed(0)
        runs.append([subject(X, scale) for scale in (1.0, np.float64(2), 3.0, 4.0)])
    assert_close(*runs)
    assert model.recordings == 1


def test_unseeded_generator_made_by_the_function():
    tape = ad.GradientTape(lambda x: np.random.default_rng().normal(0, x[0]), X)
    assert len({ad.gradient(tape, X)[0] for _ in range(3)}) == 3
    assert tape.recordings == 1


def test_seeded_gamma_follows_its_shape():
    def f(x, _):
        rng = np.random.default_rng(5)
        return rng.random() + rng.gamma(x, size=(9, 2)) * rng.normal()

    assert_like_fresh_calls(f, "native", (X, OTHER, X / 3))


def with_copy(x, rng):
    return x * copy.deepcopy(rng).normal() + rng.random()


def with_shuffle(x, rng):
    order = np.arange(2.0)
    before = rng.normal(x)
    rng.shuffle(order)
    return before * order * rng.random()


def with_unseen_draw(x, rng):
    return rng.normal(x) * UNSEEN(rng)


def with_inner_gamma(x, rng):
    return ad.gradient(lambda y: np.sum(rng.gamma(y) ** 2), x)


@pytest.mark.parametrize("f", [with_copy, with_shuffle, with_unseen_draw, with_inner_gamma])
def test_what_cannot_be_replayed_is_run_again(f):
    assert_like_fresh_calls(f, "numpy", recordings=4)


def test_reseeded_argument():
    def f(x, rng):
        rng.seed(9)
        return rng.normal(0, x)

    assert_like_fresh_calls(f, None, kind=np.random.RandomState, recordings=None)


def test_captured_generator_that_the_function_rewinds():
    rng = np.random.default_rng(0)
    saved = rng.bit_generator.state

    def f(x):
        rng.bit_generator.state = saved
        return rng.normal(0, x[0])

    tape = ad.GradientTape(f, X)
    assert ad.gradient(tape, X)[0] == ad.gradient(tape, X)[0] == f([1.0])


def test_draw_within_a_solver_is_not_frozen():
    rng = np.random.default_rng(0)

    def f(x):
        return integrate.fixed_quad(lambda t: x[0] * t * rng.random(), 0, 1)[0]

    tape = ad.GradientTape(f, X)
    assert len({ad.gradient(tape, X)[0] for _ in range(3)}) == 3


def test_generator_both_captured_and_given():
    captured = np.random.default_rng(0)

    def f(x, rng):
        return x * np.array([captured.random(), rng.random()])

    tape = ad.JacobianTape(f, X, args=(captured,))
    expected = [copy.deepcopy(captured).random(), KINDS[0](1).random()]
    assert_close(np.diag(ad.jacobian(tape, X, args=(KINDS[0](1),))), expected)


class Model:
    def __init__(self):
        self.rng = np.random.default_rng(0)


def from_model(x, model):
    return model.rng.normal(0, x[0])


def test_generator_within_an_object():
    model, twin = Model(), Model()
    tape = ad.GradientTape(from_model, X, args=(model,))
    drawn = [ad.gradient(tape, X, args=(one,))[0] for one in (model, model, twin)]
    assert_close(drawn, np.random.default_rng(0).normal(size=3)[[1, 2, 0]])
    assert tape.recordings == 2
    assert ad.gradient(pickle.loads(pickle.dumps(tape)), X)[0] == model.rng.normal()


@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_covariance_with_repeated_eigenvalues(method):
    def f(x, rng):
        cov = np.array([[x[0], x[1]], [x[1], x[0]]])
        z = rng.multivariate_normal([0, 0], cov, 20000, method=method)
        return np.mean(z[:, 0] * z[:, 1] + 2 * z[:, 1] ** 2)

    y, gradient = ad.value_and_gradient(f, [2.0, 0.0], args=(KINDS[0](0),))
    assert_close(y, f([2.0, 0.0], KINDS[0](0)))
    assert_close(gradient, [2, 1], 0.03)


def test_weibull_of_shape_zero():
    assert_like_fresh_calls(lambda x, rng: rng.weibull(x * [0, 1], (3, 2)), None)


def test_variational_example():
    example = runpy.run_path(str(Path(__file__).parents[1] / "docs/examples/variational.py"))
    mean, spread, recordings = example["fit"]()
    exact_mean, exact_spread = example["exact"]()
    assert np.all(abs(mean - exact_mean) < 0.3 * exact_spread)
    np.testing.assert_allclose(spread, exact_spread, 0.1)
    assert recordings == 1
