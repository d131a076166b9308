"""When code is compiled without being asked for. The clock is replaced, so nothing is timed."""

import itertools
import subprocess
import sys
import time

import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad
from dispatchad.backends.native import NativeBackend
from dispatchad.backends.recent import Recent
from dispatchad.runtime import repeats

RNG = np.random.default_rng(0)
X = np.array([0.5, 1.5, 2.0])


@pytest.fixture
def builds(monkeypatch):
    """The graphs that are compiled, where that costs as much as five uncompiled calls."""
    graphs, build = [], NativeBackend.build
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    monkeypatch.setattr(NativeBackend, "seconds_to_build", lambda *_: 4.5)
    monkeypatch.setattr(NativeBackend, "build", lambda self, x: graphs.append(x) or build(self, x))
    monkeypatch.setattr(repeats, "_ACCOUNTS", Recent())
    monkeypatch.setattr(repeats, "_COMPILED", Recent())
    return graphs


def cubes(x):
    return np.sum(x**3)


def counts_of(builds, gradient, calls):
    counts = []
    for k in range(calls):
        assert_close(gradient(X + k), 3 * (X + k) ** 2)
        counts.append(len(builds))
    return counts


def test_prepare_compiles_once_the_uncompiled_calls_have_cost_as_much(builds):
    model = ad.prepare(cubes)
    assert counts_of(builds, model.gradient, 9) == [0] * 6 + [1] * 3
    assert_close(model.hessian(X), np.diag(6 * X))
    assert (len(builds), model.recordings) == (1, 1)


def test_a_named_back_end_is_compiled_for_at_the_second_call(builds):
    assert counts_of(builds, ad.prepare(cubes, backend="native").gradient, 3) == [0, 1, 1]


def test_compile_is_immediate(builds):
    ad.compile(ad.GradientTape(cubes, X))
    assert len(builds) == 1


def test_shapes_that_come_and_go_are_not_compiled(builds):
    model = ad.prepare(cubes)
    for size in [*range(1, 12)] * 3:
        assert_close(model.gradient(np.ones(size)), np.full(size, 3.0))
    assert not builds


def test_a_short_job_does_not_load_llvm():
    script = (
        "import sys, numpy as np, dispatchad as ad\n"
        "model = ad.prepare(np.prod)\n"
        "model.gradient(np.ones(2)), model.gradient(np.ones(2))\n"
        "assert 'llvmlite.binding' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_usual_call_of_a_prepared_function_does_not_hide_other_forms():
    model = ad.prepare(lambda x, scale=2.0: scale * np.sum(np.asarray(x) ** 2), backend="native")
    for _ in range(3):
        assert_close(model.gradient(X), 4 * X)
    assert_close(model.gradient(X, scale=3.0), 6 * X)
    assert_close(model.gradient(X, 5.0), 10 * X)
    assert_close(model.gradient(list(X)), 4 * X)


def test_eager_calls_that_repeat_get_a_compiled_sweep(builds):
    assert counts_of(builds, lambda x: ad.gradient(cubes, x), 9) == [0] * 6 + [1] * 3


def test_eager_calls_on_a_named_back_end_stay_on_it(builds):
    assert not any(counts_of(builds, lambda x: ad.gradient(cubes, x, backend="numpy"), 9))


def test_a_compiled_sweep_sees_new_data_numbers_and_paths(builds):
    def f(x, matrix, small, number, places):
        y = np.sum(np.sin(matrix @ x)[places]) + number * (x @ small)
        return y * y if x[0] > 0 else y + y

    def check(x, matrix, small, number, places):
        y = np.sum(np.sin(matrix @ x)[places]) + number * (x @ small)
        slope = np.cos(matrix @ x)[places] @ matrix[places] + number * small
        found = ad.gradient(f, x, args=(matrix, small, number, places))
        assert_close(found, 2 * slope * (y if x[0] > 0 else 1))
        return found

    def data():
        return RNG.normal(size=(100, 3)), np.ones(3), 2.0, RNG.integers(100, size=80)

    results = [check(X + k, *data()) for k in range(9)]
    assert len(builds) == 1
    assert not np.shares_memory(*results[-2:])
    matrix, small, number, places = data()
    check(-X, matrix, small, number, places)
    check(X, matrix, 2 * small, number, places)
    check(X, matrix, small, 3.0, places)
