"""A derivative that holds only on the path taken is warned of, and no other is."""

import contextlib
import linecache
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from cases import fragile as cases
from more_workloads import MORE_WORKLOADS
from workloads import WORKLOADS

import dispatchad as ad
from dispatchad.ir import forgetting
from dispatchad.runtime.fragility.neighbourhood import Neighbourhood

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BY_ORDER = {1: (ad.gradient, ad.GradientTape), 2: (ad.hessian, ad.HessianTape)}


def name_of(case):
    return getattr(case, "__name__", "")


@contextlib.contextmanager
def warns(count=1):
    with pytest.warns(ad.FragileDerivativeWarning) as seen:
        yield
    found = [one for one in seen if one.category is ad.FragileDerivativeWarning]
    assert len(found) == count
    assert all("# here" in linecache.getline(one.filename, one.lineno) for one in found)


@pytest.mark.parametrize(("f", "x", "args", "order"), cases.FRAGILE, ids=name_of)
def test_it_names_the_line(f, x, args, order):
    operator, record = BY_ORDER[order]
    with warns():
        operator(f, x, args=args)
    with warns():
        record(f, x, args=args)


@pytest.mark.parametrize(("f", "x", "args", "order"), cases.SOUND, ids=name_of)
def test_it_does_not_cry_wolf(f, x, args, order):
    operator, record = BY_ORDER[order]
    np.testing.assert_allclose(
        operator(f, x, args=args), operator(record(f, x, args=args), x), 1e-5, 1e-12
    )


X = np.array([0.0, 1.0])
ROUTES = {
    "derivative": lambda f: ad.derivative(lambda t: f(t + X), 0.0),
    "value_and_gradient": lambda f: ad.value_and_gradient(f, X),
    "gradient_": lambda f: ad.gradient_(np.zeros(2), f, X),
    "jacobian": lambda f: ad.jacobian(f, X),
    "sparse": lambda f: ad.jacobian(f, X, sparse=True),
    "hessian": lambda f: ad.hessian(f, X),
    "jvp": lambda f: ad.jvp(f, X, X + 1),
    "vjp": lambda f: ad.vjp(f, X, 1.0),
    "hvp": lambda f: ad.hvp(f, X, X + 1),
    "linearize": lambda f: ad.linearize(f, X),
    "structure": lambda f: ad.gradient(lambda s: f(s["x"]), {"x": X}),
    "tuple": lambda f: ad.gradient(lambda a, x: a * f(x), (2.0, X)),
    "nested": lambda f: ad.jacobian(lambda x: ad.gradient(f, x), X),
    "native": lambda f: ad.gradient(f, X, backend="native"),
    "prepared": lambda f: ad.prepare(f, backend="numpy").gradient(X),
    "recorded again": lambda f: ad.gradient(ad.GradientTape(f, np.ones(3)), X),
}
KINDS = [cases.zero_shortcut, cases.exprel, cases.cube_of_root]


@pytest.mark.parametrize("f", KINDS)
@pytest.mark.parametrize("route", ROUTES)
def test_every_operator_warns(route, f):
    with warns():
        ROUTES[route](f)


@pytest.mark.parametrize("f", [cases.zero_shortcut, cases.growth, cases.exp_of_log])
def test_scalars_read_from_a_device_array(f):
    with warns():
        ad.gradient(f, jnp.asarray(X))


@pytest.mark.parametrize(
    "second", [lambda f: ad.hvp(f, X, X + 1), ROUTES["nested"]], ids=["hvp", "nested"]
)
def test_a_second_derivative_by_other_means(second):
    with warns():
        second(cases.sinc)


@pytest.mark.parametrize("f", KINDS)
def test_check_tests_each_call(f):
    tape = ad.compile(ad.GradientTape(f, X + 1), "numpy", check=True)
    ad.gradient(tape, X + 2)
    with warns(3):
        for _ in range(3):
            ad.gradient(tape, X)


def test_a_prepared_function_warns_when_the_derivative_is_asked_for():
    model = ad.prepare(cases.sinc, backend="numpy")
    model(X), model.gradient(X), model.hvp(X + 1, X)
    with warns():
        model.hessian(X), model.hessian(X)
    assert model.recordings == 1


@pytest.mark.parametrize(
    ("f", "way_out"), [*zip(KINDS, ["remove it", "a series", "custom rule"], strict=True)]
)
def test_it_names_the_way_out(f, way_out):
    with pytest.raises(RuntimeWarning, match=way_out):  # the tests' filter makes it an error
        ad.gradient(f, X)


def test_by_default_a_line_is_reported_once():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        for _ in range(3):
            ad.gradient(cases.zero_shortcut, X)
    assert len(seen) == 1


@pytest.mark.parametrize("route", [ad.gradient, ad.GradientTape])
def test_nothing_of_the_users_runs_again(route):
    calls, rng = [], np.random.default_rng(0)
    measure = ad.skip(lambda x: calls.append("skipped") or 2.0)

    def f(x):
        calls.append("f")
        return np.sum(np.cbrt(x * measure(x) * rng.uniform(1, 2)) ** 3)  # here

    with warns():
        route(f, X)
    assert calls == ["f", "skipped"]
    assert rng.random() == np.random.default_rng(0).random(2)[1]


def test_a_recording_that_forgets(monkeypatch):
    monkeypatch.setattr(forgetting, "MOST_HELD", 10_000)

    def f(x, shortcut):
        u = x * np.ones((40, 1))
        for _ in range(150):
            u[1:] += 0.01 * np.where(u[:-1] > 0, u[:-1], 0.5 * u[:-1] + 0 * u[1:])
        if shortcut and not u[:, 0].any():  # here
            return np.sum(u[:, 1])
        return np.sum(u)

    expected = ad.gradient(f, np.array([-1e-3, 1]), args=(False,))
    np.testing.assert_allclose(ad.gradient(f, X, args=(False,)), expected)
    with warns():
        ad.gradient(f, X, args=(True,))


def test_a_tie_gives_pythons_own_truth_values():
    seen = []
    ad.gradient(lambda x: seen.extend([x[0] >= 0, np.all(x >= 0)]) or np.sum(x), X)
    assert [type(one) for one in seen] == [np.bool_] * 2


@pytest.fixture
def steps(monkeypatch):
    """Those at which the tape is run again."""
    taken, at = [], Neighbourhood.at
    monkeypatch.setattr(Neighbourhood, "at", lambda *given: taken.append(given[1]) or at(*given))
    return taken


@pytest.mark.parametrize("workload", [*WORKLOADS, *MORE_WORKLOADS], ids=lambda one: one.name)
def test_the_benchmarks_are_not_even_examined(workload, steps):
    ad.JacobianTape(workload.make(np), workload.x)
    assert steps == []


def test_a_converged_loop_costs_one_more_run_of_its_tape(steps):
    ad.gradient(cases.newton, cases.P, args=("1", "1e-12"))
    assert len(steps) == 1
