"""A version compiled for one operator, and the quick way back into it."""

from collections.abc import Sequence
from typing import Any

from dispatchad.backends import Runner, backend_in_context, build
from dispatchad.evaluation.answer import Answer, wants_all_blocks
from dispatchad.evaluation.request import NEW, Request, order_held
from dispatchad.results import DiffResult
from dispatchad.seeding import extract_result_, seeded_reverse_pass_
from dispatchad.seeding.dispatch import resolved
from dispatchad.seeding.passes import sweep_and_extract
from dispatchad.tape import Value, current_recording
from dispatchad.tapes.arguments import is_free, scalar_types, split
from dispatchad.tapes.replayable import MISSED, Call
from dispatchad.tapes.versions import Version, Versions
from dispatchad.tracking.watch import is_rebound
from dispatchad.transforms.derivatives import Sparse
from dispatchad.transforms.program import derivative_program, without_collection


class Workspace:
    """A runner, with the handles on its outputs that the dispatch tables receive."""

    def __init__(self, runner: Runner, patterns: Sequence[Any], is_constant: bool) -> None:
        self.runner, self._patterns, self._is_constant = runner, patterns, is_constant
        self.direct: Any = getattr(runner, "direct", None)
        self.answer: Any = None
        self._answered: tuple[Any, bool] = (None, False)

    def blocks(self) -> list[Any]:
        pairs = zip(self.runner.outputs[1:], self._patterns, strict=True)
        return [block if pattern is None else Sparse(block, pattern) for block, pattern in pairs]

    def answer_to(self, request: Request, point: Sequence[Any]) -> Answer:
        """After a run. The handles are made again only if the outputs have moved."""
        outputs, all_blocks = self.runner.outputs, wants_all_blocks(request)
        if self._is_constant or self._answered[0] is not outputs or self._answered[1] != all_blocks:
            self.answer = Answer(request, point, outputs[0], self._is_constant)
            self.answer.set_derivatives(self.blocks())
            self._answered = (outputs, all_blocks)
        answer: Answer = self.answer
        answer.set_point(point)
        return answer


class Kernel:
    """Holds a workspace for each call that has been in progress at one time."""

    def __init__(
        self, version: Version, request: Request, seeds: list[Value], backend: str
    ) -> None:
        with without_collection():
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


class Shortcut:
    """Repeats a call that has been answered once, for inputs and a result of the same types.

    The kernel checks the shapes and dtypes itself, and the result's methods are resolved already.
    """

    def __init__(
        self, kernel: Kernel, answer: Answer, request: Request, call: Call, versions: Versions
    ):
        self.idle, self.versions, self.epoch = kernel.idle, versions, versions.epoch
        self.context = backend_in_context()
        self.kind, self.order = type(request.result), request.operator.order
        self.count = len(call.point) if call.is_tuple else 0
        self.signature, self.scalar_types = call.arguments, call.scalar_types
        self.free_types = list(map(type, call.args)) if all(map(is_free, call.args)) else None
        self.extract: Any = None
        self.tables: tuple[list[Any], list[Any]] = ([], [])
        given = (request.result, answer.output, answer.input)
        is_single = request.result is not NEW and not call.is_tuple
        if is_single and resolved(seeded_reverse_pass_, *given, answer.tape) is sweep_and_extract:
            self.extract = resolved(extract_result_, *given)  # the sweep is in the kernel
            self.tables = (list(seeded_reverse_pass_.methods), list(extract_result_.methods))

    def _free(self, args: tuple[Any, ...]) -> Sequence[Any] | None:
        if list(map(type, args)) == self.free_types:
            return args
        free: list[Any] = []
        same = self.free_types is None and split(args, free) == self.signature
        return free if same and scalar_types(free) == self.scalar_types else None

    def __call__(self, result: Any, x: Any, args: tuple[Any, ...], with_value: bool = False) -> Any:
        versions = self.versions
        if (
            type(result) is not self.kind
            or versions.epoch != self.epoch
            or current_recording() is not None
            or backend_in_context() is not self.context
            or (len(result.derivs) if self.kind is DiffResult else order_held(result)) > self.order
            or (versions.watched and is_rebound(versions.watched))
        ):
            return MISSED
        point = x if self.count else (x,)
        if self.count and (type(x) is not tuple or len(x) != self.count):
            return MISSED
        inputs = point
        if args or self.signature:
            free = self._free(args)
            if free is None:
                return MISSED
            inputs = (*point, *free)
        try:
            workspace = self.idle.pop()
        except IndexError:
            return MISSED
        try:
            answer = workspace.answer
            if answer is None or workspace.direct(*inputs) is not True:
                return MISSED
            versions.calls += 1
            if (
                self.extract
                and (seeded_reverse_pass_.methods, extract_result_.methods) == self.tables
            ):
                answer.input.content = x
                filled = self.extract(result, answer.output, answer.input)
                return result if filled is None else filled
            answer.set_point(point)
            filled = answer.fill(result)
            return (answer.value[()], filled) if with_value else filled
        finally:
            self.idle.append(workspace)
