"""What an operator was asked for, and how its answer reaches the dispatch tables."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.backends import like_jax_array
from dispatchad.errors import InputError
from dispatchad.evaluation.inputs import read_seeds
from dispatchad.results import DiffResult
from dispatchad.seeding import construct_result, seeded_reverse_pass_
from dispatchad.seeding.checks import check_storage
from dispatchad.seeding.dispatch import JaxArray, resolved
from dispatchad.seeding.handles import Handle, Layout, Sweep, fresh, handle
from dispatchad.tape import Shape, Value
from dispatchad.transforms.derivatives import Operator

DERIVATIVE = Operator("derivative", "derivative")
GRADIENT = Operator("gradient", "gradient")
JACOBIAN = Operator("jacobian", "jacobian")
HESSIAN = Operator("hessian", "gradient", order=2)
JVP, VJP, HVP = (Operator(name, name) for name in ("jvp", "vjp", "hvp"))
# In place of a result: the operator allocates one.
NEW: Any = object()


@dataclasses.dataclass(slots=True)
class Request:
    operator: Operator
    result: Any
    x: Any
    seed: Any = None
    with_value: bool = False  # return `(y, result)`
    y: Any = None  # in the writing form, the array that receives the value

    def __post_init__(self) -> None:
        if self.result is not NEW and (order := _order_held(self.result)) > self.operator.order:
            self.operator = _of_order(self.operator, order)

    def check_point(self, point: Sequence[Value]) -> None:
        if self.operator.first == "derivative" and any(x.shape for x in point):
            raise InputError(
                "derivative takes a scalar, but this input is an array. Use gradient for a scalar "
                "output, or jacobian"
            )

    def read_seeds(self, point: Sequence[Value], y: Value) -> list[Value]:
        """Check that the output suits the operator, and return the seeds that it needs."""
        first = self.operator.first
        if first in ("gradient", "hvp") and math.prod(y.shape) != 1:
            raise InputError(
                f"{self.operator.name} needs a scalar output, but the function's has shape "
                f"{y.shape}. Sum it, or use jacobian"
            )
        if first == "vjp":
            return read_seeds(self.seed, [y], False, "w")
        if first in ("jvp", "hvp"):
            return read_seeds(self.seed, point, type(self.x) is tuple, "v")
        return []


def _order_held(result: Any) -> int:
    if type(result) is tuple:
        return max(map(_order_held, result), default=0)
    return len(result.derivs) if isinstance(result, DiffResult) else 0


@functools.cache
def _of_order(operator: Operator, order: int) -> Operator:
    return dataclasses.replace(operator, order=order)


def _layouts(first: str, y: Shape, xs: Sequence[Shape]) -> tuple[Layout, ...]:
    """Those of the derivative with respect to `xs[0]`, of that with respect to `xs[1]`, ..."""
    if first in ("derivative", "jvp"):
        return (Layout(y, y),) * len(xs)
    natural = y + xs[0]
    layouts = [Layout((math.prod(y), math.prod(xs[0])) if first == "jacobian" else xs[0], natural)]
    natural = natural if first == "jacobian" else xs[0]
    for x in xs[1:]:
        layouts.append(Layout((math.prod(natural), math.prod(x)), natural + x))
        natural += x
    return tuple(layouts)


class Answer:
    """The output, input and tape for the dispatch tables, for one operator on one run's shapes."""

    def __init__(
        self,
        request: Request,
        point: Sequence[Any],
        y: Any,
        is_constant: bool,
        nested: bool = False,
    ) -> None:
        operator = self.operator = request.operator
        self.is_constant, self.tape = is_constant, Sweep()
        self._count = len(point)
        self.output = self._output(y)
        # For each input's handle: the positions of the inputs that each order is taken along.
        self.paths: list[tuple[Handle, tuple[int, ...]]] = []
        self.input: Any = None
        make = functools.partial(self._handle, point, y, nested)
        if operator.first == "jvp":
            self.input = make((0,))
        elif type(request.x) is not tuple:
            self.input = make((0,) * operator.order)
        elif operator.name == "hessian" or (
            operator.order > 1 and type(request.result) is not tuple
        ):
            positions = range(len(point))
            self.input = tuple(tuple(make((i, j)) for j in positions) for i in positions)
        else:
            self.input = tuple(make((i,) * operator.order) for i in range(len(point)))

    def _output(self, y: Any) -> Any:
        if self.operator.first == "gradient":
            y = y.reshape(()) if y.shape else y
        return fresh(y) if self.is_constant else handle(y)

    def _handle(self, point: Sequence[Any], y: Any, nested: bool, path: tuple[int, ...]) -> Handle:
        layouts = _layouts(self.operator.first, y.shape, [point[i].shape for i in path])
        # A tangent of the output has the output's precision.
        self.paths.append(
            (handle(y if self.operator.first == "jvp" else point[path[-1]], layouts, nested), path)
        )
        return self.paths[-1][0]

    def set_value(self, y: Any) -> None:
        self.output = self._output(y)

    def set_derivatives(self, blocks: Sequence[Any]) -> None:
        """`blocks` are those of the first order, then those of the second, and so on."""
        for one, path in self.paths:
            starts = itertools.accumulate((self._count**k for k in range(1, len(path))), initial=0)
            places = itertools.accumulate(path, lambda place, i: place * self._count + i)
            one.derivs = [
                blocks[start + place] for start, place in zip(starts, places, strict=True)
            ]

    def deliver(self, request: Request) -> Any:
        """Fill the request's result, or a new one, through the dispatch tables."""
        result = request.result
        arguments: tuple[Any, ...] = (self.output, self.input, self.tape)
        if result is not NEW:
            arguments = (result, *arguments)
        elif (
            type(self.input) is tuple
            or self.input.layouts[-1].table
            or self.input.shape
            or self.output.shape
        ):
            arguments = (self._new_result(), *arguments)
        value = getattr(self.output, "content", self.output)
        if request.y is not None:
            check_storage(request.y, Layout(value.shape, value.shape), value, "array y")
        filled = resolved(seeded_reverse_pass_, *arguments)(*arguments)
        if request.y is not None:
            request.y[...] = value
        if result is not NEW:
            return result if filled is None else filled
        if request.with_value:
            filled = (fresh(value), filled)
        like = next((x for x in _entries(request.x) if isinstance(x, JaxArray)), None)
        return filled if like is None else _as_jax(filled, like)

    def _new_result(self) -> Any:
        if self.operator.name in ("gradient", "vjp", "hvp"):
            return resolved(construct_result, self.input)(self.input)
        return construct_result(self.output, self.input)


def _entries(x: Any) -> tuple[Any, ...]:
    return x if type(x) is tuple else (x,)


def has_jax_input(x: Any) -> bool:
    return any(type(one) is not np.ndarray and isinstance(one, JaxArray) for one in _entries(x))


def _as_jax(filled: Any, like: Any) -> Any:
    if type(filled) is tuple:
        return tuple(_as_jax(one, like) for one in filled)
    return like_jax_array(filled, like)
