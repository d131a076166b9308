"""Calls in staged code. The user's functions are interpreted, and all else must be known."""

import abc
import ast
import bisect
import dataclasses
import functools
import inspect
import logging
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.cpython import copy_of_function
from dispatchad.ir import INDEX, Instruction, current_recording
from dispatchad.overloads.numpy.vectorize import call_vectorized
from dispatchad.packages import is_installed, is_users, package_of
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast
from dispatchad.rewriting import see
from dispatchad.rewriting.callables import seen_in
from dispatchad.rewriting.construction import initialise_dataclass, is_dataclass_initialiser
from dispatchad.rewriting.hooks import has_python_method, special_method
from dispatchad.rewriting.machine_integers import with_machine_integers
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.solvers.calling import is_glue, is_solver
from dispatchad.staging import access, containers, numbers, sequences
from dispatchad.staging.attempt import current_attempt
from dispatchad.staging.branches import flag_of, note_choice, read
from dispatchad.staging.cases import by_case, in_arms
from dispatchad.staging.choices import Choice, refuse
from dispatchad.staging.comprehensions import COLLECTING, FOLDING, generator_for, over_numbers
from dispatchad.staging.deferral import ARRANGERS
from dispatchad.staging.expressions import evaluate_all, spread
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.forms import is_plain_instance
from dispatchad.staging.frames import Frame, evaluate, own_names, private_names
from dispatchad.staging.generators import stream_of
from dispatchad.staging.loops import HEAVY
from dispatchad.staging.operators import as_bool
from dispatchad.staging.purity import (
    call_library,
    check_argument,
    has_own_rule,
    in_library,
    is_pure,
    whole_list,
)
from dispatchad.staging.statements import run
from dispatchad.staging.tables import Indexer, gives_rows
from dispatchad.tracking import TrackedNumber, TrackedReal
from dispatchad.tracking.conditions import insist
from dispatchad.watching import current_watcher
from dispatchad.watching.attributes import read_class_attribute
from dispatchad.watching.reads import ABSENT
from dispatchad.watching.uses import consumed

_DEEPEST_CALL, _DEEPEST_RECURSION = 40, 12
_SUSPENDING = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_OPERATORS = frozenset(
    {"derivative", "gradient", "value_and_gradient", "jacobian", "hessian", "jvp", "vjp", "hvp"}
    | {"vmap"}
)
_LOG_LEVELS = {logging.Logger.debug: logging.DEBUG, logging.Logger.info: logging.INFO}
_RETURN = ast.Return(None, lineno=0)


@evaluate.register
def _(node: ast.Call, frame: Frame) -> Any:
    return call(node, frame)


def call(node: ast.Call, frame: Frame, first: Any = ABSENT) -> Any:
    """`first` stands for the first argument, if that has been evaluated."""
    attempt, function = current_attempt(), evaluate(node.func, frame)
    if first is ABSENT and node.args and isinstance(node.args[0], ast.GeneratorExp):
        if not is_among(function, FOLDING | COLLECTING):
            raise UnstagedError("it keeps a generator, or hands one to a function")
        first = generator_for(node.args[0], frame)
    args = (
        evaluate_all(node.args, frame)
        if first is ABSENT
        else [first, *evaluate_all(node.args[1:], frame)]
    )
    if function is super and not args:
        args = [frame.load("__class__"), frame.load(frame.code.co_varnames[0])]
    line = attempt.line
    result = see(function)(*args, **keywords_of(node, frame))
    attempt.line = line
    return result


def keywords_of(node: ast.Call, frame: Frame) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for keyword in node.keywords:
        value = evaluate(keyword.value, frame)
        found = dict(**found, **(spread(value) if keyword.arg is None else {keyword.arg: value}))
    return found


def is_among(function: object, table: dict[Any, Any]) -> bool:
    """By identity, as hashing a callable could run the user's code."""
    return any(function is known for known in table)


def stand_in(function: Any) -> Any:
    """What `see` gives during an attempt."""
    recording = current_recording()
    assert recording is not None
    if current_attempt().is_in_library:
        if _is_interpreted(function) and not is_installed(package_of(function)):
            raise UnstagedError(f"a library calls {function.__name__}")
        return seen_in(recording, function)
    if type(function) is Choice:
        return functools.partial(_call_chosen, function)
    if id(function) in _OWN:
        return _OWN[id(function)]
    found = None if has_own_rule(function) else _for_python(function) or _for_compiled(function)
    if found is None:
        name = getattr(function, "__qualname__", type(function).__name__)
        raise UnstagedError(f"it calls {name}, which may have an effect")
    return found


def _call_chosen(choice: Choice, /, *args: Any, **kwargs: Any) -> Any:
    if any(type(getattr(one, "__self__", None)) in containers.KINDS for one in choice.options):
        refuse()
    return in_arms(choice, lambda function: see(function)(*args, **kwargs))


def _for_python(function: Any) -> Callable[..., Any] | None:
    kind = type(function)
    if kind is types.MethodType and (own := _for_method(function)) is not None:
        return own
    if kind is types.MethodType and _is_interpreted(function.__func__):
        return functools.partial(stand_in(function.__func__), function.__self__)
    if _is_interpreted(function):
        is_generated = is_dataclass_initialiser(function)
        return functools.partial(_initialise if is_generated else interpret, function)
    if kind is functools.partial:
        keywords = spread(function.keywords)
        return functools.partial(stand_in(function.func), *function.args, **keywords)
    if kind is np.vectorize:
        return functools.partial(call_vectorized, function)
    if isinstance(function, type) and is_users(function):
        return functools.partial(_construct, function)
    if is_glue(function):
        return functools.partial(function)
    if is_solver(function):
        return functools.partial(_call_solver, function)
    if _is_ours(function):
        return functools.partial(_call_ours, function)
    if package_of(function) == "numba" and hasattr(function, "py_func"):
        return functools.partial(interpret, with_machine_integers(function.py_func))
    is_instance = is_users(function) and has_python_method(function, "__call__")
    return special_method(function, "__call__") if is_instance else None


def _for_method(method: types.MethodType) -> Callable[..., Any] | None:
    """What stands for one of a few methods of the standard library and of pandas."""
    owner, function = method.__self__, method.__func__
    if isinstance(owner, tuple) and function.__module__ == "collections":
        return functools.partial(_replace_fields, owner) if method.__name__ == "_replace" else None
    if type(owner) in (logging.Logger, logging.RootLogger) and function in _LOG_LEVELS:
        return None if owner.isEnabledFor(_LOG_LEVELS[function]) else lambda *_, **__: None  # type: ignore[attr-defined]
    return functools.partial(sequences.arranged, method) if gives_rows(method) else None


def _replace_fields(record: Any, /, **changes: Any) -> Any:
    if not changes.keys() <= set(record._fields):
        raise TypeError
    return tuple.__new__(type(record), map(changes.get, record._fields, record))


def _is_interpreted(function: object) -> bool:
    return type(function) is types.FunctionType and is_users(function)


def _is_ours(function: Any) -> bool:
    """Whether it is an operator, or wraps a function. Either has that function seen."""
    if hasattr(type(getattr(function, "__self__", function)), "wrapped_parts"):
        return getattr(function, "__name__", "") != "reset"
    module = getattr(function, "__globals__", {}).get("__name__")
    return str(module).startswith("dispatchad.api.") and function.__name__ in _OPERATORS


def _call_ours(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    consumed([x for x in args if isinstance(x, np.ndarray | list | tuple | dict)])
    return function(*args, **kwargs)


def _call_solver(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It has its own functions staged, and calls them in no other way."""
    attempt, recording = current_attempt(), current_recording()
    assert recording is not None
    args, kwargs = tuple(map(whole_list, args)), {k: whole_list(x) for k, x in kwargs.items()}
    for x in (*args, *kwargs.values()):
        if type(x) is Choice or id(x) in attempt.buffers:
            check_argument(x)
    with in_library():
        found = seen_in(recording, solver)(*args, **kwargs)
    attempt.has_choice, attempt.steps = True, attempt.steps + HEAVY + 1
    return found


def _for_compiled(function: Any) -> Callable[..., Any] | None:
    owner = getattr(function, "__self__", None)
    if type(owner) in containers.KINDS and type(function) is types.BuiltinMethodType:
        return containers.method_of(function)
    if type(function) is types.MethodWrapperType and function.__objclass__ is object:
        unbound = _OWN.get(id(vars(object)[function.__name__]))  # as in `super().__init__()`
        return unbound and functools.partial(unbound, owner)
    return functools.partial(call_library, function) if is_pure(function) else None


def interpret(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    code = rewritten(function).__code__
    if code.co_flags & _SUSPENDING:
        raise UnstagedError(f"it calls the coroutine {function.__name__}")
    frame = _frame_for(function, code, args, kwargs)
    if code.co_flags & inspect.CO_GENERATOR:
        return sequences.Arranged(stream_of(frame, _run_function))
    return _run_function(frame)


def _run_function(frame: Frame) -> Any:
    attempt, code = current_attempt(), frame.code
    if len(attempt.calls) > _DEEPEST_CALL or attempt.calls.count(id(code)) > _DEEPEST_RECURSION:
        raise UnstagedError(f"{code.co_name} recurses too deeply")
    body = frame.definition.body
    block = (
        [*body, _RETURN] if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
    )
    attempt.calls.append(id(code))
    try:
        run(block, frame)
    finally:
        attempt.calls.pop()
    result = read(frame.result)
    for place in (*frame.dead, frame.result):  # what they held may now have no other name
        attempt.store(place, ABSENT)
    return result


def _frame_for(function: types.FunctionType, code: types.CodeType, args: Any, kwargs: Any) -> Frame:
    bare = copy_of_function(function, code=code)
    bound = inspect.signature(bare).bind(*args, **kwargs)
    bound.apply_defaults()
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    frame = Frame(code, function.__globals__, cells)
    for name in own_names(frame.definition):
        frame.variables[name] = current_attempt().variable(bound.arguments.get(name, ABSENT), name)
    frame.dead = frame.places(private_names(frame.definition))
    return frame


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if issubclass(cls, tuple) and cls.__new__.__module__.startswith("namedtuple_"):
        return cls.__new__(cls, *args, **kwargs)
    is_simple = type(cls) in (type, abc.ABCMeta) and not hasattr(cls, "__del__")
    if not (is_simple and cls.__new__ is object.__new__):
        raise UnstagedError(f"it makes a {cls.__name__}")
    if (watcher := current_watcher()) is not None:
        for name in ("__new__", "__init__"):
            read_class_attribute(watcher, cls, name)
    instance = current_attempt().made(object.__new__(cls))
    if not is_plain_instance(instance) or see(cls.__init__)(instance, *args, **kwargs) is not None:
        raise UnstagedError(f"it makes a {cls.__name__}")
    return instance


def _initialise(initialiser: Any, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    factories = [field.default_factory for field in dataclasses.fields(instance)]
    is_harmless = all(one in (dataclasses.MISSING, list, dict) for one in factories)
    if not (is_harmless and current_attempt().scope.owns(instance)):
        raise UnstagedError(f"it makes a {type(instance).__name__} with a default factory")
    initialise_dataclass(initialiser, instance, *args, **kwargs)


def _int(x: Any = 0, /, *more: Any) -> Any:
    node = x.node if isinstance(x, TrackedReal) and x.dtype.kind != "c" and not more else None
    if type(node) is not Instruction:
        return call_library(int, x, *more)
    note_choice(node)
    if node.dtype.kind != "b":
        insist(ufuncs.less(ufuncs.absolute(cast(node, np.dtype(float))), 2.0**62), OverflowError())
    return TrackedNumber(cast(node, INDEX))


def _unchecked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A builtin that runs none of its arguments' code, other than through `see`."""
    recording = current_recording()
    assert recording is not None
    if not {sequences.Arranged, Indexer}.isdisjoint(map(type, args)):
        refuse()
    if function is not functools.partial and Choice in map(type, args):
        return by_case(functools.partial(_unchecked, function), *args)
    return current_attempt().adopted([seen_in(recording, function)(*args, **kwargs)])


def _type_test(function: Any, x: Any, /, *rest: Any) -> Any:
    has_own_check = any(
        type(one) not in (type, abc.ABCMeta, tuple, types.UnionType, str) for one in rest
    )
    rank = numbers.mixed(x)
    is_float = rank and not rank.may_be_int and x.dtype.kind == "f"
    is_sure = not rank or (is_float and function is isinstance and rest[0] is int)
    if not is_sure or has_own_check or (function is type and rest):
        raise UnstagedError("it asks for the type of a number, which depends on a test")
    return _unchecked(function, x, *rest)


def _of_number(function: Any, method: str, x: Any, /, *rest: Any) -> Any:
    if has_python_method(x, method) and is_users(x):
        return special_method(x, method)(*rest)
    result = call_library(function, x, *rest)
    keeps_type = function is abs or bool(rest)
    return numbers.ranked(result, x) if keeps_type else result


def _get_attribute(x: Any, name: Any, /, *default: Any) -> Any:
    if type(name) is Choice:
        return by_case(_get_attribute, x, name, *default)
    return _unchecked(getattr, x, name, *default) if default else access.get_attribute(x, name)


def _dict(*given: Any, **named: Any) -> dict[Any, Any]:
    made: dict[Any, Any] = current_attempt().made({})
    for source in (*given, named):
        pairs = spread(source).items() if isinstance(source, dict) else sequences.items_of(source)
        for key, value in map(sequences.items_of, pairs):
            access.set_item(made, key, value)
    return made


def _replace(instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(instance) if field.init]
    kept = {name: access.get_attribute(instance, name) for name in names if name not in changes}
    return _construct(type(instance), **kept, **changes)


_STAND_INS: dict[Any, Callable[..., Any]] = {
    **FOLDING,
    **COLLECTING,
    **{one: functools.partial(sequences.arranged, one) for one in ARRANGERS},
    **{one: functools.partial(_type_test, one) for one in (isinstance, type, hasattr)},
    **{one: functools.partial(_unchecked, one) for one in (callable, super, functools.partial)},
    **{
        one: functools.partial(_of_number, one, f"__{one.__name__}__")
        for one in (abs, float, round)
    },
    **{one: functools.partial(over_numbers, one) for one in (np.sum, np.mean)},
    bisect.bisect_left: functools.partial(containers.bisect, False),
    bisect.bisect_right: functools.partial(containers.bisect, True),
    len: sequences.length,
    int: _int,
    bool: lambda x=False: as_bool(flag_of(x)),
    dict: _dict,
    getattr: _get_attribute,
    setattr: access.set_attribute,
    object.__setattr__: access.store_attribute,
    object.__init__: object.__init__,
    dataclasses.replace: _replace,
    types.SimpleNamespace: lambda **named: current_attempt().made(types.SimpleNamespace(**named)),
}
_OWN = {id(function): own for function, own in _STAND_INS.items()}
