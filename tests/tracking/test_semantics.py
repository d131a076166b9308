"""Tracked arrays behave as NumPy's: `check` compares values as well as derivatives."""

import tracemalloc

import numpy as np
import pytest
from checks import BACKENDS, check

import dispatchad as ad

X = np.random.default_rng(0).uniform(0.5, 2, (3, 4, 2))
S = np.s_
KEYS = [
    *(
        1,
        -1,
        S[::-1],
        S[1:, ::-2],
        S[..., 0],
        S[None, 1, ..., None],
        S[5:],
        (),
        S[1, 2, 0],
        S[1, 2, 0, ...],
    ),
    *(
        [2, 0, 2],
        S[:, [3, 3, 0]],
        S[[0, 2], :, [1, 0]],
        S[1, :, [1, 0]],
        S[[[0], [2]], [1, 3]],
        S[..., [1], 0],
    ),
    *(
        S[:, [0], ..., [1]],
        [],
        X > 1,
        X[..., 0] > 1,
        S[:, X[0] > 1],
        True,
        S[np.int32(1), np.array(2)],
    ),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing(key):
    def f(x):
        y = x * x
        y[key] = 2 * x[key] + y[key][...]
        y[key] *= x[0, 0, 0]
        return np.concatenate([y.ravel(), np.ravel(y[key] * x[key])])

    assert ad.jvp(lambda x: x[key], X, X)[0].shape == X[key].shape
    check(f, X)


VIEWS = [
    lambda y: y.T,
    lambda y: y.reshape(6, 4)[1::2],
    lambda y: y.T.reshape(-1),  # a copy
    lambda y: y[1:, 1:][::-1, 0],
    lambda y: y.transpose(1, 2, 0)[1],
    lambda y: np.squeeze(y[:1]).ravel(),
    lambda y: y[np.argmax(y[:, 0, 0])],
    lambda y: y.reshape(4, 6, order="F"),
]


@pytest.mark.parametrize("view_of", VIEWS)
def test_views_share_their_base(view_of):
    def f(x):
        y = np.sin(x)
        view = view_of(y)
        earlier = np.sum(view**2)
        view[0] *= x[0, 0, 0]
        y[2] += x[1]
        np.multiply(view, earlier, out=view)
        return np.concatenate([y.ravel(), view.ravel()])

    check(f, X, backends=BACKENDS)


def overlapping_update(x):
    y = x.ravel() * 1
    y[1:] += y[:-1] ** 2
    y[:-2] = y[2:]
    return y


def recurrence(x):
    rows = np.zeros((4, 8))
    rows[0] = x[0].ravel()
    for i in range(1, 4):
        rows[i] = np.sin(rows[i - 1]) * x[i - 1].ravel()
    return rows


def masked_update(x):
    y = x - 1
    y[y < 0] = 0.5
    return np.add(y, x**2, out=y, where=x > 1.2)


def reused_plain_buffer(x):
    total, weights = 0, np.linspace(1, 2, 600)
    for _ in range(3):
        total = total + np.sum(weights[:, None] * x.ravel() ** 2)
        weights[5] *= 3
    return total


def many_pieces(x):
    return np.concatenate([x[:, i % 4] ** 2 if i % 3 else np.ones((3, 1)) for i in range(300)], -1)


@pytest.mark.parametrize(
    "f", [overlapping_update, recurrence, masked_update, reused_plain_buffer, many_pieces]
)
def test_programs(f):
    check(f, X, backends=("numpy", "native"))


@pytest.mark.parametrize(
    "key", [3, -4, [0, 3], (0, 0, 0, 0), 1.5, np.ones(2, bool), ([0, 1], [0, 1, 2])], ids=str
)
def test_bad_index(key):
    with pytest.raises(IndexError):
        ad.jacobian(lambda x: x[key], X)


def test_plain_alias_of_a_constant_array_sees_a_store():
    def f(x):
        y = np.zeros(2)
        alias = y.__array__()
        y[0] = x[0]
        return np.sum(alias)

    assert list(ad.gradient(f, np.ones(2))) == [1, 0]


@pytest.mark.parametrize("backend", [None, "numpy", "native"])
def test_element_loop_never_copies_its_array(backend):
    size, steps = 100_000, 200

    def f(x):
        y = np.zeros(size)
        for i in range(1, steps):
            y[i] = 0.5 * y[i - 1] + x[i] ** 2
        return np.sum(y)

    x = np.ones(size)
    tracemalloc.start()
    gradient = ad.gradient(f if backend is None else ad.compile(ad.GradientTape(f, x), backend), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(gradient[1:steps], 4 * (1 - 0.5 ** np.arange(steps - 1, 0, -1)))
    assert peak < steps / 4 * x.nbytes


def test_an_element_of_an_imaginary_part():
    assert list(ad.gradient(lambda x: ((x + 1j * x) ** 2).imag[1], [1.0, 2.0])) == [0, 8]


@pytest.mark.parametrize(
    "make",
    [
        lambda t: np.sort(t, 0),
        lambda t: np.sort(t.T, 0),
        lambda t: np.partition(t, 1, 1),
        lambda t: np.maximum.accumulate(t, 1),
        lambda t: np.add.reduceat(t, [0, 1], 1),
        lambda t: np.quantile(t, [0.2, 0.6], 1),
        lambda t: t[:, [2, 0]],
        lambda t: t[..., np.array([True, True])],
        lambda t: t[[1, 0]],
    ],
)
def test_a_reshape_of_a_result_is_a_view_just_where_numpy_s_is(make):
    def f(x):
        made = make(x.reshape(2, 3, 2))
        flat = made.reshape(-1)
        flat *= flat
        return made

    check(f, np.sin(np.arange(12.0) ** 2))


def test_an_empty_mask_fits_any_axis():
    assert ad.gradient(lambda x: x[np.zeros(0, bool)].sum() + x[0], [1.0, 2.0]).tolist() == [1, 0]
