"""Looking into each kind of container, and making another like it."""

import contextlib
import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dispatchad.errors import InputError
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked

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


def holds_floats(x: Any) -> bool:
    return is_numeric(x) and np.dtype(getattr(x, "dtype", type(x))).kind in "fc"


def is_record(x: Any) -> bool:
    return dataclasses.is_dataclass(type(x))


def attributes(x: Any) -> dict[str, Any]:
    """All that an object stores, in its fields, slots or `__dict__`."""
    names = [field.name for field in dataclasses.fields(x)] if is_record(x) else []
    names += [name for kind in type(x).__mro__ for name in vars(kind).get("__slots__", ())]
    stored = {name: getattr(x, name) for name in names if hasattr(x, name) and name[:2] != "__"}
    return {**stored, **getattr(x, "__dict__", {})}


def _reruns_initialiser(kind: Any) -> bool:
    """Whether `__post_init__` can be run again from the fields alone."""
    ordinary = {field.name for field in dataclasses.fields(kind)}
    others = [f for f in kind.__dataclass_fields__.values() if f.name not in ordinary]
    return hasattr(kind, "__post_init__") and not any("InitVar" in repr(f.type) for f in others)


def is_constant_field(x: Any, name: Any) -> bool:
    """Whether `name` is not one of the free parameters of a dataclass."""
    if not is_record(x):
        return False
    field = x.__dataclass_fields__.get(name)
    if field is None or _NO_DERIVATIVE in field.metadata:
        return True
    return not field.init and _reruns_initialiser(type(x))


def entries(x: Any) -> dict[Any, Any] | None:
    """What a container or dataclass holds, by key, position or name. None for anything else."""
    if isinstance(x, dict):
        return dict(x)
    if isinstance(x, list | tuple):
        hints = getattr(type(x), "__annotations__", {})
        names = getattr(x, "_fields", [None] * len(x))
        return {i: _as_annotated(x[i], hints.get(name)) for i, name in enumerate(names)}
    if is_record(x):
        hints = {
            field.name: field.type
            for field in dataclasses.fields(x)
            if not is_constant_field(x, field.name)
        }
        return {name: _as_annotated(one, hints.get(name)) for name, one in attributes(x).items()}
    return None


def _as_annotated(value: Any, hint: Any) -> Any:
    """An int in a field that is declared `float` is differentiated, as its writer meant."""
    is_float = hint is float or getattr(hint, "__forward_arg__", hint) == "float"
    return float(value) if is_float and type(value) is int else value


def like(x: Any, new: Mapping[Any, Any]) -> Any:
    """A container or object like `x` that holds `new`. No initialiser of the user's runs."""
    if isinstance(x, list | tuple):
        return x._make(new.values()) if hasattr(x, "_make") else type(x)(new.values())
    clone = copy.copy(x)
    for key, value in new.items():
        (operator.setitem if isinstance(x, dict) else object.__setattr__)(clone, key, value)
    return clone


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


def _check_unchanged(record: Any, name: str, new: Any) -> None:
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
    by_key = isinstance(tangent, dict) or isinstance(of, dict | list | tuple)
    with contextlib.suppress(LookupError, AttributeError, TypeError):
        if not isinstance(of, list | tuple) or len(tangent) == len(of):
            return tangent[key] if by_key else getattr(tangent, key)
    raise InputError(
        f"{what} does not have the structure of the {type(of).__name__} that it goes with: "
        f"this {type(tangent).__name__} has no matching entry {key!r}"
    )


class Tangent:
    """The base of each dataclass's tangent, which holds its differentiable fields."""

    __array_ufunc__ = None  # so that `np.float64(2) * tangent` reaches `__rmul__`
    _of: type

    def __add__(self, other: Any) -> Any:
        return _map(operator.add, self, other) if type(other) is type(self) else NotImplemented

    def __sub__(self, other: Any) -> Any:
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

    def __reduce__(self) -> Any:
        return Tangent.make, (self._of, vars(self))

    @staticmethod
    def make(of: type, fields: Mapping[str, Any]) -> Any:
        """The tangent of the class `of` with these fields."""
        return _tangent_class(of, tuple(fields))(**fields)


@functools.cache
def _tangent_class(of: type, names: tuple[str, ...]) -> Any:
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
    return like(first, {key: _map(function, inside[key], *pairs[key]) for key in inside})


def tangent_like(x: Any, parts: Mapping[Any, Any]) -> Any:
    """The tangent of a container or object, from those of its entries. None if it has none."""
    if all(part is None for part in parts.values()):
        return None
    if isinstance(x, dict | list | tuple | Tangent):
        return like(x, parts)
    return Tangent.make(type(x), {name: part for name, part in parts.items() if part is not None})
