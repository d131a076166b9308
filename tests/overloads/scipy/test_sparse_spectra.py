"""`eigsh`, `eigs`, `svds` and `lobpcg`."""

import numpy as np
import pytest
from checks import BACKENDS, assert_close, check, finite_differences, gradient_graph
from scipy import sparse
from scipy.sparse import linalg

import dispatchad as ad

N = 10
X = np.array([0.7, 0.4, 1.1])
RNG = np.random.default_rng(0)
START, RAMP, NOISE = RNG.normal(size=N), np.linspace(0, 1, N), RNG.normal(size=(N, N))
BLOCK = RNG.normal(size=(N, 2))


def chain(potential, below=-1.0, above=-1.0):
    ones = np.ones(len(potential) - 1)
    return sparse.diags([below * ones, 2 + potential, above * ones], [-1, 0, 1], format="csr")


def stiffness(p):
    return chain(p[0] * RAMP**2, -p[1], -p[1])


def mass(p):
    return chain(p[2] * RAMP, 0.3 * p[0], 0.3 * p[0])


def hermitian(p):
    return chain(p[0] * RAMP**2, p[1] + 1j * p[2], p[1] - 1j * p[2])


def drifting(p):
    """Not symmetric, with complex pairs of values."""
    return chain(p[0] * np.cos(9 * RAMP), p[1], -p[2])


def grid(n):
    return sparse.kronsum(chain(np.zeros(n)), chain(np.zeros(n)), format="csr")


def flat(values, vectors):
    """Real numbers that depend on no sign or phase, nor on the order of a conjugate pair."""
    projected = vectors[:3] * np.conj(vectors[3])
    parts = [np.real(values), np.imag(values) ** 2, np.real(projected), np.imag(projected) ** 2]
    return np.concatenate([np.ravel(part) for part in parts])


def flat_triplets(u, s, vh):
    product = (u * s) @ vh
    return np.concatenate([s, np.real(product[1]), np.imag(product[1])])


def own_inverse(p):
    factors = linalg.splu((stiffness(p) - 0.2 * mass(p)).tocsc())
    inverse = linalg.LinearOperator((N, N), factors.solve, dtype=float)
    return linalg.eigsh(stiffness(p), 2, mass(p), 0.2, OPinv=inverse)


PAIRS = {
    "lowest": lambda p: linalg.eigsh(stiffness(p), 2, which="SA"),
    "mass": lambda p: linalg.eigsh(stiffness(p), 2, mass(p)),
    "only the mass": lambda p: linalg.eigsh(stiffness(X), 2, mass(p), which="BE"),
    "tracked shift": lambda p: linalg.eigsh(stiffness(p), 2, mass(p), sigma=p[0]),
    "buckling": lambda p: linalg.eigsh(stiffness(p), 2, mass(p), sigma=0.3, mode="buckling"),
    "cayley": lambda p: linalg.eigsh(stiffness(p), 2, mass(p), sigma=0.3, mode="cayley"),
    "dense": lambda p: linalg.eigsh(stiffness(p).toarray(), 2),
    "wrapped": lambda p: linalg.eigsh(linalg.aslinearoperator(stiffness(p)), 1, tol=1e-14),
    "hermitian": lambda p: linalg.eigsh(hermitian(p), 1, mass(p).astype(complex), which="SA"),
    "own inverse": own_inverse,
    "general": lambda p: linalg.eigs(drifting(p), 2),
    "half a pair": lambda p: linalg.eigs(drifting(p), 1, mass(p)),
    "general shifted": lambda p: linalg.eigs(drifting(p) * (1 + 0.2j), 1, mass(p), sigma=1 + 1j),
}


@pytest.mark.parametrize("name", PAIRS)
def test_pairs(name):
    backends = BACKENDS if name in ("mass", "general") else ()
    check(lambda p: flat(*PAIRS[name](p)), X, backends=backends)


@pytest.mark.parametrize("rows", [slice(6), slice(None)], ids=["wide", "square"])
@pytest.mark.parametrize("factor", [1, 1j])
def test_singular_triplets(rows, factor):
    def f(p):
        return flat_triplets(*linalg.svds((drifting(p) + factor * mass(p))[rows], 2))

    check(f, X, backends=())


def test_parts_of_singular_triplets():
    def f(p):
        matrix = drifting(p)[:, :7]
        u, _, none = linalg.svds(matrix, 2, return_singular_vectors="u", rng=3)
        assert none is None
        return u[0] ** 2 + linalg.svds(matrix, 2, which="SM", return_singular_vectors=False)

    check(f, X, order=1, backends=())


def test_lobpcg():
    def f(p):
        start = BLOCK[:, :1].copy()
        return flat(*linalg.lobpcg(stiffness(p), start, mass(p), tol=1e-11, maxiter=300))

    check(f, X, order=1, tolerance=1e-5, backends=())


@pytest.mark.parametrize("which", ["SA", "LM", "BE"])
def test_values_alone_keep_scipys_order(which):
    check(
        lambda p: linalg.eigsh(stiffness(p), 3, which=which, return_eigenvectors=False),
        X,
        order=1,
        backends=(),
    )


def test_a_given_start_keeps_scipys_signs():
    def f(p):
        return linalg.eigsh(stiffness(p), 4, v0=START)[1]

    assert_close(ad.jvp(f, X, X)[0], f(X))


@pytest.mark.parametrize("solver", [linalg.eigsh, linalg.eigs, linalg.svds])
def test_phases_move_as_their_slopes_say(solver):
    def f(p):
        vectors = solver(hermitian(p), 2)[0 if solver is linalg.svds else 1]
        return np.real(vectors) + 2 * np.imag(vectors)

    assert_close(ad.jacobian(f, X), finite_differences(lambda p: ad.jvp(f, p, p)[0], X), 1e-7)


def test_a_change_that_is_not_symmetric_counts_by_its_symmetric_part():
    def f(a):
        return np.sum(linalg.eigsh(a, 1)[1][:3] ** 2)

    a = NOISE + NOISE.T
    expected = ad.gradient(
        lambda a: np.sum(np.linalg.eigh((a + a.T) / 2)[1][:3, -1] ** 2), a + 9 * np.eye(N)
    )
    assert_close(ad.gradient(f, a + 9 * np.eye(N)), expected)
    with pytest.raises(ad.NoRuleError, match="not symmetric"):
        ad.gradient(f, NOISE)


@pytest.mark.parametrize("solver", [linalg.eigsh, linalg.eigs])
@pytest.mark.parametrize("dtype", [float, complex])
def test_repeated_values_keep_the_slope_of_their_sum(solver, dtype):
    base = grid(4).astype(dtype)

    def f(x):
        return np.sum(np.real(solver(base + sparse.diags(x), 3, sigma=0)[0]))

    vectors = np.linalg.eigh(base.toarray())[1][:, :3]
    assert_close(ad.gradient(f, np.zeros(16)), np.sum(np.abs(vectors) ** 2, axis=1))


@pytest.mark.parametrize("count", [2, 3], ids=["one copy found", "both found"])
def test_vectors_of_repeated_values_have_no_slope(count):
    base, x = grid(5), np.zeros(25)

    def pairs(x):
        return linalg.eigsh(base + sparse.diags(x), count, sigma=0)

    slopes = ad.jvp(lambda x: pairs(x)[1], x, np.arange(25.0))[1]
    assert np.isnan(slopes[:, 1:]).all() and np.isfinite(slopes[:, 0]).all()
    assert np.isnan(ad.hessian(lambda x: pairs(x)[0][1], x)).all()


def test_values_alone_solve_nothing(monkeypatch):
    def f(x):
        return linalg.eigsh(chain(x), 2, which="SA")[0]

    version = ad.GradientTape(lambda x: f(x)[0], RAMP)._latest()
    assert "sparse_solve" not in str(gradient_graph(version))
    monkeypatch.setattr(linalg, "splu", None)
    assert_close(ad.jvp(f, RAMP, np.ones(N))[1], np.ones(2))
    assert_close(np.sum(ad.gradient(lambda x: f(x)[0], RAMP)), 1)


def test_a_long_chain():
    n = 20_000
    mode = np.sqrt(2 / (n + 1)) * np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

    def ground_state(x):
        return linalg.eigsh(chain(x), 1, sigma=0)

    assert_close(n * ad.gradient(lambda x: ground_state(x)[0][0], np.zeros(n)), n * mode**2, 1e-6)

    def centre(x):
        return np.linspace(0, 1, n) @ ground_state(x)[1][:, 0] ** 2

    tilt = np.linspace(0, 1e-10, n)
    expected = (centre(tilt) - centre(-tilt)) / 2
    assert ad.gradient(centre, np.zeros(n)) @ tilt == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_convergence_raises_on_replay(backend):
    def f(x):
        return linalg.eigsh(chain(x), 1, which="LA", maxiter=3)[0][0]

    spike = 100.0 * (np.arange(300) == 7)
    tape = ad.compile(ad.GradientTape(f, spike), backend)
    assert ad.gradient(tape, spike)[7] > 0.99
    with pytest.raises(linalg.ArpackNoConvergence):
        ad.gradient(tape, 0 * spike)


@pytest.mark.parametrize("solver", [linalg.eigsh, linalg.eigs, linalg.svds])
def test_operators_are_refused_unless_constant(solver):
    def f(x, weights):
        operator = linalg.LinearOperator(
            (N, N), lambda v: weights * v.ravel(), lambda v: weights * v.ravel(), dtype=float
        )
        return np.sum(x) * np.abs(solver(operator, 1)[solver is linalg.svds][0])

    assert_close(ad.gradient(lambda x: f(x, 2 * RAMP), X), np.full(3, 2.0))
    with pytest.raises(ad.NoRuleError, match="LinearOperator"):
        ad.gradient(lambda x: f(x, x), RAMP)


def test_a_stale_inverse_is_refused():
    inverse = np.linalg.inv(stiffness(X).toarray())
    tape = ad.GradientTape(lambda p: linalg.eigsh(stiffness(p), 1, sigma=0, OPinv=inverse)[0][0], X)
    with pytest.raises(ad.NoRuleError, match="OPinv"):
        ad.gradient(tape, 2 * X)


def test_single_precision():
    def f(x):
        values, vectors = linalg.eigsh(chain(x).astype(np.float32), 1, which="SA")
        assert values.dtype == vectors.dtype == np.float32
        return values[0] + vectors[3, 0] ** 2

    def dense(x):
        values, vectors = np.linalg.eigh(chain(x).toarray())
        return values[0] + vectors[3, 0] ** 2

    assert_close(ad.gradient(f, RAMP), ad.gradient(dense, RAMP), 1e-4)
