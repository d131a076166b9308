"""`math`, `cmath` and the numeric builtins."""

import cmath
import math

import numpy as np
import pytest
from checks import assert_close, check

import dispatchad as ad

X = np.array([0.3, 0.7, 1.9])
UNARY = (
    "sin cos tan sinh cosh tanh exp exp2 expm1 sqrt cbrt log log2 log10 log1p asin acos atan "
    "asinh atanh fabs degrees radians erf erfc gamma lgamma"
)


@pytest.mark.parametrize("name", UNARY.split())
def test_function_of_one_number(name):
    function = getattr(math, name)
    check(lambda x: function(x[0] * x[1]), X)


@pytest.mark.parametrize("name", ["atan2", "pow", "hypot", "fmod", "remainder", "copysign", "log"])
def test_function_of_two_numbers(name):
    function = getattr(math, name)
    check(lambda x: function(x[2], x[1]) * function(3, x[1]) * function(x[0], 2), X)


@pytest.mark.skipif(not hasattr(math, "fmax"), reason="these came in Python 3.15")
def test_newer_functions():
    def f(x):
        return math.fmax(x[0], x[1]) * math.fmin(x[2], math.nan) * (2 + math.signbit(-x[0]))

    check(f, X)


@pytest.mark.filterwarnings("error")
def test_complex_of_a_complex_number():
    check(lambda x: abs(complex(x[0] + 1j * x[1])), X)


@pytest.mark.parametrize(
    "name",
    [
        "sin",
        "cos",
        "tan",
        "sinh",
        "cosh",
        "tanh",
        "exp",
        "log",
        "log10",
        "sqrt",
        "asin",
        "acos",
        "atan",
        "asinh",
        "acosh",
        "atanh",
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_complex_function(name, sign):
    function = getattr(cmath, name)
    check(lambda x: ((1 + 2j) * function(complex(sign * x[0], x[1]))).real, X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: math.acosh(x[2]),
        lambda x: math.hypot(*x) + math.hypot(x[0]) + math.dist(x, [1, 2, 3]),
        lambda x: math.hypot(x[0] - 0.3, x[1] - 0.7, x[2]),
        lambda x: math.fsum(v**2 for v in x) * math.prod(x, start=2),
        lambda x: math.ldexp(x[0], 3) * math.modf(x[2])[0] * math.frexp(x[2])[0],
        lambda x: x[0] * (math.floor(x[2]) + math.ceil(x[1]) + math.trunc(-x[2]) + round(x[2])),
        lambda x: x[0] * round(float(x[1]), 1) * round(x[2], ndigits=1),
        lambda x: x[0] * 10 ** math.floor(math.log10(x[1] * 1e25)) / 1e24,
        lambda x: x[0] * (math.isclose(x[0], x[1]) + math.isclose(x[0], x[1], abs_tol=1)),
        lambda x: x[0] * (math.isnan(x[0]) + math.isfinite(x[1]) + float(x[0]).is_integer()),
        lambda x: pow(x[0], x[1]) * abs(-float(x[2])) * sum(divmod(x[2], x[1])),
        lambda x: cmath.phase(x[0] + 1j * x[1]) * math.prod(cmath.polar(complex(x[2], imag=x[0]))),
        lambda x: cmath.rect(x[0], x[1]).imag + cmath.sqrt(-x[0]).imag,
        lambda x: abs(complex(x[0]).conjugate() + 1j),
    ],
)
def test_formula(f):
    check(f, X)


def test_results_are_python_numbers():
    def f(x):
        assert type(math.sin(x[0])) is float
        assert type(cmath.sin(x[0])) is complex
        assert type(cmath.sin(x[0]).real) is float
        assert type(math.floor(x[0])) is int
        assert type(round(x[0])) is int
        assert type(round(x[0], 1)) is np.float64
        assert type(math.isnan(x[0])) is bool
        return x[0]

    check(f, X)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (math.log, 0.0),
        (math.sqrt, -1.0),
        (math.exp, 1e4),
        (math.acos, 2.0),
        (math.lgamma, -1.0),
        (math.floor, np.inf),
        (cmath.log, 0.0),
        (lambda v: math.pow(v, 0.5), -1.0),
        (lambda v: math.log(2, v), 0.0),
        (lambda v: 1 / math.sin(v), 0.0),
    ],
)
def test_caught_domain_error_is_a_branch(function, bad):
    def f(x):
        try:
            return x[1] * (1 + function(x[0]).real)
        except (ValueError, ArithmeticError):
            return 7 * x[1]

    good, bad = np.array([0.5, 1.0]), np.array([bad, 1.0])
    assert_close(ad.gradient(ad.GradientTape(f, good), bad), [0, 7])
    assert_close(ad.gradient(ad.GradientTape(f, bad), good), ad.gradient(f, good))


def test_whole_numbers_replay_without_recording():
    check(lambda x: x[0] * math.floor(x[1]) * round(x[2]), X, [0.4, 5.5, -7.2])


def test_python_rounds_the_decimal_expansion():
    tape = ad.GradientTape(lambda x: x[0] * round(float(x[1]), 2), np.array([1.0, 2.671]))
    assert ad.gradient(tape, np.array([1.0, 2.675]))[0] == round(2.675, 2)


def test_fsum_survives_cancellation():
    gradient = ad.gradient(lambda x: math.fsum([1e20, x[0], -1e20]) ** 2, X)
    assert_close(gradient, [0.6, 0, 0])
