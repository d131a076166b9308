"""Checks of a function's derivatives against finite differences of the plain function."""

import numpy as np
import pytest

import dispatchad as ad
from dispatchad.transforms.autodiff.seedings import BlockShape, Units
from dispatchad.transforms.pipeline import derivative_of

BACKENDS = ["numpy", "native", "jax"]


def finite_differences(f, x, step=1e-4):
    """The Jacobian, by a central formula of fourth order."""
    x = np.asarray(x, float)
    columns = []
    for unit in np.eye(x.size).reshape(x.size, *x.shape):
        at = {k: np.array(f(x + k * step * unit), float).ravel() for k in (-2, -1, 1, 2)}
        columns.append((8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * step))
    return np.array(columns).reshape(x.size, np.size(f(x.copy()))).T


def assert_close(actual, expected, tolerance=1e-9):
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    scale = max(1, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale)


def nearby(x, distance=1e-3):
    return x + distance * np.random.default_rng(0).uniform(-1, 1, np.shape(x))


def check(f, x, other=None, *, order=2, tolerance=1e-6, recordings=1, backends=("native",)):
    """Check `f`, whose output is real, in both modes, to `order`, and replayed at `other`.

    `recordings` is how many the replay may need, or None for any number.
    """
    x = np.asarray(x, float)
    other = nearby(x) if other is None else np.asarray(other, float)
    y, expected = np.array(f(x.copy()), float), finite_differences(f, x)
    rng = np.random.default_rng(1)
    v, w = rng.normal(size=x.shape), rng.normal(size=y.shape)
    value, pushed = ad.jvp(f, x, v)
    assert_close(value, y, min(tolerance, 1e-7))
    assert_close(pushed, (expected @ v.ravel()).reshape(y.shape), tolerance)
    assert_close(ad.vjp(f, x, w)[1], (w.ravel() @ expected).reshape(x.shape), tolerance)
    assert_close(ad.jacobian(f, x), expected, tolerance)
    if order > 1:
        _check_second_order(f, x, w, tolerance)
    expected = finite_differences(f, other)
    tape = ad.JacobianTape(f, x)
    for replayable in [*(ad.compile(tape, name) for name in backends if name in BACKENDS), tape]:
        assert_close(ad.jacobian(replayable, other), expected, tolerance)
        assert recordings is None or replayable.recordings == recordings


def _check_second_order(f, x, w, tolerance):
    def weighted(x):
        return np.sum(w * np.asarray(f(x)))

    expected = finite_differences(lambda x: ad.gradient(weighted, x), x)
    assert_close(ad.hessian(weighted, x), expected, 10 * tolerance)


def gradient_graph(version):
    """What a back end is given to compile, for the gradient of a tape's version."""
    return derivative_of(version.graph, (Units(True, BlockShape.LIKE_INPUT),)).graph


def agrees(f, x=(0.7, 1.3, 0.4), recordings=None, tolerance=1e-6):
    """A quicker `check` for code that runs through a library: twice eagerly, then replayed."""
    x, prepared = np.array(x), ad.prepare(f)
    for at in (x, x, nearby(x, 0.02)):
        value, slopes = ad.jvp(f, at, np.ones_like(at))
        expected = finite_differences(f, at)
        assert_close(value, np.array(f(at), float), 1e-9)
        assert_close(np.ravel(slopes), expected.sum(axis=1), tolerance)
    for at in (x, nearby(x, 0.02)):
        expected = finite_differences(f, at)
        assert_close(prepared.jacobian(at), expected, tolerance)
    assert recordings is None or prepared.recordings == recordings, prepared.reasons


def named(*functions):
    """Parametrize a test by `f`, with a lambda known by its line."""
    ids = [f.__code__.co_firstlineno if f.__name__ == "<lambda>" else f.__name__ for f in functions]
    return pytest.mark.parametrize("f", functions, ids=list(map(str, ids)))
