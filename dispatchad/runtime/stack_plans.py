"""Plans for the value of a function whose result holds stacks from `vmap`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.backends import Backend, Runner
from dispatchad.ir import Array, Value
from dispatchad.ir.graph import copied
from dispatchad.runtime.plan import MISSED, CallPlan, Executable, kept_executable
from dispatchad.runtime.request import VALUE, Operator, Request
from dispatchad.runtime.stacks import from_parts, parts_in, unpacked
from dispatchad.runtime.version import Version
from dispatchad.transforms.autodiff.seedings import Seedings
from dispatchad.transforms.pipeline import Derivative, optimised


class _Unpacking(CallPlan):
    """It computes the packed output, as any plan does, and takes that apart."""

    def run(self, result: Any, inputs: Sequence[Any], request: Request | None = None) -> Any:
        found = super().run(result, inputs, request)
        return found if found is MISSED else unpacked(self.version.treedef, found)


class _Separate(CallPlan):
    """Stacks are large, so its kernel packs nothing, and writes each into the caller's array."""

    def _compiled(self, seedings: Seedings, seeds: Sequence[Value]) -> Executable:
        version, backend = self.version, self._backend

        def derive() -> Derivative:
            graph, parts = version.graph, parts_in(version.graph, version.treedef) or ()
            # A runner keeps its first output to itself.
            separate = copied(graph.inputs, graph.instructions, [np.zeros(()), *parts]).graph
            return Derivative(optimised(separate), [None] * len(parts))

        return kept_executable(version, backend, lambda: Executable(version, (), derive, backend))

    def run(self, result: Any, inputs: Sequence[Any], request: Request | None = None) -> Any:
        executable = self._executable
        try:
            runner = executable.idle.pop()
        except IndexError:
            runner = executable.new_runner()
        try:
            parts = _new_outputs(runner, inputs)
        finally:
            executable.idle.append(runner)
        return MISSED if parts is None else from_parts(self.version.treedef, parts)


def _new_outputs(runner: Runner, inputs: Sequence[Any]) -> list[Array] | None:
    if runner.run_into_new is not None:
        arrays = [np.empty(y.shape, y.dtype) for y in runner.outputs[1:]]
        status = runner.run_into_new(*inputs, *arrays)
        if status is True or status is False:
            return arrays if status else None
    return list(map(np.array, runner.outputs[1:])) if runner.run(*inputs) else None


def plan_for(
    version: Version, operator: Operator, backend: Backend, is_checked: bool
) -> type[CallPlan]:
    if version.treedef is None or operator is not VALUE:
        return CallPlan
    is_whole = is_checked or backend.has_device or not parts_in(version.graph, version.treedef)
    return _Unpacking if is_whole else _Separate
