"""A call of one of SciPy's solvers, whose first parameter is the function to solve."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dispatchad.rewriting import see
from dispatchad.solvers.pathwise.inner import (
    TrackedValuesReachedError,
    UserFunction,
    by_value,
    watched,
)
from dispatchad.tracking import plain
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.exits import CONSTANT, status

_signature = functools.cache(inspect.signature)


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
