"""Calling machine code, on a workspace of its own."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dispatchad import cpython
from dispatchad.backends.native import host
from dispatchad.backends.native.entry import THREADS_SLOT
from dispatchad.backends.native.machine import Machine
from dispatchad.backends.protocol import Runner
from dispatchad.ir import Array, Graph
from dispatchad.processors import threads_allowed


def _with_threads(enter: Callable[..., object], allowed: Array, *arrays: object) -> object:
    allowed[0] = threads_allowed()
    return enter(*arrays)


class NativeRunner(Runner):
    """`fallback` compiles the graph again without shortcuts, for the rare call that needs that."""

    def __init__(
        self, machine: Machine, fallback: Callable[[], Machine], fits: Callable[..., bool]
    ) -> None:
        workspace, header = machine.planner.allocate(), machine.header
        calls = host.bind_all(machine.on_host, workspace, machine.updated)
        workspace[header.host_slot(0) : header.size].view(np.uintp)[:] = list(map(id, calls))
        self.outputs = [view.array(workspace) for view in machine.outputs]
        self._copies = [(view.buffer.input, view.array(workspace)) for view in machine.copied]
        self._on_host = machine.on_host
        self._inputs, self._fits = machine.inputs, fits
        self._dtypes = [np.dtype(view.dtype.char) for view in machine.inputs]
        self._enter = cpython.builtin(machine.code.addresses["entry"], workspace, (machine, calls))
        if machine.has_threads:
            allowed = workspace[THREADS_SLOT:][:8].view(np.int64)
            self._enter = functools.partial(_with_threads, self._enter, allowed)
        self._fallback = functools.cache(lambda: NativeRunner(fallback(), fallback, fits))
        self.run_into_new = self._enter if machine.results and not self._copies else None
        self.run_into = self.run_into_new if machine.writes_last else None

    def run(self, *inputs: Array) -> bool:
        status = NotImplemented if self._copies else self._enter(*inputs)
        if status is True:
            return True
        if status is NotImplemented:
            if not self._fits(inputs, self._inputs):
                return False
            status = self._enter(*self._prepared(inputs))
        assert status is not NotImplemented, "the entry refuses inputs that fit"
        return self._fall_back(inputs) if status is None else bool(status)

    def host_calls(self) -> list[str]:
        return [step.primitive.name for step in self._on_host]

    def _prepared(self, inputs: Sequence[Array]) -> list[Array]:
        """Each as the entry takes it. Those that NumPy's calls read go into the workspace too."""
        for position, storage in self._copies:
            storage[...] = inputs[position]
        arrays = [np.asarray(x, order="C") for x in inputs]
        # The entry knows a dtype by its address, and an unpickled array has a copy of its own.
        pairs = zip(arrays, self._dtypes, strict=True)
        return [(x if x.flags.aligned else x.copy()).view(dtype) for x, dtype in pairs]

    def _fall_back(self, inputs: Sequence[Array]) -> bool:
        runner = self._fallback()
        if not runner.run(*inputs):
            return False
        for own, exact in zip(self.outputs, runner.outputs, strict=True):
            if own.flags.writeable:
                own[...] = exact
        return True


def runners_of(graph: Graph, fits: Callable[..., bool]) -> Callable[[], Runner]:
    fallback = functools.cache(functools.partial(Machine, graph, takes_shortcuts=False))
    return functools.partial(NativeRunner, Machine(graph, True), fallback, fits)
