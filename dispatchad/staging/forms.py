"""The form of a value that differs between arms or iterations: how it is made of operands.

Two values are merged by joining their forms, taking the leaves of each, and building one value from
the merged leaves.
"""

import abc
import dataclasses
import functools
import types
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dispatchad import trees
from dispatchad.ir import BOOL, INDEX, DType, Instruction, Shape, Value
from dispatchad.ir.primitive import Type
from dispatchad.packages import is_users
from dispatchad.primitives.layout import zeros
from dispatchad.staging import numbers
from dispatchad.staging.attempt import current_attempt, holder_of
from dispatchad.staging.choices import Choice, is_symbol
from dispatchad.staging.places import Stored
from dispatchad.tracking import TrackedArray, strong_operand
from dispatchad.tracking.storage import Storage
from dispatchad.watching.attributes import stored_attributes
from dispatchad.watching.reads import ABSENT, is_equivalent

_DEEPEST = 8
_MOST_SYMBOLS = 32
_BY_VALUE = (int, float, complex, str, range)
_MAPPINGS = (dict, types.MappingProxyType)
_EMPTY: dict[type, object] = {
    list: [],
    dict: {},
    types.MappingProxyType: types.MappingProxyType({}),
}


def constant_flag(truth: bool) -> Value:
    return np.array(truth)[()]


def constant_index(number: int) -> Value:
    return np.array(number, INDEX)[()]


class Maybe(NamedTuple):
    """What a variable holds if it is `value` on some paths, and unbound or None on the others."""

    flag: Value
    value: Any
    otherwise: Any


class Unknown:
    """What a variable holds if its values on two paths have no common form."""


class Form(abc.ABC):
    def types(self) -> list[Type]:
        return []

    def leaves(self, x: Any) -> list[Value]:
        return []

    def holders(self, x: Any) -> list[object]:
        """The arrays and containers that `built` would copy. If `x` is ABSENT, so are they."""
        return []

    def parts(self) -> Iterator["Form"]:
        yield self

    @abc.abstractmethod
    def built(self, leaves: Iterator[Value]) -> Any: ...


class Conflict(Form):
    def built(self, leaves: Iterator[Value]) -> Any:
        return Unknown()


CONFLICT = Conflict()


@dataclasses.dataclass(eq=False)
class Fixed(Form):
    """Always the same object."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed):
            return False
        is_plain = type(self.value) in _BY_VALUE or issubclass(type(self.value), np.generic)
        return self.value is other.value or (is_plain and is_equivalent(self.value, other.value))

    def built(self, leaves: Iterator[Value]) -> Any:
        return self.value


@dataclasses.dataclass
class Number(Form):
    dtype: DType
    rank: int | None  # None if it is computed
    may_be_int: bool

    def types(self) -> list[Type]:
        own: Type = ((), self.dtype)
        return [own] if self.rank is not None else [own, ((), INDEX)]

    def leaves(self, x: Any) -> list[Value]:
        node = numbers.exactly_as(strong_operand(x), self.dtype)
        return [node] if self.rank is not None else [node, numbers.rank_of(x)]

    def built(self, leaves: Iterator[Value]) -> Any:
        if self.rank is not None:
            return numbers.number(next(leaves), self.rank)
        return numbers.mixed_number(next(leaves), next(leaves), self.may_be_int)


@dataclasses.dataclass
class Symbol(Form):
    """One of a few strings or members of an enum, as its position among them."""

    options: list[Fixed]

    def types(self) -> list[Type]:
        return [((), INDEX)]

    def leaves(self, x: Any) -> list[Value]:
        if type(x) is not Choice:
            return [constant_index(self.options.index(Fixed(x)))]
        positions = [self.options.index(Fixed(one)) for one in x.options]
        return [x.index if positions == list(range(len(positions))) else x.looked_up(positions)]

    def built(self, leaves: Iterator[Value]) -> Any:
        index, options = next(leaves), [one.value for one in self.options]
        return Choice(index, options) if type(index) is Instruction else options[int(index)]


def _symbol_for(options: Iterable[Fixed]) -> Form:
    distinct: list[Fixed] = []
    for one in options:
        distinct += [] if one in distinct else [one]
        if len(distinct) > _MOST_SYMBOLS or not is_symbol(one.value):
            return CONFLICT
    return Symbol(distinct)


@dataclasses.dataclass
class Whole(Form):
    """An array, or with `is_raw`, the content of an array's storage."""

    shape: Shape
    dtype: DType
    is_raw: bool = False
    writeable: bool = True

    def types(self) -> list[Type]:
        return [(self.shape, self.dtype)]

    def leaves(self, x: Any) -> list[Value]:
        return [x.operand() if self.is_raw else strong_operand(x)]

    def holders(self, x: Any) -> list[object]:
        return [] if self.is_raw else [holder_of(x)]

    def built(self, leaves: Iterator[Value]) -> Any:
        value = next(leaves)
        value = value if type(value) is Instruction else np.array(value)
        if self.is_raw:
            return Stored(value)
        return TrackedArray(Storage(value), (), self.shape, self.writeable)


@dataclasses.dataclass
class Container(Form):
    kind: type
    children: dict[Hashable, Form]

    @property
    def is_mutable(self) -> bool:
        return not issubclass(self.kind, tuple | types.MappingProxyType)

    def _pairs(self, x: Any) -> list[tuple[Form, Any]]:
        inside = {} if x is ABSENT else members_of(x) or {}
        return [(form, inside.get(key, ABSENT)) for key, form in self.children.items()]

    def types(self) -> list[Type]:
        return [one for form in self.children.values() for one in form.types()]

    def leaves(self, x: Any) -> list[Value]:
        return [leaf for form, one in self._pairs(x) for leaf in form.leaves(one)]

    def holders(self, x: Any) -> list[object]:
        inside = [holder for form, one in self._pairs(x) for holder in form.holders(one)]
        return [x, *inside] if self.is_mutable else inside

    def parts(self) -> Iterator[Form]:
        yield self
        for form in self.children.values():
            yield from form.parts()

    def built(self, leaves: Iterator[Value]) -> Any:
        inside = {key: form.built(leaves) for key, form in self.children.items()}
        made: Any
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, inside.values())
        if self.kind is list or self.kind in _MAPPINGS:
            made = trees.rebuilt(_EMPTY[self.kind], inside)
        else:
            made = self.kind() if self.kind is types.SimpleNamespace else object.__new__(self.kind)
            trees.refill(made, inside)
        return current_attempt().made(made)


@dataclasses.dataclass
class Optional(Form):
    form: Form
    otherwise: Any  # ABSENT or None

    def types(self) -> list[Type]:
        return [((), BOOL), *self.form.types()]

    def leaves(self, x: Any) -> list[Value]:
        if x is self.otherwise:
            return [zeros(*kind) for kind in self.types()]
        flag, value = x[:2] if type(x) is Maybe else (constant_flag(True), x)
        return [flag, *self.form.leaves(value)]

    def holders(self, x: Any) -> list[object]:
        value = x.value if type(x) is Maybe else x
        return self.form.holders(ABSENT if value is None else value)

    def parts(self) -> Iterator[Form]:
        return iter([self, *self.form.parts()])

    def built(self, leaves: Iterator[Value]) -> Any:
        flag, value = next(leaves), self.form.built(leaves)
        if type(flag) is Instruction:
            return Maybe(flag, value, self.otherwise)
        return value if flag else self.otherwise


def is_plain_instance(x: object) -> bool:
    """Whether all that it holds is in attributes, and nothing happens when it is dropped."""
    kind = type(x)
    if kind is types.SimpleNamespace:
        return True
    bases = kind.__mro__[:-1]
    is_pythons = all(base.__module__ in ("abc", "typing") or is_users(base) for base in bases)
    return (
        bool(bases) and is_pythons and kind.__new__ is object.__new__ and not hasattr(x, "__del__")
    )


def members_of(x: Any) -> trees.Children | None:
    kind = type(x)
    if kind in (list, tuple, *_MAPPINGS) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return trees.items(x)
    if not is_plain_instance(x):
        return None
    return {name: one for name, one in stored_attributes(x).items() if one is not ABSENT}


def opened(form: Form) -> Form:
    """The form of a fixed value, as far as its outermost level."""
    if not isinstance(form, Fixed):
        return form
    x = form.value
    if (found := numbers.type_of(x)) is not None:
        rank = numbers.mixed(x)
        is_whole = rank.may_be_int if rank else found[1] == numbers.WHOLE
        return Number(found[0], None if rank else found[1], is_whole)
    if type(x) is TrackedArray:
        return Whole(x.shape, x.dtype, writeable=x.writeable)
    if type(x) is np.ndarray and x.dtype.kind in "biufc":
        return Whole(x.shape, x.dtype, writeable=x.flags.writeable)
    if type(x) is Stored:
        return Whole(x.value.shape, x.value.dtype, is_raw=True)
    if type(x) is Maybe:
        return Optional(loosened(Fixed(x.value)), x.otherwise)
    if type(x) is Choice or is_symbol(x):
        return _symbol_for(map(Fixed, x.options) if type(x) is Choice else [form])
    # A list with a buffer does not hold its own items just now.
    inside = None if type(x) is Unknown or id(x) in current_attempt().buffers else members_of(x)
    if inside is None:
        return CONFLICT
    return Container(type(x), {key: Fixed(one) for key, one in inside.items()})


def _is_lasting(x: object) -> bool:
    """Whether it holds nothing that the arm or iteration which chose it could have made."""
    is_own = any(id(x) in scope.births for scope in current_attempt().scopes[1:])
    is_code = isinstance(x, type | np.ufunc | types.BuiltinFunctionType | types.ModuleType)
    is_function = type(x) is types.FunctionType and not (is_own or x.__closure__ or x.__defaults__)
    return x is None or type(x) in (str, bytes, range) or is_code or is_function


def loosened(form: Form, depth: int = _DEEPEST) -> Form:
    """A form with no fixed part that belongs to one arm or iteration."""
    if isinstance(form, Fixed) and _is_lasting(form.value):
        return form
    form = opened(form) if depth else CONFLICT
    if not isinstance(form, Container):
        return form
    return Container(form.kind, {k: loosened(one, depth - 1) for k, one in form.children.items()})


def _is_nothing(form: Form) -> bool:
    return isinstance(form, Fixed) and (form.value is None or form.value is ABSENT)


def joined(a: Form, b: Form, depth: int = _DEEPEST) -> Form:
    """The narrowest form that covers both."""
    if a == b:
        return a
    if _is_nothing(a) and _is_nothing(b):
        return Optional(Fixed(None), ABSENT)
    if _is_nothing(a) or _is_nothing(b):
        nothing, other = (a, b) if _is_nothing(a) else (b, a)
        assert isinstance(nothing, Fixed)
        other = loosened(other)
        if not isinstance(other, Optional):
            return Optional(other, nothing.value)
        return other if other.otherwise is nothing.value else CONFLICT
    first, second = (opened(a), opened(b)) if depth else (CONFLICT, CONFLICT)
    if isinstance(first, Optional) or isinstance(second, Optional):
        return _joined_optional(
            first if type(first) is Optional else a, second if type(second) is Optional else b
        )
    match first, second:
        case Number(), Number():
            return _joined_numbers(first, second)
        case Symbol(), Symbol():
            return _symbol_for([*first.options, *second.options])
        case Whole(), Whole() if first == second:
            return first
        case Container(), Container() if _are_alike(first, second):
            pairs = [(key, one, second.children[key]) for key, one in first.children.items()]
            return Container(first.kind, {key: joined(x, y, depth - 1) for key, x, y in pairs})
    return CONFLICT


def levelled(form: Form) -> Form:
    """For a sequence of numbers: one form for all. A delay line would widen one item at a time."""
    if not isinstance(form, Container) or form.kind not in (list, tuple):
        return form
    common = functools.reduce(joined, map(opened, form.children.values()))
    is_level = isinstance(common, Number)
    return Container(form.kind, dict.fromkeys(form.children, common)) if is_level else form


def _are_alike(a: Container, b: Container) -> bool:
    return a.kind is b.kind and list(a.children) == list(b.children)


def _joined_optional(*forms: Form) -> Form:
    otherwise = [form.otherwise for form in forms if isinstance(form, Optional)]
    inner = [form.form if isinstance(form, Optional) else loosened(form) for form in forms]
    return Optional(joined(*inner), otherwise[0]) if otherwise[0] is otherwise[-1] else CONFLICT  # type: ignore[arg-type]


def _joined_numbers(a: Number, b: Number) -> Form:
    if a.dtype == b.dtype:
        return Number(a.dtype, a.rank if a.rank == b.rank else None, a.may_be_int or b.may_be_int)
    whole = a if a.dtype == INDEX else b
    if {a.dtype, b.dtype} == {INDEX, np.dtype(float)} and whole.rank == numbers.WHOLE:
        return Number(np.dtype(float), None, True)
    return CONFLICT


def is_concrete(form: Form, may_be_optional: bool = False) -> bool:
    """Whether what it builds holds no `Unknown`, nor a `Maybe` where no variable is read."""
    inner = form.form if may_be_optional and isinstance(form, Optional) else form
    return not any(isinstance(part, Conflict | Optional) for part in inner.parts())
