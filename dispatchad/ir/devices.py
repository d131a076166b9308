"""Arrays on a device: telling them from NumPy's, fetching them, and holding them on a tape.

They are JAX's, but this file never imports JAX. All else that is done to them is a back end's job.
"""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dispatchad import trees
from dispatchad.errors import BackendError

# How far to search containers for device arrays, as every call with `args` does.
_DEEPEST, _LONGEST = 6, 2000


class DeviceArray(Protocol):
    """What the layers above the back ends may ask of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


def can_exist() -> bool:
    """False if there can be no device array yet, which saves searching for one."""
    return "jax" in sys.modules


def is_jax_array(x: object) -> bool:
    """Whether `x` is any of JAX's arrays: concrete or traced, of numbers or of random keys."""
    is_jaxs = type(x).__module__.startswith("jax")
    return is_jaxs and can_exist() and isinstance(x, sys.modules["jax"].Array)


def is_tracer(x: object) -> bool:
    """Whether `x` stands for an array within `jax.jit` or the like."""
    return type(x).__module__.startswith("jax.") and isinstance(x, sys.modules["jax"].core.Tracer)


def is_device_array(x: object) -> bool:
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

    def fetch(self) -> NDArray[Any]:
        """A copy on the host."""
        stored = np.array(on_host(self.array).transpose(self.order), order="C")
        return stored.transpose(np.argsort(self.order))

    def outline(self, longest: int | None = None) -> NDArray[Any]:
        """Zeros in its layout, which take no memory until written. Axes stop at `longest`."""
        lengths = [min(self.shape[axis], longest or self.shape[axis]) for axis in self.order]
        return np.zeros(lengths, self.dtype).transpose(np.argsort(self.order))

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(self.outline().strides)


def _searched(x: object) -> trees.Children | None:
    if type(x) is np.ndarray or (isinstance(x, list | tuple | dict) and len(x) > _LONGEST):
        return None
    return trees.children(x)


def map_device_arrays(change: Callable[[Any], object], x: object) -> Any:
    """`x` with `change` applied to each device array in it. Containers with none are kept."""
    return trees.mapped(
        lambda one: change(one) if is_device_array(one) else one, x, _searched, depth=_DEEPEST
    )


def device_arrays_in(x: object) -> list[Any]:
    return list(filter(is_device_array, trees.leaves(x, _searched, _DEEPEST)))


def fit_for_pickling(x: object) -> Any:
    """`x` with its 64-bit device arrays on the host, as JAX may open them in 32 bits."""
    return map_device_arrays(lambda a: np.array(on_host(a)) if a.dtype.char in "dDlLqQ" else a, x)
