"""What a call reads, if it runs code that is not rewritten."""

import collections
import copy
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from dispatchad.packages import is_installed, is_untouched, package_of
from dispatchad.tracking import Tracked
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.watching import arrays, containers, uses
from dispatchad.watching.files import read_world
from dispatchad.watching.reads import ROUTINE_BODY
from dispatchad.watching.watcher import INERT, Watcher, bookkeeping_of
from dispatchad.watching.whole import read_whole

Function = TypeVar("Function", bound=Callable[..., Any])
# Notes the reads of a call and makes it: `handler(watcher, function, stand_in, *args, **kwargs)`.
Handler = Callable[..., Any]

# By id. Each entry keeps its key alive, and None says that the callable notes its own reads.
_HANDLERS: dict[int, tuple[object, Handler | None]] = {}
# These look at their caller's frame, and give nothing that a result is made from.
_INTROSPECTIVE = frozenset(
    {"sys", "inspect", "warnings", "_warnings", "logging", "pdb", "traceback"}
)


def reads_exactly(function: Function) -> Function:
    """Mark a callable that notes its own reads, or makes none."""
    marked = getattr(function, "__code__", function)  # which all closures of one kind share
    _HANDLERS[id(marked)] = (marked, None)
    return function


def handles(*functions: object) -> Callable[[Function], Function]:
    def register(handler: Function) -> Function:
        _HANDLERS.update({id(function): (function, handler) for function in functions})
        return handler

    return register


def _is_exact(stand_in: Any) -> bool:
    while type(stand_in) in (functools.partial, types.MethodType):
        stand_in = stand_in.func if type(stand_in) is functools.partial else stand_in.__func__
    if type(stand_in) is types.FunctionType:
        return id(stand_in.__code__) in _HANDLERS or bookkeeping_of(stand_in.__code__) is not None
    return id(stand_in) in _HANDLERS and _HANDLERS[id(stand_in)][1] is None


def watched(watcher: Watcher, function: Any, stand_in: Any) -> Any:
    """`stand_in`, which is called in place of `function`, with its reads noted."""
    if id(function) in watcher.callbacks:
        watcher.callbacks[id(function)] = (function, True)
    if id(function) in _HANDLERS:
        handler = _HANDLERS[id(function)][1]
    elif _is_exact(stand_in) or not callable(function):
        handler = None
    else:
        handler = _handler_of(function)
    return (
        stand_in
        if handler is None
        else functools.partial(_call, handler, watcher, function, stand_in)
    )


@reads_exactly
def _call(handler: Handler, /, *args: Any, **kwargs: Any) -> Any:
    return handler(*args, **kwargs)


def _handler_of(function: Any) -> Handler | None:
    if type(function) is np.ufunc:
        return _on_operands
    if issubclass(
        type(function), types.MethodType | types.BuiltinMethodType | types.MethodWrapperType
    ):
        owner, name = function.__self__, getattr(function, "__name__", "")
        if name == "__init__" and getattr(function, "__objclass__", None) is object:
            return None
        if isinstance(owner, np.ndarray | Tracked):
            return _ARRAY_METHODS.get(name, _opaque)
        if isinstance(owner, containers.CONTAINERS) and type(function) is not types.MethodType:
            return _container_method
        function = getattr(function, "__func__", function)
    reads_attributes = str(getattr(function, "__name__", "")).startswith(("getmembers", "getattr"))
    return None if package_of(function) in _INTROSPECTIVE and not reads_attributes else _opaque


def _is_own_iterator(watcher: Watcher, x: object) -> bool:
    return uses.is_builtin_iterable(x) and isinstance(x, Iterator) and id(x) not in watcher.outside


def _handed_over(watcher: Watcher, x: Any) -> Any:
    """What an iterator yields may have come from outside."""
    return x if type(x) in INERT or not _is_own_iterator(watcher, x) else map(uses.consumed, x)


def _is_callback(x: object) -> bool:
    return type(x) not in INERT and callable(x) and not isinstance(x, type)


def _fills(out: object, args: object, kwargs: dict[str, Any]) -> bool:
    """Whether `out` becomes a workspace, whose old content is accounted for on the tape."""
    return type(out) is np.ndarray and "where" not in kwargs and status(args) is ACTIVE


def _opaque(watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Any code: it may read all of its arguments, and all that it holds."""
    named = [x for name, x in kwargs.items() if name != "out" or not _fills(x, args, kwargs)]
    given = [x for x in (*args, *named) if type(x) not in INERT]
    callbacks = list(filter(_is_callback, given))
    # A solver has its callback rewritten, which then notes its own reads, and those of `args`.
    passed_on = (*callbacks, kwargs.get("args")) if callbacks else ()
    read = [x for x in given if not any(x is one for one in passed_on)]
    package = package_of(getattr(function, "__func__", function))
    any_method = is_installed(package) and not is_untouched(package) and package != "numpy"
    read_whole(watcher, read if _is_ours(function) else [*read, function], any_method)
    read_world(watcher, function, args, kwargs)
    if given:
        args = tuple([_handed_over(watcher, x) for x in args])
        kwargs = {name: _handed_over(watcher, x) for name, x in kwargs.items()}
    if not callbacks:
        return stand_in(*args, **kwargs)
    _read_beforehand(watcher, callbacks, kwargs.get("args"))
    try:
        return stand_in(*args, **kwargs)
    finally:
        unseen = [x for x in callbacks if not watcher.callbacks[id(x)][1] and not _is_ours(x)]
        read_whole(watcher, (function, unseen, read, kwargs.get("args")) if unseen else None, True)


def _is_ours(function: object) -> bool:
    """A tape or a prepared function has its own function rewritten."""
    return hasattr(type(getattr(function, "__self__", function)), "wrapped_parts")


def _read_beforehand(watcher: Watcher, callbacks: list[object], args: object) -> None:
    """Learn the state before the call, in case the callbacks turn out to run as they are."""
    new = [one for one in callbacks if id(one) not in watcher.callbacks]
    watcher.at(ROUTINE_BODY, read_whole, watcher, (new, args))
    watcher.callbacks.update({id(one): (one, False) for one in callbacks})
    if type(args) is list:
        uses.read_members(watcher, args)


@handles(np.dot, np.vdot, np.inner, np.outer, np.einsum, np.tensordot, np.where, np.linalg.solve)
def _on_operands(
    watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """An operation that records its operands, so that a captured array can be an input."""
    writes = type(function) is np.ufunc and len(args) > function.nin
    if writes or "out" in kwargs or (function in (np.dot, np.outer) and len(args) > 2):
        return _opaque(watcher, function, stand_in, *args, **kwargs)
    return stand_in(*uses.operands(watcher, args), **uses.consumed(kwargs))


def _dot(watcher: Watcher, bound: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs or type(bound.__self__) not in (np.ndarray, *INERT):
        return _opaque(watcher, bound, stand_in, *args, **kwargs)
    array, other = uses.operands(watcher, (bound.__self__, *args))
    return stand_in(other) if array is bound.__self__ else array.dot(other)


@handles(np.asarray, np.asanyarray, np.ascontiguousarray, np.transpose, np.reshape, np.ravel)
@handles(np.atleast_1d, np.atleast_2d, np.squeeze, np.expand_dims, np.swapaxes)
def _viewing(watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It gives a view of its array if it can, and then has read no numbers."""
    is_method = type(function) is types.BuiltinMethodType and isinstance(
        function.__self__, np.ndarray
    )
    array = function.__self__ if is_method else next(iter(args), None)
    entry = watcher.outside.get(id(array))
    if entry is None or type(array) is not np.ndarray or array.dtype.hasobject:
        return _opaque(watcher, function, stand_in, *args, **kwargs)
    read_whole(watcher, (args[not is_method :], kwargs))
    result = stand_in(*args, **kwargs)
    arrays.read_result(watcher, entry, result)
    return result


@handles(np.shape, np.ndim, np.size, np.zeros_like, np.ones_like, np.empty_like, np.iscomplexobj)
def _on_form(watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args or type(args[0]) is not np.ndarray or id(args[0]) not in watcher.outside:
        return _opaque(watcher, function, stand_in, *args, **kwargs)
    arrays.read_form(watcher, watcher.outside[id(args[0])])
    read_whole(watcher, (args[1:], kwargs))
    return stand_in(*args, **kwargs)


def _fill(watcher: Watcher, bound: Any, stand_in: Any, /, *args: Any) -> Any:
    if status(args) is not ACTIVE:
        uses.write_item(watcher, bound.__self__, ..., args)
    return stand_in(*args)


@handles(np.copyto)
def _copying_to(
    watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if len(args) == 2 and not kwargs and _fills(*args, kwargs):
        return stand_in(args[0], uses.consumed(args[1]))
    return _opaque(watcher, function, stand_in, *args, **kwargs)


_ARRAY_METHODS: dict[str, Handler] = {"dot": _dot, "fill": _fill} | dict.fromkeys(
    ["reshape", "ravel", "transpose", "squeeze", "swapaxes"], _viewing
)


@handles(copy.copy, copy.deepcopy)
def _copying(watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It must get an iterator as it is, and calls nothing that it is given."""
    read_whole(watcher, (args, kwargs))
    return stand_in(*args, **kwargs)


@handles(map, reversed, functools.reduce)
def _passing_on(
    watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """It hands the members of its arguments to code that is watched."""
    for x in (
        args if function is reversed else args[1 : 2 if function is functools.reduce else None]
    ):
        uses.read_members(watcher, x)
    return stand_in(*args, **kwargs)


@handles(dict, collections.OrderedDict, types.SimpleNamespace)
def _keeping(watcher: Watcher, function: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    return stand_in(*map(functools.partial(_pairs, watcher), args), **kwargs)


def _pairs(watcher: Watcher, x: Any) -> Any:
    """`x`, from which a dict takes keys and values."""
    if _is_own_iterator(watcher, x):
        return (uses.read_unpacked(watcher, pair, 1) for pair in x)
    if isinstance(x, dict):
        uses.read_members(watcher, x, with_values=True)
        return x
    return uses.read_unpacked(watcher, x, 2)


def _adding(watcher: Watcher, container: object, method: str, first: object) -> None:
    if method == "extend":
        uses.read_members(watcher, first)
    elif method == "add":
        uses.read_key(watcher, first)
    uses.add_to(watcher, container)


def _container_method(
    watcher: Watcher, bound: Any, stand_in: Any, /, *args: Any, **kwargs: Any
) -> Any:
    owner, name = bound.__self__, bound.__name__
    entry = watcher.outside.get(id(owner))
    if isinstance(owner, dict) and name == "update" and len(args) <= 1:
        new = dict(*[_pairs(watcher, x) for x in args], **kwargs)
        for key, value in new.items():
            uses.write_item(watcher, owner, key, value)
        return stand_in(new)
    if isinstance(owner, dict) and name in ("get", "pop", "setdefault", "__getitem__") and args:
        uses.read_item(watcher, owner, args[0])
    elif name == "__setitem__" and len(args) == 2:
        uses.write_item(watcher, owner, *args)
    elif name in ("append", "appendleft", "insert", "add", "extend") and args:
        _adding(watcher, owner, name, args[0])
    elif name == "clear":
        if entry is not None:
            containers.clear(watcher, entry)
    elif name in ("keys", "values", "items", "copy", "pop", "popleft", "popitem", "reverse"):
        uses.read_members(watcher, owner, with_values=name != "keys")
    else:
        return _opaque(watcher, bound, stand_in, *args, **kwargs)
    return stand_in(*args, **kwargs)


_function: Any
for _function in (isinstance, issubclass, callable, type, super, locals, dir, breakpoint, slice):
    reads_exactly(_function)
for _function in (functools.partial, object.__new__, object.__init__):
    reads_exactly(_function)
