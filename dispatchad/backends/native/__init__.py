"""The native back end: LLVM IR through llvmlite, with NumPy for whatever has no IR."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.backends.native import host
from dispatchad.backends.native.machine import Machine
from dispatchad.cpython import builtin
from dispatchad.transforms.program import Program


class NativeRunner:
    def __init__(self, machine: Machine, careful: Callable[[], Machine] | None) -> None:
        workspace, header = machine.planner.allocate(), machine.header
        calls = host.bind_all(machine.on_host, workspace, machine.updated)
        workspace[header.host_slot(0) : header.size].view(np.uintp)[:] = list(map(id, calls))
        self.outputs = [view.array(workspace) for view in machine.outputs]
        self._copies = [(view.buffer.input, view.array(workspace)) for view in machine.copied]
        self._dtypes = [np.dtype(view.dtype.char) for view in machine.inputs]
        self._enter = builtin(machine.code.addresses["entry"], workspace, (machine, calls))
        self._careful = careful
        self._careful_runner: NativeRunner | None = None
        # Runs only on arguments of exactly the recorded types, and gives True only on success.
        self.direct = None if self._copies else self._enter
        self.fills_results = bool(machine.results)

    def run(self, *inputs: Any) -> bool:
        for position, storage in self._copies:
            storage[...] = inputs[position]
        status = self._enter(*inputs)
        if status is NotImplemented:
            inputs = tuple(
                np.require(x, t, ("C", "A", "E")).view(t)
                for x, t in zip(inputs, self._dtypes, strict=True)
            )
            status = self._enter(*inputs)
        if status is None:
            return self._run_carefully(inputs)
        assert status is not NotImplemented, "the inputs do not have the recorded shapes"
        return bool(status)

    def _run_carefully(self, inputs: tuple[Any, ...]) -> bool:
        assert self._careful is not None
        runner = self._careful_runner = self._careful_runner or NativeRunner(self._careful(), None)
        if not runner.run(*inputs):
            return False
        for own, careful in zip(self.outputs, runner.outputs, strict=True):
            if own.flags.writeable:
                own[...] = careful
        return True


def build(program: Program, once: bool) -> Callable[[], NativeRunner]:
    machine = Machine(program, careful=False)
    careful = functools.cache(functools.partial(Machine, program, careful=True))
    return functools.partial(NativeRunner, machine, careful)
