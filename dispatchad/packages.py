"""Whose code a callable is, which decides whether it is rewritten."""

import functools
import os
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# Recorded through only when a derivative reaches them. Otherwise they run as they are.
NUMERICAL = frozenset({"numpy", "scipy"})
# Never rewritten: they take plain values only.
_FOREIGN = frozenset({"pandas", "matplotlib", "jax", "jaxlib", "torch", "numba", "sympy", "h5py"})
# For a package whose overloads have loaded: what to call in place of any of its callables.
STAND_INS_BY_PACKAGE: dict[str, Callable[[Any], Any]] = {}
# The standard library is left alone, but for the parts that compute or call the user back.
_OPENED = {"collections", "colorsys", "contextlib", "dataclasses", "functools", "statistics"}
_UNTOUCHED = sys.stdlib_module_names - _OPENED | {
    "dispatchad",
    "plum",
    "pytest",
    "_pytest",
    "IPython",
}


def package_of(x: Any) -> str:
    """The top-level package whose code runs when `x` is called or used."""
    if isinstance(x, types.FunctionType):
        module = x.__globals__.get("__name__")  # `functools.wraps` changes `__module__`
    elif (
        isinstance(x, type | types.BuiltinFunctionType)
        or type(x).__name__ == "cython_function_or_method"
    ):
        module = x.__module__
    else:
        module = type(x).__module__
    return str(module).partition(".")[0]


@functools.cache
def is_untouched(package: str) -> bool:
    # A module of the user's may bear the name of a standard one, such as `code` or `signal`.
    path = getattr(sys.modules.get(package), "__file__", None)
    is_standard = path is None or (
        path.startswith((sys.base_prefix, sys.base_exec_prefix)) and "site-packages" not in path
    )
    return package in _UNTOUCHED and (is_standard or package not in sys.stdlib_module_names)


def is_standard_file(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and "site-packages" not in path


def is_installed_file(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


@functools.cache
def is_installed(package: str) -> bool:
    """Whether it is part of Python or of an installed library, and so is not being worked on."""
    path = str(getattr(sys.modules.get(package), "__file__", ""))
    is_library = package != "__main__" and is_installed_file(path)
    return is_library or is_untouched(package) or package in _OPENED


def is_users(x: Any) -> bool:
    package = package_of(x)
    return package not in NUMERICAL and package not in _FOREIGN and not is_untouched(package)
