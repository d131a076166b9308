"""A short run of random programs, and proof that its checks catch planted faults."""

from collections import Counter

import numpy as np
import pytest
from fuzz.agreement import check_program, matches_differences
from fuzz.memory import OverrunError, watching_memory
from fuzz.program import Program, Setting
from fuzz.state import check_seed
from fuzz.strategies import for_programs

import dispatchad as ad
from dispatchad.backends.native import loops, statements
from dispatchad.watching.outcome import SameReads


def counts_of(count, seed, **options):
    counts = Counter()
    for_programs(lambda p: counts.update(check_program(p), programs=1), count, seed, **options)
    return counts


@pytest.mark.parametrize("seed", range(3))
def test_every_way_to_differentiate_agrees(seed):
    counts = counts_of(30, seed, backends=("numpy", "native"))
    assert counts["programs"] == 30
    assert counts["compared with differences"] >= 0.6 * counts["programs"]
    assert min(counts["on numpy"], counts["on native"]) >= 0.9 * counts["programs"]


@pytest.mark.parametrize("operator", ["gradient", "derivative", "sparse jacobian", "hessian"])
def test_rolled_loops(operator):
    low = {"rolls_eagerly": True, "saves_memory": True, "backends": ("numpy", "native")}
    counts = counts_of(15, len(operator), longest=2, loops=9, size="tiny", operator=operator, **low)
    assert counts["rolled"] >= 3


def test_on_jax():
    assert counts_of(10, 4, longest=3, size="tiny", backends=("jax",))["on jax"] >= 5


@pytest.mark.parametrize(("size", "count"), [("small", 10), ("medium", 8), ("large", 4)])
def test_optimised_loops_over_arrays(size, count):
    counts = counts_of(count, 5, size=size, backends=("native",), optimises=True)
    assert counts["on native"] >= count / 2


def test_a_seed_gives_the_same_programs_which_can_be_read_back():
    first, second = [], []
    for_programs(first.append, 20, 7)
    for_programs(second.append, 20, 7)
    assert first == second == [Program.parse(str(program)) for program in first]
    assert len({program.source for program in first}) > 15


def test_a_failure_is_shrunk():
    failed = []

    def refuse_stores(program):
        if "] = " in program.source:
            failed.append(program.source)
            raise AssertionError

    with pytest.raises(AssertionError) as caught:
        for_programs(refuse_stores, 50, 1, size="tiny")
    assert failed[-1] in "".join(caught.value.__notes__)
    assert len(failed[-1]) < len(failed[0])


def test_differences_catch_a_wrong_slope_but_pass_over_a_kink():
    x, v = np.array([0.0, 0.5]), np.ones(2)
    assert matches_differences("abs", np.array([0.7, 1]), np.abs, x, v)
    assert not matches_differences("abs", np.array([0.7]), np.abs, x[:1], v[:1])
    with pytest.raises(AssertionError, match="off by"):
        matches_differences("abs", np.array([0, 1.0001]), np.abs, x, v)


SQUARES = Program(Setting(shape=(40,)), "", "def f(x, d):\n    return np.sum(x * x * d)\n")


def test_a_wrong_kernel_is_caught(monkeypatch):
    assert check_program(SQUARES)["on native"]
    operations = statements.OPERATIONS["double"]
    monkeypatch.setitem(operations, "multiply", operations["add"])
    with pytest.raises(AssertionError, match=r"native \w+: off by"):
        check_program(SQUARES)


def test_an_access_beyond_its_buffer_is_caught(monkeypatch):
    access = statements.access

    def one_further(x, shape):
        found = access(x, shape)
        return found._replace(offset=found.offset + 1) if hasattr(found, "offset") else found

    monkeypatch.setattr(statements, "access", one_further)
    with pytest.raises(OverrunError, match="of a buffer of"):
        check_program(SQUARES)


def test_a_kernel_that_runs_too_far_is_caught(monkeypatch):
    ordered = loops._ordered

    def longer(*args):
        return [x._replace(length=x.length + 1, last_length=x.length + 1) for x in ordered(*args)]

    monkeypatch.setattr(loops, "_ordered", longer)
    with pytest.raises(OverrunError, match="guard zone"), watching_memory() as watch:
        x = watch.guarded(np.ones(40))
        ad.gradient(ad.compile(ad.GradientTape(lambda x: np.sum(x**3), x), "native"), x)


@pytest.mark.parametrize("step", [-1, 1])
def test_a_write_beside_an_array_is_caught(step):
    with pytest.raises(OverrunError, match="guard zone"), watching_memory() as watch:
        edge = watch.guarded(np.ones(1))
        np.lib.stride_tricks.as_strided(edge, (2,), (8 * step,))[1] = 0


def test_replays_follow_random_changes_of_state():
    counts = sum(map(check_seed, range(100)), Counter())
    assert counts["replayed"] >= 0.7 * counts["programs"]


def test_a_change_that_goes_unseen_is_caught(monkeypatch):
    monkeypatch.setattr(SameReads, "holds", lambda *_: True)
    with pytest.raises(AssertionError, match="Not equal"):
        list(map(check_seed, range(5)))
