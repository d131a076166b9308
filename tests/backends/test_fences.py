"""A fence is a branch on a CPU and a barrier elsewhere. Lowering for a GPU needs no GPU."""

import functools

import jax
import numpy as np
import pytest
from checks import assert_close, finite_differences
from jax.interpreters import mlir

import dispatchad as ad
from dispatchad.backends.jax import fences, tracing, updates

X = np.linspace(0.1, 0.9, 6)


def stepped(x):
    u = np.zeros((30, len(x)))
    u[0] = x
    for i in range(29):
        u[i + 1] = u[i] + 0.1 * np.sin(u[i])
    return np.sum(u[-1] ** 2)


@pytest.fixture
def gradient(monkeypatch):
    """Makes one with fences at its reads and writes. A small `RUN` adds those between runs."""
    monkeypatch.setattr(updates, "LARGE", 8)
    with jax.enable_x64(True):
        yield lambda: ad.compile(ad.GradientTape(stepped, X + 1), "jax").as_jax()


@pytest.mark.parametrize("run", [2, tracing.RUN])
@pytest.mark.parametrize("is_batched", [False, True])
def test_only_a_cpu_gets_branches(gradient, is_batched, run, monkeypatch):
    monkeypatch.setattr(tracing, "RUN", run)
    f, x = (jax.vmap(gradient()), np.array([X, X])) if is_batched else (gradient(), X)
    traced = jax.jit(f).trace(x)
    for platform in ("cpu", "cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.case" in text) == (platform == "cpu")
        assert "stablehlo.optimization_barrier" in text


def test_barriers_give_the_same_gradient(gradient):
    barrier = functools.partial(fences._lower, fences._behind_barrier)
    branch = functools.partial(fences._lower, fences._behind_branch)
    mlir.register_lowering(fences._fence, barrier, platform="cpu")
    try:
        lowered = jax.jit(gradient()).lower(X)
    finally:
        mlir.register_lowering(fences._fence, branch, platform="cpu")
    assert "stablehlo.case" not in lowered.as_text()
    assert_close(lowered.compile()(X), finite_differences(stepped, X)[0], 1e-8)


def test_jax_differentiates_through_fences(gradient):
    f, v = gradient(), np.cos(X)
    expected = finite_differences(lambda x: ad.gradient(stepped, x), X) @ v
    assert_close(jax.jit(jax.grad(lambda x: f(x) @ v))(X), expected, 1e-8)
