"""What tapes and compiled tapes share: finding the version that fits a call, or making one."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dispatchad.backends.devices import Backend, is_jax
from dispatchad.errors import InputError
from dispatchad.ir import Value, current_recording
from dispatchad.ir.instruction import concrete
from dispatchad.ir.resident import is_device_array, on_host
from dispatchad.rewriting import see
from dispatchad.runtime.arguments import overlap, scalar_types, split
from dispatchad.runtime.eager import answer_from, eager_backend, evaluate
from dispatchad.runtime.inputs import is_tracer, read_args, read_point, tracer_refused
from dispatchad.runtime.nans import is_debugging
from dispatchad.runtime.noise import Drawn
from dispatchad.runtime.request import NEW, Request, variant
from dispatchad.runtime.run import Run
from dispatchad.runtime.version import Version, record, writes_args
from dispatchad.runtime.versions import Versions
from dispatchad.tracking import as_tracked_array
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.tracking.watch import watched_variables
from dispatchad.transforms.autodiff.derivatives import Operator

# What a version's replay gives when the call leaves its path.
MISSED: Any = object()


class Call:
    """The inputs of one call: their numbers, and the signature that a version must share."""

    __slots__ = (
        "args",
        "arguments",
        "backend",
        "free",
        "from_jax",
        "is_tuple",
        "point",
        "scalar_types",
        "signature",
    )

    def __init__(self, x: Any, args: tuple[Any, ...], backend: Backend) -> None:
        self.backend = backend
        self.point: list[Value] = read_point(x, stays=is_jax(backend))
        self.is_tuple = type(x) is tuple
        self.args = args
        self.free: list[Any] = []
        shapes = [(one.shape, one.dtype) for one in self.point]
        self.arguments: Hashable = split(args, self.free) if args else ()
        self.signature = (self.is_tuple, *shapes, self.arguments)
        self.scalar_types = scalar_types(self.free)
        given = (*(x if self.is_tuple else (x,)), *self.free)
        self.from_jax = [type(one) is not np.ndarray and is_device_array(one) for one in given]
        if any(map(is_tracer, self.free)):
            raise tracer_refused("an array in args")
        if not is_jax(backend):
            self.free = list(map(on_host, self.free))


@dataclasses.dataclass(frozen=True)
class Subject:
    """What was recorded: enough to record it again."""

    f: Callable[..., Any]
    x: Any
    args: tuple[Any, ...]
    operator: Operator
    y: Any = None  # in the writing form, the content of the array that `f` writes into


class Writing:
    """`f_(y, x, *args)` as a function `(x, y, *args)` that returns a written copy of `y`."""

    def __init__(self, f_: Callable[..., Any], inputs: int) -> None:
        self.f_, self.inputs = f_, inputs

    def __call__(self, *arguments: Any) -> Any:
        given = as_tracked_array(arguments[self.inputs])
        y = given.copy()
        returned = see(self.f_)(y, *arguments[: self.inputs], *arguments[self.inputs + 1 :])
        if status(returned) is ACTIVE and _is_unwritten(y, given):
            raise InputError(
                "given two arguments, as in jacobian(f_, y, x), the function must write into the "
                "first, as in `y[:] = ...`, but it returned its result. For f(x, a), pass "
                "args=(a,), or a tuple (x, a) to differentiate both"
            )
        return y


def _is_unwritten(y: Any, given: Any) -> bool:
    return status(y) is not ACTIVE and np.array_equal(y.peek(), given.peek(), equal_nan=True)


def writing(f_: Callable[..., Any], x: Any) -> Writing:
    return Writing(f_, len(x) if type(x) is tuple else 1)


class Replayable:
    """A function's recordings, with the means to answer an operator from them."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._versions = Versions()

    @property
    def recordings(self) -> int:
        """How many times the function has been recorded, the first included."""
        return self._versions.recordings

    @property
    def reasons(self) -> list[str]:
        """Why each recording after the first was made, oldest first, for the last hundred."""
        return list(self._versions.reasons)

    def reset(self) -> None:
        """Forget every recording, so that the next call sees changes to captured data."""
        self._versions.reset()

    def __len__(self) -> int:
        return len(self._latest().tape)

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        version = self._latest()
        reasons = [f"recorded again, as {reason}" for reason in self.reasons]
        return "\n".join([repr(self), *version.tape.listing(version.lines), *reasons])

    def __repr__(self) -> str:
        name = getattr(self._subject.f, "__qualname__", type(self._subject.f).__name__)
        return f"<{type(self).__name__} of {name}: {len(self)} instructions>"

    def _latest(self) -> Version:
        if self._versions.latest is None:
            subject = self._subject
            request = Request(subject.operator, NEW, subject.x)
            args = self._arguments(None, None)
            call = Call(subject.x, args, self._backend(None, subject.x, args))
            request.check_point(call.point)
            self._record(request, call).tape.release()
        assert self._versions.latest is not None
        return self._versions.latest

    def _function(self, x: Any) -> Callable[..., Any]:
        return self._subject.f if self._subject.y is None else writing(self._subject.f, x)

    def _arguments(self, args: Any, y: Any) -> tuple[Any, ...]:
        subject = self._subject
        if y is not None and subject.y is None:
            raise InputError("this tape was recorded from f(x), so it takes no `y` to write into")
        args = subject.args if args is None else read_args(args)
        return args if subject.y is None else (subject.y if y is None else y, *args)

    def _record(self, request: Request, call: Call) -> Run:
        f, earlier = self._function(request.x), self.recordings
        run = record(f, request.x, call.point, call.args, call.free, call.backend)
        try:
            request.check_output(run.output)
            watched = watched_variables(run.tape)
            version = Version(
                run, call.signature, call.scalar_types, call.from_jax, watched.values()
            )
            self._versions.add(version, watched, earlier)
        except BaseException:
            run.tape.release()
            raise
        return run

    def _check_kind(self, wanted: Operator) -> None:
        own = self._subject.operator.name
        if own != "value" and wanted.name not in (own, "jvp", "vjp", "hvp"):
            raise InputError(
                f"this is a {own.capitalize()}Tape, which {wanted.name} cannot use. Record the "
                f"function with ad.{wanted.name.capitalize()}Tape"
            )

    def answer(self, request: Request, args: Any, backend: Any) -> Any:
        """Give what a fresh call of the function would."""
        self._check_kind(request.operator)
        if request.operator.name == self._subject.operator.name:
            request.operator = variant(request.operator, sparse=self._subject.operator.sparse)
        args = self._arguments(args, request.y)
        # Within a recording, its inputs, args or closure may be tracked now.
        if current_recording() is not None or is_debugging():
            return evaluate(request, self._function(request.x), args, backend)
        call = Call(request.x, args, self._backend(backend, request.x, args))
        request.check_point(call.point)
        self._versions.calls += 1
        versions = self._versions.matching(call.signature, call.scalar_types, call.from_jax)
        versions = [one for one in versions if one.suits_layout([*call.point, *call.free])]
        if any(version.needs_separate_args for version in versions) and overlap(call.free):
            return self._afresh(request, call)
        for version in versions:
            if (drawn := version.draw(call.point, call.free, call.args)) is None:
                continue
            if (filled := self._replay(version, request, call, drawn)) is not MISSED:
                return filled
            drawn.undo()
        if not self._versions.keeps_changing():
            run = self._record(request, call)
            if not (writes_args(run) and overlap(call.free)):
                return self._finish(run, request, "numpy")
            run.tape.release()
        return self._afresh(request, call)

    def _afresh(self, request: Request, call: Call) -> Any:
        is_on_device = any(map(is_device_array, (*call.point, *call.free)))
        backend = call.backend if is_on_device else "numpy"
        return evaluate(request, self._function(request.x), call.args, backend)

    def _backend(self, keyword: Any, x: Any, args: Any) -> Backend:
        return eager_backend(keyword, x, args)

    def _replay(self, version: Version, request: Request, call: Call, drawn: Drawn) -> Any:
        run = version.rerun(call.point, [*call.free, *drawn.values], call.backend)
        if run is None:
            return MISSED
        self._versions.prefer(version)
        return self._finish(run, request, call.backend)

    @staticmethod
    def _finish(run: Run, request: Request, backend: Backend) -> Any:
        try:
            return answer_from(run, request, backend)[0]
        finally:
            run.tape.release()


def example_of(x: Any) -> Any:
    """A plain copy of `x`, from which to record. A device array needs no copy."""
    point = read_point(x, stays=True)
    point = [one if is_device_array(one) else np.array(concrete(one))[()] for one in point]
    return tuple(point) if type(x) is tuple else point[0]
