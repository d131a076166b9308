"""A method that a user adds for one of our own result types runs on every route, at every call."""

import numpy as np
import pytest
from checks import assert_close
from seeding.routes import ROUTES, by_route

import dispatchad as ad
from dispatchad import seeding

pytestmark = pytest.mark.usefixtures("tables")
X = np.array([0.5, -1.2, 2.0])


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


def square(x):
    return x @ x


def warmed(route, *calls, kind=ad.GradientTape, f=square, x=X):
    """It has answered these calls already, before the test adds its method."""
    found = by_route(route, kind, f, x)
    for call in calls * 2:
        call(found)
    return found


@pytest.mark.parametrize("kind", [ad.GradientTape, ad.JacobianTape])
def test_value_extraction(route, kind):
    is_scalar, calls = kind is ad.GradientTape, []
    plain = square if is_scalar else np.sin
    result = ad.GradientResult(X) if is_scalar else ad.JacobianResult(X)
    operator = ad.gradient_ if is_scalar else ad.jacobian_
    f = warmed(route, lambda f: operator(result, f, X), kind=kind, f=plain)

    @seeding.extract_result_value_.dispatch
    def _(result: ad.DiffResult, output):
        calls.append(1)
        result.value = -ad.value(output)

    for _ in range(3):
        assert_close(operator(result, f, X).value, -plain(X))
    assert len(calls) == 3


def test_derivative_extraction_is_followed_by_the_value(route):
    f = warmed(route, lambda f: ad.gradient_(ad.GradientResult(X), f, X))

    @seeding.extract_result_.dispatch
    def _(result: ad.DiffResult, output, input):
        result.gradient[:] = np.clip(ad.deriv(input), -1, 1)
        return result

    for _ in range(3):
        assert ad.gradient_(ad.GradientResult(X), f, X) == ad.DiffResult(square(X), [1, -1, 1])


def test_extraction_for_allocated_arrays(route):
    calls = [lambda f: ad.gradient(f, X), lambda f: ad.vjp(f, X, 1.0)[1]]
    calls += [lambda f: ad.value_and_gradient(f, X)[1], lambda f: ad.hvp(f, X, X)]
    f, model = warmed(route, *calls), ad.prepare(square)
    for _ in range(3):
        model.gradient(X)

    @seeding.extract_result_.dispatch
    def _(result: np.ndarray, output, input):
        result[:] = -ad.deriv(input)
        return result

    for call in [*calls, lambda _: model.gradient(X)] * 3:
        assert_close(call(f), -2 * X)


def test_construction(route):
    f = warmed(route, lambda f: ad.gradient(f, X))

    @seeding.construct_result.dispatch
    def _(input: ad.TrackedArray):
        return np.empty(input.shape, np.float32)

    for _ in range(3):
        assert ad.gradient(f, X).dtype == np.float32


def test_scalar_pass(route):
    f = warmed(route, lambda f: ad.derivative(f, 1.0), kind=ad.DerivativeTape, f=np.exp, x=0.0)

    @seeding.seeded_reverse_pass_.dispatch
    def _(output: ad.TrackedReal, input: ad.TrackedReal, tape):
        return tape.push(10.0)

    for t in (0.0, 1.0, 2.0):
        assert_close(ad.derivative(f, t), 10 * np.exp(t))


@pytest.mark.parametrize("annotations", [(ad.TrackedReal, tuple), (object, object)])
def test_tuple_pass(route, annotations):
    calls, results = [], (np.empty(3), np.empty(3))
    f = warmed(route, lambda f: ad.gradient_(results, f, (X, X)), f=np.dot, x=(X, X))

    @seeding.seeded_reverse_pass_.dispatch
    def _(result: tuple, output: annotations[0], input: annotations[1], tape):
        calls.append(1)
        pairs = zip(result, input, strict=True)
        return tuple(seeding.seeded_reverse_pass_(r, output, i, tape) for r, i in pairs)

    for k in (1, 2, 3):
        assert_close(ad.gradient_(results, f, (X, k * X)), [k * X, X])
    assert len(calls) == 3


@pytest.mark.parametrize(
    "types", [(ad.DiffResult, object, object), (object, ad.TrackedReal, ad.TrackedArray)]
)
def test_a_wider_method_still_comes_before_ours(route, types):
    f = warmed(route, lambda f: ad.gradient_(ad.GradientResult(X), f, X))

    @seeding.seeded_reverse_pass_.dispatch
    def _(result: types[0], output: types[1], input: types[2], tape):
        result.gradient[:] = tape.pull(5.0)
        return result

    for _ in range(3):
        assert_close(ad.gradient_(ad.GradientResult(X), f, X).gradient, 10 * X)


def test_a_method_for_gradients_spoils_no_other_operator(route):
    @seeding.seeded_reverse_pass_.dispatch
    def _(result: np.ndarray, output: ad.TrackedReal, input: ad.TrackedArray, tape):
        result[...] = tape.pull(1.0)
        return result

    f = by_route(route, ad.HessianTape, square, X)
    for _ in range(3):
        assert_close(ad.hessian(f, X), 2 * np.eye(3))
        assert_close(ad.vjp(f, X, 3.0)[1], 6 * X)
        assert_close(ad.hvp(f, X, np.ones(3)), np.full(3, 2.0))


@pytest.mark.parametrize("matched", ["both", "second"])
def test_a_method_for_gradients_spoils_no_member_of_a_tuple(route, matched):
    @seeding.seeded_reverse_pass_.dispatch
    def _(result: np.ndarray, output: ad.TrackedReal, input: ad.TrackedArray, tape):
        result[...] = tape.pull(1.0)
        return result

    a = 2 * X if matched == "both" else 2.0
    x, ones = (a, X), (np.ones_like(a)[()], np.ones(3))
    f = by_route(route, ad.HessianTape, lambda a, b: np.sum(a * b**2), x)
    for _ in range(3):
        assert_close(ad.hessian(f, x)[1][1], 2 * a * np.eye(3))
        assert_close(ad.vjp(f, x, 3.0)[1][1], 6 * a * X)
        assert_close(ad.hvp(f, x, ones)[1], 2 * X + 2 * a)


def test_a_method_for_arrays_is_told_that_it_gets_a_whole_structure():
    class Kept:
        pass

    @seeding.extract_result_.dispatch
    def _(result: Kept, output, input: ad.TrackedArray):
        return result

    with pytest.raises(ad.InputError, match="`input` is the whole dict"):
        ad.gradient_(Kept(), lambda p: np.sum(p["a"]), {"a": X})
