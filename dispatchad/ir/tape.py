"""A list of instructions that is still being added to."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeGuard, TypeVar

import numpy as np

from dispatchad.ir.compound import Compound, result
from dispatchad.ir.guards import GuardFailedError, require
from dispatchad.ir.instruction import (
    BOOL,
    Array,
    DType,
    Instruction,
    Operand,
    Params,
    Shape,
    Value,
    without_hints,
)
from dispatchad.ir.primitive import INPUT, Primitive

State = TypeVar("State")

# A tape of shapes takes every operation that touches it, whatever else is recording.
ABOVE_EVERY_RECORDING = 1 << 30


class Inspector(Protocol):
    """Looks at each step of a sweep, for debugging."""

    def sweeping(self, entry: Instruction) -> AbstractContextManager[None]: ...

    def scale(self, seed: Value, slope: Operand) -> Value: ...

    def check_derivative(self, derivative: Value | None, of: Instruction) -> None: ...

    def check_output(self, y: Value) -> None: ...


class States(dict[type, Any]):
    """What the layers above keep for the life of one tape: one instance of each class."""

    def of(self, kind: type[State]) -> State:
        found: State = self[kind]
        return found

    def __missing__(self, kind: type[State]) -> State:
        made = self[kind] = kind()
        return made


class Tape:
    """Builds a graph. It holds shapes and dtypes, and computes nothing."""

    computes = False  # whether its instructions have numbers
    kept = False  # whether it may be replayed, and so needs guards
    speculates = False  # whether its numbers are only examples, as in the body of a staged loop

    def __init__(self, level: int = ABOVE_EVERY_RECORDING) -> None:
        self.level = level
        self.inputs: list[Instruction] = []
        self.instructions: list[Instruction] = []
        self._results: dict[Instruction, list[Instruction]] = {}  # of each compound
        self.states = States()
        self.closed = False
        # For code that may not run: by id, each value from outside and its input here.
        self.imports: dict[int, tuple[Value, Instruction]] | None = None
        self.reads_outer = False
        self.inspector: Inspector | None = None

    def add_input(
        self, shape: Shape, dtype: DType, active: bool, value: Array | None = None
    ) -> Instruction:
        self.inputs.append(Instruction(self, INPUT, (), {}, value, shape, dtype, active))
        return self.inputs[-1]

    def inputs_like(self, inputs: Sequence[Instruction]) -> list[Instruction]:
        return [self.add_input(x.shape, x.dtype, x.active) for x in inputs]

    def imported(self, x: Value) -> Value:
        """A value from outside, in a form that keeps operations on it here if they must stay."""
        if self.imports is None:
            return x
        if id(x) not in self.imports:
            self.imports[id(x)] = (x, self.add_input(x.shape, x.dtype, False))
        return self.imports[id(x)][1]

    def record(self, primitive: Primitive, operands: tuple[Operand, ...], params: Params) -> Value:
        shape, dtype = primitive.infer(*operands, **params)
        return self.append(primitive, operands, params, shape, dtype)

    def record_pair(self, primitive: Primitive, a: Operand, b: Operand) -> Value:
        return self.record(primitive, (a, b), {})

    def append(
        self,
        primitive: Primitive,
        operands: tuple[Operand, ...],
        params: Params,
        shape: Shape,
        dtype: DType,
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

    def apply(self, entry: Instruction, operands: Sequence[Value]) -> Any:
        """Do what `entry` does, for a tape that may be the body of a loop that never runs.

        So a loop on constants is recorded and not run, and a failure becomes a guard that fails.
        """
        primitive, params = entry.primitive, without_hints(entry.params)
        if Instruction in map(type, operands):
            return primitive(*operands, **params)
        if isinstance(primitive, Compound):
            return primitive.record_on(self, operands)
        try:
            return primitive(*operands, **params)
        except (GuardFailedError, IndexError, ValueError):
            self.append(require, (np.False_,), {"expected": True, "line": ""}, (), BOOL)
            return np.zeros(entry.shape, entry.dtype)[()]

    def append_like(self, entry: Instruction, operands: Sequence[Value]) -> Any:
        """Append what `entry` does, as it stands. For a compound, this gives the results."""
        primitive = entry.primitive
        if primitive.graphs and isinstance(primitive, Compound):
            return self.append_compound(primitive, operands)
        shape, dtype, active = entry.shape, entry.dtype, entry.active
        like = Instruction(self, primitive, (*operands,), entry.params, None, shape, dtype, active)
        self.instructions.append(like)
        return like

    def append_or_fold(self, entry: Instruction, operands: Sequence[Value]) -> Any:
        """As `append_like`, for a pass that may have left constants in place of instructions."""
        primitive = entry.primitive
        is_folded = not (
            Instruction in map(type, operands) or primitive.can_fail or primitive.graphs
        )
        return self.apply(entry, operands) if is_folded else self.append_like(entry, operands)

    def append_compound(self, primitive: Compound, operands: Sequence[Value]) -> list[Instruction]:
        """Append a compound, and return an instruction for each of its results."""
        entry = self.append(primitive, tuple(operands), {}, *primitive.infer(*operands))
        return self._append_results(entry, primitive)

    def widen(self, entry: Instruction, primitive: Compound) -> list[Instruction]:
        """Put in place of a compound one that has further results, and return all its results.

        Only a tape that is still open can be changed, so no graph ever is.
        """
        assert entry.tape is self and not self.closed
        entry.primitive = primitive
        return self._append_results(entry, primitive)

    def _append_results(self, entry: Instruction, primitive: Compound) -> list[Instruction]:
        results = self._results.setdefault(entry, [])
        active = primitive.active_results([self.varies(x) for x in entry.operands])
        entry.active = any(active)
        for index, (shape, dtype) in list(enumerate(primitive.types()[1]))[len(results) :]:
            results.append(self.append(result, (entry,), {"index": index}, shape, dtype))
            results[-1].active = active[index]
        return list(results)

    def varies(self, x: Operand) -> TypeGuard[Instruction]:
        """Whether `x` has a derivative with respect to this tape's inputs."""
        return type(x) is Instruction and x.tape is self and x.active

    def admit(self, operand: Instruction) -> None:
        """Get ready to record an operation on `operand`, which may be from an outer tape."""
        self.reads_outer = self.reads_outer or operand.tape is not self

    def release(self) -> None:
        """Break the cycle between a tape and its instructions, so that arrays go at once."""
        self.closed = True
        self.states.clear()
        self.inputs, self.instructions, self._results = [], [], {}

    def __len__(self) -> int:
        return len(self.instructions)
