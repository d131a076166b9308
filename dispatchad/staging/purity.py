"""Calls into libraries. Only those that are known to have no effect are made."""

import collections
import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Array, current_recording
from dispatchad.packages import package_of
from dispatchad.rewriting.callables import seen_in
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.choices import Choice, refuse
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.numbers import used_alike
from dispatchad.tracking import Tracked, TrackedArray
from dispatchad.tracking.calls import OVERLOADS, REPLACEMENTS
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.unsized import unsized_of
from dispatchad.watching.watcher import INERT

_OTHERS = (abs, round, float, complex, divmod, pow, sorted, slice, str, repr, format)
_IMPURE_IN_NUMPY = frozenset(
    {"seterr", "seterrcall", "setbufsize", "set_printoptions", "printoptions", "errstate", "info"}
    | {"save", "savez", "savez_compressed", "savetxt", "load", "loadtxt", "genfromtxt", "fromfile"}
    | {"fromregex", "memmap", "show_config", "show_runtime", "test", "datetime64", "ndarray"}
)
_IMPURE_METHODS = frozenset({"resize", "setflags", "setfield", "tofile", "dump", "byteswap"})
_IN_OTHER_MODULES = {
    "_operator": {"add", "sub", "mul", "truediv", "pow", "neg", "matmul", "abs"},
    "copy": {"copy", "deepcopy"},
    "dispatchad": {"value", "stop_gradient"},
}
_SCIPY_FUNCTIONS = ("scipy.special", "scipy.linalg")
_SCIPY_METHODS = frozenset(
    {"pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "pmf", "logpmf", "ppf", "isf"}
    | {"dot", "T", "transpose", "shape", "multiply", "toarray", "diagonal", "sum", "__call__"}
    | {f"__{r}{name}__" for name in ("add", "sub", "mul", "matmul", "truediv") for r in ("", "r")}
)
_SCIPY_CLASSES = ("scipy.stats", "scipy.sparse", "scipy.interpolate")
INDEX_TRICKS = (np.r_, np.c_, np.s_)
_ATOMS = (INERT | {str, slice}) - {TrackedArray, np.ufunc}
_VALUES = (np.ndarray, np.generic, Tracked, float, int, complex, str, tuple, range)


def has_own_rule(function: object) -> bool:
    found = REPLACEMENTS.get(id(function))
    stand_in = None if found is None else getattr(found.function, "func", found.function)
    return getattr(stand_in, "__module__", "").startswith("dispatchad.rules")


def _is_scipys_object(x: object) -> bool:
    return type(x).__module__.startswith(_SCIPY_CLASSES) and "linalg" not in type(x).__module__


def is_pure(function: Any) -> bool:
    """Whether a library's callable changes nothing, other than arrays that it is given."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return not name.endswith("(vectorized)")
    if owner is not None and not isinstance(owner, types.ModuleType):
        return _is_pure_method(function, owner, name)
    if module.startswith("scipy."):
        return _is_pure_in_scipy(function, module, name)
    if module.startswith("numpy"):
        return _is_pure_in_numpy(function, module, name)
    is_listed = name in _IN_OTHER_MODULES.get(module, ()) or any(function is x for x in _OTHERS)
    return is_listed or module in ("math", "cmath")


def _is_pure_method(method: object, owner: object, name: str) -> bool:
    if _is_scipys_object(owner):
        return name in _SCIPY_METHODS
    if any(owner is one for one in INDEX_TRICKS):
        return name == "__getitem__"
    if isinstance(owner, np.ufunc):
        return is_pure(owner)
    is_written_by_user = type(method) is types.MethodType and not isinstance(owner, Tracked)
    return isinstance(owner, _VALUES) and not is_written_by_user and name not in _IMPURE_METHODS


def _is_pure_in_scipy(function: object, module: str, name: str) -> bool:
    if module.startswith(_SCIPY_FUNCTIONS):
        return name not in ("seterr", "errstate")
    is_accessor = module.startswith("scipy.sparse") and name in _SCIPY_METHODS
    return is_accessor or id(function) in OVERLOADS or _is_scipys_object(function)


def _is_pure_in_numpy(function: object, module: str, name: str) -> bool:
    is_public = any(vars(space).get(name) is function for space in (np, np.linalg))
    is_overloaded = id(function) in OVERLOADS and "random" not in module
    return is_overloaded or (is_public and name not in _IMPURE_IN_NUMPY)


def check_argument(x: object) -> None:
    """Raise if `x` holds anything whose own code a library could run."""
    collections.deque(arrays_in(x), maxlen=0)


def arrays_in(x: Any) -> Iterator[Any]:
    """Those within an argument, which is checked on the way."""
    kind = type(x)
    if kind is TrackedArray or (kind is np.ndarray and not x.dtype.hasobject):
        yield x
    elif kind in (list, tuple, dict, collections.deque) or _is_named_tuple(x):
        if id(x) in current_attempt().buffers:
            raise UnstagedError("it uses the whole of a list that it fills")
        members = [*x, *x.values()] if kind is dict else x
        for one in () if set(map(type, members)) <= _ATOMS else members:
            yield from arrays_in(one)
    elif kind is Choice:
        refuse()
    elif not (kind in _ATOMS or _is_description(x) or _is_scipys_object(x)):
        raise UnstagedError(f"it hands a {kind.__name__} to a library")


def _is_named_tuple(x: object) -> bool:
    return isinstance(x, tuple) and hasattr(x, "_fields")


def _is_description(x: object) -> bool:
    is_scalar_type = isinstance(x, type) and package_of(x) in ("builtins", "numpy")
    return is_scalar_type or isinstance(x, np.dtype | np.finfo | np.iinfo)


def _unjournaled(arrays: Sequence[Any]) -> list[Array]:
    """The plain memory behind some arrays, into which compiled code could write unseen."""
    scope = current_attempt().scope
    holders = [
        x.storage.base if type(x) is TrackedArray else x for x in arrays if not unsized_of(x)
    ]
    frozen = {key for one in scope.attempt.scopes for key in one.frozen}
    others = [x for x in holders if not scope.owns(x) or id(x) in frozen]
    buffers = [getattr(x, "value", x) for x in others]
    return [x for x in buffers if type(x) is np.ndarray and x.flags.writeable]


@contextlib.contextmanager
def in_library() -> Iterator[None]:
    """The context in which a library's own code runs as it does in any recording."""
    attempt = current_attempt()
    before, attempt.is_in_library = attempt.is_in_library, True
    try:
        yield
    finally:
        attempt.is_in_library = before


def whole_list(x: object) -> object:
    """For a list with a buffer, one with its present items, if their number is known."""
    buffer = current_attempt().buffers.get(id(x))
    if buffer is None or type(buffer.length()) is not int:
        return x
    return [buffer.get(k) for k in range(buffer.length())]


def call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    attempt, recording = current_attempt(), current_recording()
    assert recording is not None
    owner, args = getattr(function, "__self__", None), tuple(map(whole_list, args))
    given = (args, kwargs, owner if isinstance(owner, np.ndarray | Tracked | tuple) else None)
    arrays = list(arrays_in(given))
    is_ufunc_call = isinstance(function, np.ufunc) and len(args) == function.nin and not kwargs
    before = [] if is_ufunc_call else [(x, x.copy()) for x in _unjournaled(arrays)]
    try:
        with in_library(), used_alike(args):
            box = [seen_in(recording, function)(*args, **kwargs)]
    finally:
        changed = [(x, old) for x, old in before if x.tobytes() != old.tobytes()]
        for x, old in changed:
            x[...] = old
    if changed:
        raise UnstagedError("a library function writes into a plain array")
    if isinstance(box[0], str | bytes) and status(given) > CONSTANT:
        raise UnstagedError("it makes text from a tracked value")
    check_argument(box[0])
    return attempt.adopted(box)
