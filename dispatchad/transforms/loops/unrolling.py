"""Writing loops out in full again, for an analysis that must see each index."""

from collections.abc import Sequence

from dispatchad.ir import Instruction, Tape, Value
from dispatchad.primitives.indexing import stack
from dispatchad.primitives.windows import WINDOWS
from dispatchad.tracking.conditions import INDEX
from dispatchad.transforms.loops.instruction import is_loop, looked_up
from dispatchad.transforms.loops.pruning import behind, restricted


def unrolled_length(instructions: Sequence[Instruction]) -> int:
    loops = [entry.primitive for entry in instructions if is_loop(entry)]
    return len(instructions) + sum(x.count * unrolled_length(x.instructions) for x in loops)


def unrolled(tape: Tape, y: Value, x: Instruction) -> tuple[Tape, Value, Instruction]:
    """A tape without loops that leads from the input `x` to `y`, and those two on it."""
    if not any(map(is_loop, tape.instructions)):
        return tape, y, x
    flat = Tape()
    values = {one: flat.add_input(one.shape, one.dtype, one.active) for one in tape.inputs}
    write_out(restricted(tape.instructions, behind([y])), values)
    return flat, looked_up(values, [y])[0], values[x]


def write_out(instructions: Sequence[Instruction], values: dict[Instruction, Value]) -> None:
    """Apply a program's instructions to `values`, and those of a loop once for each iteration."""
    for entry in instructions:
        if is_loop(entry):
            _write_out_loop(entry, values)
        else:
            # A window's position is known here, so it is recorded as a fixed region.
            apply = entry.primitive.evaluate if entry.primitive in WINDOWS else entry.primitive
            values[entry] = apply(*looked_up(values, entry.operands), **entry.params)


def _write_out_loop(entry: Instruction, values: dict[Instruction, Value]) -> None:
    loop, rows = entry.primitive, []
    values.update(zip(loop.parameters, looked_up(values, entry.operands), strict=True))
    for counter in range(loop.count):
        values[loop.counter] = INDEX.type(counter)
        write_out(loop.instructions, values)
        rows.append(looked_up(values, loop.emitted))
        values.update(zip(loop.state, looked_up(values, loop.updated), strict=True))
    stacks = [stack(items, -1 - len(items[0].shape)) for items in zip(*rows, strict=True)]
    values.update(zip(loop.results, looked_up(values, loop.state) + stacks, strict=True))
