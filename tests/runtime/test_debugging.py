"""`debug_nans`, printed tapes, and the reasons for recording again."""

import inspect
import traceback

import numpy as np
import pytest
from checks import assert_close
from scipy import special, stats

import dispatchad as ad

X = np.array([0.0, 1.0, 2.0])
OPERATORS = {
    "gradient": ad.gradient,
    "hessian": ad.hessian,
    "jvp": lambda f, x: ad.jvp(f, x, np.array([1.0, 2.0, 3.0])),
    "nested": lambda f, x: ad.gradient(lambda v: ad.gradient(f, v).sum(), x),
    "prepared": lambda f, x: ad.prepare(f).gradient(x),
    "jax": lambda f, x: ad.gradient(f, x, backend="jax"),
}


def marked_line(f):
    lines, first = inspect.getsourcelines(f)
    return first + next(i for i, line in enumerate(lines) if "# here" in line)


def nan_value(x):
    y = x - 1
    z = np.log(y)  # here
    return np.sum(z * x)


def nan_that_is_masked(x):
    root = np.sqrt(x - 0.5)  # here
    return np.sum(np.where(x > 0.5, root, 0))


def nan_in_a_library(x):
    y = special.xlogy(x + 1, x - 0.5)  # here
    return np.sum(y)


def nan_in_the_data(x):
    y = x * np.array([1, np.nan, 2])  # here
    return np.sum(np.sin(y))


def nan_slope(x):
    y = x * 2
    angle = np.arctan2(y, x)  # here
    return np.sum(angle + y)


def cancelled_slope(x):
    root = np.cbrt(x[0] - x[1] + 1) ** 3  # here
    return root + x[2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("f", "words"),
    [
        (nan_value, r"log made a NaN from -1.0, at index \[0\]"),
        (nan_that_is_masked, "sqrt made a NaN"),
        (nan_in_a_library, "made a NaN"),
        (nan_in_the_data, "was given a NaN"),
        (nan_slope, "derivative of arctan2"),
        (cancelled_slope, "zero cancels an infinite slope"),
    ],
)
def test_the_line_is_found(f, words, operator):
    with ad.debug_nans(), pytest.raises(FloatingPointError, match=words) as caught:
        OPERATORS[operator](f, X)
    assert str(caught.value).endswith(f"{__file__}:{marked_line(f)})")
    frames = traceback.extract_tb(caught.tb)
    assert (__file__, marked_line(f)) in [(frame.filename, frame.lineno) for frame in frames]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_compiled_tapes_run_eagerly_only_within_the_block():
    fast, result = ad.compile(ad.GradientTape(nan_value, X + 3)), np.empty(3)
    for _ in range(2):
        ad.gradient_(result, fast, X + 3)
    before = result.copy()
    with ad.debug_nans(), pytest.raises(FloatingPointError):
        ad.gradient_(result, fast, X)
    assert (result == before).all()
    assert np.isnan(ad.gradient_(result, fast, X)[0])
    assert fast.recordings == 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.nansum((x - np.array([1, np.nan, 2])) ** 2),
        lambda x: np.linalg.norm(x - X) ** 2 + np.sum(x**3),
        lambda x: stats.gamma.logpdf(x + 1, 2.0).sum() + special.logsumexp(x),
        lambda x: np.linalg.solve(np.eye(3) + np.outer(x, x), x).max(),
    ],
)
def test_sound_functions_give_the_same(f):
    expected = ad.gradient(f, X), ad.hessian(f, X)
    with ad.debug_nans():
        assert_close(ad.gradient(f, X), expected[0])
        assert_close(ad.hessian(f, X), expected[1])
        assert_close(ad.jvp(f, X, X)[1], expected[0] @ X)


def branching(x, power=2):
    y = np.sin(x)
    if x[0] > 0:  # here
        y = y**power
    return np.sum(y)


def test_a_printed_tape_quotes_its_source():
    tape = ad.GradientTape(branching, X + 1)
    lines = str(tape).splitlines()
    assert len(lines) == 2 + len(tape)
    assert lines[2].endswith(f"test_debugging.py:{marked_line(branching) - 1}: y = np.sin(x)")
    assert "= sum(" in lines[-1] and lines[-1].endswith("return np.sum(y)")


@pytest.mark.parametrize("compiles", [False, True])
def test_reasons(compiles):
    tape = ad.GradientTape(branching, X + 1, args=(2,))
    tape = ad.compile(tape) if compiles else tape
    ad.gradient(tape, X + 2)
    assert tape.reasons == []
    ad.gradient(tape, X - 1)
    ad.gradient(tape, X, args=(3,))
    ad.gradient(tape, np.ones(4, "f"), args=(3,))
    tape.reset()
    ad.gradient(tape, X)
    assert f":{marked_line(branching)}: if x[0] > 0:" in tape.reasons[0]
    assert tape.reasons[1:] == [
        "args[0] changed from 2 to 3",
        "x changed from float64[3] to float32[4]",
        "reset() had been called",
    ]
    assert str(tape).endswith("recorded again, as reset() had been called")


def test_reasons_name_masks_variables_and_exceptions():
    weight = 1.0

    @ad.prepare
    def model(x):
        positive = x[x > 0]
        try:
            return weight * np.linalg.cholesky(np.diag(x + 1)).sum() + positive.sum()
        except np.linalg.LinAlgError:
            return np.inf

    model.gradient(X)
    model.gradient(X + 1)
    model.gradient([-2.0, 1.0, 1.0])
    weight = 2.0
    model.gradient([-2.0, 1.0, 1.0])
    model.gradient([-2.0, 1.0, 1.0])
    assert "positive = x[x > 0]" in model.reasons[0]
    assert model.reasons[2] == "weight had been rebound"
    assert "cholesky" in model.reasons[3]


def test_a_reason_is_given_against_the_nearest_version():
    def f(x):
        y = x * 2 if x[0] > 0 else x
        return np.sum(y[y > 1])  # here

    tape = ad.GradientTape(f, X + 1)
    for x in (X - 1, np.float32(X), np.array([1.0, 1.0, 0.0])):
        ad.gradient(tape, x)
    assert f":{marked_line(f)}: " in tape.reasons[-1]
