"""Each form of control flow is recorded once, and is right at points where its paths differ."""

import numpy as np
import pytest
from cases.control_flow import FORMS
from checks import assert_close

import dispatchad as ad
from dispatchad.staging import policy

POINTS = np.random.default_rng(5).uniform(0.7, 1.3, (5, 3))
each_form = pytest.mark.parametrize("f", FORMS)


def differences(f, x, step=1e-6):
    return np.array([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))]).T


@pytest.mark.parametrize(
    "backend", ["native", "numpy", pytest.param("jax", marks=pytest.mark.slow)]
)
@each_form
def test_it_is_recorded_once(f, backend):
    prepared = ad.prepare(f, backend=backend)
    for x in POINTS:
        value, gradient = prepared.value_and_gradient(x)
        assert_close(value, f(x), 1e-10)
        assert_close(gradient, differences(f, x), 1e-6)
    assert prepared.recordings == 1, prepared.explain()
    assert "is recorded once" in prepared.explain()


@each_form
def test_both_sweeps_and_higher_orders(f):
    prepared, v = ad.prepare(f), np.array([0.3, -1.0, 0.6])
    tape = ad.GradientTape(f, POINTS[0])
    for x in POINTS[:3]:
        hessian = differences(prepared.gradient, x)
        assert_close(prepared.hessian(x), hessian, 1e-5)
        assert_close(ad.jvp(tape, x, v)[1], prepared.gradient(x) @ v, 1e-10)
    assert prepared.recordings == tape.recordings == 1


@each_form
def test_eager_calls_and_an_outer_derivative(f, monkeypatch):
    x = POINTS[1]
    step_by_step = ad.hessian(f, x)
    for name in ("WORTHWHILE_EAGERLY", "FEWEST_EAGERLY"):
        monkeypatch.setattr(policy, name, 0)
    assert_close(ad.gradient(f, x), differences(f, x), 1e-6)
    assert_close(ad.jacobian(lambda y: ad.gradient(f, y), x), step_by_step, 1e-8)
