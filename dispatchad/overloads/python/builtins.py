"""Builtins and `operator` functions that reach an object's type, attributes or special methods."""

import functools
import operator
import types
from typing import Any

import numpy as np

from dispatchad.cpython import calling_frame, locals_of
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import (
    attribute,
    has_python_method,
    item,
    special_method,
)
from dispatchad.rewriting.nodes import OPERATORS
from dispatchad.rewriting.operators import update
from dispatchad.rewriting.printing import before_evaluating
from dispatchad.rewriting.source import HOOKS, rewritten_expression
from dispatchad.rewriting.statements import delegate, in_, is_, note_type_test
from dispatchad.rewriting.stores import set_attribute, store_item
from dispatchad.tracking import Tracked, TrackedNumber, replaces
from dispatchad.tracking.assumptions import SameFloatTypes, assume
from dispatchad.tracking.tracked import TrackedInstance
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.calls import reads_exactly
from dispatchad.watching.identity import identity_of


@replaces(type)
def type_(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1:
        note_type_test(args[0], None)
    if len(args) == 1 and isinstance(args[0], Tracked):
        return args[0].__class__
    return type(*args, **kwargs)


@replaces(isinstance)
def isinstance_(x: object, kinds: Any, /) -> bool:
    note_type_test(x, kinds)
    return isinstance(x, kinds)


@replaces(getattr)
@reads_exactly
def getattr_(x: Any, name: str, /, *default: Any) -> Any:
    try:
        return attribute(x, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@replaces(hasattr)
@reads_exactly
def hasattr_(x: Any, name: str, /) -> bool:
    if isinstance(x, Tracked) and type(x) is not TrackedInstance:
        if type(x) is TrackedNumber and hasattr(np.float64, name) and not hasattr(float, name):
            assume(SameFloatTypes)
        return hasattr(x.outline(), name)  # code that tells scalars from arrays asks for `__len__`
    missing = object()
    return getattr_(x, name, missing) is not missing


@replaces(len)
@reads_exactly
def len_(x: Any, /) -> int:
    watcher = current_watcher()
    if has_python_method(x, "__len__") and not (watcher and uses.is_form_read(watcher, x)):
        return operator.index(special_method(x, "__len__")())
    if watcher is not None:
        uses.read_length(watcher, x)
    return len(x)


@replaces(id)
@reads_exactly
def id_(x: object, /) -> int:
    watcher = current_watcher()
    return id(x) if watcher is None else identity_of(watcher, x)


@replaces(vars)
@reads_exactly
def vars_(*given: Any) -> Any:
    if not given:
        return locals_of(calling_frame())
    namespace = vars(*given)
    return namespace if current_watcher() is None else attribute(*given, "__dict__")


@replaces(globals)
@reads_exactly
def globals_() -> dict[str, Any]:
    namespace = calling_frame().f_globals
    if (watcher := current_watcher()) is not None:
        watcher.reach(namespace, "a global")
    return namespace


@replaces(iter)
@reads_exactly
def iter_(x: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(see(x), *sentinel)
    return (
        special_method(x, "__iter__")() if has_python_method(x, "__iter__") else iter(delegate(x))
    )


@replaces(next)
@reads_exactly
def next_(iterator: Any, /, *default: Any) -> Any:
    if not has_python_method(iterator, "__next__"):
        return next(delegate(iterator), *default)
    try:
        return special_method(iterator, "__next__")()
    except StopIteration:
        if not default:
            raise
        return default[0]


@replaces(eval)
@reads_exactly
def eval_(source: Any, /, globals: Any = None, locals: Any = None) -> Any:
    if globals is None:
        caller = calling_frame()
        globals, locals = caller.f_globals, locals_of(caller) if locals is None else locals
    if type(source) is str:
        before_evaluating(source)
        source = rewritten_expression(uses.consumed(source))
    if (watcher := current_watcher()) is not None and isinstance(source, types.CodeType):
        uses.read_code(watcher, source, globals, locals)
    return eval(source, globals, locals)


@replaces(exec)
@reads_exactly
def exec_(source: Any, /, globals: Any = None, locals: Any = None, **options: Any) -> None:
    if globals is None:
        caller = calling_frame()
        globals, locals = caller.f_globals, locals_of(caller) if locals is None else locals
    if (watcher := current_watcher()) is not None:
        is_text = isinstance(source, str | bytes)
        source = (
            compile(uses.consumed(source), "<string>", "exec", dont_inherit=True)
            if is_text
            else source
        )
        uses.read_code(watcher, source, globals, locals)
    exec(source, globals, locals, **options)


replaces(setattr)(set_attribute)
replaces(operator.getitem)(item)
replaces(operator.setitem)(store_item)
replaces(operator.contains)(reads_exactly(lambda container, x, /: in_(x, container)))
replaces(operator.is_)(is_)
replaces(operator.is_not)(reads_exactly(lambda a, b, /: not is_(a, b)))
replaces(operator.call)(
    reads_exactly(lambda function, /, *args, **kwargs: see(function)(*args, **kwargs))
)
for _name in OPERATORS.values():
    replaces(getattr(operator, f"__{_name}__"))(getattr(HOOKS, _name))
    if hasattr(operator, f"__i{_name}__"):
        replaces(getattr(operator, f"__i{_name}__"))(functools.partial(update, _name))


def _dotted(x: Any, path: str) -> Any:
    return functools.reduce(attribute, path.split("."), x)


@reads_exactly
def _attributes(paths: tuple[str, ...], x: Any) -> Any:
    found = tuple(_dotted(x, path) for path in paths)
    return found if len(found) > 1 else found[0]


@replaces(operator.attrgetter)
def attrgetter(first: str, /, *more: str) -> Any:
    return functools.partial(_attributes, (first, *more))


@replaces(operator.methodcaller)
def methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lambda x: see(attribute(x, name))(*args, **kwargs)
