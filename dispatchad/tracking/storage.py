"""The memory that an array and its views share, as a series of versions on the tape."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dispatchad.cpython import other_references
from dispatchad.errors import UntrackedError
from dispatchad.forks import lock_against_forks
from dispatchad.ir import Array, Instruction, Params, Shape, Value, current_recording, refuse
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived
from dispatchad.primitives import indexing
from dispatchad.primitives.layout import reshape_to
from dispatchad.primitives.operation import Operation
from dispatchad.primitives.region import Region, region
from dispatchad.primitives.windows import at_offsets, read_window, scaled_sum, update_window
from dispatchad.tracking.assumptions import SameMemoryOrder, assume
from dispatchad.tracking.conditions import is_speculating, use_once
from dispatchad.tracking.workspaces import Workspace, can_be_workspace

# How a view is derived from its storage: functions of it, each with its parameters.
Steps: TypeAlias = tuple[tuple[Callable[..., Value], Params], ...]
# Threads may write into different parts of one array, and each must start from the other's result.
_writing = lock_against_forks()
# Rising numbers, by which staging tells what a loop's body has made from what it has found.
tick = itertools.count().__next__


def follow(value: Value, steps: Steps) -> Value:
    for step, params in steps:
        value = step(value, **params)
    return value


def numbers_of(value: Value, steps: Steps) -> Array:
    """What `follow` gives, as a plain array and without recording."""
    value = np.asarray(concrete(value))
    for step, params in steps:
        if step is take_at:
            length, size = params.get("length"), value.shape[-1 - params["after"]]
            # An example in a staged body may be out of range.
            start = max(0, min(int(concrete(params["index"])), size - (length or 1)))
            part = start if length is None else slice(start, start + length)
            key: tuple[Any, ...] = (..., part, *[slice(None)] * params["after"])
            value = value[key]
        elif step is indexing.read:
            value = value[params["at"].key]  # a view even where it has no axes
        else:
            value = np.asarray(step(value, **params))
    return value


def take_at(value: Value, *, index: Value, after: int, length: int | None = None) -> Value:
    """The step to a view at a computed position, or with `length`, to a slice that starts there."""
    indices = index if length is None else index + np.arange(length)
    return indexing.take(value, indices, span=1, after=after)


def picking(numbers: Array, ndim: int) -> Steps:
    """The step to a view whose elements lie at the flat positions `numbers`."""
    return ((lambda value: indexing.take(value, numbers, span=ndim, after=0), {}),)


def _moving_block(shape: Shape, steps: Steps) -> tuple[Region, list[Value | int]] | None:
    """In a staged body, a view as a region and its computed offset along each axis.

    Reading or writing it then takes time in proportion to the view, in the reverse sweep too.
    """
    if not any(step is take_at for step, _ in steps) or not is_speculating():
        return None
    at = region(*map(range, shape))
    offsets: list[Value | int] = [0] * len(shape)
    for step, params in steps:
        if step is indexing.read:
            at = at.then(params["at"])
        elif step is take_at:
            ranges = [(k, part) for k, part in enumerate(at.axes) if isinstance(part, range)]
            axis, part = ranges[-1 - params["after"]]
            offsets[axis] = scaled_sum([offsets[axis], params["index"]], [1, part.step])
            kept = part[: params["length"]] if "length" in params else part[0]
            at = region(*at.axes[:axis], kept, *at.axes[axis + 1 :])
        else:
            return None
    return None if 0 in at.shape or at.covers(shape) else (at, offsets)


def with_region(steps: Steps, at: Region) -> Steps:
    """`steps`, then a slice. Slices merge, so that reading an element never reads a whole view."""
    if steps and steps[-1][0] is indexing.read:
        steps, at = steps[:-1], steps[-1][1]["at"].then(at)
    return (*steps, (indexing.read, {"at": at}))


@functools.lru_cache(maxsize=8)
def _numbering(size: int) -> Array:
    return np.arange(size)


def positions(shape: Shape, steps: Steps) -> Value:
    """Where each element of a view lies in its storage, counted in C order."""
    return follow(_numbering(math.prod(shape)).reshape(shape), steps)


class Storage:
    """Holds an instruction, or a plain buffer for as long as nothing tracked is written to it.

    While `owned`, no instruction has read the whole value or kept a view of it, so the next write
    happens in place. A write after such a read copies, which costs no more than the read did.
    """

    __slots__ = ("__weakref__", "born", "elements", "is_reshaped", "owned", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        self.owned = False
        self.born = tick()
        # Whether a reshape joins it to another array, or would have in another memory order.
        self.is_reshaped = False
        # The scalars that have been read from a vector, by position, and its value at the time.
        self.elements: tuple[Value, dict[int, Any]] | None = None

    @property
    def base(self) -> "Storage":
        """The storage that a write to this one changes."""
        return self

    def read(self, steps: Steps, shape: Shape) -> Value:
        value = self.value
        if block := _moving_block(value.shape, steps):
            primitive, index, params = at_offsets(read_window, value.shape, *block)
            return primitive(value, index, **params)
        if self.owned and steps:
            if len(steps) == 1 and steps[0][0] is indexing.read:
                return indexing.read(value, detach=True, **steps[0][1])
            if math.prod(shape) < math.prod(value.shape) and _only_selects(steps):
                return self.take(positions(value.shape, steps))
        self.owned = False
        return follow(value, steps)

    def take(self, where: Value) -> Value:
        return indexing.take(self.value, where, span=len(self.value.shape), after=0)

    def write(self, steps: Steps, new: Value) -> None:
        """Replace a view's elements by `new`, which has the view's shape and dtype."""
        self._before_write()
        if block := _moving_block(self.value.shape, steps):
            primitive, index, params = at_offsets(update_window, self.value.shape, *block)
            self._apply(primitive, new, index, **params)
        elif len(steps) == 1 and steps[0][0] is indexing.read and self.value.shape:
            self._apply(indexing.update, new, **steps[0][1])
        elif steps:
            self.scatter(indexing.scatter, positions(self.value.shape, steps), new)
        elif type(new) is Instruction:
            self._leave_plain_buffer()
            self.value, self.owned = new, False
        elif type(self.value) is Instruction:
            self.value, self.owned = np.array(new, order="C"), False
        else:
            self.value[...] = new

    def scatter(self, primitive: Operation, where: Value, new: Value) -> None:
        """Set, or add to, the elements at the positions `where`."""
        self._before_write()
        if self.value.shape:
            self._apply(primitive, new, where, span=len(self.value.shape), after=0)
        else:
            old = self.value if type(self.value) is Instruction else self.value.copy()
            single = primitive(reshape_to(old, (1,)), new, where, span=1, after=0)
            self.write((), reshape_to(single, ()))

    def _before_write(self) -> None:
        if self.is_reshaped:
            assume(SameMemoryOrder)
        if (recording := current_recording()) is not None and recording.staging is not None:
            recording.staging.before_write(self)

    def _apply(self, primitive: Operation, *operands: Value, **params: Any) -> None:
        with _writing:
            self._write_with(primitive, operands, params)

    def _write_with(
        self, primitive: Operation, operands: tuple[Value, ...], params: Params
    ) -> None:
        if type(self.value) is Instruction and self.value.tape.closed:
            # An earlier call has left these numbers, and no replay could watch them.
            use_once()
            self.value, self.owned = np.array(concrete(self.value)), False
        if type(self.value) is not Instruction:
            operands = tuple(map(outlived, operands))
            if not any(type(operand) is Instruction for operand in operands):
                primitive(self.value, *operands, in_place=True, **params)
                return
            self._leave_plain_buffer()
        self.value = indexing.write(primitive, self.value, *operands, owned=self.owned, **params)
        self.owned = True

    def _leave_plain_buffer(self) -> None:
        """Code that has kept a plain view of the buffer must not read old numbers through it."""
        if type(self.value) is Instruction or other_references([self.value]) <= 1:
            return
        if not can_be_workspace(self.value) or self.value.base is not None:
            raise refuse(
                UntrackedError(
                    "this array was handed to code that kept a plain view of it, and reads "
                    "through that view would lose the derivative of what is stored now. Hand "
                    "that code a copy, or store into a new array"
                )
            )
        Workspace(self.value, self)


def _only_selects(steps: Steps) -> bool:
    """Whether the steps move elements without changing them, as `.real` does."""
    return all(step is take_at or getattr(step, "linear", False) for step, _ in steps)
