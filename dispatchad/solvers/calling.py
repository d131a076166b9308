"""A call of one of SciPy's solvers, whose first parameter is the function to solve."""

import collections
import contextlib
import copy
import functools
import inspect
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dispatchad.cpython import Line
from dispatchad.errors import user_line
from dispatchad.ir import Instruction, Value, current_recording
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import reshape_to
from dispatchad.rewriting import see
from dispatchad.rewriting.source import HOOKS
from dispatchad.solvers.building import FLOAT, Function
from dispatchad.solvers.compounds import SearchFailedError
from dispatchad.solvers.hoisting import generalised, hoisted, with_real_data
from dispatchad.solvers.pathwise.inner import (
    TrackedValuesReachedError,
    UserFunction,
    Variable,
    by_value,
    watched,
)
from dispatchad.tracking import plain, strong_operand
from dispatchad.tracking.conditions import is_speculating, use_once
from dispatchad.tracking.exits import CONSTANT, status

Marked = TypeVar("Marked")
_signature = functools.cache(inspect.signature)
_LISTED = ("events", "constraints")  # the arguments that hold further functions
_SOLVERS: dict[int, object] = {}


class NotCompiledError(Exception):
    """This call must go path by path, for the reason given, or is on plain numbers."""


class _Calls(collections.Counter[Line]):
    """How many solvers each line has compiled, or -1 if that is not worth it there."""


def compiled_solver(solver: Marked) -> Marked:
    """Let staged code call a function, or any instance of a class, that stages what it calls."""
    _SOLVERS[id(solver)] = solver
    return solver


def is_solver(function: object) -> bool:
    return id(function) in _SOLVERS or id(type(function)) in _SOLVERS


def glue(function: Callable[..., Any]) -> UserFunction:
    """Mark a function of ours that does nothing but call others through `see`."""
    vars(function)["is_glue"] = True
    return function


def is_glue(function: object) -> bool:
    return type(function) is types.FunctionType and "is_glue" in vars(function)


def real_scalar(x: object) -> Value:
    value = strong_operand(x)
    if value.dtype.kind == "c" or math.prod(value.shape) != 1:
        raise NotCompiledError("it is given something other than a real number")
    return reshape_to(cast(value, FLOAT), ())


def with_args(function: UserFunction, args: tuple[Any, ...]) -> UserFunction:
    return lambda *variables: see(function)(*variables, *args)


class SolverCall:
    """Its arguments by name. `args` are bound to the functions, and never reach the solver."""

    def __init__(
        self, solver: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.solver, self.name = solver, solver.__name__
        given = dict(_signature(solver).bind(*args, **kwargs).arguments)
        if self.name == "solve_ivp":
            given.update(given.pop("options", {}))
            extra = given.pop("args", None)
            self.args = () if extra is None else tuple(extra)
        else:
            extra = given.pop("args", ())
            is_splatted = isinstance(extra, tuple) or self.name in ("newton", "fixed_point")
            self.args = tuple(extra) if is_splatted else (extra,)
        self._function = given.pop(next(iter(given)))
        self.given = given

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    def get(self, name: str) -> Any:
        return self.given.get(name)

    def function(self) -> UserFunction:
        return with_args(self._function, self.args)

    def solved(
        self, compiled: Callable[["SolverCall"], Any], pathwise: Callable[["SolverCall"], Any]
    ) -> Any:
        """The result by the first of these ways that applies, or on plain numbers."""
        recording = current_recording()
        assert recording is not None
        self._line, self._calls = user_line(), recording.states.of(_Calls)
        try:
            if recording.staging is not None or self._calls[self._line] >= 0:
                with np.errstate(all="ignore"):
                    found = compiled(self)
                HOOKS.note_solver(None)
                self._calls[self._line] += recording.staging is None
                return found
        except NotCompiledError as error:
            HOOKS.note_solver(str(error))
        except SearchFailedError:
            HOOKS.note_solver("it has failed")
        with contextlib.suppress(TrackedValuesReachedError):
            return self.untracked()
        return pathwise(self)

    def staged(self, variables: Sequence[Variable], function: Any = None) -> Function:
        """One of its functions, by default the first, with `args` bound."""
        function = self._function if function is None else function
        others = [x for name, x in self.given.items() if callable(x) or (name in _LISTED and x)]
        stage = HOOKS.staged_function
        found = stage(function, variables, self.args, not others) if callable(function) else None
        if found is None:
            raise NotCompiledError("its function cannot be staged")
        found = with_real_data(hoisted(found))
        return generalised(found) if self._calls[self._line] else found

    def first_of(self, index: int = 0) -> UserFunction:
        """One part of what the function returns, where its derivatives follow its value."""
        return glue(lambda *given: see(self._function)(*given)[index])

    def needs_compiling(self, is_slow_pathwise: bool) -> None:
        """An eager call is over before a simple solver could have been compiled."""
        recording = current_recording()
        assert recording is not None
        if not (recording.kept or is_slow_pathwise):
            self._calls[self._line] = -1
            raise NotCompiledError("that would take longer")

    def needs_tracking(self, functions: Sequence[Function], operands: Sequence[Value]) -> None:
        given = [*operands, *[x for function in functions for x in function.data]]
        if Instruction not in map(type, given) and not is_speculating():
            raise NotCompiledError("it does not depend on the inputs")

    def options(self, *others: str) -> dict[str, Any]:
        """Its arguments as plain values, but for some others. A digest will be made of them."""
        names = sorted(self.given.keys() - set(others))
        found = {k: plain(self.given[k], f"passing it to {self.name} as `{k}`") for k in names}
        if any(map(callable, found.values())):
            raise NotCompiledError("it is given a callback")
        return copy.deepcopy(found)

    def steering(self, *names: str) -> dict[str, UserFunction]:
        """The user's own derivatives, which guide the solver but do not define the solution."""
        found = {name: self[name] for name in names if callable(self.get(name))}
        if found:
            use_once()  # they read this run's values
        return {name: by_value(with_args(f, self.args)) for name, f in found.items()}

    def steering_part(self, index: int) -> UserFunction:
        """As `steering`, where the function returns its derivatives after its value."""
        use_once()
        return by_value(lambda *variables: self.function()(*variables)[index])

    def run(self, function: UserFunction, **changes: Any) -> Any:
        """Solve for `function`. Arguments that are not changed are held to their values."""
        for name in self.given.keys() - changes.keys():
            self.given[name] = plain(self.given[name], f"passing it to {self.name} as `{name}`")
        return self.solver(function, **{**self.given, **changes})

    def untracked(self) -> Any:
        """The result, unless a tracked value takes part: then `TrackedValuesReachedError`."""
        if status(self.given) > CONSTANT:
            raise TrackedValuesReachedError
        if not callable(self._function):
            return self.run(self._function, args=plain(self.args))  # a LowLevelCallable
        changes = {
            name: self._wrapped(name, x)
            for name, x in self.given.items()
            if name == "events" or (callable(x) and name not in ("method", "callback"))
        }
        return self.run(watched(self.function()), **changes)

    def _wrapped(
        self, name: str, x: Any, wrapper: Callable[[UserFunction], UserFunction] = watched
    ) -> Any:
        if not callable(x):
            return x and [self._wrapped(name, item, wrapper) for item in x]
        wrapped = wrapper(with_args(x, self.args))
        for attribute in ("terminal", "direction"):
            if hasattr(x, attribute):
                setattr(wrapped, attribute, getattr(x, attribute))
        return wrapped

    def events(self) -> Any:
        return self._wrapped("events", self.get("events"), by_value)
