"""The reference back end: a straight line of NumPy calls into a planned workspace."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.backends.buffers import Planner
from dispatchad.backends.lowering import Lowered, buffers_of, lower
from dispatchad.backends.numpy.forms import bind
from dispatchad.primitives.arithmetic import scale
from dispatchad.transforms.program import Program


class NumpyRunner:
    def __init__(self, lowered: Lowered, planner: Planner) -> None:
        workspace = planner.allocate()
        sizes = [math.prod(step.out.shape) for step in lowered.steps if step.primitive is scale]
        scratch = np.empty(max(sizes, default=0), bool)
        self._inputs = [view.array(workspace) for view in lowered.inputs]
        self._calls = [bind(step, workspace, scratch) for step in lowered.steps]
        self.outputs = [view.array(workspace) for view in lowered.outputs]

    def run(self, *inputs: Any) -> bool:
        for storage, x in zip(self._inputs, inputs, strict=True):
            storage[...] = x
        try:
            with np.errstate(all="ignore"):
                for call in self._calls:
                    call()
        except MemoryError:
            raise
        except Exception:  # only the function itself can say what follows from it
            return False
        return True


def _plan(lowered: Lowered) -> Planner:
    planner = Planner()
    last_use = {buffer: step for step in lowered.steps for buffer in buffers_of(step)}
    for view in lowered.outputs:
        last_use.pop(view.buffer, None)
    for view in lowered.inputs:
        planner.place(view.buffer)
    for step in lowered.steps:
        planner.place(step.out.buffer)
        for buffer in dict.fromkeys(buffers_of(step)):
            if last_use.get(buffer) is step:
                planner.release(buffer)
    return planner


def build(program: Program, once: bool) -> Callable[[], NumpyRunner]:
    lowered = lower(program)
    planner = _plan(lowered)
    return lambda: NumpyRunner(lowered, planner)
