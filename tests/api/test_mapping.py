"""`vmap` against the Python loop, alone and composed with everything else."""

import collections
import dataclasses
import functools
import gc
import math
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from checks import BACKENDS, assert_close, finite_differences, named
from scipy.integrate import quad, solve_ivp

import dispatchad as ad
from dispatchad import trees

rng = np.random.default_rng(0)
X, OTHER = rng.normal(size=(2, 120, 3))
W = np.array([0.4, -0.7, 1.2])
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Point:
    position: np.ndarray
    mass: float
    name: str = "point"


def loop(f, *arrays):
    return np.array([f(*row) for row in zip(*arrays, strict=True)])


def same(found, expected, tolerance=1e-9):
    assert type(found) is type(expected)
    for a, b in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        assert np.asarray(a).dtype == np.asarray(b).dtype
        assert_close(a * 1, b * 1, tolerance)


def branchy(x):
    r = x @ W
    if r > 1:
        return 2 * r - 1
    if r < -0.5:
        return math.exp(r) * x[0]
    return r**2


def halving(x):
    size, total = 1 + 5 * (x @ x), 0.0
    while size > 1.5:
        size, total = size / 2, total + np.sin(size * x[0])
    return total + size


def root(x):
    return scipy.optimize.brentq(lambda u: u**3 + u - x @ W, -9, 9, xtol=1e-14)


def decay(x):
    def slope(t, u):
        return [-(x[0] ** 2) * u[0] + u[1], x[1] * np.sin(t)]

    return solve_ivp(slope, (0, 1), [1.0, x[2]], rtol=1e-10, atol=1e-12).y[0, -1]


def stored(x):
    out = np.zeros(3)
    out[np.argmax(x)] = x.sum()
    return out @ W


STAGED = (
    branchy,
    halving,
    root,
    decay,
    stored,
    lambda x: np.linalg.slogdet(np.outer(x, x) + np.eye(3))[1],
    lambda x: np.sort(x) @ W if x[0] > 0 else 0,
    lambda x: quad(lambda t: np.exp(-(x[0] ** 2) * t), 0, 1 + x[1] ** 2)[0],
)


@named(*STAGED)
def test_every_order_of_composition(f):
    per_row = ad.prepare(f)
    values, outside = ad.prepare(ad.vmap(f)), ad.vmap(per_row.gradient)
    inside = ad.prepare(ad.vmap(lambda x: ad.gradient(f, x)))
    of_sum = ad.prepare(lambda rows: ad.vmap(f)(rows).sum())
    for rows in (X, OTHER):
        expected = np.array([finite_differences(f, x)[0] for x in rows[:12]])
        assert_close(values(rows), loop(f, rows), 1e-8)
        assert_close(ad.vmap(f)(rows[:5]), loop(f, rows[:5]))
        found = outside(rows)
        assert_close(found[:12], expected, 1e-6)
        assert_close(inside(rows), found, 1e-7)
        assert_close(of_sum.gradient(rows), found, 1e-7)
    assert [one.recordings for one in (per_row, values, inside, of_sum)] == [1] * 4


@pytest.mark.parametrize("backend", BACKENDS)
def test_per_sample_gradients_of_shared_parameters(backend):
    def loss(w, x, label):
        margin = label * (w @ x)
        return (1 - margin) ** 2 if margin < 1 else 0.0

    prepared = ad.prepare(loss, backend=backend)
    batched = ad.vmap(prepared.value_and_gradient, in_axes=(None, 0, 0))
    for w, rows in [(W, X), (-W, OTHER), (2 * W, X)]:
        labels = np.where(rows[:, 0] > 0, 1, -1)
        gap = np.maximum(1 - labels * (rows @ w), 0)
        same(batched(w, rows, labels), (gap**2, -2 * (gap * labels)[:, None] * rows))
    assert prepared.recordings == 1
    assert "once" in prepared.explain()


def test_second_derivatives_and_products():
    def f(x):
        return np.sum(x**3) if x[0] > 0 else np.sum(x**2)

    prepared, is_cubic = ad.prepare(f), (X[:, :1] > 0)
    diagonals = np.where(is_cubic, 6 * X, 2)
    assert_close(ad.vmap(prepared.hessian)(X), diagonals[:, None] * np.eye(3))
    assert_close(ad.vmap(prepared.hvp)(X, OTHER), diagonals * OTHER)
    assert_close(ad.vmap(prepared.jvp, (None, 0))(abs(W), X), X @ (3 * W**2))
    assert_close(ad.hvp(lambda rows: ad.vmap(f)(rows).sum(), X, OTHER), diagonals * OTHER)
    norm = ad.prepare(lambda rows: np.sum(ad.vmap(prepared.gradient)(rows) ** 2))
    assert_close(norm.gradient(X), 2 * np.where(is_cubic, 3 * X**2, 2 * X) * diagonals)
    jacobian = ad.jacobian(ad.vmap(f), X[:6], sparse=True)
    assert_close(jacobian.toarray(), finite_differences(ad.vmap(f), X[:6]), 1e-7)


@pytest.fixture(params=["plain", "prepared", "checked", "around prepared", "eager"])
def run(request):
    """Calls `vmap(f, ...)` in one way, twice, and gives the result."""

    def run(f, args, in_axes=0, out_axes=0, **kwargs):
        if request.param == "around prepared":
            inner = ad.prepare(f)
            mapped = ad.vmap(inner, in_axes, out_axes)
        else:
            mapped = ad.vmap(f, in_axes, out_axes)
        if request.param == "eager":
            return ad.value_and_gradient(
                lambda x: (0.0, mapped(x, *args[1:], **kwargs)), args[0], has_aux=True
            )[0][1]
        if request.param in ("prepared", "checked"):
            mapped = ad.prepare(mapped, check=request.param == "checked")
        return [mapped(*args, **kwargs) for _ in range(3)][-1]

    return run


def test_axes(run):
    cube = rng.normal(size=(2, 3, 120))
    found = run(lambda a, b, c: a * b + c, (cube, X, W), (-1, 0, None), 1)
    assert_close(found, np.moveaxis(cube, -1, 1) * X + W)
    assert_close(run(np.sin, (X.T,), 1, -1), np.sin(X.T))


def test_structured_results(run):
    def f(x):
        low = x.min() if x[0] > 0 else -1.0
        return {"pair": Pair(low, x * 2), "rest": (x[0] > 0, np.argmax(x), [x[0], x[1]], 1j * x)}

    low = np.where(X[:, 0] > 0, X.min(1), -1)
    rest = (X[:, 0] > 0, X.argmax(1), X[:, :2], 1j * X)
    same(run(f, (X,)), {"pair": Pair(low, 2 * X), "rest": rest})
    same(run(lambda x: (x, 2 * x), (X,), 0, (0, 1)), (X, 2 * X.T))
    same(run(lambda x: np.argmax(x), (X,)), X.argmax(1))
    same(run(lambda x: {"a": (x[0], x)}, (X[:2],)), {"a": (X[:2, 0], X[:2])})
    assert run(lambda x: (x, None), (X,))[1] is None


def test_flags_and_indices_are_staged_too():
    prepared = ad.prepare(ad.vmap(lambda x: (x[0] > 0, np.argmax(x), branchy(x))))
    for rows in (X, OTHER):
        same(prepared(rows), (rows[:, 0] > 0, rows.argmax(1), loop(branchy, rows)))
    assert prepared.recordings == 1


def test_structured_arguments(run):
    def f(x, point, table):
        return point.mass * (x @ point.position) + table["each"] + table["all"].sum()

    given = (X, Point(OTHER, 2.0), {"each": X[:, 0], "all": W})
    expected = 2 * (X * OTHER).sum(1) + X[:, 0] + W.sum()
    assert_close(run(f, given, (0, 0, {"each": 0, "all": None})), expected)


def test_keywords(run):
    def f(x, y, scale=1.0):
        return scale * (x @ y)

    assert_close(run(f, (X,), y=OTHER, scale=2.0), 2 * (X * OTHER).sum(1))
    assert_close(run(f, (X,), (0, None), y=W), X @ W)
    assert_close(run(f, (X, W), (0, None), scale=W), np.outer(X @ W, W))


def test_other_sequences(run):
    names, weights = ["a", "b"] * 60, {"a": 1.0, "b": 2.0}
    found = run(lambda x, name, k: x[0] * weights[name] + W[k % 3], (X, names, range(120)))
    assert_close(found, X[:, 0] * np.tile([1, 2], 60) + np.tile(W, 40))
    frame = pd.DataFrame(OTHER, index=np.arange(120)[::-1])
    assert_close(run(np.dot, (X, frame)), (X * OTHER).sum(1))
    assert_close(run(np.dot, (X, OTHER.tolist())), (X * OTHER).sum(1))


def test_gradients_of_structures():
    def loss(p, x):
        return np.sum(np.tanh(p["layers"][0] @ x)) * p["gain"]

    p = {"layers": [X[:2]], "gain": 1.5}
    rows = [ad.gradient(loss, p, args=(x,)) for x in OTHER]
    expected = {
        "layers": [np.array([one["layers"][0] for one in rows])],
        "gain": np.array([one["gain"] for one in rows]),
    }
    within = ad.vmap(lambda p, x: ad.gradient(loss, p, args=(x,)), (None, 0))
    wrapped = ad.prepare(lambda p, rows: within(p, rows))
    for f in (within, ad.prepare(within), wrapped, ad.vmap(ad.prepare(loss).gradient, (None, 0))):
        for _ in range(2):
            same(f(p, OTHER), expected)


def test_nested():
    def distance(a, b):
        gap = np.sum((a - b) ** 2)
        return gap if gap < 4 else 4 * np.sqrt(gap) - 4

    def pairs(f):
        return ad.vmap(ad.vmap(f, (None, 0)), (0, None))

    expected = np.array([[distance(a, b) for b in OTHER[:20]] for a in X])
    prepared, inner = ad.prepare(pairs(distance)), ad.prepare(distance)
    assert_close(pairs(distance)(X, OTHER[:20]), expected)
    prepared(OTHER, X[:20])
    assert_close(prepared(X, OTHER[:20]), expected)
    slopes = pairs(inner.gradient)(X, OTHER[:20])
    assert_close(slopes[7, 3], finite_differences(lambda a: distance(a, OTHER[3]), X[7])[0], 1e-7)
    assert_close(prepared.vjp(X, np.ones((120, 20)), OTHER[:20]), slopes.sum(1))
    assert prepared.recordings == inner.recordings == 1


def test_made_within_a_staged_loop():
    def f(rows):
        for _ in range(30):
            rows = ad.vmap(lambda x: x / 2 if x[0] > 1 else np.sin(x) + 0.2)(rows)
        return rows.sum()

    prepared = ad.prepare(f)
    for rows in (X[:6], OTHER[:6]):
        assert_close(prepared.gradient(rows).ravel(), finite_differences(f, rows)[0], 1e-7)
    assert prepared.recordings == 1


def test_effects_are_those_of_the_loop():
    def f(rows, apply=lambda step, rows: ad.vmap(step)(rows)):
        seen, total = [], [0.0]

        def step(x):
            total[0] = total[0] / 2 + x[0]
            seen.append(x[1] * total[0])
            x[2] *= 2
            return total[0]

        rows = rows.copy()
        return np.sum(apply(step, rows) ** 2) + sum(seen) + np.sum(rows**2)

    expected = [(f(rows, loop), ad.gradient(f, rows, args=loop)) for rows in (X, OTHER)]
    prepared = ad.prepare(f)
    for rows, (value, gradient) in zip((X, OTHER), expected, strict=True):
        assert_close(f(rows), value)
        assert_close(ad.gradient(f, rows), gradient)
        assert_close(prepared.gradient(rows), gradient)


def test_each_row_draws_its_own_numbers():
    def f(x, generator):
        return x[0] * generator.normal()

    expected = X[:, 0] * np.random.default_rng(3).normal(size=(2, 120))
    for mapped in (ad.vmap(ad.prepare(f), (0, None)), ad.prepare(ad.vmap(f, (0, None)))):
        generator = np.random.default_rng(3)
        assert_close([mapped(X, generator), mapped(X, generator)], expected)


def test_what_cannot_be_staged():
    opaque = ad.finite_difference(lambda x: float(np.sum(np.asarray(x, float) ** 2)))

    def f(x):
        return opaque(x) if x[0] > 0 else x[1]

    expected = np.where(X[:, :1] > 0, 2 * X, [0, 1, 0])
    prepared = ad.prepare(f)
    assert_close(ad.vmap(prepared.gradient)(X), expected, 1e-6)
    assert prepared.recordings == 2  # one for each path of a single row
    assert_close(ad.prepare(lambda rows: ad.vmap(f)(rows).sum()).gradient(X), expected, 1e-6)
    assert ad.vmap(lambda x: f"{x[0]:.1f}")(X[:2]).tolist() == [f"{x:.1f}" for x in X[:2, 0]]


def test_changes_to_captured_data_are_seen():
    data, table = X.copy(), {"rows": OTHER.copy()}

    def f(x, y, w):
        return (x + y["rows"]) @ w if x[0] > 0 else 0.0

    whole = ad.prepare(lambda w: ad.vmap(f, (0, 0, None))(data, table, w).sum())
    shift = np.zeros(3)
    each = ad.vmap(ad.prepare(lambda x: np.sum((x - shift) ** 2)).gradient)
    for step in range(4):
        assert_close(whole.gradient(W), (data + table["rows"])[data[:, 0] > 0].sum(0))
        assert_close(each(X), 2 * (X - shift))
        data[:], shift[step % 3] = rng.normal(size=data.shape), step + 1
        table["rows"] = table["rows"] + step // 2


def test_batch_size_may_change():
    prepared = ad.prepare(branchy)
    for count in (120, 3, 101, 120, 1):
        assert_close(ad.vmap(prepared)(X[:count]), loop(branchy, X[:count]))


def test_empty_batch(run):
    def f(x):
        return halving(x), np.outer(x, x).astype(np.float32)

    found = run(f, (X[:0],), 0, (0, 2))
    assert [(one.shape, one.dtype) for one in found] == [((0,), float), ((3, 3, 0), np.float32)]


def test_empty_batch_runs_nothing():
    seen = []
    assert ad.vmap(lambda x: seen.append(x) or 2 * x)(X[:0]).shape == (0, 3)
    assert ad.vmap(lambda x: print(x))(X[:0]).shape == (0,)
    assert not seen
    assert ad.vmap(ad.prepare(branchy).gradient)(X[:0]).shape == (0, 3)
    assert ad.vmap(ad.vmap(np.sin))(np.zeros((0, 7, 2))).shape == (0, 7, 2)
    assert ad.vmap(ad.vmap(np.sin))(np.zeros((7, 0, 2))).shape == (7, 0, 2)
    total = ad.prepare(lambda w, rows: ad.vmap(lambda x: x @ w)(rows).sum() + w @ w)
    assert_close(total.gradient(W, X[:0]), 2 * W)


def test_an_error_in_one_row_is_the_loops():
    def f(x):
        if x[0] > 50:
            raise KeyError("too far")
        return math.sqrt(x[1] + 9)

    for mapped in (ad.vmap(ad.prepare(f).gradient), ad.prepare(ad.vmap(f))):
        mapped(X)
        for place, value, error in [(0, 99, KeyError), (1, -99, ValueError)]:
            rows = X.copy()
            rows[77, place] = value
            with pytest.raises(error):
                mapped(rows)
        assert np.isfinite(mapped(OTHER)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ad.vmap(np.dot)(X, OTHER[:7]), "argument 0 has 120 .* argument 1 has 7"),
        (lambda: ad.prepare(ad.vmap(np.dot))(X, OTHER[:7]), "120 .* 7"),
        (lambda: ad.vmap(len)({"a": X, "b": W}), r"\['a'\] has 120 .*\['b'\] has 3"),
        (lambda: ad.vmap(np.dot)(X, 2.0), "None in in_axes"),
        (lambda: ad.vmap(np.dot, (0,))(X, X), "1 entries.* 2 positional"),
        (lambda: ad.vmap(np.sin, None)(X), "no array"),
        (lambda: ad.vmap(np.sin, 2)(X), "axis 2 of argument 0"),
        (lambda: ad.vmap(np.sin, 0, 2)(X), "axis 2 of the result"),
        (lambda: ad.vmap(np.sin, 0, (0, 0))(X), "do not go with"),
        (lambda: ad.vmap(len, ({"a": 0},))({"a": X, "b": X}), "do not go with"),
        (lambda: ad.vmap(np.sin, "rows"), "in_axes must be"),
        (lambda: ad.vmap(np.sin, 0, None), "out_axes must be"),
        (lambda: ad.vmap(X), "takes a function"),
        (lambda: ad.vmap(ad.GradientTape(branchy, W)), "takes a function"),
        (lambda: ad.vmap(lambda x: x[x > 0])(X), r"\(2,\) in row 0 and \(1,\) in row 3"),
        (lambda: ad.prepare(ad.vmap(lambda x: x[x > 0]))(X), "in row 0"),
        (lambda: ad.vmap(lambda x: (x, x) if x[0] > 0 else x)(X), "structures differ"),
        (lambda: ad.prepare(ad.vmap(lambda x: np.argmax(x) + 2**60))(X), "unprepared"),
    ],
)
def test_input_errors(call, message):
    with pytest.raises(ad.InputError, match=message):
        call()


@ad.vmap
def decorated(x):
    """Its own text."""
    return x @ x


def test_decorator_and_pickles():
    assert decorated.__doc__ == "Its own text."
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    opened = pickle.loads(pickle.dumps(ad.prepare(ad.vmap(branchy, 1))))
    assert_close(opened(X.T), loop(branchy, X))


def test_methods():
    class Model:
        gain = 2.0

        @ad.prepare
        def loss(self, x):
            return self.gain * branchy(x)

        @functools.partial(ad.vmap, in_axes=(None, 0))
        def each(self, x):
            return self.gain * x[0]

    model = Model()
    for model.gain in (2.0, 3.0):
        assert_close(ad.vmap(model.loss)(X), model.gain * loop(branchy, X))
        assert_close(model.each(X), model.gain * X[:, 0])
        assert_close(ad.prepare(model.each)(X), model.gain * X[:, 0])


def test_reset_forgets_the_batch():
    data = W.copy()
    prepared = ad.prepare(lambda x: branchy(x * float(data[0])), frozen=True)
    ad.vmap(prepared)(X)
    data[0] = 5
    prepared.reset()
    assert_close(ad.vmap(prepared)(X), loop(branchy, 5 * X))


def test_large_stacks_survive_a_failed_guard():
    def f(x):
        return np.outer(np.tile(x, 4), np.tile(x, 4)) * math.sqrt(x[0] + 9), x

    mapped, bad = ad.vmap(ad.prepare(f)), X.copy()
    bad[-1, 0] = -99
    first = [mapped(X) for _ in range(3)][-1]
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        mapped(bad)
    same(mapped(np.asfortranarray(OTHER)), ad.vmap(f)(OTHER))
    same(first, ad.vmap(f)(X))


def test_a_result_is_the_callers_own():
    mapped = ad.vmap(ad.prepare(branchy).value_and_gradient)
    first = [mapped(X) for _ in range(3)][-1]
    kept = weakref.ref(first[0]), first[0].copy()
    mapped(OTHER)
    gc.collect()
    assert_close(kept[0](), kept[1])


TABLE = np.arange(5.0) ** 2


@pytest.mark.parametrize(
    ("f", "rows"),
    [
        (lambda b: b[0] + b[1], np.ones((2, 2), bool)),
        (lambda b: ~b, np.array([True, False])),
        (lambda x: x + x, np.array([[200], [3]], "u1")),
        (lambda i: i % 10, np.array([2**53 + 1, 3])),
        (lambda i: TABLE[i], np.arange(300) % 5),
        (lambda i: TABLE[i], [4, 2]),
        (lambda seed: np.random.default_rng(seed).normal(), np.arange(3)),
    ],
)
def test_integer_rows_stay_integers(f, rows):
    for mapped in (ad.prepare(ad.vmap(f)), ad.vmap(ad.prepare(f))):
        for given in (rows, rows[::-1], rows):
            expected, found = loop(f, given), mapped(given)
            assert found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize("count", [0, 3, 110])
def test_a_skipped_call_is_made_once_for_each_row(count):
    seen = []
    note = ad.skip(lambda x: seen.append(float(x)) or 1.0)
    model = ad.prepare(ad.vmap(lambda x: x * note(x)), backend="native")
    rows = np.arange(float(count))
    for _ in range(3):
        model(rows)
    assert seen == 3 * rows.tolist()


def test_rows_that_return_one_work_array():
    work = np.zeros(2)

    def f(x):
        work[:] = 2 * x
        return work

    rows = np.arange(6.0).reshape(3, 2)
    for mapped in (ad.vmap(f), ad.prepare(ad.vmap(f)), ad.vmap(ad.prepare(f))):
        assert_close(mapped(rows), 2 * rows)


def test_checked_rows():
    model, rows = ad.prepare(lambda x: np.sum(x**2), check=True), np.arange(600.0).reshape(-1, 2)
    assert_close(ad.vmap(model.gradient)(rows), 2 * rows)


def test_a_mapped_method_shares_its_instance():
    @dataclasses.dataclass
    class Model:
        weights: np.ndarray

        @ad.vmap
        def scores(self, x):
            return self.weights @ x

        @functools.partial(ad.vmap, in_axes=(None, 1))
        def by_column(self, x):
            return self.weights @ x

    model, rows = Model(np.array([1.0, 2])), np.array([[1.0, 2], [3, 4]])
    assert_close(model.scores(rows), [5, 11])
    assert_close(model.by_column(rows), [7, 10])
    assert_close(ad.gradient(lambda w: Model(w).scores(rows).sum(), model.weights), [4, 6])


def test_jax_rows_give_a_jax_array():
    jnp = pytest.importorskip("jax.numpy")
    rows = jnp.arange(8.0).reshape(4, 2)
    found = ad.vmap(ad.prepare(lambda x: x @ x).gradient)(rows)
    assert type(found) is type(rows)
    assert_close(np.asarray(found), 2 * np.asarray(rows))
