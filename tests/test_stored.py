"""What a release has pickled opens in every later one. Never rewrite a file in `stored/`."""

import operator
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stored_examples
from checks import assert_close
from stored_examples import PAIR, X

import dispatchad as ad

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=["format 1", "today"])
def opened(request):
    """Opens a sample as it was stored, or as today's code would store it."""

    def open_sample(name, make):
        if request.param == "today":
            return pickle.loads(pickle.dumps(make()))
        return pickle.loads((STORED / f"{name}-1.pickle").read_bytes())

    return open_sample


def test_tapes(opened):
    found = opened("format", stored_examples.tapes)
    assert found["result"] == ad.DiffResult(1, [2, 0.5], [[0, 1], [1, 0]])
    assert ad.derivative(found["derivative_tape"], 0.0) == 1
    assert len(found["gradient_tape"]) > 0
    assert_close(ad.gradient(found["gradient_tape"], -X), 3 * X)
    assert_close(ad.jacobian(found["jacobian_tape"], -X).toarray(), np.eye(2))
    assert_close(ad.hessian(found["hessian_tape"], -X), [[0, 1], [1, 0]])
    assert_close(ad.gradient(found["compiled"], -X), 3 * X)
    assert found["compiled"].backend == "numpy"
    assert_close(found["prepared"].jacobian(X, -X).toarray(), np.diag(X))


def test_devices(opened):
    found = opened("devices", stored_examples.devices)
    assert found["compiled"].backend == ad.JaxBackend("cpu")
    assert_close(ad.gradient(found["compiled"], -X), -X[::-1])
    assert_close(found["prepared"].gradient(-X), -X[::-1])
    assert found["mesh"].mesh.axis_names == ("data",)


def test_structures(opened):
    found = opened("structures", stored_examples.structures)
    gradient = found["gradient"]
    assert_close([*gradient.layer.weights, gradient.layer.bias, gradient.scale], [5, 20, 15, 16.25])
    assert ad.move(PAIR, gradient).layer.bias == 19
    assert (2 * gradient.layer).bias == 30
    assert found["result"] == ad.DiffResult(81.25, gradient)
    other = PAIR._replace(scale=1.0)
    assert ad.gradient_(found["result"], found["tape"], other).gradient.layer.bias == 3
    assert_close(ad.hessian(found["compiled"], other)[-1], [1, 4, 3, 0])
    assert found["method"](other).layer.bias == 3


def test_bounds(opened):
    found = opened("features", stored_examples.features)
    for bounds in (found["bounds"], found["intervals"]):
        assert_close([bounds.lower, bounds.upper], [-2 * X, -X])
    assert_close(found["bounds"].linear_lower[0], -np.eye(2))
    assert found["intervals"].linear_lower is None


def test_wrapped_functions(opened):
    found = opened("features", stored_examples.features)
    assert_close(ad.derivative(lambda t: t * found["skip"](t), 1.0), np.sin(1))
    assert_close(ad.derivative(found["finite_difference"], 1.0), np.cos(1), 1e-8)
    assert_close(ad.jacobian(found["skip_tape"], -X), np.zeros((2, 2)))
    assert_close(ad.jacobian(found["stop_gradient_tape"], -X), np.zeros((2, 2)))
    assert_close(ad.jacobian(found["primitive_tape"], -X), np.diag(3 * X**2))
    assert_close(found["decorator"](np.dot).gradient(X, -X), X)
    assert_close(found["partial"](X), X[::-1])


def test_linear_maps(opened):
    found = opened("features", stored_examples.features)
    for product in (found["linear_map"], found["transposed_map"], found["native_map"]):
        assert_close(product(X), 2 * X**2)
    assert_close(found["identity_transposed"](-X), -X)


def test_frozen(opened):
    found = opened("frozen", stored_examples.frozen)
    assert_close([ad.gradient(found[name], X) for name in ("tape", "compiled")], [X[::-1]] * 2)
    assert_close(found["prepared"].gradient(X), X[::-1])
    assert all(b"frozen" in pickle.dumps(one) for one in found.values())


def test_mapped_functions(opened):
    found, rows = opened("mapped", stored_examples.mapped), np.array([X, 3 * X])
    assert_close([found[name](rows, X) for name in ("mapped", "prepared")], [X @ rows] * 2)
    assert_close(found["around"](rows), rows.T[::-1])


def test_errors(opened):
    found = opened("errors", stored_examples.errors)
    assert isinstance(found.pop("NotANumberError"), FloatingPointError)
    assert len(found) >= 8
    for name, error in found.items():
        assert type(error) is getattr(ad, name)
        assert str(error) == "why (at model.py:7)"


def test_public_names(opened):
    found = opened("names", stored_examples.names)
    assert len(found) > 60
    for name, value in found.items():
        assert value is operator.attrgetter(name)(ad)


def test_a_pickle_may_be_what_imports_the_package():
    script = "import pickle; assert pickle.loads(b'cdispatchad.tapes.prepared\\nprepare\\n.')"
    environment = os.environ | {"PYTHONPATH": str(STORED.parents[1])}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_newer_format_is_refused():
    with pytest.raises(ad.InputError, match="Upgrade"):
        ad.GradientResult(X).__setstate__({"format": 99})
