"""A program as a function that JAX's own transformations can trace."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from dispatchad.backends.jax import check_dtypes
from dispatchad.backends.jax.pieces import chained, cut
from dispatchad.transforms.program import Program


class PureProgram:
    """Gives the program's outputs, which are NaN throughout if a guard fails."""

    def __init__(self, program: Program) -> None:
        check_dtypes(program)
        self._program, self._pieces = program, cut(program)
        self._jitted = {piece: jax.jit(piece.__call__) for piece in self._pieces}
        # Uploaded now, and not while some transformation of the caller's is tracing.
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            constants = {id(x): x for piece in self._pieces for x in piece.constants}
            self._uploads = {key: jnp.array(x) for key, x in constants.items()}

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        with jax.enable_x64(True):
            pairs = zip(inputs, self._program.inputs, strict=True)
            arrays = [jnp.asarray(x, entry.dtype) for x, entry in pairs]
            explicit = [x for x in arrays if jax.typeof(x).sharding.mesh.explicit_axes]
            if not explicit:
                return self._run(*arrays)
            mesh = jax.typeof(explicit[0]).sharding.mesh
            with jax.sharding.use_abstract_mesh(mesh):
                run = jax.sharding.auto_axes(self._run, out_sharding=jax.sharding.PartitionSpec())
                return run(*arrays)  # type: ignore[no-any-return]

    def _run(self, *arrays: Any) -> Sequence[Any]:
        outputs, flags = chained(self._program, self._pieces, self._call, arrays)
        if not flags:
            return outputs
        holds = jnp.stack(flags).all()
        return [jnp.where(holds, y, jnp.nan) for y in outputs]

    def _call(self, piece: Any, reads: list[Any]) -> Any:
        return self._jitted[piece](*reads, *[self._uploads[id(x)] for x in piece.constants])
