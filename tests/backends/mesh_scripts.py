"""What test_meshes runs in processes of their own, as JAX counts its devices only once."""

import pickle
import sys
from unittest import mock

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import dispatchad as ad
from dispatchad.backends import backend_for
from dispatchad.backends.jax import tracing

RNG = np.random.default_rng(0)
X, OTHER = RNG.normal(size=(2, 8))
DATA, LABELS = RNG.normal(size=(512, 8)), RNG.integers(0, 2, 512)


def loss(x, data, labels):
    scores = (data - data.mean(axis=0)) @ x
    errors = np.where(labels == 1, scores - 1, scores + np.array([1.0, 0.0])[labels])
    return np.mean(errors**2) if np.max(np.abs(data)) < 100 else 0.0


def expected_gradient(x):
    centred = DATA - DATA.mean(axis=0)
    return 2 * centred.T @ (centred @ x - (2 * LABELS - 1)) / len(DATA)


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, 1e-10, 1e-12)


def sharded(array, mesh):
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    with jax.enable_x64(True):
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def compiled_text(fast):
    backend = backend_for(fast.backend)
    (kernel,) = [k for key, k in fast._latest().executables.items() if key[1] is backend]
    (executable,) = kernel.idle[0].loaded.executables.values()
    return executable.as_text()


def check_sharded_data(mesh):
    backend, args = ad.JaxBackend(mesh=mesh), (sharded(DATA, mesh), sharded(LABELS, mesh))
    close(ad.gradient(loss, X, args=args), expected_gradient(X))
    fast = ad.compile(ad.GradientTape(loss, X, args=args), backend)
    close(ad.gradient(fast, OTHER), expected_gradient(OTHER))
    text = compiled_text(fast)
    assert f"f64[{len(DATA) // mesh.size},8]" in text
    assert f"[{len(DATA)}" not in text and "all-gather" not in text
    with jax.enable_x64(True):
        x = jax.numpy.asarray(OTHER)
    result = ad.GradientResult(x)
    for _ in range(2):
        ad.gradient_(result, fast, x, args=args)
        assert result.gradient.is_fully_replicated
        assert result.gradient.sharding.num_devices == mesh.size
        close(result.gradient, expected_gradient(OTHER))
    close(ad.gradient(fast, result.gradient), expected_gradient(expected_gradient(OTHER)))
    close(ad.gradient(fast, X, args=(DATA, LABELS)), expected_gradient(X))
    close(ad.prepare(loss, backend=backend).gradient(X, *args), expected_gradient(X))
    with jax.enable_x64(True):
        close(jax.jit(fast.as_jax())(X, *args), expected_gradient(X))
    close(fast.as_jax()(x), expected_gradient(OTHER))
    assert fast.recordings == 1
    return args


def check_seeds_are_split(mesh):
    for rows in (40, 24):  # forward, then reverse
        weights = RNG.normal(size=(rows, 32))

        def f(x, weights=weights):
            return np.tanh(weights @ np.sin(np.cumsum(x)))

        x = RNG.normal(size=32) / 10
        fast = ad.compile(ad.JacobianTape(f, x), ad.JaxBackend(mesh=mesh))
        close(ad.jacobian(fast, -x), ad.jacobian(f, -x))
        products = [line for line in compiled_text(fast).splitlines() if " dot(" in line]
        share = min(rows, 32) // mesh.size
        assert any(f"= f64[{share}," in line or f",{share}]" in line for line in products), products


def tangled(x):
    return np.sum(np.sin(np.cumsum(np.tanh(x))) * x)


def four_devices():
    explicit = jax.make_mesh((4,), ("data",), (AxisType.Explicit,))
    with jax.set_mesh(explicit):
        check_sharded_data(explicit)
    auto = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
    check_sharded_data(auto)
    check_seeds_are_split(auto)
    backend = pickle.loads(pickle.dumps(ad.JaxBackend(mesh=auto)))
    assert backend.mesh == auto
    fast = ad.compile(ad.JacobianTape(np.cumsum, X[:7]), backend)  # 4 does not divide 7
    close(ad.jacobian(fast, X[:7]), np.tri(7))
    with mock.patch.object(tracing, "RUN", 3):
        for x in (X, X[:7]):
            fast = ad.compile(ad.HessianTape(tangled, x), backend)
            close(ad.hessian(fast, -x), ad.hessian(tangled, -x))
    fast = ad.compile(ad.GradientTape(lambda x: np.sum((DATA @ x) ** 2), X.astype("f")))
    for device in (*jax.devices()[2:], jax.devices()[0]) * 2:
        x = jax.device_put(X, device)
        assert ad.gradient(fast, x).devices() == ad.gradient(np.sum, x).devices() == {device}
    assert ad.gradient(fast, x, backend=ad.JaxBackend("cpu:1")).devices() == {jax.devices()[1]}


def one_of_two_processes(rank, address):
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    data, _ = check_sharded_data(mesh)
    assert not data.is_fully_addressable  # so any attempt to gather it would have raised
    check_seeds_are_split(mesh)
    try:
        ad.gradient(lambda x, data: x[0] * len(str(data)), X, args=(data,))
    except ad.BackendError as error:
        assert "several processes" in str(error)
    else:
        raise AssertionError("the data was gathered")
    jax.distributed.shutdown()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
