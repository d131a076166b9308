"""What native code calls: the C library and SciPy's BLAS. Other systems are simulated."""

import ctypes
import os

import numpy as np
import pytest
from checks import assert_close
from scipy import special
from scipy.linalg import cython_blas

import dispatchad as ad
from dispatchad import private_names
from dispatchad.backends.lowering.buffers import temporary
from dispatchad.backends.native import blas, jit, operations, statements

NUMBERS = [0.3, -0.7, 1.5, -2.5, 40.0, 0.0, 1.0, np.inf, -np.inf, np.nan]
UFUNCS = {
    name: ufunc
    for name in operations.OPERATIONS["double"]
    if isinstance(ufunc := getattr(np, name, getattr(special, name, None)), np.ufunc)
}


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("repeats", [1, 10], ids=["driver", "kernel"])
def test_every_function_links_and_agrees_with_numpy(repeats, dtype):
    def f(x):
        return np.stack([one(*x[: one.nin]) for one in UFUNCS.values()])

    first = np.tile(NUMBERS, repeats)
    x = np.array([first, np.roll(np.sort(first), 3)], dtype)
    with np.errstate(all="ignore"):
        model = ad.prepare(f, backend="native")
        model(np.full_like(x, 0.5))
        for name, found, expected in zip(UFUNCS, model(x), f(x), strict=True):
            np.testing.assert_allclose(found, expected, 8 * np.finfo(dtype).eps, err_msg=name)
    assert model.recordings == 1


def hypot_gradient(x):
    return ad.gradient(ad.compile(ad.GradientTape(lambda x: np.sum(np.hypot(x, x + 1)), x)), x)


@pytest.mark.parametrize("size", [2, 40], ids=["driver", "kernel"])
def test_missing_function_is_an_error(size, monkeypatch):
    monkeypatch.setitem(operations.OPERATIONS["float"], "hypot", operations._libm("absent"))
    with pytest.raises(ad.BackendError, match=r"needs absentf.*backend='numpy'"):
        hypot_gradient(np.ones(size, "f4"))


@pytest.mark.parametrize("effort", [0, 2])
def test_missing_routine_that_llvm_adds_is_an_error(effort):
    text = 'define void @f() {\ncall void @llvm.trap() "trap-func-name"="absent"\nret void\n}'
    with pytest.raises(ad.BackendError, match="a support routine"):
        jit.Code(f"declare void @llvm.trap()\n{text}", effort)


def test_function_is_found_under_its_alias(monkeypatch):
    x = np.linspace(1, 2, 40, dtype="f4")
    monkeypatch.setitem(operations.OPERATIONS["float"], "hypot", operations._libm("renamed"))
    monkeypatch.setitem(jit._ALIASES, "renamedf", "_hypotf" if os.name == "nt" else "hypotf")
    assert_close(hypot_gradient(x), (2 * x + 1) / np.hypot(x, x + 1), 1e-6)


def capsule(address, signature):
    types = (ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return ctypes.PYFUNCTYPE(*types)(("PyCapsule_New", ctypes.pythonapi))(address, signature, None)


@pytest.mark.parametrize(
    ("signature", "bits"),
    [(b"d (int *, d *)", 32), (b"d (int64_t *, d *)", 64), (b"d (unheard_of *, d *)", 32)],
)
def test_sizes_beyond_the_integers_of_blas_go_to_numpy(signature, bits, monkeypatch):
    monkeypatch.setitem(cython_blas.__pyx_capi__, "ddot", capsule(1, signature))
    assert private_names.largest_blas_integer() == 2 ** (bits - 1) - 1
    # These are only plans, so they take no memory.
    for rows, inner, columns in [(2**31, 1, 1), (1, 2**31, 1), (2**16, 2, 2**16)]:
        shapes = [(rows, columns), (rows, inner), (inner, columns)]
        views = [temporary(shape, np.dtype("f4")) for shape in shapes]
        assert (statements._blas_product(*views) is None) == (bits == 32)


@pytest.mark.parametrize(
    ("name", "count", "integers"),
    [("dgemm", 13, (2, 3, 4, 7, 9, 12)), ("dgemv", 11, (1, 2, 5, 7, 10))],
)
def test_blas_may_read_64_bits(name, count, integers, monkeypatch):
    prototype, read = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count), set()
    real = prototype(private_names.blas_address(name))

    @prototype
    def wide(*pointers):
        read.update(ctypes.c_int64.from_address(pointers[i]).value for i in integers)
        real(*pointers)

    monkeypatch.setattr(blas, "_address", lambda _: ctypes.cast(wide, ctypes.c_void_p).value)
    monkeypatch.setattr(statements, "_FITS_CACHE", 0)  # or a matrix times a vector needs no BLAS
    a = np.random.default_rng(0).normal(size=(300, 300))
    x = a.T.copy() if name == "dgemm" else a[0].copy()
    fast = ad.compile(ad.GradientTape(lambda x: np.sum(np.sin(a @ x)), x + 1))
    assert_close(ad.gradient(fast, x), a.T @ np.cos(a @ x))
    assert read - {1} == {300}
