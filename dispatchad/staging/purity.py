"""Calls into libraries. Only those that are known to have no effect are made."""

import collections
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Array, current_recording
from dispatchad.packages import package_of
from dispatchad.rewriting.callables import seen_in
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.numbers import used_alike
from dispatchad.tracking import Tracked, TrackedArray
from dispatchad.tracking.calls import OVERLOADS, REPLACEMENTS
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.watching.watcher import INERT

_BUILTINS = (abs, round, float, complex, divmod, pow, sorted, slice, str, repr, format)
_IMPURE_IN_NUMPY = frozenset(
    {"seterr", "seterrcall", "setbufsize", "set_printoptions", "printoptions", "errstate", "info"}
    | {"save", "savez", "savez_compressed", "savetxt", "load", "loadtxt", "genfromtxt", "fromfile"}
    | {"fromregex", "memmap", "show_config", "show_runtime", "test", "datetime64", "ndarray"}
)
_IMPURE_METHODS = frozenset({"resize", "setflags", "setfield", "tofile", "dump", "byteswap"})
_IN_OTHER_MODULES = {
    "_operator": {"add", "sub", "mul", "truediv", "pow", "neg", "matmul", "abs"},
    "copy": {"copy", "deepcopy"},
    "dispatchad.seeding.handles": {"value"},
    "dispatchad.rules.stopping": {"stop_gradient"},
}
_SCIPY_FUNCTIONS = ("scipy.special", "scipy.linalg")
_SCIPY_METHODS = frozenset(
    {"pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "pmf", "logpmf", "ppf", "isf"}
    | {"dot", "T", "transpose", "shape", "multiply", "toarray", "diagonal", "sum", "__call__"}
    | {f"__{r}{name}__" for name in ("add", "sub", "mul", "matmul", "truediv") for r in ("", "r")}
)
_SCIPY_CLASSES = ("scipy.stats", "scipy.sparse", "scipy.interpolate")
_NUMBERS = (np.ndarray, np.generic, Tracked, float, int, complex, str, tuple, range, np.ufunc)


def has_own_rule(function: object) -> bool:
    found = REPLACEMENTS.get(id(function))
    stand_in = found and getattr(found.function, "func", found.function)
    return getattr(stand_in, "__module__", "").startswith("dispatchad.rules")


def _is_scipys_object(x: object) -> bool:
    return type(x).__module__.startswith(_SCIPY_CLASSES) and "linalg" not in type(x).__module__


def is_pure(function: Any) -> bool:
    """Whether a library's callable changes nothing, other than arrays that it is given."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    owner = getattr(function, "__self__", None)
    if has_own_rule(function):
        return False
    if isinstance(function, np.ufunc):
        return not name.endswith("(vectorized)")
    if owner is not None and not isinstance(owner, types.ModuleType):
        if _is_scipys_object(owner):
            return name in _SCIPY_METHODS
        is_builtin = type(function) is not types.MethodType or isinstance(owner, Tracked)
        is_plain_ufunc = not isinstance(owner, np.ufunc) or is_pure(owner)
        return (
            isinstance(owner, _NUMBERS)
            and is_builtin
            and is_plain_ufunc
            and name not in _IMPURE_METHODS
        )
    if any(function is one for one in _BUILTINS) or name in _IN_OTHER_MODULES.get(module, ()):
        return True
    if module.startswith("scipy."):
        is_accessor = module.startswith("scipy.sparse") and name in _SCIPY_METHODS
        is_function = module.startswith(_SCIPY_FUNCTIONS) and name not in ("seterr", "errstate")
        return (
            is_accessor or is_function or id(function) in OVERLOADS or _is_scipys_object(function)
        )
    is_public = any(vars(space).get(name) is function for space in (np, np.linalg))
    is_overloaded = (
        id(function) in OVERLOADS
        and package_of(function) != "dispatchad"
        and module.startswith("numpy")
        and "random" not in module
    )
    return (
        module in ("math", "cmath") or is_overloaded or (is_public and name not in _IMPURE_IN_NUMPY)
    )


def arrays_in(x: Any) -> Iterator[Any]:
    """Those within an argument. It must hold nothing whose own code a library could run."""
    kind = type(x)
    if kind is TrackedArray or (kind is np.ndarray and not x.dtype.hasobject):
        yield x
    elif kind in (list, tuple, dict, collections.deque) or _is_named_tuple(x):
        if id(x) in current_attempt().buffers:
            raise UnstagedError("it uses the whole of a list that it fills")
        members = [*x, *x.values()] if kind is dict else x
        for one in () if set(map(type, members)) <= _ATOMS else members:
            yield from arrays_in(one)
    elif not (kind in _ATOMS or _is_description(x) or _is_scipys_object(x)):
        raise UnstagedError(f"it hands a {kind.__name__} to a library")


_ATOMS = (INERT | {str, slice}) - {TrackedArray, np.ufunc}


def _is_named_tuple(x: object) -> bool:
    return isinstance(x, tuple) and hasattr(x, "_fields")


def _is_description(x: object) -> bool:
    is_scalar_type = isinstance(x, type) and package_of(x) in ("builtins", "numpy")
    return is_scalar_type or isinstance(x, np.dtype | np.finfo | np.iinfo)


def _unjournaled(arrays: Sequence[Any]) -> list[Array]:
    """The plain memory behind some arrays, into which compiled code could write unseen."""
    scope = current_attempt().scope
    holders = [x.storage if type(x) is TrackedArray else x for x in arrays]
    frozen = {key for one in scope.attempt.scopes for key in one.frozen}
    others = [x for x in holders if not scope.owns(x) or id(x) in frozen]
    buffers = [getattr(x, "value", x) for x in others]
    return [x for x in buffers if type(x) is np.ndarray and x.flags.writeable]


def call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    attempt, recording = current_attempt(), current_recording()
    assert recording is not None
    owner = getattr(function, "__self__", None)
    given = (args, kwargs, owner if isinstance(owner, np.ndarray | Tracked | tuple) else None)
    arrays = list(arrays_in(given))
    is_ufunc_call = isinstance(function, np.ufunc) and len(args) == function.nin and not kwargs
    before = [] if is_ufunc_call else [(x, x.copy()) for x in _unjournaled(arrays)]
    was_in_library, attempt.is_in_library = attempt.is_in_library, True
    try:
        with used_alike(args):
            box = [seen_in(recording, function)(*args, **kwargs)]
    finally:
        attempt.is_in_library = was_in_library
        changed = [(x, old) for x, old in before if x.tobytes() != old.tobytes()]
        for x, old in changed:
            x[...] = old
    if changed:
        raise UnstagedError("a library function writes into a plain array")
    if isinstance(box[0], str | bytes) and status(given) > CONSTANT:
        raise UnstagedError("it makes text from a tracked value")
    collections.deque(arrays_in(box[0]), maxlen=0)
    return attempt.adopted(box)
