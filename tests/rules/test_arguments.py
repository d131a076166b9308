"""What `stop_gradient`, `skip`, `finite_difference` and `primitive` do with unusual containers."""

import collections
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from checks import assert_close, check
from scipy.spatial.transform import Rotation

import dispatchad as ad

X = np.array([0.7, -1.3, 2.1])
MATRIX = scipy.sparse.csr_array([[1.0, 0, 2], [0, 3, 0]])


def as_objects(x):
    return np.array(list(x), object)


OPENED = {
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda box: box.x.sum()),
    "object array": (as_objects, lambda box: box[0] + box[2]),
    "series": (lambda x: pd.Series(x, list("abc")), lambda box: box.std() + box["b"]),
}
CLOSED = {
    "deque": collections.deque,
    "sparse": scipy.sparse.diags_array,
    "rotation": Rotation.from_rotvec,
}


@pytest.mark.parametrize("name", OPENED)
def test_stop_gradient_reaches_inside(name):
    pack, read = OPENED[name]
    tape = ad.GradientTape(lambda x: x[1] * read(ad.stop_gradient(pack(x))), X)
    assert_close(ad.gradient(tape, 2 * X), [0, read(pack(2 * X)), 0])


@pytest.mark.parametrize("name", CLOSED)
def test_stop_gradient_refuses_what_it_cannot_open(name):
    def f(x):
        ad.stop_gradient({"part": CLOSED[name](x)})
        return x[0]

    with pytest.raises(ad.NoRuleError, match="cannot look inside"):
        ad.gradient(f, X)


def test_a_sparse_matrix_reaches_a_primitive_and_its_rule():
    product = ad.primitive(lambda matrix, x: matrix @ x)
    ad.pullback_of(product)(lambda dy, y, matrix, x: (None, matrix.T @ dy))
    check(lambda x: product(MATRIX, x) ** 2, X, backends=())


def test_a_series_reaches_a_black_box_with_its_labels():
    series = pd.Series([1.0, 2.0, 4.0], list("abc"))
    box = ad.finite_difference(lambda data, x: data.std() * x[0])
    assert_close(ad.gradient(lambda x: box(series, x), X), [series.std(), 0, 0], 1e-7)


def test_a_black_box_may_return_a_namespace():
    box = ad.finite_difference(lambda x: types.SimpleNamespace(total=x @ x))
    assert_close(ad.gradient(lambda x: box(x).total, X), 2 * X, 1e-7)


@pytest.mark.parametrize("pack", [collections.deque, pd.DataFrame])
def test_a_black_box_must_return_numbers_that_can_be_found(pack):
    box = ad.finite_difference(pack)
    with pytest.raises(ad.NoRuleError, match="Return an array"):
        ad.gradient(lambda x: x[0] * np.sum(box(x)[0]), X)


def test_a_tracked_series_reaches_a_black_box_with_its_labels():
    def spread(series):
        return series.std() + series["b"]

    def boxed(x):
        return ad.finite_difference(spread)(pd.Series(x, list("abc")))

    exact = ad.gradient(lambda x: spread(pd.Series(x, list("abc"))), X)
    assert_close(ad.gradient(boxed, X), exact, 1e-7)
