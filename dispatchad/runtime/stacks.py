"""A result that holds stacks from `vmap`. A tape has one output, so it is packed into that."""

import math
from typing import Any, TypeVar

import numpy as np

from dispatchad import trees
from dispatchad.errors import InputError
from dispatchad.ir import Recording, current_recording
from dispatchad.primitives import ufuncs
from dispatchad.rewriting import see
from dispatchad.structures.containers import holds_floats, is_numeric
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
    """`y` with a slot for each number or array, or None unless it needs packing."""
    stacks = recording.states.pop(_Stacks, None)
    if not stacks or holds_floats(y):
        return None
    if not any(id(x) in stacks and _is_number(x) for x in trees.leaves(y)):
        return None
    return trees.mapped(lambda x: slot_of(x) if _is_number(x) else x, consumed(y))


def packed(y: object) -> Any:
    """Its numbers as one array. Parts of one shape are its rows, as they are for any tuple."""
    parts = [see(np.asarray)(x) for x in trees.leaves(y) if _is_number(x)]
    for part in parts:
        if part.dtype.kind in "iu" and part.size:
            is_exact = ufuncs.less(ufuncs.absolute(strong_operand(part) * 1.0), 2.0**53)
            insist(every(is_exact), InputError(_TOO_LARGE))
    if type(y) in (tuple, list) and len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate(list(map(np.ravel, parts)))


def unpacked(treedef: object, array: Any) -> Any:
    """The result again. Its arrays are views of `array`, where their dtype is the same."""
    vector, start = array.reshape(-1), 0

    def leaf(slot: object) -> object:
        nonlocal start
        if type(slot) is not Slot:
            return slot.copy() if type(slot) is np.ndarray else slot
        part = vector[start : (start := start + math.prod(slot.shape))].reshape(slot.shape)
        part = part if np.dtype(slot.dtype).kind == "c" else part.real
        return part.astype(slot.dtype, copy=False)[()]

    return trees.mapped(leaf, treedef, lambda x: None if type(x) is Slot else trees.children(x))
