"""`prepare`, with the real clients."""

import gc
import inspect
import multiprocessing
import pickle
import weakref

import numpy as np
import pytest
from checks import assert_close
from iminuit import Minuit
from scipy import integrate, optimize

import dispatchad as ad

T = np.linspace(0, 2, 15)
Y = 2.5 * np.exp(-1.3 * T)


@ad.prepare
def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def decay(t, a, k=1.3):
    return a * np.exp(-k * t)


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("BFGS", None),
        ("L-BFGS-B", None),
        ("SLSQP", None),
        ("Newton-CG", "hessp"),
        ("trust-exact", "hess"),
    ],
)
def test_minimize(method, second):
    options = (
        {second: rosenbrock.hvp if second == "hessp" else rosenbrock.hessian} if second else {}
    )
    found = optimize.minimize(
        rosenbrock, [0.5, 0.6, 0.7], (50.0,), method, rosenbrock.gradient, tol=1e-12, **options
    )
    assert_close(found.x, np.ones(3), 1e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_nonlinear_constraint(sparse):
    circle = ad.prepare(lambda x: [x @ x], sparse=sparse)
    line = ad.prepare(lambda x: x[0] + x[1])
    constraint = optimize.NonlinearConstraint(
        circle, 2, 2, circle.jacobian, circle.weighted_hessian
    )
    found = optimize.minimize(
        line.value_and_gradient,
        [-0.5, -1.5],
        method="trust-constr",
        jac=True,
        hess=line.hessian,
        constraints=constraint,
    )
    assert_close(found.x, [-1, -1], 1e-6)


def test_least_squares_and_root():
    residuals = ad.prepare(lambda p, t, *, y: decay(t, *p) - y)
    found = optimize.least_squares(
        residuals, [1, 1], residuals.jacobian, args=(T,), kwargs={"y": Y}
    )
    assert_close(found.x, [2.5, 1.3], 1e-7)
    assert residuals.recordings == 1
    system = ad.prepare(lambda x: [x[0] ** 2 - 2, x[0] * x[1] - 1])
    assert_close(optimize.root(system, [1, 1], jac=system.jacobian).x, [2**0.5, 0.5**0.5])


@pytest.mark.parametrize(
    ("f", "expected"), [(decay, [2.5, 1.3]), (lambda t, a: decay(t, a), [2.5])]
)
def test_curve_fit(f, expected):
    model = ad.prepare(f, wrt=slice(1, None))
    assert inspect.signature(model) == inspect.signature(f)
    assert_close(optimize.curve_fit(model, T, Y, jac=model.jacobian)[0], expected, 1e-7)


def test_newton():
    f = ad.prepare(lambda x, a: x**3 - a)
    assert_close(optimize.newton(f, 1.0, f.derivative, (8.0,)), 2)


@pytest.mark.parametrize("method", ["BDF", "Radau"])
def test_solve_ivp_records_once(method):
    rates = ad.prepare(lambda t, y: [-(y[0] ** 2) * (1 + t), -50 * (y[1] - y[0])], wrt=1)
    solved = integrate.solve_ivp(
        rates, (0, 2), [1, 0], method, jac=rates.jacobian, rtol=1e-8, atol=1e-10
    )
    assert_close(solved.y[0, -1], 1 / 5, 1e-6)
    assert rates.recordings == 1


def test_iminuit():
    cost = ad.prepare(lambda a, k: np.sum((decay(T, a, k) - Y) ** 2), wrt=("a", "k"))
    fit = Minuit(cost, a=1, k=1, grad=cost.gradient)
    assert_close(list(fit.migrad().values), [2.5, 1.3], 1e-2)
    assert fit.ngrad > 0
    assert cost.hessian(2.5, k=1.3).shape == (2, 2)
    assert_close(cost.hvp([2.5, 1.3], [1, 0]), cost.hessian(2.5, 1.3)[0])


def test_process_pool():
    points = [np.full(3, x) for x in (0.1, 0.2)]
    model = ad.prepare(decay, wrt="a")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_close(pool.starmap(model.derivative, [(T, 1.0)]), [np.exp(-1.3 * T)])
        assert_close(
            pool.map(ad.prepare(optimize.rosen).gradient, points),
            list(map(optimize.rosen_der, points)),
        )


def test_keywords_defaults_and_fresh_arrays():
    by_rate = ad.prepare(decay, wrt="k")
    first = by_rate.derivative(T, 2.5)
    assert_close(by_rate.derivative(k=0.0, a=1.0, t=T), -T)
    assert_close(by_rate.derivative(T, 1.0), -T * Y / 2.5)
    assert_close(first, -T * Y)
    assert_close(ad.derivative(lambda a: by_rate(1.0, a, 0.0) ** 2, 3.0), 6)
    with pytest.raises(ad.InputError, match="wrt"):
        ad.prepare(decay, wrt="rate").gradient(T, 1.0)
    with pytest.raises(TypeError, match="missing"):
        by_rate(T)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @ad.prepare
    def energy(self, x):
        return self.stiffness * x @ x


def test_methods():
    soft, stiff = Spring(1.0), Spring(5.0)
    assert [spring.energy.gradient([1.0])[0] for spring in (soft, stiff, soft)] == [2, 10, 2]
    assert soft.energy.recordings == 1
    soft.stiffness = 2.0
    assert soft.energy.gradient([1.0])[0] == 4
    assert pickle.loads(pickle.dumps(stiff.energy))([1.0]) == 5
    assert pickle.loads(pickle.dumps(rosenbrock)) is rosenbrock
    reference = weakref.ref(soft)
    del soft
    gc.collect()
    assert reference() is None


def test_a_tape_cannot_be_prepared():
    with pytest.raises(ad.InputError, match="a tape already"):
        ad.prepare(ad.GradientTape(np.sum, np.ones(2)))
