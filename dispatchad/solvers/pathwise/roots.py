"""Putting a root on the tape."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import Array, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives.arithmetic import stop_gradient
from dispatchad.primitives.layout import reshape_to
from dispatchad.solvers.building import packed, piece
from dispatchad.solvers.pathwise.inner import Evaluate, Field, InnerFunction, UserFunction, Variable
from dispatchad.solvers.pathwise.problems import Root
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.conditions import use_once
from dispatchad.tracking.exits import no_rule


class Found(NamedTuple):
    x: Any
    converged: bool
    report: Any


def tracked_root(
    name: str,
    function: UserFunction,
    shape: Any,
    starts: Sequence[Any],
    search: Callable[[UserFunction, list[Any]], Found],
    accuracy: float,
) -> tuple[Any, Any]:
    """The root of `function` that `search(residual, starts)` finds, and that search's report.

    `shape` is that of the unknown, or `float` if the function is given a Python number.
    """
    variable = Variable(is_python=True) if shape is float else Variable(shape)
    size = int(np.prod(variable.shape))
    inner = InnerFunction(name, function, [variable])
    field = Field(inner, size)
    guesses = [strong_operand(x) for x in starts]
    if any(x.dtype.kind == "c" for x in guesses):
        raise no_rule(f"{name} in the complex plane")
    shapes = [x.shape for x in guesses]
    start = stop_gradient(packed(guesses))

    def search_from(evaluate: Evaluate, start: Array) -> Found:
        def residual(x: ArrayLike) -> Any:
            return evaluate(np.array(x, float).ravel()).reshape(inner.output_shape)[()]

        offsets = np.cumsum([0, *map(np.prod, shapes)]).astype(int).tolist()
        values = [piece(start.copy(), at, s) for at, s in zip(offsets, shapes, strict=False)]
        found = search(residual, values)
        return found._replace(x=np.array(found.x, float))

    def search_again(evaluate: Evaluate, start: Array) -> Array | None:
        found = search_from(evaluate, start)
        return found.x.ravel() if found.converged else None

    def attempt(data: list[Value]) -> tuple[Any, Any]:
        numbers = [concrete(x) for x in data]
        found = search_from(lambda u: field(u, *numbers), concrete(start))
        if np.prod(inner.output_shape) != size or found.x.size != size:
            raise no_rule(f"{name} with more equations than unknowns, or fewer,")
        problem = Root(field, size, search_again, accuracy)
        problem.is_found = problem.holds_at(found.x.ravel(), *numbers)
        if not (found.converged and problem.is_found):
            use_once()
        root = problem.record(found.x, start, *data)
        return wrap(reshape_to(root, found.x.shape)), found.report

    with inner.recording():
        return inner.settled(attempt)
