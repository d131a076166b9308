"""The problems of benchmarks/gradbench at their smallest sizes, and its runner's verdicts.

tasks_jax.py changes JAX's settings as it is imported, so the references here do without it.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close

pytest.importorskip("resource")
with pytest.MonkeyPatch.context() as patch:
    patch.setattr(sys, "path", [str(Path(__file__).parents[1] / "benchmarks/gradbench"), *sys.path])
    import race
    import tasks

# These are differentiated in other ways, and each has a test of its own.
SPECIAL = ("kmeans", "particle", "saddle")
# The LSTM's text is cut short, because recording all of it takes seconds.
SMALLEST = {name: sizes[0] for name, sizes in race.SIZES.items()} | {"lstm": (2, 64)}


def solved(name):
    task = getattr(tasks, name)(*SMALLEST[name])
    return task, race.dispatchad_call(task)[0]()


def slope_along(task, directions, step=1e-6):
    def at(t):
        return task.f(*[x + t * v for x, v in zip(task.x, directions, strict=True)], *task.data)

    return np.ravel(at(step) - at(-step)) / (2 * step)


@pytest.mark.parametrize("name", [name for name in race.SIZES if name not in SPECIAL])
def test_a_derivative_agrees_with_differences(name):
    task, answer = solved(name)
    rng = np.random.default_rng(1)
    directions = [rng.normal(size=x.shape) for x in task.x]
    matrix = race.flat(answer) if task.operator == "gradient" else answer
    expected = slope_along(task, directions)
    scale = np.abs(expected).max()
    assert_close(
        np.ravel(matrix @ np.concatenate(directions, None)) / scale, expected / scale, 1e-6
    )


def test_the_newton_step_leads_to_the_mean_of_each_cluster():
    task, step = solved("kmeans")
    (centres,), (points,) = task.x, task.data
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    means = [points[nearest == k].mean(axis=0) for k in range(len(centres))]
    assert_close(centres - step, np.array(means))


def test_the_particle_crosses_at_the_origin():
    def by_differences(f, x):
        return np.array([f(x + h) - f(x - h) for h in 1e-5 * np.eye(len(x))]) / 2e-5

    task, answer = solved("particle")
    miss = task.f(by_differences)
    assert miss(answer) < 1e-6 * miss(*task.x)


def test_the_saddle_is_at_the_origin():
    assert np.abs(solved("saddle")[1]).max() < 1e-4


def pretend(monkeypatch, **ours):
    """JAX takes 2 s, after 4 s of compiling, to answer [1, 2]."""
    peer = {"time": 2.0, "setup": 4.0, "answer": np.array([1.0, 2.0])}

    def measure(tool, name, size, limit):
        own = {"time": 0.001 if name == "saddle" else 1.0, "setup": 1.0, "peak": 90}
        return dict(peer) if tool == "jax" else peer | own | {"recordings": 1} | ours

    monkeypatch.setattr(race, "measure", measure)


def test_the_table_and_its_means(monkeypatch, capsys):
    pretend(monkeypatch)
    race.main(["lse", "gmm:2,3", "saddle"])
    printed = capsys.readouterr().out
    assert "| gmm 2,3 | 1 s | 2 s | 2.00x | 1 s | 4 s | 90 |" in printed
    assert "saddle apart (n = 3): 2.00x" in printed
    assert "compile time (n = 4): 0.25x" in printed


@pytest.mark.parametrize("answer", [[1, 2.00001], [1, np.nan], [1, 2, 3]])
def test_a_disagreement_fails_the_race(answer, monkeypatch):
    pretend(monkeypatch, answer=np.array(answer))
    with pytest.raises(SystemExit, match="det 6: DISAGREES"):
        race.main(["det:6"])


def test_a_row_that_does_not_finish_fails_the_race():
    with pytest.raises(SystemExit, match="the budget is spent"):
        race.main(["det:6", "--budget", "0"])
