"""The value of an instruction whose numbers are on a device."""

from typing import Any

import numpy as np

from dispatchad.errors import BackendError


def is_device_array(x: Any) -> bool:
    """Whether `x` is a concrete `jax.Array` of numbers that NumPy has too."""
    if type(x) is np.ndarray or not type(x).__module__.startswith("jaxlib"):
        return False
    dtype = getattr(x, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def is_within_reach(array: Any) -> bool:
    """Whether this process holds all of a `jax.Array`."""
    return bool(array.is_fully_addressable or array.is_fully_replicated)


def on_host(x: Any) -> Any:
    """A `jax.Array` as a read-only NumPy array, and anything else as it is."""
    if not is_device_array(x):
        return x
    if not is_within_reach(x):
        raise BackendError(
            f"this needs all of an array of shape {x.shape} on the host, but it is spread over "
            "several processes. Reduce it first, with np.sum or the like, and use the jax back end"
        )
    return np.asarray(x)


class Resident:
    """Holds a `jax.Array`, so that no code takes it for a NumPy array and computes in float32.

    `order` lists its axes as NumPy would have laid them out in memory, slowest first.
    """

    __slots__ = ("array", "dtype", "order", "shape")

    def __init__(self, array: Any, order: tuple[int, ...] | None = None) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.order = tuple(range(array.ndim)) if order is None else order

    def fetch(self) -> Any:
        """A copy on the host."""
        stored = np.array(on_host(self.array).transpose(self.order), order="C")
        return stored.transpose(np.argsort(self.order))

    def outline(self, longest: int | None = None) -> Any:
        """Zeros in its layout, which take no memory until written. Axes stop at `longest`."""
        lengths = [min(self.shape[axis], longest or self.shape[axis]) for axis in self.order]
        return np.zeros(lengths, self.dtype).transpose(np.argsort(self.order))

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(self.outline().strides)
