"""Tapes whose derivative runs as a back end's kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dispatchad.api.pure import PureDerivative
from dispatchad.api.tapes import RecordedTape, state_of, subject_of
from dispatchad.backends import chosen_backend, named_backend
from dispatchad.backends.devices import Backend, is_jax
from dispatchad.errors import InputError, StaleTapeError
from dispatchad.forks import new_lock
from dispatchad.ir import Value
from dispatchad.ir.instruction import concrete
from dispatchad.ir.resident import on_host
from dispatchad.runtime.answer import stays_on_device
from dispatchad.runtime.eager import blocks_of, has_device_inputs, record_once
from dispatchad.runtime.kernels import Kernel, Shortcut, Workspace
from dispatchad.runtime.noise import Drawn
from dispatchad.runtime.on_device import device_shortcut, host_shortcut
from dispatchad.runtime.replayable import MISSED, Call, Replayable, Subject
from dispatchad.runtime.request import NEW, VALUE, Request, dense
from dispatchad.runtime.version import Version
from dispatchad.seeding.sparse import SparseContent
from dispatchad.transforms.autodiff.derivatives import Operator, Sparse


class CompiledTape(Replayable):
    """What `compile` returns. It may be called from several threads at once."""

    def __init__(
        self, subject: Subject, backend: Backend | None, default: Backend | None, check: bool
    ) -> None:
        super().__init__(subject)
        self._named, self._default, self._check = backend, default, check
        self.shortcuts: dict[Operator, Callable[..., Any]] = {}
        self._compiling = new_lock()

    @property
    def backend(self) -> Backend:
        """The back end that a call made here would use, on inputs like the recorded ones."""
        return self._backend(None, self._subject.x, self._subject.args)

    def _backend(self, keyword: Any, x: Any, args: Any) -> Backend:
        chosen = chosen_backend(keyword or self._named) or self._default
        return chosen or ("jax" if has_device_inputs(x, args) else "native")

    def as_jax(self) -> Callable[..., Any]:
        """The derivative as a pure function of `(x, *args)`, for `jax.jit` and `jax.vmap`.

        It cannot record again, so it gives NaN where a guard fails.
        """
        self._versions.forget_if_rebound()
        return PureDerivative(self._subject, self._latest(), self._versions.kept).as_function()

    def _kernel(
        self, version: Version, request: Request, seeds: list[Value], backend: Backend
    ) -> Kernel:
        key = (request.operator, backend)
        if key not in version.compiled:
            with self._compiling:
                if key not in version.compiled:
                    version.compiled[key] = Kernel(version, request, seeds, backend)
        kernel: Kernel = version.compiled[key]
        return kernel

    def _replay(self, version: Version, request: Request, call: Call, drawn: Drawn) -> Any:
        free, backend = [*call.free, *drawn.values], call.backend
        if not version.compiled:  # compile a path only once it has been taken twice
            run = version.rerun(call.point, free, backend)
            if run is None:
                return MISSED
            run.tape.release()
        seeds = request.read_seeds(call.point, version.output, stays=is_jax(backend))
        captured = version.captured if is_jax(backend) else map(on_host, version.captured)
        kernel = self._kernel(version, request, seeds, backend)
        workspace = kernel.lease()
        runner, point = workspace.runner, call.point
        try:
            if not runner.run(*point, *free, *captured, *seeds):
                return MISSED
            if is_jax(backend) and not stays_on_device(request):
                runner.outputs, point = (list(map(on_host, xs)) for xs in (runner.outputs, point))
            if self._check:
                drawn.undo()  # the function draws the same numbers again
                self._compare(request, call, [runner.outputs[0], *workspace.blocks()], seeds)
            self._versions.prefer(version)
            filled = workspace.answer_to(request, point).deliver(request)
            if not seeds and _can_repeat(version) and self._is_plain(request, call):
                shortcut = self._shortcut(kernel, workspace, request, call, version, filled)
                # Another thread may have reset the tape since this call found its version.
                if shortcut is not None and version in self._versions.kept:
                    self.shortcuts[self._asked_as(request.operator)] = shortcut
            return filled
        finally:
            kernel.idle.append(workspace)

    def _shortcut(
        self,
        kernel: Kernel,
        workspace: Workspace,
        request: Request,
        call: Call,
        version: Version,
        filled: Any,
    ) -> Callable[..., Any] | None:
        versions = self._versions
        if is_jax(call.backend) and stays_on_device(request):
            return device_shortcut(workspace, request, call, filled, version, versions)
        if is_jax(call.backend):
            return host_shortcut(workspace, request, call, version, versions)
        if workspace.direct and not version.captured and not any(version.from_jax or ()):
            return Shortcut(kernel, workspace, request, call, versions)
        return None

    def _is_plain(self, request: Request, call: Call) -> bool:
        """Whether a call with no keyword but `args` would be answered in just this way."""
        has_blocks = type(request.x) is tuple and request.operator.order > 1
        is_raised = request.operator.order > (2 if request.operator.name == "hessian" else 1)
        is_sparser = request.operator.sparse != self._subject.operator.sparse
        if self._check or self._subject.y is not None or has_blocks or is_raised:
            return False
        return call.backend == self._backend(None, request.x, call.args) and (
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

    def _compare(
        self, request: Request, call: Call, replayed: list[Any], seeds: list[Value]
    ) -> None:
        backend = call.backend if is_jax(call.backend) else "numpy"
        run = record_once(request, self._function(request.x), call.args, backend)
        try:
            fresh = [concrete(run.output)]
            if fresh[0].shape == replayed[0].shape:
                given = seeds if run.device_backend else list(map(on_host, seeds))
                fresh += blocks_of(run, request, given, "numpy")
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


def _can_repeat(version: Version) -> bool:
    """Whether a replay needs nothing but its kernel."""
    return not (
        version.is_constant or version.noise or version.needs_separate_args or version.orders
    )


def _close(a: Any, b: Any, precision: float) -> bool:
    a, b = on_host(a), on_host(b)
    if type(a) is Sparse:
        # The patterns may differ in entries that are zero.
        a, b = (SparseContent(*one).copy() for one in (a, b))
        either = (a != 0).maximum(b != 0).nonzero()
        a, b = (np.ravel(one[either]) if len(either[0]) else np.zeros(0) for one in (a, b))
    if a.shape != b.shape:
        return False
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, precision, precision * max(scale, precision), equal_nan=True))


def compile(tape: Any, backend: Backend | None = None, check: bool = False) -> CompiledTape:
    """Compile a tape for `backend`: "native" (the default), "numpy", "jax" or a JaxBackend.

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
