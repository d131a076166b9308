import itertools

import numpy as np
import pytest
from checks import assert_close
from machine_code import compiled, gradient_on_host, graph_for, natively, on_host
from scipy import special

import dispatchad as ad
from dispatchad.backends.native import ufunc_loops
from dispatchad.primitives import ufuncs
from dispatchad.primitives.layout import swap_last
from dispatchad.primitives.special import basic, bessel, incomplete, integrals

RNG = np.random.default_rng(0)
VALUES = [0.0, -0.0, 1e-30, 0.3, -0.3, 1.0, -1.0, 2.0, -2.5, 30.0, 800.0, np.inf, -np.inf, np.nan]
BASIC = """gammaln gamma digamma zeta logit log_expit ndtr log_ndtr ndtri erfcx erfinv xlogy
xlog1py betaln entr"""
PRIMITIVES = [
    *(getattr(basic, name) for name in BASIC.split()),
    *(bessel.i0, bessel.i1, bessel.i0e, bessel.i1e, bessel.j0, bessel.j1, bessel.kv),
    *(integrals.exp1, integrals.expi, incomplete.gammainc),
    *(ufuncs.nextafter, ufuncs.spacing, ufuncs.logaddexp2),
]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("primitive", PRIMITIVES, ids=lambda primitive: primitive.name)
def test_values_are_the_librarys(primitive, dtype):
    operands = np.array([*itertools.product(VALUES, repeat=len(primitive.rules))], dtype).T.copy()
    with np.errstate(all="ignore"):
        expected = primitive(*operands)
    np.testing.assert_array_equal(natively(primitive, *operands), expected, strict=True)
    scalar = compiled(primitive, *operands[:, 0])
    np.testing.assert_array_equal([scalar(*x) for x in operands.T], expected)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("copies", [1, 5], ids=["registers", "loop"])
def test_expit(dtype, copies):
    x = np.array(copies * [*VALUES, -80.0, -800.0], dtype)
    np.testing.assert_allclose(natively(basic.expit, x), special.expit(x), 3 * np.finfo(dtype).eps)


def test_integer_ufuncs():
    a, b = RNG.integers(-50, 50, (2, 30))
    assert np.array_equal(natively(ufuncs.gcd, a, b), np.gcd(a, b))


@pytest.mark.parametrize("shapes", [((3, 4), (3,)), ((2, 30, 5), (5, 1)), ((4, 1), ())])
def test_strides_broadcasting_and_constants(shapes):
    def f(a, b):
        return basic.betaln(swap_last(a), b) + basic.xlogy(2.5, b)

    a, b = (RNG.uniform(0.5, 2, shape) for shape in shapes)
    assert np.array_equal(natively(f, a, b), f(a, b))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_of_erfcx(order):
    def f(x):
        return basic.erfcx_derivative(x, order=order)

    x = np.array([*VALUES, 11.9, 12.1, -30.0, 1e200])
    np.testing.assert_allclose(natively(f, x), f(x), 1e-13)


NAMES = """gammaln gamma digamma expit logit log_expit ndtr log_ndtr ndtri erfcx erfinv i0 i1 i0e
i1e j0 j1 exp1 expi"""
FUNCTIONS = {
    **{name: getattr(special, name) for name in NAMES.split()},
    "trigamma": lambda x: special.polygamma(1, x),
    "tetragamma": lambda x: special.polygamma(2, x),
    "xlogy": lambda x: special.xlogy(x, 1 + x) + special.xlog1py(x, x),
    "betaln": lambda x: special.betaln(x, 2 * x),
    "gammainc": lambda x: special.gammainc(2.5, x),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_gradient_through_a_loop_leaves_nothing_to_numpy(function):
    def f(p):
        state = p[0]
        for _ in range(100):
            state = 0.5 + 0.2 * np.sin(p[1] * function(state))
        return state

    p = np.array([0.4, 0.1])
    assert gradient_on_host(f, p) == []
    assert_close(
        ad.gradient(ad.compile(ad.GradientTape(f, p + 0.1), "native"), p), ad.gradient(f, p)
    )


def test_a_function_without_a_loop_stays_with_scipy(monkeypatch):
    monkeypatch.setattr(ufunc_loops, "_loop_for", lambda *_: None)
    for f in (basic.gammaln, lambda x: basic.erfcx_derivative(x, order=1)):
        assert len(on_host(graph_for(f, np.ones(3)))) == 1


@pytest.mark.parametrize("size", [3, 100_000], ids=["with the GIL", "without"])
def test_scipys_error_state_holds(size):
    x = np.ones(size)
    tape = ad.compile(ad.GradientTape(lambda x: np.sum(special.gammaln(x)), x), "native")
    expected = ad.gradient(tape, x)
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
        ad.gradient(tape, 0 * x)
    assert np.array_equal(ad.gradient(tape, x), expected)
