import math

import numpy as np
import pytest
from checks import BACKENDS, assert_close, check
from numpy.typing import NDArray
from scipy import linalg, special
from scipy.linalg import blas

import dispatchad as ad

X = np.array([0.5, 1.2, 2.0])


def plain(*values):
    assert not any(isinstance(x, ad.TrackedArray | ad.TrackedReal) for x in values)


@ad.primitive
def pulled(x, power=2):
    plain(x)
    return np.exp(x[0] * x**power)


@ad.pullback_of(pulled)
def _(dy, y, x: NDArray[np.float64], power):
    dx = dy * pulled(x, power) * x[0] * power * x ** (power - 1)
    dx[0] += np.sum(dy * y * x**power)
    return dx, None


@ad.primitive
def pushed(x, scale):
    plain(x, scale)
    return {"sine": scale * np.sin(x), "largest": int(np.argmax(x))}


@ad.pushforward_of(pushed)
def _(dargs, y, x, scale):
    slope = np.cos(x) if x[0] > 0 else np.cos(-x)
    return {"sine": scale * slope * dargs[0] + dargs[1] * np.sin(x)}


def uses_both(x):
    found = pushed(x, scale=x[1])
    return pulled(found["sine"]) * x[found["largest"]] + pulled(x / 3, 3)


def test_either_rule_serves_every_operator():
    check(uses_both, X, X[::-1] * 0.7, backends=BACKENDS)
    check(uses_both, X, -X, recordings=None)
    ad.check_derivatives(uses_both, X / 2)


def test_rules_dispatch_on_types():
    @ad.primitive
    def same(x):
        return x

    @ad.pullback_of(same)
    def _(dy, y, x: float):
        return 2 * dy

    assert ad.derivative(same, 1.0) == 2
    with pytest.raises(ad.NoRuleError, match="ndarray"):
        ad.jacobian(same, X)

    @ad.pullback_of(same)
    def _(dy, y, x: np.ndarray):
        return np.clip(dy, -1, 1)

    def f(x):
        return same(x) @ X

    for g in (f, ad.compile(ad.GradientTape(f, X))):
        assert_close(ad.gradient(g, X), [0.5, 1, 1])


@ad.pullback_of(blas.dnrm2)
def _(dy, y, x):
    return dy * x / y


@ad.pushforward_of(special.gammasgn)
def _(dargs, y, x):
    return 0 * dargs[0]


def test_compiled_routines():
    check(lambda x: blas.dnrm2(x**2) * special.gammasgn(x), X, backends=BACKENDS)


@ad.primitive(residuals=True)
def solved(a, b):
    factors = linalg.lapack.dgetrf(a)[:2]
    return linalg.lapack.dgetrs(*factors, b)[0], factors


@ad.pullback_of(solved)
def _(dy, result, a, b):
    y, factors = result
    db = linalg.lapack.dgetrs(*factors, dy, trans=1)[0]
    return -np.outer(db, y), db


@ad.primitive(residuals=True)
def sine(x):
    return np.sin(x), np.cos(x)


@ad.pullback_of(sine)
def _(dy, result, x):
    return dy * result[1]


@pytest.mark.parametrize("f", [lambda x: solved(np.diag(x) + np.outer(x, X), x**2), sine])
def test_residuals_come_from_the_replay(f):
    check(f, X, X[::-1], order=1, backends=BACKENDS)
    with pytest.raises(ad.NoRuleError, match="higher order"):
        ad.hessian(lambda x: np.sum(f(x)), X)


class Box:
    @ad.primitive
    def __init__(self, values):
        plain(values)
        self.values = np.array(values)

    @property
    @ad.primitive
    def second(self):
        return self.values[1]


@ad.pullback_of(Box.__init__)
def _(dy, y, values):
    return dy.values


@ad.pullback_of(Box.second)
def _(dy, y, box: Box):
    tangent = ad.zero_tangent(box)
    tangent.values[1] = dy
    return tangent


def test_initialiser_and_getter():
    def f(x):
        return Box(x).second

    for g in [f, *(ad.compile(ad.GradientTape(f, X), name) for name in BACKENDS)]:
        y, gradient = ad.value_and_gradient(g, [42, 146, 73])
        assert (y, list(gradient)) == (146, [0, 1, 0])
    assert_close(ad.hessian(lambda x: f(x) ** 2, X), np.diag([0, 2, 0]))


@pytest.mark.parametrize(("returned", "message"), [((X, X), "2 cotangents"), (X[:2], "shape")])
def test_faulty_rule_is_named(returned, message):
    @ad.primitive
    def faulty(x):
        return x

    ad.pullback_of(faulty)(lambda dy, y, x: returned)
    for differentiate in (
        ad.jacobian,
        lambda f, x: ad.vjp(f, x, x),
        lambda f, x: ad.compile(ad.JacobianTape(f, x)),
    ):
        with pytest.raises(ad.InputError, match=f"faulty.*{message}"):
            differentiate(faulty, X)


def test_unmarked_function_is_refused():
    with pytest.raises(ad.InputError, match=r"ad\.primitive"):
        ad.pullback_of(uses_both)


def test_check_derivatives_reports_the_worst_entry():
    @ad.primitive
    def squares(x):
        return x**2

    ad.pullback_of(squares)(lambda dy, y, x: dy * x * [2, 2, 2.01])
    with pytest.raises(AssertionError, match=r"\(2, 2\)"):
        ad.check_derivatives(squares, X)


@pytest.mark.parametrize("backend", BACKENDS)
def test_skip_and_stop_gradient(backend):
    seen, state = [], {"k": 1.0}

    def f(x):
        ad.skip(lambda x: seen.append(x.tolist()))(x)
        return ad.skip(math.fsum)(x) * x[0] + ad.stop_gradient({"x": x})["x"] @ x * ad.skip(
            state.get
        )("k")

    assert_close(ad.gradient(f, X), X + [3.7, 0, 0])
    compiled = ad.compile(ad.GradientTape(f, X), backend)
    state["k"] = 2.0
    assert_close(ad.gradient(compiled, 2 * X), 4 * X + [7.4, 0, 0])
    assert (compiled.recordings, seen[-1]) == (1, list(2 * X))


def test_finite_difference():
    def black_box(x, k):
        plain(x, k)
        return np.array([math.sin(k * v) for v in x])

    check(
        lambda x: ad.finite_difference(black_box)(x, x[0]) * x,
        X,
        2 * X,
        tolerance=1e-4,
        backends=BACKENDS,
    )


@pytest.mark.parametrize("size", [1e-30, 1e-9, 1e-4, 1e9])
def test_finite_difference_steps_in_proportion(size):
    seen = []

    def decay(rate):
        seen.append(rate)
        return np.array([math.exp(-rate / size), 1e4 + math.log(rate), 1.0])

    box = ad.finite_difference(decay)
    assert_close(size * ad.derivative(box, size), [-1 / math.e, 1, 0], 1e-6)
    assert_close(size**2 * ad.hessian(lambda x: box(x[0])[0], [size]), [[1 / math.e]], 1e-5)
    assert min(seen) > 0


@pytest.mark.parametrize("x", [0.0, 1e-300, -1e-17, 1e-10, 1e-5])
def test_finite_difference_at_an_entry_that_is_small_by_accident(x):
    box = ad.finite_difference(lambda x: np.array([math.exp(x), math.exp(x) - 1, math.cos(x)]))
    assert_close(ad.derivative(box, x), [math.exp(x), math.exp(x), -math.sin(x)], 1e-7)


def test_finite_difference_does_not_step_over_a_kink_near_a_small_entry():
    assert ad.derivative(ad.finite_difference(lambda x: 1 + np.maximum(x - 2e-9, 0)), 1e-9) == 0


def test_finite_difference_at_an_entry_that_is_added_to_a_large_number():
    assert_close(ad.derivative(ad.finite_difference(lambda x: (1e6 + x) - 1e6), 1e-12), 1, 1e-4)


def test_finite_difference_finds_a_small_scale_at_zero():
    box = ad.finite_difference(lambda rate: np.exp(-1e9 * rate))
    assert_close(ad.derivative(box, 0.0), -1e9, 1e-7)


@pytest.mark.parametrize("count", [1, 2])
def test_rule_with_a_default_may_answer_for_it(count):
    @ad.primitive
    def times(x, k=2.0):
        return k * x

    ad.pullback_of(times)(lambda dy, y, x, k=2.0: (k * dy, dy @ x)[:count])
    assert_close(ad.jacobian(times, X), 2 * np.eye(3))


class Gain:
    @ad.primitive
    def times(self, u, powers, log):
        log.append(None)
        return self.factor * u ** powers[0]


@ad.pullback_of(Gain.times)
def _(dy, y, self, u, powers, log):
    return None, dy * self.factor * powers[0] * u ** (powers[0] - 1), None, None


@pytest.mark.parametrize("pairs", [1, 40])
def test_a_rule_sees_integers_as_they_were_at_its_call(pairs):
    log = []

    def f(t):
        gain, powers, total = Gain(), [1], 0.0
        for k in range(2 * pairs):
            gain.factor, powers[0] = (2, 1) if k % 2 else (5, 2)
            total = total + gain.times(t, powers, log)
        return total

    assert ad.derivative(f, 3.0) == pairs * (2 + 10 * 3.0)
    compiled = ad.compile(ad.DerivativeTape(f, 3.0))
    before = len(log)
    assert ad.derivative(compiled, 4.0) == pairs * (2 + 10 * 4.0)
    assert len(log) > before  # what the function changes itself is not copied
