"""Applying a recording's instructions again, with its writes still in place."""

from dispatchad.ir import Instruction, Value
from dispatchad.primitives.indexing import write


def replayed(entry: Instruction, operands: list[Value]) -> Value:
    if not entry.params.get("in_place"):
        return entry.primitive(*operands, **entry.params)
    params = {key: value for key, value in entry.params.items() if key != "in_place"}
    return write(entry.primitive, *operands, owned=True, **params)
