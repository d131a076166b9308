import os

import numpy as np
import pytest

import dispatchad as ad
from dispatchad import processors
from dispatchad.backends.native import runner


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sixteen cores, and a function that puts the process into a control group."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(processors, "_GROUPS", tmp_path)
    monkeypatch.setattr(processors, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(processors, "_quota", processors._quota.__wrapped__)

    def join(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return join


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 16),
        ({"membership": "0::/", "cpu.max": "max 100000"}, 16),
        ({"membership": "0::/", "cpu.max": "250000 100000"}, 3),
        ({"membership": "0::/a/b", "a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        (
            {
                "membership": "3:cpu,cpuacct:/a",
                "cpu/cpu.cfs_quota_us": "400",
                "cpu/cpu.cfs_period_us": "100",
            },
            4,
        ),
        (
            {"membership": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"},
            16,
        ),
    ],
)
def test_a_containers_quota_counts(machine, files, expected):
    machine(files)
    assert processors.threads_allowed() == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("3", 3), ("4,2", 4), ("99", 16), ("", 16), ("0", 16)]
)
def test_openmps_setting_counts(machine, monkeypatch, text, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert processors.threads_allowed() == expected


def test_limits_nest_and_each_keyword_is_optional(machine):
    with ad.limits(max_threads=5):
        with ad.limits(max_instructions=10), ad.limits():
            assert processors.threads_allowed() == 5
        with ad.limits(max_threads=2):
            assert processors.threads_allowed() == 2
    assert processors.threads_allowed() == 16


@pytest.mark.parametrize("most", [0, -1, 1.5, "2"])
def test_a_bad_limit_sets_nothing(most):
    with (
        pytest.raises(ad.InputError, match="max_threads"),
        ad.limits(max_instructions=1, max_threads=most),
    ):
        pass
    assert ad.gradient(lambda x: x * x * x, 1.0) == 3


@pytest.mark.skipif(os.name != "posix" or os.cpu_count() == 1, reason="native code has one thread")
def test_the_limit_reaches_a_tape_that_was_compiled_before(monkeypatch):
    x, seen = np.linspace(0, 1, 400_000), []
    tape = ad.compile(ad.GradientTape(lambda x: np.sum(np.exp(x)), x))
    monkeypatch.setattr(
        runner, "threads_allowed", lambda: seen.append(processors.threads_allowed()) or seen[-1]
    )
    with ad.limits(max_threads=1):
        np.testing.assert_allclose(ad.gradient(tape, x), np.exp(x))
    assert set(seen) == {1}
