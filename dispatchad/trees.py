"""Looking into containers, and making others like them. Every walk over a user's data is here.

An opener says what a value holds, or None if it is a leaf. `items` and `children` are the two basic
ones, and a caller that needs to see further builds its own on them.
"""

import collections
import copy
import dataclasses
import math
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

Children: TypeAlias = dict[Any, Any]  # by key, position or name
Opener: TypeAlias = Callable[[Any], Children | None]
Folded = TypeVar("Folded")


_KEYED = (list, tuple, types.MappingProxyType)


def is_dataclass(x: object) -> bool:
    """Whether `x` is an instance of a dataclass, and not the class itself."""
    return dataclasses.is_dataclass(type(x))


def attributes(x: Any) -> dict[str, Any]:
    """All that an object stores, in its fields, slots or `__dict__`."""
    names = [field.name for field in dataclasses.fields(x)] if is_dataclass(x) else []
    names += [name for kind in type(x).__mro__ for name in vars(kind).get("__slots__", ())]
    stored = {name: getattr(x, name) for name in names if name[:2] != "__" and hasattr(x, name)}
    return {**stored, **getattr(x, "__dict__", {})}


def items(x: Any) -> Children | None:
    """What a list, tuple or dict holds, of any subclass. None of the subclass's own code runs."""
    kind = type(x)
    if kind is tuple or kind is list or kind is dict:
        return dict(x if kind is dict else enumerate(x))
    if not is_keyed(x):
        return None
    if isinstance(x, list | tuple):
        return dict(enumerate(list.__iter__(x) if isinstance(x, list) else tuple.__iter__(x)))
    return dict(_dict_base(kind).items(x) if isinstance(x, dict) else x)


def children(x: Any) -> Children | None:
    """As `items`, and also the attributes of a dataclass, or of a mapping that is not a dict."""
    if (found := items(x)) is not None:
        return found
    is_mapping = issubclass(type(x), Mapping) and hasattr(x, "__dict__")
    return attributes(x) if is_mapping or is_dataclass(x) else None


def is_keyed(x: Any) -> bool:
    """Whether the children of `x` are reached by `x[key]`, and not as attributes."""
    kind = type(x)
    if issubclass(kind, dict):
        # Some subclasses, such as SciPy's `dok_array`, keep their items in an attribute.
        return bool(dict.__len__(x)) or not getattr(x, "__dict__", None)
    # A tuple that is defined in C, such as `sys.float_info`, cannot be made again.
    return issubclass(kind, _KEYED) and not hasattr(kind, "n_sequence_fields")


def _dict_base(kind: type) -> type[dict[Any, Any]]:
    return collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict


def _mirrored(x: object) -> list[str]:
    """The attributes that only repeat an item, as in a dict whose keys are also attributes."""
    held = items(x) or {}
    return [name for name, one in attributes(x).items() if name in held and held[name] is one]


def other_state(x: object) -> dict[str, Any]:
    """What a subclass of list, tuple or dict stores beside its items."""
    if type(x) in (list, tuple, dict) or not is_keyed(x):
        return {}
    state, mirrored = attributes(x), _mirrored(x)
    if isinstance(x, collections.defaultdict):
        state["default_factory"] = x.default_factory
    return {name: one for name, one in state.items() if name not in mirrored}


def rebuilt(x: Any, new: Mapping[Any, Any]) -> Any:
    """A value like `x` that holds `new`. No initialiser of the user's runs."""
    kind = type(x)
    if kind is list or kind is tuple:
        return kind(new.values())
    if kind is dict or kind is types.MappingProxyType:
        return kind(dict(new))
    if kind is slice:
        return slice(*new.values())
    if kind is np.ndarray:
        return np.fromiter(new.values(), object, x.size).reshape(x.shape)
    clone = _subclass_holding(x, new) if is_keyed(x) else copy.copy(x)
    stored = other_state(x) | {name: new[name] for name in _mirrored(x)} if is_keyed(x) else new
    for name, one in stored.items():
        object.__setattr__(clone, name, one)
    return clone


def refill(x: Any, new: Mapping[Any, Any]) -> None:
    """Have `x` itself hold `new`. None of a subclass's own code runs."""
    if isinstance(x, list):
        list.__setitem__(x, slice(None), new.values())
    elif isinstance(x, dict) and is_keyed(x):
        _dict_base(type(x)).clear(x)
        for key, one in new.items():
            _dict_base(type(x)).__setitem__(x, key, one)
    elif not is_keyed(x):
        for name, one in new.items():
            object.__setattr__(x, name, one)


def _subclass_holding(x: Any, new: Mapping[Any, Any]) -> Any:
    kind = type(x)
    if isinstance(x, tuple):
        return tuple.__new__(kind, new.values())
    if isinstance(x, list):
        clone: Any = list.__new__(kind)
        list.extend(clone, new.values())
        return clone
    clone = _dict_base(kind).__new__(kind)
    for key, one in new.items():
        _dict_base(kind).__setitem__(clone, key, one)
    if getattr(x, "__dict__", None) is x:
        object.__setattr__(clone, "__dict__", clone)
    return clone


def fold(
    x: object,
    leaf: Callable[[Any], Folded],
    node: Callable[[Any, dict[Hashable, Folded]], Folded],
    opener: Opener = children,
    depth: float = math.inf,
    parents: tuple[int, ...] = (),
) -> Folded:
    """Combine `x` from the bottom up: `leaf(value)`, and `node(container, its folded children)`.

    A container counts as a leaf if it lies below `depth` others, or is met again inside itself.
    """
    inside = None if id(x) in parents or len(parents) >= depth else opener(x)
    if inside is None:
        return leaf(x)
    parents = (*parents, id(x))
    folded = {key: fold(one, leaf, node, opener, depth, parents) for key, one in inside.items()}
    return node(x, folded)


def leaves(x: object, opener: Opener = children, depth: float = math.inf) -> list[Any]:
    found: list[Any] = []
    fold(x, found.append, lambda *_: None, opener, depth)
    return found


def mapped(
    change: Callable[[Any], object],
    x: object,
    opener: Opener = children,
    rebuild: Callable[[Any, Children], object] = rebuilt,
    depth: float = math.inf,
) -> Any:
    """`x` with `change` applied to each leaf. A container in which nothing changes is kept."""

    def leaf(old: object) -> tuple[object, bool]:
        new = change(old)
        return new, new is not old

    def node(old: object, inside: dict[Hashable, tuple[object, bool]]) -> tuple[object, bool]:
        if not any(has_changed for _, has_changed in inside.values()):
            return old, False
        return rebuild(old, {key: new for key, (new, _) in inside.items()}), True

    return fold(x, leaf, node, opener, depth)[0]
