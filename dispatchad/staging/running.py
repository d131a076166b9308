"""Getting a staged loop's numbers. A short loop is interpreted, and any other is compiled."""

import collections
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from dispatchad.backends import Backend, Runner, backend_for
from dispatchad.errors import BackendError
from dispatchad.forks import new_lock
from dispatchad.ir import Array, Compound, GuardFailedError, Instruction, Tape
from dispatchad.ir.compound import RUNNERS
from dispatchad.ir.graph import finished
from dispatchad.ir.loop import Loop
from dispatchad.ir.nesting import suspended
from dispatchad.ir.walks import compute
from dispatchad.transforms.pipeline import optimised

Made = TypeVar("Made")
# Interpreting this many instructions takes about as long as compiling a small loop.
MOST_INTERPRETED = 4000
_ELEMENTS_PER_INSTRUCTION = 2000
_MOST_KEPT = 32


class Recent(collections.OrderedDict[Hashable, object]):
    """Compiled code for the last few graphs, by their digests."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = new_lock()

    def found(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            made = self.pop(key, None)
        made = make() if made is None else made
        with self._lock:
            self[key] = made
            if len(self) > _MOST_KEPT:
                self.popitem(last=False)
        return made  # type: ignore[return-value]


COMPILED = Recent()


def fastest_backend() -> Backend:
    try:
        return backend_for("native")
    except BackendError:
        return backend_for("numpy")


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
