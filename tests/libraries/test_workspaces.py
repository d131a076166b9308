"""Stores into arrays that were made outside the function or have other names, and caches."""

import functools
import hashlib

import numpy as np
import pytest
from checks import agrees, assert_close, named
from scipy import sparse
from scipy.integrate import solve_ivp

import dispatchad as ad

X = np.array([0.7, 1.3, 0.4])


class Model:
    def __init__(self):
        self.work, self.grid = np.ones(3), np.asfortranarray(np.arange(12.0).reshape(3, 4))
        self.row, self.corner = self.grid[1], self.grid[::-2, 1:].T


def whole(x, m):
    m.work[:] = np.sin(x)
    return m.work @ m.work


def by_element(x, m):
    for i in range(3):
        m.work[i] = x[i] ** 2
    return max(m.work) * sum(m.work) * np.array(list(map(abs, m.work)))


def accumulated(x, m):
    m.work.fill(0)
    for i in range(3):
        m.work[i] += x[i]
        m.work *= x
    return m.work


def through_out(x, m):
    np.multiply(x, x, out=m.work)
    np.exp(m.work, out=m.work)
    return m.work * (0 < m.work[0] < 9)


def through_functions(x, m):
    np.copyto(m.work, x)
    np.fill_diagonal(m.grid, m.work**2)
    return m.grid.sum(axis=0)


def through_other_views(x, m):
    m.row[1:] = x
    m.corner[0] = x[:2] ** 2
    return m.grid @ m.row * m.corner.sum()


def in_a_long_loop(x, m):
    level = x
    for _ in range(300):
        m.work[:] = np.cos(level)
        level = level + 0.001 * m.work if m.work[0] > 0.2 else level - 0.001 * m.work
    return level


def in_a_solver(x, m):
    def rates(t, y):
        m.work[:] = -x * y
        return m.work.copy()

    return solve_ivp(rates, (0, 1), np.ones(3), rtol=1e-10, atol=1e-12).y[:, -1]


@named(whole, by_element, accumulated, through_out, through_other_views, in_a_long_loop)
def test_an_outside_array_is_replayed(f):
    agrees(functools.partial(f, m=Model()), recordings=1)


@named(through_functions, in_a_solver)
def test_an_outside_array(f):
    agrees(functools.partial(f, m=Model()))


@named(whole, by_element, accumulated, through_out, through_functions, through_other_views)
def test_it_is_left_as_the_plain_function_would(f):
    ours, plain = Model(), Model()
    arrays = dict(vars(ours))
    ad.jacobian(f, X, args=(ours,)), f(X, plain)
    for name, array in arrays.items():
        assert getattr(ours, name) is array
        assert_close(array, getattr(plain, name))


def test_it_is_restored_after_an_error():
    m = Model()

    def f(x):
        m.work[1:] = x[1:]
        raise KeyError

    with pytest.raises(KeyError):
        ad.gradient(f, X)
    assert_close(m.work, [1, *X[1:]])


def test_a_replay_sees_the_part_that_is_not_overwritten():
    m = Model()

    def f(x):
        m.work[1:] = x[1:]
        return m.work.prod()

    prepared = ad.prepare(f)
    for first, recordings in [(1.0, 1), (1.0, 1), (5.0, 2)]:
        m.work[0] = first
        assert_close(prepared.gradient(X), [0, first * X[2], first * X[1]])
        assert prepared.recordings == recordings


def test_an_array_that_carries_state_is_not_replayed():
    m = Model()

    def f(x):
        m.work += x
        return m.work @ m.work

    prepared = ad.prepare(f)
    for calls in range(1, 4):
        assert_close(prepared.gradient(X), 2 * (1 + calls * X))


def test_state_that_is_printed_first_is_not_replayed():
    m = Model()

    def f(x):
        print(m.work)
        m.work += x
        return m.work @ m.work

    prepared = ad.prepare(f)
    for calls in range(1, 4):
        assert_close(prepared.gradient(X), 2 * (1 + calls * X))


def with_two_names(x):
    a = np.arange(3.0) + 1
    holder = {"same": a, "part": a[1:]}
    a[1] = x[0] ** 2
    holder["part"] *= x[1:]
    return holder["same"] * a * (holder["same"] is a)


def made_at_the_first_call(x, kept={}):  # noqa: B006
    work = kept.setdefault("work", np.zeros(3))
    for i in range(3):
        work[i] = x[i] ** 2
    return work * 1


@named(with_two_names, made_at_the_first_call)
def test_an_array_of_its_own(f):
    agrees(f)


@pytest.mark.parametrize(
    ("how", "code"),
    [
        ("read", "lambda: m.work[0] + 0"),
        ("written", "lambda: [m.work.__setitem__][0](0, 1.0) or 0"),
    ],
)
def test_code_that_is_not_seen_cannot_lose_the_derivative(how, code):
    m = Model()
    hidden = eval(code, {"m": m})

    def f(x):
        m.work[:] = x
        return x[0] + hidden()

    with pytest.raises(ad.UntrackedError, match=how):
        ad.gradient(f, X)
    assert np.isfinite(m.work).all()


def test_a_foreign_buffer_is_refused():
    shared = np.frombuffer(bytearray(24))
    with pytest.raises(ad.UntrackedError, match="foreign buffer"):
        ad.gradient(lambda x: shared.__setitem__(..., x) or shared[0], X)
    assert not shared.any()


@pytest.mark.parametrize("same", [np.array_equal, np.allclose, lambda a, b: tuple(a) == tuple(b)])
def test_a_cache_of_the_last_call(same):
    last = []

    def f(x):
        if not last or not same(x, last[0]):
            last[:] = x.copy(), np.sum(x**3)
        return last[1] * x[0]

    expected = 3 * X**2 * X[0] + [np.sum(X**3), 0, 0]
    for gradient in (functools.partial(ad.gradient, f), ad.prepare(f).gradient) * 2:
        assert_close(gradient(X), expected)


@pytest.mark.parametrize("same", [np.array_equal, np.allclose, lambda a, b: (a == b).all()])
def test_a_cache_in_workspaces(same):
    at, result = np.zeros(3), np.zeros(3)

    def f(x):
        if not same(x, at):
            at[:], result[:] = x, x**3
        return result.sum()

    for gradient in (functools.partial(ad.gradient, f), ad.prepare(f).gradient) * 2:
        assert_close(gradient(X), 3 * X**2)


@named(
    lambda x: x.tobytes(),
    lambda x: (x.shape, x.copy().tobytes() + b"!"),
    lambda x: hash(tuple(x)),
    lambda x: hash(x.tobytes()),
    lambda x: hashlib.sha1(x).hexdigest(),
)
def test_a_key_never_finds_a_plain_result(f):
    cache, misses = {}, []

    def cached(x):
        if f(x) not in cache:
            cache[f(x)] = np.sum(x**3)
            misses.append(1)
        return cache[f(x)]

    cached(X)
    for _ in range(2):
        assert_close(ad.gradient(lambda x: cached(x) + cached(x), X), 6 * X**2)
    assert len(misses) == 3


def test_a_key_of_floats():
    cache = {}

    def f(x):
        return cache.setdefault(tuple(x), np.sum(x**3))

    for _ in range(2):
        assert_close(ad.gradient(f, X), 3 * X**2)
    f(2 * X)
    with pytest.warns(ad.FragileDerivativeWarning):
        ad.gradient(f, 2 * X)


def test_bytes_for_a_function_with_a_cache():
    cubes = functools.cache(lambda raw: np.frombuffer(raw) ** 3)
    agrees(lambda x: cubes(x.tobytes()))


def cached_by(key, way):
    cache = {}

    def tested(x):
        if key(x) not in cache:
            cache[key(x)] = np.sin(x).sum()
        return cache[key(x)]

    def got(x):
        found = cache.get(key(x))
        return cache.setdefault(key(x), np.sin(x).sum()) if found is None else found

    def tried(x):
        try:
            return cache[key(x)]
        except KeyError:
            cache[key(x)] = np.sin(x).sum()
            return cache[key(x)]

    return lambda x: [tested, got, tried][way](x) + [tested, got, tried][way](x)


@pytest.mark.parametrize("way", range(3))
@pytest.mark.parametrize(
    "key",
    [
        lambda x: tuple(np.round(x, 10)),
        lambda x: np.round(x, 8).tobytes(),
        lambda x: (round(x[0], 6), "energy"),
        lambda x: str(x),
        lambda x: f"{x[0]:.12g},{x[1]:.12g}",
    ],
)
def test_rounded_and_printed_keys(key, way):
    f = cached_by(key, way)
    prepared = ad.prepare(f)
    for gradient in [functools.partial(ad.gradient, f)] * 2 + [prepared.gradient] * 2:
        assert_close(gradient(X), 2 * np.cos(X))
    f(2 * X)
    for gradient in (functools.partial(ad.gradient, f), prepared.gradient):
        with pytest.warns(ad.FragileDerivativeWarning, match="cached"):
            gradient(2 * X)


def test_a_table_with_coarse_keys_is_no_cache():
    table = {"0.7": 2.0, 1.3: 3.0}
    found = ad.gradient(lambda x: table[f"{x[0]:.1f}"] * x[0] + table[round(x[1], 1)] * x[1], X)
    assert_close(found, [2, 3, 0])


@pytest.mark.parametrize("kind", ["csr", "csc", "lil", "dok"])
def test_an_outside_sparse_matrix_is_left_plain(kind):
    matrix = sparse.eye_array(3).asformat(kind)

    def f(x):
        matrix.setdiag(x)
        matrix[0, 0] = 2 * x[0]
        return np.sum(matrix @ x)

    prepared = ad.prepare(f)
    for x in (X, X, 2 * X, 3 * X):
        assert_close(ad.gradient(f, x), 2 * x * [2, 1, 1])
        assert_close(sparse.linalg.spsolve(matrix.tocsc(), x), [0.5, 1, 1])
        assert_close(prepared.gradient(x), 2 * x * [2, 1, 1])


def test_a_part_of_a_complex_array():
    work = np.zeros(3, complex)

    def f(x):
        work.real, work.imag = x, 1.0
        return abs(work.sum())

    agrees(f)


@pytest.mark.filterwarnings("error")
def test_complex_work_arrays_and_outputs_are_checked_in_both_parts():
    x, reals, numbers = np.array([1.0, 2.0]), np.zeros(2), np.zeros(2, complex)
    kept_reals, kept_parts = memoryview(reals), memoryview(numbers.view(float))

    def seen(x):
        reals[:] = x * x
        return 1j * reals

    def into_imaginary_part(x):
        reals[:] = x * x
        y = x + 0j
        y.imag = kept_reals[0]
        return y

    def from_imaginary_part(x):
        numbers[:] = 1j * x * x
        return x * kept_parts[1]

    assert np.allclose(ad.jvp(seen, x, np.ones(2))[1], 2j * x)
    for f in (into_imaginary_part, from_imaginary_part):
        with pytest.raises(ad.UntrackedError, match="was read by code"):
            ad.jvp(f, x, np.ones(2))
