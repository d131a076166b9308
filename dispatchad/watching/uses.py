"""What each of Python's operations reads of the objects that it is given."""

import contextlib
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dispatchad.tracking import Tracked
from dispatchad.tracking.exits import CONSTANT, status
from dispatchad.tracking.workspace_views import resolved
from dispatchad.tracking.workspaces import WORKSPACES
from dispatchad.watching import arrays, attributes, containers
from dispatchad.watching.attributes import class_attribute
from dispatchad.watching.functions import variables_of
from dispatchad.watching.identity import read_identity
from dispatchad.watching.watcher import INERT, Outside, Watcher, bookkeeping_of, current_watcher
from dispatchad.watching.whole import read_whole

# For a library's type: what notes the exact read in `x[key]` or `x.name`, and says if it could.
ITEM_READERS: dict[type, Callable[[Watcher, Outside, Any], bool]] = {}
ATTRIBUTE_READERS: dict[type, Callable[[Watcher, Outside, str], bool]] = {}
_ALL = slice(None)
_ARRAY_FORM = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes"})
_ARRAY_VIEWS = frozenset({"T", "mT", "real"})


def consumed(x: Any) -> Any:
    """Return `x`, all of which may be read, or the stand-in for a workspace."""
    x = resolved(x) if WORKSPACES else x
    if type(x) not in INERT and (watcher := current_watcher()) is not None:
        read_whole(watcher, x)
    return x


def read_key(watcher: Watcher, key: object) -> None:
    if type(key) is tuple:
        for part in key:
            read_key(watcher, part)
    elif type(key).__hash__ is object.__hash__:
        read_identity(watcher, key)
    else:
        read_whole(watcher, key)


def is_builtin_iterable(x: object) -> bool:
    """Whether it only passes on what it was made from, which was read when it was made."""
    return type(x).__module__ in ("builtins", "itertools") and type(x) is not str


def read_members(watcher: Watcher, x: object, with_values: bool = False) -> None:
    """`x` is iterated over by compiled code, and its members go on to code that is watched."""
    entry = watcher.outside.get(id(x))
    if isinstance(x, containers.CONTAINERS):
        if entry is not None:
            (containers.read_shallow if with_values else containers.read_keys)(watcher, entry)
    elif not isinstance(x, tuple) and (entry is not None or not is_builtin_iterable(x)):
        read_whole(watcher, x)


def read_unpacked(watcher: Watcher, x: Any, depth: int) -> Any:
    """Return `x`, which is assigned to a target with `depth` levels of brackets."""
    if type(x) not in (tuple, list):
        read_whole(watcher, x)
        return x
    read_members(watcher, x)
    for one in x if depth > 1 else ():
        if type(one) not in INERT and type(one) is not str:
            read_unpacked(watcher, one, depth - 1)
    return x


def read_length(watcher: Watcher, x: object) -> None:
    entry = watcher.outside.get(id(x))
    if entry is None or isinstance(x, tuple):
        read_key(watcher, x if type(x) is str else None)
    elif isinstance(x, np.ndarray):
        arrays.read_form(watcher, entry)
    elif isinstance(x, containers.CONTAINERS):
        containers.read_length(watcher, entry)
    elif not is_form_read(watcher, x):
        read_whole(watcher, x)


def is_form_read(watcher: Watcher, x: object) -> bool:
    """Whether `x` is a library's container, of which the shape has now been read."""
    entry = watcher.outside.get(id(x))
    return entry is not None and _is_read_by(ATTRIBUTE_READERS, watcher, entry, "shape")


def read_truth(watcher: Watcher, x: object) -> None:
    if hasattr(type(x), "__bool__"):
        read_whole(watcher, x)
    elif type(x) is str or isinstance(x, containers.CONTAINERS):
        read_length(watcher, x)
    elif hasattr(type(x), "__len__") and not isinstance(x, tuple):
        read_whole(watcher, x)


def _is_read_by(readers: dict[type, Any], watcher: Watcher, entry: Outside, key: object) -> bool:
    reader = readers.get(type(entry.target))
    return reader is not None and reader(watcher, entry, key)


def is_read_exactly(watcher: Watcher, x: object, key: object) -> bool:
    """Whether `x` is a library's container, of which the item under `key` has now been read."""
    entry = watcher.outside.get(id(x))
    return entry is not None and _is_read_by(ITEM_READERS, watcher, entry, key)


def array_item(watcher: Watcher, x: Any, key: object) -> object:
    """`x[key]`, for a plain array."""
    read_whole(watcher, key)
    entry = watcher.outside.get(id(x))
    if entry is None or x.dtype.hasobject or x.dtype.names:
        read_whole(watcher, None if entry is None else x)
        return x[key]
    arrays.read_form(watcher, entry)
    found = x[key]
    arrays.read_subscript(watcher, entry, key, found)
    return found


def index(watcher: Watcher, x: Tracked, key: object) -> object:
    """What to subscript a tracked array with."""
    return operands(watcher, (x, key), is_index=True)[1]


def updated_with(watcher: Watcher, x: object, operand: object) -> object:
    """What compiled code is to take as the operand in `x op= operand`."""
    if isinstance(x, Tracked):
        watcher.note_own_store()
        return operands(watcher, (x, operand))[1]
    if isinstance(x, list):
        read_members(watcher, operand)
        add_to(watcher, x)
    elif isinstance(x, np.ndarray):
        read_whole(watcher, x)
        write_item(watcher, x, ..., operand)
    else:
        read_whole(watcher, (x, operand))
    return operand


def add_to(watcher: Watcher, container: object) -> None:
    if id(container) in watcher.outside:
        containers.grow(watcher, watcher.outside[id(container)])
    else:
        watcher.note_own_store()


def read_item(watcher: Watcher, x: Any, key: object) -> None:
    """Compiled code is about to evaluate `x[key]`, where `x` is not an array."""
    read_key(watcher, key)
    entry = watcher.outside.get(id(x))
    if isinstance(x, dict | list) and entry is not None:
        with contextlib.suppress(TypeError):  # the key cannot be hashed, as Python will say
            containers.read_item(watcher, entry, key)
    elif not isinstance(x, dict | list | tuple) and (entry is not None or type(x) is str):
        read_whole(watcher, x)
    if type(class_attribute(type(x), "__missing__")) is types.FunctionType and key not in x:
        read_whole(watcher, x)


def write_item(watcher: Watcher, x: object, key: object, value: object) -> None:
    """Compiled code is about to do `x[key] = value`."""
    read_key(watcher, key)
    entry = watcher.outside.get(id(x))
    if entry is None:
        watcher.note_own_store()
    elif isinstance(x, np.ndarray):
        arrays.write_content(watcher, entry, key is ... or (type(key) is slice and key == _ALL))
    elif isinstance(x, dict | list):
        watcher.note_new_content(x, value)
        with contextlib.suppress(TypeError):
            containers.write_item(watcher, entry, key)
    else:
        read_whole(watcher, x)
    if not isinstance(x, containers.CONTAINERS):
        read_whole(watcher, value)
    elif type(key) is slice:
        read_members(watcher, value)


def read_attribute(watcher: Watcher, x: Any, name: str) -> bool:
    """The function is about to look up `x.name`. True if the lookup needs no further watching."""
    watcher.note_name(name)
    if watcher.texts:
        read_whole(watcher, name)
    if type(x) is super:
        for kind in x.__self_class__.__mro__[1:]:  # type: ignore[attr-defined]
            attributes.read_class_attribute(watcher, kind, name)
    elif isinstance(x, types.ModuleType):
        attributes.read_module_attribute(watcher, x, name)
        if name not in vars(x):
            read_whole(watcher, vars(x).get("__getattr__"))
    elif isinstance(x, type):
        attributes.read_class_attribute(watcher, x, name)
        if name == "__dict__" or type(class_attribute(type(x), name)) is property:
            read_whole(watcher, x, any_method=True)
    elif name in ("f_globals", "__globals__") and type(x) in (types.FrameType, types.FunctionType):
        watcher.reach(getattr(x, name, None), "a global")
    elif (entry := watcher.outside.get(id(x))) is None:
        attributes.read_class_attribute(watcher, type(x), name)
    elif _is_read_by(ATTRIBUTE_READERS, watcher, entry, name):
        return True
    elif not attributes.read_attribute(watcher, entry, name):
        read_whole(watcher, x)
    return False


def array_attribute(watcher: Watcher, x: object, name: str) -> object:
    """`x.name`, for a plain array."""
    found, entry = getattr(x, name), watcher.outside.get(id(x))
    if entry is None or callable(found):
        return found
    if name in _ARRAY_FORM:
        arrays.read_form(watcher, entry)
    elif name in _ARRAY_VIEWS:
        arrays.read_result(watcher, entry, found)
    else:
        read_whole(watcher, x)
        watcher.reach(found if name == "base" else None, entry.name, entry.origin)
    return found


def write_attribute(watcher: Watcher, x: object, name: str, value: object) -> None:
    if id(x) in watcher.outside or isinstance(x, type | types.ModuleType):
        attributes.write_attribute(watcher, x, name)
        watcher.note_new_content(x, value)
    if isinstance(x, np.ndarray | Tracked) or not attributes.is_watched_within(x):
        read_whole(watcher, value)  # a library's object reads it when and as it likes


def operands(watcher: Watcher, given: tuple[Any, ...], is_index: bool = False) -> tuple[Any, ...]:
    """What to hand an operation that reads its operands, and neither keeps nor changes one."""
    for x in given:
        if type(x) is np.ndarray and id(x) in watcher.outside and status(given) > CONSTANT:
            return tuple([_operand(watcher, one, is_index) for one in given])
    for x in given:
        read_whole(watcher, x)
    return given


def _operand(watcher: Watcher, x: object, is_index: bool) -> object:
    if type(x) is np.ndarray and x.dtype.kind != "O" and id(x) in watcher.outside:
        return arrays.as_operand(watcher, watcher.outside[id(x)], is_index)
    read_whole(watcher, x)
    return x


def read_names(watcher: Watcher, names: Iterable[str], is_hooked: bool, *scopes: Any) -> None:
    """Code is about to look `names` up in these scopes. One that has a `__name__` is a module's."""
    for scope in [one for one in scopes if one is not None]:
        watcher.reach(scope if "__name__" in scope else None, "a global")
        for name in names:
            read_item(watcher, scope, name)
            if not is_hooked and name in scope:
                read_whole(watcher, scope[name])


def read_code(watcher: Watcher, code: types.CodeType, *scopes: Any) -> None:
    """`eval` or `exec` is about to run `code`."""
    read_names(
        watcher, sorted(variables_of(code).loaded), bookkeeping_of(code) is not None, *scopes
    )
