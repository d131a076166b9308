"""lmfit's `Parameters` as the input."""

import copy

import numpy as np
import pytest
from checks import assert_close, finite_differences

import dispatchad as ad

lmfit = pytest.importorskip("lmfit")

T = np.linspace(0, 2, 20)


def start():
    return lmfit.create_params(
        size={"value": 1.0, "min": 0},
        late={"expr": "half + sqrt(size)"},
        floor={"value": 0.1, "vary": False},
        half={"expr": "log(2) / rate"},
        rate=1,
    )


def residual(p, scale=1.0):
    values = p.valuesdict()
    model = p["size"] * np.exp(-p["rate"].value * T) + values["floor"] * p["late"]
    return scale * (model - 2 * np.exp(-1.3 * T))


def differences(parameters):
    def at(x):
        moved = parameters.copy()
        moved["size"].value, moved["rate"].value = x
        moved.update_constraints()
        return residual(moved)

    return finite_differences(at, [parameters["size"].value, parameters["rate"].value])


def test_the_varying_are_differentiated_in_their_order():
    parameters, model = start(), ad.prepare(residual)
    assert_close(ad.jacobian(residual, parameters), differences(parameters), 1e-8)
    for name, value in [("rate", 2.0), ("size", 0.3), ("floor", 0.5)]:
        parameters[name].value = value
        assert_close(model.jacobian(parameters), differences(parameters), 1e-8)
    assert model.recordings == 1
    parameters["half"].expr = "2 * rate"
    assert_close(model.jacobian(parameters), differences(parameters), 1e-8)


def test_a_gradient_has_the_names():
    parameters = start()
    gradient = ad.gradient(lambda p: residual(p).sum(), parameters)
    assert list(gradient) == ["size", "rate"] == list(ad.zero_tangent(parameters))
    assert_close(list(gradient.values()), differences(parameters).sum(axis=0), 1e-8)
    assert ad.move(parameters, gradient)["rate"].value == 1 + gradient["rate"]


@pytest.mark.parametrize("method", ["leastsq", "least_squares"])
def test_a_fit(method):
    model = ad.prepare(residual)
    option = {"Dfun" if method == "leastsq" else "jac": model.jacobian}
    found = lmfit.minimize(residual, start(), method, args=(2.0,), **option).params
    expected = lmfit.minimize(residual, start(), method, args=(2.0,)).params
    assert_close([found[k].value for k in found], [expected[k].value for k in found], 1e-5)
    assert model.recordings == 1


def test_a_built_in_model():
    peak = lmfit.models.GaussianModel()
    parameters = peak.make_params(amplitude=2, center=1, sigma=0.5)
    found = ad.jacobian(lambda p: peak.eval(p, x=T) * p["fwhm"], parameters)
    expected = finite_differences(lambda v: peak.func(T, *v) * 2.35482 * v[2], [2, 1, 0.5])
    assert_close(found, expected, 1e-6)


def test_a_deep_copy():
    found = ad.gradient(lambda p: copy.deepcopy(p)["half"].value, start())
    assert_close(found["rate"], -np.log(2))


def test_a_scalar_minimiser():
    model = ad.prepare(lambda p: (p["a"] - 2) ** 2)
    fit = lmfit.minimize(
        model, lmfit.create_params(a=1.5), "lbfgsb", Dfun=lambda p: ad.flatten(model.gradient(p))[0]
    )
    assert_close(fit.params["a"].value, 2.0, 1e-6)
