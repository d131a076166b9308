"""`see`: what to call in place of a callable while recording."""

import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.private_names import python_implementation
from dispatchad.tape import current_recording
from dispatchad.tracking import calls
from dispatchad.tracking.calls import OVERLOADS, REPLACEMENTS, call_function, call_on_plain
from dispatchad.tracking.exits import (
    ACTIVE,
    CONSTANT,
    PLAIN,
    UNREWRITTEN,
    no_rule,
    reaches_active,
    status,
)
from dispatchad.tracking.rewriting.promotion import note_fresh
from dispatchad.tracking.rewriting.source import nested_code, rewritten_code
from dispatchad.tracking.tracked import Tracked
from dispatchad.tracking.values import as_tracked_array

# Recorded through only when a derivative reaches them. Otherwise they run as they are.
_NUMERICAL = frozenset({"numpy", "scipy"})
# Never rewritten: they take plain values only.
_FOREIGN = frozenset({"pandas", "matplotlib", "jax", "jaxlib", "torch", "numba", "sympy", "h5py"})
# The standard library is left alone, but for the parts that compute or call the user back.
_UNTOUCHED = (sys.stdlib_module_names | {"dispatchad", "plum", "pytest", "_pytest", "IPython"}) - {
    "collections",
    "colorsys",
    "contextlib",
    "dataclasses",
    "functools",
    "statistics",
}
# What to call in place of a method, by the class of the object that it is bound to. An entry
# gives None for a method that needs nothing special.
BOUND_METHODS: dict[type, Callable[[Any], Any]] = {}

# By id, as hashing a code object is slow. Each entry keeps its key alive.
_TWINS: dict[int, tuple[types.CodeType, types.CodeType]] = {}
_STAND_INS: dict[int, tuple[Any, Any]] = {}
_MOST_CACHED = 20_000
_LRU_WRAPPER = type(functools.cache(len))


def see(function: Any) -> Any:
    """The form of `function` that keeps derivatives. Outside a recording, `function` itself."""
    if current_recording() is None:
        return function
    known = _STAND_INS.get(id(function))
    if known is not None:
        return known[1]
    kind = type(function)
    if kind is types.FunctionType and id(function.__code__) in _TWINS and _is_users(function):
        return rewritten(function)
    if kind is types.MethodType:
        return _see_method(function)
    if kind is types.BuiltinFunctionType and not isinstance(
        function.__self__, types.ModuleType | types.NoneType
    ):
        return _see_compiled_method(function)
    calls.load_deferred()
    stand_in = _library_stand_in(function)
    if stand_in is None:
        return _see_users(function)
    _remember(_STAND_INS, function, stand_in)
    return stand_in


def _remember(table: dict[int, Any], key: Any, value: Any) -> None:
    if len(table) > _MOST_CACHED:
        table.clear()
    table[id(key)] = (key, value)


def package_of(x: Any) -> str:
    """The top-level package whose code runs when `x` is called or used."""
    if isinstance(x, types.FunctionType):
        module = x.__globals__.get("__name__")  # `functools.wraps` changes `__module__`
    elif isinstance(x, type | types.BuiltinFunctionType):
        module = x.__module__
    else:
        module = type(x).__module__
    return str(module).partition(".")[0]


def _is_users(x: Any) -> bool:
    package = package_of(x)
    return package not in _NUMERICAL and package not in _FOREIGN and not _is_untouched(package)


@functools.cache
def _is_untouched(package: str) -> bool:
    # A module of the user's may bear the name of a standard one, such as `code` or `signal`.
    path = getattr(sys.modules.get(package), "__file__", None)
    is_standard = path is None or path.startswith((sys.base_prefix, sys.base_exec_prefix))
    return package in _UNTOUCHED and (is_standard or package not in sys.stdlib_module_names)


def rewritten(function: Any) -> Any:
    """A copy of a Python function that shares all but its code."""
    code = function.__code__
    if id(code) not in _TWINS:
        twin = rewritten_code(code, function.__globals__)
        if twin is None:
            UNREWRITTEN[id(code)] = code
        for inner in nested_code(twin) if twin else ():
            _remember(_TWINS, inner, inner)
        _remember(_TWINS, code, twin or code)
    twin = _TWINS.get(id(code), (code, code))[1]
    if twin is code:
        return function
    copy = types.FunctionType(
        twin, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


calls.RECORD_THROUGH.append(rewritten)


def _library_stand_in(function: Any) -> Any:
    """For a library's callable, what stands in for it. It depends on no state, so it is kept."""
    if id(function) in REPLACEMENTS:
        return REPLACEMENTS[id(function)].function
    if isinstance(function, np.ufunc):
        return functools.partial(_call_ufunc, function, "__call__")
    if id(function) in OVERLOADS or (python_implementation(function) and not _is_users(function)):
        return functools.partial(_call_overloaded, function)
    if type(function) is types.BuiltinFunctionType and _is_untouched(package_of(function)):
        return function
    return None


def _call_overloaded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return note_fresh([call_function(function, args, kwargs)])


def _call_ufunc(ufunc: Any, how: str, /, *args: Any, **kwargs: Any) -> Any:
    if how == "__call__" and not kwargs and len(args) == ufunc.nin and status(args) > CONSTANT:
        return calls.call_ufunc(ufunc, how, args, kwargs)
    # NumPy sorts out the arguments, and finds tracked arrays but not lists of tracked values.
    args = tuple(
        as_tracked_array(x) if _hides_tracked(x) and not (how == "at" and place == 1) else x
        for place, x in enumerate(args)
    )
    if how == "at" and status(args[1]) > CONSTANT:
        return calls.call_ufunc(ufunc, how, args, kwargs)
    return note_fresh([getattr(ufunc, how)(*args, **kwargs)])


def _hides_tracked(x: Any) -> bool:
    return not isinstance(x, Tracked) and status(x) is not PLAIN


def _see_users(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return functools.partial(see(function.func), *function.args, **function.keywords)
    if type(function) is _LRU_WRAPPER:
        return functools.partial(_call_cached, function)
    if isinstance(function, types.MethodDescriptorType) and function.__objclass__ is np.ndarray:
        return lambda array, *args, **kwargs: see(getattr(array, function.__name__))(
            *args, **kwargs
        )
    call = _python_method(type(function), "__call__")
    if call is not None:
        return _see_method(types.MethodType(call, function))
    package = package_of(function)
    if package in _NUMERICAL:
        return functools.partial(_call_numerical, function)
    if isinstance(function, types.FunctionType | type) and _is_users(function):
        return _opened(function)
    is_compiled = package not in ("builtins", "__main__") or "fortran" in type(function).__name__
    if is_compiled and callable(function) and package not in _UNTOUCHED and package != "None":
        return functools.partial(_call_foreign, function)
    return function


def _python_method(kind: type, name: str) -> Any:
    found = inspect.getattr_static(kind, name, None) if hasattr(kind, name) else None
    return found if type(found) is types.FunctionType else None


def _opened(function: Any) -> Any:
    """A function, or a class's constructor, with its calls rewritten."""
    if isinstance(function, types.FunctionType):
        return rewritten(function)
    if isinstance(function, type) and not issubclass(function, BaseException):
        return functools.partial(_construct, function)
    return function


def _see_method(bound: types.MethodType) -> Any:
    owner = bound.__self__
    if isinstance(owner, Tracked):
        return bound
    if (registered := _registered_method(bound)) is not None:
        return registered
    stand_in = see(bound.__func__)
    if stand_in is bound.__func__:
        return bound
    if type(stand_in) is types.FunctionType or not calls.ADAPTERS:
        return types.MethodType(stand_in, owner)
    return functools.partial(_call_adapted, bound, types.MethodType(stand_in, owner))


def _call_adapted(bound: Any, otherwise: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) > CONSTANT:
        stand_in = calls.adapted(bound.__self__)
        if stand_in is not bound.__self__ and hasattr(stand_in, bound.__name__):
            return getattr(stand_in, bound.__name__)(*args, **kwargs)
    return otherwise(*args, **kwargs)


def _see_compiled_method(bound: Any) -> Any:
    owner = bound.__self__
    if isinstance(owner, np.ufunc):
        return functools.partial(_call_ufunc, owner, bound.__name__)
    if id(bound) in REPLACEMENTS:
        return REPLACEMENTS[id(bound)].function
    return _registered_method(bound) or bound


def _registered_method(bound: Any) -> Any:
    for kind in type(bound.__self__).__mro__:
        if kind in BOUND_METHODS:
            return BOUND_METHODS[kind](bound)
    return None


def _call_cached(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cache would key on the value and forget the derivative, so go past it."""
    if status((args, kwargs)) is PLAIN and not reaches_active((args, kwargs)):
        return cached(*args, **kwargs)
    return see(cached.__wrapped__)(*args, **kwargs)


def _call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) in (PLAIN, ACTIVE):
        return function(*args, **kwargs)  # any conversion that it makes will raise
    return call_on_plain(function, args, kwargs)


def _call_numerical(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not reaches_active((args, kwargs)):
        if status((args, kwargs)) is PLAIN:
            return note_fresh([function(*args, **kwargs)])
        return call_on_plain(function, args, kwargs)
    opened = _opened(function)
    if opened is function and status((args, kwargs)) is ACTIVE:
        if not isinstance(function, types.FunctionType | type):
            raise no_rule(calls.name_of(function))
    return opened(*args, **kwargs)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does."""
    if type(cls.__init__) is not types.FunctionType and type(cls.__new__) is not types.FunctionType:
        return cls(*args, **kwargs)
    instance = _opened(cls.__new__)(cls, *args, **kwargs)
    if isinstance(instance, cls):
        initialiser = type(instance).__init__
        if _is_generated(initialiser) and hasattr(instance, "__post_init__"):
            _initialise_dataclass(instance, initialiser, args, kwargs)
        elif type(initialiser) is types.FunctionType:
            (rewritten(initialiser) if package_of(initialiser) in _NUMERICAL else see(initialiser))(
                instance, *args, **kwargs
            )
        elif initialiser is not object.__init__:
            initialiser(instance, *args, **kwargs)
    return instance


def _is_generated(initialiser: Any) -> bool:
    code = getattr(initialiser, "__code__", None)
    return code is not None and code.co_filename == "<string>" and "__post_init__" in code.co_names


def _initialise_dataclass(instance: Any, initialiser: Any, args: Any, kwargs: Any) -> None:
    """Do as the generated `__init__` would, which has no source to rewrite."""
    given = inspect.signature(initialiser).bind(instance, *args, **kwargs)
    passed = set(given.arguments)
    given.apply_defaults()
    _, *names = given.arguments
    fields = {field.name: field for field in dataclasses.fields(instance)}
    assign = object.__setattr__ if instance.__dataclass_params__.frozen else setattr
    for name, field in fields.items():
        if name not in passed and field.default_factory is not dataclasses.MISSING:
            assign(instance, name, see(field.default_factory)())
        elif name in names or field.default is not dataclasses.MISSING:
            assign(instance, name, given.arguments.get(name, field.default))
    extras = [
        given.arguments[n] for n in instance.__dataclass_fields__ if n in names and n not in fields
    ]
    see(instance.__post_init__)(*extras)
