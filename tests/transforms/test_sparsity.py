import numpy as np
import pytest
from checks import BACKENDS, assert_close, finite_differences
from scipy import sparse

import dispatchad as ad
from dispatchad.transforms.sparsity.colouring import compress

N = 48
X = np.random.default_rng(0).uniform(0.5, 2, N)
BAND = np.eye(N) - 2 * np.eye(N, k=1)


def loop(x):
    y = np.zeros(N)
    for i in range(1, N):
        y[i] = x[i] * x[i - 1]
        y[i - 1] += y[i]
    return y


def scattered(x):
    y = x * 2
    y[[3, 5, 5]] = x[[9, 10, 11]] ** 2
    return y


def without_row_maxima(x):
    u = x.reshape(-1, 4) ** 2
    u[np.arange(len(u)), u.argmax(1)] = 0
    return u


# Each with the number of entries that its pattern should have.
FUNCTIONS = [
    (lambda x: x[2:] - 2 * x[1:-1] ** 2 + x[:-2], 3 * (N - 2)),
    (lambda x: np.roll(x, 1) * x, 2 * N),
    (lambda x: BAND @ np.sin(x), 2 * N - 1),
    (lambda x: np.sin(x).reshape(4, -1).T @ np.eye(4), N),
    (lambda x: np.max(x.reshape(-1, 4), 1), N),
    (lambda x: np.cumsum(x.reshape(-1, 2) ** 2, 1), 2 * N),
    (lambda x: np.concatenate([x * x[0], [x @ x]]), 3 * N - 1),
    (lambda x: np.where(np.arange(N) < 5, x**2, x[::-1]), N),
    (lambda x: np.where(x > 1, x**2, x[::-1]), 2 * N),
    (lambda x: x[:4] * x[8:12][np.argmax(x[8:12])], 20),
    (lambda x: np.sort(x.reshape(-1, 3), 1) ** 2, 3 * N),
    (lambda x: np.median(x.reshape(4, -1), 0) ** 2, N),
    (lambda x: (u := x.reshape(-1, 4))[np.arange(len(u)), u.argmin(1)] ** 2, N),
    (lambda x: np.take_along_axis(u := x.reshape(4, -1), u.argmax(0)[None], 0) ** 2, N),
    (lambda x: x[(k := x.reshape(-1, 2).argmax(1))[1:] - 2 * k[:-1] + 2] ** 2, (N // 2 - 1) * N),
    (without_row_maxima, N),
    (lambda x: np.linalg.solve(np.diag(x[:2]), x[2:4]), 8),
    (lambda x: np.ones(3), 0),
    (loop, 3 * N - 2),
    (scattered, N),
]


@pytest.mark.parametrize(("f", "entries"), FUNCTIONS)
def test_sparse_jacobian(f, entries):
    tape = ad.JacobianTape(f, X[::-1], sparse=True)
    expected = finite_differences(f, X)
    for g in [f, tape, ad.compile(tape, "numpy"), ad.compile(tape)]:
        jacobian = ad.jacobian(g, X, sparse=g is f)
        assert (type(jacobian), jacobian.nnz) == (sparse.csr_array, entries)
        assert_close(jacobian.toarray(), expected, 1e-7)
    # A compiled dense Jacobian is compressed too.
    assert_close(ad.jacobian(ad.compile(ad.JacobianTape(f, X[::-1])), X), expected, 1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sparse_hessian_refills_an_earlier_result(backend):
    def f(x):
        return np.sum((x[1:] - x[0] * x[:-1]) ** 2) + np.sum(x[np.array([3, 3, 7])] ** 3)

    compiled = ad.compile(ad.HessianTape(f, X, sparse=True), backend)
    result = ad.hessian(compiled, X)
    data = result.data
    for x in (2 * X, 3 * X):
        assert ad.hessian_(result, compiled, x) is result
        assert_close(result.toarray(), ad.hessian(f, x))
    assert result.data is data
    assert result.nnz < 5 * N


def test_result_follows_a_change_of_pattern():
    def f(x):
        return x**2 if x[0] > 0 else x[::-1]

    result = ad.jacobian(f, X, sparse=True)
    assert_close(ad.jacobian_(result, f, -X).toarray(), np.eye(N)[::-1])


def test_an_arrow_needs_few_seeds():
    arrow = np.eye(100, dtype=bool)
    arrow[0] = arrow[:, 0] = True
    assert compress(sparse.csr_array(arrow)).seeds == 3


def test_a_large_band():
    x = np.linspace(1, 2, 100_000)
    jacobian = ad.jacobian(FUNCTIONS[0][0], x, sparse=True)
    assert_close(jacobian.diagonal(1), -4 * x[1:-1])


@pytest.mark.parametrize("rounds", [1, 40])  # with and without code of its own for each colour
def test_regular_rows_are_written_straight_into_a_csr_array(rounds):
    rng, count = np.random.default_rng(0), 600
    first, second = rng.integers(20, size=count), rng.integers(50, size=count)

    def f(x):
        pairs, others = x[:40].reshape(20, 2)[first], x[40:90][second]
        for k in range(1, rounds):
            others = others + 0.01 * np.sin(k * others)
        products = pairs * np.sum(pairs, axis=1, keepdims=True) * others[:, None]
        return np.concatenate([products.ravel(), x[90:] ** 2])

    x = rng.random(90 + count)
    tape = ad.compile(ad.JacobianTape(f, x + 1, sparse=True))
    result = ad.jacobian(tape, x + 2)
    data, steps = result.data, 1e-6 * np.eye(len(x))
    expected = np.array([f(x + h) - f(x - h) for h in steps]).T / 2e-6
    for _ in range(2):
        assert ad.jacobian_(result, tape, x).data is data
        np.testing.assert_allclose(result.toarray(), expected, 1e-5, 1e-6)
    result.data[:7] = 0
    result.eliminate_zeros()
    np.testing.assert_allclose(ad.jacobian_(result, tape, x).toarray(), expected, 1e-5, 1e-6)


def on_edges(x, ends):
    return np.bincount(ends, x**2, N) + x[ends] * x


def on_edges_in_a_loop(x, ends):
    y = np.zeros(N)
    for i in range(N):
        y[i] = x[ends[i]] * x[i]
    return y


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [on_edges, on_edges_in_a_loop])
def test_indices_in_args_keep_the_pattern_sparse(f, backend):
    rng = np.random.default_rng(1)
    ends, model = rng.permutation(N), ad.prepare(f, sparse=True, backend=backend)
    tape = ad.JacobianTape(f, X, args=(ends,), sparse=True)
    compiled = ad.compile(tape, backend=backend)
    model(X, ends)
    for step in range(6):
        x = rng.uniform(0.5, 2, N)
        if step % 2:
            rng.shuffle(ends)
        expected = finite_differences(lambda x: f(x, ends), x)
        others = [ad.jacobian(one, x, args=(ends,)) for one in (tape, compiled)]
        for found in (model.jacobian(x, ends), *others):
            assert found.nnz <= 3 * N
            assert_close(found.toarray(), expected, 1e-6)
    assert "indices in args changed" in compiled.reasons[-1]


def test_indices_in_args_that_are_out_of_range_raise_and_leave_the_tape_usable():
    ends, model = np.arange(N)[::-1].copy(), ad.prepare(lambda x, i: x[i] * x, sparse=True)
    model(X, ends)
    with pytest.raises(IndexError):
        model.jacobian(X, ends + 1)
    assert model.jacobian(X, ends).nnz == 2 * N


def test_indices_into_data_stay_free():
    model = ad.prepare(lambda x, rows: np.sum(BAND[rows] ** 2, 0) * x, sparse=True)
    for shift in range(3):
        rows = (np.arange(40) + shift) % N
        assert_close(model.jacobian(X, rows).diagonal(), np.sum(BAND[rows] ** 2, 0))
    assert model.recordings == 1


def test_a_loop_whose_branches_keep_changing_gets_one_pattern():
    def f(x):
        y = np.zeros(N)
        for i in range(1, N):
            y[i] = x[i] ** 2 if x[i] > x[i - 1] else x[i - 1] * x[i]
        return y

    model, rng = ad.prepare(f, sparse=True), np.random.default_rng(2)
    for _ in range(8):
        x = rng.uniform(0.5, 2, N)
        found = model.jacobian(x)
        assert_close(found.toarray(), finite_differences(f, x), 1e-6)
    assert model.recordings == 3 and found.nnz == 2 * (N - 1)
