"""Staging never changes what a function does: it stages rightly, or leaves the loop to Python."""

import contextlib
import io
import itertools
import math
import random
import sys
import threading

import numpy as np
import pytest
from checks import assert_close

import dispatchad as ad
from dispatchad.staging import policy

DATA = np.random.default_rng(0).uniform(0.2, 1.8, 30)
POINTS = np.random.default_rng(1).uniform(0.7, 1.3, (4, 2))
HAZARDS = []


def hazard(f):
    """`f(p, log)` may append to `log`, and may print."""
    HAZARDS.append(f)
    return f


@hazard
def prints(p, log):
    total = 0.0
    for i, x in enumerate(DATA):
        total += max(x, p[0])
        if i % 10 == 7:
            print("step", i)
    return total


@hazard
def appends_to_an_outer_list(p, log):
    total = 0.0
    for i, x in enumerate(DATA):
        if x > p[0]:
            log.append(i)
            total += x * p[1]
    return total


@hazard
def has_arms_that_are_never_taken(p, log):
    def forever(x):
        return forever(x + 1)

    total = 0.0
    for i, x in enumerate(DATA):
        if x * p[0] > 100:
            total = forever(total)
        elif x * p[0] > 90:
            total = DATA[i + 1000]
        elif x * p[0] > 80:
            total = 1 / 0 + total.no_such_attribute
        elif x * p[0] > 70:
            log.clear()
            sys.exit()
        total += x * p[1]
    return total


@hazard
def indexes_out_of_range_at_the_end(p, log):
    total = 0.0
    for i in range(30):
        log.append(i)
        total += DATA[i + 1] * p[0] if total < 1e3 else 0.0
    return total


@hazard
def divides_by_pythons_zero(p, log):
    total = float(p[0])
    for i in range(30):
        total += 1.0 / (i - 20) if total > -50 else 0.0
    return total


@hazard
def catches_an_exception(p, log):
    total = 0.0
    for x in DATA:
        try:
            total += math.sqrt(x - p[0] / 2)
        except ValueError:
            total *= p[1]
        finally:
            total += 1
    return total


@hazard
def changes_its_shape_late(p, log):
    state = p[0]
    for i in range(30):
        state = state * p / 2 + 1 if i == 20 else np.sin(state) + max(p[0], p[1])
    return np.sum(state)


@hazard
def changes_its_dtype_late(p, log):
    state = p[0]
    for i in range(30):
        state = state + 0.1j if i == 20 else state * max(p[0], p[1]) / 1.1
    log.append(type(state))
    return abs(state)


@hazard
def leaves_types_as_python_would(p, log):
    never, sometimes, count = 0, 0, 0
    for x in DATA:
        if x > 100 * p[0]:
            never += p[0]
        if x > p[1]:
            sometimes, count = sometimes + float(x), count + 1
    log += [type(never), type(sometimes), type(count), count]
    return never + sometimes * p[0]


@hazard
def appends_one_buffer(p, log):
    buffer, kept = np.zeros(2), []
    for x in DATA:
        buffer += x * p if x > p[0] else p
        kept.append(buffer)
    return np.sum(kept[3] * kept[20])


@hazard
def writes_through_the_last_item(p, log):
    y, kept = np.ones(2), []
    for x in DATA:
        y = y * 0.9 + max(x, p[0]) * p
        kept.append(y)
    y[0] = 0.0
    return np.sum(kept[-1] ** 2)


@hazard
def keeps_the_best_array(p, log):
    y = np.ones(2)
    best = y
    for x in DATA:
        y = y * 0.5 + x * p
        if y[0] > best[0] or x == DATA[-1]:
            best = y
    y *= 2
    return np.sum(best**2)


@hazard
def leaves_an_array_as_it_was(p, log):
    start = p * 2
    y = start
    for x in DATA:
        if x > 100 * p[0]:
            y = y + x
    y[0] = 5.0
    return start @ start


@hazard
def writes_through_a_row(p, log):
    table = np.ones((30, 2))
    for i, row in enumerate(table):
        row[0] = max(DATA[i] * p[0], table[i - 1, 0] * p[1] / 2)
    row *= 3
    return np.sum(table**2)


@hazard
def has_numpy_write_into_a_plain_array(p, log):
    scratch, total = np.zeros(2), 0.0
    for x in DATA:
        if x > 100 * p[0]:
            np.add(scratch, 1, out=scratch)
            scratch.fill(9)
        total += x * p[1]
    return total + scratch[0]


@hazard
def closes_over_the_loop_variable(p, log):
    late, early = [], []
    for x in DATA:
        late.append(lambda: x)  # noqa: B023
        early.append(lambda x=x: max(x, p[0]))
    return sum(a() * b() for a, b in zip(late, early, strict=True))


@hazard
def reads_the_loop_variable_through_a_closure(p, log):
    def current():
        return x * p[1]

    total = 0.0
    for x in DATA:
        total += current() if x > p[0] else 0
    return total * current()


@hazard
def grows_the_list_that_it_reads(p, log):
    pending, total = list(DATA[:8]), 0.0
    for x in pending:
        total += x * p[1]
        if x > p[0] / 2:
            pending.append(x / 2)
    log.append(len(pending))
    return total


@hazard
def shares_an_iterator_with_its_body(p, log):
    items, total = iter(DATA), 0.0
    for x in items:
        total += x * next(items) * p[1] if x > p[0] else x
        if total > 12:
            break
    return total + next(items, 0)


@hazard
def draws_random_numbers(p, log):
    rng, other, total = np.random.default_rng(0), random.Random(0), 0.0
    for x in DATA:
        if x > p[0]:
            total += rng.normal() * p[1] + other.random()
    log.append(rng.random())
    return total


@hazard
def outgrows_64_bits(p, log):
    product, total = 1, 0.0
    for k in range(1, 31):
        product *= k
        total += max(p[0], p[1]) ** k / product
    log.append(product)
    return total


@hazard
def reads_a_variable_that_was_never_bound(p, log):
    for x in DATA:
        if x > 100 * p[0]:
            found = x
    return found * p[1]


@hazard
def zips_unequal_lengths(p, log):
    return sum(max(a, p[0]) * b for a, b in zip(DATA, DATA[2:], strict=True))


class Noisy:
    def __init__(self, value):
        self.value = value

    def __del__(self):
        if self.value != 1.0:
            print("dropped")

    def __eq__(self, other):
        print("compared")
        return True

    __hash__ = None


@hazard
def has_objects_with_effects(p, log):
    one, total = Noisy(1.0), 0.0
    for x in DATA:
        if x > 100 * p[0]:
            total += Noisy(x).value
        if x > 90 * p[0]:
            total += [one] == [Noisy] or one in [1, 2]
        total += x * p[1]
    return total


@hazard
def uses_an_iterator_twice(p, log):
    total = 0.0
    for x in DATA:
        pairs = zip(p, DATA[:2], strict=True)
        total += sum(max(a, b * x) for a, b in pairs) + sum(a for a, _ in pairs)
    return total


@hazard
def asks_about_a_range(p, log):
    total = 0.0
    for i, x in enumerate(DATA):
        total += max(x, p[0]) * len(range(i)) if range(i % 3) else p[1]
    return total


@hazard
def changes_what_it_takes_in_pairs(p, log):
    values, total = list(DATA * p[0]), 0.0
    for i, (a, b) in enumerate(itertools.pairwise(values)):
        values[i + 1] = values[-1] = max(a, p[1])
        total += a * b
    return total


@hazard
def reads_the_other_name_of_a_chosen_array(p, log):
    total = 0.0
    for x in DATA:
        first, second = p * x, p + x
        chosen = first if x > p[0] else second
        chosen *= 2
        total += first[0] * second[1]
    return total


@hazard
def updates_one_of_two_outer_arrays(p, log):
    first, second = p * 1, p * 2
    for x in DATA:
        chosen = first if x > p[0] else second
        chosen += x
    return first @ second


@hazard
def chooses_a_list_that_it_fills(p, log):
    history, other, total = [p[0]], [p[1]], 0.0
    for x in DATA:
        history.append(x * p[1])
        total += (history if x > p[0] else other)[-1]
    return total


@hazard
def keeps_a_list_that_an_inner_loop_filled(p, log):
    kept, total = [p[0]], 0.0
    for x in DATA:
        total += kept[-1] * len(kept)
        kept = [y * p[1] for y in DATA if y > x * p[0] / 3]
    return total


@hazard
def looks_up_a_key_that_is_missing_late(p, log):
    table, total = dict.fromkeys(range(29), 2.0), 0.0
    for i, x in enumerate(DATA):
        total += table[i + int(p[0] > 1) - 1 if i else 0] * max(x, p[1])
    return total


@hazard
def looks_up_a_state_that_has_no_entry(p, log):
    state, total = "low", 0.0
    for x in DATA:
        total += {"low": p[0], "high": p[1]}[state] * x
        state = "off" if total > 30 else "high" if x > p[0] else "low"
    log.append(state)
    return total


@hazard
def asks_about_a_state(p, log):
    state, total = "", 0.0
    for x in DATA:
        total += len(state) * p[1] + isinstance(state, str) + (x if state else 0)
        state = "high" if x > p[0] else ""
    log.append(state)
    return total


class Tally:
    def __init__(self, labels):
        self.labels, self.reads = labels, 0

    @property
    def count(self):
        self.reads += 1
        return self.reads


@hazard
def reads_a_property_with_an_effect(p, log):
    tallies, total = [Tally([0] * k) for k in range(3)], 0.0
    for x in DATA:
        total += tallies[int(x > p[0])].count * p[1]
    log += [int(one.reads) for one in tallies]
    return total


@hazard
def asks_for_types_afterwards(p, log):
    for i, x in enumerate(DATA[:8]):
        last = i if x * p[0] > 1.3 else x * p[1]
    return p[0] * (1 + isinstance(last + 1, int)) + p[1] * isinstance(max(1, p[1]), int)


@hazard
def fails_to_stage_and_then_stores(p, log):
    values = np.zeros(6)
    for i in range(5, -1, -1):
        values[i] = p[0] * DATA[i]
        if values[0]:
            print("last")
    return values.sum() * p[1]


@hazard
def keeps_a_large_int_beside_floats(p, log):
    for i, x in enumerate(DATA):
        last = 2**60 + i if x > p[0] / 9 else x * p[1]
    return p[0] * (last % 4)


@hazard
def goes_through_the_parts_of_a_complex_array(p, log):
    z = p * (1 + 2j)
    real, total = z.real, 0.0
    for x in DATA:
        z *= np.exp(0.1j * max(x, p[0]))
        z.imag[0] += real[1]
        total += np.sum(real)
    return total + real[0] + z.imag[1]


@hazard
def needs_plain_integers_from_before_it(p, log):
    scaled, total = 4 * p[0], 0.0
    count = int(scaled)
    for x in DATA:
        total += max(x, p[1]) * (math.floor(scaled) + round(scaled) + math.ceil(scaled))
        total += np.sum(np.arange(count) * p[0]) + len([0] * count) + DATA[:count].sum() * p[1]
    return total


@hazard
def fails_late_after_a_store_in_an_arm(p, log):
    values = np.zeros(3)
    for x in DATA:
        if x > p[0]:
            values[0] = 0.25
    else:
        size = values[1] > 1 or 1
    values[1] = p[1] * size
    return values.sum()


@hazard
def takes_its_dtype_from_the_first_element(p, log):
    ramp = np.vectorize(lambda y: max(0, y))
    total = ramp(3 * (p - 1.1) + [0, 2]).sum()
    for x in DATA[:8]:
        total += ramp(3 * (p * x - 1.1) + [0, 2]).sum()
    return total + p[0]


@hazard
def appends_what_a_finished_list_holds(p, log):
    state, tops = [p * 1, p * 2], []
    for x in DATA:
        state[0] = top = np.sin(state[0] + state[1] * max(x, p[0]))
        tops.append(top)
    tops[-1][0] = 2.0
    return np.sum(tops)


@hazard
def appends_what_a_list_with_another_name_holds(p, log):
    other = state = [p * 1, p * 2]
    tops = []
    for x in DATA:
        state[0] = top = np.sin(state[0] + state[1] * max(x, p[0]))
        tops.append(top)
    tops[-1][0] = 2.0
    return np.sum(tops) + np.sum(other[0] ** 2)


def observed(call):
    log, text = [], io.StringIO()
    with contextlib.redirect_stdout(text):
        try:
            outcome = call(log)
        except Exception as error:
            outcome = type(error)
    return outcome, log, text.getvalue()


def differences(f, x):
    with contextlib.redirect_stdout(io.StringIO()):
        return [(f(x + h, []) - f(x - h, [])) / 2e-7 for h in 1e-7 * np.eye(2)]


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch):
    for name in ("WORTHWHILE", "WORTHWHILE_EAGERLY", "FEWEST_EAGERLY"):
        monkeypatch.setattr(policy, name, 0)


@pytest.mark.parametrize("x", POINTS)
@pytest.mark.parametrize("f", HAZARDS)
def test_an_eager_call_does_what_python_does(f, x):
    expected, *effects = observed(lambda log: f(x, log))
    found, *found_effects = observed(lambda log: ad.value_and_gradient(f, x, args=(log,)))
    assert found_effects == effects
    if isinstance(expected, type):
        assert found is expected
    else:
        assert_close(found[0], expected)
        assert_close(found[1], differences(f, x), 1e-5)


@pytest.mark.filterwarnings("ignore:the loop at", "ignore:the path around")
@pytest.mark.parametrize("f", HAZARDS)
def test_a_replay_gives_what_python_does(f):
    prepared = ad.prepare(lambda p: f(p, []))
    for x in POINTS:
        expected = observed(lambda log, x=x: f(x, log))[0]
        found = observed(lambda log, x=x: prepared.value_and_gradient(x))[0]
        if isinstance(expected, type):
            assert found is expected
        else:
            assert_close(found[0], expected)
            assert_close(found[1], differences(f, x), 1e-5)


def test_a_rare_arm_costs_nothing_until_it_is_reached(capsys):
    def f(p):
        total = 0.0
        for x in DATA:
            if x * p[0] > 10:
                print("large")
            total += max(x, p[1]) * p[0]
        return total

    prepared = ad.prepare(f)
    for x in POINTS:
        prepared.gradient(x)
    assert (prepared.recordings, capsys.readouterr().out) == (1, "")
    assert_close(prepared.gradient(np.array([6.0, 0.0])), [DATA.sum(), 0])
    assert capsys.readouterr().out == "large\n" * np.count_nonzero(6 * DATA > 10)


class Model:
    def __init__(self):
        self.gain, self.level, self.peak, self.calls = 2.0, 0.0, 0.0, 0

    def step(self, x, p):
        self.calls += 1
        self.level = 0.9 * self.level + x * p[0]
        if x > 3 * p[1]:
            self.peak = self.level * self.gain

    def loss(self, p):
        self.level = 0.0
        for x in DATA:
            self.step(x, p)
        return self.level + self.peak


def test_an_outside_object_is_read_and_left_as_python_would():
    model, plain = Model(), Model()
    prepared = ad.prepare(model.loss)
    assert_close(prepared(POINTS[0]), plain.loss(POINTS[0]))
    assert (model.calls, float(model.peak)) == (30, 0.0)
    model.peak = plain.peak = 7.0  # which the arm that is not taken would have replaced
    assert_close(prepared(POINTS[1]), plain.loss(POINTS[1]))


def test_what_only_an_untaken_arm_reads_is_watched():
    settings = {"gain": 2.0}

    def f(p):
        return sum(settings["gain"] * x * p[1] if x > 3 * p[0] else p[1] for x in DATA)

    prepared, low = ad.prepare(f), np.array([0.3, 1.0])
    prepared(POINTS[0])
    assert_close(prepared(low), f(low))
    assert prepared.recordings == 1
    settings["gain"] = 5.0
    assert_close(prepared(low), f(low))


def test_a_counter_in_the_loop_does_not_stop_the_tape_being_kept():
    calls = {"n": 0}

    def f(p):
        total = 0.0
        for x in DATA:
            calls["n"] += 1
            total += max(x, p[0]) * p[1]
        return total

    prepared = ad.prepare(f)
    for x in POINTS:
        assert_close(prepared.gradient(x)[1], np.maximum(DATA, x[0]).sum())
    assert (prepared.recordings, calls["n"]) == (1, 30)


def test_a_custom_rule_in_the_body_is_used():
    calls = []

    @ad.primitive
    def noted(x):
        calls.append(x)
        return 2 * x

    ad.pullback_of(noted)(lambda seed, y, x: 7 * seed)
    gradient = ad.gradient(lambda p: sum(noted(x * p[0]) for x in DATA), POINTS[0])
    assert_close(gradient, [7 * DATA.sum(), 0])
    assert len(calls) == len(DATA)


def test_errors_that_numpy_is_told_to_raise():
    def f(p):
        with np.errstate(all="raise"):
            return sum(np.log(x - p[0]) if x > 0.1 else 0 for x in DATA)

    with pytest.raises(FloatingPointError):
        ad.gradient(f, POINTS[0])


def test_a_debugger_sees_every_iteration():
    def f(p):
        total = 0.0
        for x in DATA:
            total += max(x, p[0])
        return total

    lines, before = [], sys.gettrace()

    def tracer(frame, event, argument):
        if frame.f_code.co_name == "f" and event == "line":
            lines.append(frame.f_lineno - f.__code__.co_firstlineno)
        return tracer

    sys.settrace(tracer)
    try:
        ad.GradientTape(f, POINTS[0])
    finally:
        sys.settrace(before)
    assert lines.count(3) == len(DATA)


def test_threads_stage_side_by_side():
    def f(p):
        return sum(x * p[1] if x > p[0] else 0.0 for x in DATA)

    def work(x):
        found[tuple(x)] = [ad.gradient(f, x)[1] for _ in range(5)]

    found = {}
    threads = [threading.Thread(target=work, args=(x,)) for x in POINTS]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for x in POINTS:
        assert_close(found[tuple(x)], [DATA[x[0] < DATA].sum()] * 5)
