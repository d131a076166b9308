import gc
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dispatchad as ad


@pytest.fixture(autouse=True)
def restless_threads():
    """Switch threads as often as can be, and see that the process's settings come through."""
    interval, settings = sys.getswitchinterval(), (True, sys.getrecursionlimit())
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)
    assert (gc.isenabled(), sys.getrecursionlimit()) == settings


def together(jobs):
    barrier = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (barrier.wait(), job())[1], jobs))


def branching(x, scale):
    if x[0] > 0.5:
        return scale * np.sum(np.sin(x) * x)
    return scale * (np.sum(x**3) if x[0] > 0 else np.sum(np.exp(x)))


def slope(x, scale):
    if x[0] > 0.5:
        return scale * (np.cos(x) * x + np.sin(x))
    return scale * (3 * x**2 if x[0] > 0 else np.exp(x))


def record_others():
    for size in range(2, 8):
        x = np.linspace(0.1, 1, size)
        own = ad.compile(ad.GradientTape(branching, x, args=(2.0,)), "numpy")
        np.testing.assert_allclose(ad.gradient(own, -x), slope(-x, 2.0))
        np.testing.assert_allclose(np.diag(ad.hessian(branching, x, args=(1.0,))), 6 * x)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize(
    ("backend", "size"), [("native", 5), ("native", 30_000), ("numpy", 5), ("jax", 5)]
)
def test_eight_threads_share_a_tape_while_others_record(backend, size, prepared):
    tape = ad.compile(ad.GradientTape(branching, np.ones(size), args=(1.0,)), backend)
    function = ad.prepare(branching, backend=backend)

    def replay(seed):
        rng, result = np.random.default_rng(seed), ad.GradientResult(np.ones(size))
        for _ in range(20):
            x, scale = rng.uniform(-0.5, 1, size), float(rng.random())
            if prepared:
                y, gradient = function.value_and_gradient(x, scale)
            else:
                ad.gradient_(result, tape, x, args=(scale,))
                y, gradient = result.value, result.gradient
            np.testing.assert_allclose(y, branching(x, scale))
            np.testing.assert_allclose(gradient, slope(x, scale))

    filters = list(warnings.filters)
    together([lambda seed=seed: replay(seed) for seed in range(8)] + [record_others] * 2)
    assert [one for one in warnings.filters if one not in filters and one[2] is Warning] == []


@pytest.mark.filterwarnings("error")
def test_threads_that_meet_a_path_together_do_not_count_as_churn():
    barrier = threading.Barrier(8)
    meet = ad.skip(lambda: barrier.wait(60) * 0)
    prepared = ad.prepare(lambda x: np.sum(x * x) + meet(), backend="numpy")
    for size in (2, 3, 4):
        x = np.ones(size)
        np.testing.assert_allclose(together([lambda x=x: prepared.gradient(x)] * 8), [2 * x] * 8)


def test_a_replay_in_progress_does_not_undo_a_reset():
    data, pauses = np.ones(3), []

    def pause(frame, event, _):
        if event == "call" and frame.f_code.co_name == "prefer" and not pauses:
            data[:] = 5
            pauses.append(tape.reset())

    tape = ad.compile(ad.GradientTape(lambda x: np.sum(x * data), np.ones(3)))
    sys.setprofile(pause)
    try:
        ad.gradient(tape, np.ones(3))
    finally:
        sys.setprofile(None)
    assert pauses
    np.testing.assert_array_equal(ad.gradient(tape, np.ones(3)), data)


FIRST_USE = """
import sys, threading, warnings
import numpy as np, dispatchad as ad
from scipy import linalg, special

def f(x):
    return np.sum(special.expit(x)) + linalg.solve(np.eye(2), x)[0]

def job():
    barrier.wait()
    found.append(ad.prepare(f).gradient(np.zeros(2)).tolist())

sys.setswitchinterval(1e-6)
barrier, found = threading.Barrier(8), []
threads = [threading.Thread(target=job) for _ in range(8)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
assert found == [[1.25, 0.25]] * 8, found
assert ("ignore", None, Warning, None, 0) not in warnings.filters
"""


def test_the_first_use_may_come_from_eight_threads(tmp_path):
    (tmp_path / "first.py").write_text(FIRST_USE)
    start = f"import runpy; runpy.run_path({str(tmp_path / 'first.py')!r}, run_name='__main__')"
    subprocess.run([sys.executable, "-c", start], check=True, timeout=300)
