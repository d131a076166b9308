import ctypes
import inspect
import subprocess
import sys
import threading

import llvmlite.binding
import numpy as np
import pandas as pd
import pytest
import scipy
from scipy import interpolate, special, stats

from dispatchad import private_names


def test_error_state_token_follows_errstate():
    before = private_names.error_state_token()
    with np.errstate(divide="raise"):
        assert private_names.error_state_token() is not before
    assert private_names.error_state_token() is before


def test_no_value_is_numpys_default():
    assert np.sum.__wrapped__.__defaults__[-1] is private_names.NO_VALUE


def test_dispose_pass_manager():
    passes = llvmlite.binding.create_new_module_pass_manager()
    private_names.dispose_pass_manager(passes)
    assert passes.closed


def test_python_implementation():
    assert private_names.python_implementation(np.flip).__code__.co_name == "flip"
    assert private_names.python_implementation(len) is None


def test_blas_address():
    pointer = ctypes.c_void_p
    ddot = ctypes.CFUNCTYPE(ctypes.c_double, *[pointer] * 5)(private_names.blas_address("ddot"))
    x, (length, step) = np.arange(3.0), (ctypes.byref(ctypes.c_int64(n)) for n in (3, 1))
    assert ddot(length, x.ctypes.data, step, x.ctypes.data, step) == 5


def test_inner_loop():
    double, word = np.dtype(float), ctypes.c_size_t
    loop = private_names.inner_loop(special.gamma, (double, double))
    x, y = np.array([3.0, 4.0, 5.0]), np.zeros(2)
    arrays = (word * 2)(x.ctypes.data, y.ctypes.data), (word * 1)(2), (word * 2)(16, 8)
    call = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)(loop.function)
    assert call(loop.context, *arrays, loop.data) == 0 and list(y) == [2, 24]
    assert private_names.inner_loop(special.gamma, (np.dtype(int), double)) is None
    assert private_names.inner_loop(np.gcd, (double,) * 3) is None
    assert private_names.inner_loop(np.add, (np.dtype(object),) * 3) is None


def test_hurwitz_zeta_ufunc():
    assert private_names.hurwitz_zeta_ufunc()(2.5, 1.5) == special.zeta(2.5, 1.5)


def test_largest_blas_integer():
    is_wide = scipy.show_config("dicts")["Build Dependencies"]["blas"].get("cython blas ilp64")
    assert private_names.largest_blas_integer() == 2 ** (63 if is_wide else 31) - 1


@pytest.mark.skipif(sys.version_info < (3, 14), reason="3.13 moved it between two releases")
def test_interactive_lines():
    code = "from dispatchad.private_names import *; print(*interactive_lines((lambda: 0).__code__))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == code


def test_set_coefficients():
    polynomial, coefficients = np.poly1d([0]), np.array([2.0, 1.0])
    private_names.set_coefficients(polynomial, coefficients)
    assert polynomial.coeffs is coefficients
    assert (polynomial.order, polynomial(3)) == (1, 7)


def test_distribution_hooks():
    def call(name, *args):
        return private_names.distribution_hook(stats.gamma, name)(*args)

    for name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"):
        assert np.isclose(call(name, np.array([0.3]), 2.0), getattr(stats.gamma, name)(0.3, 2.0))
    assert call("get_support", 2.0) == (0, np.inf)
    assert call("argcheck", 2.0) and not call("support_mask", -1.0, 2.0)
    assert (call("stats", 2.0)[0], call("munp", 2, 2.0)) == (2, 6)
    assert call("entropy", 2.0) == stats.gamma.entropy(2.0)


def test_own_distribution_hook():
    assert private_names.own_distribution_hook(stats.norm, "pdf") is not None
    assert private_names.own_distribution_hook(stats.norm, "argcheck") is None
    assert private_names.own_distribution_hook(stats.rv_discrete, "pmf") is not None


def test_scipy_apply_where():
    x = np.array([-1.0, 2.0])
    assert list(private_names.scipy_apply_where()(x > 0, x, np.square, fill_value=0)) == [0, 4]


def test_interpolation_kind():
    x = np.arange(5.0)
    for kind, expected in [("linear", "linear"), ("previous", "previous"), ("cubic", 3)]:
        assert private_names.interpolation_kind(interpolate.interp1d(x, x, kind)) == expected


def test_column_values():
    frame = pd.DataFrame({"y": [1.0, 2.0], "site": pd.Categorical(["a", "b"])})
    assert np.shares_memory(private_names.column_values(frame, 0), frame["y"].to_numpy())
    assert list(private_names.numbers_behind(private_names.column_values(frame, 1))) == [0, 1]
    assert np.shares_memory(private_names.numbers_behind(frame["y"].array), frame["y"].to_numpy())


def test_thread_target():
    thread = threading.Thread(target=int, args=("11",), kwargs={"base": 2})
    assert private_names.thread_target(thread)() == 3
    assert private_names.thread_target(threading.Thread()) is None


def test_block_arrays_and_become():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": pd.array([1, 2], "Int64")})
    assert any(x is frame["b"].array for x in private_names.block_arrays(frame))
    private_names.become(frame, frame.astype(float))
    assert list(frame.dtypes) == [float, float]


def test_groups_ask_an_extension_array():
    asked = inspect.signature(pd.api.extensions.ExtensionArray._groupby_op).parameters
    assert {"how", "has_dropped_na", "min_count", "ngroups", "ids"} <= asked.keys()


def test_takes_arrays():
    numba = pytest.importorskip("numba")
    gufunc = numba.guvectorize(["void(f8[:], f8, f8[:])"], "(n),()->()")(lambda a, b, out: None)
    assert private_names.takes_arrays(gufunc) == [True, False, True]


def test_a_parameter_is_set_for_its_constraints_too():
    parameters = pytest.importorskip("lmfit").create_params(a=1.0, b={"expr": "2 * a"})
    private_names.set_parameter_value(parameters, "a", 3.0)
    assert (parameters["a"].value, parameters["b"].value) == (3, 6)
    assert private_names.constraint_interpreter(parameters).symtable["a"] == 3


@pytest.mark.skipif(not hasattr(np.ndarray, private_names.SET_SHAPE), reason="an older NumPy")
def test_set_shape():
    array = np.zeros(4)
    getattr(array, private_names.SET_SHAPE)((2, 2))
    assert array.shape == (2, 2)
