"""A short run of random programs with loops and branches, and proof that it catches faults."""

from collections import Counter

import pytest
from fuzz.control.agreement import Case, case_for
from fuzz.control.verdict import verdict_on
from fuzz.program import Program, Setting

from dispatchad.staging import branches, commit


def counts_of(seeds, **options):
    counts = Counter()
    for seed in seeds:
        case = case_for(seed, **options)
        verdict = verdict_on(case)
        assert not verdict.failure, f"{verdict.failure}\n{case.program}"
        assert not verdict.swallowed, "\n".join([*verdict.swallowed.values(), str(case.program)])
        counts += verdict.counts
    return counts


@pytest.mark.parametrize("first", [0, 45, 90])
def test_staging_agrees_with_python(first):
    counts = counts_of(range(first, first + 45), backend="numpy")
    assert min(counts["staged"], counts["replayed"]) > counts["programs"] / 2
    assert counts["compared with differences"] >= 0.9 * counts["programs"]


@pytest.mark.parametrize(("backend", "count"), [("native", 12), ("jax", 3)])
def test_on_other_back_ends(backend, count):
    assert counts_of(range(200, 200 + count), backend=backend)["staged"] >= count / 2


SOURCE = """
def f(x, d):
    s = 0
    for y in x:
        s = 0.5 * s + y
        if y > 0.2:
            print("large")
    return s
"""
PRINTING = Case(Program(Setting(shape=(8,), backends=("numpy",)), "", SOURCE), ())


def test_a_skipped_effect_is_caught(monkeypatch):
    assert not verdict_on(PRINTING).failure
    monkeypatch.setattr(branches, "guard", lambda *_, **__: None)
    verdict = verdict_on(PRINTING)
    assert verdict.is_stagings
    assert verdict.failure.startswith("eager leaves in printed")


def test_an_exception_that_staging_swallows_is_noted(monkeypatch):
    monkeypatch.setattr(commit.Outcome, "check", lambda _: {}["missing"])
    verdict = verdict_on(PRINTING)
    assert not verdict.failure
    assert [where.split()[0] for where in verdict.swallowed] == ["KeyError"]
