"""A replay follows each way in which the state that a function reads can change."""

import array
import collections
import contextvars
import copy
import ctypes
import functools
import glob
import math
import multiprocessing
import os
import sqlite3
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from checks import assert_close, finite_differences
from scipy import integrate, interpolate, optimize, stats
from scipy.sparse.linalg import aslinearoperator

import dispatchad as ad

X = np.array([0.7, 1.3, -0.4])
CASES = {}
SCALE = 1.0


def case(make):
    """`make` returns a function, and what changes the state that it reads."""
    CASES[make.__name__] = make
    return make


def squares(x):
    return np.sum(x**2)


def setter(owner, name, value):
    return functools.partial(setattr, owner, name, value)


def storer(container, key, value):
    return functools.partial(container.__setitem__, key, value)


@case
def dict_entry():
    config = {"a": 1.0}
    return lambda x: config["a"] * squares(x), storer(config, "a", 2.0)


@case
def missing_entry():
    config = {}
    return lambda x: config.get("a", 1.0) * squares(x), storer(config, "a", 2.0)


@case
def key_that_appears():
    config = {}
    return lambda x: (2 if "a" in config else 1) * squares(x), storer(config, "a", None)


@case
def list_that_grows():
    data = [1.0, 2.0]
    return lambda x: data[-1] * squares(x), functools.partial(data.append, 3.0)


@case
def empty_list_that_is_filled():
    penalties = []
    return lambda x: squares(x) * (2 if penalties else 1), functools.partial(penalties.append, 1)


@case
def rows_that_are_unpacked():
    rows = [[1.0, 2.0], [3.0, 4.0]]
    return lambda x: sum(a * x[0] ** 2 + b for a, b in rows), storer(rows[1], 0, 9.0)


@case
def array_scaled_in_place():
    weights = np.array([1.0, 2.0, 3.0])
    return lambda x: np.sum(weights * x**2), functools.partial(weights.__imul__, 10)


@case
def base_of_a_view():
    table = np.ones((3, 4))
    column = table[:, 1]
    return lambda x: np.sum(np.exp(column) * x**2), storer(table, (2, 1), 0.5)


@case
def array_reshaped_in_place():
    table = np.arange(6.0).reshape(2, 3).copy()
    return lambda x: np.sum(table[1]) * squares(x), functools.partial(
        table.resize, (3, 2), refcheck=False
    )


@case
def index_array():
    group = np.array([0, 0, 1])
    return lambda x: squares(x[group]), storer(group, 0, 2)


@case
def array_that_is_stored():
    start = np.ones(3)

    def f(x):
        u = np.zeros((2, 3))
        u[0], u[1] = start, x
        return squares(u[0] * u[1])

    return f, storer(start, 1, 3.0)


@case
def array_of_objects():
    cells = np.array([{"k": 1.0}, {"k": 2.0}])
    return lambda x: cells[1]["k"] * squares(x), storer(cells[1], "k", 5.0)


@case
def field_of_a_record_array():
    rows = np.ones(3, [("t", float), ("y", float)])
    return lambda x: np.sum(rows["y"] * x**2), storer(rows, 1, (1.0, 7.0))


@case
def masked_array():
    data = np.ma.array([1.0, 2.0, 3.0], mask=False)
    return lambda x: data.sum() * squares(x), storer(data, 1, np.ma.masked)


@case
def array_that_was_read_only():
    weights = np.ones(3)
    weights.flags.writeable = False

    def change():
        weights.flags.writeable = True
        weights[0] = 4.0

    return lambda x: np.sum(weights * x**2), change


@case
def buffer_of_floats():
    weights = array.array("d", [1, 2, 3])
    return lambda x: np.sum(np.frombuffer(weights) * x**2), storer(weights, 0, 5.0)


@case
def c_double():
    number = ctypes.c_double(1.0)
    return lambda x: number.value * squares(x), setter(number, "value", 2.0)


@case
def dataframe_column():
    frame = pd.DataFrame({"y": [1.0, 2.0, 3.0]})
    return lambda x: squares(frame["y"].values - x), storer(frame, "y", [3.0, 4.0, 5.0])


@case
def dataframe_cell():
    frame = pd.DataFrame({"y": [1.0, 2.0, 3.0]})
    return lambda x: np.sum((frame.y - x) ** 2), storer(frame.loc, (1, "y"), 9.0)


@case
def dataframe_text_that_selects():
    frame = pd.DataFrame({"y": [1.0, 2.0, 3.0], "site": list("aab")})
    return lambda x: frame.y[frame.site == "a"].sum() * squares(x), storer(
        frame.loc, (2, "site"), "a"
    )


@case
def dataframe_categories():
    frame = pd.DataFrame({"site": pd.Categorical(list("aab"))})
    return lambda x: squares(x[frame.site.cat.codes.values]), storer(frame.loc, (0, "site"), "b")


@case
def dataframe_nullable_column():
    frame = pd.DataFrame({"y": pd.array([1.0, 2.0], "Float64")})
    return lambda x: float(frame["y"].sum()) * squares(x), storer(frame.loc, (0, "y"), pd.NA)


@case
def dataframe_row_added():
    frame = pd.DataFrame({"y": [1.0, 2.0, 3.0]})
    return lambda x: len(frame) * squares(x), storer(frame.loc, 3, 4.0)


@case
def series_entry():
    rates = pd.Series({"birth": 1.0, "death": 2.0})
    return lambda x: rates["death"] * squares(x), storer(rates, "death", 4.0)


@case
def sparse_data():
    matrix = scipy.sparse.csr_array(np.eye(3))
    return lambda x: squares(matrix @ x), storer(matrix.data, 1, 5.0)


@case
def interpolant_coefficients():
    spline = interpolate.CubicSpline([-1, 0, 1, 2], [1.0, 0.0, 1.0, 3.0])
    return lambda x: np.sum(spline(x)), functools.partial(spline.c.__imul__, 2)


@case
def polynomial_coefficients():
    polynomial = np.poly1d([1.0, 2.0, 3.0])
    return lambda x: np.sum(polynomial(x)), storer(polynomial.coeffs, 0, 5.0)


@case
def frozen_distribution():
    normal = stats.norm(scale=2.0)
    return lambda x: np.sum(normal.logpdf(x)), storer(normal.kwds, "scale", 3.0)


@case
def attribute_that_f_normalises():
    model = types.SimpleNamespace(w=[1.0, 1.0, 1.0])

    def f(x):
        model.w = np.asarray(model.w)
        return np.sum(model.w * x**2)

    return f, setter(model, "w", [2.0, 2.0, 2.0])


@case
def attribute_that_appears():
    model = types.SimpleNamespace()
    return lambda x: getattr(model, "k", 1.0) * squares(x), setter(model, "k", 2.0)


@case
def attribute_of_a_function():
    def helper(x):
        return helper.k * squares(x)

    helper.k = 1.0
    return helper, setter(helper, "k", 2.0)


@case
def copied_settings():
    base = types.SimpleNamespace(a=1.0)

    def f(x):
        own = copy.copy(base)
        own.x = x
        return own.a * squares(own.x)

    return f, setter(base, "a", 2.0)


@case
def attribute_behind_bool():
    class Switch:
        on = False

        def __bool__(self):
            return self.on

    switch = Switch()
    return lambda x: ((switch and 2) or 1) * squares(x), setter(switch, "on", True)


@case
def attribute_behind_an_ordering():
    class Ranked:
        def __init__(self, rank, k):
            self.rank, self.k = rank, k

        def __lt__(self, other):
            return self.rank < other.rank

    items = [Ranked(1, 2.0), Ranked(2, 3.0)]
    return lambda x: min(one for one in items).k * squares(x), setter(items[0], "rank", 5)


@case
def attribute_behind_array():
    class Table:
        values = np.ones(3)

        def __array__(self, dtype=None, copy=None):
            return self.values

    table = Table()
    return lambda x: np.sum(np.exp(table) * x**2), storer(Table.values, 0, 2.0)


@case
def cached_property_cleared():
    class Model:
        k = 1.0

        @functools.cached_property
        def weights(self):
            return np.full(3, self.k)

    model = Model()

    def change():
        model.k = 2.0
        del model.weights

    return lambda x: np.sum(model.weights * x**2), change


def model_and_class():
    class Base:
        def energy(self, x):
            return squares(x)

    class Model(Base):
        def loss(self, x):
            return super().energy(x)

        def __call__(self, x):
            return self.energy(x)

    return Model(), Model, Base


def cubic(self, x):
    return np.sum(x**3)


@case
def method_replaced():
    model, _, base = model_and_class()
    return lambda x: model.energy(x), setter(base, "energy", cubic)


@case
def method_overridden():
    model, kind, _ = model_and_class()
    return model, setter(kind, "energy", cubic)


@case
def method_behind_super():
    model, _, base = model_and_class()
    return model.loss, setter(base, "energy", cubic)


@case
def method_of_a_new_instance():
    _, kind, base = model_and_class()
    return lambda x: kind().energy(x), setter(base, "energy", cubic)


@case
def method_shadowed_on_the_instance():
    model, _, _ = model_and_class()
    return model, setter(model, "energy", functools.partial(cubic, None))


@case
def call_replaced():
    model, kind, _ = model_and_class()
    return model, setter(kind, "__call__", cubic)


@case
def class_swapped():
    model, kind, _ = model_and_class()
    return lambda x: model.energy(x), setter(
        model, "__class__", type("New", (kind,), {"energy": cubic})
    )


@case
def code_swapped():
    def energy(self, x):
        return np.sum(x**2)

    return lambda x: energy(None, x), setter(energy, "__code__", cubic.__code__)


@case
def mutable_default():
    def energy(x, *, options={"k": 1.0}):  # noqa: B006
        return options["k"] * squares(x)

    return energy, storer(energy.__kwdefaults__["options"], "k", 2.0)


@case
def cache_cleared():
    state = {"k": 1.0}
    weights = functools.lru_cache(lambda n: np.full(n, state["k"]))
    return lambda x: np.sum(weights(3) * x**2), lambda: (state.update(k=2.0), weights.cache_clear())


@case
def cached_result_changed():
    weights = functools.cache(lambda n: np.ones(n))
    return lambda x: np.sum(weights(3) * x**2), storer(weights(3), 0, 5.0)


def new_module(**values):
    module = sys.modules["watched_settings"] = types.ModuleType("watched_settings")
    vars(module).update(values)
    return module


def importing(x):
    from watched_settings import k

    return k * squares(x)


@case
def name_imported_inside():
    return importing, setter(new_module(k=1.0), "k", 2.0)


@case
def module_replaced():
    new_module(k=1.0)
    return importing, functools.partial(new_module, k=2.0)


@case
def global_by_its_name():
    globals()["SCALE"] = 1.0
    return lambda x: globals()["SCALE"] * squares(x), storer(globals(), "SCALE", 2.0)


@case
def global_in_eval():
    globals()["SCALE"] = 1.0
    return lambda x: eval("SCALE * x @ x"), storer(globals(), "SCALE", 2.0)


@case
def global_in_a_function_without_source():
    scope = {"table": {"k": 1.0}}
    exec("def f(x): return table['k'] * x @ x", scope)
    return scope["f"], storer(scope["table"], "k", 2.0)


@case
def value_in_a_pattern():
    modes = types.SimpleNamespace(fast=1)

    def f(x):
        match 1:
            case modes.fast:
                return squares(x)
        return np.sum(x**3)

    return f, setter(modes, "fast", 2)


@case
def environment_variable():
    os.environ["WATCHED_K"] = "1"
    return lambda x: float(os.getenv("WATCHED_K")) * squares(x), storer(
        os.environ, "WATCHED_K", "2"
    )


@case
def environment():
    os.environ["WATCHED_K"] = "1"
    return lambda x: float(os.environ["WATCHED_K"]) * squares(x), storer(
        os.environ, "WATCHED_K", "2"
    )


@case
def context_variable():
    k = contextvars.ContextVar("k", default=1.0)
    return lambda x: k.get() * squares(x), functools.partial(k.set, 2.0)


@case
def thread_local():
    local = threading.local()
    local.k = 1.0
    return lambda x: local.k * squares(x), setter(local, "k", 2.0)


@case
def event():
    done = threading.Event()
    return lambda x: (2 if done.is_set() else 1) * squares(x), done.set


@case
def dataframe_attrs():
    frame = pd.DataFrame({"y": [1.0]})
    frame.attrs["k"] = 1.0
    return lambda x: frame.attrs["k"] * squares(x), storer(frame.attrs, "k", 2.0)


@case
def series_name():
    series = pd.Series([1.0], name=1.0)
    return lambda x: series.name * squares(x), setter(series, "name", 2.0)


@case
def class_swapped_behind_a_call():
    model, kind, _ = model_and_class()
    return model, setter(model, "__class__", type("New", (kind,), {"__call__": cubic}))


@case
def class_swapped_behind_isinstance():
    model, kind, base = model_and_class()
    return lambda x: (1 + isinstance(model, kind)) * squares(x), setter(model, "__class__", base)


@case
def chain_of_mappings():
    defaults = {"k": 1.0}
    settings = collections.ChainMap({}, types.MappingProxyType(defaults))
    return lambda x: settings["k"] * squares(x), storer(defaults, "k", 2.0)


@case
def read_in_another_thread():
    config = {"k": 1.0}

    def term(v):
        return config["k"] * math.sin(v)

    def f(x):
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(term, x))

    return f, storer(config, "k", 2.0)


@case
def read_by_an_integrand():
    rates = np.array([1.0])

    def integrand(t, a):
        return np.exp(-rates[0] * a * t)

    return lambda x: integrate.quad(integrand, 0, 1, args=(x[0],))[0], storer(rates, 0, 2.0)


@case
def returned_by_a_right_hand_side():
    rates = np.array([1.0])
    return lambda x: integrate.odeint(lambda y, t: rates, x[:1], [0, 1])[1, 0] ** 2, storer(
        rates, 0, 2.0
    )


@case
def read_by_a_method_that_a_library_calls():
    config = {"k": 1.0}

    class Doubling:
        shape, dtype = (3, 3), float

        def matvec(self, v):
            return config["k"] * v

    doubling = Doubling()
    return lambda x: (aslinearoperator(doubling) @ X) @ x, storer(config, "k", 2.0)


@case
def read_by_a_class_that_code_without_source_makes():
    config = {"k": 1.0}

    class Model:
        def __init__(self):
            self.k = config["k"]

    scope = {"Model": Model}
    exec("def f(x): return Model().k * x @ x", scope)
    return scope["f"], storer(config, "k", 2.0)


@case
def read_by_a_plain_solve():
    model = types.SimpleNamespace(k=2.0)

    def residual(t, given):
        return t * t - given.k

    return lambda x: optimize.brentq(residual, 0, 9, args=(model,)) * squares(x), setter(
        model, "k", 3.0
    )


@case
def read_by_a_callback_that_is_not_rewritten():
    config = {"k": 2.0}

    def distance(t):
        return (t[0] - config["k"]) ** 2

    return lambda x: optimize.brute(distance, [(0, 4)], Ns=5, finish=None) * squares(x), storer(
        config, "k", 3.0
    )


@case
def read_by_an_inner_derivative():
    config = {"k": 1.0}
    inner = ad.prepare(lambda y: config["k"] * np.sum(y**3))
    return lambda x: np.sum(inner.gradient(x)), storer(config, "k", 2.0)


@pytest.mark.parametrize("name", CASES)
def test_a_replay_follows(name):
    f, change = CASES[name]()
    tape, model = ad.compile(ad.GradientTape(f, X), "numpy"), ad.prepare(f, backend="numpy")
    for _ in range(3):
        before = [ad.gradient(tape, X), model.gradient(X)][0]
    assert max(tape.recordings, model.recordings) <= 2
    change()
    found = [ad.gradient(tape, 1.01 * X), model.gradient(1.01 * X)]
    assert_close(found, [finite_differences(f, 1.01 * X)[0]] * 2, 1e-6)
    assert not np.allclose(before, ad.gradient(tape, X))


def test_a_file_that_is_written_again(tmp_path):
    path = tmp_path / "weights.txt"

    def f(x):
        with open(tmp_path / "log.txt", "a") as log:
            log.write("called\n")
        return np.loadtxt(path) @ x + float(path.read_text().split()[0]) * x[0]

    model = ad.prepare(f, backend="numpy")
    for text, expected in [("1 2 3", [2, 2, 3]), ("4 5 66", [8, 5, 66])]:
        path.write_text(text)
        assert [list(model.gradient(X)) for _ in range(3)] == [expected] * 3
    assert model.reasons == [f"the file {path} had been changed in place"]


@pytest.mark.parametrize(
    "listed",
    [
        os.listdir,
        lambda folder: folder.glob("*.txt"),
        lambda folder: folder.rglob("*.txt"),
        lambda folder: glob.glob(f"{folder}/*.txt"),
    ],
)
def test_a_file_that_is_added_to_a_folder(tmp_path, listed):
    model = ad.prepare(lambda x: len(list(listed(tmp_path))) * x[0], backend="numpy")
    assert [model.gradient(X)[0] for _ in range(3)] == [0] * 3
    (tmp_path / "new.txt").touch()
    assert model.gradient(X)[0] == 1


def test_arrays_that_stay_in_their_files(tmp_path):
    np.savez(tmp_path / "archive.npz", weights=X)
    np.save(tmp_path / "mapped.npy", X)
    mapped = np.load(tmp_path / "mapped.npy", mmap_mode="r+")
    with np.load(tmp_path / "archive.npz") as archive:
        model = ad.prepare(lambda x: (archive["weights"] + mapped) @ x, backend="numpy")
        assert_close([model.gradient(X) for _ in range(3)], [2 * X] * 3)
        assert model.recordings == 1
        mapped[:] = 0
        assert_close(model.gradient(X), X)


def test_a_value_that_processes_share():
    shared = multiprocessing.Value("d")
    model = ad.prepare(lambda x: shared.value * x[0])
    for k in range(3):
        shared.value = k
        assert model.gradient(X)[0] == k


def test_a_database_is_asked_at_each_call():
    base = sqlite3.connect(":memory:")
    base.execute("create table rates (k)")
    model = ad.prepare(lambda x: base.execute("select total(k) from rates").fetchone()[0] * x[0])
    for k in range(3):
        assert model.gradient(X)[0] == k
        base.execute("insert into rates values (1)")
    base.close()


def test_what_was_not_read_may_change():
    frame = pd.DataFrame({"y": [1.0, 2.0, 3.0], "other": 0.0, "name": list("abc")})
    config, table = {"k": 2.0, "step": 0}, np.ones((100, 3))
    model = ad.prepare(lambda x: config["k"] * (frame["y"].values * np.exp(table[0]) @ x) / np.e)
    for step in range(4):
        frame["other"], frame["name"], config["step"], table[1:] = step, str(step), step, step
        config["k"] = float("2")  # another object, but the same number
        assert_close(model.gradient(X), [2, 4, 6])
    assert model.recordings == 1


def test_a_setting_that_goes_back_and_forth_keeps_both_versions():
    config = {}
    model = ad.prepare(lambda x: np.sum(x ** config["power"]))
    for power in [2, 3] * 20:
        config["power"] = power
        assert_close(model.gradient(X), power * X ** (power - 1))
    assert model.reasons == ["config had been changed in place"]
