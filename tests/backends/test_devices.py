"""`jax.Array`s in and out. Each test runs on the CPU, and on a GPU if there is one."""

import copy
import dataclasses
import pickle

import jax
import numpy as np
import pytest
from checks import assert_close, finite_differences

import dispatchad as ad
from dispatchad.api.compiled import CompiledTape
from dispatchad.backends.jax import running
from dispatchad.ir.devices import Resident

RNG = np.random.default_rng(0)
X, OTHER = np.array([0.5, -1.2, 2.0]), np.array([0.7, -0.4, 1.1])
DATA, LABELS = RNG.normal(size=(200, 3)), RNG.normal(size=200)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    try:
        return jax.devices(request.param)[-1]
    except RuntimeError:
        pytest.skip("JAX finds no GPU")


@pytest.fixture
def put(device):
    def put(x, dtype=None):
        with jax.enable_x64(True):
            return jax.device_put(np.asarray(x, dtype), device)

    return put


@pytest.fixture
def on_device(device):
    def on_device(found, expected, tolerance=1e-12):
        assert isinstance(found, jax.Array)
        assert (found.devices(), found.dtype) == ({device}, np.asarray(expected).dtype)
        assert_close(np.asarray(found), expected, tolerance)

    return on_device


@pytest.fixture
def no_fetching(monkeypatch):
    """On a CPU, JAX's transfer guard lets reads through, so watch our own."""
    monkeypatch.setattr(Resident, "fetch", lambda self: pytest.fail(f"fetched {self.shape}"))


def loss(x, data, labels):
    residuals = data.reshape(np.shape(data)[0], -1) @ x - np.squeeze(labels[:, None])
    return np.sum(np.where(residuals > 0, residuals, 0) ** 2) + np.zeros_like(labels).size


def loss_gradient(x, data=DATA, labels=LABELS):
    return 2 * data.T @ np.maximum(data @ x - labels, 0)


def sines(x):
    return np.sum(np.sin(x))


def branching(x):
    return np.sum(x**2) if x[0] > 0 else np.sum(x**3)


def test_recorded_and_replayed_on_the_device(put, on_device, no_fetching):
    args = (put(DATA), put(LABELS))
    on_device(ad.gradient(loss, put(X), args=args), loss_gradient(X))
    tape = ad.GradientTape(loss, put(X), args=args)
    for replayable in (tape, ad.compile(tape), ad.compile(tape, check=True)):
        for x in (X, OTHER, X):
            on_device(ad.gradient(replayable, put(x)), loss_gradient(x))
        found = ad.gradient(replayable, put(X), args=(put(-DATA), args[1]))
        on_device(found, loss_gradient(X, -DATA))
        assert replayable.recordings == 1
    assert not jax.config.jax_enable_x64


def test_captured_arrays_stay_on_the_device(put, on_device, no_fetching):
    data = put(DATA)

    def f(x):
        return np.sum(np.tanh(np.dot(data, x)) + np.sum(x * data, axis=1))

    fast = ad.compile(ad.GradientTape(f, put(X)))
    expected = DATA.T @ np.cosh(DATA @ OTHER) ** -2 + DATA.sum(0)
    for g in (f, fast, fast):
        on_device(ad.gradient(g, put(OTHER)), expected)
    on_device(fast.as_jax()(put(OTHER)), expected)
    assert_close(ad.gradient(fast, OTHER), expected)


def test_replay_is_a_shortcut_with_no_transfer(put, on_device, monkeypatch):
    x, args = put(OTHER), (put(DATA), put(LABELS))
    fast, result = ad.compile(ad.GradientTape(loss, X, args=(DATA, LABELS))), ad.GradientResult(x)
    ad.gradient_(result, fast, put(X), args=args)
    monkeypatch.setattr(CompiledTape, "answer", lambda *_: pytest.fail("took the long way"))
    with jax.transfer_guard("disallow_explicit"):
        assert ad.gradient_(result, fast, x, args=args) is result
    on_device(result.gradient, loss_gradient(OTHER))
    on_device(result.value, loss(OTHER, DATA, LABELS))
    assert fast.recordings == 1


def test_shortcut_notices_changes(put, on_device):
    fast = ad.compile(ad.GradientTape(branching, put(X)))
    for x in (X, OTHER, -X, -OTHER, X, X[:2], X.astype("f"), X.astype("f"), X):
        on_device(ad.gradient(fast, put(x)), 2 * x if x[0] > 0 else 3 * x**2, 1e-6)
    assert type(ad.gradient(fast, X)) is np.ndarray
    ad.gradient_(ad.GradientResult(put(X)), fast, put(X))
    with pytest.raises(ad.InputError, match="shape"):
        ad.gradient_(ad.GradientResult(put(X[:2])), fast, put(X))


def test_shortcut_notices_the_shape_of_an_unused_argument(put, on_device):
    fast = ad.compile(ad.GradientTape(lambda x, a, b: len(a) * np.sum(x), X, args=(X, X)))
    for b in (put(X), X):
        for length in (3, 3, 2, 2):
            found = ad.gradient(fast, put(X), args=(put(X[:length]), b))
            on_device(found, np.full(3, float(length)))


def test_every_operator_and_result(put, on_device):
    x, v = put(OTHER), put(X)
    jacobian, hessian = ad.JacobianTape(np.sin, v), ad.HessianTape(sines, v)
    compiled = [ad.compile(jacobian), ad.compile(hessian)]
    for f, g in [(np.sin, sines), (jacobian, hessian), compiled, compiled]:
        result = ad.jacobian_(ad.JacobianResult(x), f, x)
        on_device(result.value, np.sin(OTHER))
        on_device(result.jacobian, np.diag(np.cos(OTHER)))
        result = ad.hessian_(ad.HessianResult(x), g, x)
        on_device(result.gradient, np.cos(OTHER))
        on_device(result.hessian, np.diag(-np.sin(OTHER)))
        on_device(ad.jacobian_(put(np.zeros(9)), f, x), np.diag(np.cos(OTHER)).ravel())
        assert_close(ad.jacobian_(np.zeros((3, 3)), f, x), np.diag(np.cos(OTHER)))
        assert_close(ad.jacobian(f, x, sparse=True).toarray(), np.diag(np.cos(OTHER)))
        on_device(ad.jvp(f, x, v)[1], np.cos(OTHER) * X)
        on_device(ad.vjp(f, x, X)[1], np.cos(OTHER) * X)
        on_device(ad.hvp(g, x, v), -np.sin(OTHER) * X)
    on_device(ad.derivative(np.sin, put(0.3)), np.cos(0.3))
    on_device(ad.gradient(sines, put([1, 2])), np.cos([1, 2]))
    on_device(ad.gradient(lambda x: 1.0, x), np.zeros(3))
    on_device(ad.linearize(np.sin, x)[1](v), np.cos(OTHER) * X)
    (_, aux), _ = ad.value_and_gradient(lambda x: (sines(x), 2 * x), x, has_aux=True)
    on_device(aux, 2 * OTHER)


@dataclasses.dataclass
class Line:
    slope: object
    offset: object


def test_tuples_structures_and_prepare(put, on_device):
    def f(a, b):
        return np.sum(a * b**2)

    def g(line):
        return f(line.slope, line.offset)

    pair, line = (put(X), put(OTHER)), Line(put(X), put(OTHER))
    fast, structured = ad.compile(ad.GradientTape(f, pair)), ad.compile(ad.GradientTape(g, line))
    model = ad.prepare(f, wrt=1)
    for _ in range(3):
        results = ad.gradient_(tuple(map(ad.GradientResult, pair)), fast, pair)
        on_device(results[1].gradient, 2 * X * OTHER)
        on_device(ad.gradient(structured, line).slope, OTHER**2)
        on_device(ad.gradient_(ad.GradientResult(line), structured, line).gradient.slope, OTHER**2)
        on_device(model(*pair), f(X, OTHER))
        on_device(model.value_and_gradient(*pair)[1], 2 * X * OTHER)
    result = ad.hessian_(ad.HessianResult(line), g, line)
    on_device(result.gradient, np.concatenate([OTHER**2, 2 * X * OTHER]))


def test_nesting_and_solvers(put, on_device):
    from scipy.integrate import quad

    def penalty(x):
        return np.sum(ad.gradient(lambda z: np.sum(np.sin(z * x)), x) ** 2)

    def integral(x):
        return quad(lambda t: np.sum(np.sin(t * x)), 0, 1)[0]

    for f in (penalty, integral):
        on_device(ad.gradient(f, put(X)), finite_differences(f, X)[0], 1e-7)


def test_a_loop_over_elements_compiles_one_slice(put, on_device):
    def f(x):
        y = 2 * x
        for i in range(1, len(x)):
            y[i] = y[i - 1] / 2 + x[i] ** 2
        return y[-1]

    compilations = []

    def note(event, *_, **__):
        compilations.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(note)
    tape = ad.GradientTape(f, put(LABELS))
    jax.monitoring.unregister_event_duration_listener(note)
    assert 0 < len(compilations) < 10
    on_device(ad.gradient(tape, put(-LABELS)), ad.gradient(f, -LABELS))


def test_numpy_semantics_are_kept(put, on_device):
    def f(x):
        y = 2 * x.T
        y.reshape(-1)[0] = 0  # a copy, as `y` is in Fortran order
        z = x[x > 0]
        z[1:] += x[np.argmax(x[:, 0]), 0]
        return y.ravel("K")[1] * np.sum(y) + np.sum(z**2)

    on_device(ad.gradient(f, put(DATA[:4])), finite_differences(f, DATA[:4]).reshape(4, 3), 1e-7)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: np.linalg.cholesky(-np.diag(x**2)).sum(), np.linalg.LinAlgError),
        (lambda x: x[(x > 0) * 7].sum(), IndexError),
        (lambda x: (x + x[:2]).sum(), ValueError),
        (lambda x: (x * 2 ** -(x > 0).astype(int)).sum(), ValueError),
        (lambda x: np.log(x).sum(), FloatingPointError),
    ],
)
def test_what_raises_in_numpy_still_raises(put, f, error):
    with np.errstate(invalid="raise"), pytest.raises(error):
        ad.gradient(f, put(X))


def test_precision(put, on_device, device):
    a, b = RNG.normal(size=(2, 256, 256)).astype("f")
    fast = ad.compile(ad.GradientTape(lambda a: np.sum((a @ b) ** 2), put(a)))
    # TF32 would be out by about 1e-4.
    on_device(ad.gradient(fast, put(a)), (2 * (a.astype("d") @ b) @ b.T).astype("f"), 1e-5)
    fast = ad.compile(ad.GradientTape(sines, X), ad.JaxBackend(device))
    result = ad.gradient_(ad.GradientResult(X), fast, OTHER)
    assert (type(result.value), type(result.gradient)) == (np.float64, np.ndarray)
    assert_close(result.gradient, np.cos(OTHER), 1e-14)
    result = ad.gradient_(ad.GradientResult(put(X)), fast, put(X))
    on_device(result.copy().gradient, np.cos(X), 1e-14)
    assert pickle.loads(pickle.dumps(result)) == result == copy.deepcopy(result)
    tape = pickle.loads(pickle.dumps(ad.GradientTape(np.dot, put(X), args=(put(OTHER),))))
    on_device(ad.gradient(tape, put(X)), OTHER, 0)


def test_large_constants_are_arguments(put, on_device):
    fast = ad.compile(ad.GradientTape(lambda x: loss(x, DATA, LABELS), put(X)))
    ad.gradient(fast, put(X))
    x = put(OTHER)
    with jax.transfer_guard("disallow_explicit"):
        found = ad.gradient(fast, x)
    on_device(found, loss_gradient(OTHER))
    (kernel,) = fast._latest().executables.values()
    (executable,) = kernel.idle[0].loaded.executables.values()
    assert LABELS.shape in [one.shape for one in executable.args_info[0]]


def test_long_tape_runs_in_pieces_compiled_once(put, on_device, monkeypatch):
    steps = RNG.choice([np.sin, np.tanh, np.cos, np.arctan], 180)

    def f(x):
        for step in steps:
            x = x + step(x) / 50
        return np.sum(x) if x[0] > 0 else np.sum(x**2)

    compiled, jitted = [], running.Loaded._jitted
    monkeypatch.setattr(running.Loaded, "_jitted", lambda *a: compiled.append(a[1]) or jitted(*a))
    fast = ad.compile(ad.GradientTape(f, X), "jax")
    for x in (X, OTHER):
        on_device(ad.gradient(fast, put(x)), ad.gradient(f, x), 1e-10)
    assert len(compiled) == len(set(compiled)) > 2


def test_as_jax(put, on_device):
    gradient = ad.compile(ad.GradientTape(loss, X, args=(DATA, LABELS))).as_jax()
    with jax.enable_x64(True):
        on_device(jax.jit(gradient)(put(OTHER)), loss_gradient(OTHER))
        batched = jax.jit(jax.vmap(gradient, (0, None, None)))
        found = batched(put([X, OTHER]), put(-DATA), put(LABELS))
    on_device(found, [loss_gradient(x, -DATA) for x in (X, OTHER)])
    with pytest.raises(ad.InputError, match="x64"):
        jax.jit(gradient)(X)
    with pytest.raises(ad.InputError, match="shape"):
        gradient(X[:2])


def test_as_jax_in_float32_without_x64(put, on_device):
    def f(x, rate, power):
        y = rate * x**power
        y[np.argmax(x)] = 0
        y[:1] *= 2
        wide = x.astype(float)
        return np.sum(y) + np.sum(wide * (1 + 2.0**-30) - wide) * 2.0**30 + np.sum(DATA @ x)

    x = X.astype("f")
    gradient = ad.compile(ad.GradientTape(f, x, args=(0.5, 2))).as_jax()
    expected = (6 * x * [2, 1, 0] + 1 + DATA.sum(0)).astype("f")
    on_device(jax.jit(gradient, static_argnums=2)(put(x), 3.0, 2), expected, 1e-6)
    step = jax.jit(lambda x: gradient(x, 3.0, 2))
    for batched in (jax.vmap(step), jax.jit(jax.vmap(step))):
        on_device(batched(put([x, x])), np.array([expected] * 2), 1e-6)
    with pytest.raises(ad.InputError, match="static"):
        jax.jit(gradient)(x, 3.0, 2)


def test_as_jax_gives_nan_where_a_guard_fails(put, on_device):
    x = X.astype("f")
    hessian = ad.compile(ad.HessianTape(branching, x)).as_jax()
    found = jax.jit(jax.vmap(hessian))(put([x, -x]))
    on_device(found, np.array([2 * np.eye(3), np.full((3, 3), np.nan)], "f"))


def test_as_jax_of_tuples_and_structures(put, on_device):
    a, b = X.astype("f"), OTHER.astype("f")
    blocks = jax.jit(ad.compile(ad.JacobianTape(np.multiply, (b, a))).as_jax())((put(a), put(b)))
    on_device(blocks[1], np.diag(a))
    tape = ad.GradientTape(lambda p: p["a"] @ p["b"], {"a": b, "b": a})
    on_device(jax.jit(ad.compile(tape).as_jax())({"a": put(a), "b": put(b)})["a"], b)


def test_a_key_in_args(put, on_device):
    def f(x, key):
        return np.sum(x * jax.random.normal(key, (3,)))

    fast = ad.compile(ad.GradientTape(f, put(X, "f"), args=(jax.random.key(0),)))
    key = jax.random.key(1)
    on_device(ad.gradient(fast, put(X, "f"), args=(key,)), jax.random.normal(key, (3,)), 1e-6)


def test_what_has_no_pure_form():
    tape = ad.GradientTape(lambda x, rng: x @ rng.normal(size=3), X, args=(RNG.spawn(1)[0],))
    with pytest.raises(ad.InputError, match="random"):
        ad.compile(tape, "numpy").as_jax()
    with pytest.raises(ad.InputError, match="sparse"):
        ad.compile(ad.JacobianTape(np.sin, X, sparse=True), "numpy").as_jax()
    with pytest.raises(ad.InputError, match="as_jax"):
        jax.jit(lambda x: ad.gradient(sines, x))(X)


def test_jax_backend_goes_wherever_a_name_does(device, put, on_device):
    backend = ad.JaxBackend(device)
    assert {backend} == {ad.JaxBackend(f"{device.platform}:{device.id}"), copy.copy(backend)}
    assert (backend.device, backend.mesh) == (device, None)
    fast = pickle.loads(pickle.dumps(ad.compile(ad.GradientTape(np.prod, X), backend)))
    assert fast.backend == backend
    on_device(ad.gradient(fast, put(X)), np.prod(X) / X)
    assert_close(ad.gradient(sines, X, backend=ad.JaxBackend()), np.cos(X))
    assert_close(ad.prepare(sines, backend=backend).gradient(X), np.cos(X))
    with ad.use_backend(backend):
        ad.check_derivatives(sines, X, order=1)


def test_missing_or_malformed_devices():
    with pytest.raises(ad.BackendError, match=r"\.\[cuda\]|only"):
        ad.JaxBackend("cuda:99")
    with pytest.raises(ad.BackendError, match="only"):
        ad.JaxBackend("cpu:99")
    for options in ({"device": 0}, {"device": "cpu:x"}, {"mesh": 4}, {"device": "cpu", "mesh": 4}):
        with pytest.raises(ad.InputError):
            ad.JaxBackend(**options)


def test_as_jax_takes_dicts_in_any_order():
    def f(p, data):
        return np.sum(p["w"] ** 2 * p["b"] * data["y"] - data["a"] * p["b"])

    one = jax.numpy.ones(2)
    p, data = {"w": 2 * one, "b": 3 * one}, {"y": 5 * one, "a": one}
    gradient = jax.jit(ad.compile(ad.GradientTape(f, p, args=(data,))).as_jax())(p, data)
    assert (gradient["w"].tolist(), gradient["b"].tolist()) == ([60, 60], [19, 19])
