"""A tracked Series or DataFrame.

A bare array would not do: pandas skips NaN, indexes by label and divides a variance by n - 1.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from dispatchad.ir import Shape, Value
from dispatchad.rewriting import see
from dispatchad.tracking import Tracked, TrackedArray, plain
from dispatchad.tracking.exits import ACTIVE, CONSTANT, no_rule, status

Function = TypeVar("Function", bound=Callable[..., Any])


class Labelled(Tracked):
    """A tracked array with a pandas index along each axis."""

    __slots__ = ("axes", "name", "numbers")

    def __init__(self, numbers: TrackedArray, axes: list[Any], name: Any) -> None:
        self.numbers, self.axes, self.name = numbers, axes, name

    @property
    def node(self) -> Value:
        return self.numbers.node

    @property
    def shape(self) -> Shape:
        return self.numbers.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.numbers.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return pd.Series if self.ndim == 1 else pd.DataFrame

    @property
    def index(self) -> Any:
        return self.axes[0]

    @property
    def columns(self) -> Any:
        return self.peek().columns

    @property
    def values(self) -> Any:
        return self.to_numpy()

    def peek(self) -> Any:
        return self.labeller(np.array(self.numbers.peek()))

    @property
    def labeller(self) -> Callable[[Any], Any]:
        """What gives other numbers these labels. It does not keep the tape alive."""
        return functools.partial(labelled, axes=self.axes, name=self.name)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        view = self.numbers.view_by((), self.shape, writeable=False)
        return see(np.array)(view, dtype, copy=copy or None)

    def tolist(self) -> Any:
        return self.to_numpy().tolist()

    to_list = tolist

    def astype(self, dtype: Any) -> Any:
        return self.labeller(self.to_numpy(dtype, copy=True))

    def copy(self, deep: Any = True) -> Any:
        return self.astype(self.dtype)

    __copy__ = __deepcopy__ = copy

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist() if self.ndim == 1 else self.axes[1]

    def __contains__(self, label: Any) -> bool:
        return label in self.axes[-1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(plain(self, "converting to a plain array"), dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise unsupported("x[key] = value")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self.__class__, name) and name in self:
            return self[name]  # type: ignore[index]
        return _untracked_attribute(name, self)


def _untracked_attribute(name: str, x: Any) -> Any:
    if status(x) is ACTIVE and hasattr(x.__class__, name):
        raise unsupported(name)
    return getattr(x.peek() if status(x) is ACTIVE else plain(x), name)


def unsupported(name: str) -> Exception:
    return no_rule(f"`{name}` of a pandas object (`.to_numpy()` gives its array)")


# The methods of ndarray mean something else in pandas, where they exist at all.
for _name in set(dir(np.ndarray)) - set(vars(Labelled)) - {"ndim", "size"}:
    if not _name.startswith("_"):
        setattr(Labelled, _name, property(functools.partial(_untracked_attribute, _name)))

PANDAS_TYPES = (pd.Series, pd.DataFrame, Labelled)


def labelled(numbers: Any, axes: list[Any], name: Any = None) -> Any:
    """A Series or DataFrame, tracked if `numbers` is. Without axes, `numbers` itself."""
    if not axes:
        return numbers
    if status(numbers) > CONSTANT:
        return Labelled(numbers, axes, name)
    if len(axes) == 1:
        return pd.Series(plain(numbers), axes[0], name=name)
    return pd.DataFrame(plain(numbers), *axes)


def like(x: Any, numbers: Any) -> Any:
    return labelled(numbers, x.axes, x.name if x.ndim == 1 else None)


def has_labels(x: Any) -> bool:
    return issubclass(type(x), PANDAS_TYPES)


def unlabelled(x: Any) -> Any:
    return x.to_numpy() if has_labels(x) else x


def pandas_method(*names: str) -> Callable[[Function], Function]:
    """Make the decorated function a method of labelled values, under its own name by default."""

    def register(function: Function) -> Function:
        for name in names or (function.__name__,):
            setattr(Labelled, name, function)
        return function

    return register
