"""Finding the NumPy or SciPy function that does what one of JAX's does."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.overloads.jax.arrays import jax
from dispatchad.overloads.jax.differences import DIFFERENT
from dispatchad.overloads.jax.neural import NEURAL
from dispatchad.rewriting import see
from dispatchad.tracking import plain
from dispatchad.tracking.exits import ACTIVE, no_rule, status

# Under each of JAX's public modules, the one whose functions have the same names.
_MIRRORS = {
    "jax.numpy": "numpy",
    "jax.numpy.linalg": "numpy.linalg",
    "jax.numpy.fft": "numpy.fft",
    "jax.scipy.special": "scipy.special",
    "jax.scipy.linalg": "scipy.linalg",
}
_OWN = {**DIFFERENT, **NEURAL}
# Those of jax.scipy.linalg that are known to share SciPy's conventions.
_LINALG = frozenset(
    {"block_diag", "cho_solve", "cholesky", "det", "expm", "inv", "lu", "lu_factor"}
    | {"lu_solve", "solve_triangular", "svd", "toeplitz"}
)
# Options that say how or where to compute, and not what.
_HINTS = frozenset(
    {"precision", "device", "out_sharding", "unroll", "optimize", "assume_unique_indices"}
    | {"check_finite", "overwrite_a", "overwrite_b", "overwrite_input", "max_squarings"}
)


def is_jaxs_own(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "jax"


def _holds(module: str, name: str, function: Any) -> bool:
    return module in sys.modules and vars(sys.modules[module]).get(name) is function


def counterpart(function: Any) -> Callable[..., Any] | None:
    """What computes `function` on NumPy's arrays, given the arguments that JAX takes."""
    name = getattr(function, "__name__", "")
    if isinstance(function, type):  # such as jnp.float32
        is_scalar_type = _holds("jax.numpy", name, function) and hasattr(function, "dtype")
        return functools.partial(see(np.asarray), dtype=function) if is_scalar_type else None
    if id(function) in _own_functions():
        path, own = _own_functions()[id(function)]
        return functools.partial(_call_translated, path, function, own)
    for module, mirror in _MIRRORS.items():
        if _holds(module, name, function) and (mirror != "scipy.linalg" or name in _LINALG):
            return _mirrored(f"{module}.{name}", function, importlib.import_module(mirror), name)
    family = str(getattr(function, "__module__", "")).rpartition(".")[2]
    if _holds(f"jax.scipy.stats.{family}", name, function):
        distribution = getattr(importlib.import_module("scipy.stats"), family, None)
        return _mirrored(f"jax.scipy.stats.{family}.{name}", function, distribution, name)
    return None


def _mirrored(path: str, function: Any, owner: Any, name: str) -> Callable[..., Any] | None:
    target = getattr(owner, name, None)
    return None if target is None else functools.partial(_call_translated, path, function, target)


def _own_functions() -> dict[int, tuple[str, Any]]:
    return _resolved("jax.scipy.linalg" in sys.modules, "jax.scipy.special" in sys.modules)


@functools.cache
def _resolved(*loaded: bool) -> dict[int, tuple[str, Any]]:
    found = {}
    for path, own in _OWN.items():
        module, _, name = path.rpartition(".")
        if hasattr(sys.modules.get(module), name):
            found[id(getattr(sys.modules[module], name))] = (path, own)
    return found


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return None if isinstance(function, jax.numpy.ufunc) else inspect.signature(function)
    except ValueError:
        return None


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) in (int, str) and (value, type(value)) == (default, type(default))
    )


def _translated(function: Any, args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    """The required arguments by position, and those options that matter by name."""
    signature = _signature(function)
    if signature is None:
        return list(args), kwargs
    required, options = [], {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            options.update(value)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            required.append(value)
        elif name not in _HINTS and not _is_default(value, parameter.default):
            options[name] = value
    return required, options


def _call_translated(path: str, function: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    required, options = _translated(function, args, kwargs)
    accepted = _signature(target)
    try:
        if accepted is not None:
            accepted.bind(*required, **options)
    except TypeError as error:
        if status((args, kwargs)) is not ACTIVE:
            return function(*plain(args), **plain(kwargs))
        raise no_rule(f"{path} with these arguments ({error})") from None
    return (target if path in _OWN else see(target))(*required, **options)
