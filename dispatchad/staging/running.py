"""Getting a staged loop's numbers. A short loop is interpreted, and any other is compiled."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dispatchad.backends import Runner
from dispatchad.backends.recent import COMPILED, fastest_backend
from dispatchad.ir import Array, Compound, GuardFailedError, Instruction, Tape
from dispatchad.ir.compound import RUNNERS
from dispatchad.ir.graph import finished
from dispatchad.ir.loop import Loop, applies_solver
from dispatchad.ir.nesting import suspended
from dispatchad.ir.walks import compute
from dispatchad.transforms.loops.unrolling import unrolled_length
from dispatchad.transforms.pipeline import optimised

# Interpreting this many instructions takes about as long as compiling a small loop.
MOST_INTERPRETED = 4000
_ELEMENTS_PER_INSTRUCTION = 2000


class _TooLongError(Exception):
    pass


class _Interpreter:
    def __init__(self) -> None:
        self._left = float(MOST_INTERPRETED)

    def run(self, loop: Loop, operands: Sequence[Array]) -> Sequence[Array]:
        if not loop.stops and loop.count * (1 + len(loop.body.instructions)) > self._left:
            raise _TooLongError
        return loop.computed_by(self._apply, operands)

    def _apply(self, entry: Instruction, operands: list[Array]) -> object:
        self._left -= 1 + math.prod(entry.shape) / _ELEMENTS_PER_INSTRUCTION
        if applies_solver(entry):
            self._left -= unrolled_length([entry])
        if self._left < 0:
            raise _TooLongError
        is_loop = isinstance(entry.primitive, Loop)
        return self.run(entry.primitive, operands) if is_loop else compute(entry, operands)  # type: ignore[arg-type]


def _compiled(loop: Loop) -> Callable[[], Runner]:
    tape = Tape()
    inputs = [tape.add_input(shape, dtype, False) for shape, dtype in loop.types()[0]]
    graph = finished(tape, tape.append_compound(loop, inputs))
    return COMPILED.found(graph.digest(), lambda: fastest_backend().build(optimised(graph)))


def _run(primitive: Compound, operands: Sequence[Array]) -> Sequence[Array]:
    if not isinstance(primitive, Loop):
        return primitive.compute(*operands)
    with suspended(), np.errstate(all="ignore"):
        try:
            return _Interpreter().run(primitive, operands)
        except _TooLongError:
            runner = _compiled(primitive)()
    if not runner.run(*operands):
        raise GuardFailedError
    return [np.array(x, order="C")[()] for x in runner.outputs]


RUNNERS.append(_run)
