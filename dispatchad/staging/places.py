"""The places that staged code can store into. These classes read and write them with no hooks."""

import abc
import collections
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from dispatchad.ir import Value
from dispatchad.tracking.storage import Storage
from dispatchad.watching.reads import ABSENT


class Place(abc.ABC):
    """A part of the object `holder`. One that holds nothing gives `ABSENT`."""

    def __init__(self, holder: Any, key: Hashable = None) -> None:
        self.holder, self.key = holder, key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other.holder is self.holder and other.key == self.key

    @abc.abstractmethod
    def get(self) -> Any: ...

    @abc.abstractmethod
    def put(self, value: Any) -> None: ...

    @abc.abstractmethod
    def __str__(self) -> str: ...


class Variable(Place):
    def __init__(self, cell: types.CellType, name: str = "a value") -> None:
        super().__init__(cell)
        self.name = name

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return ABSENT

    def put(self, value: Any) -> None:
        self.holder.cell_contents = value
        if value is ABSENT:
            del self.holder.cell_contents

    def __str__(self) -> str:
        return self.name


class Attribute(Place):
    """One that an instance stores, in its `__dict__` or in a slot."""

    key: str

    def get(self) -> Any:
        if type(getattr(type(self.holder), self.key, None)) is types.MemberDescriptorType:
            return getattr(self.holder, self.key, ABSENT)
        return vars(self.holder).get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        object.__setattr__(self.holder, self.key, value)
        if value is ABSENT:
            object.__delattr__(self.holder, self.key)

    def __str__(self) -> str:
        return f"the attribute {self.key}"


class Members(Place):
    """All that a list, deque or dict holds, as a tuple or a mapping that does not change."""

    def get(self) -> Any:
        holder = self.holder
        return types.MappingProxyType(dict(holder)) if isinstance(holder, dict) else tuple(holder)

    def put(self, value: Any) -> None:
        self.holder.clear()
        if isinstance(self.holder, list | collections.deque):
            self.holder.extend(value)
        else:
            self.holder.update(value)

    def __str__(self) -> str:
        return f"the content of a {type(self.holder).__name__}"


class Stored(NamedTuple):
    value: Value

    def operand(self) -> Value:
        """A tape that held a plain buffer itself would count as another name for it."""
        return self.value.copy() if type(self.value) is np.ndarray else self.value


class Content(Place):
    """The numbers behind a tracked array and all its views."""

    holder: Storage

    def get(self) -> Stored:
        return Stored(self.holder.value)

    def put(self, value: Stored) -> None:
        self.holder.value, self.holder.owned = value.value, False

    def __str__(self) -> str:
        return "the content of an array"
