"""The decorators and wrappers that users apply to their functions."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from dispatchad.errors import InputError
from dispatchad.ir import Value, current_recording
from dispatchad.ir.nesting import suspended
from dispatchad.primitives import arithmetic
from dispatchad.rewriting.callables import forget_stand_in
from dispatchad.rules.calls import RoutineCall
from dispatchad.rules.differences import DifferencedCall
from dispatchad.rules.ruled import RuledCall
from dispatchad.rules.state import read_before_routine, read_rules
from dispatchad.rules.stopping import with_leaves_stopped
from dispatchad.rules.table import PULLBACK, PUSHFORWARD, Rules
from dispatchad.tracking import overload, plain, replaces
from dispatchad.tracking.calls import name_of
from dispatchad.trees import attributes
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.uses import consumed

# The rules of compiled routines, by id. A marked Python function carries its own.
_COMPILED: dict[int, Rules] = {}


def _call_plainly(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = plain((args, kwargs))
    with suspended():
        return function(*args, **kwargs)


def _by_position(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if kwargs:
        with contextlib.suppress(ValueError):  # a compiled routine may have no signature
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            return bound.args, {name: bound.kwargs[name] for name in bound.kwargs if name in kwargs}
    return args, kwargs


@reads_exactly
def _call_with_rules(rules: Rules, /, *args: Any, **kwargs: Any) -> Any:
    function, is_initialiser = rules.function, getattr(rules.function, "__name__", "") == "__init__"
    if current_recording() is not None:
        args, kwargs = _by_position(function, args, kwargs)
        call = RuledCall(
            rules, args[is_initialiser:], kwargs, type(args[0]) if is_initialiser else None
        )
        if call.is_on_tape:
            call.refuse_active_keywords(kwargs)
            read_before_routine(function, (args, kwargs))
            value = call.record_value()
            read_rules(rules, (args, kwargs))
            for name, one in attributes(value).items() if is_initialiser else ():
                object.__setattr__(args[0], name, one)
            return None if is_initialiser else value
    value = _call_plainly(*consumed((function, args, kwargs)))
    return None if is_initialiser else value[0] if rules.residuals else value


@reads_exactly
def primitive(function: Any = None, *, residuals: bool = False) -> Any:
    """Mark a function, method, initialiser or property getter as differentiated by its rules.

    With `residuals` it returns `(y, saved)`. Its callers see `y`, and its rules get the pair.
    """
    if function is None:
        return functools.partial(primitive, residuals=residuals)
    if isinstance(function, property):
        return function.getter(primitive(function.fget, residuals=residuals))
    if isinstance(function, staticmethod | classmethod):
        return type(function)(primitive(function.__func__, residuals=residuals))
    if not callable(function) or isinstance(function, type):
        raise InputError("ad.primitive marks a function. For a class, mark its __init__")
    rules = Rules(function, residuals)

    @functools.wraps(function)
    @reads_exactly
    def marked(*args: Any, **kwargs: Any) -> Any:
        return _call_with_rules(rules, *args, **kwargs)

    vars(marked)["_dispatchad_rules"] = (marked, rules)  # `wraps` would copy it to a decorator
    return marked


def _rules_of(g: Any) -> Rules:
    g = g.fget if isinstance(g, property) else g.__init__ if isinstance(g, type) else g  # type: ignore[misc]
    g = getattr(g, "__func__", g)
    marked, rules = getattr(g, "_dispatchad_rules", (None, None))
    if marked is g and g is not None:
        assert isinstance(rules, Rules)
        return rules
    if not callable(g):
        raise InputError(f"a rule needs the function that it is for, not {g!r}")
    if (
        isinstance(g, functools.partial)
        or inspect.isfunction(g)
        or inspect.isfunction(type(g).__call__)
    ):
        raise InputError(
            f"{name_of(g)} is not marked, so some calls could go past its rule. Decorate it with "
            "@ad.primitive where it is defined, or call it through ad.primitive(...)"
        )
    if id(g) not in _COMPILED:
        _COMPILED[id(g)] = Rules(g)
        overload(g)(replaces(g)(functools.partial(_call_with_rules, _COMPILED[id(g)])))
        forget_stand_in(g)
    return _COMPILED[id(g)]


def _registering(kind: str, g: Any) -> Callable[[Any], Any]:
    rules = _rules_of(g)

    def register(rule: Any) -> Any:
        rules.add(kind, rule)
        return rule

    return register


def pullback_of(g: Any) -> Callable[[Any], Any]:
    """Decorates `rule(dy, y, *args)`, which returns a cotangent, or None, for each argument.

    `g` is a compiled routine, a ufunc, or a function marked with `primitive`. `y` is its result and
    `dy` the cotangent of that. Rules dispatch on the annotations of `args`.
    """
    return _registering(PULLBACK, g)


def pushforward_of(g: Any) -> Callable[[Any], Any]:
    """Decorates `rule(dargs, y, *args)`, which returns the tangent of `y`.

    `dargs` holds a tangent for each argument. `g` and the dispatch are as in `pullback_of`.
    """
    return _registering(PUSHFORWARD, g)


class _SkippedCall(RoutineCall):
    is_pure = False  # it may draw random numbers, or read a file

    def likeness(self) -> Hashable:
        return self  # the derivative of a loop may run the loop again

    def push(self, tangent: Value, y: Value, vector: Value, *others: Value) -> Value:
        raise AssertionError("its arguments carry no derivative")


class _Wrapped:
    """A function that is called in another way while recording. It pickles if the function does."""

    wrapped_parts = ("_function",)

    def __init__(self, function: Callable[..., Any], is_differenced: bool) -> None:
        if not callable(function):
            raise InputError(f"expected a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._is_differenced = function, is_differenced

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @reads_exactly
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        recording = current_recording()
        if recording is None:
            return _call_plainly(self._function, args, kwargs)
        read_before_routine(self._function, (args, kwargs))
        if self._is_differenced:
            call: RoutineCall = DifferencedCall(self._function, args, kwargs)
        else:
            call = _SkippedCall(self._function, *with_leaves_stopped((args, kwargs)))
        # With nothing tracked to tie it to the tape, it hangs on an input, so that replays run it.
        anchor = (
            [] if call.is_on_tape else [arithmetic.stop_gradient(x) for x in recording.inputs[:1]]
        )
        values = call.record(anchor)
        return call.result.value(values)


@reads_exactly
def skip(g: Callable[..., Any]) -> Callable[..., Any]:
    """`g`, run on plain values at each call and each replay, with no derivative through it."""
    return _Wrapped(g, is_differenced=False)


@reads_exactly
def finite_difference(g: Callable[..., Any]) -> Callable[..., Any]:
    """`g` as a black box that is differentiated numerically. All around it stays exact."""
    return _Wrapped(g, is_differenced=True)
