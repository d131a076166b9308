"""Captured arrays as inputs, `frozen`, and what is compared of `args`."""

import functools
import gc
import pickle
import weakref

import jax
import numpy as np
import pandas as pd
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad

X = np.array([0.7, 1.3, -0.4])
TABLE = np.ones((2, 3))


def compared(tape):
    """The bytes of captured arrays that are compared at each call."""
    reads = tape._versions.latest.reads.reads
    return sum(len(part) for r in reads for part in (r.holder, r.key) if type(part) is bytes)


USES = {
    "matmul": lambda a, x: a @ x,
    "transposed": lambda a, x: x @ a.T,
    "dot": lambda a, x: a.dot(x),
    "ufunc": lambda a, x: np.hypot(a, x),
    "einsum": lambda a, x: np.einsum("ij,j->i", np.asarray(a), x),
}


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("use", USES)
def test_a_large_array_is_read_where_it_lies(use, order, backend):
    data = np.ones((500, 3), order=order)

    def f(x):
        return np.sum(np.sin(USES[use](data, x)))

    tape = ad.compile(ad.GradientTape(f, X), backend)
    for seed in range(3):
        data[...] = np.random.default_rng(seed).random(data.shape)
        assert_close(ad.gradient(tape, X), ad.gradient(f, X))
    assert (tape.recordings, compared(tape)) == (1, 0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("size", [3, 3000])
def test_a_buffer_that_is_refilled_records_at_most_once_more(backend, size):
    batch, rows = np.ones((size, 2))[:, 0], np.zeros(size, int)
    model = ad.prepare(lambda x: np.sum(batch * x[rows]), backend=backend)
    for step in range(20):
        batch[:], rows[:] = step // 3, step // 3 % 3
        assert_close(model.gradient(X), size * batch[0] * np.eye(3)[rows[0]])
    assert model.recordings == 2


def test_a_device_has_a_large_array_as_a_constant_until_it_changes():
    data = np.ones((500, 3))
    tape = ad.compile(ad.GradientTape(lambda x: np.sum(data @ x), X), "jax")
    assert_close(ad.gradient(tape, X), [500] * 3)
    assert not tape._versions.latest.captured
    data *= 2
    assert_close([ad.gradient(tape, X) for _ in range(3)], [[1000] * 3] * 3)


def test_the_zeros_of_a_captured_matrix_count_in_a_sparsity_pattern():
    band = np.eye(40) + np.eye(40, k=1)
    model = ad.prepare(lambda x: band @ np.sin(x), sparse=True)
    x = np.zeros(40)
    model(x)
    assert [model.jacobian(x).nnz for _ in range(2)] == [79, 79]
    band[5, 20] = 1.0
    assert_close([model.jacobian(x).toarray() for _ in range(2)], [band, band])


def test_an_array_that_the_function_writes_into_is_not_read_where_it_lies():
    work = np.zeros((500, 3))

    def f(x):
        work[:] = 1.0
        first = np.sum(work @ x)
        work[:] = 2.0
        return first + np.sum(work @ x)

    model = ad.prepare(f, backend="numpy")
    assert_close([model.gradient(X) for _ in range(4)], [[1500] * 3] * 4)
    assert model.recordings == 1


def test_read_only_memory_is_not_compared():
    data = np.ones(3)
    assert compared(ad.GradientTape(lambda x: np.exp(data) @ x, X)) == 24
    data.flags.writeable = False
    assert compared(ad.GradientTape(lambda x: np.exp(data) @ x, X)) == 0


def on_table(x):
    return np.sum(np.exp(TABLE) @ x)


FROZEN = [
    lambda: ad.GradientTape(on_table, X, frozen=True),
    lambda: ad.JacobianTape(on_table, X, frozen=True),
    lambda: ad.HessianTape(on_table, X, frozen=True),
    lambda: ad.compile(ad.GradientTape(on_table, X), "numpy", frozen=True),
    lambda: ad.compile(ad.GradientTape(on_table, X, frozen=True), "numpy"),
]


@pytest.mark.parametrize("make", FROZEN)
def test_frozen_skips_the_comparison_and_survives_pickling(make):
    for tape in (make(), pickle.loads(pickle.dumps(make()))):
        assert len(tape) and compared(tape) == 0


def test_frozen_still_sees_rebinding_and_args():
    class Options:
        def __init__(self):
            self.weights = np.ones(3)

    scale, options = 1.0, Options()
    model = ad.prepare(lambda x, given: scale * given.weights @ x, backend="numpy", frozen=True)
    assert_close([model.gradient(X, options) for _ in range(2)], np.ones((2, 3)))
    scale = 2.0
    assert_close([model.gradient(X, options) for _ in range(2)], np.full((2, 3), 2))
    options.weights *= 2
    assert_close(model.gradient(X, options), [4] * 3)


def test_a_prepared_method_lets_its_instance_go():
    class Model:
        weights = np.ones(3)

        @ad.prepare(backend="numpy")
        def loss(self, x):
            return self.scaled(x) @ self.weights

        def scaled(self, x):
            return self.k * x

    model = Model()
    model.k = 2.0
    assert_close([model.loss.gradient(X) for _ in range(2)], np.full((2, 3), 2))
    gone, model = weakref.ref(model), None
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize("how", ["key", "equality", "membership", "cache"])
def test_equal_objects_in_args_that_the_function_tells_apart(how):
    class Site:
        pass

    first, second = Site(), Site()
    table = {first: 1, second: 2}
    factor = {
        "key": lambda site: table[site],
        "equality": lambda site: 1 if site == first else 2,
        "membership": lambda site: 1 if site in [first] else 2,
        "cache": functools.cache(table.get),
    }[how]
    model = ad.prepare(lambda x, site: factor(site) * x[0], backend="numpy")
    assert [model.gradient(X, site)[0] for site in [first, second] * 3] == [1, 2] * 3


def test_a_frame_in_args_is_compared_by_the_columns_that_were_read():
    frame = pd.DataFrame({"t": np.ones(3), "name": list("abc")})
    model = ad.prepare(lambda x, frame: frame["t"].to_numpy() @ x, backend="numpy")
    for given in (frame, frame, frame.copy()):
        assert_close(model.gradient(X, given), [1, 1, 1])
    frame["name"] = "d"
    assert_close(model.gradient(X, frame), [1, 1, 1])
    assert model.recordings == 1
    assert_close(model.gradient(X, frame.assign(t=3.0)), [3, 3, 3])
    frame.loc[0, "t"] = 2.0
    assert_close(model.gradient(X, frame), [2, 1, 1])


@pytest.mark.parametrize("kind", [list, tuple, lambda x: list(np.array(x))])
def test_a_long_list_of_floats_is_one_input(kind):
    def f(x, data):
        assert type(data[0]) is type(kind([1.0])[0]) and isinstance(data, list | tuple)
        return np.sum(np.array(data) * x[0]) + np.sum(data[1:] * x[1:2]) + data[-1] * x[2]

    tape = ad.compile(ad.GradientTape(f, X, args=(kind([1.0] * 100),)))
    for k in (2.0, 3.0):
        assert_close(ad.gradient(tape, X, args=(kind([k] * 100),)), [100 * k, 99 * k, k])
    version = tape._versions.latest
    assert (tape.recordings, len(version.graph.inputs)) == (1, 2)
    assert all(len(x.derivative.graph.instructions) < 30 for x in version.executables.values())
    with jax.enable_x64(True):
        assert_close(jax.jit(tape.as_jax())(X, kind([4.0] * 100)), [400, 396, 4])
