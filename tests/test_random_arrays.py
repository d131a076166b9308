"""A short run of large random array programs, and proof that its checks catch planted faults."""

import os
from collections import Counter

import pytest
from fuzz.arrays.agreement import check_program
from fuzz.arrays.draft import ArrayProgram, Setting
from fuzz.arrays.writer import OPERATORS, program_of

from dispatchad.backends.native import threads

pytestmark = pytest.mark.skipif(os.name != "posix", reason="native code has one thread")


def counts_of(seeds, **options):
    return sum((check_program(program_of(seed, **options)) for seed in seeds), Counter())


def test_gradients_agree_when_split_into_short_parts():
    counts = counts_of(range(7), size="medium", operator="gradient", splits_eagerly=True)
    assert min(counts["split eagerly"], counts["vectorised"]) >= 5
    assert counts["compared with differences"] >= 5


@pytest.mark.parametrize("operator", [name for name in OPERATORS if name != "gradient"])
def test_other_derivatives_agree(operator):
    seeds = range(10 * len(operator), 10 * len(operator) + 2)
    counts = counts_of(seeds, longest=3, size="medium", operator=operator, splits_eagerly=True)
    assert counts["split eagerly"] >= 1


def test_huge_programs_are_split_with_no_threshold_moved():
    counts = counts_of(range(4), longest=3, size="huge", operator="gradient", splits_eagerly=False)
    assert counts["split at the usual size"] >= 2


def test_a_seed_gives_the_same_program_which_can_be_read_back():
    first, second = ([program_of(seed, size="medium") for seed in range(10)] for _ in range(2))
    assert first == second == [ArrayProgram.parse(str(program)) for program in first]
    assert len({program.source for program in first}) == 10


def test_a_lost_part_is_caught_and_the_program_is_shown(monkeypatch):
    setting = Setting(7, "gradient", 3, True, {"x0": (5001,)})
    program = ArrayProgram(setting, "", "def f(x0):\n    return np.sum(np.exp(x0))\n")
    assert check_program(program)["split eagerly"]
    text = threads.Task.text

    def without_last_tile(task, *args):
        task._tiled = task._tiled._replace(tiles=task._tiled.tiles - 1)
        return text(task, *args)

    monkeypatch.setattr(threads.Task, "text", without_last_tile)
    with pytest.raises(AssertionError, match="NumPy back end is right") as caught:
        check_program(program)
    assert caught.value.__notes__ == [f"Seed 7:\n{program}"]
