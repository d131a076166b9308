"""`see`: what to call in place of a callable while recording."""

import functools
import types
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dispatchad.cpython import Line, wrapped_function
from dispatchad.ir import Recording, current_recording
from dispatchad.packages import (
    NUMERICAL,
    STAND_INS_BY_PACKAGE,
    is_untouched,
    is_users,
    package_of,
)
from dispatchad.private_names import python_implementation
from dispatchad.rewriting.cache_keys import call_lookup
from dispatchad.rewriting.caches import call_cached
from dispatchad.rewriting.construction import (
    construct,
    initialise_dataclass,
    is_dataclass_initialiser,
)
from dispatchad.rewriting.generated import FRAME_BOUND, with_calls_seen
from dispatchad.rewriting.promotion import note_fresh
from dispatchad.rewriting.rewritten_code import REWRITTEN, rewritten
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking import calls, rng_tracking
from dispatchad.tracking.calls import OVERLOADS, REPLACEMENTS, call_function, call_on_plain
from dispatchad.tracking.deferral import ducks_in
from dispatchad.tracking.exits import (
    ACTIVE,
    CONSTANT,
    PLAIN,
    UNREWRITTEN,
    no_rule,
    reaches_active,
    status,
)
from dispatchad.tracking.immutability import call_giving_mutable, has_immutables
from dispatchad.tracking.tracked import Tracked, TrackedInstance
from dispatchad.tracking.values import as_tracked_array
from dispatchad.tracking.workspace_views import all_resolved
from dispatchad.tracking.workspaces import WORKSPACES
from dispatchad.watching import current_watcher
from dispatchad.watching.attributes import class_attribute, read_special_method
from dispatchad.watching.calls import reads_exactly, watched
from dispatchad.watching.uses import read_members
from dispatchad.watching.watcher import bookkeeping_of

# What to call in place of a method, by the class of the object that it is bound to. An entry
# gives None for a method that needs nothing special.
BOUND_METHODS: dict[type, Callable[[Any], Any]] = {}

# Stand-ins that depend on no state, by id. Each entry keeps its key alive.
_STAND_INS: dict[int, tuple[Any, Any]] = {}
_MOST_STAND_INS = 20_000
# Methods of SciPy and pandas that draw random numbers, with the seed under `random_state`.
_SAMPLERS = frozenset({"rvs", "sample", "random", "resample", "integers"})
_NOT_READING = frozenset(map(id, (*FRAME_BOUND, setattr, id)))
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_LRU_WRAPPER = type(functools.cache(len))


def see(function: Any) -> Any:
    """The form of `function` that keeps derivatives. Outside a recording, `function` itself."""
    recording = current_recording()
    if recording is None:
        return function
    if recording.staging is not None:
        return recording.staging.see(function)
    if recording.flipping and recording.may_stage and _has_line(function, recording.flipping):
        return functools.partial(HOOKS.branching, function, seen_in(recording, function))
    return seen_in(recording, function)


def _has_line(function: Any, lines: Collection[Line]) -> bool:
    if type(function) is types.MethodType:
        return _has_line(function.__func__, lines)
    if type(function) is not types.FunctionType:
        return False
    code = function.__code__
    return any((code.co_filename, number) in lines for *_, number in code.co_lines())


def seen_in(recording: Recording, function: Any) -> Any:
    """What `see` gives, for a caller that has made sure that the call may be made."""
    seen = unwatched(function, recording) if has_immutables(recording) else _stand_in(function)
    if recording.watcher is not None:
        seen = watched(recording.watcher, function, seen)
    if WORKSPACES and _may_read_arrays(function, seen):
        return functools.partial(_call_resolved, seen)
    return seen


def _may_read_arrays(function: Any, seen: Any) -> bool:
    """Whether code with no hooks may read the arrays that it is given, and not just keep them."""
    code = getattr(getattr(seen, "__func__", seen), "__code__", None)
    is_hooked = isinstance(code, types.CodeType) and bookkeeping_of(code) is not None
    only_keeps = type(getattr(function, "__self__", None)) in (list, dict)
    return not (is_hooked or only_keeps or id(function) in _NOT_READING)


@reads_exactly
def _call_resolved(seen: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = all_resolved((args, kwargs))
    return seen(*args, **kwargs)


def unwatched(function: Any, recording: Recording | None) -> Any:
    """What `see` gives, for a caller that itself notes what the call reads."""
    if recording is not None and has_immutables(recording) and _leaves_jax(function):
        name = getattr(function, "__name__", "")
        return functools.partial(call_giving_mutable, name, _stand_in(function))
    return function if recording is None else _stand_in(function)


def _leaves_jax(function: Any) -> bool:
    """Whether `function` makes NumPy's arrays or Python's numbers out of JAX's arrays."""
    if isinstance(function, type):
        return function is float or function is np.float64
    return package_of(function) in ("numpy", "scipy", "math")


def _stand_in(function: Any) -> Any:
    known = _STAND_INS.get(id(function))
    if known is not None:
        return known[1]
    kind = type(function)
    if kind is types.FunctionType and id(function.__code__) in REWRITTEN and is_users(function):
        return _opened(function)
    if kind is types.MethodType:
        return _see_method(function)
    if kind is types.BuiltinFunctionType and not isinstance(
        function.__self__, types.ModuleType | types.NoneType
    ):
        return _see_compiled_method(function)
    if kind is np.ufunc and function.__name__.endswith("(vectorized)"):
        return _see_object_ufunc(function)
    calls.load_deferred()
    stand_in = _library_stand_in(function)
    if stand_in is None:
        return _see_users(function)
    if len(_STAND_INS) > _MOST_STAND_INS:
        _STAND_INS.clear()
    _STAND_INS[id(function)] = (function, stand_in)
    return stand_in


HOOKS.see = see  # type: ignore[attr-defined]


def forget_stand_in(function: Any) -> None:
    """Have `see` look at the tables again, which now say something else of `function`."""
    _STAND_INS.pop(id(function), None)


def _library_stand_in(function: Any) -> Any:
    """For a library's callable, what stands in for it. It depends on no state, so it is kept."""
    if id(function) in REPLACEMENTS:
        return REPLACEMENTS[id(function)].function
    if isinstance(function, np.ufunc):
        return functools.partial(_call_ufunc, function, "__call__")
    if id(function) in OVERLOADS or (python_implementation(function) and not is_users(function)):
        return functools.partial(_call_overloaded, function)
    if type(function) is types.BuiltinFunctionType and is_untouched(package_of(function)):
        return function
    return None


def _call_overloaded(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        rng_tracking.note_generators(kwargs.values())
    return note_fresh([call_function(function, args, kwargs)])


def _call_ufunc(ufunc: Any, how: str, /, *args: Any, **kwargs: Any) -> Any:
    if how == "__call__" and not kwargs and len(args) == ufunc.nin and status(args) > CONSTANT:
        return calls.call_ufunc(ufunc, how, args, kwargs)
    if (ducks := ducks_in((*args, kwargs.get("out")), nested=True)) and (
        status((args, kwargs)) > CONSTANT or reaches_active(ducks)
    ):
        return calls.call_ufunc(ufunc, how, *_as_protocol_gets(ufunc, how, args, kwargs))
    # NumPy sorts out the arguments, and finds tracked arrays but not lists of tracked values.
    args = tuple(
        as_tracked_array(x) if _hides_tracked(x) and not (how == "at" and place == 1) else x
        for place, x in enumerate(args)
    )
    if how == "at" and status(args[1]) > CONSTANT:
        return calls.call_ufunc(ufunc, how, args, kwargs)
    return note_fresh([getattr(ufunc, how)(*args, **kwargs)])


def _as_protocol_gets(ufunc: Any, how: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The inputs and keywords for `__array_ufunc__`, which NumPy would call as it is."""
    count = {"__call__": ufunc.nin, "outer": 2, "reduceat": 2, "at": len(args)}.get(how, 1)
    if how == "__call__":
        kwargs = kwargs | ({"out": args[count:]} if args[count:] else {})
    else:
        names = ("axis", "dtype", "out", "keepdims", "initial", "where")
        kwargs = dict(zip(names, args[count:], strict=False)) | kwargs
    out = kwargs.pop("out", None)
    outs = out if type(out) is tuple else (out,)
    is_given = any(one is not None and one is not ... for one in outs)
    return args[:count], kwargs | ({"out": outs} if is_given else {})


def _see_object_ufunc(ufunc: Any) -> Any:
    """A ufunc from `np.frompyfunc`."""
    function = wrapped_function(ufunc)
    seen = ufunc if function is None else np.frompyfunc(see(function), ufunc.nin, ufunc.nout)
    boxed = see(np.asarray)
    return lambda *args, **kwargs: seen(
        *[boxed(x, object) if isinstance(x, Tracked) else x for x in args], **kwargs
    )


def _hides_tracked(x: Any) -> bool:
    return not isinstance(x, Tracked) and status(x) is not PLAIN


def _see_users(function: Any) -> Any:
    package = package_of(function)
    if package in STAND_INS_BY_PACKAGE:
        return STAND_INS_BY_PACKAGE[package](function)
    if isinstance(function, functools.partial):
        if (watcher := current_watcher()) is not None:
            read_members(watcher, function.keywords, with_values=True)
        return functools.partial(see(function.func), *function.args, **function.keywords)
    if type(function) is _LRU_WRAPPER:
        return functools.partial(call_cached, function)
    if type(function) in _DESCRIPTORS and function.__objclass__ is np.ndarray:
        return functools.partial(calls.FOR_SUBCLASSES["method"], function)
    if type(function) is types.MethodWrapperType and (own := _registered_wrapper(function)):
        return own
    if type(function) is types.MethodWrapperType and function.__name__ == "__call__":
        owner = function.__self__  # a metaclass hands on with `super().__call__`
        return functools.partial(construct, owner) if isinstance(owner, type) else see(owner)
    if type(function) is types.MethodWrapperType and function.__objclass__ is object:
        unbound = vars(object)[function.__name__]  # as in `super().__setattr__`
        return functools.partial(see(unbound), function.__self__)
    if type(function) is staticmethod:
        return see(function.__func__)
    call = class_attribute(type(function), "__call__")
    if type(call) is types.FunctionType:
        if (watcher := current_watcher()) is not None:
            read_special_method(watcher, function, "__call__")
        return _see_method(types.MethodType(call, function))
    if package in NUMERICAL:
        return functools.partial(call_numerical, function)
    if isinstance(function, types.FunctionType | type) and is_users(function):
        return _opened(function)
    is_compiled = package not in ("builtins", "__main__") or "fortran" in type(function).__name__
    if is_compiled and callable(function) and not is_untouched(package) and package != "None":
        return functools.partial(call_foreign, function)
    return function


def _opened(function: Any) -> Any:
    """A function, or a class's constructor, with its calls rewritten."""
    if isinstance(function, types.FunctionType):
        if is_dataclass_initialiser(function):
            return functools.partial(initialise_dataclass, function)
        copy = rewritten(function)
        return with_calls_seen(copy) if id(copy.__code__) in UNREWRITTEN else copy
    if isinstance(function, type) and not issubclass(function, BaseException):
        return functools.partial(construct, function)
    return function


def _see_method(bound: types.MethodType) -> Any:
    owner = bound.__self__
    if isinstance(owner, Tracked) and type(owner) is not TrackedInstance:
        return bound
    if getattr(bound, "__name__", None) in _SAMPLERS and package_of(owner) in ("scipy", "pandas"):
        return functools.partial(_call_sampler, bound)
    if (registered := _registered_method(bound)) is not None:
        return registered
    stand_in = unwatched(bound.__func__, current_recording())
    if stand_in is bound.__func__:
        return bound
    if type(stand_in) is types.FunctionType or not calls.ADAPTERS:
        return types.MethodType(stand_in, owner)
    return functools.partial(_call_adapted, bound, types.MethodType(stand_in, owner))


def _call_sampler(bound: Any, /, *args: Any, **kwargs: Any) -> Any:
    if status((args, kwargs)) is ACTIVE:
        raise rng_tracking.tracked_parameter_error(bound.__name__)
    if bound.__name__ != "resample" or package_of(bound.__self__) == "scipy":
        own = getattr(bound.__self__, "random_state", getattr(bound.__self__, "rng", None))
        seeds = (kwargs.get("random_state"), kwargs.get("rng"), kwargs.get("seed"), own)
        rng_tracking.note_draw(next((seed for seed in seeds if seed is not None), None))
    return see(bound.__func__)(bound.__self__, *args, **kwargs)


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
    if issubclass(type(owner), dict) and bound.__name__ in ("get", "setdefault"):
        return functools.partial(call_lookup, bound)
    package = package_of(owner)
    is_foreign = package not in ("numpy", "collections") and not is_untouched(package)
    is_foreign &= not isinstance(owner, list | tuple | dict | set | str)
    return _registered_method(bound) or (
        functools.partial(call_foreign, bound) if is_foreign else bound
    )


def _registered_wrapper(bound: Any) -> Any:
    """For a compiled special method of an array, or of one of ndarray's own attributes."""
    is_arrays = np.ndarray in (bound.__objclass__, getattr(bound.__self__, "__objclass__", None))
    return _registered_method(bound) if is_arrays else None


def _registered_method(bound: Any) -> Any:
    for kind in type(bound.__self__).__mro__:
        if kind in BOUND_METHODS:
            return BOUND_METHODS[kind](bound)
    return None


def call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled code, which may only keep or pass on what it is given."""
    rng_tracking.note_generators((*args, *kwargs.values()))
    level = status((args, kwargs))
    if level not in (PLAIN, ACTIVE):
        return call_on_plain(function, args, kwargs)
    try:
        return function(*args, **kwargs)  # any conversion that it makes will raise
    except Exception as error:
        if level is ACTIVE and "Tracked" in str(error):  # it has looked at the real type
            raise no_rule(calls.name_of(function)) from error
        raise


def call_numerical(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library's function that has no overload, through its source if need be."""
    rng_tracking.note_generators((*args, *kwargs.values()))
    if "rng" in kwargs:
        rng_tracking.note_draw(kwargs["rng"])
    if not reaches_active((args, kwargs)):
        if status((args, kwargs)) is PLAIN:
            return note_fresh([function(*args, **kwargs)])
        return call_on_plain(function, args, kwargs)
    opened = _opened(function)
    is_compiled = not isinstance(function, types.FunctionType | type)
    if is_compiled and status((args, kwargs)) is ACTIVE:
        raise no_rule(calls.name_of(function))
    return opened(*args, **kwargs)
