"""What rewritten code calls to assign to items and attributes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.cpython import is_unshared
from dispatchad.ir import current_recording
from dispatchad.rewriting.callables import see
from dispatchad.rewriting.hooks import (
    NUMERIC,
    array_content,
    attribute,
    has_python_method,
    hook,
    item,
    special_method,
)
from dispatchad.rewriting.nodes import OPERATORS
from dispatchad.rewriting.operators import update
from dispatchad.rewriting.promotion import can_hold_tracked, is_fresh, promoted
from dispatchad.rewriting.source import HOOKS
from dispatchad.tracking.calls import replaces
from dispatchad.tracking.exits import ACTIVE, CONSTANT, plain, status, writable
from dispatchad.tracking.rng_tracking import note_draw
from dispatchad.tracking.subscripts import set_item
from dispatchad.tracking.tracked import TrackedArray, stripped
from dispatchad.tracking.values import constant
from dispatchad.tracking.workspace_views import resolved
from dispatchad.tracking.workspaces import WORKSPACES
from dispatchad.watching import current_watcher, uses
from dispatchad.watching.attributes import class_attribute, read_class_attribute
from dispatchad.watching.calls import reads_exactly


@hook
def set_attribute(x: Any, name: str, value: Any) -> None:
    if type(x) is np.ndarray and name in ("real", "imag", "flat") and status(value) is ACTIVE:
        x = writable(x)
    x = resolved(x) if WORKSPACES and name in ("real", "imag", "flat") else x
    if name == "state" and isinstance(x, np.random.BitGenerator):
        note_draw(x)  # a replay would not rewind it
    if has_python_method(x, "__setattr__"):
        special_method(x, "__setattr__")(name, value)
    else:
        set_through_descriptor(setattr, x, name, value)


@reads_exactly
def set_through_descriptor(otherwise: Any, x: Any, name: str, value: Any) -> None:
    descriptor, watcher = class_attribute(type(x), name), current_watcher()
    if watcher is not None and hasattr(type(descriptor), "__set__"):
        read_class_attribute(watcher, type(x), name)
    if has_python_method(descriptor, "__set__"):
        special_method(descriptor, "__set__")(x, value)
    elif isinstance(descriptor, property) and descriptor.fset:
        see(descriptor.fset)(x, value)
    elif type(x) is TrackedArray and name in ATTRIBUTE_SETTERS:
        ATTRIBUTE_SETTERS[name](x, uses.consumed(value))
    else:
        if watcher is not None:
            uses.write_attribute(watcher, x, name, value)
        otherwise(x, name, value)


# A class's own `__setattr__` hands on to this one, which would run a setter as it is.
replaces(object.__setattr__)(functools.partial(set_through_descriptor, object.__setattr__))


# Assignments to attributes of a tracked array that need more than storing, such as `shape`.
ATTRIBUTE_SETTERS: dict[str, Callable[[Any, Any], None]] = {}


class _Owner:
    """Stands for an object while one of its attributes is assigned."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "target"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(object.__getattribute__(self, "target"), name, value)


HOOKS.owner = _Owner  # type: ignore[attr-defined]


@reads_exactly
def store_item(x: Any, key: Any, value: Any) -> None:
    x = resolved(x) if WORKSPACES else x
    if has_python_method(x, "__setitem__"):
        special_method(x, "__setitem__")(key, value)
    else:
        store_directly(x, key, value)


@reads_exactly
def store_directly(x: Any, key: Any, value: Any) -> None:
    """What a compiled `__setitem__` does."""
    is_array = issubclass(type(x), np.ndarray) and x.dtype.kind != "O"
    if is_array and x.dtype.kind in "iu" and status(value) is ACTIVE:
        value = see(np.trunc)(value)  # as NumPy would, which leaves no slope
    if is_array and status(value := array_content(value)) is ACTIVE:
        x, is_array = stripped(writable(x)), False
    if (watcher := current_watcher()) is not None:
        uses.write_item(watcher, x, key, value)
    if type(x) is TrackedArray:
        set_item(x, key, value if type(value) in NUMERIC else array_content(value))
    elif is_array:
        np.ndarray.__setitem__(x, plain(key), plain(value))
    else:
        x[key] = value


class _Place:
    """The container in an assignment's target, which is subscripted with the last key.

    `rebind` puts another object where the container is held. `is_own` says that only the running
    function can reach that holder. `keys` lead from a plain array to the view that is stored into.
    """

    __slots__ = ("box", "is_own", "keys", "rebind")

    def __init__(self, root: Any, rebind: Any = None, is_own: bool = False) -> None:
        self.box, self.rebind, self.is_own = [root], rebind, is_own
        self.keys: tuple[Any, ...] = ()

    def within(self, key: Any) -> "_Place":
        """The place for `container[key]`, which Python reads before it evaluates the next key."""
        if can_hold_tracked(self.box[0]):
            self.keys += (key,)  # a view would stand in the way of promotion
            return self
        container = self.box[0]
        is_plain = type(container) in (list, dict) and type(key) is not slice
        rebind = functools.partial(store_item, container, key) if is_plain else None
        return _Place(item(container, key), rebind)

    def read(self) -> Any:
        return functools.reduce(item, self.keys, self.box[0])

    def __getitem__(self, key: Any) -> "_Updating":
        if key is not _ITSELF and not can_hold_tracked(self.box[0]):
            return _Updating(self.within(key), ())
        return _Updating(self, () if key is _ITSELF else (key,))

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is _ITSELF:
            self.rebind(value)
        else:
            self.promote((self.keys, key, value))
            store_item(self.read(), key, value)

    def promote(self, incoming: Any) -> None:
        """Promote the container if it is a plain array, and `incoming` is on the tape."""
        if can_hold_tracked(self.box[0]) and status(incoming) > CONSTANT:
            allowed = self.rebind is not None and (self.is_own or is_fresh(self.box[0]))
            if (new := promoted(self.box, 1, allowed)) is not None:
                self.rebind(new)
                self.box[0] = new


# The key that stands for the place's own object, as in `owner.name += operand`.
HOOKS.ITSELF = _ITSELF = object()  # type: ignore[attr-defined]


class _Updating:
    """The old value in `target op= operand`. `last` is its key, if the place is not the value."""

    __slots__ = ("last", "old", "place")

    def __init__(self, place: _Place, last: tuple[Any, ...]) -> None:
        self.place, self.last = place, last
        self.old = functools.reduce(item, last, place.read())

    def apply(self, operand: Any, *, name: str) -> Any:
        if can_hold_tracked(self.old) and status(operand) > CONSTANT:
            self.old = None  # it may be a view, which would stand in the way
            self.place.promote(operand)
            self.old = functools.reduce(item, self.last, self.place.read())
        return update(name, self.old, operand)


for _name in set(OPERATORS.values()) - {"neg", "pos", "invert"}:
    setattr(_Updating, f"__i{_name}__", functools.partialmethod(_Updating.apply, name=_name))


class _Promoted(dict[int, Any]):
    """Promoted arrays, by the id of the plain one that a local variable still holds."""


def _awaiting_rebinding() -> _Promoted:
    recording = current_recording()
    return _Promoted() if recording is None else recording.states.of(_Promoted)


@hook
def local_place(root: Any) -> _Place:
    if type(root) is not np.ndarray:
        return _Place(root)
    waiting = _awaiting_rebinding()
    if id(root) in waiting:
        return _Place(waiting[id(root)][1])
    place = _Place(root, is_own=True)
    box = place.box
    place.rebind = lambda new: waiting.update({id(box[0]): (box[0], new)})
    return place


@hook
def tracked_if_new(box: list[Any]) -> Any:
    """The value in `box`, for a variable that may be written to from elsewhere."""
    if type(box[0]) is np.ndarray and box[0].flags.writeable and is_unshared(box):
        return constant(box.pop())
    return box[0]


@hook
def rebound(root: Any) -> Any:
    """What a local variable holds after a statement that stored into it."""
    if type(root) is not np.ndarray:
        return root
    return _awaiting_rebinding().pop(id(root), (root, root))[1]


@hook
def attribute_place(owner: Any, name: str) -> _Place:
    return _Place(attribute(owner, name), functools.partial(set_attribute, owner, name))


@hook
def cell_place(read: Any) -> _Place:
    cells = read.__closure__
    return _Place(read(), cells and functools.partial(setattr, cells[0], "cell_contents"))


HOOKS.fixed_place, HOOKS.within = _Place, _Place.within  # type: ignore[attr-defined]
