import numpy as np
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad
from dispatchad import seeding

X = np.array([0.5, -1.2, 2.0])


class Steepness:
    """Joins in through the extraction methods."""


@seeding.extract_result_.dispatch
def _(result: Steepness, output: ad.TrackedReal, input: ad.TrackedArray):
    result.norm = np.linalg.norm(ad.deriv(input))
    return result


@seeding.extract_result_.dispatch
def _(result: Steepness, output: object):
    result.norm = 0.0
    return result


@seeding.extract_result_value_.dispatch
def _(result: Steepness, output: object):
    result.value = ad.value(output)
    return result


class History(list):
    """Joins in through the sweep."""


@seeding.seeded_reverse_pass_.dispatch
def _(result: History, output: object, input: object, tape: object):
    storage = seeding.construct_result(output, input)
    derivative = seeding.seeded_reverse_pass_(storage, output, input, tape)
    result.append((ad.value(input), ad.value(output), derivative))
    return result


def forms(kind, f):
    tape = kind(f, X + 1)
    return [f, tape, *(ad.compile(tape, name) for name in BACKENDS)]


@pytest.mark.parametrize(("f", "slope"), [(lambda x: x @ x, 2), (lambda x: 4.0, 0)])
def test_own_extraction(f, slope):
    for g in forms(ad.GradientTape, f):
        for x in (X, 2 * X):
            result = ad.gradient_(Steepness(), g, x)
            assert_close([result.value, result.norm], [f(x), slope * np.linalg.norm(x)])


def test_own_sweep():
    for f in forms(ad.JacobianTape, np.sin):
        history = History()
        for x in (X, 2 * X, 3 * X):
            assert ad.jacobian_(history, f, x) is history
        for k, (x, y, jacobian) in enumerate(history, 1):
            assert_close([x, y, np.diag(jacobian)], [k * X, np.sin(k * X), np.cos(k * X)])


def test_method_added_after_first_use():
    class Doubled(np.ndarray):
        pass

    result, compiled = np.empty(3).view(Doubled), ad.compile(ad.GradientTape(np.sum, X))
    for _ in range(2):
        assert list(ad.gradient_(result, compiled, X)) == [1, 1, 1]

    @seeding.extract_result_.dispatch
    def _(result: Doubled, output: ad.TrackedReal, input: ad.TrackedArray):
        result[:] = 2 * ad.deriv(input)
        return result

    assert list(ad.gradient_(result, compiled, X)) == [2, 2, 2]


def test_diff_result_wraps_and_copies():
    storage = np.zeros(3)
    result = ad.gradient_(ad.DiffResult(0.0, storage), lambda x: x @ x, X)
    twin = result.copy()
    assert result.gradient is storage
    assert twin == result
    storage[0] = 9
    assert twin != result
    assert "value=" in repr(result)
    assert ad.JacobianResult(X).jacobian.shape == (3, 3)
