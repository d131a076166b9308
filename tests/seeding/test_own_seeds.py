"""`tape.pull` and `tape.push`, in methods of the user's."""

import dataclasses

import jax
import numpy as np
import pytest
from checks import assert_close
from seeding.routes import ROUTES, by_route

import dispatchad as ad
from dispatchad import seeding

X = np.array([0.5, -1.2, 2.0])
MATRIX = np.arange(12.0).reshape(4, 3)
W, V = np.array([1.0, -2, 3, 0.5]), np.array([2.0, 0, -1])


@dataclasses.dataclass
class Asking:
    """Keeps whatever its function makes of the method's arguments."""

    ask: object
    found: object = None


@seeding.seeded_reverse_pass_.dispatch
def _(result: Asking, output, input, tape):
    result.found = result.ask(tape, output, input)
    return result


def asked(f, x, ask, operator=ad.jacobian_, **options):
    return operator(Asking(lambda tape, *_: ask(tape)), f, x, **options).found


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


def cubes(x):
    return MATRIX @ x**3


def test_products_and_batches(route):
    f = by_route(route, ad.JacobianTape, cubes, X)
    for x in (X, 2 * X, -X):
        jacobian = 3 * MATRIX * x**2
        first, second, pushed = asked(f, x, lambda t: (t.pull(W), t.pull(2 * W), t.push(list(V))))
        assert_close([first, second], [W @ jacobian, 2 * W @ jacobian])
        assert_close(pushed, jacobian @ V)
        for count in (0, 1, 3):
            rows = asked(f, x, lambda t, count=count: t.pull(np.eye(4)[:count]))
            columns = asked(f, x, lambda t, count=count: t.push(np.eye(3)[:count]))
            assert_close(rows, jacobian[:count])
            assert_close(columns, jacobian.T[:count])
    assert route == "function" or f.recordings == 1


def test_mixed_with_the_whole_sweep(route):
    def ask(tape, output, input):
        pulled = tape.pull(W)
        tape.sweep()
        return pulled, ad.deriv(input), tape.push(V), ad.value(output), ad.deriv(input)

    f = by_route(route, ad.JacobianTape, cubes, X)
    for x in (X, 2 * X, -X):
        jacobian = 3 * MATRIX * x**2
        expected = W @ jacobian, jacobian, jacobian @ V, cubes(x), jacobian
        for pair in zip(ad.jacobian_(Asking(ask), f, x).found, expected, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("shape", [(), (1,)])
def test_scalar_output(route, shape):
    f = by_route(route, ad.GradientTape, lambda x: np.reshape(x @ x, shape), X)
    found = asked(f, -X, lambda t: (t.pull(2), t.pull([1, 3]), t.push(V)), ad.gradient_)
    for pair in zip(found, (-4 * X, [-2 * X, -6 * X], -2 * X @ V), strict=True):
        assert_close(*pair)


def test_tuple_of_inputs(route):
    f = by_route(route, ad.JacobianTape, lambda x, a: a * x**2, (X, 1.0))
    for a in (2.0, 3.0):
        pulled, pushed = asked(f, (X, a), lambda t: (t.pull(V), t.push((V, 1.0))))
        assert_close(pulled[0], 2 * a * X * V)
        assert_close(pulled[1], V @ X**2)
        assert_close(pushed, 2 * a * X * V + X**2)
        # Each member of a tuple of results sees its own input alone.
        members = Asking(lambda t, *_: t.pull(V)), Asking(lambda t, *_: t.push([1.0, 2.0]))
        ad.jacobian_(members, f, (X, a))
        assert_close(members[0].found, 2 * a * X * V)
        assert_close(members[1].found, [X**2, 2 * X**2])


def test_constant_output(route):
    f = by_route(route, ad.JacobianTape, lambda x: np.ones(4), X)
    pulled, pushed = asked(f, X, lambda t: (t.pull(W), t.push(np.eye(3))))
    assert_close(pulled, np.zeros(3))
    assert_close(pushed, np.zeros((3, 4)))


def test_a_branch_is_settled_before_the_method_runs(route):
    calls = []
    f = by_route(route, ad.JacobianTape, lambda x: x**2 if x[0] > 0 else x**3, X)
    for x in (X, X, -X, -X, X, -X):
        found = asked(f, x, lambda t: calls.append(1) or t.pull(V))
        assert_close(found, V * (2 * x if x[0] > 0 else 3 * x**2))
    assert len(calls) == 6


@ad.primitive
def folded(x):
    return np.abs(x)


@ad.pullback_of(folded)
def _(dy, y, x):
    return dy if x[0] > 0 else -dy


def test_a_branch_in_a_rule(route):
    f = by_route(route, ad.JacobianTape, folded, np.abs(X))
    for sign in (1, 1, -1, -1, 1):
        assert_close(asked(f, sign * np.abs(X), lambda t: t.pull(V)), sign * V)


def test_one_call_sees_one_draw_and_one_skipped_call(route):
    rng, counts = np.random.default_rng(0), iter(range(1, 100))
    for factor in (lambda: rng.normal(), ad.skip(lambda: float(next(counts)))):
        f = by_route(route, ad.JacobianTape, lambda x, factor=factor: factor() * x, X)
        seen = set()
        for _ in range(3):
            ask = Asking(lambda t, y, _: (ad.value(y), t.pull(X), t.push(X)))
            value, pulled, pushed = ad.jacobian_(ask, f, X).found
            assert_close([pulled, pushed], [value, value])
            seen.add(value[0])
        assert len(seen) == 3


def test_the_method_may_change_x(route):
    def ask(tape):
        x[:] = 0
        return tape.pull(W)

    f = by_route(route, ad.JacobianTape, cubes, X)
    for _ in range(3):
        x = X.copy()
        assert_close(asked(f, x, ask), W @ (3 * MATRIX * X**2))


def test_through_a_long_loop(route):
    def f(x):
        for _ in range(100):
            x = np.sin(x) + 0.1 * x[::-1]
        return x

    jacobian = ad.jacobian(f, X)
    found = asked(by_route(route, ad.JacobianTape, f, -X), X, lambda t: (t.pull(V), t.push(V)))
    assert_close(found, [V @ jacobian, jacobian @ V])


@pytest.mark.parametrize("route", ["function", "tape"])
def test_a_jacobian_that_would_not_fit_in_memory(route):
    x = np.linspace(0, 1, 300_000)
    f = by_route(route, ad.JacobianTape, np.sin, x)
    assert_close(asked(f, x, lambda t: t.pull(x)), x * np.cos(x))


def test_products_can_be_differentiated(route):
    f = by_route(route, ad.JacobianTape, lambda x: x**3, X)
    assert_close(ad.gradient(lambda x: asked(f, x, lambda t: t.pull(V)).sum(), X), 6 * X * V)
    assert_close(ad.gradient(lambda v: asked(f, X, lambda t: t.push(v)).sum(), V), 3 * X**2)


@pytest.mark.parametrize("route", ["function", "tape", "jax"])
def test_device_inputs_give_device_products(route):
    x = jax.device_put(X.astype(np.float32))
    f = by_route(route, ad.JacobianTape, lambda x: x**2, x)
    for _ in range(2):
        for product in asked(f, x, lambda t: (t.pull(V), t.push(x))[:1]):
            assert isinstance(product, jax.Array)
            assert_close(product, 2 * X * V, 1e-6)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda t: t.pull(V), r"w has shape \(3,\), but it must have shape \(4,\)"),
        (lambda t: t.pull(np.ones((1, 1, 4))), "one more axis"),
        (lambda t: t.push(W), r"v has shape \(4,\)"),
        (lambda t: t.push("text"), "v must hold real numbers"),
        (lambda t: t.push(None), "v must"),
    ],
)
def test_seeds_that_do_not_fit(route, ask, message):
    with pytest.raises(ad.InputError, match=message):
        asked(by_route(route, ad.JacobianTape, cubes, X), X, ask)


def test_parts_of_a_seed_must_agree_on_the_batch():
    with pytest.raises(ad.InputError, match="one batch axis"):
        asked(np.multiply, (X, X), lambda t: t.push((V, np.eye(3))))


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    bias: float
    name: str = "model"


def loss(p):
    return p["model"].bias * (p["model"].weights @ p["model"].weights) * p["scale"]


POINT = {"model": Model(X, 2.0), "scale": 3.0}


def test_a_structure_is_one_input(route):
    def ask(tape, output, input):
        return ad.value(input), tape.pull(2.0), tape.push(ad.deriv(input)), ad.deriv(input)

    f = by_route(route, ad.GradientTape, loss, {"model": Model(-X, 1.0), "scale": 1.0})
    expected = np.array([*(12 * X), 3 * X @ X, 2 * X @ X])
    for _ in range(3):
        value, pulled, pushed, gradient = ad.gradient_(Asking(ask), f, POINT).found
        assert (value["model"].name, value["model"].bias, loss(value)) == ("model", 2, loss(POINT))
        assert_close(gradient["model"].weights, 12 * X)
        assert_close([ad.flatten(gradient)[0], ad.flatten(pulled)[0]], [expected, 2 * expected])
        assert_close(pushed, expected @ expected)


def test_own_and_plain_results_for_a_tuple_of_structures(route):
    x = ({"a": 2.0, "b": 3.0}, {"c": X})
    f = by_route(route, ad.GradientTape, lambda p, q: p["a"] * p["b"] * q["c"].sum(), x)
    for _ in range(3):
        own, plain = ad.gradient_((Asking(lambda t, *_: t.pull(1)), {"c": np.empty(3)}), f, x)
        assert_close([own.found["a"], own.found["b"]], [3 * X.sum(), 2 * X.sum()])
        assert_close(plain["c"], np.full(3, 6.0))
