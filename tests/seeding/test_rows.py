"""Each row of the dispatch table: what it gives, and which way it sweeps."""

import numpy as np
import pytest
from checks import assert_close
from seeding.routes import ROUTES, by_route

import dispatchad as ad
from dispatchad.transforms.autodiff import derivatives

X = np.array([0.5, -1.2, 2.0])
SCALES = (1.0, 2.0, -3.0)  # the first call plans, and the others only run the plan


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


@pytest.fixture
def sweeps(monkeypatch):
    """The directions of the sweeps that have run, or been compiled."""
    found = set()
    for name in ("forward", "reverse"):

        def noting(*args, name=name, sweep=getattr(derivatives, name)):  # noqa: B008
            found.add(name)
            return sweep(*args)

        monkeypatch.setattr(derivatives, name, noting)
    return found


def test_scalar_to_scalar_pulls(route, sweeps):
    f = by_route(route, ad.DerivativeTape, np.sin, 0.1)
    for t in SCALES:
        assert_close(ad.derivative(f, t), np.cos(t))
        assert_close(ad.derivative_(0.0, f, t), np.cos(t))
        result = ad.derivative_(ad.DiffResult(0.0, 0.0), f, t)
        assert_close([result.value, result.derivative], [np.sin(t), np.cos(t)])
    assert sweeps == {"reverse"}


def test_scalar_to_array_pushes(route, sweeps):
    f = by_route(route, ad.DerivativeTape, lambda t: np.sin(t * X), 0.1)
    array, result = np.empty(3), ad.DiffResult(np.empty(3), np.empty(3))
    for t in SCALES:
        assert ad.derivative_(array, f, t) is array
        assert ad.derivative_(result, f, t) is result
        assert_close([array, result.derivative], [X * np.cos(t * X)] * 2)
        assert_close(result.value, np.sin(t * X))
    assert sweeps == {"forward"}


def test_array_to_scalar_pulls(route, sweeps):
    f = by_route(route, ad.GradientTape, lambda x: np.sum(x**3), X)
    array, result = np.empty(3), ad.GradientResult(X)
    for x in np.outer(SCALES, X):
        assert ad.gradient_(array, f, x) is array
        assert ad.gradient_(result, f, x) is result
        assert_close([array, result.gradient], [3 * x**2] * 2)
        assert_close(result.value, np.sum(x**3))
    assert sweeps == {"reverse"}


@pytest.mark.parametrize(("rows", "direction"), [(2, "reverse"), (3, "forward"), (5, "forward")])
@pytest.mark.parametrize("with_value", [False, True], ids=["array", "DiffResult"])
def test_array_to_array_takes_the_fewer_seeds(route, sweeps, rows, direction, with_value):
    matrix = np.arange(3.0 * rows).reshape(rows, 3)
    f = by_route(route, ad.JacobianTape, lambda x: matrix @ x**2, X)
    result = ad.JacobianResult(np.empty(rows), X) if with_value else np.empty((rows, 3))
    for x in np.outer(SCALES, X):
        assert ad.jacobian_(result, f, x) is result
        assert_close(result.jacobian if with_value else result, 2 * matrix * x)
        if with_value:
            assert_close(result.value, matrix @ x**2)
    assert sweeps == {direction}


def test_a_constant_gives_zeros_and_the_value(route):
    f = by_route(route, ad.JacobianTape, lambda x: np.array([4.0, 5.0]), X)
    for x in np.outer(SCALES, X):
        result = ad.DiffResult(np.full(2, np.nan), np.full((2, 3), np.nan))
        assert ad.jacobian_(result, f, x) == ad.DiffResult([4, 5], np.zeros((2, 3)))
    assert ad.derivative(by_route(route, ad.DerivativeTape, lambda t: 4.0, 1.0), 2.0) == 0


def test_a_tuple_shares_one_sweep(route, monkeypatch):
    calls, reverse = [], derivatives.reverse
    monkeypatch.setattr(derivatives, "reverse", lambda *args: calls.append(1) or reverse(*args))
    f = by_route(route, ad.GradientTape, lambda a, b, c: c * (a @ b), (X, X, 1.0))
    for k in SCALES:
        results = ad.gradient_((np.empty(3), ad.GradientResult(X), 0.0), f, (X, k * X, 2.0))
        assert_close([results[0], results[1].gradient], [2 * k * X, 2 * X])
        assert_close([results[1].value, results[2]], [2 * k * X @ X, k * X @ X])
    assert len(calls) == (len(SCALES) if route in ("function", "tape") else 1)


def test_a_tuple_of_scalars_to_a_short_array(route):
    f = by_route(route, ad.DerivativeTape, lambda a, b, c: np.array([a * b, c]), (1.0, 1.0, 1.0))
    for k in SCALES:
        assert_close(ad.derivative(f, (k, 5.0, 7.0)), [[5, 0], [k, 0], [0, 1]])
