"""After its first call of a kind, a compiled tape only runs the plan that the call left."""

import numpy as np
import pytest
from checks import BACKENDS, assert_close

import dispatchad as ad

X = np.array([0.5, -1.2, 2.0])
V = np.array([2.0, 0.5, -1.0])


def f(x, a=2.0, power=3):
    return a * np.sum(x**power)


CALLS = {
    "gradient": (lambda t, x: ad.gradient(t, x), lambda x: 6 * x**2),
    "into an array": (lambda t, x: ad.gradient_(np.empty(3), t, x), lambda x: 6 * x**2),
    "into float32": (lambda t, x: ad.gradient_(np.empty(3, "f"), t, x), lambda x: 6 * x**2),
    "into a result": (lambda t, x: ad.gradient_(ad.GradientResult(x), t, x).value, f),
    "with the value": (lambda t, x: ad.value_and_gradient(t, x)[0], f),
    "jvp": (lambda t, x: ad.jvp(t, x, V)[1], lambda x: 6 * x**2 @ V),
    "vjp": (lambda t, x: ad.vjp(t, x, 2.0)[1], lambda x: 12 * x**2),
    "hvp": (lambda t, x: ad.hvp(t, x, V), lambda x: 12 * x * V),
    "backend": (lambda t, x: ad.gradient(t, x, backend="numpy"), lambda x: 6 * x**2),
    "args": (lambda t, x: ad.gradient(t, x, args=(x[0], 2)), lambda x: 2 * x[0] * x),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("call", "expected"), CALLS.values(), ids=CALLS)
def test_later_calls_run_the_plan(backend, call, expected, monkeypatch):
    tape = ad.compile(ad.GradientTape(f, X), backend)
    earlier = [call(tape, X) for _ in range(2)]
    monkeypatch.setattr(ad.CompiledTape, "answer", lambda *_: pytest.fail("planned again"))
    for x in (2 * X, np.repeat(-X, 2)[::2]):
        assert_close(call(tape, x), expected(x), 1e-6)
    assert_close(earlier, [expected(X)] * 2, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_plan_takes_no_other_kind_of_call(backend):
    tape = ad.compile(ad.GradientTape(f, X, args=(2.0, 3)), backend)
    changes = [
        (X[:1], (2.0, 3)),
        (X.astype(np.float32), (2.0, 3)),
        (list(X), (2.0, 3)),
        (X, (2.0, 2)),
        (X, (np.float64(5), 3)),
        (X, (np.array(5.0), 3)),
        (X, (5, 3)),
        (X, (5.0,)),
        (X, ()),
    ]
    for x, args in changes:
        for _ in range(3):
            ad.gradient(tape, X, args=(2.0, 3))
        found, expected = ad.gradient(tape, x, args=args), ad.gradient(f, x, args=args)
        assert found.dtype == expected.dtype
        assert_close(found, expected, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_plan_takes_no_other_form_of_result(backend):
    tape = ad.compile(ad.GradientTape(f, X), backend)
    for _ in range(3):
        ad.gradient_(ad.GradientResult(X), tape, X)
    assert_close(ad.gradient_(ad.HessianResult(X), tape, X).hessian, np.diag(12 * X))
    assert ad.gradient_(ad.DiffResult(0.0), tape, X) == ad.DiffResult(f(X))
    for _ in range(3):
        ad.gradient_(ad.GradientResult(X), tape, X)
    for unfit in (ad.DiffResult(0.0, np.zeros(4)), ad.DiffResult(np.zeros(3), np.zeros(3))):
        with pytest.raises(ad.InputError, match="shape"):
            ad.gradient_(unfit, tape, X)
        assert not np.any(unfit.value) and not unfit.gradient.any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_plan_takes_no_seed_of_another_shape(backend):
    tape = ad.compile(ad.JacobianTape(np.sin, X), backend)
    for product in (ad.jvp, ad.vjp) * 2:
        assert_close(product(tape, X, V)[1], np.cos(X) * V)
    for product in (ad.jvp, ad.vjp):
        assert_close(product(tape, X, [1, 2, 3])[1], np.cos(X) * [1, 2, 3])
        for seed in (V[:1], 1.0, None):
            with pytest.raises(ad.InputError):
                product(tape, X, seed)
