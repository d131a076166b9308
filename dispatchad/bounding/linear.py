"""A linear instruction as a node. Its transpose rule is all that it needs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.bounding.nodes import (
    FLOAT,
    ZERO,
    Interval,
    Node,
    Pulled,
    by_sign,
    plus,
    row_sums,
)
from dispatchad.ir import Array, Params, Primitive, Shape, Value
from dispatchad.primitives import indexing, layout
from dispatchad.primitives.arithmetic import scale
from dispatchad.primitives.correlation import sliding_dot
from dispatchad.primitives.indexing import Patch, concatenate, part_along, write
from dispatchad.primitives.layout import reshape_to, sum_to, zeros
from dispatchad.primitives.linalg import matmul
from dispatchad.primitives.operation import Transpose
from dispatchad.primitives.reductions import cumsum

# Short cuts to an interval. Any other linear primitive has its matrix built.
_REARRANGING = frozenset({layout.reshape, layout.transpose, layout.copy, indexing.read})
_INCREASING = _REARRANGING | {
    layout.broadcast,
    layout.reduce_sum,
    indexing.update,
    indexing.accumulate,
    indexing.take,
    indexing.scatter,
    indexing.scatter_add,
    indexing.join,
    cumsum,
}
_SUMS_OF_PRODUCTS = frozenset({matmul, sliding_dot})

# The most entries that one batch of forms should hold.
_BATCH_ENTRIES = 1 << 22


class Linear(Node):
    """A primitive that is linear in those of its operands that are nodes."""

    def __init__(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> None:
        self.primitive, self.params = primitive, params
        self._places = [place for place, x in enumerate(operands) if isinstance(x, Node)]
        self._at_zero = [zeros(x.shape, FLOAT) if isinstance(x, Node) else x for x in operands]
        shape = primitive.infer(*self._at_zero, **params)[0]
        super().__init__([operands[place] for place in self._places], shape)
        source = self.inputs[0]
        self.is_box = primitive in _REARRANGING and source.is_box
        self.is_sharp = len(self.inputs) == 1 and source.is_box
        has_constant_term = primitive.linear and any(
            type(primitive.rule(place)) is Transpose and not isinstance(x, Node)
            for place, x in enumerate(operands)
        )
        self._shift = primitive(*self._at_zero, **params) if has_constant_term else ZERO

    def _applied(self, values: Sequence[Value], factor: Value | None = None) -> Value:
        operands = list(self._at_zero) if factor is None else [factor, factor]
        for place, value in zip(self._places, values, strict=True):
            operands[place] = value
        return self.primitive(*operands, **self.params)

    def enclose(self) -> Interval:
        lows, highs = [x.lower for x in self.inputs], [x.upper for x in self.inputs]
        if self.primitive in _INCREASING:
            return self._applied(lows), self._applied(highs)
        if self.primitive in _SUMS_OF_PRODUCTS:
            positive, negative = by_sign(self._at_zero[1 - self._places[0]])
            return (
                self._applied(lows, positive) + self._applied(highs, negative),
                self._applied(highs, positive) + self._applied(lows, negative),
            )
        batches = signed_rows(self, max(x.size for x in self.inputs))
        return as_interval([self._least(form) for form in batches], self.shape)

    def _least(self, form: Array) -> Value:
        forms, total = self.pull(form)
        for node, pulled in zip(self.inputs, forms, strict=True):
            total = plus(total, least(added(None, pulled, node, len(form)), node))
        return total

    def pull(self, form: Value) -> Pulled:
        rules: Iterator[Any] = map(self.primitive.rule, self._places)
        forms = [rule.pull(form, *self._at_zero, **self.params) for rule in rules]
        return forms, ZERO if self._shift is ZERO else row_sums(scale(form, self._shift))


def added(total: Value | None, form: Value | Patch, node: Node, rows: int) -> Value:
    """`total`, a form of `node` or None, plus what a rule has passed back to that node."""
    if isinstance(form, Patch):
        base = zeros((rows, *node.shape), FLOAT) if total is None else total
        return write(form.primitive, base, *form.operands, owned=False, **form.params)
    form = sum_to(form, form.shape[1:], node.shape)
    return form if total is None else total + form


def least(form: Value, node: Node) -> Value:
    """The least value of each row of `form` over the node's interval."""
    rows, column = form.shape[0], (node.size, 1)
    positive, negative = by_sign(reshape_to(form, (rows, node.size)))
    lower, upper = reshape_to(node.lower, column), reshape_to(node.upper, column)
    return reshape_to(matmul(positive, lower) + matmul(negative, upper), (rows,))


def signed_rows(node: Node, width: int) -> Iterator[Array]:
    """The forms that pick each entry of `node`, then minus each, in batches of a modest size."""
    count = 2 * node.size
    step = max(1, _BATCH_ENTRIES // max(width, node.size, 1))
    for start in range(0, max(count, 1), step):
        rows = np.arange(start, min(start + step, count))
        form = np.zeros((len(rows), node.size))
        form[rows - start, rows % max(node.size, 1)] = np.where(rows < node.size, 1, -1)
        yield form.reshape(len(rows), *node.shape)


def halves(batches: Sequence[Value]) -> tuple[Value, Value]:
    """From results for `signed_rows`: those for lower bounds, and those for upper bounds."""
    axis = -len(batches[0].shape)
    rows = concatenate(batches, axis) if len(batches) > 1 else batches[0]
    half = rows.shape[0] // 2
    return part_along(rows, axis, range(half)), -part_along(rows, axis, range(half, 2 * half))


def as_interval(batches: Sequence[Value], shape: Shape) -> Interval:
    lower, upper = halves(batches)
    return reshape_to(lower, shape), reshape_to(upper, shape)
