"""How a derivative reaches the dispatch tables."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.backends.devices import jax_part
from dispatchad.ir import Shape
from dispatchad.ir.resident import is_device_array, on_host
from dispatchad.results import DiffResult
from dispatchad.runtime.request import NEW, Request, jax_input
from dispatchad.seeding import construct_result, seeded_reverse_pass_
from dispatchad.seeding.checks import check_storage
from dispatchad.seeding.handles import Handle, Layout, Sweep, fresh, handle
from dispatchad.seeding.sparse import SparseContent
from dispatchad.tables import resolved
from dispatchad.transforms.autodiff.derivatives import Operator, Sparse


def _layouts(operator: Operator, y: Shape, xs: Sequence[Shape]) -> tuple[Layout, ...]:
    """Those of the derivative with respect to `xs[0]`, of that with respect to `xs[1]`, ..."""
    if operator.first in ("derivative", "jvp"):
        return (Layout(y, y),) * len(xs)
    layouts, natural = [], y
    if operator.first != "jacobian":
        layouts, natural = [Layout(xs[0], y + xs[0])], xs[0]
    for x in xs[len(layouts) :]:
        is_sparse = operator.sparse and len(layouts) + 1 == len(xs)
        layouts.append(Layout((math.prod(natural), math.prod(x)), natural + x, is_sparse))
        natural += x
    return tuple(layouts)


def wants_all_blocks(request: Request) -> bool:
    """For a tuple `x`: whether second derivatives across inputs have a place in the result."""
    operator = request.operator
    return operator.name == "hessian" or (operator.order > 1 and type(request.result) is not tuple)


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
        self.value = _scalar(y) if operator.first == "gradient" and y.shape else y
        self.output = fresh(on_host(self.value)) if is_constant else handle(self.value)
        self.tape = Sweep()
        self._point, self._y, self._nested = point, y, nested
        # For each input's handle: the positions of the inputs that each order is taken along.
        self.paths: list[tuple[Handle, tuple[int, ...]]] = []
        self.input: Any = None
        positions = range(len(point))
        if not operator.order:
            return
        if type(request.x) is not tuple or operator.first == "jvp":
            self.input = self._handle((0,) * operator.order)
        elif wants_all_blocks(request):
            self.input = tuple(tuple(self._handle((i, j)) for j in positions) for i in positions)
        else:
            self.input = tuple(self._handle((i,) * operator.order) for i in positions)

    def _handle(self, path: tuple[int, ...]) -> Handle:
        layouts = _layouts(self.operator, self._y.shape, [self._point[i].shape for i in path])
        # A tangent of the output has the output's precision.
        like = self._y if self.operator.first == "jvp" else self._point[path[-1]]
        self.paths.append((handle(like, layouts, self._nested), path))
        return self.paths[-1][0]

    def set_point(self, point: Sequence[Any]) -> None:
        if self.operator.first != "jvp":
            for one, path in self.paths:
                one.content, one.filled = point[path[-1]], None

    def set_derivatives(self, blocks: Sequence[Any]) -> None:
        """`blocks` are those of the first order, then those of the second, and so on."""
        blocks = [SparseContent(*block) if type(block) is Sparse else block for block in blocks]
        count = len(self._point)
        for one, path in self.paths:
            if len(path) == 1:
                one.derivs = [blocks[path[0]]]
                continue
            starts = itertools.accumulate((count**k for k in range(1, len(path))), initial=0)
            places = itertools.accumulate(path, lambda place, i: place * count + i)
            one.derivs = [
                blocks[start + place] for start, place in zip(starts, places, strict=True)
            ]

    def fill(self, result: Any) -> Any:
        """Fill `result`, or a new one, through the dispatch tables."""
        if not self.operator.order:
            return fresh(self.value)
        arguments: tuple[Any, ...] = (self.output, self.input, self.tape)
        if result is not NEW:
            arguments = (result, *arguments)
        elif self.operator.name in ("gradient", "vjp", "hvp") and not self._is_scalar_to_scalar():
            arguments = (resolved(construct_result, self.input)(self.input), *arguments)
        elif not self._is_scalar_to_scalar():
            arguments = (resolved(construct_result, *arguments[:2])(*arguments[:2]), *arguments)
        filled = resolved(seeded_reverse_pass_, *arguments)(*arguments)
        return result if filled is None else filled

    def _is_scalar_to_scalar(self) -> bool:
        if type(self.input) is tuple:
            return False
        return not (self.input.shape or self.output.shape or self.input.layouts[-1].table)

    def deliver(self, request: Request) -> Any:
        """What the operator returns."""
        if request.y is not None:
            check_storage(request.y, Layout(self._y.shape, self._y.shape), self._y, "array y")
        filled = self.fill(request.result)
        if request.y is not None:
            request.y[...] = on_host(self._y)
        if request.result is not NEW:
            return filled
        if request.with_value:
            filled = (fresh(self.value), filled)
        like = None if self.operator.sparse or self._nested else jax_input(request.x)
        return filled if like is None else _as_jax(filled, like)


def _scalar(y: Any) -> Any:
    return jax_part("arrays").conformed(y, (), y.dtype) if is_device_array(y) else y.reshape(())


def stays_on_device(request: Request) -> bool:
    """Whether what the jax back end computes for `request` is delivered where it is."""
    is_for_host = request.operator.sparse or _is_numpy_storage(request.result)
    return not is_for_host and jax_input(request.x) is not None


def _is_numpy_storage(result: Any) -> bool:
    if type(result) is tuple:
        return bool(result) and all(map(_is_numpy_storage, result))
    if type(result) is DiffResult:
        return _is_numpy_storage(result.derivs)
    return type(result) is np.ndarray


def _as_jax(filled: Any, like: Any) -> Any:
    if type(filled) is tuple:
        return tuple(_as_jax(one, like) for one in filled)
    return filled if is_device_array(filled) else jax_part("arrays").beside(filled, like)
