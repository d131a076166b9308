"""Splitting arguments into rows along `in_axes`, and stacking results along `out_axes`."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dispatchad import trees
from dispatchad.errors import InputError
from dispatchad.ir import current_recording
from dispatchad.ir.devices import is_device_array
from dispatchad.rewriting import see
from dispatchad.staging import rows
from dispatchad.structures import is_structure
from dispatchad.structures.containers import is_numeric
from dispatchad.tracking.tracked import is_subclassed
from dispatchad.watching.uses import consumed

# An axis, None, or a container of these that goes with a structure.
Axes: TypeAlias = int | Sequence[Any] | dict[Any, Any] | None
Path: TypeAlias = tuple[Hashable, ...]


def check_axes(axes: object, name: str) -> None:
    allowed = "an int" if name == "out_axes" else "an int or None"
    for axis in trees.leaves(axes):
        is_int = isinstance(axis, int | np.integer) and type(axis) is not bool
        if not (is_int or (axis is None and name == "in_axes")):
            raise InputError(f"{name} must be {allowed}, or a tuple or dict of them, not {axes!r}")


def _inside(x: object) -> trees.Children | None:
    """As everywhere, a list of numbers is an array, and a list of arrays is a structure."""
    return None if type(x) is list and not is_structure(x) else trees.children(x)


def by_path(x: object) -> dict[Path, Any]:
    """The leaves of `x`, each under the keys that lead to it."""

    def node(_: object, inside: dict[Hashable, dict[Path, Any]]) -> dict[Path, Any]:
        return {(key, *path): one for key, found in inside.items() for path, one in found.items()}

    return trees.fold(x, lambda leaf: {(): leaf}, node, _inside)


def with_leaves(x: object, leaves: Iterable[object]) -> Any:
    remaining = iter(leaves)
    return trees.mapped(lambda _: next(remaining), x, _inside, rows.rebuilt)


def _name(start: str, path: Path) -> str:
    return start + "".join(f"[{key!r}]" for key in path)


def _axis_at(axes: object, path: Path, name: str) -> int | None:
    """One axis stands for all that lies below it."""
    for depth in range(len(path) + 1):
        inside = trees.children(axes)
        if inside is None:
            return None if axes is None else int(axes)  # type: ignore[call-overload]
        if depth == len(path) or path[depth] not in inside:
            break
        axes = inside[path[depth]]
    raise InputError(f"the axes {axes!r} do not go with the structure at {_name(name, path)}")


def _checked(axis: int, ndim: int, name: str) -> int:
    if not -ndim <= axis < ndim:
        raise InputError(f"vmap cannot use axis {axis} of {name}, which has {ndim} axes")
    return axis % ndim


class _Mapped(NamedTuple):
    """An array that is mapped over."""

    array: Any
    axis: int
    length: int
    name: str

    def row(self, index: object) -> object:
        if not self.length:
            shape = self.array.shape
            return rows.any_row(shape[: self.axis] + shape[self.axis + 1 :], self.array.dtype)
        return rows.item(self.array, (*[slice(None)] * self.axis, index) if self.axis else index)


def _mapped(x: Any, axis: int, name: str) -> _Mapped | None:
    """None for something without axes."""
    if type(x) is list and not all(type(one) in (int, list) or is_numeric(one) for one in x):
        return _Mapped(consumed(x), _checked(axis, 1, name), len(x), name)
    if type(x) in (list, range) or hasattr(x, "iloc"):
        x = see(np.asarray)(x)
    shape = see(np.shape)(x) if type(x) is np.ndarray else getattr(consumed(x), "shape", ())
    if not shape:
        return None
    axis = _checked(axis, len(shape), name)
    return _Mapped(x, axis, shape[axis], name)


class Argument:
    """One argument of a mapped function. Within a structure, what has no axes is shared."""

    def __init__(self, given: object, axes: object, name: str) -> None:
        self._given = given if axes is None or _inside(given) is None else consumed(given)
        self._leaves = [] if axes is None else list(by_path(given).items())
        self._mapped = {
            path: found
            for path, leaf in self._leaves
            if (axis := _axis_at(axes, path, name)) is not None
            and (found := _mapped(leaf, axis, _name(name, path))) is not None
        }

    @property
    def arrays(self) -> list[_Mapped]:
        return list(self._mapped.values())

    def row(self, index: object) -> object:
        mapped = self._mapped
        if not mapped or () in mapped:
            return mapped[()].row(index) if mapped else self._given
        leaves = [mapped[path].row(index) if path in mapped else x for path, x in self._leaves]
        return with_leaves(self._given, leaves)


def positional(args: Sequence[object], in_axes: Axes) -> list[Argument]:
    each = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    if len(each) != len(args):
        raise InputError(
            f"in_axes has {len(each)} entries, but the call has {len(args)} positional arguments. "
            "Give an axis or None for each"
        )
    arguments = [Argument(x, each[i], f"argument {i}") for i, x in enumerate(args)]
    for i, argument in enumerate(arguments):
        if any(axis is not None for axis in trees.leaves(each[i])) and not argument.arrays:
            raise InputError(
                f"argument {i} is a {type(args[i]).__name__} with no axis to map over. To share "
                "it between the rows, give it None in in_axes"
            )
    return arguments


def batch_size(arguments: Iterable[Argument]) -> int:
    arrays = [array for argument in arguments for array in argument.arrays]
    if not arrays:
        raise InputError("vmap has no array to map over; give at least one an axis in in_axes")
    first = arrays[0]
    for other in arrays:
        if other.length != first.length:
            raise InputError(
                f"the mapped axes must have one length, but axis {first.axis} of {first.name} has "
                f"{first.length} and axis {other.axis} of {other.name} has {other.length}. To "
                "share an argument between the rows, give it None in in_axes"
            )
    return first.length


def _kept(leaf: object) -> object:
    """The function may return the same work array for each row."""
    return see(np.copy)(leaf) if isinstance(leaf, np.ndarray) and not is_subclassed(leaf) else leaf


def stacked(results: Iterable[object]) -> Any:
    """The results of all the rows as one, with a new first axis on each leaf."""
    found = []
    for result in results:
        found.append({path: _kept(leaf) for path, leaf in by_path(consumed(result)).items()})
    for index, leaves in enumerate(found):
        if leaves.keys() != found[0].keys():
            raise InputError(
                f"vmap cannot stack the results of rows 0 and {index}, as their structures "
                "differ. Have the function return the same parts on every path"
            )
    columns = {path: _stack([leaves[path] for leaves in found], path) for path in found[0]}
    return with_leaves(result, [columns[path] for path in found[-1]])


def _stack(column: list[Any], path: Path) -> object:
    if all(one is None for one in column):
        return None
    arrays = [one if hasattr(one, "shape") else see(np.asarray)(one) for one in column]
    for index, one in enumerate(arrays):
        if one.shape != arrays[0].shape:
            raise InputError(
                f"vmap cannot stack {_name('the result', path)}, which has shape "
                f"{arrays[0].shape} in row 0 and {one.shape} in row {index}. Pad it to one shape"
            )
    if all(map(is_device_array, arrays)) and current_recording() is None:
        return arrays[0].__array_namespace__().stack(arrays)
    return see(np.stack)(arrays)


def with_axes_moved(result: object, out_axes: Axes) -> Any:
    def moved(path: Path, stack: Any) -> object:
        axis = _axis_at(out_axes, path, "the result")
        if stack is None or not axis:
            return stack
        return see(np.moveaxis)(stack, 0, _checked(axis, stack.ndim, _name("the result", path)))

    return with_leaves(result, [moved(*pair) for pair in by_path(result).items()])
