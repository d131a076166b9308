"""Calls of SciPy's sparse solvers, taken apart so that a tape can make them again."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from dispatchad.errors import DispatchADError, NoRuleError
from dispatchad.ir import Array, Value, refuse
from dispatchad.overloads.scipy.sparse.arithmetic import dense_operand
from dispatchad.overloads.scipy.sparse.entries import (
    Entries,
    entries_of,
    holds_tracked,
    is_sparse,
    of_dense,
)
from dispatchad.primitives.arithmetic import stop_gradient
from dispatchad.primitives.sparse import Pattern
from dispatchad.rewriting.callables import call_numerical
from dispatchad.tracking import Tracked, plain, replaces, strong_operand
from dispatchad.tracking.exits import CONSTANT, PLAIN, reaches_active, status
from dispatchad.tracking.tracked import stripped

Solver: TypeAlias = Callable[..., Any]
# The arguments of a call, each under the name of its parameter.
Arguments: TypeAlias = dict[str, Any]
_Overload: TypeAlias = Callable[[Solver, Arguments], Any]

_WRAPPED_MATRIX = type(aslinearoperator(np.eye(1)))


def is_operator(x: object) -> bool:
    """Whether `x` stands for a matrix whose entries cannot be read."""
    return isinstance(x, LinearOperator) or hasattr(x, "matvec") or callable(x)


def entries_in(matrix: Any) -> Entries:
    return (
        entries_of(matrix) if is_sparse(matrix) else of_dense(np.atleast_2d(dense_operand(matrix)))
    )


def identity(size: int, dtype: Any) -> Entries:
    return Entries(np.ones(size, dtype), np.arange(size), np.arange(size), (size, size))


def pattern_of(entries: Entries) -> Pattern:
    return Pattern.of(entries.rows, entries.columns, entries.shape)


def operator_refused(solver: Solver) -> DispatchADError:
    return refuse(
        NoRuleError(
            f"{solver.__name__} has no derivative rule for a LinearOperator, as it needs the "
            "entries of its matrices. Pass sparse or dense matrices, or write the equations as a "
            "residual for scipy.optimize.root"
        )
    )


def _unwrapped(x: Any) -> Any:
    x = x.args[0] if type(x) is _WRAPPED_MATRIX else x
    return stripped(x) if isinstance(x, np.matrix) else x


def _dispatch(function: _Overload, solver: Solver, /, *args: Any, **kwargs: Any) -> Any:
    named = inspect.signature(solver).bind(*args, **kwargs).arguments
    arguments = {name: _unwrapped(x) for name, x in named.items()}
    given = tuple(x for name, x in arguments.items() if name != "callback")
    varies = status(given) > CONSTANT or holds_tracked(given)
    if reaches_active(given) or (varies and not is_operator(arguments["A"])):
        return function(solver, arguments)
    return call_numerical(solver, *args, **kwargs)


def solver_overload(*solvers: Solver) -> Callable[[_Overload], _Overload]:
    """Run the decorated function in place of each solver, if an argument holds tracked values."""

    def register(function: _Overload) -> _Overload:
        for solver in solvers:
            replaces(solver)(functools.partial(_dispatch, function, solver))
        return function

    return register


class _Slot(NamedTuple):
    """An argument that is made from an operand: an array, or with a `pattern` a sparse matrix."""

    name: str
    pattern: Pattern | None = None
    format: str = "csr"

    def filled(self, numbers: Array) -> Any:
        if self.pattern is None:
            return np.array(numbers)[()]  # a copy, as some solvers write to their arguments
        return self.pattern.matrix(np.array(numbers)).asformat(self.format)


class PlainCall(NamedTuple):
    """A call whose arrays are left out."""

    solver: Solver
    slots: tuple[_Slot, ...]
    options: tuple[tuple[str, object], ...]

    def arguments(self, operands: Sequence[Array]) -> Arguments:
        arrays = {slot.name: slot.filled(x) for slot, x in zip(self.slots, operands, strict=True)}
        return dict(self.options) | arrays


def taken_apart(solver: Solver, arguments: Arguments) -> tuple[PlainCall, list[Value]]:
    """The call, and the operands that complete it. They carry no derivative."""
    slots, operands, options = [], [], []
    for name, x in arguments.items():
        if is_sparse(x):
            entries = entries_of(x)
            slots.append(_Slot(name, pattern_of(entries), "csc" if x.format == "csc" else "csr"))
            operands.append(entries.data)
        elif isinstance(x, np.ndarray | Tracked) or (name in ("b", "x0", "v0") and np.ndim(x)):
            slots.append(_Slot(name))
            operands.append(x)
        else:
            options.append((name, x if status(x) is PLAIN else plain(x)))
    held = [stop_gradient(strong_operand(x)) for x in operands]
    return PlainCall(solver, tuple(slots), tuple(options)), held
