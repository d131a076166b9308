"""When loops are staged, what limits them, and what happens to those that are not."""

import dataclasses
import functools
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest
from checks import BACKENDS, assert_close, finite_differences

import dispatchad as ad
from dispatchad.backends import recent
from dispatchad.staging import loops, running
from dispatchad.transforms.loops import saving

DATA = np.random.default_rng(0).uniform(0.2, 1.8, 3000)
POINTS = np.random.default_rng(1).uniform(0.7, 1.3, (30, 2))


def decay(p, steps):
    y = p[0]
    for _ in range(steps):
        y = y - p[1] * y / steps
    return y


def test_the_tape_does_not_grow_with_the_loop():
    short, long = (ad.GradientTape(decay, POINTS[0], args=(n,)) for n in (10**4, 10**7))
    assert len(short) == len(long)
    a, b = POINTS[1]
    assert_close(ad.gradient(long, POINTS[1]), np.exp(-b) * np.array([1, -a]), 1e-6)


def clipped(p):
    return sum(x * p[1] if x > p[0] else 0 for x in DATA)


@pytest.mark.parametrize(
    "f", [clipped, lambda p: np.sum(np.array([x * p[1] if x > p[0] else 0 for x in DATA]))]
)
def test_eager_calls_find_their_code_again(f, monkeypatch):
    monkeypatch.setattr(running, "MOST_INTERPRETED", 0)
    monkeypatch.setattr(ad.staging.policy, "WORTHWHILE_EAGERLY", 4000)
    recent.COMPILED.clear()
    for x in POINTS[:3]:
        assert_close(ad.gradient(f, x), [0, DATA[x[0] < DATA].sum()])
    assert len(recent.COMPILED) == 2  # the loop, and its derivative


def counted(p):
    """It takes 10 ** p[0] steps, roughly."""
    y, n = p[1], 0
    while n < 10 ** p[0]:
        y, n = y + 1e-4 * np.sin(y), n + 1
    return y


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", [counted, lambda p: sum(counted(p * [1, k]) for k in range(5))])
def test_a_while_gets_more_room_without_being_recorded_again(f, backend, monkeypatch):
    monkeypatch.setattr(loops, "CAPACITY", 4)
    monkeypatch.setattr(ad.staging.commit, "CAPACITY", 4)
    prepared, tape = ad.prepare(f, backend=backend), ad.GradientTape(f, np.array([0.1, 1.0]))
    for exponent in (0.1, 2.1, 1.1):
        x = np.array([exponent, 1.0])
        expected = finite_differences(f, x, 1e-6)[0]
        assert_close(prepared.gradient(x), expected, 1e-7)
        assert_close(ad.gradient(tape, x), expected, 1e-7)
    assert prepared.recordings == tape.recordings == 1


def test_a_while_that_fills_a_list_gets_more_room():
    def f(p):
        t, path = 0, []
        while t < 5000:
            path.append(p[0] * t if t > 1000 * p[1] else 0.0)
            t += 1
        return np.sum(path)

    prepared, times = ad.prepare(f), np.arange(5000)
    for x in POINTS[:3]:
        assert_close(prepared.gradient(x), [times[times > 1000 * x[1]].sum(), 0])
    assert prepared.recordings == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_that_stops_keeps_checkpoints(backend, monkeypatch):
    def f(p):
        u = np.linspace(0, 1, 50) * p[0]
        for _ in range(100):
            u = u + 0.02 * np.cos(u)
            if u[0] > p[1] ** 4 / 2:
                break
        return u @ u

    monkeypatch.setattr(saving, "MOST_SAVED", 1000)
    prepared = ad.prepare(f, backend=backend)
    for x in [*POINTS[:3], np.array([1.0, 9.0])]:
        assert_close(prepared.gradient(x), finite_differences(f, x, 1e-7)[0], 1e-6)
    assert prepared.recordings == 1


def test_an_endless_while_is_too_long_compiled_too():
    def f(t):
        while t > 0:
            t = t - 1 if t < 5 else t + 1
        return t

    with ad.limits(max_instructions=5000):
        prepared = ad.prepare(f)
        assert prepared.derivative(2.5) == 1
        with pytest.raises(ad.TapeTooLongError):
            prepared.derivative(7.0)
        with pytest.raises(ad.TapeTooLongError):
            ad.derivative(f, 7.0)
    assert prepared.derivative(3.5) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it has no setitimer")
def test_a_signal_ends_a_staged_loop_and_leaves_the_result_alone(tmp_path):
    script = """
        import signal, numpy as np, dispatchad as ad
        def f(p):
            y = p[1]
            for _ in range(10**4 if p[0] > 0 else 0):
                for _ in range(10**7):
                    if y > p[0]:
                        break
                    y = np.cos(y)
            return y * p[1]
        tape, result = ad.compile(ad.GradientTape(f, np.array([0.1, 0.5]))), np.full(2, 7.0)
        ad.gradient_(np.zeros(2), tape, np.array([0.1, 0.5]))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            ad.gradient_(result, tape, np.array([9.0, 0.5]))
        except KeyboardInterrupt:
            print(result, ad.gradient(tape, np.array([0.1, 0.5])))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    run = [sys.executable, tmp_path / "script.py"]
    assert subprocess.check_output(run, text=True, timeout=120) == "[7. 7.] [0. 1.]\n"


def test_sparse_derivatives_of_a_staged_version():
    def f(x):
        y = np.zeros(len(x))
        for i in range(1, len(x)):
            if x[i] > 1:
                y[i] = x[i] * x[i - 1]
            else:
                y[i] = np.sin(x[i])
        return y

    prepared = ad.prepare(f, sparse=True)
    prepared(DATA[:40])
    for x in (DATA[:40], DATA[40:80]):
        found = prepared.jacobian(x)
        assert_close(found.toarray(), finite_differences(f, x, 1e-6), 1e-7)
        assert found.nnz <= 80
        assert_close(ad.jacobian(ad.compile(ad.JacobianTape(f, x)), x), found.toarray())
    assert prepared.recordings == 1


def test_a_branch_outside_loops_is_staged_once_it_has_flipped_enough():
    def f(x):
        a = x[0] if x[0] > 0 else 2 * x[0]
        b = x[1] if x[1] > 0 else 3 * x[1]
        c = x[2] if x[2] > 0 else 4 * x[2]
        d = x[3] if x[3] > 0 else 5 * x[3]
        if x[4] > 0 and x[5] > 0:
            return a + b + c + d
        return a + b + c + d + x[4]

    prepared = ad.prepare(f)
    with warnings.catch_warnings(action="error"):
        for x in np.random.default_rng(0).normal(size=(200, 6)):
            assert_close(prepared.gradient(x), finite_differences(f, x, 1e-7)[0], 1e-6)
    assert 16 <= prepared.recordings <= 20
    assert "has both arms of each recorded" in prepared.explain()


def unstaged(p):
    total = 0.0
    for x in DATA[:200]:
        sys.stdout.flush()
        if x > p[0]:
            total += x * p[1]
    return total


def test_a_loop_that_is_not_staged_warns_early_and_compiles_no_passing_path():
    prepared, first = ad.prepare(unstaged), unstaged.__code__.co_firstlineno
    with warnings.catch_warnings(record=True, action="always") as caught:
        for count, x in enumerate(POINTS):
            prepared(x)
            compiling = prepared.explain().split(" recording, ")[-1]
            assert_close(prepared.gradient(x), [0, DATA[:200][DATA[:200] > x[0]].sum()])
            assert len(caught) == (count >= 2)
            assert count < 2 or prepared.explain().endswith(compiling)
    message = str(caught[0].message)
    assert f"{__file__}:{first + 2} " in message
    assert "flush, which may have an effect" in message


def test_explain():
    def f(p):
        if p[0] > 0:
            return clipped(p) + unstaged(p) + np.sort(p)[0]
        return p[1]

    prepared = ad.prepare(f)
    assert prepared.explain() == "Nothing has been recorded yet."
    prepared.gradient(POINTS[0])
    text = prepared.explain()
    assert "for x in DATA)\n    is recorded once" in text
    assert "for x in DATA[:200]:\n    is recorded step by step, as it calls" in text
    guards, rest = text.split("Branches that are guards:")[1].split("Calls of NumPy")
    assert "if p[0] > 0:\n" in guards
    assert "if x > p[0]: (200 times)" in guards
    assert "sort" in rest
    assert "DATA: 1,600 bytes" in rest  # the staged loop reads all of it where it lies
    assert " 0.000 recording" not in rest
    assert " 0.000 compiling" not in rest
    assert "is recorded once" in ad.GradientTape(f, POINTS[0]).explain()


def test_a_helpers_while_does_not_hold_on_to_what_it_returns():
    def grid():
        x = np.arange(3.0) * 2
        while x[1] < 20:
            x = x * 2
        return x

    def f(p):
        x = grid()
        x[0] = p[0]
        return x @ x

    assert_close(ad.prepare(f).gradient(POINTS[0]), [2 * POINTS[0][0], 0])


def by_while(a):
    u = 2.0
    while abs(u * u - a) > 1e-12:
        u = (u + a / u) / 2
    return u


def by_break(a):
    u = 2.0
    for _ in range(50):
        if np.isclose(u * u, a, rtol=1e-13, atol=0):
            break
        u = (u + a / u) / 2
    return u


def by_shortcut(a):
    total = 0.0
    for x in DATA[:10]:
        total += 0 if a == 4 else (a - 4) * x
    return total


@pytest.mark.parametrize("f", [by_while, by_break, by_shortcut])
def test_a_replay_that_reaches_a_special_point_is_examined(f):
    prepared = ad.prepare(f)
    for a in (3.0, 7.0, 90.0):
        assert_close(prepared.derivative(a), (f(a + 1e-6) - f(a - 1e-6)) / 2e-6, 1e-5)
    assert prepared.recordings == 1
    with pytest.warns(ad.FragileDerivativeWarning):
        prepared.derivative(4.0)


def flight(p):
    heights, speed = [1.0], 30 * p[0]
    while heights[-1] > 0:
        speed -= 0.01 * (9.8 + 0.1 * p[1] * speed)
        heights.append(heights[-1] + 0.01 * speed)
    return heights


def test_a_list_whose_length_keeps_changing_ends_up_staged_with_its_readers():
    def f(p):
        heights = flight(p)
        return max(heights) + np.mean(heights) + heights[-2]

    prepared = ad.prepare(f)
    for x in POINTS[:10]:
        assert_close(prepared.gradient(x), ad.gradient(f, x))  # which is too short to be staged
    assert prepared.recordings <= 5


def test_an_array_whose_length_keeps_changing_is_warned_of():
    prepared = ad.prepare(lambda p: np.var(flight(p)), backend="numpy")
    with pytest.warns(RuntimeWarning, match="length of a list depends on the inputs"):
        for x in POINTS[:10]:
            assert_close(prepared(x), np.var(flight(x)))
            prepared.gradient(x)


def test_a_loop_in_a_generator_function_is_named_as_the_cause():
    def levels(p):
        for x in DATA[:50]:
            yield x * p[1] if x > p[0] else 0

    prepared = ad.prepare(lambda p: functools.reduce(np.add, levels(p)))
    with pytest.warns(RuntimeWarning, match="it yields to code that is not staged with it"):
        for x in POINTS[:5]:
            prepared.gradient(x)


def test_the_last_item_of_a_generator_of_any_length():
    def halved(p):
        level = 1e6 * p[0]
        while level > 1:
            level *= p[1] / 2
            yield level

    def f(p):
        *_, last = halved(p)
        return last

    prepared = ad.prepare(f)
    for x in np.random.default_rng(3).uniform(0.7, 1.3, (30, 2)):
        count = len(list(halved(x)))
        assert_close(prepared.gradient(x), f(x) * np.array([1, count]) / x)
    assert prepared.recordings <= 5


def test_a_loop_that_appends_part_of_its_state_is_recorded_once():
    def f(p):
        state, tops = [p, 2 * p], []
        for x in DATA:
            state[0] = top = np.sin(state[0] + state[1] * max(x, p[0]))
            tops.append(top)
        return np.sum(np.array(tops))

    assert "is recorded once" in ad.GradientTape(f, POINTS[0]).explain()


@pytest.mark.parametrize(("operator", "size"), [("gradient", 1), ("jacobian", 3)])
def test_a_forward_sweep_runs_a_while_once_and_keeps_its_guards(operator, size):
    def f(p):
        level, total = p[0], 0.0
        while level < 50:
            if level < 0.1:
                print(end="")  # an arm that is a guard
                level += 1.5 * p[-1]
            level, total = 1.01 * level, total + level * p[-1]
        return total if operator == "gradient" else total * np.arange(1.0, 5)

    fast = ad.compile(getattr(ad, f"{operator.capitalize()}Tape")(f, np.ones(size)))
    differentiate = getattr(ad, operator)
    differentiate(fast, np.ones(size))
    (executable,) = fast._latest().executables.values()
    assert str(executable.derivative.graph).count("while[") == 1
    for x in (np.full(size, 1.3), np.full(size, 0.05)):
        assert_close(np.atleast_2d(differentiate(fast, x)), finite_differences(f, x, 1e-7), 1e-6)


@pytest.mark.filterwarnings("error")
def test_a_loop_in_the_standard_library_is_not_blamed_for_new_paths():
    record = dataclasses.make_dataclass("Record", ["a", "rate", "b", "c"])

    def f(x, given):
        return int(dataclasses.replace(given, rate=1.0).a) * np.sum(x**2)

    model = ad.prepare(f)
    for a in (3.0, 4.0, 5.0, 6.0):
        assert_close(model.gradient(np.ones(2), record(a, 0.0, 0.0, 0.0)), [2 * a, 2 * a])
