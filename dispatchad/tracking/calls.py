"""The tables in which overloads register, and the calls that consult them."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dispatchad import trees
from dispatchad.cpython import copy_of_function, is_unshared
from dispatchad.forks import import_whole
from dispatchad.ir import BOOL, Array
from dispatchad.packages import package_of
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.private_names import python_implementation
from dispatchad.tracking.deferral import ducks_in, overriding
from dispatchad.tracking.elementwise import apply, on_operands
from dispatchad.tracking.exits import (
    ACTIVE,
    CONSTANT,
    PLAIN,
    no_rule,
    plain,
    reaches_active,
    status,
    writable,
)
from dispatchad.tracking.holders import holder_of_tracked
from dispatchad.tracking.subscripts import assign
from dispatchad.tracking.tracked import Tracked, TrackedArray, is_subclassed, stripped
from dispatchad.tracking.values import (
    constant,
    operand,
    shape_like,
    strong_operand,
    wrap,
)
from dispatchad.tracking.workspace_views import all_resolved, resolved
from dispatchad.tracking.workspaces import WORKSPACES

Function = TypeVar("Function", bound=Callable[..., Any])


class Overload(NamedTuple):
    target: Callable[..., Any]  # kept alive, as the table goes by id
    function: Callable[..., Any]
    on_constants: bool


OVERLOADS: dict[int, Overload] = {}
# By the function's id: its result in a list, if that does not take the length of an unsized array.
ON_UNSIZED: dict[int, Callable[[Sequence[Any], dict[str, Any]], list[Any]]] = {}
REPLACEMENTS: dict[int, Overload] = {}
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
ADAPTERS: dict[type, Callable[[Any], Any]] = {}
# For types that change what NumPy's functions do to them, as pandas' do: what makes such a call.
TAKEOVERS: dict[tuple[type, ...], Callable[[Any, Any, dict[str, Any]], Any]] = {}
# What calls a "function" or a "ufunc" on subclasses of ndarray that do not take it over.
FOR_SUBCLASSES: dict[str, Callable[..., Any]] = {}
# For a package that is slow to import: the module of overloads to load once the user has.
DEFERRED: dict[str, str] = {}
# How to run a Python function with its calls rewritten. `rewriting` sets it.
RECORD_THROUGH: list[Callable[[Any], Any]] = []
# The files of NumPy whose functions first look for an attribute of their argument.
_DELEGATING = ("fromnumeric.py", "_type_check_impl.py")
# These hand their arguments to ufuncs unconverted, whereas their overloads convert them.
_KEEP_DUCKS = ("clip", "isclose", "allclose", "ediff1d", "lambertw", "zeta", "ivp", "kvp")


def overload(
    *targets: Callable[..., Any], on_constants: bool = False
) -> Callable[[Function], Function]:
    """Run the decorated function in place of each target when an argument is on the tape.

    With `on_constants` it also runs for tracked arrays that are still constant, which a function
    that returns a view of its argument or writes to it needs. A keyword `out` is handled for it.
    """

    def register(function: Function) -> Function:
        for target in targets:
            OVERLOADS[id(target)] = Overload(target, function, on_constants)
        return function

    return register


def replaces(*targets: Callable[..., Any]) -> Callable[[Function], Function]:
    """Run the decorated function in place of each target in rewritten code, on any arguments."""

    def register(function: Function) -> Function:
        for target in targets:
            REPLACEMENTS[id(target)] = Overload(target, function, True)
        return function

    return register


def _named(function: Any, name: str) -> Any:
    """Libraries tell methods apart by their names, as pint does to find a result's unit."""
    if not inspect.isfunction(function) or function.__name__ == name:
        return function
    return copy_of_function(function, name=name)


def method(*names: str) -> Callable[[Function], Function]:
    """Make the decorated function a method of tracked values, under its own name by default."""

    def register(function: Function) -> Function:
        for name in names or (function.__name__,):
            setattr(Tracked, name, _named(function, name))
        return function

    return register


def adapter(*kinds: type) -> Callable[[Function], Function]:
    """Register what stands in for an object of a foreign type when it meets a tracked value."""

    def register(function: Function) -> Function:
        ADAPTERS.update(dict.fromkeys(kinds, function))
        return function

    return register


def adapted(x: object) -> Any:
    load_deferred()
    return next((ADAPTERS[kind](x) for kind in type(x).__mro__ if kind in ADAPTERS), x)


def load_deferred() -> None:
    for package in filter(sys.modules.__contains__, list(DEFERRED)):
        # Dropped only after the import, so that another thread waits for it too.
        if (module := DEFERRED.get(package)) is not None:
            import_whole(module)
            DEFERRED.pop(package, None)


def name_of(function: object) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    module = getattr(function, "__module__", None)
    return f"{module}.{name}" if module else str(name)


def call_on_plain(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call code that cannot follow derivatives. What it makes afresh can take tracked stores."""
    use = f"passing it to {name_of(function)}"
    given = (*args, *kwargs.values())
    given += kwargs["out"] if isinstance(kwargs.get("out"), tuple) else ()
    box = [function(*plain(tuple(args), use), **plain(kwargs, use))]
    if type(box[0]) is not np.ndarray:
        return box[0]
    for x in given:
        if type(x) is TrackedArray and _is_same_view(x.peek(), box[0]):
            return x
    return constant(box.pop()) if is_unshared(box) else box[0]


def _is_same_view(a: Array, b: Array) -> bool:
    return a is b or bool(b.base is not None and a.__array_interface__ == b.__array_interface__)


def deliver(result: Any, out: Any, casting: Any = "same_kind") -> Any:
    """Store `result` as the keyword `out` asks, and return what the call should."""
    out = out[0] if isinstance(out, tuple) else out
    if out is None or out is ...:
        return result
    if holder := holder_of_tracked(result):
        result = holder.numbers(result)
    shape, dtype = shape_like(result), np.result_type(getattr(result, "dtype", result))
    if not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast output from {dtype!r} to {out.dtype!r} with casting rule {casting!r}"
        )
    if np.broadcast_shapes(shape, out.shape) != out.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {out.shape} doesn't match the "
            f"broadcast shape {shape}"
        )
    target = resolved(out)
    if type(stripped(target)) is not TrackedArray and status(result) is ACTIVE:
        target = writable(out)
    if type(stripped(target)) is TrackedArray:
        assign(stripped(target), result)
    else:
        out[...] = plain(result)
    return out


def _run_overload(entry: Overload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if "out" in kwargs and "out" not in inspect.signature(entry.function).parameters:
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
        return deliver(_run_overload(entry, args, kwargs), out)
    try:
        return entry.function(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        # The overload never started, so it is its signature that does not fit.
        if status((args, kwargs)) is ACTIVE:
            raise no_rule(f"{name_of(entry.target)} with these arguments ({error})") from None
    return call_on_plain(entry.target, args, kwargs)


def _takeover(args: Sequence[object]) -> Callable[[Any, Any, dict[str, Any]], Any] | None:
    for kinds, call in TAKEOVERS.items():
        for x in args:
            if issubclass(type(x), kinds):
                return call
    return None


def _offer(takers: list[Any], protocol: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Offer a call to each duck in turn, as NumPy does, but with the duck's code rewritten."""
    takes = [getattr(x.__class__, protocol) for x in takers]
    for x, take in zip(takers, takes, strict=True) if None not in takes else ():
        seen = RECORD_THROUGH[0](take) if inspect.isfunction(take) else take
        if (result := seen(x, *args, **kwargs)) is not NotImplemented:
            return result
    kinds = ", ".join(x.__class__.__name__ for x in takers)
    raise TypeError(f"{name} is not implemented by the {protocol} of {kinds}")


def _would_strip(name: str, duck: object) -> Exception:
    return no_rule(f"{name} of a {type(duck).__name__}, whose class NumPy would keep,")


def _is_followed(ducks: list[Any], given: object) -> bool:
    """Whether a call with these ducks among its arguments, `given`, has anything to record."""
    return bool(ducks) and (status(given) > CONSTANT or reaches_active(ducks))


def _with_ducks_converted(function: object, ducks: list[Any], given: Any) -> Any:
    """As the library would convert them, but with their own code rewritten."""
    name = "__float__" if package_of(function) == "math" else "__array__"

    def converted(x: Any) -> Any:
        method = getattr(type(x), name, None) if any(x is one for one in ducks) else None
        return (
            RECORD_THROUGH[0](method)(x) if inspect.isfunction(method) and reaches_active(x) else x
        )

    return trees.mapped(converted, given, trees.items, depth=3)


def _may_ask(implementation: Any, ducks: list[Any]) -> bool:
    """Whether one of NumPy's functions may call a duck's own methods, and not just convert it."""
    if not inspect.isfunction(implementation):
        return False
    has_protocols = any(overriding(ducks, name) for name in ("__array_ufunc__", "__array_wrap__"))
    return has_protocols or implementation.__code__.co_filename.endswith(_DELEGATING)


def _is_nested(x: Any) -> bool:
    """Whether it is an array of objects that are not just numbers."""
    is_boxed = type(x) is np.ndarray and x.dtype.kind == "O"
    return is_boxed and any(
        isinstance(one, np.ndarray | list | tuple) and np.ndim(one) for one in x.flat
    )


def call_function(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a library's function on arguments that may be tracked."""
    if WORKSPACES:
        args, kwargs = all_resolved((args, kwargs))
    implementation = python_implementation(function)
    ducks = ducks_in((*args, *kwargs.values()), nested=implementation is not None)
    if _is_followed(ducks, (args, kwargs)):
        if implementation and (takers := overriding(ducks, "__array_function__")):
            kinds = tuple(x.__class__ for x in takers)
            return _offer(
                takers, "__array_function__", name_of(function), function, kinds, args, kwargs
            )
        if any(map(is_subclassed, ducks)):
            return FOR_SUBCLASSES["function"](function, args, kwargs)
        level = status((args, kwargs))
        if level is PLAIN and _may_ask(implementation, ducks):
            return RECORD_THROUGH[0](implementation)(*args, **kwargs)
        takers = overriding(ducks, "__array_ufunc__")
        if takers and getattr(function, "__name__", None) in _KEEP_DUCKS:
            if level is not ACTIVE:
                return call_on_plain(function, args, kwargs)
            raise _would_strip(name_of(function), takers[0])
        args, kwargs = _with_ducks_converted(function, ducks, (args, kwargs))
    return call_overload(function, args, kwargs)


def call_overload(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """As `call_function`, but like a method of an ndarray it asks no argument to take over."""
    if WORKSPACES:
        args, kwargs = all_resolved((args, kwargs))
    if id(function) in ON_UNSIZED and (found := ON_UNSIZED[id(function)](args, kwargs)):
        return found[0]
    level = status((args, kwargs) if kwargs else args)
    if level is PLAIN:
        return function(*args, **kwargs)
    if any(map(_is_nested, args)) and not any(isinstance(x, Tracked) for x in args):
        return function(*args, **kwargs)  # NumPy only moves the objects, or calls their operators
    if TAKEOVERS and level > CONSTANT and (call := _takeover(args)):
        return call(function, args, kwargs)
    entry = OVERLOADS.get(id(function))
    if entry is not None and (level > CONSTANT or entry.on_constants):
        return _run_overload(entry, args, kwargs)
    if level is not ACTIVE:
        return call_on_plain(function, args, kwargs)
    implementation = python_implementation(function)
    if not inspect.isfunction(implementation):
        raise no_rule(name_of(function))
    return RECORD_THROUGH[0](implementation)(*args, **kwargs)


def _ufunc_function(ufunc: np.ufunc) -> Callable[..., Any] | None:
    if id(ufunc) in OVERLOADS:
        return OVERLOADS[id(ufunc)].function
    primitive = on_operands(ufunc)
    return None if primitive is None else functools.partial(apply, primitive)


def call_ufunc(ufunc: np.ufunc, how: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a ufunc, or its method `how`, on arguments of which some are tracked."""
    if WORKSPACES:
        inputs, kwargs = all_resolved((inputs, kwargs))
    ducks = ducks_in((*inputs, *kwargs.get("out", ()), kwargs.get("where")) if kwargs else inputs)
    if _is_followed(ducks, (inputs, kwargs)):
        if takers := overriding(ducks, "__array_ufunc__"):
            return _offer(takers, "__array_ufunc__", name_of(ufunc), ufunc, how, *inputs, **kwargs)
        if any(map(is_subclassed, ducks)):
            return FOR_SUBCLASSES["ufunc"](ufunc, how, inputs, kwargs)
        if takers := overriding(ducks, "__array_wrap__"):
            raise _would_strip(name_of(ufunc), takers[0])
        inputs = _with_ducks_converted(ufunc, ducks, inputs)
    level = status((inputs, kwargs) if kwargs else inputs)
    if TAKEOVERS and level > CONSTANT and (call := _takeover(inputs)):
        return call(ufunc if how == "__call__" else getattr(ufunc, how), inputs, kwargs)
    function = _ufunc_function(ufunc)
    if function is None and DEFERRED:
        load_deferred()
        function = _ufunc_function(ufunc)
    if level <= CONSTANT or (function is None and level is not ACTIVE):
        return call_on_plain(getattr(ufunc, how), inputs, kwargs)
    if function is None or (how != "__call__" and how not in UFUNC_METHODS):
        raise no_rule(f"the ufunc {ufunc.__name__}" + ("" if how == "__call__" else f".{how}"))
    if how != "__call__":
        entry = Overload(getattr(ufunc, how), UFUNC_METHODS[how], False)
        return _run_overload(entry, (ufunc, *inputs), kwargs)
    return _with_keywords(ufunc, function, inputs, **kwargs) if kwargs else function(*inputs)


def _with_keywords(
    ufunc: np.ufunc,
    function: Callable[..., Any],
    inputs: tuple[Any, ...],
    /,
    out: Any = None,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **rest: Any,
) -> Any:
    mask = rest.pop("where", True)
    if rest and ufunc.signature is None:
        raise no_rule(f"the ufunc {ufunc.__name__} with the keyword {next(iter(rest))}")
    if dtype is not None and np.dtype(dtype).kind != "b":
        inputs = tuple(wrap(cast(strong_operand(x), np.dtype(dtype))) for x in inputs)
    if mask is True:
        results = function(*inputs, **rest)
    else:
        with np.errstate(all="ignore"):  # NumPy would skip the masked elements
            results = function(*inputs, **rest)
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    delivered = [
        deliver(_masked(result, target, mask), target, casting)
        for result, target in zip(results if ufunc.nout > 1 else [results], outs, strict=True)
    ]
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


def _masked(result: object, out: object, mask: object) -> Any:
    if mask is True:
        return result
    new = strong_operand(result)
    old = new.dtype.type(0) if out is None else operand(out)
    return wrap(where(cast(strong_operand(mask), BOOL), new, old))
