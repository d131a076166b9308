"""Which parts of a container are differentiated, and the tangent that goes with it."""

import contextlib
import dataclasses
import functools
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.errors import InputError
from dispatchad.packages import is_users
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked
from dispatchad.trees import attributes, is_dataclass, rebuilt

_NO_DERIVATIVE = "dispatchad.no_derivative"


def no_derivative(**options: Any) -> Any:
    """A dataclass field that is not differentiated. It takes the options of `dataclasses.field`."""
    metadata = {**(options.pop("metadata", None) or {}), _NO_DERIVATIVE: True}
    return dataclasses.field(metadata=metadata, **options)


def is_numeric(x: Any) -> bool:
    return isinstance(x, Tracked | float | complex) or (
        hasattr(x, "dtype")
        and hasattr(x, "shape")
        and hasattr(x.dtype, "kind")
        and x.dtype.kind in "biufc"
    )


def holds_floats(x: object) -> bool:
    return is_numeric(x) and np.dtype(getattr(x, "dtype", type(x))).kind in "fc"


def _reruns_initialiser(kind: type[Any]) -> bool:
    """Whether `__post_init__` can be run again from the fields alone."""
    ordinary = {field.name for field in dataclasses.fields(kind)}
    others = [f for f in kind.__dataclass_fields__.values() if f.name not in ordinary]
    return hasattr(kind, "__post_init__") and not any("InitVar" in repr(f.type) for f in others)


def is_constant_field(x: Any, name: object) -> bool:
    """Whether `name` is not one of the free parameters of a dataclass."""
    if not is_dataclass(x):
        return False
    field = x.__dataclass_fields__.get(name)
    if field is None or _NO_DERIVATIVE in field.metadata:
        return True
    return not field.init and _reruns_initialiser(type(x))


def entries(x: Any) -> trees.Children | None:
    """The children of a structure. An int counts as a float if its field is declared to be one.

    A mapping that is not a dict stays closed, and so is a constant within a structure.
    """
    inside = trees.children(x) if isinstance(x, dict | list | tuple) or is_dataclass(x) else None
    if inside and is_dataclass(x):
        fields = dataclasses.fields(x)
        hints: dict[Any, object] = {
            field.name: field.type for field in fields if not is_constant_field(x, field.name)
        }
    elif inside and isinstance(x, tuple) and hasattr(x, "_fields"):
        hints = dict(enumerate(map(getattr(type(x), "__annotations__", {}).get, x._fields)))
    else:
        return inside
    return {key: _as_annotated(one, hints.get(key)) for key, one in inside.items()}


def members(x: Any) -> trees.Children | None:
    """As `entries`, and also the attributes of an object of the user's."""
    if trees.is_keyed(x):
        return entries(x) or trees.items(x)
    is_own = type(x) is types.SimpleNamespace or (is_users(type(x)) and not isinstance(x, type))
    inside = entries(x) or (attributes(x) if is_own else trees.children(x))
    return inside or None


def _as_annotated(value: object, hint: object) -> object:
    is_float = hint is float or getattr(hint, "__forward_arg__", hint) == "float"
    return float(value) if is_float and type(value) is int else value


def refreshed(record: Any, check: bool = False) -> Any:
    """A dataclass whose derived attributes follow from its fields. With `check`, as they did."""
    fields = {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
    derived = [name for name in attributes(record) if name not in fields]
    for name in derived:
        if isinstance(getattr(type(record), name, None), functools.cached_property):
            del vars(record)[name]
    if derived and _reruns_initialiser(type(record)):
        for name, value in attributes(see(type(record))(**fields)).items():
            if name not in fields:
                if check:
                    _check_unchanged(record, name, value)
                object.__setattr__(record, name, value)
    return record


def _check_unchanged(record: object, name: str, new: Any) -> None:
    old = getattr(record, name, new)
    if holds_floats(old) and holds_floats(new):
        a, b = (x.peek() if isinstance(x, Tracked) else x for x in (old, new))
        if np.shape(a) != np.shape(b) or not np.allclose(a, b, equal_nan=True):
            raise InputError(
                f"{type(record).__name__}.{name} is not what __post_init__ makes of the fields, so "
                "its derivative is unknown. Make it a property, or build the object inside f"
            )


def counterpart(tangent: Any, key: Any, of: Any, what: str) -> Any:
    """The part of `tangent` that goes with the entry `key` of the container `of`."""
    if tangent is None:
        return None
    by_key = isinstance(tangent, dict) or trees.is_keyed(of)
    with contextlib.suppress(LookupError, AttributeError, TypeError):
        if not isinstance(of, list | tuple) or len(tangent) == len(of):
            return tangent[key] if by_key else getattr(tangent, key)
    fault = f"has no matching entry {key!r}"
    if isinstance(of, list | tuple) and isinstance(tangent, list | tuple):
        fault = f"has {len(tangent)} entries, not {len(of)}"
    raise InputError(
        f"{what} does not have the structure of the {type(of).__name__} that it goes with: "
        f"this {type(tangent).__name__} {fault}"
    )


class Tangent:
    """The base of each dataclass's tangent, which holds its differentiable fields."""

    __array_ufunc__ = None  # so that `np.float64(2) * tangent` reaches `__rmul__`
    _of: type

    def __add__(self, other: object) -> Any:
        return _map(operator.add, self, other) if type(other) is type(self) else NotImplemented

    def __sub__(self, other: object) -> Any:
        return _map(operator.sub, self, other) if type(other) is type(self) else NotImplemented

    def __neg__(self) -> Any:
        return _map(operator.neg, self)

    def __mul__(self, factor: Any) -> Any:
        is_scalar = (is_numeric(factor) or isinstance(factor, int)) and not np.ndim(factor)
        return _map(lambda x: x * factor, self) if is_scalar else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / divisor)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        verdicts: list[bool] = []
        _map(lambda a, b: verdicts.append(np.array_equal(a, b)), self, other)
        return all(verdicts)

    def __reduce__(self) -> tuple[object, ...]:
        return Tangent.make, (self._of, vars(self))

    @staticmethod
    def make(of: type, fields: Mapping[str, Any]) -> Any:
        """The tangent of the class `of` with these fields."""
        return _tangent_class(of, tuple(fields))(**fields)


@functools.cache
def _tangent_class(of: type, names: tuple[str, ...]) -> type[Any]:
    kind = dataclasses.make_dataclass(f"{of.__name__}Tangent", names, bases=(Tangent,), eq=False)
    kind._of = of  # type: ignore[attr-defined]
    return kind


def _map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    inside = entries(first)
    if inside is None:
        return None if first is None else function(first, *others)
    pairs = {
        key: [counterpart(other, key, first, "the other tangent") for other in others]
        for key in inside
    }
    return rebuilt(first, {key: _map(function, inside[key], *pairs[key]) for key in inside})


def tangent_like(x: object, parts: Mapping[Any, Any]) -> Any:
    """The tangent of a container or object, from those of its entries. None if it has none."""
    if all(part is None for part in parts.values()):
        return None
    if trees.is_keyed(x) or isinstance(x, Tangent):
        return rebuilt(x, parts)
    return Tangent.make(type(x), {name: part for name, part in parts.items() if part is not None})
