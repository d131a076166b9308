"""Arithmetic on nodes and constants, in terms of the few kinds of node that there are.

It recognises compound formulas, such as `1 / (1 + exp(-x))` and `x * (x > 0)`, that are held more
tightly as a whole than in parts. A choice that reads a constant's value goes through `decide`,
since an enclosing tape may be replayed with another.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

from dispatchad.bounding import curves
from dispatchad.bounding.curves import Univariate
from dispatchad.bounding.linear import Linear
from dispatchad.bounding.nodes import (
    FLOAT,
    ONE,
    ZERO,
    Combination,
    Interval,
    Narrowed,
    Node,
    Product,
    Quantity,
    plus,
    times,
)
from dispatchad.errors import InputError
from dispatchad.ir import Operand, Shape, Value, shape_of
from dispatchad.primitives import arithmetic, layout, ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.elementwise import Elementwise, broadcast_shapes
from dispatchad.primitives.indexing import join, read
from dispatchad.primitives.region import along
from dispatchad.primitives.ufuncs import equal, greater, less, logical_and, logical_not
from dispatchad.tracking.conditions import decide, every, insist

_Term: TypeAlias = tuple[Value, Quantity]  # a weight, and what it multiplies
# A result of this type is a node if the argument of this type is one.
Q = TypeVar("Q", Node, Quantity)

POSITIVE = (0, math.inf)
_EXP = Univariate.of(ufuncs.exp)
_SOFTPLUS = Univariate.of(ufuncs.logaddexp, ZERO)
_LOGISTIC = Univariate(_SOFTPLUS.slope, lambda x: _SOFTPLUS.slope(x) * _SOFTPLUS.slope(-x))


def _always(mask: Value) -> bool:
    return decide(every(mask))


def as_line(x: Node) -> tuple[Node, Value, Value]:
    """`x` as `slope * base + shift`."""
    if type(x) is Combination and len(x.inputs) == 1:
        return x.inputs[0], x.weights[0], x.shift
    return x, ONE, ZERO


@overload
def combine(first: tuple[Value, Node], /, *others: _Term) -> Node: ...
@overload
def combine(first: _Term, second: tuple[Value, Node], /) -> Node: ...
@overload
def combine(*terms: _Term) -> Quantity: ...
def combine(*terms: _Term) -> Quantity:
    """The sum of weights times nodes or constants. A constant, if there are no nodes."""
    weights: dict[Node, Value] = {}
    shift, shape = ZERO, broadcast_shapes(*[part.shape for term in terms for part in term])
    for weight, x in terms:
        if isinstance(x, Node):
            base, slope, x = as_line(x)
            weights[base] = plus(weights.get(base, ZERO), times(weight, slope))
        shift = plus(shift, times(weight, x))
    return Combination(weights, shift, shape) if weights else layout.broadcast_to(shift, shape)


def add(a: Quantity, b: Q) -> Q:
    return combine((ONE, a), (ONE, b))


def subtract(a: Quantity, b: Q) -> Q:
    return combine((ONE, a), (-ONE, b))


def negative(x: Q) -> Q:
    return combine((-ONE, x))


def complement(mask: Q) -> Q:
    return subtract(ONE, mask)


def _ends(x: Quantity) -> Interval:
    return (x.lower, x.upper) if isinstance(x, Node) else (x, x)


def _narrowed(formula: Node, rule: Callable[[], Interval], *reads: Quantity) -> Node:
    return Narrowed(formula, rule, [x for x in reads if isinstance(x, Node)])


def _rising_in_both(formula: Node, primitive: Elementwise, a: Quantity, b: Quantity) -> Node:
    def rule() -> Interval:
        lower, upper = map(primitive, _ends(a), _ends(b))
        return lower, upper

    return _narrowed(formula, rule, a, b)


# Kinks.
def maximum(a: Any, b: Any) -> Node:
    if not isinstance(a, Node):
        a, b = b, a
    if not isinstance(b, Node):
        return curves.Rectifier(a, b)
    return _rising_in_both(add(b, curves.Rectifier(subtract(a, b), ZERO)), ufuncs.maximum, a, b)


def minimum(a: Quantity, b: Quantity) -> Node:
    return negative(maximum(negative(a), negative(b)))


def absolute(x: Node) -> Node:
    def rule() -> Interval:
        nearest = ufuncs.maximum(ufuncs.maximum(x.lower, -x.upper), ZERO)
        return nearest, ufuncs.maximum(-x.lower, x.upper)

    return _narrowed(combine((2 * ONE, curves.Rectifier(x, ZERO)), (-ONE, x)), rule, x)


# Products and choices.
def square(x: Q) -> Q:
    return curves.Valley(x, Univariate.of(ufuncs.square)) if isinstance(x, Node) else x * x


def multiply(a: Q, b: Quantity) -> Q:
    if not isinstance(a, Node):
        return combine((a, b))
    if not isinstance(b, Node):
        return combine((b, a))
    if a is b:
        return square(a)
    return _gated(a, b) or _gated(b, a) or Product(a, b)


def _gated(gate: Node, x: Node) -> Any:
    """The product, if `gate` is a step in the node of which `x` is an affine function."""
    step, height, level = as_line(gate)
    if type(step) is not curves.Heaviside:
        return None
    switch = step.inputs[0]
    (base, rate, start), (own_base, slope, shift) = as_line(switch), as_line(x)
    if base is not own_base:
        return None
    if not _always(logical_and(ufuncs.not_equal(rate, 0), ufuncs.isfinite(start + shift))):
        return None
    ratio = slope / rate  # x = ratio * switch + jump
    jump = shift - ratio * start
    ramp = curves.Rectifier(switch, ZERO)
    return combine((height * ratio, ramp), (height * jump, step), (level, x))


def choose(mask: Quantity, a: Quantity, b: Quantity) -> Any:
    """`np.where`, for a mask of zeros and ones."""
    if not isinstance(mask, Node):
        return combine((mask, a), (1 - mask, b))

    def rule() -> Interval:
        (a_low, a_high), (b_low, b_high) = _ends(a), _ends(b)
        is_on, is_off = greater(mask.lower, 0.5), less(mask.upper, 0.5)
        return (
            where(is_on, a_low, where(is_off, b_low, ufuncs.minimum(a_low, b_low))),
            where(is_on, a_high, where(is_off, b_high, ufuncs.maximum(a_high, b_high))),
        )

    if isinstance(a, Node) or isinstance(b, Node):
        return _narrowed(add(b, multiply(mask, _gap(mask, a, b))), rule, mask, a, b)
    if _always(ufuncs.isfinite(a - b)):
        return combine((a - b, mask), (ONE, b))
    return _narrowed(add(multiply(mask, a), multiply(complement(mask), b)), rule, mask)


def _gap(mask: Node, a: Quantity, b: Quantity) -> Quantity:
    """`a - b`, in terms of the difference that `mask` tests if that is of the same pair."""
    gap, step = subtract(a, b), as_line(mask)[0]
    if type(step) is curves.Heaviside:
        tested = step.inputs[0]
        for sign in (ONE, -ONE):
            if _is_multiple(gap, sign, tested):
                return combine((sign, tested))
    return gap


def _is_multiple(x: Any, factor: Value, other: Node) -> bool:
    if type(other) is not Combination or set(x.inputs) != set(other.inputs):
        return False
    if len(x.inputs) < 2 or x.shape != other.shape:
        return False
    weights = dict(zip(other.inputs, other.weights, strict=True))
    pairs = [(w, weights[node]) for node, w in zip(x.inputs, x.weights, strict=True)]
    return all(_always(equal(p, factor * q)) for p, q in [*pairs, (x.shift, other.shift)])


# Exponentials, logarithms and quotients.
def exp(x: Node) -> Node:
    return curves.Convex(x, _EXP)


def softplus(x: Node) -> Node:
    return curves.Convex(x, _SOFTPLUS)


def logistic(x: Node) -> Node:
    return curves.Sigmoid(x, _LOGISTIC)


def _one_plus_exp(x: Node) -> tuple[Value, Node] | None:
    """`c` and `z` such that `x` is `c * (1 + exp(z))` with `c` positive, if there are such."""
    base, slope, shift = as_line(x)
    if type(base) is not curves.Convex or base.function is not _EXP or shift is ZERO:
        return None
    if not _always(logical_and(greater(slope, 0), greater(shift, 0))):
        return None
    return shift, add(arithmetic.log(slope / shift), base.inputs[0])


def log(x: Node) -> Node:
    if (found := _one_plus_exp(x)) is not None:
        return add(arithmetic.log(found[0]), softplus(found[1]))
    return curves.Concave(x, Univariate.of(arithmetic.log), name="a logarithm", domain=POSITIVE)


def sqrt(x: Node) -> Node:
    return curves.Concave(x, Univariate.of(ufuncs.sqrt), name="a square root", domain=POSITIVE)


def logaddexp(a: Any, b: Any) -> Node:
    if not isinstance(a, Node):
        a, b = b, a
    return _rising_in_both(add(b, softplus(subtract(a, b))), ufuncs.logaddexp, a, b)


def reciprocal(x: Node) -> Node:
    if (found := _one_plus_exp(x)) is not None:
        return combine((1 / found[0], logistic(negative(found[1]))))
    return curves.Reciprocal(x)


def divide(a: Quantity, b: Quantity) -> Any:
    if not isinstance(b, Node):
        return combine((1 / b, a))
    if isinstance(a, Node) and as_line(a)[0] is as_line(b)[0] and _one_plus_exp(b):
        (_, slope, shift), (_, rate, start) = as_line(a), as_line(b)
        return combine((slope / rate, ONE), (shift - start * slope / rate, reciprocal(b)))
    return multiply(a, reciprocal(b))


# Powers.
def power(x: Any, exponent: Quantity) -> Quantity:
    if not isinstance(exponent, Node):
        is_negative = less(exponent, 0)
        if not _always(logical_not(is_negative)):
            inverse = reciprocal(_masked(is_negative, x))
            x = inverse if _always(is_negative) else choose(cast(is_negative, FLOAT), inverse, x)
        return _positive_power(x, where(is_negative, -exponent, exponent))
    if isinstance(x, Node):
        return exp(multiply(exponent, log(x)))
    insist(greater(x, 0), InputError("to be bounded, c ** x needs a positive base c"))
    return exp(multiply(exponent, arithmetic.log(x)))


def _masked(mask: Value, x: Node) -> Node:
    """`x`, with a harmless 1 outside the mask."""
    return choose(cast(mask, FLOAT), x, ONE) if shape_of(mask) else x


def _positive_power(x: Node, exponent: Value) -> Quantity:
    parity = ufuncs.remainder(exponent, 2)
    is_even, is_odd = equal(parity, 0), equal(parity, 1)
    is_fraction = logical_not(ufuncs.logical_or(is_even, is_odd))
    is_root = logical_and(is_fraction, less(exponent, 1))
    kinds = [
        (is_even, curves.Valley, None),
        (is_odd, curves.Cubic, None),
        (is_root, curves.Concave, POSITIVE),
        (ufuncs.logical_xor(is_fraction, is_root), curves.Convex, POSITIVE),
    ]
    terms = []
    for mask, kind, domain in kinds:
        if not _always(logical_not(mask)):
            function = Univariate.of(arithmetic.power, exponent)
            curve = kind(
                _masked(mask, x), function, exponent, name="a fractional power", domain=domain
            )
            terms.append((cast(mask, FLOAT), curve))
    return combine(*terms) if terms else multiply(x, exponent)  # an empty exponent


# Reductions and matrix products.
def reshaped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else Linear(layout.reshape, [x], {"old": x.shape, "new": shape})


def _part(x: Node, part: int | range) -> Node:
    return Linear(read, [x], {"at": along(x.shape, -1, part)})


def fold(pair: Callable[[Node, Node], Node], x: Node, axes: Shape) -> Node:
    """A reduction over axes that are not empty, as a tournament of pairs."""
    kept, gone = layout.without_axes(x.shape, axes), [len(x.shape) + axis for axis in axes]
    order = (*[axis for axis in range(len(x.shape)) if axis not in gone], *gone)
    x = Linear(layout.transpose, [x], {"order": order}) if x.shape else x
    x = reshaped(x, (*kept, math.prod(x.shape[len(kept) :])))
    while (count := x.shape[-1]) > 1:
        half = count // 2
        winners = pair(_part(x, range(half)), _part(x, range(half, 2 * half)))
        if count % 2:
            params = {"axis": -1, "parts": (range(half), range(half, half + 1))}
            winners = Linear(join, [winners, _part(x, range(count - 1, count))], params)
        x = winners
    return reshaped(x, kept)


def _unshaped(x: Node) -> Node:
    while type(x) is Linear and x.primitive in (layout.reshape, layout.copy):
        x = x.inputs[0]
    return x


def matmul(a: Node, b: Node) -> Node:
    left = reshaped(a, (*a.shape, 1))
    is_own_dot = _unshaped(a) is _unshaped(b) and a.shape == (1, a.size) and b.shape == (a.size, 1)
    right = left if is_own_dot else reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    return Linear(layout.reduce_sum, [multiply(left, right)], {"axes": (-2,)})


def as_node(x: Node | Operand) -> Node:
    return x if isinstance(x, Node) else Combination({}, cast(x, FLOAT), shape_of(x))
