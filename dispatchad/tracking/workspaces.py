"""Plain arrays with other names, which take tracked values until their recording ends.

A `Storage` holds the content meanwhile. The plain memory is filled with a NaN of our own, so that
a read that no hook sees cannot pass for a constant.
"""

import functools
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatchad.errors import UntrackedError
from dispatchad.ir import Array, Recording, Value, current_recording
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import layout
from dispatchad.tracking.conditions import NeedsNumberError

if TYPE_CHECKING:
    from dispatchad.tracking.storage import Storage

# By the id of the array that owns the memory. Threads that `f` starts must find them too.
WORKSPACES: dict[int, "Workspace"] = {}
# Likewise, the storages of constant tracked arrays whose plain buffers other code has been given.
EXPOSED: "weakref.WeakValueDictionary[int, Storage]" = weakref.WeakValueDictionary()
# And the arrays that an earlier recording has used as workspaces.
FORMER: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()
# A quiet NaN whose payload survives arithmetic, and a cast to single precision.
_PAYLOAD = 0x7FFD_15A4_0000_0000
_POISON = np.uint64(_PAYLOAD).view(np.float64)
_UNSEEN = (
    "a plain array that holds tracked values was {} by code that is not rewritten, such as a "
    "compiled routine that had kept it. Hand that code a copy, or store into a new array"
)


class Workspaces(list["Workspace"]):
    """Those of one outermost recording."""


def owner_of(array: Any) -> Any:
    """The array at the end of its chain of bases."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def can_be_workspace(array: Any) -> bool:
    owner = owner_of(array)
    is_plain = owner.base is None and owner.flags.writeable and owner.dtype == array.dtype
    return is_plain and array.dtype.kind in "fc" and current_recording() is not None


class Workspace:
    """From now on `storage` has the content of `owner`, which owns its memory."""

    def __init__(self, owner: Any, storage: "Storage") -> None:
        innermost = current_recording()
        assert innermost is not None
        if innermost.speculates:  # the change could not be undone
            raise NeedsNumberError
        recording = innermost.chain()[-1]
        self.owner, self.storage = owner, storage
        self.memory: Array = np.ndarray.view(owner, np.ndarray)
        self.before = self.memory.copy("K")
        self.views: dict[int, tuple[Any, Any]] = {}  # by id, each plain view and its stand-in
        # A tape must find out whether the old content matters, so that gets an instruction.
        self.initial: Value = self.before.copy("K")
        if recording.kept:
            self.initial = recording.record(layout.copy, (self.before,), {"order": "K"})
        storage.value, storage.owned = self.initial, False
        recording.states.of(Workspaces).append(self)
        recording.endings.append(functools.partial(self._restore, recording))
        WORKSPACES[id(owner)] = self
        self.memory[...] = complex(_POISON, _POISON) if owner.dtype.kind == "c" else _POISON

    def _restore(self, recording: Recording) -> None:
        """Leave in the plain array what the plain function would have."""
        del WORKSPACES[id(self.owner)]
        is_kept = np.isnan(self.memory)
        if not is_kept.all():
            recording.refusal = recording.refusal or UntrackedError(_UNSEEN.format("written"))
        np.copyto(self.memory, concrete(self.storage.value), where=is_kept)
        self.views.clear()
        FORMER[id(self.owner)] = self.owner


def check_for_unseen_reads(y: Value) -> None:
    """Raise if the function's output was computed from the plain memory of a workspace."""
    output = np.asarray(concrete(y))
    numbers = np.array([output.real, output.imag], float)
    if (np.abs(numbers).view(np.uint64) == _PAYLOAD).any():
        raise UntrackedError(_UNSEEN.format("read"))
