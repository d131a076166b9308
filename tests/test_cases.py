"""Functions that trip up other packages, and untidy programs from many fields."""

import numpy as np
import pytest
from cases import jobs, pitfalls
from checks import assert_close, finite_differences, nearby

import dispatchad as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def name_of(case):
    return getattr(case, "__name__", "")


@pytest.mark.parametrize(("f", "x", "expected"), pitfalls.CASES, ids=name_of)
def test_pitfall(f, x, expected):
    first = next(x for g, x, _ in pitfalls.CASES if g is f)
    tape = ad.GradientTape(f, nearby(first, 0.01))
    for g in [f, tape, *(ad.compile(tape, name) for name in ad.available_backends())]:
        assert_close(ad.gradient(g, x), expected)


@pytest.mark.parametrize(("f", "x", "expected"), pitfalls.RIGHT_OR_LOUD, ids=name_of)
def test_right_or_loud(f, x, expected):
    try:
        gradient = ad.gradient(f, x)
    except ad.DispatchADError:
        return
    assert np.all(~np.isfinite(gradient) | np.isclose(gradient, expected))


@pytest.mark.parametrize(("f", "x"), jobs.JOBS, ids=name_of)
def test_job(f, x):
    for g, at in [(f, x), (ad.compile(ad.GradientTape(f, x)), x * nearby(np.ones_like(x), 0.01))]:
        value, gradient = ad.value_and_gradient(g, at)
        assert_close(value, f(at), 1e-8)
        assert_close(gradient, finite_differences(f, at, 1e-5)[0], 1e-5)
