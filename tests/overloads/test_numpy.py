"""Every case of numpy_cases.py against NumPy itself: types, values, derivatives and replay."""

import functools
import inspect
import operator

import numpy as np
import pytest
from checks import check
from overloads import numpy_cases as cases

import dispatchad as ad


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def run(case, x):
    names = inspect.signature(case).parameters
    return leaves(case(*[cases.ARGUMENTS[name](x) for name in names]))


def as_function(case):
    def f(x):
        joined = np.concatenate([np.ravel(leaf) for leaf in run(case, x)])
        # The last factor makes integer results, and second derivatives, count.
        return (joined.real + 0.7 * joined.imag) * (2 + x[1])

    return f


def exists(name):
    try:
        operator.attrgetter(name)(np)
    except AttributeError:
        return False
    return True


def ufunc_case(name):
    ufunc = getattr(np, name)
    return lambda p: ufunc(*[0.29 * p, 0.23 * p[::-1]][: ufunc.nin])


CASES = {
    **{name: case for name, case in cases.FUNCTIONS.items() if exists(name)},
    **{name: ufunc_case(name) for name in cases.UFUNCS},
    **{f"ufunc.{name}": case for name, case in cases.UFUNC_METHODS.items()},
    **{f"ndarray.{name}": case for name, case in cases.METHODS.items()},
}


@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    recordings = None if name in cases.MAY_RECORD_AGAIN else 1
    check(as_function(CASES[name]), cases.X, cases.OTHER, recordings=recordings, backends=())


@pytest.mark.parametrize("record", [ad.gradient, ad.GradientTape], ids=["eager", "tape"])
@pytest.mark.parametrize("name", CASES)
def test_shapes_and_dtypes_are_numpy_s(name, record):
    def describe(found, x):
        found[:] = [(np.shape(leaf), np.result_type(leaf)) for leaf in run(CASES[name], x)]
        return x[0]

    expected, actual = [], []
    describe(expected, cases.X)
    record(functools.partial(describe, actual), cases.X)
    assert actual == expected


# These give views that repeat elements, and cannot be written through.
REPEATING = ("broadcast_", "lib.stride_tricks.")


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(REPEATING)])
def test_results_are_in_c_order_where_numpy_s_are(name):
    def describe(found, x):
        arrays = [leaf for leaf in run(CASES[name], x) if np.squeeze(leaf).ndim > 1]
        found[:] = [np.shares_memory(leaf, leaf.reshape(-1)) for leaf in arrays]
        return x[0]

    expected, actual = [], []
    describe(expected, cases.X)
    ad.gradient(functools.partial(describe, actual), cases.X)
    assert actual == expected
