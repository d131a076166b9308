"""Constants and indices that differ between iterations, as functions of a loop's counter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.ir import INDEX, Array, Instruction, Primitive, Value
from dispatchad.primitives import indexing
from dispatchad.primitives.arithmetic import add
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.windows import WINDOWS, accumulate_window, read_window, update_window
from dispatchad.transforms.loops.stacks import item_of

_MOVING: dict[Primitive, Primitive] = {
    indexing.read: read_window,
    indexing.update: update_window,
    indexing.accumulate: accumulate_window,
}
_LARGE = 256  # elements


def from_table(table: Array, counter: Value) -> Value:
    """Row `counter` of `table`."""
    if table.dtype == INDEX and table.ndim == 1 and not np.diff(table, 2).any():
        return add(counter * (table[1] - table[0]), table[0])
    return item_of(table, counter, table.ndim - 1)


def varying_constant(entries: Sequence[Instruction], position: int, counter: Value) -> Value:
    """One operand of an instruction, given that instruction in each iteration."""
    constants: list[Any] = [entry.operands[position] for entry in entries]
    first, primitive = entries[0].operands[position], entries[0].primitive
    distinct = {id(x): x for x in constants}
    if type(first) is np.ndarray and first.size >= _LARGE and len(distinct) > 1:
        return _varying_array(constants, distinct, counter)
    table = np.array(constants if len(distinct) > 1 else [first])
    if table.tobytes() == table[:1].tobytes() * len(table):
        return first
    if type(primitive) is Elementwise:
        table = table.astype(primitive.dtypes(entries[0].operands)[position])
    return from_table(table, counter)


def _varying_array(arrays: Sequence[Array], distinct: dict[int, Array], counter: Value) -> Value:
    content = arrays[0].tobytes()
    if all(x.tobytes() == content for x in distinct.values()):
        return arrays[0]
    rows = {key: row for row, key in enumerate(distinct)}
    row = from_table(np.array([rows[id(x)] for x in arrays], INDEX), counter)
    return item_of(np.array(list(distinct.values())), row, arrays[0].ndim)


def moves(entries: Sequence[Instruction]) -> bool:
    """Whether a basic index differs between iterations."""
    at = entries[0].params.get("at")
    if at is None or 0 in at.shape:
        return False
    return any(entry.params["at"] is not at and entry.params["at"] != at for entry in entries)


def at_moving_index(entries: Sequence[Instruction], operands: list[Value], counter: Value) -> Value:
    """A read or write whose region moves, as one at a computed position."""
    at, window = entries[0].params["at"], _MOVING[entries[0].primitive]
    shape = operands[0].shape[-len(at.axes) :]
    corners = np.array([entry.params["at"].corner for entry in entries], INDEX)
    partial = [axis for axis, part in enumerate(at.axes) if part != range(shape[axis])]
    axes = slice(partial[0], partial[-1] + 1)
    if range in map(type, at.axes[axes]):
        shift = from_table(np.ravel_multi_index(tuple(corners.T), shape), counter)
        return window(*operands, shift, at=at.moved(-corners[0]))
    index = from_table(np.ravel_multi_index(tuple(corners.T[axes]), shape[axes]), counter)
    return WINDOWS[window](*operands, index, span=len(shape[axes]), after=len(shape) - axes.stop)
