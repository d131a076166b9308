"""What a release has pickled opens in every later one. Never rewrite a file in `stored/`."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad

X = np.array([0.5, 2.0])


def examples():
    """Of NumPy's functions, which a pickle finds by name in any environment."""
    gradient_tape = ad.GradientTape(np.dot, X, args=(3 * X,))
    return {
        "result": ad.hessian_(ad.HessianResult(X), np.prod, X),
        "derivative_tape": ad.DerivativeTape(np.sin, 1.0),
        "gradient_tape": gradient_tape,
        "jacobian_tape": ad.JacobianTape(np.copyto, np.zeros(2), X, sparse=True),
        "hessian_tape": ad.HessianTape(np.prod, X),
        "compiled": ad.compile(gradient_tape, "numpy", check=True),
        "prepared": ad.prepare(np.multiply, wrt=1, sparse=True),
    }


@pytest.mark.parametrize("name", ["format-1.pickle", None], ids=["format 1", "today"])
def test_pickles_open(name):
    data = (
        (Path(__file__).parent / "stored" / name).read_bytes() if name else pickle.dumps(examples())
    )
    opened = pickle.loads(data)
    assert opened["result"] == ad.DiffResult(1, [2, 0.5], [[0, 1], [1, 0]])
    assert ad.derivative(opened["derivative_tape"], 0.0) == 1
    assert len(opened["gradient_tape"]) > 0
    assert_close(ad.gradient(opened["gradient_tape"], -X), 3 * X)
    assert_close(ad.jacobian(opened["jacobian_tape"], -X).toarray(), np.eye(2))
    assert_close(ad.hessian(opened["hessian_tape"], -X), [[0, 1], [1, 0]])
    assert_close(ad.gradient(opened["compiled"], -X), 3 * X)
    assert opened["compiled"].backend == "numpy"
    assert_close(opened["prepared"].jacobian(X, -X).toarray(), np.diag(X))


def device_examples():
    backend = ad.JaxBackend("cpu")
    return {
        "compiled": ad.compile(ad.GradientTape(np.prod, X), backend),
        "prepared": ad.prepare(np.prod, backend=backend),
        "mesh": ad.JaxBackend(mesh=jax.sharding.Mesh(jax.devices("cpu")[:1], ("data",))),
    }


@pytest.mark.parametrize("name", ["devices-1.pickle", None], ids=["format 1", "today"])
def test_pickles_with_devices_open(name):
    stored = Path(__file__).parent / "stored"
    opened = pickle.loads((stored / name).read_bytes() if name else pickle.dumps(device_examples()))
    assert opened["compiled"].backend == ad.JaxBackend("cpu")
    assert_close(ad.gradient(opened["compiled"], -X), -X[::-1])
    assert_close(opened["prepared"].gradient(-X), -X[::-1])
    assert opened["mesh"].mesh.axis_names == ("data",)


def test_newer_format_is_refused():
    with pytest.raises(ad.InputError, match="Upgrade"):
        ad.GradientResult(X).__setstate__({"format": 99})
