"""The reference back end: a straight line of NumPy calls into a planned workspace."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dispatchad.backends.lowering import lower
from dispatchad.backends.lowering.buffers import Buffer, Planner
from dispatchad.backends.lowering.steps import Lowered, Repeat, Step, buffers_of, flattened
from dispatchad.backends.numpy.forms import bind
from dispatchad.backends.protocol import Backend, Runner
from dispatchad.ir import Array, Graph
from dispatchad.primitives.arithmetic import scale


class NumpyRunner(Runner):
    def __init__(self, lowered: Lowered, planner: Planner, fits: Callable[..., bool]) -> None:
        self._fits = fits
        workspace = planner.allocate()
        sizes = [math.prod(x.out.shape) for x in flattened(lowered.steps) if x.primitive is scale]
        scratch = np.empty(max(sizes, default=0), bool)
        self._inputs = [view.array(workspace) for view in lowered.inputs]
        self._calls = _bound(lowered.steps, workspace, scratch)
        self.outputs = [view.array(workspace) for view in lowered.outputs]

    def run(self, *inputs: Array) -> bool:
        if not self._fits(inputs, self._inputs):
            return False
        for storage, x in zip(self._inputs, inputs, strict=True):
            storage[...] = x
        try:
            with np.errstate(all="ignore"):
                _repeat(1, self._calls)
        except MemoryError:
            raise
        except Exception:  # it counts as a failed guard, and the caller records again
            return False
        return True


def _bound(
    steps: Sequence[Step | Repeat[Step]], workspace: Array, scratch: Array
) -> list[Callable[[], object]]:
    return [
        _bound_loop(step, workspace, scratch)
        if type(step) is Repeat
        else bind(step, workspace, scratch)
        for step in steps
    ]


def _bound_loop(loop: Repeat[Step], workspace: Array, scratch: Array) -> Callable[[], None]:
    calls = _bound(loop.body, workspace, scratch)
    if loop.flag is None:
        return functools.partial(_repeat, loop.times, calls)
    return functools.partial(_repeat_while, loop.flag.array(workspace), loop.times, calls)


def _repeat_while(flag: Array, times: int, calls: list[Callable[[], object]]) -> None:
    while times and flag:
        times -= 1
        for call in calls:
            call()


def _repeat(times: int, calls: list[Callable[[], object]]) -> None:
    for _ in range(times):
        for call in calls:
            call()


def _plan(steps: Sequence[Step | Repeat[Step]], planner: Planner, kept: list[Buffer]) -> None:
    last_use = {buffer: step for step in steps for buffer in buffers_of(step)}
    for buffer in kept:
        last_use.pop(buffer, None)
    for step in steps:
        buffers = buffers_of(step)
        for buffer in buffers:
            planner.place(buffer)
        if type(step) is Repeat:
            _plan(step.body, planner, buffers)
        for buffer in dict.fromkeys(buffers):
            if last_use.get(buffer) is step:
                planner.release(buffer)


class NumpyBackend(Backend):
    def build(self, graph: Graph, once: bool = False) -> Callable[[], Runner]:
        lowered, planner = lower(graph), Planner()
        for view in lowered.inputs:
            planner.place(view.buffer)
        _plan(lowered.steps, planner, [view.buffer for view in lowered.outputs])
        return functools.partial(NumpyRunner, lowered, planner, self.fits)
