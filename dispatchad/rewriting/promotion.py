"""Plain arrays that the function made, turned into tracked ones at their first tracked store.

The tracked array takes the plain one's place in the variable, attribute or container that held it.
That is sound only if nothing else refers to its memory.
"""

import functools
import gc
import warnings
from typing import Any

import numpy as np

from dispatchad.cpython import copies_in_frames, is_unshared
from dispatchad.ir import current_recording
from dispatchad.ir.nesting import suspended
from dispatchad.rewriting.rewritten_code import rewritten
from dispatchad.tracking.exits import ACTIVE, store_refused
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.tracked import TrackedArray
from dispatchad.watching.watcher import bookkeeping_of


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
    if not is_sound:
        warnings.warn(
            "this Python counts references in a way that dispatchad does not know, so a tracked "
            "value can be stored only in an array from np.zeros, np.empty, np.array or .copy()",
            RuntimeWarning,
            stacklevel=1,
        )
    return is_sound


def _is_sole(box: list[Any], holders: int, level: int) -> bool:
    if is_unshared(box, holders):
        return True
    if level != ACTIVE:
        return False
    gc.collect()  # an attempt at staging may have left garbage that refers to it
    # Looking for a debugger's copies makes such copies, so it is a last resort.
    return is_unshared(box, holders + copies_in_frames(box, bookkeeping_of))


def promoted(box: list[Any], holders: int, allowed: bool, level: int) -> Any:
    """The tracked form of the array in `box`, or None if the store must stay plain."""
    if allowed and box[0].flags.writeable and _is_sole(box, holders, level) and counts_names():
        return TrackedArray(Storage(np.array(box[0])), (), box[0].shape)
    if level == ACTIVE:
        raise store_refused()
    return None


def can_hold_tracked(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "fcb"
