"""A replay must read its inputs as a fresh call would, whatever kind it was recorded with."""

import numpy as np
import pytest

import dispatchad as ad

jnp = pytest.importorskip("jax.numpy")

X = np.array([1.0, 2.0, 3.0], np.float32)
BACK_ENDS = ["numpy", "native", "jax"]


def updates_x(x):
    alias = x
    alias += 1
    return (x * x).sum()


def updates_data(x, data):
    alias = data
    alias += 1
    return (x * data).sum()


def replayers(f, x, args, backend):
    with ad.use_backend(backend):
        tape = ad.GradientTape(f, x, args=args)
        return [f, tape, ad.compile(tape)]


@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("recorded", [np.array, jnp.array])
def test_update_of_x_follows_the_array_given(backend, recorded):
    for f in replayers(updates_x, recorded(X), (), backend):
        for kind, shift in [(jnp.array, 0), (jnp.array, 0), (np.array, 1), (np.array, 1)] * 2:
            with ad.use_backend(backend):
                assert np.array_equal(ad.gradient(f, kind(2 * X)), 2 * (2 * X + shift))


@pytest.mark.parametrize("backend", BACK_ENDS)
@pytest.mark.parametrize("recorded", [np.array, jnp.array])
def test_update_of_args_follows_the_array_given(backend, recorded):
    for f in replayers(updates_data, X, (recorded(X),), backend):
        for kind, shift in [(jnp.array, 0), (jnp.array, 0), (np.array, 1), (np.array, 1)] * 2:
            with ad.use_backend(backend):
                assert np.array_equal(ad.gradient(f, X, args=(kind(2 * X),)), 2 * X + shift)


def test_other_kind_records_again_only_after_an_update():
    plain, updating = ad.GradientTape(lambda x: x @ x, X), ad.GradientTape(updates_x, X)
    for tape in (plain, updating):
        ad.gradient(tape, jnp.array(X))
    assert (plain.recordings, updating.recordings) == (1, 2)
    assert "`+=`" in updating.reasons[0]
