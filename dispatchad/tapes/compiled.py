"""Tapes whose derivative runs as a back end's kernel."""

import threading
from typing import Any

import numpy as np

from dispatchad.backends import Runner, build, chosen_backend, named_backend
from dispatchad.errors import InputError, StaleTapeError
from dispatchad.evaluation.request import NEW, Answer, Request, has_jax_input
from dispatchad.evaluation.run import call as call_function
from dispatchad.evaluation.run import start
from dispatchad.tape import Value
from dispatchad.tape.instruction import concrete
from dispatchad.tapes.kinds import RecordedTape, state_of, subject_of
from dispatchad.tapes.replayable import MISSED, Call, Replayable, Subject
from dispatchad.tapes.versions import Version
from dispatchad.transforms.derivatives import differentiate
from dispatchad.transforms.program import derivative_program


class _Kernel:
    """One version compiled for one operator, with a workspace for each call in progress."""

    def __init__(
        self, version: Version, request: Request, seeds: list[Value], backend: str
    ) -> None:
        program = derivative_program(request.operator, version.tape, version.output, seeds)
        self.new_runner = build(backend, program)
        self.idle: list[Runner] = [self.new_runner()]

    def lease(self) -> Runner:
        try:
            return self.idle.pop()
        except IndexError:
            return self.new_runner()


class CompiledTape(Replayable):
    """What `compile` returns. It may be called from several threads at once."""

    def __init__(self, subject: Subject, backend: str | None, default: str | None, check: bool):
        super().__init__(subject)
        self._named, self._default, self._check = backend, default, check
        self._compiling = threading.Lock()

    @property
    def backend(self) -> str:
        """The back end that a call made here would use."""
        return self._backend(None, None)

    def _backend(self, keyword: Any, x: Any) -> str:
        chosen = chosen_backend(keyword or self._named) or self._default
        return chosen or ("jax" if has_jax_input(x) else "native")

    def _kernel(
        self, version: Version, request: Request, seeds: list[Value], backend: str
    ) -> _Kernel:
        key = (request.operator, backend)
        if key not in version.compiled:
            with self._compiling:
                if key not in version.compiled:
                    version.compiled[key] = _Kernel(version, request, seeds, backend)
        kernel: _Kernel = version.compiled[key]
        return kernel

    def _replay(self, version: Version, request: Request, call: Call, backend: str) -> Any:
        if not version.compiled:  # compile a path only once it has been taken twice
            run = version.rerun(call.point, call.free)
            if run is None:
                return MISSED
            run.tape.release()
        seeds = request.read_seeds(call.point, version.output)
        kernel = self._kernel(version, request, seeds, backend)
        runner = kernel.lease()
        try:
            if not runner.run(*call.point, *call.free, *seeds):
                return MISSED
            y, *blocks = runner.outputs
            if self._check:
                self._compare(request, call, y, blocks, seeds)
            answer = Answer(request, call.point, y, version.is_constant)
            answer.set_derivatives(blocks)
            return answer.deliver(request)
        finally:
            kernel.idle.append(runner)

    def _explain_misses(self, versions: list[Version], call: Call) -> None:
        if versions and len(self._versions.kept) > 8 and not versions[0].failed_at:
            run = versions[0].rerun(call.point, call.free)
            if run is not None:
                run.tape.release()

    def _compare(
        self, request: Request, call: Call, y: Any, blocks: list[Any], seeds: list[Value]
    ) -> None:
        run = start(call.point)
        call_function(run, self._function(request.x), call.args, call.is_tuple)
        try:
            fresh = [concrete(run.output)]
            if fresh[0].shape == y.shape:
                orders = differentiate(
                    request.operator, run.tape, run.variables, run.output, seeds, True
                )
                fresh += [block for order in orders for block in order]
        finally:
            run.tape.release()
        precision = max(np.finfo(x.dtype).eps for x in (y, *call.point)) ** 0.5
        if len(fresh) == 1 or not all(
            _close(a, b, precision) for a, b in zip([y, *blocks], fresh, strict=True)
        ):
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
        compiled._kernel(compiled._versions.kept[0], request, [], compiled.backend)
    return compiled
