"""State that the function changes itself: it records again if that matters, and only then."""

import dataclasses
import itertools
import logging
import os
import queue
import threading
import types

import numpy as np
import pytest
from checks import assert_close
from scipy import integrate

import dispatchad as ad

X = np.array([0.7, 1.3, -0.4])


def slopes(model, *args, calls=7):
    return [model.gradient(X, *args)[0] for _ in range(calls)]


class Loader:
    def __init__(self):
        self.data, self.position = np.repeat([[1.0], [2.0], [3.0]], 3, 1), 0

    def __next__(self):
        batch = self.data[self.position]
        self.position = (self.position + 1) % 3
        return batch


@dataclasses.dataclass
class RecordLoader:
    data: np.ndarray = dataclasses.field(default_factory=lambda: Loader().data)
    position: int = 0
    __next__ = Loader.__next__


def cycling():
    return itertools.cycle(Loader().data)


def generating():
    yield from cycling()


@pytest.mark.parametrize("make", [Loader, RecordLoader, cycling, generating])
@pytest.mark.parametrize("frozen", [False, True])
def test_batches_keep_coming(make, frozen):
    given, captured = make(), make()
    assert slopes(ad.prepare(lambda x, b: next(b) @ x, frozen=frozen), given) == [1, 2, 3] * 2 + [1]
    model = ad.prepare(lambda x: next(captured) @ x, frozen=frozen)
    assert slopes(model) == [1, 2, 3] * 2 + [1]
    assert "changed what it read of" in model.reasons[0]


def test_code_without_source_draws_afresh():
    scope = {"rng": np.random.default_rng(0)}
    exec("def f(x): return rng.random() * x[0]", scope)
    assert slopes(ad.prepare(scope["f"])) == list(np.random.default_rng(0).random(7))


def test_a_function_that_stops_changing_its_state_is_replayed_again():
    waiting = list(range(20))
    model = ad.prepare(lambda x: (waiting.pop() if waiting else -1) * x[0], backend="numpy")
    assert slopes(model, calls=50) == [*range(19, -1, -1), *[-1] * 30]
    assert 20 < model.recordings < 40


@pytest.mark.parametrize("kind", [queue.Queue, queue.SimpleQueue])
def test_a_queue_is_read_at_each_call(kind):
    waiting = kind()
    model = ad.prepare(lambda x: waiting.get() * x[0])
    for k in range(4):
        waiting.put(k)
        assert model.gradient(X)[0] == k


def test_a_clock_in_args_advances():
    def f(x, state):
        state["t"] += state["step"]
        return state["t"] * x[0]

    state = {"t": 0.0, "step": 0.5}
    assert slopes(ad.prepare(f), state, calls=4) == [0.5, 1, 1.5, 2]
    assert state == {"t": 2.0, "step": 0.5} and type(state["t"]) is float


class Counting:
    def __init__(self):
        self.calls, self.scale, self.log, self.counts = 0, 1.0, [], {"f": 0}
        self.best, self.trace, self.work = np.inf, np.zeros(50), np.zeros(3)
        self.head, self.lock, self.entries = self.work[:1], threading.Lock(), self.log
        self.options = types.SimpleNamespace(scale=1.0)
        self.schedule = self

    @property
    def factor(self):
        return self.scale

    @factor.setter
    def factor(self, value):
        self.scale = value

    def add(self, value):
        self.scale = value

    def locked(self, x):
        with self.lock:
            self.calls += 1
        return x[0]

    def written_to_a_file(self, x):
        with open(os.devnull, "a") as log:
            log.write(f"{x[0]}\n")
        return x[0]

    def sampled(self, x):
        self.calls += 1
        if self.calls % 100 == 0:
            self.log.append(ad.value(x))
        return x[0]

    def annealed_in_a_view(self, x):
        self.work[0] += 1
        return self.head[0] * x[0]

    def switched_by_a_setter(self, x):
        self.calls += 1
        if self.calls > 5:
            self.factor = 2.0
        return self.scale * x[0]

    def switched_by_a_method(self, x):
        self.calls += 1
        if self.calls > 5:
            self.schedule.add(2.0)
        return self.scale * x[0]

    def switched_among_keywords(self, x):
        self.calls += 1
        if self.calls > 5:
            self.options.scale = 2.0
        return dict(**vars(self.options))["scale"] * x[0]

    def switched_in_an_alias(self, x):
        self.calls += 1
        if self.calls == 6:
            self.log.append(None)
        return (1 + len(self.entries)) * x[0]

    def counter(self, x):
        self.calls += 1
        return x[0]

    def counter_spelled_out(self, x):
        self.calls = self.calls + 1
        self.counts["f"] = self.counts.get("f", 0) + 1
        return x[0]

    def printed(self, x):
        self.calls += 1
        count = self.calls
        if count % 10 == 1:
            message = f"call {count}: {x[0]:.3f}"
            print(message)
            logging.getLogger(__name__).info("call %d", self.calls)
        return x[0]

    def history(self, x):
        self.log.append((len(self.log), ad.value(x).copy()))
        self.trace[self.calls] = ad.value(x[0])
        self.calls += 1
        return x[0]

    def best_so_far(self, x):
        y = x[0]
        if ad.value(y) < self.best:
            self.best, self.where = ad.value(y), ad.value(x)
        return y

    def parameters_stored(self, x):
        self.first, self.counts["k"] = x[0], x[1]
        self.counts.update(j=x[2])
        self.log[:] = x
        return self.first + self.counts["k"] * self.counts["j"] + self.log[1]

    def counter_in_a_solver(self, x):
        def integrand(t):
            self.calls += 1
            return x[0]

        return integrate.quad(integrand, 0, 1)[0]

    def annealed(self, x):
        self.calls += 1
        return self.calls * x[0]

    def annealed_by_way_of_a_store(self, x):
        self.calls += 1
        count = self.calls
        twice = 2 * count
        self.scale = twice / 2
        return self.scale * x[0]

    def annealed_by_way_of_a_log(self, x):
        self.log.append(None)
        return len(self.log) * x[0]

    def annealed_by_way_of_a_new_list(self, x):
        own = types.SimpleNamespace()
        own.terms = terms = []
        self.calls += 1
        own.terms.append(self.calls)
        return terms[0] * x[0]

    def annealed_in_an_array(self, x):
        self.work += 1
        return self.work @ x

    def switched_late(self, x):
        self.calls += 1
        if self.calls > 5:
            self.scale = 2.0
        return self.scale * x[0]

    def asserted(self, x):
        self.calls += 1
        count = self.calls
        assert count <= 5
        return x[0]

    def limited(self, x):
        self.calls += 1
        if self.calls > 5:
            raise TimeoutError
        return x[0]


@pytest.mark.parametrize(
    "name",
    [
        "counter",
        "counter_spelled_out",
        "printed",
        "locked",
        "written_to_a_file",
        "sampled",
        "history",
        "best_so_far",
        "parameters_stored",
        "counter_in_a_solver",
    ],
)
def test_bookkeeping_does_not_stop_replays(name):
    method = getattr(Counting, name)
    captured = ad.prepare(getattr(Counting(), name), backend="numpy")
    given = ad.prepare(lambda x, counting: method(counting, x), backend="numpy")
    assert_close(slopes(captured) + slopes(given, Counting()), [1] * 14)
    assert captured.recordings == given.recordings == 1


@pytest.mark.parametrize("name", [name for name in vars(Counting) if name.startswith("annealed")])
def test_a_count_that_reaches_the_result(name):
    assert slopes(ad.prepare(getattr(Counting(), name))) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("name", [name for name in vars(Counting) if name.startswith("switched")])
def test_a_count_that_will_reach_the_result(name):
    assert slopes(ad.prepare(getattr(Counting(), name))) == [1] * 5 + [2] * 2


def test_a_count_that_will_stop_the_function():
    with pytest.raises(TimeoutError):
        slopes(ad.prepare(Counting().limited))
    with pytest.raises(AssertionError):
        slopes(ad.prepare(Counting().asserted))


def test_variables_as_counters_and_as_parameters():
    calls, current = 0, None

    def energy():
        return current @ current

    def f(x):
        nonlocal calls, current
        calls += 1
        current = x
        return energy() if x[0] > 0 else -energy()

    model = ad.prepare(f, backend="numpy")
    for sign in [1, -1] * 3:
        assert_close(model.gradient(sign * X), 2 * X)
    assert model.recordings == calls == 2


def test_a_count_in_a_container_in_args():
    def f(x, counts, history):
        counts["f"] += 1
        history.append("called")
        return x[0]

    model = ad.prepare(f, backend="numpy")
    assert slopes(model, {"f": 0}, []) == [1] * 7 and model.recordings == 1


def test_a_cache_that_is_filled_costs_one_more_recording():
    cache = {}

    def f(x):
        if "weights" not in cache:
            cache["weights"] = np.arange(1.0, 4.0)
        return cache["weights"] @ x

    model = ad.prepare(f, backend="numpy")
    assert slopes(model) == [1] * 7 and model.recordings == 2
    cache.clear()
    assert_close(ad.compile(ad.GradientTape(f, X)).as_jax()(X), [1, 2, 3], 1e-6)
