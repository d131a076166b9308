"""The iterative solvers of `scipy.sparse.linalg`."""

import numpy as np
import pytest
from checks import BACKENDS, assert_close, check
from scipy import sparse
from scipy.sparse import linalg

import dispatchad as ad

N = 6
X = np.linspace(1, 2, N)
ONES = np.ones(N)
K = sparse.diags([-ONES[1:], 3 * ONES, -ONES[1:]], [-1, 0, 1], format="csr")
DRIFT = sparse.diags([0.4 * ONES[1:]], [1], format="csr")
SQUARE = ["cg", "minres", "bicg", "bicgstab", "cgs", "qmr", "tfqmr", "gmres", "lgmres", "gcrotmk"]

pytestmark = pytest.mark.filterwarnings("error::dispatchad.FragileDerivativeWarning")


def matrix(x):
    return K + sparse.diags(x)


def exact(x):
    return np.linalg.solve(matrix(x).toarray(), np.sin(x))


def operator(x):
    return linalg.LinearOperator((N, N), lambda v: K @ v + x * v, dtype=float)


@pytest.mark.parametrize("name", SQUARE)
def test_square_systems(name):
    def f(x):
        a = matrix(x) if name in ("cg", "minres") else matrix(x) + x[0] * DRIFT
        solution, info = getattr(linalg, name)(a, np.sin(x), rtol=1e-12)
        assert info == 0
        return solution

    check(f, X, 3 * X, backends=BACKENDS if name == "cg" else ())


CASES = {
    "dense": lambda x: linalg.gmres(matrix(x).toarray(), list(x), rtol=1e-12)[0],
    "constant matrix": lambda x: linalg.gmres(K, x[:, None] ** 2, rtol=1e-12)[0],
    "shift": lambda x: linalg.minres(K, ONES, shift=-x[0], rtol=1e-12)[0],
    "complex": lambda x: np.abs(linalg.gmres(matrix(1j * x) + DRIFT, x, rtol=1e-12)[0]),
    "jacobi": lambda x: linalg.cg(matrix(x), x, M=sparse.diags(1 / (3 + x)), rtol=1e-12)[0],
    "tolerance": lambda x: linalg.cg(matrix(x), x, rtol=0, atol=1e-12 * np.linalg.norm(x))[0],
    "operator": lambda x: linalg.cg(operator(x), x, rtol=1e-12)[0],
}


@pytest.mark.parametrize("name", CASES)
def test_arguments(name):
    check(CASES[name], X, order=1, backends=())


@pytest.mark.parametrize("solver", [linalg.cg, linalg.gmres])
def test_the_value_is_scipys_and_the_slope_is_exact(solver):
    def f(x):
        return solver(matrix(x), np.sin(x), rtol=0.01)[0]

    assert_close(ad.jvp(f, X, X)[0], f(X), 1e-14)
    assert_close(ad.jacobian(f, X), ad.jacobian(exact, X))


def test_no_iteration_is_needed():
    start = exact(X)
    warm = ad.jacobian(lambda x: linalg.cg(matrix(x), np.sin(x), start)[0], X)
    assert_close(warm, ad.jacobian(exact, X))
    assert_close(ad.jacobian(lambda b: linalg.cg(K, b)[0], 0 * X), np.linalg.inv(K.toarray()))
    with pytest.warns(ad.FragileDerivativeWarning, match="no iteration"):
        ad.jacobian(lambda x: linalg.cg(operator(x), np.sin(x), start)[0], X)


@pytest.mark.parametrize("solver", [linalg.cg, linalg.lgmres])
def test_callbacks_and_preconditioners_that_are_operators(solver):
    def f(x):
        seen = []
        jacobi = linalg.LinearOperator((N, N), lambda v: v / (3 + x), dtype=float)
        solution = solver(matrix(x), np.sin(x), M=jacobi, callback=seen.append)[0]
        assert seen
        return solution

    assert_close(ad.jacobian(ad.JacobianTape(f, X), 2 * X), ad.jacobian(exact, 2 * X))


def test_a_constant_incomplete_factorisation():
    inverse = linalg.LinearOperator((N, N), linalg.spilu(K.tocsc()).solve)
    check(lambda x: linalg.gmres(matrix(x), x, M=inverse, rtol=1e-12)[0], X, order=1, backends=())


def test_an_incomplete_factorisation_of_the_values():
    def f(x, held):
        inverse = linalg.LinearOperator((N, N), linalg.spilu(matrix(held).tocsc()).solve)
        return linalg.gmres(matrix(x), np.sin(x), M=inverse)[0]

    tape = ad.JacobianTape(lambda x: f(x, ad.value(x)), X)
    assert_close(ad.jacobian(tape, 2 * X), ad.jacobian(exact, 2 * X))
    with pytest.raises(ad.NoRuleError, match=r"ad\.value"):
        ad.jacobian(lambda x: f(x, x), X)


def test_a_solve_without_a_derivative_is_left_alone():
    def step(b):
        return linalg.gmres(operator(X), b)[0] + linalg.gmres(K, b, restart=1, maxiter=1)[0]

    assert_close(ad.gradient(lambda x: x @ step(ad.value(x)), X), step(X))


def test_gmres_refuses_an_operator():
    with pytest.raises(ad.NoRuleError, match="LinearOperator"):
        ad.jacobian(lambda x: linalg.gmres(operator(x), ONES)[0], X)


@pytest.mark.parametrize(("name", "options"), [("cg", {}), ("gmres", {"restart": 1})])
def test_no_convergence_warns_at_every_call(name, options):
    def f(x):
        return getattr(linalg, name)(matrix(x), ONES, maxiter=2, **options)[0]

    tape = ad.compile(ad.JacobianTape(f, 1e6 * ONES))
    for _ in range(2):
        with pytest.warns(ad.FragileDerivativeWarning, match="not converged"):
            ad.jacobian(tape, X)


def test_a_fixed_count_of_steps_keeps_the_slope_of_those_steps():
    def f(x):
        return linalg.cg(matrix(x), x, maxiter=2)[0]

    with pytest.warns(ad.FragileDerivativeWarning, match="iterations that it made"):
        check(f, X, order=1, recordings=None, backends=())


def test_a_singular_matrix_warns():
    free = K - sparse.diags(K @ ONES)
    with pytest.warns(ad.FragileDerivativeWarning, match="singular"):
        found = ad.jacobian(lambda x: linalg.cg(free, x - np.mean(x))[0], X)
    assert_close(found, np.linalg.pinv(free.toarray()))


@pytest.mark.parametrize("skew", [0, 0.5])
def test_a_matrix_that_would_fill_in_is_not_factorised(skew, monkeypatch):
    n, rng = 5000, np.random.default_rng(0)
    links = sparse.coo_array((rng.random(3 * n), rng.integers(n, size=(2, 3 * n))), (n, n))
    base, solver = (links + (1 - skew) * links.T).tocsr(), linalg.gmres if skew else linalg.cg

    def f(x):
        return np.sum(solver(base + sparse.diags(x), np.ones(n), rtol=1e-12)[0] ** 2)

    monkeypatch.setattr(linalg, "splu", None)
    x, step = np.full(n, 10.0), 1e-4 * rng.random(n)
    assert ad.gradient(f, x) @ step == pytest.approx((f(x + step) - f(x - step)) / 2, rel=1e-6)


@pytest.mark.parametrize("solver", [linalg.lsqr, linalg.lsmr])
@pytest.mark.parametrize("shape", [(6, 4), (4, 6)])
@pytest.mark.parametrize("is_damped", [False, True])
def test_least_squares(solver, shape, is_damped):
    def f(x):
        a = (matrix(x) + DRIFT)[: shape[0], : shape[1]]
        damp, start = x[0] if is_damped else 0.0, np.cos(x[: shape[1]])
        found = solver(a, np.sin(x[: shape[0]]), damp, atol=1e-14, btol=1e-14, x0=start)
        norms = [found[3], found[4], found[8]] if solver is linalg.lsqr else [found[3], found[7]]
        return np.concatenate([found[0], np.array(norms) ** 2])

    check(f, X, 2 * X, order=1 + (is_damped and solver is linalg.lsqr), backends=())
