"""Buffers, strided views of them, and their places in a workspace."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np

from dispatchad.ir import Array, DType, Shape
from dispatchad.primitives.region import Region

_CACHE_LINE = 64


class Buffer:
    """A run of elements: a constant, an input, or part of the workspace."""

    __slots__ = ("constant", "dtype", "input", "size", "start")

    def __init__(self, size: int, dtype: DType, constant: Array | None = None, input: int = -1):
        self.size = size
        self.dtype = dtype
        self.constant = constant
        self.input = input
        self.start = -1  # in bytes, once it has a place in the workspace


@final
class View(NamedTuple):
    """Offset and strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def part(self, at: Region) -> "View":
        lead = len(self.shape) - len(at.axes)
        offset, strides = self.offset, list(self.strides[:lead])
        for axis, stride in zip(at.axes, self.strides[lead:], strict=True):
            if isinstance(axis, range):
                offset += axis.start * stride if axis else 0
                strides.append(axis.step * stride)
            else:
                offset += axis * stride
        return View(self.buffer, offset, self.shape[:lead] + at.shape, tuple(strides))

    @property
    def is_flat(self) -> bool:
        """Whether its elements are evenly spaced in C order."""
        return self.reshaped((math.prod(self.shape),)) is not None

    def windows(self, at: Region) -> "View":
        """Of a flat view: an overlapping stack, in which item `i` is `at` moved by `i` elements."""
        lead, part = len(self.shape) - len(at.axes), self.part(at)
        flat = self.reshaped((*self.shape[:lead], math.prod(self.shape[lead:])))
        assert flat is not None
        reach = np.ravel_multi_index([n - 1 for n in at.extent], self.shape[lead:])
        shape = (*self.shape[:lead], flat.shape[-1] - int(reach), *at.shape)
        return View(self.buffer, part.offset, shape, flat.strides + part.strides[lead:])

    def permuted(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple([axes[i] for i in order]) for axes in (self.shape, self.strides))
        return View(self.buffer, self.offset, shape, strides)

    def stretched(self, shape: Shape) -> "View":
        """This view broadcast to `shape`."""
        own = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return View(self.buffer, self.offset, shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in another shape, if strides can express it."""
        if 0 in shape:
            return View(self.buffer, 0, shape, (0,) * len(shape))
        runs: list[list[int]] = []  # length and stride of each evenly spaced run, innermost first
        for length, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if length > 1 and runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= length
            elif length > 1:
                runs.append([length, stride])
        strides = []
        for length in shape[::-1]:
            strides.append(runs[0][1] if length > 1 else 0)
            if length > 1:
                if runs[0][0] % length:
                    return None
                runs[0] = [runs[0][0] // length, runs[0][1] * length]
                runs = runs[1:] if runs[0][0] == 1 else runs
        return View(self.buffer, self.offset, shape, tuple(strides[::-1]))

    def array(self, workspace: Array) -> Array:
        """This view as an ndarray."""
        buffer, size = self.buffer, self.buffer.dtype.itemsize
        if 0 in self.shape:
            return np.empty(self.shape, buffer.dtype)
        memory, start = (
            (workspace, buffer.start) if buffer.constant is None else (buffer.constant, 0)
        )
        strides = [size * stride for stride in self.strides]
        return np.ndarray(self.shape, buffer.dtype, memory, start + size * self.offset, strides)


def whole(buffer: Buffer, shape: Shape, first_axis_innermost: bool = False) -> View:
    """All of a buffer, in C order or with its first axis moved innermost."""
    if not shape:
        return View(buffer, 0, (), ())
    order = [*range(1, len(shape)), 0] if first_axis_innermost else range(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return View(buffer, 0, shape, tuple(strides))


def temporary(shape: Shape, dtype: DType) -> View:
    return whole(Buffer(math.prod(shape), dtype), shape)


def constant_view(array: Array, first_axis_innermost: bool = False) -> View:
    stored = np.moveaxis(array, 0, -1) if first_axis_innermost else array
    flat = np.require(stored, requirements=("C", "A")).reshape(-1)
    flat.flags.writeable = False
    return whole(
        Buffer(math.prod(array.shape), array.dtype, flat), array.shape, first_axis_innermost
    )


class Planner:
    """Gives out places in the workspace, reusing those of buffers that are done with."""

    def __init__(self, reserved: int = 0) -> None:
        self.size = reserved
        self._free: dict[int, list[int]] = defaultdict(list)

    @staticmethod
    def _room(buffer: Buffer) -> int:
        size = buffer.size * buffer.dtype.itemsize
        # The extra line keeps equal arrays from competing for the same sets of the cache.
        return (
            max(16, -(-size // 16) * 16) if size < 256 else (size // _CACHE_LINE + 2) * _CACHE_LINE
        )

    def place(self, buffer: Buffer) -> None:
        if buffer.start >= 0 or buffer.constant is not None:
            return
        room = self._room(buffer)
        if self._free[room]:
            buffer.start = self._free[room].pop()
        else:
            alignment = _CACHE_LINE if room > 256 else 16
            buffer.start = -(-self.size // alignment) * alignment
            self.size = buffer.start + room

    def release(self, buffer: Buffer) -> None:
        if buffer.start >= 0:
            self._free[self._room(buffer)].append(buffer.start)

    def allocate(self) -> Array:
        raw = np.zeros(self.size + _CACHE_LINE, np.uint8)
        return raw[-raw.ctypes.data % _CACHE_LINE :][: max(self.size, 1)]
