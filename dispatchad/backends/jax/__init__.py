"""The JAX back end. It executes our derivative graph, and never JAX's own differentiation."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dispatchad.backends.choice import JaxBackend
from dispatchad.backends.jax.recording import DeviceRecording
from dispatchad.backends.jax.running import JaxRunner, PreparedGraph
from dispatchad.backends.jax.sites import site_of
from dispatchad.backends.protocol import Backend, Runner
from dispatchad.ir import DType, Graph, Recording, Shape
from dispatchad.ir.devices import is_device_array


class XlaBackend(Backend):
    """What a `JaxBackend` chooses. It works in full precision, whatever JAX's configuration."""

    has_device = True

    def __init__(self, choice: JaxBackend) -> None:
        self._choice = choice

    def build(self, graph: Graph, once: bool = False) -> Callable[[], Runner]:
        """XLA compiles at the first run, which shows where the inputs are; with `once`, never."""
        return functools.partial(JaxRunner, PreparedGraph(graph, once, self._choice), self.fits)

    def owns(self, x: object) -> bool:
        return is_device_array(x)

    def place(self, x: ArrayLike, beside: jax.Array) -> jax.Array:
        site = site_of([beside])
        with site.working():
            return site.put(x)

    def zeros(self, shape: Shape, dtype: DType, beside: jax.Array) -> jax.Array:
        site = site_of([beside])
        with site.working():
            return jnp.broadcast_to(site.put(np.zeros((), dtype)), shape)

    def conformed(self, x: jax.Array, shape: Shape, dtype: DType) -> jax.Array:
        if x.shape == shape and x.dtype == dtype:
            return x
        with jax.enable_x64(True):
            return x.reshape(shape).astype(dtype)

    def joined(self, arrays: Sequence[ArrayLike]) -> jax.Array:
        dtype = np.result_type(*[getattr(one, "dtype", type(one)) for one in arrays])
        with jax.enable_x64(True):
            return jnp.concatenate([jnp.asarray(one, dtype).ravel() for one in arrays])

    def recording(self, inputs: Sequence[object], kept: bool) -> Recording:
        if any(map(is_device_array, inputs)):
            return DeviceRecording(site_of(inputs, self._choice))
        return super().recording(inputs, kept)
