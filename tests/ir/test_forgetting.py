"""Long recordings drop their old arrays, and still give the same derivatives."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close, nearby
from scipy.optimize import brentq

import dispatchad as ad
from dispatchad.ir import current_recording, forgetting
from dispatchad.transforms.loops import saving

X = np.random.default_rng(0).random((6, 7))


@pytest.fixture
def times_forgotten(monkeypatch):
    """A call that makes recordings forget at every step, and returns a list that counts that."""

    def start():
        times, forget = [], forgetting.Forgetter.forget
        monkeypatch.setattr(forgetting, "MOST_HELD", 0)
        monkeypatch.setattr(forgetting, "SHORTEST", 0)
        monkeypatch.setattr(forgetting.Forgetter, "forget", lambda f: times.append(forget(f)))
        return times

    return start


def diffused(x, steps=20):
    u = x * 1.0
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * inner) + 0.01 * inner * (1 - inner)
    return np.sum(u**2)


def with_new_arrays(x, steps=20):
    u, inside = x * 1.0, np.indices(x.shape).sum(0) % 5 > 0
    for _ in range(steps):
        change = np.zeros_like(u)
        change[1:] = np.sin(u[:-1] - u[1:])
        u = u + 0.1 * change
        u[inside] *= 0.999
    return np.sum(u**2)


def observed_now_and_then(x, steps=20):
    u, loss = x, 0.0
    for is_observed in np.random.default_rng(0).random(steps) < 0.15:
        u = u + 0.01 * np.sin(u - u[::-1]) * u
        if is_observed:
            loss += np.mean(u**2)
    return loss + np.mean(u)


def with_history(x):
    history, roots = [x], []
    for _ in range(9):
        history.append(np.sin(history[-1]) + x[::-1])
        roots.append(np.hypot(history[-1] + 1, x * 2))
    return np.sum(history[3] * history[-1]) + np.sum(roots[2] ** 2)


def with_inner_derivative(x):
    u = np.cos(np.cos(x))
    for _ in range(3):
        u = ad.gradient(lambda v, u=u: np.sum(np.sin(v * u) * np.exp(u)), u + x)
    return np.sum(u)


def with_solver(x):
    u = np.exp(np.sin(x))
    return brentq(lambda t: np.sum(np.tanh(u * t)) - 10, 0, 5, xtol=1e-15) * np.sum(u)


def with_failure(x):
    u = np.exp(np.sin(x))[:, :6]
    try:
        return np.sum(np.linalg.cholesky(-u))
    except np.linalg.LinAlgError:
        return np.sum(np.cos(u) * u)


@pytest.mark.parametrize(
    "f", [diffused, with_new_arrays, with_history, with_inner_derivative, with_solver, with_failure]
)
def test_derivatives_are_the_same(f, times_forgotten):
    other = nearby(X)
    expected, product = ad.gradient(f, other), ad.hvp(f, other, X)
    times = times_forgotten()
    tape = ad.GradientTape(f, X)
    for replayable in (f, tape, ad.compile(tape)):
        assert_close(ad.gradient(replayable, other), expected)
    assert_close(ad.hvp(f, other, X), product)
    assert times


def test_on_a_device(times_forgotten):
    x = jnp.asarray(X, "float32")
    expected = ad.gradient(diffused, X)
    times = times_forgotten()
    assert_close(ad.gradient(diffused, x), expected, 1e-5)
    assert times


def test_updates_of_device_arrays_are_dropped_too(times_forgotten):
    def f(x, steps, held):
        for _ in range(steps):
            x += 0.1 * np.sin(x)
        held.append(sum(entry.value is not None for entry in current_recording().instructions))
        return np.sum(x)

    held = []
    times_forgotten()
    for steps in (30, 60):
        ad.gradient(f, jnp.asarray(X, "float32"), args=(steps, held))
    assert held[0] == held[1] < 30


def test_auxiliary_outputs_and_sparse_hessians(times_forgotten):
    def f(x):
        early = np.sin(x)
        return diffused(early, 1), early

    hessian = ad.hessian(lambda x: f(x)[0], X)
    times_forgotten()
    assert_close(ad.value_and_gradient(f, X, has_aux=True)[0][1], np.sin(X))
    assert_close(ad.hessian(lambda x: f(x)[0], X, sparse=True).toarray(), hessian)


@pytest.mark.parametrize(
    ("loop", "backend"),
    [
        (diffused, "eager"),
        (diffused, "tape"),
        (diffused, "native"),
        (with_new_arrays, "native"),
        (observed_now_and_then, "native"),
    ],
)
def test_memory_is_far_below_one_array_for_each_step(loop, backend, monkeypatch):
    x, steps = np.random.default_rng(0).random((160, 160)), 300
    monkeypatch.setattr(forgetting, "MOST_HELD", 1 << 20)
    monkeypatch.setattr(forgetting, "SHORTEST", 20)
    monkeypatch.setattr(saving, "MOST_SAVED", 1 << 20)
    ad.compile(ad.GradientTape(diffused, X))  # so that imports are not counted
    tracemalloc.start()
    f = loop if backend == "eager" else ad.GradientTape(loop, x, args=(steps,))
    gradient = ad.gradient(ad.compile(f) if backend == "native" else f, x, args=(steps,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < steps * x.nbytes / 2
    difference = (loop(1.00001 * x, steps) - loop(0.99999 * x, steps)) / 2e-5
    assert_close(np.sum(gradient * x), difference, 1e-7)


@pytest.mark.parametrize("way", ["eager", "tape", "compiled"])
def test_a_skipped_call_is_made_once(way, times_forgotten, monkeypatch):
    drawn = []

    @ad.skip
    def draw(u):
        drawn.append(1 + 0.001 * len(drawn))
        return np.full(u.shape, drawn[-1])

    def f(x):
        for _ in range(60):
            x = x * draw(x)
        return np.sum(x)

    times_forgotten()
    monkeypatch.setattr(saving, "MOST_SAVED", 100)
    g = f if way == "eager" else ad.GradientTape(f, X)
    g = ad.compile(g) if way == "compiled" else g
    for derive in (lambda: ad.value_and_gradient(g, X), lambda: ad.jvp(g, X, X)):
        drawn.clear()
        value, derivative = derive()
        assert len(drawn) == 60
        assert_close(np.sum(derivative * X) if derivative.shape else derivative, value)
