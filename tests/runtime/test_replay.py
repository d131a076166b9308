import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0])
SCALE = 2.0


@pytest.fixture(params=[None, *BACKENDS])
def taped(request):
    def make(f, x, **options):
        tape = ad.GradientTape(f, x, **options)
        return tape if request.param is None else ad.compile(tape, request.param)

    return make


def test_a_write_to_one_argument_shows_in_another_that_overlaps_it(taped):
    def f(x, work, data):
        work[0] = 5.0
        return x @ data

    tape = taped(f, X, args=(np.ones(3), np.ones(3)))
    for is_first_call in (False, True):
        for _ in range(0 if is_first_call else 3):
            assert list(ad.gradient(tape, X, args=(np.ones(3), np.ones(3)))) == [1, 1, 1]
        shared = np.ones(3)
        assert list(ad.gradient(tape, X, args=(shared[::-1], shared))) == [1, 1, 5]
        tape.reset()


def test_branches_keep_both_versions(taped):
    calls = []

    def f(x):
        calls.append(1)
        return x[0] * x[2] if x[0] > x[1] else np.sum(x**3)

    tape = taped(f, X)
    for _ in range(3):
        assert_close(ad.gradient(tape, X), [X[2], 0, X[0]])
        assert_close(ad.gradient(tape, -X), 3 * X**2)
    assert tape.recordings == len(calls) == 2


def test_masks_shapes_and_dtypes_record_again(taped):
    tape = taped(lambda x: np.mean(x[x > 0] ** 2), X)
    for x, recordings in [
        (X[::-1], 1),
        (X[[1, 0, 2]], 1),
        (abs(X), 2),
        (X[:2], 3),
        (X.astype("f4"), 4),
    ]:
        assert_close(ad.gradient(tape, x), 2 * x * (x > 0) / np.sum(x > 0), 1e-6)
        assert tape.recordings == recordings


def test_computed_index_needs_no_new_recording_but_stays_in_bounds(taped):
    tape = taped(lambda x, at: x[np.argmax(x)] ** 2 + np.sum(x[at]), X, args=(np.array([0, 0]),))
    assert_close(ad.gradient(tape, -X, args=(np.array([-1, 0]),)), [1, 2.4, 1])
    assert tape.recordings == 1
    result = np.full(3, 7.0)
    with pytest.raises(IndexError):
        ad.gradient_(result, tape, X, args=(np.array([0, 10**12]),))
    assert list(result) == [7, 7, 7]


def test_exceptions_are_branches(taped):
    def f(x):
        try:
            np.linalg.cholesky(np.diag(x))
        except np.linalg.LinAlgError:
            return -np.sum(x)
        return x @ x

    tape = taped(f, X)
    for _ in range(2):
        assert_close(ad.gradient(tape, abs(X)), 2 * abs(X))
        assert_close(ad.gradient(tape, X), -np.ones(3))


def test_floating_point_errors_are_branches(taped):
    def f(x):
        with np.errstate(invalid="raise"):
            return np.sum(np.log(x))

    with pytest.raises(FloatingPointError):
        ad.gradient(taped(f, abs(X)), X)


class Settings:
    def __init__(self, weight):
        self.weight = weight


def test_what_in_args_is_free(taped):
    def f(x, data, power, settings):
        return np.sum(data["a"][0] * data["t"] * x**power) * settings.weight

    settings = Settings(1.0)
    tape = taped(f, X, args=({"a": [X], "t": 1.0}, 2, settings))
    assert_close(ad.gradient(tape, X), 2 * X**2)
    for t, power, weight, recordings in [
        (3.0, 2, 1.0, 1),
        (np.float64(4), 2, 1.0, 1),
        (3.0, 3, 1.0, 2),
        (3.0, 3, 5.0, 3),
    ]:
        settings.weight = weight
        gradient = ad.gradient(tape, X, args=({"a": [2 * X], "t": t}, power, settings))
        assert_close(gradient, 2 * weight * t * power * X**power)
        assert tape.recordings == recordings


def test_python_floats_in_args_keep_their_errors(taped):
    tape = taped(lambda x, t: np.sum(x) * (1 / t), X, args=(np.float64(2),))
    assert_close(ad.gradient(tape, X, args=(4.0,)), [0.25] * 3)
    with pytest.raises(ZeroDivisionError):
        ad.gradient(tape, X, args=(0.0,))
    with np.errstate(divide="ignore"):
        assert np.isposinf(ad.gradient(tape, X, args=(np.float64(0),))).all()


def test_value_is_not_frozen(taped):
    assert_close(ad.gradient(taped(lambda x: x @ ad.value(x), X), 2 * X), 2 * X)


def test_frozen_data_is_copied_until_reset(taped):
    data = X.copy()
    tape = taped(lambda x: x @ data, X, frozen=True)
    checked = ad.compile(tape, check=True)
    assert_close(ad.gradient(checked, X), X)
    data *= 2
    assert_close(ad.gradient(tape, X), X)
    with pytest.raises(ad.StaleTapeError, match="reset"):
        ad.gradient(checked, X)
    tape.reset()
    assert_close(ad.gradient(tape, X), 2 * X)


class Model:
    shared = 1.0

    def __init__(self):
        self.weight, self.calls = 1.0, 0

    def loss(self, x):
        self.calls += 1
        return self.shared * self.weight * SCALE * np.sum(x)


def test_rebound_variables_are_noticed(taped, monkeypatch):
    model, factor = Model(), 1.0
    tape = taped(lambda x: factor * model.loss(x), X)
    slopes = [ad.gradient(tape, X)[0]]
    model.loss(X)  # a counter of the function's own is no reason to record
    slopes.append(ad.gradient(tape, X)[0])
    for change in [(model, "weight", 3.0), (Model, "shared", 5.0)]:
        monkeypatch.setattr(*change)
        slopes.append(ad.gradient(tape, X)[0])
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    slopes.append(ad.gradient(tape, X)[0])
    factor = 2.0
    assert [*slopes, ad.gradient(tape, X)[0]] == [2, 2, 6, 30, 60, 120]
    assert tape.recordings == 5


def test_changing_paths_fall_back_with_one_warning(step_by_step):
    def f(t):
        total = t
        for _ in range(int(t)):
            total = total + t
        return total

    tape = ad.compile(ad.DerivativeTape(f, 0.5))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [ad.derivative(tape, n + 0.5) for n in range(60)] == list(range(1, 61))
    assert len(caught) == 1
    assert f"{__file__}:{f.__code__.co_firstlineno + 2}" in str(caught[0].message)
    assert tape.recordings < 20


def test_threads_share_a_tape(taped):
    def f(x):
        return np.sum(np.sin(x) ** 2) if x[0] > 0 else np.sum(x)

    tape, barrier = taped(f, np.ones(30_000)), threading.Barrier(4)

    def work(seed):
        x = np.random.default_rng(seed).random(30_000) * (-1) ** seed
        barrier.wait()
        return all(
            np.allclose(ad.gradient(tape, x), np.sin(2 * x) if x[0] > 0 else 1) for _ in range(20)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_listing():
    tape = ad.GradientTape(lambda x: np.sum(np.sin(x[1:])), X)
    assert len(tape) == 3
    assert "sin(v1)" in str(tape)


@pytest.mark.parametrize("order", ["A", "K"])
def test_memory_order_of_inputs_is_followed(taped, order):
    def f(x, data):
        return x.ravel(order)[1] * data.ravel(order)[1]

    grid = np.arange(4.0).reshape(2, 2)
    tape = taped(f, grid, args=(grid,))
    assert_close(ad.gradient(tape, grid.T, args=(grid.T,)), [[0, 0], [1, 0]])
    assert_close(ad.gradient(tape, grid, args=(grid,)), [[0, 1], [0, 0]])
    assert tape.recordings == 2


@pytest.mark.parametrize("orders", ["CF", "FC"])
def test_a_write_through_a_reshape_holds_a_tape_to_one_memory_order(taped, orders):
    def f(a):
        b = a * a
        b.ravel()[0] = 0
        return b.sum()

    first, second = (np.ones((2, 2), order=order) for order in orders)
    tape = taped(f, first)
    assert [ad.value_and_gradient(tape, a)[0] for a in (first, second)] == [f(first), f(second)]
