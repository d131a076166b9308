"""From a plain view of a workspace to the tracked view that stands in for it."""

from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.ir import Array, Shape
from dispatchad.primitives import indexing
from dispatchad.primitives.layout import reshape, transpose
from dispatchad.primitives.region import region
from dispatchad.tracking.storage import Steps, Storage, numbers_of, picking
from dispatchad.tracking.tracked import TrackedArray, TrackedInstance, is_subclassed
from dispatchad.tracking.workspaces import EXPOSED, WORKSPACES, Workspace, owner_of


def resolved(x: Any) -> Any:
    """`x`, or its stand-in if it is a view of a workspace."""
    if not WORKSPACES or not issubclass(type(x), np.ndarray):
        return x
    workspace = WORKSPACES.get(id(owner_of(x)))
    if workspace is None:
        return x
    if id(x) not in workspace.views:
        view = _tracked_view(workspace, x)
        made = TrackedInstance(view, type(x), getattr(x, "__dict__", {}))
        workspace.views[id(x)] = (x, made if is_subclassed(x) else view)
    return workspace.views[id(x)][1]


def all_resolved(x: Any) -> Any:
    """The same within the arguments of a call."""
    return trees.mapped(resolved, x, trees.items, depth=3) if WORKSPACES else x


def as_workspace(array: Any) -> Any:
    """The stand-in for a plain array that is about to take tracked values."""
    owner = owner_of(array)
    if id(owner) not in WORKSPACES:
        exposed = EXPOSED.get(id(owner))
        Workspace(owner, exposed if exposed and exposed.value is owner else Storage(owner))
    return resolved(array)


def _tracked_view(workspace: Workspace, array: Any) -> TrackedArray:
    memory, view = workspace.memory, np.ndarray.view(array, np.ndarray)
    if view.dtype != memory.dtype:
        return _part_of_complex(workspace, view)
    is_whole = view.__array_interface__ == memory.__array_interface__
    steps = () if is_whole else _steps_to(_positions(memory, view), memory.shape)
    return TrackedArray(workspace.storage, steps, view.shape, view.flags.writeable)


def _part_of_complex(workspace: Workspace, view: Array) -> TrackedArray:
    memory = workspace.memory
    whole: Any = resolved(memory)
    for name in ("real", "imag"):
        if getattr(memory, name).__array_interface__ == view.__array_interface__:
            return getattr(whole, name)  # type: ignore[no-any-return]
    raise TypeError(f"an array that holds tracked values has a view of dtype {view.dtype}")


def _positions(memory: Array, view: Array) -> Array:
    """Where each element of `view` lies in `memory`, counted in C order."""
    numbers = np.empty_like(memory, np.intp)
    numbers[...] = np.arange(memory.size).reshape(memory.shape)
    offset = view.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    start = numbers.ravel("K")[offset // memory.itemsize :]
    strides = [stride // memory.itemsize * numbers.itemsize for stride in view.strides]
    return np.array(np.lib.stride_tricks.as_strided(start, view.shape, strides))


def _steps_to(positions: Array, shape: Shape) -> Steps:
    """A slice, reshape or transpose if one will do, as those are the cheapest."""
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    for steps in _simple_steps(positions, shape) if positions.size and shape else ():
        if np.array_equal(numbers_of(numbers, steps), positions):
            return steps
    return picking(positions, len(shape))


def _simple_steps(positions: Array, shape: Shape) -> list[Steps]:
    used = map(np.unique, np.unravel_index(positions, shape))
    at = region(*[range(x[0], x[-1] + 1, x[1] - x[0] if len(x) > 1 else 1) for x in used])
    sliced: Steps = () if at.covers(shape) else ((indexing.read, {"at": at}),)
    if np.prod(at.shape) != positions.size:
        return []
    return [
        sliced,
        (*sliced, (reshape, {"old": at.shape, "new": positions.shape})),
        (*sliced, (transpose, {"order": tuple(range(len(shape)))[::-1]})),
    ]
