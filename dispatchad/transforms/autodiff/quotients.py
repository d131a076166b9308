"""Slopes of quotients and logarithms, by way of the logarithm of the denominator.

The slope of `y = a / b` in `b` is `-y / b`, which leaves the range of its dtype long before `y`
does. If `b` is `exp(z) - 1`, the slope in `z` is about `-y` again, but by then it has been lost.
So the sweeps step over `b`. They multiply `-y` by the slope of `log|b|` in what `b` is made of.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from dispatchad.ir import Instruction, Operand, Primitive, Value, dtype_of
from dispatchad.primitives import arithmetic, layout, ufuncs
from dispatchad.primitives.arithmetic import add, cast, divide, multiply, power, subtract, where
from dispatchad.primitives.sameness import are_same

# How many instructions a sweep steps over, at most.
_DEEPEST = 6
_LOGARITHMS: dict[Primitive, float] = {
    arithmetic.log: 1,
    ufuncs.log1p: 1,
    ufuncs.log2: 1 / ufuncs.LN2,
    ufuncs.log10: 1 / ufuncs.LN10,
}
QUOTIENTS = frozenset({divide, power, ufuncs.reciprocal, *_LOGARITHMS})

_EXPONENTIALS = frozenset({ufuncs.exp, ufuncs.exp2, ufuncs.expm1, ufuncs.cosh, ufuncs.sinh})
_NEVER_ZERO = frozenset({ufuncs.exp, ufuncs.exp2, ufuncs.cosh, power})
_PRODUCTS = frozenset({multiply, arithmetic.scale})
# These give one of their operands. Code uses them to keep a denominator away from zero.
_CHOICES = frozenset({where, ufuncs.maximum, ufuncs.minimum})
# The logarithm of each of these is a sum of multiples of its operands' logarithms.
_POWERS: dict[Primitive, tuple[float, ...]] = {
    **dict.fromkeys(_PRODUCTS, (1, 1)),
    divide: (1, -1),
    ufuncs.square: (2,),
    ufuncs.sqrt: (0.5,),
    ufuncs.reciprocal: (-1,),
    **dict.fromkeys([arithmetic.negative, arithmetic.convert, layout.reshape, layout.copy], (1,)),
}
_SIGNS: dict[Primitive, tuple[int, int]] = {add: (1, 1), subtract: (1, -1)}
_OPENED = frozenset({*_EXPONENTIALS, *_POWERS, *_SIGNS, *_CHOICES, power, layout.reduce_sum})


class Link(NamedTuple):
    """A term of a tangent: `slope` times the tangent of `node`, or else times the sum of `links`.

    That sum has the shape of `node`. If it `moves`, it has that of the node's operand instead, and
    goes through the node, which is a reshape or a sum over axes.
    """

    slope: Operand
    node: Instruction
    links: "list[Link] | None" = None
    moves: bool = False


def _varying(entry: Instruction) -> Iterator[tuple[int, Instruction]]:
    return ((i, x) for i, x in enumerate(entry.operands) if entry.tape.varies(x))


def _is_opened(x: Operand, user: Instruction) -> TypeGuard[Instruction]:
    return user.tape.varies(x) and x.primitive in _OPENED and x.dtype.kind == "f"


def _is_exp(x: Operand, user: Instruction) -> TypeGuard[Instruction]:
    return _is_opened(x, user) and x.primitive is ufuncs.exp


def _is_exponential(x: Instruction) -> bool:
    """Of powers, those count whose base is constant."""
    return x.primitive in _EXPONENTIALS or (
        x.primitive is power and not x.tape.varies(x.operands[0])
    )


def _is_never_zero(x: Value) -> bool:
    return type(x) is Instruction and x.primitive in _NEVER_ZERO and _is_exponential(x)


def _has_exponential(x: Operand, user: Instruction, depth: int = 4, summed: bool = True) -> bool:
    if not depth or not _is_opened(x, user) or (x.primitive is layout.reduce_sum and not summed):
        return False
    return _is_exponential(x) or any(_has_exponential(u, x, depth - 1, summed) for u in x.operands)


def _is_power(x: Operand, user: Instruction, depth: int = 3) -> bool:
    """Whether `x` is a power, or a multiple of one."""
    if not depth or not _is_opened(x, user):
        return False
    if x.primitive is multiply:  # a compiled graph spells out whole powers
        a, b = x.operands
        return a is b or _is_power(a, x, depth - 1) or _is_power(b, x, depth - 1)
    return x.primitive in (power, ufuncs.square)


def _is_steep(x: Operand, user: Instruction, depth: int) -> TypeGuard[Instruction]:
    """Whether `x` may be far larger or smaller than what it is made of."""
    if not depth or not _is_opened(x, user):
        return False
    if x.primitive in _SIGNS and any(_is_power(term, x) for term in x.operands):
        return True
    if x.primitive in _SIGNS or x.primitive in _CHOICES or x.primitive.linear:
        return _has_exponential(x, user)
    return not any(dtype_of(u).kind == "c" for u in x.operands)


def steps_over(entry: Instruction) -> bool:
    """Whether the sweeps take the slopes of `entry`, one of `QUOTIENTS`, from `links_of`."""
    primitive, operands = entry.primitive, entry.operands
    if entry.dtype.kind != "f":
        return False
    if primitive in _LOGARITHMS:  # `1 / b` is in range unless `b` has overflowed
        return _has_exponential(operands[0], entry, summed=False)
    last: Operand = operands[-1]
    if primitive is power and not (isinstance(last, int | float | np.floating) and last < 0):
        return False
    return _is_steep(operands[primitive is divide], entry, _DEEPEST)


def reach_of(entry: Instruction, depth: int = _DEEPEST + 2) -> Iterator[Instruction]:
    """All whose tangents the links of `entry` may need."""
    for _, x in _varying(entry):
        yield x
        if _is_steep(x, entry, depth):
            yield from reach_of(x, depth - 1)


class _Linker:
    """`value` gives what an operand stands for in the sweep: itself, or its numbers."""

    def __init__(self, value: Callable[[Operand], Any]) -> None:
        self.value = value

    def of_result(self, entry: Instruction) -> list[Link]:
        primitive, y, first = entry.primitive, self.value(entry), entry.operands[0]
        if primitive is divide:
            return self._of_quotient(entry, y)
        if primitive is ufuncs.log1p:
            return self._of_term(entry.source, 1, 1 + self.value(first), 1, _DEEPEST)
        if primitive in _LOGARITHMS:
            return [self.of_log(_LOGARITHMS[primitive], entry.source, entry, _DEEPEST)]
        slope = y * cast(entry.operands[1], entry.dtype) if primitive is power else -y
        return [self.of_log(slope, entry.source, entry, _DEEPEST)]

    def _of_quotient(self, entry: Instruction, y: Value) -> list[Link]:
        a, b = entry.operands
        assert type(b) is Instruction
        if (links := self._of_share(a, b, y)) is not None:
            return links
        if _is_opened(a, entry) and a.primitive is multiply:
            for part, other in (a.operands, a.operands[::-1]):
                if (links := self._of_share(part, b, y)) is not None:
                    return links + self._over(self.value(part), self.value(b), other, entry)
        links = [self.of_log(-y, b, entry, _DEEPEST)]
        if _is_exp(a, entry):
            return [*links, self.of_log(y, a, entry, 1)]
        if _is_opened(a, entry) and _has_exponential(a, entry):
            # A `rest` of NaN says that nothing is known where `a` overflows.
            return links + self._of_term(a, 1, self.value(b), np.nan, _DEEPEST)
        return links + self._over(1, self.value(b), a, entry)

    def _over(self, top: Operand, bottom: Value, x: Value, user: Instruction) -> list[Link]:
        return [Link(divide(top, bottom), x)] if user.tape.varies(x) else []

    def _of_share(self, part: Value, b: Instruction, y: Value) -> list[Link] | None:
        """For `part / (part + rest)`, whose two slopes in `part` would all but cancel."""
        if b.primitive not in _SIGNS or not _is_exp(part, b):
            return None
        for i, own in enumerate(b.operands):
            rest, sign = b.operands[1 - i], _SIGNS[b.primitive][1 - i]
            if are_same(part, own):
                total, others = self.value(b), self.value(rest)
                links = [self.of_log(divide(_times(sign, others), total), part, b, 1)]
                if b.tape.varies(rest):
                    inner = self._of_term(rest, sign, total, self.value(own), _DEEPEST)
                    links.append(Link(-1, b, inner))
                return [Link(y, b, links)]
        return None

    def of_log(self, slope: Operand, x: Instruction, user: Instruction, depth: int) -> Link:
        """`slope` times the tangent of `log|x|`."""
        if _is_steep(x, user, depth):
            return Link(slope, x, self._opened(x, depth - 1), x.primitive.linear)
        return Link(slope, x, [Link(divide(1, self.value(x)), x)])

    def _opened(self, x: Instruction, depth: int) -> list[Link]:
        """The tangent of `log|x|`, where `x` is steep."""
        primitive, y = x.primitive, self.value(x)
        if primitive in _EXPONENTIALS:
            return [Link(_growth_rate(primitive, y, self.value(x.source)), x.source)]
        if primitive is add and all(_is_exp(term, x) for term in x.operands):
            return self._of_two_exponentials(x)
        if primitive in _SIGNS:
            return self._of_sum(x, 1, y, None, depth)
        if primitive is layout.reduce_sum:
            total = layout.keep_axes(y, x.source.shape, x.params["axes"])
            return self._of_term(x.source, 1, total, np.nan, depth)
        if primitive is power:
            base, exponent = (cast(self.value(u), x.dtype) for u in x.operands)
            return [
                Link(arithmetic.log(base), u) if i else self.of_log(exponent, u, x, depth)
                for i, u in _varying(x)
            ]
        if primitive in _CHOICES:
            arguments = self._arguments(x)
            return [
                self.of_log(primitive.slopes[i](*arguments), u, x, depth)
                for i, u in _varying(x)
                if primitive.slopes[i] is not None
            ]
        counts = _POWERS[primitive]
        if primitive is multiply and x.operands[0] is x.operands[1]:
            counts = (2, 0)
        return [self.of_log(counts[i], u, x, depth) for i, u in _varying(x) if counts[i]]

    def _arguments(self, x: Instruction) -> list[Value]:
        """What the slopes of `x` take."""
        return [cast(self.value(u), x.dtype) for u in (x, *x.operands)]

    def _of_two_exponentials(self, x: Instruction) -> list[Link]:
        """Their shares of the sum `x` are known even if both overflow."""
        a, b = (term.source for term in x.operands if type(term) is Instruction)
        return [
            Link(divide(1, 1 + ufuncs.exp(self.value(other) - self.value(own))), own)
            for own, other in ((a, b), (b, a))
        ]

    def _of_sum(
        self, x: Instruction, weight: Operand, total: Value, rest: Operand | None, depth: int
    ) -> list[Link]:
        links = []
        for i, term in _varying(x):
            sign, others = _SIGNS[x.primitive][i], self.value(x.operands[1 - i])
            if rest is not None:
                others = others + rest
            links += self._of_term(term, _times(weight, sign), total, others, depth)
        return links

    def _of_term(
        self, x: Instruction, weight: Operand, total: Value, rest: Operand, depth: int
    ) -> list[Link]:
        """`weight` times the tangent of `x`, over a `total` that is `rest` and a term made of `x`.

        A term may be zero, so only exponentials go by their logarithm.
        """
        is_steep = _is_steep(x, x, depth) and (_is_power(x, x) or _has_exponential(x, x))
        if not is_steep or not x.primitive.slopes:
            return [Link(divide(weight, total), x)]
        if x.primitive in _SIGNS:
            return self._of_sum(x, weight, total, rest, depth - 1)
        if _is_never_zero(x):
            return [self.of_log(_share(self.value(x), weight, total, rest), x, x, 1)]
        arguments = self._arguments(x)
        if x.primitive is multiply and x.operands[0] is x.operands[1]:
            return self._of_term(x.source, _times(weight, 2 * arguments[1]), total, rest, depth - 1)
        links = []
        for i, u in _varying(x):
            if (slope := x.primitive.slopes[i]) is None:
                continue
            inner = _times(weight, slope(*arguments) if callable(slope) else slope)
            is_factor = x.primitive in _PRODUCTS and _is_never_zero(x.operands[1 - i])
            if is_factor and not _has_exponential(u, x):
                # Where the exponential has overflowed, the total is in proportion to its factor.
                alone = divide(1, arguments[1 + i])
                links.append(Link(_unless_infinite(inner, total, rest, alone), u))
            else:
                links += self._of_term(u, inner, total, rest, depth - 1)
        return links


def _times(weight: Operand, slope: Operand) -> Operand:
    for sign, x in ((weight, slope), (slope, weight)):
        if type(sign) is int:
            return x if sign == 1 else sign * x
    return arithmetic.scale(weight, slope)


def _unless_infinite(top: Operand, total: Value, rest: Operand, otherwise: Operand) -> Value:
    """`top / total`, or where `top` is infinite `otherwise`, which is NaN if `rest` is so too."""
    otherwise = otherwise + 0 * cast(rest, dtype_of(total))
    return where(ufuncs.isinf(top), otherwise, divide(top, total))


def _share(exponential: Value, weight: Operand, total: Value, rest: Operand) -> Value:
    """The part of the total that `weight * exponential` is."""
    if type(weight) is int and weight == -1:  # so that the next order sees the sum's own term
        return -_unless_infinite(exponential, total, rest, -1)
    return _unless_infinite(_times(weight, exponential), total, rest, 1)


def _growth_rate(primitive: Primitive, y: Value, z: Value) -> Operand:
    """The slope of `log|y|`, where `y` is the exponential `primitive(z)`."""
    if primitive is ufuncs.expm1:
        return divide(-1, ufuncs.expm1(-z))
    if primitive in (ufuncs.cosh, ufuncs.sinh):
        return ufuncs.tanh(z) if primitive is ufuncs.cosh else divide(1, ufuncs.tanh(z))
    return 1 if primitive is ufuncs.exp else ufuncs.LN2


def links_of(entry: Instruction, numeric: bool) -> list[Link]:
    """The tangent of a quotient for which `steps_over` holds."""
    return _Linker(_numbers if numeric else lambda x: x).of_result(entry)


def _numbers(x: Operand) -> Operand:
    return x.value if type(x) is Instruction else x
