"""Which instructions can make a function jump, or have a kink, and where they do.

A rule takes an instruction's result and operands. It gives a *side*, a number that stays the same
until the surface is crossed, and a *level*, a smooth function that is constant on the surface.
"""

from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

import numpy as np

from dispatchad.ir import Instruction, Operand, Value, dtype_of
from dispatchad.ir.walks import backward_slice
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import imag, where
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.reductions import argmax, reduce_max
from dispatchad.solvers.building import row

Rule: TypeAlias = Callable[..., tuple[Value, Value]]


def _step(y: Value, x: Value) -> tuple[Value, Value]:
    return y, x


def _comparison(y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    return y, a - b


def _tie(y: Value, a: Value, b: Operand = 0) -> tuple[Value, Value]:
    """A tie is a side of its own, as the slope there is the mean of the two others."""
    return ufuncs.sign(a - b), a - b


def _through_zero(x: Value) -> tuple[Value, Value]:
    return ufuncs.less(x, 0), x


def _wrap(y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    return ufuncs.rint((a - y) / b), a / b


def _knot(y: Value, table: Value, x: Value) -> tuple[Value, Value]:
    below = row(table, ufuncs.maximum(y - 1, 0))
    above = row(table, ufuncs.minimum(y, table.shape[0] - 1))
    is_lower = ufuncs.less(ufuncs.absolute(x - below), ufuncs.absolute(above - x))
    return y, x - where(is_lower, below, above)


def _lead(x: Value) -> tuple[Value, Value]:
    """Which element is the largest, and by how much."""
    which = argmax(x)
    is_first = ufuncs.equal(reshape_to(which, (*which.shape, 1)), np.arange(x.shape[-1]))
    first, second = (reduce_max(one, axes=(-1,)) for one in (x, where(is_first, -np.inf, x)))
    return which, first - second


_JUMPS: dict[str, Rule] = {
    "floor_divide": lambda y, a, b: (y, a / b),
    "remainder": _wrap,
    "fmod": _wrap,
    "heaviside": lambda y, x, at_zero: _tie(y, x),
    "copysign": lambda y, a, b: (ufuncs.signbit(b), b),
    "arctan2": lambda y, a, b: (ufuncs.signbit(a), a),
    "searchsorted": _knot,
    "argmax": lambda y, x: _lead(x),
    "argmin": lambda y, x: _lead(-x),
}
_JUMPS |= dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], _comparison)
_JUMPS |= dict.fromkeys(["sign", "signbit", "floor", "ceil", "trunc", "rint"], _step)
_KINKS: dict[str, Rule] = dict.fromkeys(
    ["absolute", "fabs", "maximum", "minimum", "fmax", "fmin"], _tie
)
_POLES: dict[str, Rule] = {
    "divide": lambda y, a, b: _through_zero(b),
    "reciprocal": lambda y, x: _through_zero(x),
    "power": lambda y, x, exponent: _through_zero(x),
    "tan": lambda y, x: (ufuncs.rint(x / np.pi), x),
}
# These turn a pole into a jump.
_SATURATING = ("arctan", "tanh", "expit", "erf", "erfc", "ndtr")
_WITH_BRANCH_CUT = ("log", "log2", "log10", "log1p", "sqrt", "power", "arctan", "arcsin", "arccos")
_LENGTHS = ("absolute", "fabs", "sqrt", "hypot")
_KEEP_ZEROS = ("multiply", "scale", "square", "negative", "broadcast", "reshape", "slice", "power")


def _is_length(x: Value) -> bool:
    """Whether it can touch zero with a kink, as the denominator of `v / abs(v)` does."""
    if type(x) is not Instruction:
        return False
    name = x.primitive.name
    is_root = (
        name == "power" and type(x.operands[1]) is not Instruction and np.any(x.operands[1] % 1)
    )
    return (
        name in _LENGTHS
        or bool(is_root)
        or (name in _KEEP_ZEROS and any(map(_is_length, x.operands)))
    )


def _rule_for(entry: Instruction, varying: Container[Value], with_kinks: bool) -> Rule | None:
    name, operands = entry.primitive.name, entry.operands
    if any(dtype_of(x).kind == "c" for x in operands):
        has_cut = name in _WITH_BRANCH_CUT and dtype_of(operands[0]).kind == "c"
        return (lambda y, z, *_: (ufuncs.signbit(imag(z)), imag(z))) if has_cut else None
    if name == "convert" and entry.dtype.kind in "iu":
        return _step
    if name == "divide" and all(type(x) is Instruction and x in varying for x in operands):
        return (lambda y, a, b: _through_zero(a)) if _is_length(operands[1]) else None
    if with_kinks and name in ("max", "min") and entry.params["axes"] == (-1,):
        return _JUMPS[f"arg{name}"]
    return _JUMPS.get(name) or (_KINKS.get(name) if with_kinks else None)


def switches_in(
    instructions: Sequence[Instruction], varying: Container[Value], with_kinks: bool
) -> dict[Instruction, list[Rule]]:
    """The rules of each instruction that has a surface which the `varying` values can cross."""
    saturating = [x for x in instructions if x.primitive.name in _SATURATING]
    before_saturating = backward_slice(instructions, saturating, (), lambda x: x.operands).needed
    found = {}
    for entry in instructions:
        moves = [type(x) is Instruction and x in varying for x in entry.operands]
        if any(moves) and not entry.primitive.graphs:
            name = entry.primitive.name
            has_pole = (
                entry in before_saturating and entry.dtype.kind == "f" and moves[name == "divide"]
            )
            rules = [_rule_for(entry, varying, with_kinks), _POLES.get(name) if has_pole else None]
            found[entry] = [rule for rule in rules if rule is not None]
    return found
