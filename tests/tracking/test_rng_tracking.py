"""A tape keeps a draw only if every run of the function would repeat it."""

import datetime
import random
import time

import numpy as np
import pytest
from checks import check
from scipy import sparse, stats

import dispatchad as ad

X = np.array([0.3, 0.7])
OUTSIDE = np.random.default_rng(0)
LEGACY = np.random.RandomState(0)
PYTHON = random.Random(0)
UNSEEN = eval("lambda: np.random.rand()")


def seeded_globally():
    np.random.seed(1)
    random.seed(2)
    return np.random.rand() + random.gauss(0, 1) + stats.norm.rvs() + UNSEEN()


def seeded_too_late():
    early = UNSEEN()
    np.random.seed(int(early * 1e9))
    return early


def reseeded():
    LEGACY.seed(3)
    return LEGACY.rand()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "draw",
    [
        lambda: OUTSIDE.normal(),
        lambda: OUTSIDE.spawn(1)[0].normal(),
        lambda: LEGACY.rand(),
        lambda: PYTHON.random(),
        lambda: np.random.rand(),
        lambda: np.random.ranf(),
        lambda: random.uniform(0, 1),
        lambda: random.SystemRandom().random(),
        lambda: np.random.default_rng().random(),
        lambda: np.random.default_rng(OUTSIDE).random(),
        lambda: np.random.Generator(np.random.PCG64()).random(),
        lambda: stats.norm.rvs(),
        lambda: stats.gamma(2).rvs(random_state=OUTSIDE),
        lambda: stats.qmc.Sobol(1).random(1).item(),
        lambda: sparse.random(1, 1, 1.0, random_state=OUTSIDE).sum(),
        lambda: time.perf_counter(),
        lambda: datetime.datetime.now().timestamp(),
        lambda: UNSEEN(),
        seeded_too_late,
    ],
)
def test_draw_is_not_frozen(draw):
    tape = ad.GradientTape(lambda x: draw() * x[0], X)
    assert len({ad.gradient(tape, X)[0] for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng(1).normal(),
        lambda: np.random.default_rng(seed=1).spawn(2)[1].normal(),
        lambda: np.random.Generator(np.random.PCG64(np.random.SeedSequence(1))).random(),
        lambda: np.random.RandomState(1).rand(),
        lambda: random.Random(1).gauss(0, 1),
        lambda: stats.norm.rvs(random_state=1),
        lambda: stats.norm(1, 2).rvs(random_state=np.random.default_rng(1)),
        seeded_globally,
        reseeded,
    ],
)
def test_seeded_draw_is_kept(draw):
    check(lambda x: draw() * x**2, X)


def test_parameters_from_args_are_guarded():
    def f(x, scale):
        return np.random.default_rng(0).normal(0, scale) * x[0]

    tape = ad.GradientTape(f, X, args=(1.0,))
    assert ad.gradient(tape, X, args=(3.0,))[0] == f(np.ones(2), 3.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: OUTSIDE.binomial(3, x[0]),
        lambda x: np.random.poisson(x[0]),
        lambda x: random.gauss(x[0], 1),
        lambda x: stats.norm.rvs(loc=x[0]),
    ],
)
def test_tracked_parameter_raises(f):
    with pytest.raises(ad.NoRuleError, match="random draw"):
        ad.gradient(f, X)
