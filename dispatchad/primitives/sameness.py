"""Recognising a value that a function has computed twice."""

import numpy as np

from dispatchad.ir import Instruction, Operand

_DEEPEST = 6


def are_same(a: Operand, b: Operand, depth: int = _DEEPEST) -> bool:
    """Whether the two are equal at every input, as far as a short look back can tell."""
    if a is b:
        return True
    if type(a) is Instruction and type(b) is Instruction:
        is_alike = depth > 0 and are_same_step(a, b, depth)
        return is_alike and are_same(a.operands[0], b.operands[0], depth - 1)
    return type(a) is type(b) and np.array_equal(a, b)  # type: ignore[arg-type]


def are_same_step(a: Instruction, b: Instruction, depth: int = _DEEPEST) -> bool:
    """Whether the two do the same to their first operands."""
    primitive = a.primitive
    if primitive is not b.primitive or primitive.can_fail or primitive.writes:
        return False
    if not (primitive.linear or primitive.broadcasts):  # others' parameters may not be comparable
        return False
    if a.dtype != b.dtype or a.params != b.params or len(a.operands) != len(b.operands):
        return False
    pairs = zip(a.operands[1:], b.operands[1:], strict=True)
    return all(are_same(x, y, depth - 1) for x, y in pairs)
