"""Even powers of roots. They are smooth at zero, where the root is not.

So such a power takes its slope from a formula without the root. On its way to being squared, the
root may have been scaled, and its entries may have been picked or rearranged.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

import numpy as np

from dispatchad.ir import Instruction, Operand, Recording, Value, shape_of
from dispatchad.ir.walks import apply_again
from dispatchad.primitives import arithmetic, indexing, layout, ufuncs
from dispatchad.primitives.arithmetic import cast, divide, imag, power, real, with_slope_of
from dispatchad.primitives.sameness import are_same, are_same_step

# How many instructions may lie between a root and its square.
_DEEPEST = 5
_ROOTS = frozenset({ufuncs.sqrt, ufuncs.hypot, ufuncs.absolute, ufuncs.fabs})
_SCALINGS = frozenset({arithmetic.multiply, divide, arithmetic.negative})
_MOVES = frozenset(
    {indexing.read, indexing.take, layout.reshape, layout.transpose, layout.broadcast}
)
_COPIES = frozenset({ufuncs.positive, layout.copy, arithmetic.convert})
_FOLLOWED = _ROOTS | _SCALINGS | _MOVES | _COPIES | {power}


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

    def scaled(self, x: Value) -> Value:
        """`x` with the root's factors, one at a time: their product may be out of range."""
        for place, (step, position) in enumerate(self.steps):
            if step.primitive is arithmetic.negative:
                x = -x
            elif step.primitive in _SCALINGS:
                factor = self.moved(step.operands[1 - position], place)
                x = divide(x, factor) if step.primitive is divide else multiply(x, factor)
        return x


def _is_followed(x: Operand) -> TypeGuard[Instruction]:
    return type(x) is Instruction and x.active and x.primitive in _FOLLOWED


def _is_forgotten(x: Operand) -> bool:
    return type(x) is Instruction and x.value is None and isinstance(x.tape, Recording)


def _roots_under(x: Operand, depth: int = _DEEPEST) -> Iterator[_Scaled]:
    if not _is_followed(x) or any(map(_is_forgotten, x.operands)):
        return
    if x.primitive in _ROOTS or x.primitive is power:
        if x.primitive is not power or _constant(x.operands[1]) == 0.5:
            yield _Scaled(x, ())
    elif depth and (x.dtype.kind == "c" or x.primitive is not arithmetic.convert or _was_real(x)):
        for position in range(2 if x.primitive is arithmetic.multiply else 1):
            for root, steps in _roots_under(x.operands[position], depth - 1):
                yield _Scaled(root, (*steps, (x, position)))


def _was_real(conversion: Instruction) -> bool:
    return conversion.source.dtype.kind != "c"


def _constant(x: Operand) -> float | None:
    return float(x) if isinstance(x, int | float | np.integer | np.floating) else None


def _product(a: _Scaled, b: _Scaled, like: Instruction) -> Value:
    """The product of two multiples of one root, without that root."""
    root = a.root
    dtype = np.result_type(root.dtype, like.dtype)
    if root.primitive in (ufuncs.sqrt, power):
        return b.scaled(a.scaled(cast(a.moved(root.source), dtype)))
    sides = list(root.operands)
    if root.primitive is ufuncs.absolute and root.source.dtype.kind == "c":
        sides = [real(root.source), imag(root.source)]
    sides = [cast(a.moved(side), dtype) for side in sides]
    first, *others = [multiply(a.scaled(side), b.scaled(side)) for side in sides]
    return first + others[0] if others else first


def _smoothed(result: Instruction, a: _Scaled, b: _Scaled, half: int = 1) -> Value:
    with np.errstate(all="ignore"):  # the function itself does not compute this
        formula = _product(a, b, result)
        formula = cast(formula if half == 1 else formula**half, result.dtype)
        return with_slope_of(result, formula)


def multiply(a: Value, b: Value) -> Value:
    product = arithmetic.multiply.pair(a, b)
    # Most products stop here, so the first test is spelled out.
    if type(b) is not Instruction or b.primitive not in _FOLLOWED:
        return product
    if _is_followed(a) and type(product) is Instruction:
        for right in _roots_under(b):
            for left in _roots_under(a):
                if left.is_multiple_of(right):
                    return _smoothed(product, left, right)
    return product


def as_power(result: Value, base: Value, exponent: Operand) -> Value:
    """`result`, which is `base ** exponent`."""
    if not _is_followed(base) or type(result) is not Instruction:
        return result
    count = _constant(exponent)
    if count is None or not 0 < count < np.inf or count % 2:
        return result
    found = next(_roots_under(base), None)
    return result if found is None else _smoothed(result, found, found, int(count) // 2)
