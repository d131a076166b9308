"""Arrays that a solver's function fills before it reads them.

Such an array carries nothing from one call to the next, so the function can be compiled. What the
solver's last call leaves in it is unknown, and any later read of it raises.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array, Graph, Instruction, Tape, Value
from dispatchad.staging.failures import UnstagedError
from dispatchad.staging.places import Stored
from dispatchad.tracking.storage import Storage
from dispatchad.transforms.origins import reads_and_changes


class _Used(NamedTuple):
    before: Value  # the content before any solver wrote into it
    is_unknown: Array  # for each element
    stale: Instruction  # what the array holds now


def _stale_like(x: Value) -> Instruction:
    tape = Tape()
    entry = tape.add_input(x.shape, x.dtype, True, np.full(x.shape, np.nan, x.dtype))
    tape.release()
    return entry


class WorkArrays:
    """Those of one recording."""

    def __init__(self) -> None:
        self._used: dict[Storage, _Used] = {}
        self._pending: dict[Storage, _Used] = {}  # until the solver is known to be compiled

    @contextlib.contextmanager
    def restored(self) -> Iterator[list[Storage]]:
        """Give those that earlier solvers have used their old content, for the next to write in."""
        self._used = {x: used for x, used in self._used.items() if x.value is used.stale}
        try:
            for storage, used in self._used.items():
                storage.value = Stored(used.before).operand()
            yield list(self._used)
        finally:
            for storage, used in self._used.items():
                storage.value, storage.owned = used.stale, False

    def check(self, storages: Sequence[Storage], graph: Graph) -> None:
        """Raise if the function reads what a call has left. See `reads_and_changes`."""
        masks = reads_and_changes(graph, len(storages))
        for storage, (is_read, is_unknown) in zip(storages, masks, strict=True):
            if storage in self._used:
                is_unknown = is_unknown | self._used[storage].is_unknown
            if (is_read & is_unknown).any():
                raise UnstagedError("its function may read what an earlier call left in an array")
            self._pending[storage] = _Used(storage.value, is_unknown, _stale_like(storage.value))

    def settle(self, is_compiled: bool) -> None:
        pending, self._pending = self._pending, {}
        for storage, used in pending.items() if is_compiled else ():
            self._used[storage] = used
            storage.value, storage.owned = used.stale, False
