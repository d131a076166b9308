"""Tapes whose derivative runs as a back end's kernel."""

import threading
from typing import Any

import numpy as np

from dispatchad.backends import chosen_backend, named_backend
from dispatchad.errors import InputError, StaleTapeError
from dispatchad.evaluation.request import NEW, VALUE, Request, dense, jax_input
from dispatchad.evaluation.run import call as call_function
from dispatchad.evaluation.run import start
from dispatchad.seeding.sparse import SparseContent
from dispatchad.tape import Value
from dispatchad.tape.instruction import concrete
from dispatchad.tapes.kernels import Kernel, Shortcut
from dispatchad.tapes.kinds import RecordedTape, state_of, subject_of
from dispatchad.tapes.noise import Drawn
from dispatchad.tapes.replayable import MISSED, Call, Replayable, Subject
from dispatchad.tapes.versions import Version
from dispatchad.transforms.derivatives import Operator, Sparse, differentiate


class CompiledTape(Replayable):
    """What `compile` returns. It may be called from several threads at once."""

    def __init__(self, subject: Subject, backend: str | None, default: str | None, check: bool):
        super().__init__(subject)
        self._named, self._default, self._check = backend, default, check
        self.shortcuts: dict[Operator, Shortcut] = {}
        self._compiling = threading.Lock()

    @property
    def backend(self) -> str:
        """The back end that a call made here would use."""
        return self._backend(None, None)

    def _backend(self, keyword: Any, x: Any) -> str:
        chosen = chosen_backend(keyword or self._named) or self._default
        return chosen or ("native" if jax_input(x) is None else "jax")

    def _kernel(
        self, version: Version, request: Request, seeds: list[Value], backend: str
    ) -> Kernel:
        key = (request.operator, backend)
        if key not in version.compiled:
            with self._compiling:
                if key not in version.compiled:
                    version.compiled[key] = Kernel(version, request, seeds, backend)
        kernel: Kernel = version.compiled[key]
        return kernel

    def _replay(
        self, version: Version, request: Request, call: Call, drawn: Drawn, backend: str
    ) -> Any:
        free = [*call.free, *drawn.values]
        if not version.compiled:  # compile a path only once it has been taken twice
            run = version.rerun(call.point, free)
            if run is None:
                return MISSED
            run.tape.release()
        seeds = request.read_seeds(call.point, version.output)
        kernel = self._kernel(version, request, seeds, backend)
        workspace = kernel.lease()
        try:
            if not workspace.runner.run(*call.point, *free, *seeds):
                return MISSED
            if self._check:
                drawn.undo()  # the function draws the same numbers again
                self._compare(
                    request, call, [workspace.runner.outputs[0], *workspace.blocks()], seeds
                )
            self._versions.prefer(version)
            answer = workspace.answer_to(request, call.point)
            filled = answer.deliver(request)
            if (
                workspace.direct
                and not (version.is_constant or seeds or version.noise)
                and not (version.needs_separate_args or version.orders)
                and self._is_plain(request, backend)
            ):
                shortcut = Shortcut(kernel, workspace, request, call, self._versions)
                self.shortcuts[self._asked_as(request.operator)] = shortcut
            return filled
        finally:
            kernel.idle.append(workspace)

    def _is_plain(self, request: Request, backend: str) -> bool:
        """Whether a call with no keyword but `args` would be answered in just this way."""
        has_blocks = type(request.x) is tuple and request.operator.order > 1
        is_raised = request.operator.order > (2 if request.operator.name == "hessian" else 1)
        is_sparser = request.operator.sparse != self._subject.operator.sparse
        if self._check or self._subject.y is not None or has_blocks or is_raised:
            return False
        return backend == self._backend(None, None) and (
            not is_sparser or self._subject.operator is VALUE
        )

    def _asked_as(self, operator: Operator) -> Operator:
        """A sparse tape is asked for its derivative without the keyword."""
        return operator if self._subject.operator is VALUE else dense(operator)

    def again(
        self, operator: Operator, result: Any, x: Any, args: Any, with_value: bool = False
    ) -> Any:
        """Answer as the last such call was answered, or return MISSED."""
        shortcut = self.shortcuts.get(operator)
        if shortcut is None or (args is not None and type(args) is not tuple):
            return MISSED
        return shortcut(result, x, self._subject.args if args is None else args, with_value)

    def _explain_misses(self, versions: list[Version], call: Call) -> None:
        if versions and len(self._versions.kept) > 8 and not versions[0].failed_at:
            if (drawn := versions[0].draw(call.point, call.free, call.args)) is None:
                return
            run = versions[0].rerun(call.point, [*call.free, *drawn.values])
            drawn.undo()
            if run is not None:
                run.tape.release()

    def _compare(
        self, request: Request, call: Call, replayed: list[Any], seeds: list[Value]
    ) -> None:
        run = start(call.point)
        call_function(run, self._function(request.x), call.args, call.is_tuple)
        try:
            fresh = [concrete(run.output)]
            if fresh[0].shape == replayed[0].shape:
                fresh += differentiate(
                    request.operator, run.tape, run.variables, run.output, seeds, True
                )
        finally:
            run.tape.release()
        precision = max(np.finfo(x.dtype).eps for x in (replayed[0], *call.point)) ** 0.5
        if not all(_close(a, b, precision) for a, b in zip(replayed, fresh, strict=False)):
            raise StaleTapeError(
                "the tape no longer agrees with its function, so data that the function captures "
                "has changed since it was recorded. Pass such data through `args`, or call .reset()"
            )

    def __getstate__(self) -> dict[str, Any]:
        options = {"backend": self._named, "default": self._default, "check": self._check}
        return {**state_of(self._subject), **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CompiledTape.__init__(
            self, subject_of(state), state["backend"], state["default"], state["check"]
        )


CompiledTape.__module__ = "dispatchad"


def _close(a: Any, b: Any, precision: float) -> bool:
    if type(a) is Sparse:
        # The patterns may differ in entries that are zero.
        a, b = (SparseContent(*one).copy() for one in (a, b))
        either = (a != 0).maximum(b != 0).nonzero()
        a, b = (np.ravel(one[either]) if len(either[0]) else np.zeros(0) for one in (a, b))
    if a.shape != b.shape:
        return False
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, precision, precision * max(scale, precision), equal_nan=True))


def compile(tape: Any, backend: str | None = None, check: bool = False) -> CompiledTape:
    """Compile a tape for `backend`: "native" (the default), "numpy" or "jax".

    With `check`, each call also runs the function, and raises StaleTapeError if the two differ.
    """
    if not isinstance(tape, RecordedTape | CompiledTape):
        raise InputError(
            f"compile takes a tape, not a {type(tape).__name__}. Record one first, as in "
            "ad.compile(ad.GradientTape(f, x))"
        )
    named = None if backend is None else named_backend(backend)
    compiled = CompiledTape(tape._subject, named, chosen_backend(None), check)
    version = tape._latest()
    compiled._versions.inherit(tape._versions)
    if version.reusable:
        request = Request(tape._subject.operator, NEW, tape._subject.x)
        seeds = request.read_seeds([x for x in version.tape.inputs if x.active], version.output)
        compiled._kernel(compiled._versions.kept[0], request, seeds, compiled.backend)
    return compiled
