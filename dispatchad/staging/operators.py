"""Operators and comparisons in staged code."""

import functools
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dispatchad.rewriting import machine_integers, operators, statements
from dispatchad.rewriting.hooks import NUMERIC, has_python_method, special_method
from dispatchad.rewriting.source import HOOKS
from dispatchad.staging import numbers
from dispatchad.staging.access import DICTS, check_key
from dispatchad.staging.attempt import current_attempt, holder_of
from dispatchad.staging.branches import Flag, chosen, flag_of
from dispatchad.staging.cases import by_case, is_computed, key_among
from dispatchad.staging.choices import Choice, is_symbol, refuse
from dispatchad.staging.failures import UnsettledError, UnstagedError
from dispatchad.staging.purity import check_argument
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber
from dispatchad.tracking.exits import PLAIN, status
from dispatchad.tracking.protocols import MIRRORED
from dispatchad.watching.attributes import class_attribute
from dispatchad.watching.uses import consumed

_LONGEST_RANGE = 1 << 16  # that is searched as a table


def _check(name: str, *operands: Any) -> None:
    """Compiled code may get only what it can use without running the user's."""
    if name == "mod" and type(operands[0]) is str and status(operands) is not PLAIN:
        raise UnstagedError("it makes text from a tracked value")
    is_joining = name in ("add", "mul") and all(type(x) in (list, tuple, int) for x in operands)
    for x, method in zip(operands, (name, MIRRORED.get(name, f"r{name}")), strict=False):
        if type(x) in NUMERIC or has_python_method(x, f"__{method}__"):
            continue
        if name in ("eq", "ne") and class_attribute(type(x), "__eq__") is vars(object)["__eq__"]:
            _check_identity(x)
        elif not is_joining or id(x) in current_attempt().buffers:
            check_argument(x)


def apply(name: str, *operands: Any) -> Any:
    """A unary or binary operator, or a comparison, by the name of its hook."""
    if Choice in map(type, operands):
        return by_case(functools.partial(apply, name), *operands)
    if not any(has_python_method(x, f"__{name}__") for x in operands[:1]):
        _check(name, *operands)
    with numbers.used_alike(operands):
        result = current_attempt().adopted([getattr(HOOKS, name)(*operands)])
    return numbers.ranked(result, *operands, divides=name == "truediv")


def update(name: str, a: Any, b: Any) -> Any:
    """`a op= b`, for any `a` but a list."""
    if Choice in (type(a), type(b)):
        refuse()
    if type(a) is TrackedArray:
        _check(name, a, b)
    elif not has_python_method(a, f"__i{name}__"):
        if hasattr(type(a), f"__i{name}__"):
            raise UnsettledError(f"it updates a plain {type(a).__name__} in place")
        return apply(name, a, b)
    with numbers.used_alike([b]):
        return operators.update(name, a, b)


def as_in(code: types.CodeType, operate: Callable[..., Any], name: str, a: Any, b: Any) -> Any:
    """`apply` or `update`, with the integers that this code has."""
    if not machine_integers.has_machine_integers(code):
        return operate(name, a, b)
    return machine_integers.applied(name, functools.partial(operate, name), a, b)


def _check_identity(x: object) -> None:
    key = id(holder_of(x))
    if any(key in scope.may_be or key in scope.stand_ins for scope in current_attempt().scopes):
        _refuse_identity()


def is_(a: Any, b: Any) -> Any:
    if Choice in (type(a), type(b)):
        return by_case(is_, a, b)
    if a is None or b is None:
        return a is b
    flag, other = (a, b) if isinstance(a, Tracked) else (b, a)
    if type(flag) is TrackedNumber and isinstance(flag, bool) and type(other) is bool:
        return apply("eq", flag, other) if numbers.mixed(flag) is None else _refuse_identity()
    if any(isinstance(x, Tracked | np.ndarray | list | dict | tuple) for x in (a, b)):
        _refuse_identity()
    _check_identity(a)
    _check_identity(b)
    return statements.is_(a, b)


def _refuse_identity() -> NoReturn:
    raise UnstagedError("it asks which object a value is")


def in_(x: Any, container: Any) -> Any:
    if Choice in (type(x), type(container)):
        return by_case(in_, x, container)
    is_table = type(container) in (*DICTS, set, frozenset) or (
        type(container) is range and not container[_LONGEST_RANGE:]
    )
    if is_computed(x) and is_table:
        return as_bool(key_among(x, consumed(container))[0]) if container else False
    if has_python_method(container, "__contains__"):
        return as_bool(flag_of(special_method(container, "__contains__")(x)))
    check_key(x)
    if type(container) in (*DICTS, set, frozenset):
        return statements.in_(x, container)
    is_sequence = (
        type(container) in (list, tuple) and id(container) not in current_attempt().buffers
    )
    if is_sequence and all(map(is_symbol, [x, *container])) and type(x) is not str:
        return _is_among(x, list(statements.delegate(container)))
    check_argument(container)
    if type(container) not in (list, tuple) or status((x, container)) is PLAIN:
        return statements.in_(x, container)
    return _is_among(x, list(statements.delegate(container)))


def _is_among(x: Any, members: list[Any]) -> Any:
    if not members or x is members[0]:
        return bool(members)
    return chosen(
        flag_of(apply("eq", x, members[0])), lambda: True, lambda: _is_among(x, members[1:])
    )


def as_bool(flag: Flag) -> Any:
    """Python's bool, as `not` and `bool` give it."""
    return flag if isinstance(flag, bool) else TrackedNumber(flag)
