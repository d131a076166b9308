"""Running a tape's instructions again, on other values."""

from collections.abc import Iterable, Sequence

from dispatchad.ir import Instruction, Value
from dispatchad.primitives.indexing import write


def replay(instructions: Iterable[Instruction], values: dict[Instruction, Value]) -> None:
    """Apply each instruction again, reading operands from `values` and adding its result."""
    for entry in instructions:
        operands = [values.get(x, x) if type(x) is Instruction else x for x in entry.operands]
        if entry.params and entry.params.get("in_place"):
            params = {key: value for key, value in entry.params.items() if key != "in_place"}
            values[entry] = write(entry.primitive, *operands, owned=True, **params)
        else:
            values[entry] = entry.primitive(*operands, **entry.params)


def replay_sparingly(
    instructions: Sequence[Instruction], values: dict[Instruction, Value], output: Value
) -> None:
    """`replay`, letting go of each value but `output` after its last use."""
    last_use = {x: y for y in instructions for x in (y, *y.operands) if type(x) is Instruction}
    for entry in instructions:
        replay([entry], values)
        for x in (entry, *entry.operands):
            if type(x) is Instruction and last_use[x] is entry and x is not output:
                values.pop(x, None)
