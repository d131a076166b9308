"""Whether an instruction is linear in the operands that vary."""

from collections.abc import Container

import numpy as np

from dispatchad.ir import Instruction, Primitive
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import arithmetic, ufuncs
from dispatchad.primitives.operation import Transpose

# For each primitive, the groups of operands in which it is linear, taken together.
_GROUPS: dict[Primitive, tuple[set[int], ...]] = {
    **dict.fromkeys([arithmetic.add, arithmetic.subtract], ({0, 1},)),
    **dict.fromkeys([arithmetic.multiply, arithmetic.scale], ({0}, {1})),
    **dict.fromkeys(
        [arithmetic.divide, arithmetic.negative, arithmetic.convert, arithmetic.imag], ({0},)
    ),
    **dict.fromkeys([ufuncs.positive, ufuncs.deg2rad, ufuncs.rad2deg], ({0},)),
    arithmetic.where: ({1, 2},),
}
# Libraries check their input with these. They say the same of every finite value.
FINITENESS_TESTS = frozenset({ufuncs.isfinite, ufuncs.isnan, ufuncs.isinf})


def _groups(entry: Instruction) -> tuple[set[int], ...]:
    primitive, operands = entry.primitive, entry.operands
    if primitive is arithmetic.power and np.all(concrete(operands[1]) == 1):
        return ({0},)
    if primitive in _GROUPS or not primitive.differentiable:
        return _GROUPS.get(primitive, ())
    positions = [i for i in range(len(operands)) if type(primitive.rule(i)) is Transpose]
    return (set(positions),) if primitive.linear else tuple({i} for i in positions)


def fault_of(entry: Instruction, varying: Container[Instruction]) -> str | None:
    """How `entry` fails to be linear in `varying`: "nonlinear", "affine", or None."""
    moving = {i for i, x in enumerate(entry.operands) if type(x) is Instruction and x in varying}
    group = next((group for group in _groups(entry) if moving <= group), None)
    if group is None or entry.dtype.kind not in "fc":
        return "nonlinear"
    return "affine" if any(np.any(concrete(entry.operands[i])) for i in group - moving) else None
