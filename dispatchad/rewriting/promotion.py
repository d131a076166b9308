"""Plain arrays that the function made, turned into tracked ones at their first tracked store.

The tracked array takes the plain one's place in the variable, attribute or container that held it.
That is sound only if nothing else refers to its memory. Any other array becomes a workspace.
"""

import functools
from typing import Any

import numpy as np

from dispatchad.cpython import is_unshared
from dispatchad.ir import current_recording
from dispatchad.ir.nesting import suspended
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import TrackedArray


class _Fresh(set[int]):
    """The ids of the plain arrays that the function has made."""


def note_fresh(box: list[Any]) -> Any:
    """Return the result in `box`, remembering if it is an array that the function has just made.

    Its id is enough: an array from outside was alive throughout, so it never had that id.
    """
    if type(box[0]) is np.ndarray and is_unshared(box):
        mark_fresh(box[0])
    return box[0]


def mark_fresh(array: Any) -> None:
    recording = current_recording()
    if recording is not None:
        recording.states.of(_Fresh).add(id(array))


def is_fresh(array: Any) -> bool:
    recording = current_recording()
    return recording is not None and id(array) in recording.states.of(_Fresh)


def _probe() -> tuple[bool, bool]:
    def helper(parameter: object) -> bool:
        return is_unshared([parameter], 1)

    array = np.empty(2)
    return is_unshared([array], 1), helper(array)


@functools.cache
def counts_names() -> bool:
    """Whether each name for an array in rewritten code adds to its count, a parameter included."""
    with suspended():
        is_sound: bool = rewritten(_probe)() == (True, False)
    return is_sound


def promoted(box: list[Any], holders: int, allowed: bool) -> Any:
    """The tracked form of the array in `box`, or None if it must stay in its place."""
    if allowed and box[0].flags.writeable and is_unshared(box, holders) and counts_names():
        return TrackedArray(Storage(np.array(box[0])), (), box[0].shape)
    return None


def can_hold_tracked(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "fcb"
