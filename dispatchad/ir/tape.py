"""A flat list of instructions in single-assignment form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.cpython import Line
from dispatchad.ir.instruction import Instruction, Shape, Value, shape_of
from dispatchad.ir.lines import quoted

# A tape of shapes takes every operation that touches it, whatever else is recording.
ABOVE_EVERY_RECORDING = 1 << 30
# Parameters that say how memory was managed, or repeat what the quoted source says.
_UNLISTED = ("in_place", "detach", "line")


class Tape:
    """A tape that holds shapes and dtypes but computes nothing."""

    def __init__(self, level: int = ABOVE_EVERY_RECORDING) -> None:
        self.level = level
        self.inputs: list[Instruction] = []
        self.instructions: list[Instruction] = []
        self.closed = False
        self.reads_outer = False
        self.inspector: Any = None  # what looks at each step of a sweep, for debugging

    def add_input(
        self, shape: Shape, dtype: np.dtype[Any], active: bool, value: Any = None
    ) -> Instruction:
        self.inputs.append(Instruction(self, None, (), {}, value, shape, dtype, active))
        return self.inputs[-1]

    def record(self, primitive: Any, operands: tuple[Value, ...], params: dict[str, Any]) -> Value:
        shape, dtype = primitive.infer(*operands, **params)
        return self.append(primitive, operands, params, shape, dtype)

    def record_pair(self, primitive: Any, a: Value, b: Value) -> Value:
        return self.record(primitive, (a, b), {})

    def append(
        self,
        primitive: Any,
        operands: tuple[Value, ...],
        params: dict[str, Any],
        shape: Shape,
        dtype: np.dtype[Any],
    ) -> Instruction:
        active = False
        if primitive.differentiable and dtype.kind in "fc":
            for operand in operands:
                if type(operand) is Instruction and operand.active and operand.tape is self:
                    active = True
                    break
        instruction = Instruction(self, primitive, operands, params, None, shape, dtype, active)
        self.instructions.append(instruction)
        return instruction

    def release(self) -> None:
        """Break the cycle between a tape and its instructions, so that arrays go at once."""
        self.closed = True
        self.inputs, self.instructions = [], []

    def __len__(self) -> int:
        return len(self.instructions)

    def listing(self, lines: Sequence[Line]) -> Iterator[str]:
        """One line of text for each input and instruction, quoting the source where it moves on."""
        pairs = zip(self.instructions, lines, [None, *lines], strict=False)
        notes = {
            entry: f"  # {quoted(line, True)}" for entry, line, before in pairs if line != before
        }
        names = {entry: f"v{i}" for i, entry in enumerate(self.inputs + self.instructions)}
        for entry, name in names.items():
            parts = [_describe(operand, names) for operand in entry.operands]
            parts += [
                f"{key}={value}" for key, value in entry.params.items() if key not in _UNLISTED
            ]
            call = f"{entry.primitive}({', '.join(parts)})" if entry.primitive else "input"
            yield f"{name}: {entry.dtype}{list(entry.shape)} = {call}{notes.get(entry, '')}"


def _describe(operand: Value, names: dict[Instruction, str]) -> str:
    if type(operand) is Instruction:
        return names.get(operand, "outer")
    return f"constant{list(operand.shape)}" if shape_of(operand) else str(operand)
