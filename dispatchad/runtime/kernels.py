"""A version compiled for one operator, and the quick way back into it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.backends import Runner, backend_in_context, build
from dispatchad.backends.devices import Backend
from dispatchad.cpython import without_collection
from dispatchad.ir import Value, current_recording
from dispatchad.ir.resident import is_device_array
from dispatchad.results import DiffResult
from dispatchad.runtime.answer import Answer, wants_all_blocks
from dispatchad.runtime.arguments import is_free, scalar_types, split
from dispatchad.runtime.eager import with_patterns
from dispatchad.runtime.nans import is_debugging
from dispatchad.runtime.replayable import MISSED, Call
from dispatchad.runtime.request import Request, order_held
from dispatchad.runtime.version import Version
from dispatchad.runtime.versions import Versions
from dispatchad.seeding import extract_result_, seeded_reverse_pass_
from dispatchad.seeding.passes import completed, sweep_and_extract
from dispatchad.tables import resolved
from dispatchad.tracking.watch import is_rebound
from dispatchad.transforms.program import derivative_program


class Workspace:
    """A runner, with the handles on its outputs that the dispatch tables receive."""

    def __init__(self, runner: Runner, patterns: Sequence[Any], is_constant: bool) -> None:
        self.runner, self.patterns, self._is_constant = runner, patterns, is_constant
        self.direct: Any = getattr(runner, "direct", None)
        self.answer: Any = None
        self._answered: tuple[Any, bool] = (None, False)

    def blocks(self) -> list[Any]:
        return with_patterns(self.runner.outputs[1:], self.patterns)

    def answer_to(self, request: Request, point: Sequence[Any]) -> Answer:
        """After a run. The handles are made again only if the outputs have moved."""
        outputs, all_blocks = self.runner.outputs, wants_all_blocks(request)
        if self._is_constant or self._answered[0] is not outputs or self._answered[1] != all_blocks:
            made = Answer(request, point, outputs[0], self._is_constant)
            made.set_derivatives(self.blocks())
            self.answer, self._answered = made, (outputs, all_blocks)
        answer: Answer = self.answer
        answer.set_point(point)
        return answer


class Kernel:
    """Holds a workspace for each call that has been in progress at one time."""

    @without_collection
    def __init__(
        self, version: Version, request: Request, seeds: list[Value], backend: Backend
    ) -> None:
        program = derivative_program(request.operator, version.tape, version.output, seeds)
        self._new_runner = build(backend, program)
        self._patterns, self._is_constant = program.patterns, version.is_constant
        self.idle: list[Workspace] = []
        self.idle.append(self.lease())

    def lease(self) -> Workspace:
        try:
            return self.idle.pop()
        except IndexError:
            return Workspace(self._new_runner(), self._patterns, self._is_constant)


def _target(result: Any) -> Any:
    """The array that a kernel could fill itself, leaving the extraction nothing to copy."""
    if type(result) is DiffResult and type(result.value) is np.float64 and len(result.derivs) == 1:
        return result.derivs[0]
    return result


class Repeatable:
    """What must be as it was, for a call to be answered as an earlier one was."""

    def __init__(self, call: Call, versions: Versions) -> None:
        self.versions, self.epoch = versions, versions.epoch
        self.context = backend_in_context()
        self.count = len(call.point) if call.is_tuple else 0
        self.signature, self.scalar_types = call.arguments, call.scalar_types
        self.free_types = list(map(type, call.args)) if all(map(is_free, call.args)) else None
        self.tables = (list(seeded_reverse_pass_.methods), list(extract_result_.methods))

    def is_outdated(self) -> Any:
        versions = self.versions
        return (
            versions.epoch != self.epoch
            or current_recording() is not None
            or backend_in_context() is not self.context
            or is_debugging()
            or (versions.watched and is_rebound(versions.watched))
            or (seeded_reverse_pass_.methods, extract_result_.methods) != self.tables
        )

    def inputs(self, x: Any, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The kernel's inputs, if `x` and `args` are made up as they were."""
        if self.count and (type(x) is not tuple or len(x) != self.count):
            return None
        point = x if self.count else (x,)
        if list(map(type, args)) == self.free_types:
            return (*point, *args)
        free: list[Any] = []
        same = self.free_types is None and split(args, free) == self.signature
        return (*point, *free) if same and scalar_types(free) == self.scalar_types else None


class Shortcut(Repeatable):
    """Repeats a call that has been answered once, for inputs and a result of the same types.

    The kernel checks the shapes and dtypes itself, and the result's methods are resolved already.
    """

    def __init__(
        self, kernel: Kernel, workspace: Workspace, request: Request, call: Call, versions: Versions
    ) -> None:
        super().__init__(call, versions)
        self.idle = kernel.idle
        self.kind, self.order = type(request.result), request.operator.order
        members = request.result if self.kind is tuple else (request.result,)
        self.member_types = list(map(type, members))
        self.extractors = built_in_extractors(workspace.answer, members)
        fits = self.order == 1 and not request.operator.sparse and bool(self.extractors)
        self.aims = fits and getattr(workspace.runner, "fills_results", False)
        if self.aims and workspace.answer.value.shape:  # a DiffResult's value would need a check
            self.aims = DiffResult not in self.member_types
        if (self.kind is tuple) != call.is_tuple or (call.is_tuple and not self.aims):
            self.extractors, self.aims = [], False

    def __call__(self, result: Any, x: Any, args: tuple[Any, ...], with_value: bool = False) -> Any:
        if type(result) is not self.kind or self.is_outdated():
            return MISSED
        inputs = self.inputs(x, args) if args or self.signature or self.count else (x,)
        if inputs is None:
            return MISSED
        try:
            workspace = self.idle.pop()
        except IndexError:
            return MISSED
        try:
            answer = workspace.answer
            if answer is None:
                return MISSED
            self.versions.calls += 1
            try:
                if self.aims and self.count:
                    if self._fill_each(workspace, result, inputs):
                        return result
                elif self.aims:
                    target, input = _target(result), answer.input
                    if workspace.direct(*inputs, target) is True:
                        input.filled = target
                        return self.extractors[0](result, answer.output, input)
            except KeyboardInterrupt:
                with contextlib.suppress(Exception):  # the interrupt is what the caller must see
                    self._complete(workspace, result, inputs)
                raise
            if order_held(result) > self.order or workspace.direct(*inputs) is not True:
                return MISSED
            answer.set_point(x if self.count else (x,))
            if self.extractors and not self.count:
                return completed(self.extractors[0], result, answer.output, answer.input)
            filled = answer.fill(result)
            return (answer.value[()], filled) if with_value else filled
        finally:
            self.idle.append(workspace)

    def _complete(self, workspace: Workspace, result: Any, inputs: Any) -> None:
        """After Ctrl-C. The kernel may have written its part of `result`, so write the rest."""
        if type(result) is np.ndarray or order_held(result) > self.order:
            return
        if workspace.direct(*inputs) is True:
            workspace.answer.set_point(inputs)
            workspace.answer.fill(result)

    def _fill_each(self, workspace: Workspace, results: tuple[Any, ...], inputs: Any) -> bool:
        if list(map(type, results)) != self.member_types:
            return False
        answer, targets = workspace.answer, list(map(_target, results))
        if workspace.direct(*inputs, *targets) is not True:
            return False
        for extract, result, input, target in zip(
            self.extractors, results, answer.input, targets, strict=True
        ):
            input.filled = target
            extract(result, answer.output, input)
        return True


def built_in_extractors(answer: Answer, results: Sequence[Any]) -> list[Any]:
    """The extraction method for each result, if all are the package's own and need no sweep."""
    inputs = answer.input if type(answer.input) is tuple else (answer.input,)
    is_own_kind = [type(x) in (np.ndarray, DiffResult) or is_device_array(x) for x in results]
    if len(inputs) != len(results) or not all(is_own_kind):
        return []
    found = []
    for result, input in zip(results, inputs, strict=True):
        given = (result, answer.output, input)
        found.append(resolved(extract_result_, *given))
        is_own = found[-1].__module__ == extract_result_.__module__
        if (
            not is_own
            or resolved(seeded_reverse_pass_, *given, answer.tape) is not sweep_and_extract
        ):
            return []
    return found
