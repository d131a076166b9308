"""Functions written with JAX, recorded through the overloads of NumPy and SciPy.

This loads only once the user has imported JAX, which it takes from `sys.modules`.
"""

import functools
from typing import Any

from dispatchad.overloads.jax import control, methods, namespaces
from dispatchad.overloads.jax.arrays import on_numpy
from dispatchad.packages import STAND_INS_BY_PACKAGE, is_users
from dispatchad.rewriting import see
from dispatchad.tracking import plain
from dispatchad.tracking.calls import name_of
from dispatchad.tracking.exits import PLAIN, no_rule, reaches_active, status


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and (name := methods.method_name(function, args[0])) is not None:
        return methods.call_method(function, name, *args, **kwargs)
    if id(function) in control.IN_PYTHON:
        return control.IN_PYTHON[id(function)](*args, **kwargs)
    if control.is_jitted(function) and not namespaces.is_jaxs_own(function):
        return control.call_jitted(function, args, kwargs)
    if str(getattr(function, "__module__", "")) in control.TREE_MODULES:
        return function(*[see(x) if callable(x) and is_users(x) else x for x in args], **kwargs)
    is_tracked = status((args, kwargs)) is not PLAIN
    if is_tracked and (counterpart := namespaces.counterpart(function)) is not None:
        return on_numpy(counterpart, *args, **kwargs)
    if reaches_active((args, kwargs)):
        raise no_rule(_describe(function))
    return function(*plain(args), **plain(kwargs)) if is_tracked else function(*args, **kwargs)


def _describe(function: Any) -> str:
    name = name_of(function)
    # A transformed function bears the name of the one within it.
    return name if name.startswith("jax") else f"JAX's transformation of {name}"


for _package in ("jax", "jaxlib"):
    STAND_INS_BY_PACKAGE[_package] = lambda function: functools.partial(_call, function)
