"""The JAX back end. It executes our derivative program, and never JAX's own differentiation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dispatchad.backends.jax.tracing import operands_in, trace
from dispatchad.errors import BackendError
from dispatchad.tape import Instruction, Value
from dispatchad.transforms.loops.instruction import made_by
from dispatchad.transforms.program import Program

MOST_INSTRUCTIONS = 2500
# XLA fuses by duplicating, so a long chain takes exponential time to compile. Such a program is
# cut into pieces of this length, which are compiled one by one.
_PIECE = 150
# Larger constants are passed as arguments, where XLA does not try to fold them.
_LARGEST_LITERAL = 64


class _Piece:
    """A run of instructions, as a function from what it reads to what is needed after it."""

    def __init__(self, entries: Sequence[Instruction], needed: set[Any], once: bool) -> None:
        made = set(made_by(entries))
        operands = list(operands_in(entries))
        reads = (x for entry in entries for x in entry.operands if type(x) is Instruction)
        self.reads = list({x: None for x in reads if x not in made})
        self.makes = [entry for entry in made_by(entries) if entry in needed]
        large = {id(x): x for x in operands if type(x) is np.ndarray and x.size > _LARGEST_LITERAL}
        self.constants = [jnp.asarray(x) for x in large.values()]
        function = functools.partial(self._trace, entries, list(large))
        if once:
            self.call: Any = function
        else:
            types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.reads]
            self.call = jax.jit(function)
            self.call.lower(types, self.constants).compile()

    def _trace(
        self, entries: Sequence[Instruction], ids: list[int], reads: Any, constants: Any
    ) -> Any:
        values = dict(zip([*map(id, self.reads), *ids], [*reads, *constants], strict=True))
        holds = trace(entries, values)
        return [values[id(entry)] for entry in self.makes], holds


class JaxRunner:
    def __init__(self, program: Program, pieces: list[_Piece]) -> None:
        self._program, self._pieces = program, pieces
        self.outputs: Sequence[Any] = ()

    def run(self, *inputs: Any) -> bool:
        values: dict[Instruction, Any] = dict(zip(self._program.inputs, inputs, strict=True))
        flags = []
        with jax.enable_x64(True):
            for piece in self._pieces:
                made, flag = piece.call([values[x] for x in piece.reads], piece.constants)
                values.update(zip(piece.makes, made, strict=True))
                flags += [] if flag is None else [flag]
            if not all(flags):
                return False
        outputs = self._program.outputs
        self.outputs = [np.asarray(values[y] if type(y) is Instruction else y) for y in outputs]
        return True


def _check(program: Program, once: bool) -> None:
    if not once and len(program.instructions) > MOST_INSTRUCTIONS:
        raise BackendError(
            f"this derivative has {len(program.instructions):,} instructions, and XLA compiles "
            f"more than {MOST_INSTRUCTIONS:,} too slowly. Use backend='native', which suits loops"
        )
    for entry in program.inputs + program.instructions:
        if entry.dtype.char in "gG":
            raise BackendError("JAX has no long double. Use backend='native' or 'numpy'")


def build(program: Program, once: bool) -> Callable[[], JaxRunner]:
    """With `once`, the operations run one at a time and nothing is compiled ahead."""
    _check(program, once)
    entries = program.instructions
    length = max(len(entries), 1) if once or len(entries) <= 2 * _PIECE else _PIECE
    needed: set[Value] = {y for y in program.outputs if type(y) is Instruction}
    pieces: list[_Piece] = []
    with jax.enable_x64(True):
        for start in reversed(range(0, len(entries), length)):
            pieces.insert(0, _Piece(entries[start : start + length], needed, once))
            needed.update(pieces[0].reads)
    return lambda: JaxRunner(program, pieces)


def to_device(array: Any, like: Any) -> Any:
    with jax.enable_x64(True):
        device = next(iter(like.devices()))
        return jax.device_put(np.array(array), device if like.committed else None)
