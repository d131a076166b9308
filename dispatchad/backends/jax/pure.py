"""A graph as a function that JAX's own transformations can trace."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from dispatchad.backends.jax.fences import fenced
from dispatchad.backends.jax.pieces import Piece, chained, cut
from dispatchad.backends.jax.tracing import all_of
from dispatchad.backends.jax.wide import call_in_x64
from dispatchad.ir import Graph


class PureFunction:
    """Gives the graph's outputs, which are NaN throughout if a guard fails."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._pieces = graph, cut(graph)
        self._jitted = {piece: jax.jit(piece.__call__) for piece in self._pieces}
        # Uploaded now, and not while some transformation of the caller's is tracing.
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            constants = {id(x): x for piece in self._pieces for x in piece.constants}
            self._uploads = {key: jnp.array(x) for key, x in constants.items()}

    def __call__(self, inputs: Sequence[ArrayLike]) -> Sequence[jax.Array]:
        run: Callable[..., Sequence[jax.Array]] = self._run
        if not jax.enable_x64.value:
            run = functools.partial(call_in_x64, run)
        with jax.enable_x64(True):
            pairs = zip(inputs, self._graph.inputs, strict=True)
            arrays = [*(jnp.asarray(x, entry.dtype) for x, entry in pairs), *self._uploads.values()]
            meshes = [jax.typeof(x).sharding.mesh for x in arrays]
            explicit = next((mesh for mesh in meshes if mesh.explicit_axes), None)
            if explicit is None:
                return list(run(*arrays))
            with jax.sharding.use_abstract_mesh(explicit):
                return list(jax.sharding.auto_axes(run, out_sharding=jax.P())(*arrays))

    def _run(self, *arrays: jax.Array) -> Sequence[jax.Array]:
        """Takes the graph's inputs, then its large constants."""
        count = len(self._graph.inputs)
        constants = dict(zip(self._uploads, arrays[count:], strict=True))

        def call(piece: Piece, reads: list[jax.Array]) -> Sequence[jax.Array]:
            given = [*reads, *[constants[id(x)] for x in piece.constants]]
            compute: Callable[[], Sequence[jax.Array]] = functools.partial(
                self._jitted[piece], *given
            )
            # The caller's `jit` would otherwise compile all the pieces as one.
            return compute() if len(self._pieces) == 1 else fenced(compute)

        outputs, flags = chained(self._graph, self._pieces, call, arrays[:count])
        if (holds := all_of(flags)) is None:
            return list(outputs)
        return [jnp.where(holds, y, jnp.nan) for y in outputs]
