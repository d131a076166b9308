"""Running one of SciPy's optimisers, as a search on the tape if its functions can be staged."""

import copy
import dataclasses
import functools
import inspect
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from dispatchad.ir import Array, Recording, Shape, Value
from dispatchad.ir.graph import extracted
from dispatchad.ir.instruction import concrete, is_active
from dispatchad.ir.nesting import outlived
from dispatchad.overloads.scipy.optimize.answers import fields_of, rebuilt, undefined
from dispatchad.overloads.scipy.optimize.arguments import ByValue, Inner, with_leaves
from dispatchad.overloads.scipy.optimize.verdicts import (
    NoDerivativeError,
    examined,
    loosest_tolerance,
)
from dispatchad.rewriting import see
from dispatchad.solvers.building import FLOAT, SCALAR, Function, composed, frozen, packed, type_of
from dispatchad.solvers.calling import NotCompiledError, SolverCall, compiled_solver
from dispatchad.solvers.compounds import Fields, Found, Method, Search, search
from dispatchad.solvers.hoisting import with_real_data
from dispatchad.solvers.minima import Minimum, Problem
from dispatchad.solvers.pathwise.inner import TrackedValuesReachedError, Variable
from dispatchad.tracking import plain, replaces, strong_operand
from dispatchad.tracking.conditions import is_speculating, use_once
from dispatchad.tracking.exits import CONSTANT, no_rule, status
from dispatchad.watching.uses import consumed

Arguments: TypeAlias = dict[str, Any]
Slopes: TypeAlias = dict[str, Value]
Solver: TypeAlias = Callable[..., Any]


def call_by_name(solver: Solver, given: Arguments) -> Any:
    bound = inspect.signature(solver).bind_partial()
    bound.arguments.update(given)
    return solver(*bound.args, **bound.kwargs)


class Plan(NamedTuple):
    """How to differentiate one call.

    `arguments` has an `Inner` for each function. `run` calls SciPy with them, and can be pickled.
    Once that has answered, `slopes` gives a formula for each field that has a derivative.
    """

    arguments: Arguments
    slopes: Callable[["OptimiserCall"], Slopes]
    run: Callable[[Solver, Arguments], Any] = call_by_name


Planner: TypeAlias = Callable[[Arguments], Plan]


@dataclasses.dataclass(frozen=True)
class _Slot:
    """The place of an operand, or of a function with variables of these shapes."""

    index: int
    shapes: Sequence[Shape] | None = None


@dataclasses.dataclass(frozen=True)
class _Optimiser(Method):
    name: str
    solver: Solver
    template: Arguments
    run: Callable[[Solver, Arguments], Any]

    def by_scipy(self, functions: Sequence[Callable[..., Array]], *operands: Array) -> Found:
        def filled(x: object) -> Any:
            if type(x) is not _Slot:
                return copy.deepcopy(x)  # an approximation of a Hessian has state
            if x.shapes is None:
                return operands[x.index].copy()
            return functools.partial(_evaluate, functions[x.index], x.shapes)

        result = self.run(self.solver, with_leaves(filled, self.template))
        return {**fields_of(result), "result": result}


def _evaluate(function: Callable[..., Array], shapes: Sequence[Shape], *given: Any) -> Array:
    pairs = zip(given, shapes, strict=True)
    return function(*[np.array(x, float).reshape(shape)[()] for x, shape in pairs])


class OptimiserCall(SolverCall):
    """`fields` holds SciPy's answer, once there is one."""

    def __init__(
        self, solver: Solver, planner: Planner, args: tuple[Any, ...], kwargs: Arguments
    ) -> None:
        super().__init__(solver, args, kwargs)
        given = inspect.signature(solver).bind(*args, **kwargs).arguments
        # They are read more than once, and bounds often come from `zip`.
        self._arguments = {k: list(x) if isinstance(x, Iterator) else x for k, x in given.items()}
        self._planner = planner
        self._functions: dict[Inner, Function] = {}
        self._sources: list[Value] = []  # whatever may bring a derivative into the problem
        self.fields: Mapping[str, Value] = {}

    def result(self) -> Any:
        return self.solved(lambda _: self._by_search(), lambda _: self._by_value())

    def untracked(self) -> NoReturn:
        raise TrackedValuesReachedError  # one run by value serves with and without them

    def recorded(self, inner: Inner, point: Value) -> Function:
        """One that could not be staged is recorded on the path that it takes at `point`."""
        if inner not in self._functions:
            self._functions[inner] = _recorded_at(inner, point)
            self._sources += self._functions[inner].data
        found = self._functions[inner]
        if found.output.dtype.kind == "c":
            raise no_rule(f"{self.name} of a function with complex values")
        return found

    def minimum(self, problem: Problem, field: str) -> Minimum:
        """The minimum that SciPy has come near to in that field, with its derivatives."""
        success = self.fields.get(".success", np.ones((), bool)[()])
        return examined(self.name, problem, packed([self.fields[field]]), success, self.tolerance)

    def undefined(self) -> Value:
        """Zero, with a derivative of NaN in all that the problem depends on."""
        return undefined(self._sources)

    @property
    def tolerance(self) -> float:
        return loosest_tolerance(self._arguments)

    def _slot(self, operands: list[Value], x: Any) -> Any:
        if type(x) is Inner:
            self.args = x.args
            self._functions[x] = self.staged(list(map(Variable, x.shapes)), x.function)
            return _Slot(len(self._functions) - 1, x.shapes)
        if callable(x):
            raise NotCompiledError("it is given a callback")
        if status(x) <= CONSTANT:
            return copy.deepcopy(plain(x))
        operands.append(strong_operand(x))
        return _Slot(len(operands) - 1)

    def _planned(self, operands: list[Value]) -> tuple[Plan, _Optimiser]:
        try:
            plan = self._planner(self._arguments)
            template = with_leaves(functools.partial(self._slot, operands), plan.arguments)
            method = _Optimiser(self.name, self.solver, template, plan.run)
            pickle.dumps(method)
        except (TypeError, ValueError, LookupError, AttributeError, pickle.PickleError) as error:
            # If they are wrong, SciPy is the one to say so.
            raise NotCompiledError("its arguments are of an unusual form") from error
        options = {**plan.arguments, **(plan.arguments.get("options") or {})}
        if options.get("retall") or options.get("return_all"):
            raise NotCompiledError("it returns a list of its iterates")
        return plan, method

    def _by_search(self) -> Any:
        operands: list[Value] = []
        plan, method = self._planned(operands)
        # Passes know a compound by its graphs, so a linear problem has one that is never called.
        functions = list(self._functions.values()) or [composed(lambda x: x, [SCALAR])]
        self._sources = [*operands, *[x for f in functions for x in f.data]]
        if not (any(map(is_active, self._sources)) or is_speculating()):
            raise NotCompiledError("it does not depend on the inputs")
        results = []

        def types(found: Found | None) -> Fields:
            found = found or _example(Search(method, functions, operands), self._sources)
            results.append(found["result"])
            return {name: type_of(x) for name, x in found.items() if name != "result"}

        self.fields = search(method, functions, list(map(frozen, operands)), types)
        return self._differentiated(plan, results[0])

    def _by_value(self) -> Any:
        dropped: list[Value] = []

        def note(value: Value) -> None:
            use_once()
            dropped.append(value)

        given = with_leaves(ByValue(note), self._arguments)
        self._sources = dropped.copy()
        result = call_by_name(self.solver, given)
        if not dropped:
            return result
        self._sources.append(dropped[-1])
        self._functions, self.fields = {}, {k: x[()] for k, x in fields_of(result).items()}
        with np.errstate(all="ignore"):
            return self._differentiated(self._planner(self._arguments), result)

    def _differentiated(self, plan: Plan, result: object) -> Any:
        try:
            slopes = plan.slopes(self)
        except NoDerivativeError:
            slopes = {}
        return rebuilt(result, self.fields, slopes, self.undefined())


def _example(primitive: Search, operands: Sequence[Value]) -> Found:
    """While a loop is staged, a solve on its example numbers shows the form of the result."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return primitive.by_scipy(*map(concrete, operands))
    except Exception as error:
        raise NotCompiledError("the form of its result is not known") from error


def _recorded_at(inner: Inner, point: Value) -> Function:
    (shape,) = inner.shapes
    tape = Recording(kept=True)  # its guards tell when a nearby point is on another path
    entry = tape.add_input(shape, FLOAT, True, np.array(concrete(point), float).reshape(shape)[()])
    try:
        with tape.running():
            y = see(inner.function)(Variable(shape).tracked(entry), *inner.args)
            output = outlived(strong_operand(consumed(y)))
        steps = [x for x in tape.instructions if x is not entry]
        graph, captured, _ = extracted([entry], steps, [output])
    finally:
        tape.release()
    return with_real_data(Function(graph, tuple(captured)))


def optimiser(*solvers: Solver) -> Callable[[Planner], Planner]:
    """Have calls of these solvers differentiated by the decorated function's plan."""

    def register(planner: Planner) -> Planner:
        def stand_in(solver: Solver, /, *args: Any, **kwargs: Any) -> Any:
            return OptimiserCall(solver, planner, args, kwargs).result()

        for solver in solvers:
            replaces(compiled_solver(solver))(functools.partial(stand_in, solver))
        return planner

    return register
