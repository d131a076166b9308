"""Every use of another package's private names. tests/test_private_names.py holds each."""

import ast
import ctypes
import functools
import importlib
import linecache
import re
import threading
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from dispatchad.cpython import capsule_pointer

# Returns an object that NumPy replaces whenever `np.errstate` or `np.seterr` changes a setting.
# It is ten times cheaper than `np.geterr`, which matters once per instruction.
error_state_token: Callable[[], object] = importlib.import_module(
    "numpy._core.umath"
)._extobj_contextvar.get

# The default of NumPy's `keepdims`, `initial` and their kin.
NO_VALUE: object = vars(np)["_NoValue"]

# The method by which `np.matrix` reshapes itself in newer NumPy, where assigning to `shape` warns.
SET_SHAPE = "_set_shape"


def python_implementation(function: object) -> Callable[..., Any] | None:
    """The function behind NumPy's `__array_function__` dispatcher, or None."""
    return getattr(function, "_implementation", None)


def rewrite_asserts(tree: ast.Module, source: str, namespace: Mapping[str, Any]) -> bool:
    """Change `tree` as pytest did when it imported the module. False if it did not."""
    rewriter = namespace.get("@pytest_ar")
    if rewriter is None:
        return False
    config = getattr(namespace.get("__loader__"), "config", None)
    rewriter.rewrite_asserts(tree, source.encode(), namespace.get("__file__"), config)
    return True


def interactive_lines(code: CodeType) -> list[str]:
    """The input to the REPL or to `python -c` that defined `code`, if Python has kept it.

    Early releases of 3.13 keep it under its file name instead, where `linecache.getlines` looks.
    """
    lookup = getattr(linecache, "_getlines_from_code", None)
    return [] if lookup is None else list(lookup(code))


def _blas_capsule(name: str) -> object:
    return importlib.import_module("scipy.linalg.cython_blas").__pyx_capi__[name]


def blas_address(name: str) -> int:
    """The address of a routine in the BLAS that SciPy links, such as "dgemm"."""
    return capsule_pointer(_blas_capsule(name))


def largest_blas_integer() -> int:
    """The largest size that SciPy's BLAS takes. A type that we do not know counts as 32 bits."""
    # A capsule's name is its C signature, and the first argument of ddot is a length.
    is_wide = re.search(r"\(\w*int64\w* \*", repr(_blas_capsule("ddot")))
    return 2**63 - 1 if is_wide else 2**31 - 1


class InnerLoop(NamedTuple):
    """Addresses, for the call `function(context, pointers, lengths, strides, data)`."""

    function: int
    context: int
    data: int
    owner: object  # they are good while it lives


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_size_t),
        ("context", ctypes.c_size_t),
        ("data", ctypes.c_size_t),
        ("needs_gil", ctypes.c_bool),
    )


def inner_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> InnerLoop | None:
    """A ufunc's loop for just these operands and result, if it has one that needs no GIL."""
    try:
        resolved, capsule = ufunc._resolve_dtypes_and_context((*dtypes[:-1], None))
        ufunc._get_strided_loop(capsule)
    except (AttributeError, TypeError):
        return None
    # NumPy promises to rename the capsule if it changes what is in it.
    if resolved != dtypes or '"numpy_1.24_ufunc_call_info"' not in repr(capsule):
        return None
    info = _CallInfo.from_address(capsule_pointer(capsule))
    return None if info.needs_gil else InnerLoop(info.function, info.context, info.data, capsule)


def hurwitz_zeta_ufunc() -> object:
    """The ufunc behind `scipy.special.zeta` of two arguments, or None."""
    return getattr(importlib.import_module("scipy.special._ufuncs"), "_zeta", None)


def dispose_pass_manager(passes: Any) -> None:
    """Free one of llvmlite's. Its `close` finds an empty `_dispose` in an earlier base class."""
    importlib.import_module("llvmlite.binding.newpassmanagers").NewPassManager._dispose(passes)
    passes.detach()


def scipy_apply_where() -> Callable[..., Any] | None:
    """The helper with which SciPy's distributions choose between two formulas, or None."""
    distributions = importlib.import_module("scipy.stats._continuous_distns")
    return getattr(getattr(distributions, "xpx", None), "apply_where", None)


def interpolation_kind(interpolator: Any) -> Any:
    """The `kind` that a `scipy.interpolate.interp1d` was made with, or its spline's degree."""
    spline = getattr(interpolator, "_spline", None)
    return interpolator._kind if spline is None else spline.k


def set_coefficients(polynomial: np.poly1d, coefficients: object) -> None:
    """Put `coefficients` in as they are. The constructor would convert them to a plain array."""
    vars(polynomial)["coeffs"] = coefficients


def distribution_hook(dist: object, name: str) -> Any:
    """The method by which a SciPy distribution, or its class, defines `name`: `_pdf` for "pdf"."""
    return getattr(dist, f"_{name}")


def own_distribution_hook(dist: object, name: str) -> Callable[..., Any] | None:
    """As a function, or None if `dist` is an instance whose class only inherits it."""
    if isinstance(dist, type):
        return getattr(dist, f"_{name}", None)
    return vars(type(dist)).get(f"_{name}")


def column_values(frame: Any, position: int) -> Any:
    """The array behind a DataFrame's column. Making a Series of it would take ten times as long."""
    return frame._get_column_array(position)


def numbers_behind(values: Any) -> Any:
    """The ndarray in which a pandas array keeps dates, codes or strings, or else the array."""
    return getattr(values, "_ndarray", values)


def thread_target(thread: threading.Thread) -> Callable[[], object] | None:
    """The call that `Thread.run` would make."""
    target, args, kwargs = (vars(thread).get(name) for name in ("_target", "_args", "_kwargs"))
    return target and functools.partial(target, *args or (), **kwargs or {})


def takes_arrays(gufunc: Any) -> list[bool]:
    """For each parameter of one of numba's `guvectorize` functions, whether it is an array."""
    signature = next(iter(gufunc.gufunc_builder.nb_func.overloads))
    return [hasattr(kind, "ndim") for kind in getattr(signature, "args", signature)]


def block_arrays(table: Any) -> list[Any]:
    """The arrays that a Series or DataFrame is made of. Its dtypes take ten times as long."""
    return [block.values for block in table._mgr.blocks]


def become(table: Any, other: Any) -> None:
    """Give a Series or DataFrame the content of another, of any dtypes."""
    table._update_inplace(other)


def constraint_interpreter(parameters: Any) -> Any:
    """The asteval interpreter that evaluates the expressions of lmfit's `Parameters`."""
    return parameters._asteval


def set_parameter_value(parameters: Any, name: str, value: object) -> None:
    """As it is. lmfit's own setter would compare it with the bounds."""
    parameters[name]._val = constraint_interpreter(parameters).symtable[name] = value
