"""A tape that simplifies as it records: shared subexpressions, folded constants, rewrites.

Its instructions are also in a normal form for the back ends. Every constant has a dtype, and the
operands of an elementwise primitive have the dtypes that it computes in.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Array, DType, Instruction, Operand, Params, Primitive, Tape, Value
from dispatchad.ir.instruction import without_hints
from dispatchad.ir.tape import ABOVE_EVERY_RECORDING
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.layout import broadcast, broadcast_to
from dispatchad.transforms.optimise.constants import compact
from dispatchad.transforms.optimise.rewrites import REWRITES

_COMPARED_BY_CONTENT = 1024


class SimplifyingTape(Tape):
    def __init__(self, level: int = ABOVE_EVERY_RECORDING) -> None:
        super().__init__(level)
        self._known: dict[tuple[object, ...], tuple[Value, object]] = {}
        self._compact: dict[int, tuple[Array, Array]] = {}

    def record(self, primitive: Primitive, operands: tuple[Operand, ...], params: Params) -> Value:
        params = without_hints(params)
        key = (primitive, *map(_identity, operands), *params.items())
        found = self._known.get(key)
        if found is None:
            # The operands are kept too, as some are known by their id.
            found = self._known[key] = (self._simplified(primitive, operands, params), operands)
        return found[0]

    def release(self) -> None:
        super().release()
        self._known, self._compact = {}, {}

    def _simplified(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Value:
        shape, dtype = primitive.infer(*operands, **params)
        if type(primitive) is Elementwise and not _is_normal(operands, dtype):
            dtypes = primitive.dtypes(operands)
            normal = [self._unrepeated(x, t) for x, t in zip(operands, dtypes, strict=False)]
            if any(new is not old for new, old in zip(normal, operands, strict=True)):
                return broadcast_to(primitive(*normal, **params), shape)
        for rewrite in REWRITES.get(primitive, ()):
            if (simpler := rewrite(*operands, **params)) is not None:
                return broadcast_to(simpler, shape)
        return self.append(primitive, tuple(operands), params, shape, dtype)

    def _unrepeated(self, x: Value, dtype: DType) -> Value:
        """`x` in `dtype`, without the repetition that broadcasting would restore."""
        if type(x) is Instruction:
            return cast(x.operands[0] if x.primitive is broadcast else x, dtype)
        if type(x) is np.ndarray:
            if id(x) not in self._compact:
                self._compact[id(x)] = (x, compact(x))
            x = self._compact[id(x)][1]
        return cast(x, dtype)


def _is_normal(operands: Sequence[Value], dtype: DType) -> bool:
    """The common case, told quickly: operands in the result's dtype, none of them repeated."""
    for x in operands:
        if getattr(x, "dtype", None) is not dtype or type(x) is np.ndarray:
            return False
        if type(x) is Instruction and x.primitive is broadcast:
            return False
    return True


def _identity(x: Operand) -> object:
    if type(x) is Instruction:
        return x
    if type(x) is np.ndarray:
        return (x.dtype, x.shape, x.tobytes()) if x.size <= _COMPARED_BY_CONTENT else id(x)
    return (type(x), x, x == 0 and repr(x))  # the sign of a zero counts
