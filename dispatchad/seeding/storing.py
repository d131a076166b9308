"""Putting numbers into each kind of storage."""

import numbers
from typing import Any

import numpy as np

from dispatchad.backends import owner_of
from dispatchad.ir.devices import on_host
from dispatchad.seeding.kinds import CsrArray, OnDevice, Tuple
from dispatchad.seeding.sparse import SparseContent
from dispatchad.tables import built_in, resolved, table


def store(storage: Any, content: Any) -> Any:
    """Put `content` in an array, or in the place of something immutable."""
    return resolved(_store, storage, content)(storage, content)


@table
def _store(storage: Any, content: Any) -> Any:
    """The methods behind `store`."""


@built_in(_store)
def _(storage: np.ndarray, content: Any) -> Any:
    storage[...] = content.reshape(storage.shape) if content.shape != storage.shape else content
    return storage


@built_in(_store)
def _(storage: numbers.Real, content: Any) -> Any:
    scalar = content.reshape(())[()] if content.shape else content[()]
    return scalar.astype(storage.dtype) if isinstance(storage, np.float32) else scalar


@built_in(_store)
def _(storage: OnDevice, content: Any) -> Any:
    dtype = storage.dtype if storage.shape else content.dtype
    return owner_of(storage).place(np.reshape(content, storage.shape).astype(dtype), storage)


@built_in(_store, precedence=0)
def _(storage: OnDevice | numbers.Real, content: OnDevice) -> Any:
    """A scalar is replaced in the precision that it was computed in."""
    shape = getattr(storage, "shape", ())
    like: Any = storage if shape else content
    return owner_of(content).conformed(content, shape, like.dtype)


@built_in(_store, precedence=0)
def _(storage: np.ndarray | CsrArray, content: OnDevice) -> Any:
    return store(storage, on_host(content))


@built_in(_store)
def _(storage: CsrArray, content: SparseContent) -> Any:
    return content.into(storage)


@built_in(_store)
def _(storage: CsrArray, content: np.ndarray) -> Any:
    kind: Any = type(storage)
    compressed = kind(content)
    return SparseContent(compressed.data, compressed).into(storage)


@built_in(_store, precedence=0)
def _(storage: np.ndarray | OnDevice, content: SparseContent) -> Any:
    return store(storage, content.toarray())


@built_in(_store)
def _(storage: Tuple, content: Tuple) -> Any:
    return tuple(map(store, storage, content))
