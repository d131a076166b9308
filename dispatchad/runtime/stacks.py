"""A result that holds stacks from `vmap`. A tape has one output, so it is packed into that."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from dispatchad import trees
from dispatchad.errors import InputError
from dispatchad.ir import Graph, Instruction, Recording, Value, current_recording
from dispatchad.primitives import indexing, ufuncs
from dispatchad.rewriting import see
from dispatchad.structures.containers import is_numeric
from dispatchad.structures.parts import Slot, slot_of
from dispatchad.tracking import strong_operand
from dispatchad.tracking.conditions import every, insist
from dispatchad.watching.uses import consumed

Result = TypeVar("Result")
_TOO_LARGE = "a prepared function cannot return an integer of 2**53 or more; call it unprepared"


class _Stacks(dict[int, object]):
    """By id, the arrays that `vmap` has returned in a recording."""


def note_stacks(result: Result) -> Result:
    recording = current_recording()
    if recording is not None and recording.staging is None:
        recording.states.of(_Stacks).update({id(x): x for x in trees.leaves(result)})
    return result


def _is_number(x: object) -> bool:
    return is_numeric(x) or isinstance(x, int)


def treedef_for(recording: Recording, y: Any) -> object:
    """`y` with a slot for each number or array, or None if it holds no stack."""
    stacks = recording.states.pop(_Stacks, None)
    if not stacks or not any(id(x) in stacks and _is_number(x) for x in trees.leaves(y)):
        return None
    return trees.mapped(lambda x: slot_of(x) if _is_number(x) else x, consumed(y))


def packed(y: object) -> Any:
    """Its numbers as one array. Parts of one shape are its rows, as they are for any tuple."""
    parts = [see(np.asarray)(x) for x in trees.leaves(y) if _is_number(x)]
    for part in parts:
        if part.dtype.kind in "iu" and part.size:
            is_exact = ufuncs.less(ufuncs.absolute(strong_operand(part) * 1.0), 2.0**53)
            insist(every(is_exact), InputError(_TOO_LARGE))
    if _is_number(y):
        return parts[0]
    if type(y) in (tuple, list) and len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate(list(map(np.ravel, parts)))


def _inside(treedef: object) -> trees.Children | None:
    return None if type(treedef) is Slot else trees.children(treedef)


def slots_in(treedef: object) -> list[Slot]:
    return [x for x in trees.leaves(treedef, _inside) if type(x) is Slot]


def unpacked(treedef: object, array: Any) -> Any:
    """The result again. Its arrays are views of `array`, where their dtype is the same."""
    ends = [0, *itertools.accumulate(math.prod(slot.shape) for slot in slots_in(treedef))]
    vector = array.reshape(-1)
    return from_parts(treedef, [vector[start:stop] for start, stop in itertools.pairwise(ends)])


def from_parts(treedef: object, parts: Sequence[Any]) -> Any:
    """The result, from the numbers for each slot in any shape and dtype."""
    if type(treedef) is Slot:
        return _conformed(parts[0], treedef)
    remaining = iter(parts)

    def leaf(one: object) -> object:
        if type(one) is Slot:
            return _conformed(next(remaining), one)
        return one.copy() if type(one) is np.ndarray else one

    return trees.mapped(leaf, treedef, _inside)


def _conformed(part: Any, slot: Slot) -> Any:
    if part.dtype.char != slot.dtype:
        part = (part if np.dtype(slot.dtype).kind == "c" else part.real).astype(slot.dtype)
    return part if part.shape == slot.shape and slot.shape else part.reshape(slot.shape)[()]


def parts_in(function: Graph, treedef: object) -> Sequence[Value] | None:
    """The values that were packed into a graph's output, if the graph still shows them."""
    (y,), sizes = function.outputs, [math.prod(slot.shape) for slot in slots_in(treedef)]
    is_joined = len(sizes) > 1 and type(y) is Instruction and y.primitive is indexing.join
    parts = y.operands if is_joined else [y]  # type: ignore[union-attr]
    return parts if [math.prod(part.shape) for part in parts] == sizes else None
