"""Even powers of roots. They are smooth at zero, where the root is not.

So such a power takes its slope from a formula without the root. On its way to being squared, the
root may have been scaled, and its entries may have been picked or rearranged.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Instruction, Operand, Recording, Value, shape_of
from dispatchad.ir.forgetting import LOOK_BACK
from dispatchad.ir.walks import apply_again
from dispatchad.primitives import arithmetic, indexing, layout, ufuncs
from dispatchad.primitives.arithmetic import cast, divide, imag, power, real, with_slope_of
from dispatchad.primitives.sameness import are_same, are_same_step
from dispatchad.tracking.conditions import is_speculating

# How many roots within roots are taken out. A loop may nest any number.
_LEVELS = 3
_ROOTS = frozenset({ufuncs.sqrt, ufuncs.hypot, ufuncs.absolute, ufuncs.fabs})
_SCALINGS = frozenset({arithmetic.multiply, divide, arithmetic.negative})
_MOVES = frozenset(
    {indexing.read, indexing.take, layout.reshape, layout.transpose, layout.broadcast}
)
_COPIES = frozenset({ufuncs.positive, layout.copy, arithmetic.convert})
_SHIFTS = frozenset({arithmetic.add, arithmetic.subtract})  # which count if they are by zero
# An array that is put together from roots is a root too: that of their squares.
_MERGES = frozenset({indexing.join, arithmetic.where})
_ONE_WAY = (_SCALINGS | _MOVES | _COPIES | _SHIFTS) - {arithmetic.multiply}
_FOLLOWED = _ROOTS | _ONE_WAY | _MERGES | {arithmetic.multiply, power}


class _Scaled(NamedTuple):
    """A root, and the steps from it to some value: each with the position that leads back."""

    root: Instruction
    steps: tuple[tuple[Instruction, int], ...]

    @property
    def moves(self) -> list[Instruction]:
        return [step for step, _ in self.steps if step.primitive in _MOVES]

    def is_multiple_of(self, other: "_Scaled") -> bool:
        ours, theirs = self.moves, other.moves
        return (
            len(ours) == len(theirs)
            and all(a.source.shape == b.source.shape for a, b in zip(ours, theirs, strict=True))
            and all(map(are_same_step, ours, theirs))
            and are_same(self.root, other.root)
        )

    def moved(self, x: Value, start: int = 0) -> Value:
        """The entries of `x` that go with the value's own, if `x` enters before step `start`."""
        for step, _ in self.steps[start:]:
            if step.primitive in _MOVES and shape_of(x):
                whole = layout.broadcast_to(x, step.source.shape)
                x = apply_again(step, [whole, *step.operands[1:]])
        return x

    def scaled(self, x: Value, levels: int) -> Value:
        """`x` with the root's factors, one at a time: their product may be out of range."""
        for place, (step, position) in enumerate(self.steps):
            if step.primitive is arithmetic.negative:
                x = -x
            elif step.primitive in _SCALINGS:
                factor = self.moved(step.operands[1 - position], place)
                x = divide(x, factor) if step.primitive is divide else multiply(x, factor, levels)
        return x


def _may_have_root(x: Operand) -> bool:
    """A quick look, at which most products and powers stop."""
    for _ in range(LOOK_BACK + 1):
        if type(x) is not Instruction:
            return False
        if x.primitive not in _ONE_WAY:
            return x.primitive in _FOLLOWED
        if x.primitive in _SHIFTS and type(x.operands[1]) is Instruction:
            return False
        x = x.operands[0]
    return False


def _is_forgotten(x: Operand) -> bool:
    return type(x) is Instruction and x.value is None and isinstance(x.tape, Recording)


def _roots_under(x: Operand, merged: int, depth: int = LOOK_BACK) -> Iterator[_Scaled]:
    """Also through `merged` levels of arrays that are put together, at a look for each piece."""
    if type(x) is not Instruction or not x.active or x.primitive not in _FOLLOWED:
        return
    if x.primitive in _MERGES:
        if merged and not x.tape.closed and _merged_squares(x, merged - 1) is not None:
            yield _Scaled(x, ())
    elif x.primitive in _ROOTS or (x.primitive is power and _constant(x.operands[1]) == 0.5):
        if not any(map(_is_forgotten, x.operands)):
            yield _Scaled(x, ())
    elif depth:
        for position in _ways_back(x):
            for root, steps in _roots_under(x.operands[position], merged, depth - 1):
                if not any(map(_is_forgotten, x.operands)):
                    yield _Scaled(root, (*steps, (x, position)))


def _ways_back(x: Instruction) -> tuple[int, ...]:
    """The operands that `x` is a multiple of."""
    if x.primitive in _SHIFTS:
        return (0,) if _constant(x.operands[1]) == 0 else ()
    if x.primitive is arithmetic.convert:
        return (0,) if x.dtype.kind == "c" or x.source.dtype.kind != "c" else ()
    return () if x.primitive is power else (0, 1) if x.primitive is arithmetic.multiply else (0,)


class _Squares(dict[int, Value | None]):
    """By id, what `_merged_squares` gave: a loop may square an array's entries one by one."""


def _merged_squares(x: Instruction, levels: int) -> Value | None:
    """The square of `x` from those of its pieces, or None if no piece is a root."""
    known = _Squares() if is_speculating() else x.tape.states.of(_Squares)
    start = int(x.primitive is arithmetic.where)
    if id(x) not in known:
        known[id(x)], pieces = None, x.operands[start:]
        has_root = any(any(_roots_under(piece, levels)) for piece in pieces)
        if has_root and not any(map(_is_forgotten, x.operands)):
            with np.errstate(all="ignore"):
                squares = [
                    multiply(p, p, levels) for p in (cast(piece, x.dtype) for piece in pieces)
                ]
            known[id(x)] = apply_again(x, [*x.operands[:start], *squares])
    return known[id(x)]


def _constant(x: Operand) -> float | None:
    return float(x) if isinstance(x, int | float | np.integer | np.floating) else None


def _product(a: _Scaled, b: _Scaled, like: Instruction, levels: int) -> Value:
    """The product of two multiples of one root, without that root."""
    root = a.root
    dtype = np.result_type(root.dtype, like.dtype)
    if root.primitive in _MERGES or root.primitive in (ufuncs.sqrt, power):
        radicand = _merged_squares(root, levels) if root.primitive in _MERGES else root.source
        assert radicand is not None
        return b.scaled(a.scaled(cast(a.moved(radicand), dtype), levels), levels)
    sides = list(root.operands)
    if root.primitive is ufuncs.absolute and root.source.dtype.kind == "c":
        sides = [real(root.source), imag(root.source)]
    sides = [cast(a.moved(side), dtype) for side in sides]
    first, *others = [multiply(a.scaled(x, levels), b.scaled(x, levels), levels) for x in sides]
    return first + others[0] if others else first


def _smoothed(
    result: Instruction, a: _Scaled, b: _Scaled, half: int = 1, levels: int = _LEVELS
) -> Value:
    with np.errstate(all="ignore"):  # the function itself does not compute this
        formula = _product(a, b, result, levels - 1)
        formula = cast(formula if half == 1 else formula**half, result.dtype)
        return with_slope_of(result, formula)


def multiply(a: Value, b: Value, levels: int = _LEVELS) -> Value:
    product = arithmetic.multiply.pair(a, b)
    if levels and _may_have_root(b) and _may_have_root(a) and type(product) is Instruction:
        merged = levels if a is b else 0
        for right in _roots_under(b, merged):
            for left in _roots_under(a, merged):
                if left.is_multiple_of(right):
                    return _smoothed(product, left, right, 1, levels)
    return product


def as_power(result: Value, base: Value, exponent: Operand) -> Value:
    """`result`, which is `base ** exponent`."""
    if not _may_have_root(base) or type(result) is not Instruction:
        return result
    count = _constant(exponent)
    is_argument = type(exponent) is Instruction and not exponent.active and not exponent.shape
    if not is_argument and (count is None or not 0 < count < np.inf or count % 2):
        return result
    found = next(_roots_under(base, _LEVELS), None)
    if found is None:
        return result
    if count is not None:
        return _smoothed(result, found, found, int(count) // 2)
    # A replay may be given any exponent. Only a square has a second derivative to lose.
    either = arithmetic.where(ufuncs.equal(exponent, 2), _smoothed(result, found, found), result)
    return with_slope_of(result, either)
