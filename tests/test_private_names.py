import ctypes

import numpy as np

from dispatchad import private_names


def test_error_state_token_follows_errstate():
    before = private_names.error_state_token()
    with np.errstate(divide="raise"):
        assert private_names.error_state_token() is not before
    assert private_names.error_state_token() is before


def test_no_value_is_numpys_default():
    assert np.sum.__wrapped__.__defaults__[-1] is private_names.NO_VALUE


def test_python_implementation():
    assert private_names.python_implementation(np.flip).__code__.co_name == "flip"
    assert private_names.python_implementation(len) is None


def test_object_layouts():
    array, number = np.zeros((2, 3)), 1.5

    def field(name, kind=ctypes.c_void_p):
        return kind.from_address(id(array) + private_names.ARRAY_FIELDS[name]).value

    assert (field("type"), field("dtype")) == (id(np.ndarray), id(array.dtype))
    assert (field("data"), field("ndim", ctypes.c_int)) == (array.ctypes.data, 2)
    assert list((ctypes.c_int64 * 2).from_address(field("shape"))) == [2, 3]
    assert field("flags", ctypes.c_int) == array.flags.num
    for x in (number, np.float64(number)):
        assert ctypes.c_double.from_address(id(x) + private_names.FLOAT_VALUE_OFFSET).value == 1.5


def test_blas_address():
    pointer = ctypes.c_void_p
    ddot = ctypes.CFUNCTYPE(ctypes.c_double, *[pointer] * 5)(private_names.blas_address("ddot"))
    x, length, step = np.arange(3.0), ctypes.byref(ctypes.c_int(3)), ctypes.byref(ctypes.c_int(1))
    assert ddot(length, x.ctypes.data, step, x.ctypes.data, step) == 5
