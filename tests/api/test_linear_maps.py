import numpy as np
import pytest
from checks import assert_close
from scipy import linalg
from scipy.sparse.linalg import gmres, lsqr

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0])
A = np.array([[4.0, 1, 0], [1, 3, -1], [2, 0, 5]])


def test_linearize_runs_the_function_once():
    calls = []

    def f(x):
        calls.append(1)
        return A @ np.sinh(x)

    for g in (f, ad.compile(ad.JacobianTape(f, X + 1))):
        y, jacobian = ad.linearize(g, X)
        expected = A * np.cosh(X)
        assert_close([y, jacobian(X), jacobian.T(X)], [A @ np.sinh(X), expected @ X, X @ expected])
        assert_close(gmres(jacobian.as_operator(), X, rtol=1e-12)[0], np.linalg.solve(expected, X))
        assert_close(
            lsqr(jacobian.as_operator(), X, atol=0, btol=0)[0], np.linalg.solve(expected, X)
        )
    assert len(calls) == 2


def test_structures_tuples_and_nesting():
    jacobian = ad.linearize(lambda p: p["a"] * p["b"], {"a": X, "b": 2.0})[1]
    assert_close(jacobian({"a": X, "b": 1.0}), 3 * X)
    assert_close(jacobian.T(X)["b"], X @ X)
    assert (
        jacobian.as_operator().shape
        == ad.linearize(np.multiply, (X, 2.0))[1].as_operator().shape
        == (3, 4)
    )
    assert ad.derivative(lambda t: ad.linearize(lambda s: s**3, t)[1](t), 2.0) == 36


def stencil(x):
    y = np.zeros(4)
    y[1:] = np.cumsum(x) / 2
    y[[0, 0]] += np.roll(x, 1)[:2]
    return y - np.where([True, False] * 2, np.sum(x), 0)


@pytest.mark.parametrize(
    "f", [stencil, lambda x: linalg.solve(A, x), lambda x: np.fft.rfft(x).imag, np.diff]
)
def test_transpose(f):
    w = np.arange(1.0, 1 + len(f(X)))
    transposed = ad.linear_transpose(f, np.zeros(3))
    assert_close(transposed(w) @ X, w @ f(X))
    assert_close(ad.linear_transpose(transposed, w)(X), f(X))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * x, "nonlinear"),
        (lambda x: 1 / x, "nonlinear"),
        (lambda x: np.abs(x), "nonlinear"),
        (lambda x: x + 1, "affine"),
        (lambda x: np.concatenate([x, [1]]), "affine"),
        (lambda x: x if x[0] > 0 else -x, "branch"),
    ],
)
def test_not_linear(f, message):
    with pytest.raises(ad.NotLinearError, match=f"{message}.*:{f.__code__.co_firstlineno}"):
        ad.linear_transpose(f, X)
