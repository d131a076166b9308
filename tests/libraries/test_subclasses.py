"""Subclasses of ndarray: the user's own, and NumPy's matrices and masked arrays."""

import numpy as np
import pytest
from checks import agrees, named
from scipy import sparse, special

import dispatchad as ad

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


class Weighted(np.ndarray):
    def __new__(cls, values, weight=1.0):
        made = np.asarray(values).view(cls)
        made.weight = weight
        return made

    def __array_finalize__(self, parent):
        self.weight = getattr(parent, "weight", 1.0)

    @property
    def total(self):
        return self.weight * np.asarray(self).sum()

    def sum(self, *args, **kwargs):
        return 2 * super().sum(*args, **kwargs)

    def __getitem__(self, key):
        return super().__getitem__(key) + 1 if type(key) is int else super().__getitem__(key)


class Counted(np.ndarray):
    """Counts its ufuncs, in the way that NumPy's manual suggests."""

    count = 0

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **kwargs):
        def bare(items):
            return tuple(x.view(np.ndarray) if isinstance(x, Counted) else x for x in items)

        kwargs |= {"out": bare(out)} if out else {}
        found = super().__array_ufunc__(ufunc, method, *bare(inputs), **kwargs)
        made = out[0] if out else np.asarray(found).view(Counted)
        made.count = 1 + sum(getattr(x, "count", 0) for x in inputs)
        return made


class Doubling(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return super().__array_wrap__(2 * np.asarray(array), context, return_scalar)


DATA = Weighted([1.0, 2.0, 4.0], 3.0)


def shares_memory_with_its_base(x):
    base = x * 2
    view = base.view(Weighted)
    view[0] = x[1] ** 2
    base[1] = x[0]
    view *= x
    return base * np.asarray(view)


def starts_plain(x):
    made = Weighted(np.zeros(3), 2.0)
    made[1:] = x[:2]
    made += x**2
    return made.total * np.asarray(made)


def is_counted(x):
    y = np.sin(x.view(Counted)) * np.ones(3).view(Counted) + x
    y += 1
    return np.asarray(y) * y.count * np.asarray(y.sum())


@named(
    lambda x: Weighted(x, 3.0).total * (Weighted(x, 2.0) ** 2).total,
    lambda x: (DATA * x).total * (x * DATA).total * (x[0] / DATA).total * np.exp(-x * DATA).total,
    lambda x: (
        Weighted(x, x[0]).reshape(3, 1).T.copy().total * Weighted(x)[1] * Weighted(x)[1:].total
    ),
    lambda x: np.sum(Weighted(x)) * Weighted(x).mean() * Weighted(x).cumsum(),
    lambda x: np.asanyarray(Weighted(x, 2.0)).total * np.array(Weighted(x, 5.0), subok=True).total,
    lambda x: np.concatenate([Weighted(x), DATA]) * np.linalg.norm(Weighted(x)),
    lambda x: special.gammaln(Weighted(x, 2.0)).total * special.logsumexp(np.asarray(Weighted(x))),
    lambda x: x * isinstance(Weighted(x), Weighted) * (type(Weighted(x) + 1) is Weighted),
    lambda x: x * hasattr(Weighted(x), "weight") * (0 < Weighted(x).max() < 9),
    lambda x: sum(Weighted(x)) * float(Weighted(x[0])),
    lambda x: np.sin(x.view(Doubling)) + 1,
    shares_memory_with_its_base,
    starts_plain,
    is_counted,
)
def test_the_users_own(f):
    agrees(f, recordings=1)


M = np.matrix([[2.0, 1, 0], [1, 3, 1], [0.5, 1, 4]])


def stored_in_a_matrix(x):
    a = np.matrix(np.zeros((2, 2)))
    a[0, 0], a[1, :] = x[0], x[1:]
    a *= a
    return a


@named(
    lambda x: M * np.matrix(x).T,
    lambda x: (x * M) * (M @ x).T * x[0] * M[0],
    lambda x: (M + np.diag(x)).I * (np.asmatrix(np.diag(x)) + M) ** 2,
    lambda x: np.multiply(M, x).sum(axis=1) * np.multiply(M, x).mean(axis=0) * (x[0] * M).max(),
    lambda x: (x[0] * M)[:, 1] * (x[1] * M)[0] * (x[2] * M)[1, 1],
    lambda x: np.linalg.solve(M + x[0], np.matrix(x).T).T * np.linalg.inv(M * x[1]),
    lambda x: np.vstack([np.matrix(x), M]).T * np.ones((4, 1)) * np.trace(M * x[0]),
    lambda x: np.dot(M, x).A1 * (x[0] * M).A[0] * np.matrix([[x[0], 1], [2, x[1]]]).std(),
    lambda x: (
        sparse.csr_matrix(np.diag(x) + 1).todense() * M + sparse.csr_matrix(M) * np.matrix(x).T
    ),
    stored_in_a_matrix,
)
def test_matrices(f):
    agrees(f, recordings=1)


SEEN = np.ma.array([1.0, 0.0, 3.0], mask=[False, True, False])


def stored_in_a_masked_array(x):
    a = np.ma.array(x**2)
    a[1] = np.ma.masked
    a[2] = x[0]
    a += x
    return a.filled(7.0)


@named(
    lambda x: ((SEEN - x) ** 2).sum() * np.mean(x * SEEN) * (x[0] + SEEN).std(),
    lambda x: np.ma.masked_less(x, 0.5).mean() * np.ma.masked_where(x > 1, x).max(),
    lambda x: np.ma.log(x - 0.5).filled(2.0) * np.ma.sqrt(x - 1).sum(),
    lambda x: np.exp(SEEN * x).compressed() * (x / SEEN).count(),
    lambda x: np.ma.average(np.ma.array(x, mask=SEEN.mask), weights=x) * np.ma.dot(SEEN, x),
    lambda x: np.ma.masked_invalid(np.where(x > 1, np.nan, x)).cumsum().filled(0),
    lambda x: np.ma.concatenate([SEEN * x, x]).sum() * np.ma.median(SEEN + x),
    lambda x: np.diff(np.ma.array([x[0], x[1], x[2], 1.0], mask=[0, 0, 0, 1])).sum(),
    lambda x: np.ma.where(x > 0.5, SEEN, x).sum() * (SEEN * x)[2],
    stored_in_a_masked_array,
)
def test_masked_arrays(f):
    agrees(f, recordings=1)


def test_a_masked_output_is_refused():
    with pytest.raises(ad.InputError, match="masked entries"):
        ad.jacobian(lambda x: SEEN * x, np.ones(3))


def test_an_auxiliary_instance_is_real():
    (_, aux), _ = ad.value_and_gradient(lambda x: (x @ x, DATA * x), np.ones(3), has_aux=True)
    assert type(aux) is Weighted and aux.total == 21


def test_the_trace_of_a_matrix_is_a_matrix():
    agrees(lambda x: np.matrix([[x[0], 1], [x[1], x[2] ** 2]]).trace()[0, 0])
