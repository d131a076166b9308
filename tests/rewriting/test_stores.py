"""Tracked values stored into arrays that were plain."""

import copy
import types

import numpy as np
import pytest
from checks import assert_close, check

import dispatchad as ad

X = np.array([0.3, 0.7, 1.9])
T = np.array([1.0, 2.0, 4.0])
STATE = types.SimpleNamespace(values=np.ones(3), rows=[np.ones(3)])
SOUND, SHARED = [], []


def sound(f):
    SOUND.append(f)
    return f


def shared(f):
    SHARED.append(f)
    return f


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(3),
        lambda: np.ones(3),
        lambda: np.full(3, 2.0),
        lambda: np.eye(3)[0],
        lambda: np.zeros_like(T),
        lambda: np.full_like(T, 2),
        lambda: np.array([1.0, 2.0, 3.0]),
        lambda: T.copy(),
        lambda: np.copy(T),
        lambda: copy.copy(T),
        lambda: copy.deepcopy(T),
        lambda: T.astype(float),
        lambda: T.flatten(),
        lambda: 0 * T,
        lambda: -T,
        lambda: T[[2, 1, 0]],
        lambda: (T + 1)[::-1],
        lambda: np.sin(T),
        lambda: np.linspace(0, 1, 3),
        lambda: np.arange(3.0),
        lambda: np.tile(1.0, 3),
        lambda: np.diag(np.diag(T) * 1) + 0,
        lambda: np.r_[1.0, T[1:]],
        lambda: np.random.default_rng(0).normal(size=3),
    ],
)
def test_store_into_new_array(make):
    def f(x):
        y, z = make(), make()
        y[0] = x[1]
        y[1:] += x[:2] * y[0]
        z *= x
        return y * z

    check(f, X)


@sound
def several_targets(x):
    y, z = 0 * T, 1 * T
    y[0], y[1], z[2] = x
    y[2] = z[0] = last = x[0] * x[1]
    (y[0], _), [z[1], *_] = (y[1] * last, 0), x
    return y * z


@sound
def chained_subscripts(x):
    grid = np.outer(T, T)
    grid[0][1] = x[0]
    other = T[:, None] + T
    other[1][1:] *= x[1]
    return grid @ other


@sound
def attributes(x):
    box = types.SimpleNamespace(a=2 * T, b=np.sin(T), c=-T)
    box.a[0] = x[0]
    box.b += x
    box.c[1:] -= x[1:]
    return box.a * box.b * box.c


@sound
def containers(x):
    rows, table = [i * T for i in range(3)], {"k": [T**2]}
    rows[1][0] = x[0]
    rows[2] += x
    table["k"][0][1] *= x[1]
    return sum(rows) * table["k"][0]


@sound
def deep_copy_of_outside_state(x):
    state = copy.deepcopy(STATE)
    state.values[0] = x[0]
    state.rows[0] *= x
    return state.values * state.rows[0]


@sound
def masks_and_computed_indices(x):
    y, z, w = 1 * T, 2 * T, 3 * T
    y[x > 0.5] = 0
    z[np.argmax(x)] = 7
    w[T > 1] = x[1:]
    return x * y * z * w


@sound
def shared_with_a_closure(x):
    y = 0 * T

    def total():
        return y.sum()

    y[0] = x[0]
    return total() ** 2


@sound
def stored_by_a_closure(x):
    y = 0 * T

    def put(i):
        y[i] = x[i] ** 2

    def scale():
        nonlocal z
        z *= x

    z = 1 * T
    put(0)
    put(2)
    scale()
    return y * z


def fill(out, x):
    out[1:] = x[:2] ** 2


@sound
def filled_by_a_helper(x):
    y = np.ones(3)
    fill(y, x)
    return y


@sound
def read_before_the_store(x):
    y = 1 * T
    before = y * x
    y[0] = x[2]
    return before * y


@sound
def integers_truncate(x):
    y = np.array([0, 0, 0])
    y[0] = x[2]
    return y * x


@sound
def annotated_store(x):
    y = 1 * T
    y[0]: float = x[0]
    return y


@sound
def second_name(x):
    y = alias = 0 * T
    y[0] = x[0]
    return alias.sum()


@sound
def live_view(x):
    y = 0 * T
    view = y[:2]
    y += x
    return view.sum()


@sound
def through_a_view(x):
    y = 0 * T
    view = y[:2]
    view[0] = x[0]
    return y.sum()


@sound
def filled_by_numpy(x):
    a, b, c, d = np.outer(T, T), 2 * T, 3 * T, np.sin(T)
    np.fill_diagonal(a, x)
    np.add.at(b, [0, 0, 2], x)
    np.put(c, [0, 2], x[:2])
    np.copyto(d, x, where=T > 1)
    e: np.ndarray = -T
    np.multiply(e, x, out=e)
    return a @ (b * c * d * e)


@sound
def filled_through_attributes_and_methods(x):
    a, b, c = np.outer(T, T), 1 * T, 1j * T
    a.flat[::4] += x
    b.fill(x[0])
    c.real = x
    return a @ (b * abs(c))


def with_jitter(matrix, jitter):
    matrix[0, 0] += jitter
    return matrix


@sound
def arithmetic_filled_by_helpers(x):
    y, matrix = 2 * T, np.outer(T, T)
    fill(y, x)
    matrix = with_jitter(matrix, x[2])
    return matrix @ y


@sound
def rows_in_a_loop(x):
    matrix = np.outer(T, T)
    for i, row in enumerate(matrix):
        row[i] = x[i] ** 2
    return matrix @ T


@sound
def kept_in_a_list(x):
    y = np.sin(T)
    history = [y]
    y[1:] += x[:2]
    return history[0] * y


@pytest.mark.parametrize("f", SOUND)
def test_promotion(f):
    check(f, X)


@shared
def outside_array_filled_by_numpy(x):
    y = T
    np.put(y, [0], x[0])
    return y.sum()


@shared
def view_of_outside_array_filled_by_a_helper(x):
    y = T[:]
    fill(y, x)
    return y.sum()


@shared
def repeated_row(x):
    rows = [0 * T] * 2
    rows[0][0] = x[0]
    return rows[1].sum()


@shared
def outside_attribute(x):
    STATE.values[0] = x[0]
    return STATE.values.sum()


@shared
def outside_container(x):
    STATE.rows[0] += x
    return STATE.rows[0].sum()


@shared
def outside_global(x):
    T[0] = x[0]
    return T.sum()


@pytest.mark.parametrize("f", SHARED)
def test_a_shared_array_is_a_workspace(f):
    def afresh(x):
        T[:], STATE.values[:], STATE.rows[0][:] = [1, 2, 4], 1, 1
        return f(x) ** 2

    try:
        check(afresh, X, recordings=None)
    finally:
        T[:] = [1, 2, 4]
    assert type(STATE.values) is type(STATE.rows[0]) is np.ndarray


def test_args_stored_into_a_shared_array_are_guarded():
    def f(x, weight):
        rows = [1 * T] * 2
        rows[0][0] = weight
        return rows[1] @ x

    assert_close(ad.gradient(ad.GradientTape(f, X, args=(1.0,)), X, args=(5.0,)), [5, 2, 4])
