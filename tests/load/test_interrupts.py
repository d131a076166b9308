"""Ctrl-C at one point after another. Python delivers it on entering or returning from a call."""

import contextvars
import gc
import itertools
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest

import dispatchad as ad
from dispatchad import forks
from dispatchad.ir import current_recording

# Python reports and drops an interrupt that strikes a finaliser.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
X = np.linspace(0.5, 1, 40)


def f(x):
    return np.sum(np.sin(x) * x) if x[0] > 0 else np.sum(x**3)


def slope(x):
    return np.cos(x) * x + np.sin(x) if x[0] > 0 else 3 * x**2


def interrupt(action, point):
    """Run `action`, interrupted at that point. Gives the error, and how many points it passed."""
    passed = 0

    def strike(frame, event, function):
        nonlocal passed
        # Since 3.14 this comes after `with` takes a lock, and before it promises to release it.
        if event == "c_return" and function.__name__ == "__enter__":
            return
        if event in ("call", "c_return") and frame.f_code is not interrupt.__code__:
            passed += 1
            if passed == point:
                raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        action()
    except KeyboardInterrupt as error:
        return error, passed
    finally:
        sys.setprofile(None)
    return None, passed


def sweep(action, check, before=lambda: None, most=10_000):
    """Interrupt at every point, or at `most` that are evenly spread."""
    for _ in range(2):
        before()
        count = interrupt(action, None)[1]
    assert count > 5

    def trial(point):
        before()
        filters = list(warnings.filters)
        # A prompt keeps the last error, and with it every frame that was interrupted.
        error, _ = interrupt(action, point)
        assert current_recording() is None and gc.isenabled(), error
        assert not any(lock.locked() for lock in forks._locks), error
        assert warnings.filters == filters
        check()

    for point in range(1, count + 1, -(-count // most)):
        contextvars.copy_context().run(trial, point)  # NumPy's own `errstate` can be left set


def assert_right(tape, x=X):
    np.testing.assert_allclose(ad.gradient(tape, x), slope(x))


def test_eager_call():
    sweep(lambda: ad.gradient(f, X), lambda: assert_right(f))


def test_nested_call():
    def inner(x):
        return ad.gradient(f, x)[0]

    sweep(lambda: ad.gradient(inner, X), lambda: assert_right(f), most=200)


def test_rewriting():
    def anew():
        f.__code__ = f.__code__.replace()

    sweep(lambda: ad.gradient(f, X), lambda: assert_right(f), anew, most=100)


def test_recording_again():
    tape = ad.GradientTape(f, X)
    sweep(lambda: ad.gradient(tape, -X), lambda: assert_right(tape, -X), tape.reset)


@pytest.mark.parametrize(("backend", "most"), [("numpy", 150), ("native", 40)])
def test_compiling(backend, most):
    tape = ad.compile(ad.GradientTape(f, X), backend)

    def record():
        tape.reset()
        ad.gradient(tape, X)

    def check():
        assert_right(tape, 2 * X)
        assert_right(tape, 3 * X)

    sweep(lambda: ad.gradient(tape, X), check, record, most)


def product(a, b):
    return np.sum(a * a * b)


@pytest.mark.parametrize("backend", ["native", "numpy", None])
@pytest.mark.parametrize("is_tuple", [False, True])
def test_a_result_is_old_or_new_throughout(backend, is_tuple):
    function, x = (product, (X, 2 * X)) if is_tuple else (f, X)
    results = (ad.GradientResult(X), ad.GradientResult(X))[: 1 + is_tuple]
    tape = ad.compile(ad.GradientTape(function, x), backend) if backend else function
    new = [product(*x), *(4 * X * X), product(*x), *(X * X)] if is_tuple else [f(X), *slope(X)]

    def clear():
        for result in results:
            result.value, result.gradient[:] = np.float64(0), 0

    def fill():
        ad.gradient_(results if is_tuple else results[0], tape, x)

    def content():
        return list(itertools.chain(*[(r.value, *r.gradient) for r in results]))

    def check():
        assert not any(content()) or np.allclose(content(), new)
        clear()
        fill()
        np.testing.assert_allclose(content(), new)

    sweep(fill, check, clear)


SIGNALLED = """
import numpy as np, dispatchad as ad

def f(x, endless):
    if endless:
        print("recording", flush=True)
    while endless:
        x = x + 0
    return np.sum(x * x)

prepared = ad.prepare(f)
try:
    prepared.gradient(np.ones(3), True)
except KeyboardInterrupt:
    print([prepared.gradient(np.full(3, k), False)[0].item() for k in (1.0, 2.0, 3.0)])
"""


def test_a_real_signal():
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", start + SIGNALLED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "recording\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=300)[0] == "[2.0, 4.0, 6.0]\n"
