"""Recorded code does what plain Python does."""

import bdb
import math
import pickle
import queue
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pandas as pd
import pytest
from checks import assert_close, check, finite_differences

import dispatchad as ad
from dispatchad.rewriting import promotion

X = np.array([0.7, 1.3, -0.4])
FRAME = pd.DataFrame({"t": [0.0, 1.0, 2.0], "y": [1.0, 2.0, 4.0]})
DEFAULT, CUT = np.ones(3), 0.5
CASES = {}


def case(f):
    CASES[f.__name__] = f
    return f


@case
def match_on_bools(x):
    a, b, c = x.tolist()
    match (a > 0, {"b": b > 0}):
        case (True, {"b": True}):
            return a * b
        case (False, _):
            return a * c
    return c


@case
def numpys_bool_is_not_pythons(x):
    match x[0] > 0:
        case True:
            return x[2]
    return x[0] * x[1] if (x[0] > 0) is np.True_ and (x[0] > 0) is not True else x[1]


@case
def match_on_types_and_values(x):
    match [float(x[0]), x, np.sign(x[0])]:
        case [float(v), True | False, _]:
            return v
        case [float(v), np.ndarray(shape=(3,)), 1.0]:
            return v * v
    return x[1]


@case
def two_bools_compared_by_identity(x):
    a, b, c = x.tolist()
    return a * b if (a > 0) is (b > 0) is not (c > 0) else c


@case
def key_formatted_from_a_position(x):
    table = {"k0": 1.0, "k1": 2.0, "k2": 3.0}
    return table["k{}".format(np.argmax(x))] * x[0]  # noqa: UP032


@case
def key_built_in_pieces(x):
    table = {"k" + str(np.argmin(x)): 3.0}
    return table.get("k2", 1.0) * x[0]


@case
def key_kept_in_an_attribute(x):
    own = types.SimpleNamespace()
    own.key = f"k{np.argmax(x)}"
    own.factor = {"k0": 1.0, "k1": 2.0, "k2": 3.0}[own.key]
    return own.factor * x[0]


@case
def sign_read_from_text(x):
    return x[0] ** 2 if f"{x[0]:.2f}"[0] == "-" else x[1] ** 2


@case
def chained_store_reads_its_container_first(x):
    rows = [[0.0]]

    def grow():
        rows.append([1.0])
        return 0

    rows[-1][grow()] = x[0] ** 2
    rows[-1][grow()] += x[1]
    return rows[0][0] + 3 * rows[1][0] + 5 * rows[2][0]


@case
def helper_stores_into_the_callers_array(x):
    def step(u, k):
        u[1:] = u[1:] + k * u[:-1]
        return u[-1]

    u = np.ones(3)
    return sum(step(u, x[0]) for _ in range(3)) * x[1]


@case
def query_with_a_local_and_a_global(x):
    cut = 1.5  # noqa: F841
    return FRAME.query("@CUT < t < @cut")["y"].sum() * x[0] + pd.eval("cut * CUT") * x[1]


@case
def locals_and_vars(x):
    k = 2.0
    assert vars()["k"] == locals()["k"] == k and "k" in dir()
    u = DEFAULT + 1
    locals()
    u[0] = x[0]
    return u @ x


class Node:
    def __init__(self, parent, value):
        self.parent, self.value = parent, value

    @property
    def total(self):
        return self.value if self.parent is None else self.value + self.parent.total

    def __getitem__(self, power):
        return self.value**power + (0 if self.parent is None else self.parent[power])


@case
def deep_recursion(x):
    node = Node(None, x[0])
    for _ in range(300):
        node = Node(node, x[1])
    return (node.total + node[2]) / 300


@case
def threads_that_fill_one_array(x):
    out = DEFAULT * 0

    def work(i):
        out[i] = math.exp(x[i])

    threads = [threading.Thread(target=work, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return out


class Worker(threading.Thread):
    def run(self):
        self.result = math.sin(self.inbox.get())


@case
def thread_that_waits_for_another(x):
    worker = Worker()
    worker.inbox = queue.Queue()
    worker.start()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: worker.inbox.put(math.exp(x[0])))
    worker.join()
    return worker.result


@case
def pools(x):
    with ThreadPoolExecutor(2) as executor, ThreadPool(2) as pool:
        first = sum(executor.map(lambda i, v: math.sin(i * v), range(9), x))
        return first + sum(pool.starmap(math.atan2, zip(x, x[::-1] + 3, strict=True)))


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_the_plain_function_on_both_sides_of_zero(name):
    limit = sys.getrecursionlimit()
    check(CASES[name], X, -X, order=1, recordings=None, backends=("numpy",))
    assert sys.getrecursionlimit() == limit


def is_flagged(x, lam):
    return np.sum(x) + (lam * np.sum(x**2) if (lam > 0) is True else 0)


def is_numpys(x, lam):
    return x @ x * (2 if isinstance(lam, np.floating) else 1)


def matches_numpys(x, lam):
    match [lam]:
        case [np.float64()]:
            return x @ x
    return x[0]


def is_twice(x, a, b):
    return np.sum(x**2 * a) if b is a else np.sum(x * b)


def is_default(x, weights):
    return np.sum(x**2) if weights is DEFAULT or id(weights) == id(FRAME) else x @ x * x[0]


@pytest.mark.parametrize(
    ("f", "calls"),
    [
        (is_flagged, [(0.5,), (-0.5,), (np.float64(0.5),)]),
        (is_numpys, [(0.5,), (np.float64(0.5),)]),
        (matches_numpys, [(np.float64(0.5),), (0.5,)]),
        (is_twice, [(DEFAULT, DEFAULT), (DEFAULT, DEFAULT.copy())]),
        (is_default, [(DEFAULT.copy(),), (DEFAULT,), (FRAME,), (FRAME.copy(),)]),
    ],
)
def test_identity_of_arguments(f, calls):
    model = ad.prepare(f, backend="numpy")
    for args in calls * 3:
        expected = finite_differences(lambda x, args=args: f(x, *args), X)[0]
        assert_close(model.gradient(X, *args), expected, 1e-7)


def test_text_that_is_only_shown_pins_nothing(capsys):
    def describe(y):
        return f"loss {y:.3f}"

    def f(x):
        y = x @ x
        print("{}: {}".format(np.argmax(x), describe(y)))  # noqa: UP032
        return y

    model = ad.prepare(f, backend="numpy")
    assert_close([model.gradient(k * X) for k in (1, -2, 3)], [2 * k * X for k in (1, -2, 3)])
    assert (model.recordings, capsys.readouterr().out) == (1, "1: loss 2.340\n")


def test_a_refusal_in_a_thread_that_was_already_running_is_not_lost():
    inbox, outbox = queue.Queue(), queue.Queue()

    def serve():
        try:
            outbox.put(math.exp(inbox.get()))
        except TypeError:
            outbox.put(0.0)

    threading.Thread(target=serve).start()
    with pytest.raises(ad.UntrackedError):
        ad.gradient(lambda x: inbox.put(x[0]) or outbox.get() + x[1], X)


def test_a_value_pasted_into_an_expression_for_pandas_is_refused():
    with pytest.raises(ad.UntrackedError):
        ad.gradient(lambda x: FRAME.eval(f"y * {x[1]}").sum(), X)


def test_a_refusal_in_a_worker_is_not_lost():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: pickle.dumps(x[0]))
        return x[1]

    with pytest.raises(ad.UntrackedError):
        ad.gradient(f, X)


def test_stopping_in_a_debugger():
    def f(x):
        u = DEFAULT * 2
        u[0] = x[0]
        return u @ x

    class Stepping(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code.co_name == "f":
                seen.append(repr(frame.f_locals))

    seen = []
    assert_close(Stepping().runcall(ad.gradient, f, X), [1.4, 2, 2])
    assert len(seen) == 3


def test_endless_recursion_raises():
    node = Node(None, 1.0)
    node.parent = node
    for differentiate in (ad.gradient, ad.GradientTape):
        with pytest.raises(RecursionError):
            differentiate(lambda x: node.total + node[2], X)


def test_a_shared_array_is_not_promoted():
    def step(u, k):
        u[0] = k
        return 0.0

    def f(x):
        u = DEFAULT + 1
        return step(u, x[0]) + u @ x

    assert_close(ad.gradient(f, X), [2 * X[0], *(DEFAULT + 1)[1:]])


def test_promotion_is_turned_off_where_names_are_not_counted(monkeypatch):
    def f(x):
        u = DEFAULT + 1
        u[0] = x[0]
        return u @ x

    assert promotion.counts_names()
    monkeypatch.setattr(promotion, "is_unshared", lambda *_: True)
    monkeypatch.setattr(promotion, "counts_names", promotion.counts_names.__wrapped__)
    assert not promotion.counts_names()
    assert_close(ad.gradient(f, X), [2 * X[0], *(DEFAULT + 1)[1:]])


@pytest.mark.parametrize("by_tape", [False, True])
def test_check_compares_with_the_plain_function(by_tape):
    scope = {"np": np}
    exec("def f(x): return x @ x * (1 if [type][0](x) is np.ndarray else 2)", scope)
    f = scope["f"]
    with pytest.raises(ad.StaleTapeError, match="on plain numbers"):
        if by_tape:
            ad.gradient(ad.compile(ad.GradientTape(f, X), check=True), X)
        else:
            ad.prepare(f, check=True).gradient(X)
