"""Builtins and `operator` functions that reach an object's type, attributes or special methods."""

import functools
import operator
from typing import Any

import numpy as np

from dispatchad.cpython import calling_frame
from dispatchad.rewriting import see
from dispatchad.rewriting.hooks import (
    attribute,
    has_python_method,
    item,
    special_method,
    update,
)
from dispatchad.rewriting.printing import before_evaluating
from dispatchad.rewriting.source import HOOKS, rewritten_expression
from dispatchad.rewriting.stores import set_attribute, store_item
from dispatchad.rewriting.syntax import OPERATORS
from dispatchad.tracking import Tracked, TrackedNumber, replaces
from dispatchad.tracking.assumptions import SameFloatTypes, assume


@replaces(type)
def type_(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Tracked):
        return args[0].__class__
    return type(*args, **kwargs)


@replaces(getattr)
def getattr_(x: Any, name: str, /, *default: Any) -> Any:
    try:
        return attribute(x, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@replaces(hasattr)
def hasattr_(x: Any, name: str, /) -> bool:
    if isinstance(x, Tracked):
        if type(x) is TrackedNumber and hasattr(np.float64, name) and not hasattr(float, name):
            assume(SameFloatTypes)
        return hasattr(x.outline(), name)  # code that tells scalars from arrays asks for `__len__`
    missing = object()
    return getattr_(x, name, missing) is not missing


@replaces(len)
def len_(x: Any, /) -> int:
    if has_python_method(x, "__len__"):
        return operator.index(special_method(x, "__len__")())
    return len(x)


@replaces(iter)
def iter_(x: Any, /, *sentinel: Any) -> Any:
    if sentinel:
        return iter(see(x), *sentinel)
    return special_method(x, "__iter__")() if has_python_method(x, "__iter__") else iter(x)


@replaces(next)
def next_(iterator: Any, /, *default: Any) -> Any:
    if not has_python_method(iterator, "__next__"):
        return next(iterator, *default)
    try:
        return special_method(iterator, "__next__")()
    except StopIteration:
        if not default:
            raise
        return default[0]


@replaces(eval)
def eval_(source: Any, /, globals: Any = None, locals: Any = None) -> Any:
    if globals is None:
        caller = calling_frame()
        globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
    if type(source) is str:
        before_evaluating(source)
        source = rewritten_expression(source)
    return eval(source, globals, locals)


replaces(setattr)(set_attribute)
replaces(operator.getitem)(item)
replaces(operator.setitem)(store_item)
replaces(operator.call)(lambda function, /, *args, **kwargs: see(function)(*args, **kwargs))
for _name in OPERATORS.values():
    replaces(getattr(operator, f"__{_name}__"))(getattr(HOOKS, _name))
    if hasattr(operator, f"__i{_name}__"):
        replaces(getattr(operator, f"__i{_name}__"))(functools.partial(update, _name))


def _dotted(x: Any, path: str) -> Any:
    return functools.reduce(attribute, path.split("."), x)


@replaces(operator.attrgetter)
def attrgetter(first: str, /, *more: str) -> Any:
    return lambda x: tuple(_dotted(x, p) for p in (first, *more)) if more else _dotted(x, first)


@replaces(operator.methodcaller)
def methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lambda x: see(attribute(x, name))(*args, **kwargs)
