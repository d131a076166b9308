"""Sparse matrices, as constants and of tracked values."""

import numpy as np
import pytest
import scipy.sparse as sp
from checks import assert_close, check
from overloads.linalg_cases import SQUARE, V, flat, z
from scipy.sparse import linalg as sla

import dispatchad as ad

DENSE = np.array([[4.0, 0.0, 1.0], [0.0, 3.0, 0.0], [-2.0, 0.5, 5.0]])
K = sp.csr_matrix(DENSE)
ROWS, COLUMNS = [0, 1, 2, 0, 2, 0], [0, 1, 2, 1, 0, 0]
VALUES = np.array([2.0, 3.0, 4.0, 0.5, -0.7, 1.0])
FORMATS = ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"]
CLASSES = [getattr(sp, f"{name}_{family}") for name in FORMATS for family in ("matrix", "array")]


pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")


def built(x, kind=sp.csr_matrix):
    return kind((x, (ROWS, COLUMNS)), shape=(3, 3))


@pytest.mark.parametrize("kind", CLASSES)
def test_constant(kind):
    a = kind(DENSE)

    def f(x):
        scaled = x[0, 0] * a - a.T / x[1, 1]
        product = a * x
        return flat(
            *(a @ x[0], x[0] @ a, a.dot(x), x @ a.T, scaled @ V, np.asarray(a + x)),
            product.toarray() if sp.issparse(product) else product,
            a.multiply(x[0]).toarray(),
            a @ np.ones(3),
        )

    check(f, SQUARE, order=1, backends=())


@pytest.mark.parametrize("kind", CLASSES)
def test_tracked(kind):
    def f(x):
        a = kind(built(x, sp.coo_matrix))
        assert sp.issparse(a) and isinstance(a, kind) and a.shape == (3, 3)
        b = (a @ a.T + 2 * a - K).tocsc()
        return flat(a @ x[:3], V @ a, b.toarray(), a.diagonal(), a.sum(), (a * a).toarray())

    check(f, VALUES, order=1, backends=())


def by_items(x, kind):
    a = kind((3, 3))
    for i in range(3):
        a[i, i] += x[i] ** 2
        a[i, i - 1] = -1.0
        a[i, i] += 2.0
    a[0, :] = x[3:]
    a[1:, 1:] += np.outer(x[:2], x[2:4])
    a.setdiag(x[:2], 1)
    return sla.spsolve(a.tocsr(), V) + a[1, 1]


def through_data(x):
    a, x = K.copy(), x.copy()
    a.data = a.data * x
    b = sp.csr_matrix((x, K.indices, K.indptr), shape=K.shape)
    b.data **= 2
    shared = b.T
    b *= x[0]
    return flat(a @ V, shared @ V, x, b.data, b.nnz)


def from_dense(x):
    a = sp.csr_matrix(DENSE * x[:3])
    b = a.T.tocsr()
    b.data = 1 / b.data
    return flat(a @ V, a.nnz, b @ V)


def factorised(x):
    lu = sla.splu(built(z(x), sp.csc_matrix))
    return flat(lu.solve(V), lu.solve(x[:3], "H"), sla.factorized(built(x).tocsc())(V))


def with_matrices(x):
    a = built(x)
    dense = a.todense()
    degrees = np.asarray(a.sum(axis=1)).ravel()
    return flat(degrees, a.mean(0).A1, (np.linalg.inv(dense) * dense.T).A, sp.diags(degrees) @ V)


CASES = {
    "lil": lambda x: by_items(x, sp.lil_matrix),
    "dok": lambda x: by_items(x, sp.dok_array),
    "csr": lambda x: by_items(x, sp.csr_matrix),
    "data": through_data,
    "from dense": from_dense,
    "splu": factorised,
    "np.matrix": with_matrices,
    "slices": lambda x: flat(built(x)[[0, 2], :][:, 1:].toarray(), built(x)[0, 0], K[1:] @ x[:3]),
    "row": lambda x: built(x, sp.csr_array)[2].toarray(),
    "diags": lambda x: flat(
        sp.diags([x[:2], x[:3] ** 2, [1.0, 2.0]], [-1, 0, 1], format="csc").toarray(),
        sp.diags([x[0], -2.0], [0, 1], shape=(3, 3)) @ V,
        sp.diags_array(x).toarray(),
        sp.spdiags(x.reshape(2, 3), [0, -1], 3, 3).toarray(),
        sp.dia_matrix((x.reshape(2, 3), [0, 1]), shape=(3, 3)) @ V,
    ),
    "blocks": lambda x: flat(
        sp.bmat([[built(x), None], [K, sp.eye(3)]]).toarray(),
        sp.vstack([built(x), K]) @ V,
        sp.block_diag([x.reshape(2, 3), K]).toarray(),
        sp.kron(built(x), sp.eye(2)) @ x,
        sp.triu(built(x), 1).toarray(),
    ),
    "elementwise": lambda x: flat(
        built(x).multiply(K).toarray(), built(x).power(2) @ V, abs(built(x)) @ V, built(x) ** 2 @ V
    ),
    "spsolve": lambda x: flat(sla.spsolve(built(x), V), sla.spsolve(K, x.reshape(3, 2))),
    "constant factors": lambda x: (
        sla.factorized(K.tocsc())(x[:3]) + sla.splu(K.T).solve(x[3:], "T")
    ),
    "triangular": lambda x: sla.spsolve_triangular(sp.tril(built(x), format="csr"), V),
    "inv, norm": lambda x: sla.inv(built(x).tocsc()) @ V * sla.norm(built(x)),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("f", CASES.values(), ids=CASES)
def test_derivatives(f):
    check(f, VALUES, backends=())


def test_an_entry_that_is_zero_keeps_its_derivative():
    gradient = ad.gradient(lambda x: V @ (sp.csr_matrix(x).T @ np.ones(3)), DENSE)
    assert_close(gradient, np.outer(np.ones(3), V))


def test_a_large_constant_stays_sparse():
    a = sp.eye_array(200_000, k=1, format="csr")
    gradient = ad.gradient(lambda x: np.sum(a @ x), np.ones(200_000))
    assert_close(gradient, np.arange(200_000) > 0)
