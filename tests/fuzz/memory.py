"""Watching that compiled code stays inside its buffers.

Each access is checked against its buffer as the code is planned. As that trusts the planner, the
buffers also lie between guard zones, which must be intact afterwards. The zones and the fresh
workspace read as NaN, so a stray read spoils the result.
"""

import contextlib
from collections import defaultdict
from unittest import mock

import numpy as np

from dispatchad.backends.lowering.buffers import Planner
from dispatchad.backends.native import machine
from dispatchad.backends.native.statements import Statement

_ZONE = 64  # bytes
_NAN = np.uint32(0xFFF80000)  # with any low bits, as a float32 or the top of a float64


class OverrunError(AssertionError):
    pass


def _check_span(buffer, offset, shape, strides, jumps=(0,)):
    if 0 in shape:
        return
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    first = offset + min(jumps) + sum(reach for reach in reaches if reach < 0)
    last = offset + max(jumps) + sum(reach for reach in reaches if reach > 0)
    if first < 0 or last >= buffer.size:
        raise OverrunError(f"elements {first} to {last} of a buffer of {buffer.size}")


def _jumps(access, shape):
    """The least and the most that an access's index adds to its position."""
    by = access.by
    if by is None or 0 in shape:
        return (0,)
    if by.buffer.constant is None:  # the code clamps an index that it computes
        return 0, (access.length - 1) * access.spacing
    positions = by.offset + np.tensordot(by.strides, np.indices(shape), 1).astype(int)
    indices = by.buffer.constant[positions]
    return int(indices.min()) * access.spacing, int(indices.max()) * access.spacing


def check_statement(statement):
    # The indices come last among the reads, and are checked before they are looked up.
    for x in (*reversed(statement.reads), statement.out):
        _check_span(x.buffer, x.offset, statement.shape, x.strides, _jumps(x, statement.shape))


class Watch:
    def __init__(self):
        self._zones = []  # memory, the bytes in it that nothing may write, and what they hold
        self._extents = defaultdict(list)
        self._words = 0

    def _poison(self, memory, extents):
        """Fill `memory` with NaNs that all differ, as a stray write may well be of a stray read."""
        count = memory.size // 4 + 1
        payloads = np.arange(self._words, self._words + count, dtype=np.uint32)
        self._words += count
        memory[:] = (payloads | _NAN).view(np.uint8)[: memory.size]
        is_zone = np.ones(memory.size, bool)
        for start, size in extents:
            is_zone[start : start + size] = False
        self._zones.append((memory, is_zone, memory[is_zone]))

    def guarded(self, array, shift=0):
        """A copy of `array` between guard zones, `shift` bytes off alignment."""
        array = np.asarray(array)
        memory = np.empty(shift + array.nbytes + 2 * _ZONE, np.uint8)[shift:]
        self._poison(memory, [(_ZONE, array.nbytes)])
        copy = np.ndarray(array.shape, array.dtype, memory, _ZONE)
        copy[...] = array
        return copy

    def check_zones(self):
        for memory, is_zone, poison in self._zones:
            if (spoilt := np.flatnonzero(is_zone)[memory[is_zone] != poison]).size:
                raise OverrunError(f"byte {spoilt[0]} of {memory.size} is in a guard zone")

    def workspace_patches(self):
        room, place, allocate = Planner._room, Planner.place, Planner.allocate

        def place_and_note(planner, buffer):
            if planner not in self._extents:
                self._extents[planner].append((0, planner.size))  # the header
                planner.size += _ZONE
            is_new = buffer.start < 0
            place(planner, buffer)
            if is_new and buffer.start >= 0:
                self._extents[planner].append((buffer.start, buffer.size * buffer.dtype.itemsize))

        def allocate_poisoned(planner):
            workspace = allocate(planner)
            self._poison(workspace, self._extents.get(planner, [(0, planner.size)]))
            return workspace

        return [
            mock.patch.object(Planner, "_room", staticmethod(lambda x: room(x) + _ZONE)),
            mock.patch.object(Planner, "place", place_and_note),
            mock.patch.object(Planner, "allocate", allocate_poisoned),
        ]


def _access_patches():
    make, kernel_for_product = Statement.__init__, machine.kernel_for_product

    def make_and_check(statement, *args, **options):
        make(statement, *args, **options)
        check_statement(statement)

    def checked_product(product):
        for view in product:
            _check_span(view.buffer, view.offset, view.shape, view.strides)
        return kernel_for_product(product)

    return [
        mock.patch.object(Statement, "__init__", make_and_check),
        mock.patch.object(machine, "kernel_for_product", checked_product),
    ]


@contextlib.contextmanager
def watching_memory():
    """Raises OverrunError if code that is compiled and run in the block leaves its buffers."""
    watch = Watch()
    with contextlib.ExitStack() as stack:
        for patch in (*_access_patches(), *watch.workspace_patches()):
            stack.enter_context(patch)
        yield watch
    watch.check_zones()
