"""An optimiser's arguments, which hold functions and tracked values at any depth."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator

from dispatchad import trees
from dispatchad.ir import Shape, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.layout import broadcast_to
from dispatchad.rewriting import see
from dispatchad.solvers.building import FLOAT
from dispatchad.solvers.calling import glue
from dispatchad.solvers.pathwise.inner import UserFunction, own_copies
from dispatchad.tracking import plain, replaces, strong_operand, wrap
from dispatchad.tracking.exits import ACTIVE, map_tracked, reaches_active, status

_RECORDS = (optimize.Bounds, optimize.LinearConstraint, optimize.NonlinearConstraint)


@dataclasses.dataclass(frozen=True, eq=False)
class Inner:
    """One of the user's functions, which takes arrays of these shapes and then `args`."""

    function: UserFunction
    shapes: Sequence[Shape]
    args: tuple[Any, ...] = ()

    def part(self, index: int) -> "Inner":
        """For a function that returns its value and its gradient."""
        return dataclasses.replace(
            self, function=glue(lambda *given: see(self.function)(*given)[index])
        )


def as_tuple(args: object) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def is_function(x: object) -> bool:
    return callable(x) and not isinstance(x, type | LinearOperator)


def floats(x: object, shape: Shape | None = None) -> Value:
    """Like SciPy, it ignores the class of an array."""
    value = cast(strong_operand(np.asarray(x) if issubclass(type(x), np.ndarray) else x), FLOAT)
    return value if shape is None else broadcast_to(value, shape)


def dense(matrix: Any) -> Any:
    if isinstance(matrix, LinearOperator):
        return matrix @ np.eye(matrix.shape[1])
    return see(matrix.toarray)() if hasattr(matrix, "toarray") else matrix


def _contents(x: object) -> trees.Children | None:
    held = vars(x) if isinstance(x, _RECORDS) else x
    return trees.items(held) if type(held) in (list, tuple, dict) else None


def with_leaves(change: Callable[[Any], object], x: Any) -> Any:
    """A copy of `x`, in which `change` is applied to all but the containers."""

    def leaf(one: object) -> object:
        return change(dense(one) if hasattr(type(one), "toarray") and reaches_active(one) else one)

    return trees.fold(x, leaf, trees.rebuilt, _contents)


class ByValue:
    """Turns arguments into plain ones. `on_active` is told of each derivative that is dropped."""

    def __init__(self, on_active: Callable[[Value], None]) -> None:
        self._on_active = on_active

    def __call__(self, x: Any) -> Any:
        if not is_function(x):
            return self._numbers(x)

        @functools.wraps(x)  # SciPy reads the signatures of models and callbacks
        def on_numbers(*args: Any, **kwargs: Any) -> Any:
            return with_leaves(self._numbers, see(x)(*own_copies(args), **kwargs))

        return on_numbers

    def _numbers(self, x: object) -> Any:
        return map_tracked(self._dropped, x) if status(x) is ACTIVE else plain(x)

    def _dropped(self, x: object) -> Any:
        value = strong_operand(x)
        self._on_active(value)
        return np.array(concrete(value))[()]


@replaces(optimize.LinearConstraint)
def linear_constraint(
    A: Any,
    lb: Any = -np.inf,
    ub: Any = np.inf,
    keep_feasible: Any = False,
) -> Any:
    """SciPy's constructor turns warnings into errors, which would put a guard on every result."""
    given = {"A": A, "lb": lb, "ub": ub}
    tracked = {name: floats(dense(x)) for name, x in given.items() if reaches_active(x)}
    given |= {name: np.array(concrete(x)) for name, x in tracked.items()}
    found = optimize.LinearConstraint(**plain(given), keep_feasible=plain(keep_feasible))
    for name, x in tracked.items():
        setattr(found, name, wrap(broadcast_to(x, getattr(found, name).shape)))
    return found
