"""Putting numbers into each kind of storage."""

import numbers
from typing import Any

import numpy as np

from dispatchad.backends import owner_of
from dispatchad.ir.devices import on_host
from dispatchad.seeding.kinds import CsrArray, OnDevice, Tuple
from dispatchad.seeding.sparse import SparseContent
from dispatchad.tables import built_in, resolved, table


def store(storage: object, content: object) -> Any:
    """Put `content` in an array, or in the place of something immutable."""
    return resolved(_store, storage, content)(storage, content)


@table
def _store(storage: object, content: object) -> object:
    """The methods behind `store`."""


@built_in(_store)
def _(storage: np.ndarray, content: Any) -> object:
    storage[...] = content.reshape(storage.shape) if content.shape != storage.shape else content
    return storage


@built_in(_store)
def _(storage: numbers.Complex, content: Any) -> object:
    scalar = content.reshape(())[()] if content.shape else content[()]
    if not isinstance(storage, np.float32 | np.complex64):
        return scalar
    return scalar.astype(np.complex64 if scalar.dtype.kind == "c" else np.float32)


@built_in(_store)
def _(storage: OnDevice, content: Any) -> object:
    dtype = storage.dtype if storage.shape else content.dtype
    return owner_of(storage).place(np.reshape(content, storage.shape).astype(dtype), storage)


@built_in(_store, precedence=0)
def _(storage: OnDevice | numbers.Complex, content: OnDevice) -> object:
    """A scalar is replaced in the precision that it was computed in."""
    shape = getattr(storage, "shape", ())
    like: Any = storage if shape else content
    return owner_of(content).conformed(content, shape, like.dtype)


@built_in(_store, precedence=0)
def _(storage: np.ndarray | CsrArray, content: OnDevice) -> object:
    return store(storage, on_host(content))


@built_in(_store)
def _(storage: CsrArray, content: SparseContent) -> object:
    return content.into(storage)


@built_in(_store)
def _(storage: CsrArray, content: np.ndarray) -> object:
    kind: Any = type(storage)
    compressed = kind(content)
    return SparseContent(compressed.data, compressed).into(storage)


@built_in(_store, precedence=0)
def _(storage: np.ndarray | OnDevice, content: SparseContent) -> object:
    return store(storage, content.toarray())


@built_in(_store)
def _(storage: Tuple, content: Tuple) -> object:
    return tuple(map(store, storage, content))
