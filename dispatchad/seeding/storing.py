"""Putting numbers into each kind of storage."""

import numbers
from typing import Any

import numpy as np

from dispatchad.backends import like_jax_array
from dispatchad.seeding.dispatch import (
    CsrArray,
    JaxArray,
    Tuple,
    built_in,
    resolved,
    table,
)
from dispatchad.seeding.sparse import SparseContent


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
def _(storage: JaxArray, content: Any) -> Any:
    return like_jax_array(np.reshape(content, storage.shape).astype(storage.dtype), storage)


@built_in(_store)
def _(storage: CsrArray, content: SparseContent) -> Any:
    return content.into(storage)


@built_in(_store)
def _(storage: CsrArray, content: np.ndarray) -> Any:
    kind: Any = type(storage)
    compressed = kind(content)
    return SparseContent(compressed.data, compressed).into(storage)


@built_in(_store, precedence=0)
def _(storage: np.ndarray | JaxArray, content: SparseContent) -> Any:
    return store(storage, content.toarray())


@built_in(_store)
def _(storage: Tuple, content: Tuple) -> Any:
    return tuple(map(store, storage, content))
