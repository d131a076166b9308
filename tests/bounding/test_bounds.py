"""Reference values, branches, refusals, and the example and benchmark."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import dispatchad as ad
from dispatchad.bounding import bounds, linear

ROOT = Path(__file__).parents[2]
METHODS = ["interval", "crown-ibp", "crown", "alpha-crown"]
W1, W2 = np.array([[1.0, -1], [2, -1]]), np.array([[1.0, -1]])
LOW, HIGH = np.array([-1.0, -2]), np.array([2.0, 1])


def network(x):
    return W2 @ np.maximum(W1 @ x, 0)


@pytest.mark.parametrize(
    ("method", "expected"),
    [("interval", (-6, 4)), ("crown-ibp", (-3, 3)), ("crown", (-3, 3)), ("alpha-crown", (-3, 2))],
)
def test_reference_values(method, expected):
    b = bounds(network, LOW, HIGH, method)
    np.testing.assert_allclose([b.lower, b.upper], np.reshape(expected, (2, 1)))


def test_reference_lines():
    b = bounds(network, LOW, HIGH)
    np.testing.assert_allclose(np.append(*b.linear_lower), [-1 / 3, -1 / 3, -2])
    np.testing.assert_allclose(np.append(*b.linear_upper), [-4 / 3, 1 / 3, 4 / 3])
    assert bounds(network, LOW, HIGH, "interval").linear_lower is None


@pytest.mark.parametrize(
    "relu",
    [
        lambda z: np.where(z > 0, z, 0),
        lambda z: np.where(z < 0, 0, z),
        lambda z: z * (z > 0),
        lambda z: (z + np.abs(z)) / 2,
        lambda z: np.clip(z, 0, None),
    ],
)
def test_other_spellings_of_relu_are_as_tight(relu):
    b = bounds(lambda x: W2 @ relu(W1 @ x), LOW, HIGH)
    np.testing.assert_allclose([b.lower, b.upper], [[-3], [3]])


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (lambda z: 1 / (1 + np.exp(-z)), special.expit),
        (lambda z: np.exp(z) / (1 + np.exp(z)), special.expit),
        (lambda z: np.log(1 + np.exp(z)), lambda z: np.logaddexp(z, 0)),
        (lambda z: z * z, np.square),
    ],
)
def test_formulas_are_recognised(written, named):
    a, b = (bounds(lambda x, g: W2 @ g(W1 @ x), LOW, HIGH, args=(g,)) for g in (written, named))
    np.testing.assert_allclose([a.lower, a.upper], [b.lower, b.upper])


def test_an_affine_function_is_bounded_exactly():
    b = bounds(lambda x: W1 @ (W1 @ x) + 1, LOW, HIGH)
    for matrix, offset in (b.linear_lower, b.linear_upper):
        np.testing.assert_allclose(matrix, W1 @ W1)
        np.testing.assert_allclose(offset, 1)


def test_each_method_improves_on_the_last():
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=(12, 12)) / 3 for _ in range(4)]

    def deep(x):
        for weights in layers:
            x = weights @ np.maximum(x, 0) + 0.1
        return x

    found = [bounds(deep, np.full(12, 0.2), np.full(12, 0.6), method) for method in METHODS]
    assert np.all(np.diff([np.sum(b.upper - b.lower) for b in found]) < -1e-3)


def test_batches_of_rows_agree_with_one_batch(monkeypatch):
    def f(x):
        return np.tanh(np.linalg.solve(W1, np.maximum(W1 @ np.abs(W1 @ x), 1)) / 9)

    whole = bounds(f, LOW, HIGH, "alpha-crown")
    monkeypatch.setattr(linear, "_BATCH_ENTRIES", 1)
    split = bounds(f, LOW, HIGH, "alpha-crown")
    np.testing.assert_allclose([split.lower, split.upper], [whole.lower, whole.upper])
    np.testing.assert_allclose(np.append(*split.linear_upper), np.append(*whole.linear_upper))


def test_shapes_and_dtypes():
    b = bounds(lambda t: t**2, -1, 2)
    assert (b.lower, b.upper, b.lower.shape, b.linear_lower[0].shape) == (0, 4, (), (1, 1))
    b = bounds(lambda x: x.T[:2], np.zeros((4, 3), np.float32), np.float32(1))
    assert (b.upper.shape, b.upper.dtype, b.linear_upper[0].shape) == ((2, 4), np.float32, (8, 12))


def test_several_inputs():
    b = bounds(lambda x, t, unused, c: c * x.sum() - t, (LOW, 0, 0), (HIGH, 1, 1), args=(2,))
    assert (b.lower, b.upper) == (-7, 6)
    assert [matrix.tolist() for matrix in b.linear_lower[0]] == [[[2, 2]], [[-1]], [[0]]]


def test_a_pole_gives_infinite_bounds_only_where_it_matters():
    b = bounds(lambda x: 1 / x, [-1, 1], [1, 2])
    assert (b.lower.tolist(), b.upper.tolist()) == ([-np.inf, 0.5], [np.inf, 1])


def test_a_derivative_can_be_bounded():
    b = bounds(lambda x: ad.gradient(lambda z: np.sum(np.sin(z)), x), [0.0], [1.0])
    np.testing.assert_allclose([b.lower, b.upper], [[np.cos(1)], [1]])


def test_logsumexp():
    b = bounds(lambda x: special.logsumexp(W1 @ x), LOW, HIGH)
    assert special.logsumexp(W1 @ [-1, 1]) - 5 < b.lower <= special.logsumexp(W1 @ [-1, 1]) + 1e-12
    assert special.logsumexp(W1 @ [2, -2]) + 5 > b.upper >= special.logsumexp(W1 @ [2, -2]) - 1e-12


def branching(x):
    return x[1] if x[0] > 0 else -x[1]


@pytest.mark.parametrize("method", METHODS)
def test_branches(method):
    assert bounds(branching, [0.5, 1], [1, 2], method).upper == 2
    assert bounds(branching, [-1, 1], [0, 2], method).upper == -1
    with pytest.raises(ad.InputError, match=r"does not decide .*test_bounds\.py"):
        bounds(branching, [0, 1], [1, 2], method)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if np.all(x < 1.5) else -x,
        lambda x: x if x[0] else -x,
        lambda x: x * [1, 2, 3][int(x[0] > 0)],
        lambda x: x * sum(1 for _ in range(int(x[0] + 2))),
    ],
)
def test_other_ways_to_branch(f):
    with pytest.raises(ad.InputError, match="does not decide"):
        bounds(f, LOW, HIGH)


@pytest.mark.parametrize(
    "f",
    [
        np.sort,
        np.tan,
        special.gammaln,
        lambda x: x % 1,
        lambda x: x[np.argmax(x)],
        lambda x: x[x > 0],
        lambda x: W1[(x > 0).astype(int)],
        lambda x: np.abs(np.fft.fft(x)),
        lambda x: np.linalg.solve(W1 * x, HIGH),
        lambda x: x.astype(np.uint8),
    ],
)
def test_refusals(f):
    with pytest.raises(ad.NoRuleError, match="no rule"):
        bounds(f, LOW + 0.1, HIGH)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((network, HIGH, LOW), "exceeds"),
        ((network, LOW, np.inf), "finite"),
        ((network, [np.nan, 0], HIGH), "finite"),
        ((network, LOW, np.ones(3)), "broadcast"),
        ((network, (0, 0), [1, 1]), "tuples"),
        ((network, LOW, HIGH, "exact"), "method"),
        ((None, LOW, HIGH), "function"),
        ((np.log, LOW, HIGH + 2), "logarithm"),
        ((lambda x: x**0.5, LOW, HIGH + 2), "fractional"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ad.InputError, match=message):
        bounds(*arguments)


def test_the_example(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "docs/examples/certify.py"), run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "%" in line]
    plain, robust = np.array([[float(cell[:-1]) for cell in row[1:]] for row in rows])
    assert plain[0] >= plain[3] >= plain[2] >= plain[1]
    assert robust[1] > plain[1] and robust[2] >= 90


def test_the_benchmark_bounds_its_network():
    network, lower, upper = runpy.run_path(str(ROOT / "benchmarks/crown.py"))["problem"]()
    b, y = bounds(network, lower, upper), network(upper)
    assert b.linear_lower[0].shape == (10, 784) and np.all((b.lower < y) & (y < b.upper))
