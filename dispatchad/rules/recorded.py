"""A rule as instructions, and ways to apply it to a batch of seeds."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Instruction, Shape, Tape, Value, dtype_of
from dispatchad.ir.recording import suspended
from dispatchad.primitives.indexing import part_along, stack
from dispatchad.primitives.layout import zeros
from dispatchad.runtime.run import add_input, start, track
from dispatchad.tracking import strong_operand
from dispatchad.transforms.autodiff import forward, reverse
from dispatchad.transforms.autodiff.linearity import fault_of
from dispatchad.transforms.optimise.simplify import live


class Recorded:
    """A rule as instructions, from `(seed, y, vector, *others)` to a vector."""

    def __init__(self, rule: Callable[..., Any], examples: Sequence[Any]) -> None:
        with suspended():
            run = start([], kept=True)
        # The seed, `y` and the vector carry derivatives, and the others do not.
        inputs = [add_input(run, x, active=i < 3) for i, x in enumerate(examples)]
        try:
            with run.tape.running(), np.errstate(all="ignore"):
                self.output = strong_operand(rule(*map(track, inputs)))
            self.inputs, self.entries = inputs, live(run.tape.instructions, [self.output])
            self.is_usable = run.tape.reusable and not run.tape.reads_outer
        finally:
            run.tape.release()
        varying = {inputs[0]}
        self.is_linear = True
        for entry in self.entries:
            if any(type(x) is Instruction and x in varying for x in entry.operands):
                self.is_linear = self.is_linear and fault_of(entry, varying) is None
                varying.add(entry)

    def likeness(self) -> Hashable:
        """Equal for recordings of the same instructions."""
        places = {x: place for place, x in enumerate(self.inputs + self.entries)}

        def named(x: Value) -> Hashable:
            if type(x) is Instruction:
                return places[x]
            return (
                type(x).__name__,
                np.shape(x),
                dtype_of(x),
                hashlib.blake2b(np.asarray(x).tobytes()).digest(),
            )

        steps = [(x.primitive, *x.params.items(), *map(named, x.operands)) for x in self.entries]
        return (*steps, named(self.output))

    def __call__(self, *operands: Value) -> Value:
        values = dict(zip(self.inputs, operands, strict=True))
        for entry in self.entries:
            given = [values[x] if type(x) is Instruction else x for x in entry.operands]
            params = (
                {**entry.params, "in_place": False} if "in_place" in entry.params else entry.params
            )
            values[entry] = entry.primitive(*given, **params)
        return values[self.output] if type(self.output) is Instruction else self.output


def swept(recorded: Recorded, as_written: bool, seed: Value, values: Sequence[Value]) -> Value:
    """A linear rule, or its transpose, applied to a batch of seeds at once."""
    level = max([x.tape.level for x in (seed, *values) if type(x) is Instruction], default=0)
    # A level above that of any tape in use, so that all that depends on the seed lands here.
    linear, like, batch = Tape(level + (2 << 30)), recorded.inputs[0], seed.shape[:-1]
    x = linear.add_input(like.shape, like.dtype, True)
    y = recorded(x, *values)
    if as_written:
        return forward(linear, {x: seed}, [y], batch, False)[0]
    return reverse(
        linear, {y: seed} if getattr(y, "tape", None) is linear else {}, [x], batch, False
    )[0]


def row_by_row(once: Any, seed: Value, values: Sequence[Value], kind: tuple[Shape, Any]) -> Value:
    if len(seed.shape) == 1:
        return once(seed, *values)
    axis = -len(seed.shape)
    rows = [row_by_row(once, part_along(seed, axis, i), values, kind) for i in range(seed.shape[0])]
    return stack(rows, axis) if rows else zeros(seed.shape[:-1] + kind[0], kind[1])
