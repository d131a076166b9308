"""Outside arrays. One that plain code reads is compared with a copy at each call. A large one that
only instructions read becomes an input, which the kernel reads where it lies."""

import functools
from typing import Any

import numpy as np

from dispatchad.ir import Array, Recording, current_recording
from dispatchad.primitives.layout import permute
from dispatchad.tracking import TrackedArray
from dispatchad.tracking.storage import Storage
from dispatchad.tracking.values import Captured
from dispatchad.tracking.workspaces import owner_of
from dispatchad.watching.reads import ROUTINE_BODY, Origin, Read
from dispatchad.watching.watcher import Outside, Watcher

# Smaller arrays are as quick to compare as to pass, and the compiler can make use of their numbers.
_WORTH_PASSING = 1024
# Beyond this many views of one array, it is quicker to compare the array.
_MOST_VIEWS = 8
_FORM, _CONTENT, _OVERWRITTEN = object(), object(), object()


def _is_read_only(array: Array) -> bool:
    owner = owner_of(array)
    is_own = owner.base is None or type(owner.base) is bytes or isinstance(owner, np.memmap)
    return is_own and not (owner.flags.writeable or array.flags.writeable)


def _has_form(array: Array, shape: object, dtype: object) -> bool:
    return array.shape == shape and array.dtype is dtype


def _is_still_read_only(array: Array, *_: object) -> bool:
    return not array.flags.writeable


def _same_bytes(array: Array, saved: bytes, _: object) -> bool:
    return array.tobytes() == saved


def _top(entry: Outside) -> Outside:
    return entry if entry.parent is None else _top(entry.parent)


def read_form(watcher: Watcher, entry: Outside) -> None:
    """Its shape and dtype, which `resize` and assignments to attributes change in place."""
    top = _top(entry)
    array = top.target
    if not watcher.is_settled(array, _FORM):
        read = Read(top.name, _has_form, array, array.shape, array.dtype, True, top.origin)
        watcher.note(array, _FORM, lambda: read)


def snapshot_of(array: Array, name: str, origin: Origin = Origin.CAPTURED) -> Read:
    """The claim that `array` keeps the numbers that it has now."""
    if _is_read_only(array):
        return Read(name, _is_still_read_only, owner_of(array), None, None, True, origin)
    array = np.asarray(array.T if array.flags.f_contiguous else array)
    if array.flags.c_contiguous and not array.dtype.hasobject:
        # This is one call of memcmp, with no copy and no Python in between.
        return Read(name, bytes.startswith, array.tobytes(), array, 0, True, origin)
    # The bytes of an array of objects are their addresses, which a copy keeps in use.
    kept = array.copy() if array.dtype.hasobject else None
    return Read(name, _same_bytes, array, array.tobytes(), kept, True, origin)


def array_read_by(read: Read) -> Array | None:
    """The array of which `read` is a snapshot, if it is one."""
    array = read.key if read.get is bytes.startswith else read.holder
    return array if read.get in (bytes.startswith, _same_bytes) else None


def _covering(watcher: Watcher, entry: Outside) -> Outside:
    """The array to compare for `entry`: itself, or the one that it is a view of."""
    top = _top(entry)
    if entry is top or (id(entry.target), _CONTENT) in watcher.reads:
        return entry
    top.parts_read += 1
    is_covered = (id(top.target), _CONTENT) in watcher.reads
    is_most = top.parts_read > _MOST_VIEWS or 2 * entry.target.size > top.target.size
    return top if is_covered or is_most else entry


def read_content(watcher: Watcher, entry: Outside) -> None:
    read_form(watcher, entry)
    entry = _covering(watcher, entry)
    array = entry.target
    make = functools.partial(snapshot_of, array, entry.name, entry.origin)
    read = watcher.note(array, _CONTENT, make)
    if read is None or read.sites != {ROUTINE_BODY}:
        watcher.snapshotted.add(id(owner_of(array)))


def write_content(watcher: Watcher, entry: Outside, is_whole: bool = False) -> None:
    """The function is about to store into an outside array, or with `is_whole`, into all of it."""
    top = _top(entry)
    if is_whole and entry is top and not top.parts_read:
        read_form(watcher, top)
        watcher.snapshotted.add(id(owner_of(top.target)))
        if (id(top.target), _CONTENT) not in watcher.reads:
            watcher.note_write(top.target, _OVERWRITTEN)
    else:
        read_content(watcher, top)
    watcher.note_write(top.target, _CONTENT)


def was_overwritten(watcher: Watcher, array: Array) -> bool:
    """Whether plain code has stored into all of `array` before it read any."""
    return (id(array), _OVERWRITTEN) in watcher.reads


def read_result(watcher: Watcher, entry: Outside, result: object) -> None:
    """The array has given `result` to an operation that either takes a view or reads it."""
    array = entry.target
    if type(result) is np.ndarray and owner_of(result) is owner_of(array):
        read_form(watcher, entry)
        if result is not array:
            watcher.outside[id(result)] = Outside(result, entry.name, entry.origin, entry)
    else:
        read_content(watcher, entry)


def read_subscript(watcher: Watcher, entry: Outside, key: object, result: object) -> None:
    """The function has evaluated `entry.target[key]`."""
    if watcher.is_settled(_top(entry).target, _CONTENT) and type(result) is not np.ndarray:
        return
    indices = key if type(key) is tuple else (key,)
    if isinstance(result, np.generic) and set(map(type, indices)) == {int}:
        element = entry.target[(*indices, ...)]
        read_result(watcher, entry, element)
        read_content(watcher, watcher.outside[id(element)])
    else:
        read_result(watcher, entry, result)


def _taking_inputs() -> Recording | None:
    """The current recording, or for a staged body, the one that it is part of."""
    recording = current_recording()
    while recording is not None and recording.speculates:
        recording = recording.parent
    return recording


def _can_be_input(watcher: Watcher, entry: Outside, is_index: bool) -> bool:
    array, recording = entry.target, _taking_inputs()
    if watcher.volatile is None or recording is None or recording.parent is not None:
        return False
    if array.dtype.kind not in "biufc" or not array.dtype.isnative or not array.ndim:
        return False
    if id(owner_of(array)) in watcher.snapshotted or _top(entry).parts_read >= _MOST_VIEWS:
        return False
    is_dense = (array.flags.c_contiguous or array.flags.f_contiguous) and array.flags.aligned
    is_worthwhile = is_dense and array.size >= _WORTH_PASSING and not is_index
    return id(owner_of(array)) in watcher.volatile or (is_worthwhile and not _is_read_only(array))


def as_operand(watcher: Watcher, entry: Outside, is_index: bool = False) -> Any:
    """What to hand an operation that records its operands, and neither keeps nor changes them."""
    array = entry.target
    place = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
    is_known = place in watcher.inputs and id(owner_of(array)) not in watcher.snapshotted
    recording = _taking_inputs()
    if recording is None or not (is_known or _can_be_input(watcher, entry, is_index)):
        read_content(watcher, entry)
        return array
    is_turned = array.flags.fnc
    if not is_known:
        read_form(watcher, entry)
        _top(entry).parts_read += 1
        source = array.T if is_turned else array
        made = recording.add_input(source.shape, source.dtype, False, source.copy())
        watcher.inputs[place] = (made, entry, source)
        recording.states.of(Captured)[id(source)] = (made, source)
    node = watcher.inputs[place][0]
    value = permute(node, range(array.ndim)[::-1]) if is_turned else node
    return TrackedArray(Storage(value), (), array.shape)
