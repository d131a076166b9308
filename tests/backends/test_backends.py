import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pytest
from checks import BACKENDS, assert_close, finite_differences, gradient_graph
from workloads import WORKLOADS

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0])


def test_import_is_light():
    heavy = set("jax llvmlite scipy pandas numba lmfit xarray pint astropy".split())  # noqa: SIM905
    code = f"import sys, dispatchad; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_workloads(workload):
    f, operator = workload.make(np), getattr(ad, workload.operator)
    point = workload.x if isinstance(workload.x, tuple) else (workload.x,)
    tape = getattr(ad, f"{workload.operator.capitalize()}Tape")(f, tuple(1.01 * x for x in point))
    expected = np.concatenate(operator(f, point), None)
    for backend in BACKENDS:
        assert_close(np.concatenate(operator(ad.compile(tape, backend), point), None), expected)
    direction = tuple(np.random.default_rng(0).normal(size=x.shape) * x for x in point)
    along = finite_differences(
        lambda t: f(*(x + t * v for x, v in zip(point, direction, strict=True))), 0.0, 1e-5
    )
    assert_close(np.ravel(ad.jvp(f, point, direction)[1]), along[:, 0], 1e-6)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_replay_allocates_no_array(backend):
    x = np.linspace(-1, 1, 100_000)

    def f(x):
        return np.sum(np.where(x > 0, np.sqrt(x), np.exp(x) * x**2))

    with np.errstate(invalid="ignore"):
        compiled, result = ad.compile(ad.GradientTape(f, x), backend), ad.GradientResult(x)
    ad.gradient_(result, compiled, x)
    tracemalloc.start()
    ad.gradient_(result, compiled, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size / 4


def test_dead_repeated_and_constant_work_is_removed():
    def f(x):
        np.tan(x)
        return np.sum(np.exp(x) + np.exp(x))

    version = ad.GradientTape(f, X)._latest()
    program = gradient_graph(version)
    assert sorted(entry.primitive.name for entry in program.instructions) == [
        "add",
        "exp",
        "multiply",
        "sum",
    ]


def test_which_back_end_is_chosen():
    tape = ad.GradientTape(np.sum, X)
    assert set(ad.available_backends()) == set(BACKENDS)
    assert ad.compile(tape).backend == "native"
    with ad.use_backend("jax"), ad.use_backend("numpy"):
        assert (ad.compile(tape).backend, ad.compile(tape, "native").backend) == ("numpy", "native")


@pytest.mark.parametrize("backend", [None, *BACKENDS])
def test_results_have_the_type_of_the_input(backend):
    def f(x):
        return np.sum(np.sin(x))

    on_device = jax.numpy.asarray(X, "float32")
    for g in (f, ad.compile(ad.GradientTape(f, on_device))):
        gradient = ad.gradient(g, on_device, backend=backend)
        assert isinstance(gradient, jax.Array)
        assert_close(gradient, np.cos(X), 1e-6)
        assert_close(ad.gradient_(on_device, g, on_device, backend=backend), np.cos(X), 1e-6)
        assert_close(ad.gradient(g, X, backend=backend), np.cos(X), 1e-14)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("length", [3, 40])
def test_a_write_does_not_read_what_it_has_written(backend, length):
    def f(x):
        x[-1, 1:3] = np.sin(np.ravel(x)[:2])
        return np.sum(np.sin(np.broadcast_to(x, (2, 1, length)) ** 2 + 0.3))

    x = np.linspace(0.3, 1.2, length)[None]
    value, gradient = ad.value_and_gradient(ad.compile(ad.GradientTape(f, 2 * x), backend), x)
    assert_close(value, f(x.copy()))
    assert_close(gradient, finite_differences(f, x), 1e-7)


def test_add_at_broadcasts_its_values():
    def f(x):
        y = np.zeros(6)
        np.add.at(y, np.arange(6).reshape(2, 3), x)
        return y

    assert_close(ad.jacobian(f, X), np.tile(np.eye(3), (2, 1)))


def test_repeated_calls_on_jax_follow_their_numpy_inputs():
    def f(x, data):
        return np.sum(np.sin(x) * data) if x[0] > 0 else np.sum(x**2)

    fast, result = ad.compile(ad.GradientTape(f, X, args=(X,)), "jax"), ad.GradientResult(X)
    inputs = [X, X + 1, np.repeat(X, 2)[::2], -X, -X, X, X[:2], X, X.astype("f"), X, X.astype(">d")]
    for x in inputs:
        data = np.arange(len(x)) + 1e-9
        for _ in range(3):
            value, gradient = ad.value_and_gradient(fast, x, args=(data,))
            tolerance = 1e-6 if x.dtype == "f" else 1e-13
            assert (type(gradient), gradient.dtype.itemsize) == (np.ndarray, x.dtype.itemsize)
            assert_close(gradient, np.cos(x) * data if x[0] > 0 else 2 * x, tolerance)
            assert_close(value, f(x, data), tolerance)
    for x in (X, X + 1, X + 2):
        assert_close(ad.gradient_(result, fast, x).gradient, np.cos(x) * X)
