"""The types in the operators' overloads.

Each kind of `x` is a type variable. With a plain type in its place, mypy would take any array whose
shape is not known for an ambiguous argument, and infer Any.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

from dispatchad.backends import Choice
from dispatchad.runtime.replayable import Replayable

Function: TypeAlias = Callable[..., object] | Replayable
# mypy takes neither for a float64 or a float if it is only said to be `np.floating`.
Floats: TypeAlias = NDArray[Any]
Real: TypeAlias = np.float64


class _HasFields(Protocol):
    @property
    def _fields(self) -> tuple[str, ...]: ...


AnArray = TypeVar("AnArray", bound=NDArray[Any] | list[float] | list[int])
# Its gradient is of its own type.
Alike = TypeVar("Alike", bound=tuple[NDArray[Any] | float, ...])
Named = TypeVar("Named", bound=_HasFields)  # a NamedTuple, which is not splatted
Other = TypeVar("Other")  # a structure, or another library's array
Result = TypeVar("Result")


class Options(TypedDict, total=False):
    args: object
    backend: Choice | None
