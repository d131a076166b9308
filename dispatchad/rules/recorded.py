"""A rule as instructions, and ways to apply it to a batch of seeds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array, Graph, Instruction, Tape, Value
from dispatchad.ir.graph import copied
from dispatchad.ir.nesting import suspended
from dispatchad.ir.primitive import Type
from dispatchad.ir.walks import backward_slice, forward_slice
from dispatchad.primitives.indexing import part_along, stack
from dispatchad.primitives.layout import zeros
from dispatchad.runtime.run import add_input, start, track
from dispatchad.tracking import strong_operand
from dispatchad.transforms.autodiff import forward, reverse
from dispatchad.transforms.autodiff.linearity import fault_of


class RecordedRule(NamedTuple):
    graph: Graph  # from `(seed, y, vector, *others)` to a vector
    is_linear: bool  # in the seed

    def __call__(self, *operands: Value) -> Value:
        outputs: list[Value] = self.graph.evaluate(operands)
        return outputs[0]


def record_rule(rule: Callable[..., object], examples: Sequence[Array]) -> RecordedRule | None:
    """None if the recording would not hold at other values."""
    with suspended():
        run = start([], kept=True)
    # The seed, `y` and the vector carry derivatives, and the others do not.
    inputs = [add_input(run, x, active=i < 3) for i, x in enumerate(examples)]
    try:
        with run.tape.running(), np.errstate(all="ignore"):
            output = strong_operand(rule(*map(track, inputs)))
        if not run.tape.reusable or run.tape.reads_outer:
            return None
        entries = backward_slice(run.tape.instructions, [output]).instructions
    finally:
        run.tape.release()
    varying = forward_slice(entries, inputs[:1])
    is_linear = all(fault_of(x, varying) is None for x in entries if x in varying)
    graph, captured, _ = copied(inputs, entries, [output])
    return None if captured else RecordedRule(graph, is_linear)


def swept(recorded: RecordedRule, as_written: bool, seed: Value, values: Sequence[Value]) -> Value:
    """A linear rule, or its transpose, applied to a batch of seeds at once."""
    level = max([x.tape.level for x in (seed, *values) if type(x) is Instruction], default=0)
    # A level above that of any tape in use, so that all that depends on the seed lands here.
    linear, like, batch = Tape(level + (2 << 30)), recorded.graph.inputs[0], seed.shape[:-1]
    x = linear.add_input(like.shape, like.dtype, True)
    y = recorded(x, *values)
    if as_written:
        return forward(linear, {x: seed}, [y], batch, False)[0]
    seeds = {y: seed} if type(y) is Instruction and y.tape is linear else {}
    return reverse(linear, seeds, [x], batch, False)[0]


def row_by_row(
    once: Callable[..., Value], seed: Value, values: Sequence[Value], kind: Type
) -> Value:
    if len(seed.shape) == 1:
        return once(seed, *values)
    axis = -len(seed.shape)
    rows = [row_by_row(once, part_along(seed, axis, i), values, kind) for i in range(seed.shape[0])]
    return stack(rows, axis) if rows else zeros(seed.shape[:-1] + kind[0], kind[1])
