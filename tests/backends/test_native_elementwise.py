import itertools

import numpy as np
import pytest
from machine_code import assert_identical, compiled, natively

from dispatchad.primitives import arithmetic
from dispatchad.primitives.elementwise import UFUNCS

INTEGERS = [0, 1, -1, 2, -2, 3, -3, 7, -7, 63, 64, -64, 65, 2**40 + 1, 2**63 - 1, -(2**63)]
SIZES = [0.0, 1e-45, 5e-324, 0.1, 0.5, 1.0, 3.0, 6.0, 7.5, 40.0, 1e17, 3e38, 1e308, np.inf, np.nan]
VALUES = {"i": INTEGERS, "f": SIZES + [-x for x in SIZES], "b": [False, True]}
LOGICAL = "logical_and logical_or logical_xor logical_not"
ON_FLOATS = f"floor_divide remainder signbit heaviside deg2rad rad2deg {LOGICAL}"
EXACT = {
    "i8": "floor_divide remainder fmod absolute sign left_shift right_shift invert fmax fmin "
    f"floor ceil trunc isnan isinf isfinite {LOGICAL}",
    "f8": ON_FLOATS,
    "f4": ON_FLOATS,
    "?": f"add multiply absolute invert less less_equal greater greater_equal {LOGICAL}",
}


def every_combination(dtype, count):
    with np.errstate(over="ignore"):
        values = np.array(VALUES[np.dtype(dtype).kind]).astype(dtype)
    return np.array(list(itertools.product(values, repeat=count))).T.copy()


def both_ways(primitive, operands):
    """From a kernel's loop, and from registers one element at a time."""
    scalar = compiled(primitive, *operands[:, 0])
    return natively(primitive, *operands), np.array([scalar(*x) for x in operands.T])


@pytest.mark.parametrize(
    ("dtype", "name"), [(dtype, name) for dtype, names in EXACT.items() for name in names.split()]
)
def test_results_are_numpys(dtype, name):
    ufunc = getattr(np, name)
    operands = every_combination(dtype, ufunc.nin)
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
    for actual in both_ways(UFUNCS[ufunc], operands):
        assert_identical(actual, expected)


@pytest.mark.parametrize("divisor", [0, -1, 1, 4, -3])
@pytest.mark.parametrize("ufunc", [np.floor_divide, np.remainder, np.left_shift, np.right_shift])
@pytest.mark.parametrize("values", [INTEGERS, 3 * INTEGERS], ids=["registers", "loop"])
def test_constant_divisors(ufunc, divisor, values):
    x = np.array(values)
    with np.errstate(all="ignore"):
        assert_identical(natively(lambda x: UFUNCS[ufunc](x, divisor), x), ufunc(x, divisor))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_logaddexp(dtype):
    operands = every_combination(dtype, 2)
    with np.errstate(all="ignore"):
        expected = np.logaddexp(*operands)
    eps = np.finfo(dtype).eps
    for actual in both_ways(UFUNCS[np.logaddexp], operands):
        np.testing.assert_allclose(actual, expected, 4 * eps, eps)


def test_integer_powers_wrap_around():
    operands = every_combination("i8", 2)
    operands = operands[:, operands[1] >= 0].copy()
    for actual in both_ways(arithmetic.power, operands):
        assert_identical(actual, np.power(*operands))
    for exponent in range(4):
        assert_identical(natively(lambda x: x**exponent, operands[0]), operands[0] ** exponent)  # noqa: B023


@pytest.mark.parametrize("size", [1, 3, 40])
def test_a_negative_power_of_an_integer_fails(size):
    x = np.arange(size)
    power = compiled(arithmetic.power, x, x)
    assert power(x, x - 1) is None and power(x, x) is not None
