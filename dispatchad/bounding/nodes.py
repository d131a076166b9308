"""The quantities that vary over the box, each with an interval and a way to pass a form back.

A form is a batch of linear functions of a node: an array of shape `(rows, *node.shape)`. Only lower
bounds are taken of forms; an upper bound is that of the negated form.

All arithmetic is in primitives, so that an enclosing recording can differentiate and replay it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Shape, Value, shape_of
from dispatchad.primitives.arithmetic import scale, where
from dispatchad.primitives.elementwise import broadcast_shapes
from dispatchad.primitives.indexing import Patch
from dispatchad.primitives.layout import reduce_sum
from dispatchad.primitives.ufuncs import greater_equal, isfinite, maximum, minimum

FLOAT = np.dtype(float)
# NumPy scalars. Arithmetic that meets these very objects is skipped.
ZERO: Value = np.zeros(())[()]
ONE: Value = np.ones(())[()]

Interval: TypeAlias = tuple[Value, Value]
# One form for each input of a node, and what is added to each row.
Pulled: TypeAlias = tuple[Sequence[Value | Patch], Value]

_serial = itertools.count()


class Node:
    """An array of floats that depends on `x`. Masks and counts are held as floats too."""

    lower: Value = -np.inf * ONE
    upper: Value = np.inf * ONE
    # Whether its rules gain from the tightest intervals of its inputs.
    is_nonlinear = False
    # Whether a backward pass could add nothing to its interval.
    is_sharp = False
    # Whether its entries fill their intervals independently of each other, as those of `x` do.
    is_box = False

    def __init__(self, inputs: Sequence["Node"], shape: Shape) -> None:
        self.inputs = tuple(inputs)
        self.shape = shape
        self.size = math.prod(shape)
        self.serial = next(_serial)  # later than those of its inputs

    def enclose(self) -> Interval:
        """An interval, from those of the inputs. NaN stands for no bound."""
        raise NotImplementedError

    def relax(self) -> None:
        """Prepare for `pull`, now that the intervals are known."""

    def pull(self, form: Value) -> Pulled:
        """Forms of the inputs, and an offset, that together never exceed `form` of this node."""
        raise NotImplementedError


# A node, or a constant: a value that does not depend on `x`.
Quantity: TypeAlias = Node | Value


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, inputs first."""
    found = set(roots)
    pending = list(found)
    while pending:
        fresh = set(pending.pop().inputs) - found
        found |= fresh
        pending += fresh
    return sorted(found, key=lambda node: node.serial)


def times(a: Value, b: Value) -> Value:
    """A product in which zero wins over an infinite bound."""
    return b if a is ONE else a if b is ONE else ZERO if a is ZERO or b is ZERO else scale(a, b)


def plus(a: Value, b: Value) -> Value:
    return b if a is ZERO else a if b is ZERO else a + b


def row_sums(terms: Value) -> Value:
    axes = tuple(range(1 - len(shape_of(terms)), 0))
    return reduce_sum(terms, axes=axes) if axes else terms


def by_sign(x: Value) -> tuple[Value, Value]:
    """The positive and negative parts, which add up to `x`."""
    positive = maximum(x, ZERO)
    return positive, x - positive


class Input(Node):
    is_sharp = is_box = True

    def __init__(self, lower: Value, upper: Value) -> None:
        super().__init__((), lower.shape)
        self.lower, self.upper = lower, upper

    def enclose(self) -> Interval:
        return self.lower, self.upper


class Combination(Node):
    """A sum of nodes times constants, plus a constant, all entry by entry."""

    def __init__(self, weights: dict[Node, Value], shift: Value, shape: Shape) -> None:
        super().__init__(list(weights), shape)
        self.weights = list(weights.values())
        self.shift = shift
        self.is_box = len(weights) == 1 and self.inputs[0].is_box and self.inputs[0].shape == shape
        self.is_sharp = not weights

    def enclose(self) -> Interval:
        lower = upper = self.shift
        for node, weight in zip(self.inputs, self.weights, strict=True):
            low, high = node.lower, node.upper
            if weight is not ONE:
                rises = greater_equal(weight, 0)
                low, high = where(rises, low, high), where(rises, high, low)
            lower, upper = plus(lower, times(weight, low)), plus(upper, times(weight, high))
        return lower, upper

    def pull(self, form: Value) -> Pulled:
        offset = ZERO if self.shift is ZERO else row_sums(scale(form, self.shift))
        return [form if weight is ONE else form * weight for weight in self.weights], offset


class Product(Node):
    """Of two nodes, entry by entry. Its planes are the means of McCormick's pairs."""

    is_nonlinear = True

    def __init__(self, a: Node, b: Node) -> None:
        super().__init__((a, b), broadcast_shapes(a.shape, b.shape))

    def enclose(self) -> Interval:
        a, b = self.inputs
        corners = [scale(p, q) for p in (a.lower, a.upper) for q in (b.lower, b.upper)]
        return functools.reduce(minimum, corners), functools.reduce(maximum, corners)

    def relax(self) -> None:
        a, b = self.inputs
        middle_a, middle_b = (a.lower + a.upper) / 2, (b.lower + b.upper) / 2
        slack, centre = (a.upper - a.lower) * (b.upper - b.lower) / 4, middle_a * middle_b
        is_finite = isfinite(slack + centre)
        self._slopes = where(is_finite, middle_b, ZERO), where(is_finite, middle_a, ZERO)
        self._below = where(is_finite, -centre - slack, self.lower)
        self._above = where(is_finite, slack - centre, self.upper)

    def pull(self, form: Value) -> Pulled:
        positive, negative = by_sign(form)
        offset = row_sums(scale(positive, self._below) + scale(negative, self._above))
        return [form * slope for slope in self._slopes], offset


class Narrowed(Node):
    """Equal to `formula`, and also known to lie in the interval that `rule` gives.

    A formula that suits linear forms, such as `b + max(a - b, 0)`, may suit intervals badly.
    """

    def __init__(self, formula: Node, rule: Callable[[], Interval], reads: Sequence[Node]) -> None:
        super().__init__((formula, *reads), formula.shape)
        self._rule = rule

    def enclose(self) -> Interval:
        formula = self.inputs[0]
        return intersection(self._rule(), (formula.lower, formula.upper))

    def pull(self, form: Value) -> Pulled:
        return [form], ZERO


def intersection(new: Interval, known: Interval) -> Interval:
    """`new` where it is at least as tight, and so not NaN."""
    return (
        where(greater_equal(new[0], known[0]), new[0], known[0]),
        where(greater_equal(known[1], new[1]), new[1], known[1]),
    )
