"""`a.flat`."""

from typing import Any

import numpy as np

from dispatchad.ir import DType, Shape, Value
from dispatchad.overloads.numpy.selecting import flattened
from dispatchad.overloads.numpy.storing import cycled
from dispatchad.overloads.numpy.support import as_array
from dispatchad.tracking import Tracked, operand


class FlatIterator(Tracked):
    """A stand-in for `np.flatiter`. NumPy's functions take it for a flat array."""

    __slots__ = ("_elements", "_whole", "dtype", "index", "shape")
    shape: Shape
    dtype: DType

    def __init__(self, whole: Any) -> None:
        self._whole, self._elements, self.index = whole, flattened(whole), 0
        self.shape, self.dtype = self._elements.shape, whole.dtype

    @property
    def node(self) -> Value:
        return operand(self._elements)

    @property
    def base(self) -> Any:
        return self._whole

    @property
    def coords(self) -> tuple[int, ...]:
        if self.index == self.size:
            return (*self._whole.shape[:1], *[0] * (self._whole.ndim - 1))
        return tuple(map(int, np.unravel_index(self.index, self._whole.shape)))

    def copy(self) -> Any:
        return np.copy(self._elements)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._elements, dtype)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> "FlatIterator":
        return self

    def __next__(self) -> Any:
        if self.index == self.size:
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and self._whole.ndim and 0 <= key < self.size:
            return self._whole[tuple(map(int, np.unravel_index(key, self._whole.shape)))]
        return self._elements[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if as_array(value).ndim:  # too few values repeat, and too many are dropped
            shape = self._elements[key].shape
            value = cycled(value, int(np.prod(shape))).reshape(shape)
        self._elements[key] = value

    def __eq__(self, other: object) -> Any:
        return self._elements == other

    def __ne__(self, other: object) -> Any:
        return self._elements != other
