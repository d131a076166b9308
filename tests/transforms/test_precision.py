"""Long sums of float32 derivatives are as accurate as the type allows."""

import numpy as np
import pytest
from checks import BACKENDS

import dispatchad as ad

COUNT = 300_001
P = np.float32([0.5, 0.2])
GROUP = np.arange(COUNT) % 2
# Nearly equal terms round the same way each time, which is the worst case.
TABLE = np.random.default_rng(0).uniform(0.1, 0.1001, (COUNT, 2)).astype(np.float32)
TOTALS = TABLE.sum(0, float)


def scattered(p):
    totals = np.zeros(2, p.dtype)
    np.add.at(totals, GROUP, p[GROUP] * TABLE[:, 0])
    return totals.sum()


def cumulative(p):
    return np.sum(np.cumsum(np.concatenate([p, 0 * TABLE[2:, 0]])) * TABLE[:, 0])


BY_GROUP = np.bincount(GROUP, TABLE[:, 0])
CASES = {
    "gather": (lambda p: np.sum(p[GROUP] * TABLE[:, 0]), BY_GROUP),
    "scatter": (scattered, BY_GROUP),
    "broadcast": (lambda p: np.sum(np.sum(p * TABLE, 0)), TOTALS),
    "product": (lambda p: (TABLE @ p) @ TABLE[:, 0], TABLE[:, 0].astype(float) @ TABLE),
    "cumulative": (cumulative, TOTALS[0] - [0, TABLE[0, 0]]),
}


def assert_accurate(found, expected, tolerance=1e-5):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_arrays(name):
    f, expected = CASES[name]
    assert_accurate(ad.gradient(f, P), expected)
    assert_accurate(ad.jvp(f, P, np.float32([0, 1]))[1], expected[1])
    assert_accurate(np.diag(ad.hessian(lambda p: f(p * p), P)), 2 * expected)
    tape = ad.GradientTape(f, 2 * P)
    for backend in BACKENDS:
        assert_accurate(ad.gradient(ad.compile(tape, backend), P), expected)


def test_a_long_loop():
    rows = TABLE[:4000]

    def f(p):
        total, second = np.float32(0), p[1]
        for row in rows:
            total = np.maximum(total, -1) + p[0] * row[0] + second * row[1]
        return total

    tape = ad.GradientTape(f, 2 * P)
    for differentiated in (f, *[ad.compile(tape, backend) for backend in BACKENDS]):
        assert_accurate(ad.gradient(differentiated, P), rows.sum(0, float), 2e-7)
