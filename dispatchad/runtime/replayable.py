"""What tapes and compiled tapes share: finding the version that fits a call, or making one."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from dispatchad.backends import Backend, Choice, backend_for, owner_of
from dispatchad.errors import InputError
from dispatchad.ir import Array, current_recording
from dispatchad.ir.devices import is_device_array
from dispatchad.ir.instruction import concrete
from dispatchad.ir.listing import annotated
from dispatchad.rewriting import see
from dispatchad.runtime.arguments import CallInputs
from dispatchad.runtime.eager import answer_eagerly, answer_from, eager_choice, record_once
from dispatchad.runtime.explaining import explanation
from dispatchad.runtime.inputs import read_args, read_point
from dispatchad.runtime.nans import is_debugging
from dispatchad.runtime.noise import Drawn
from dispatchad.runtime.plan import MISSED
from dispatchad.runtime.request import NEW, Operator, Request, variant
from dispatchad.runtime.run import Run
from dispatchad.runtime.stand_ins import record
from dispatchad.runtime.structured import Structured, answer_structured
from dispatchad.runtime.version import Version
from dispatchad.runtime.versions import Versions
from dispatchad.structures import is_structure
from dispatchad.tracking import Tracked, as_tracked_array
from dispatchad.tracking.exits import ACTIVE, status
from dispatchad.watching.calls import reads_exactly


@dataclasses.dataclass(frozen=True)
class Subject:
    """What was recorded: enough to record it again."""

    f: Callable[..., Any]
    x: Any
    args: tuple[Any, ...]
    operator: Operator
    y: Array | None = None  # in the writing form, the content of the array that `f` writes into
    frozen: bool = False  # whether the user has promised that captured data stays as it is
    wrapped_parts: ClassVar = ("f", "args")


class Writing:
    """`f_(y, x, *args)` as a function `(x, y, *args)` that returns a written copy of `y`."""

    wrapped_parts = ("f_",)

    def __init__(self, f_: Callable[..., Any], inputs: int) -> None:
        self.f_, self.inputs = f_, inputs

    @reads_exactly
    def __call__(self, *arguments: object) -> object:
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


def _is_unwritten(y: Tracked, given: Tracked) -> bool:
    return status(y) is not ACTIVE and np.array_equal(y.peek(), given.peek(), equal_nan=True)


def writing(f_: Callable[..., Any], x: object) -> Writing:
    return Writing(f_, len(x) if type(x) is tuple else 1)


class Replayable:
    """A function's recordings, with the means to answer an operator from them."""

    wrapped_parts = ("_subject",)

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
        """Forget every recording, so that the next call runs the function again."""
        self._versions.reset()

    def explain(self) -> str:
        """How the latest recording treats each loop and branch, and what a call of it costs."""
        return "\n".join(explanation(self._latest()))

    def __len__(self) -> int:
        return len(self._latest().graph.instructions)

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        version = self._latest()
        reasons = [f"recorded again, as {reason}" for reason in self.reasons]
        return "\n".join([repr(self), *annotated(version.graph, version.lines), *reasons])

    def __repr__(self) -> str:
        name = getattr(self._subject.f, "__qualname__", type(self._subject.f).__name__)
        return f"<{type(self).__name__} of {name}: {len(self)} instructions>"

    def _latest(self) -> Version:
        if self._versions.latest is None:
            subject = self._subject
            request = Request(subject.operator, NEW, subject.x)
            args = self._arguments(None, None)
            call = self._read(subject.x, args, None)
            request.check_point(call.point)
            self._record(request, call)[0].tape.release()
        assert self._versions.latest is not None
        return self._versions.latest

    def _read(self, x: object, args: tuple[object, ...], keyword: Choice | None) -> CallInputs:
        return CallInputs(x, args, backend_for(self._choice(keyword, x, args)))

    def _function(self, x: object) -> Callable[..., Any]:
        return self._subject.f if self._subject.y is None else writing(self._subject.f, x)

    def _arguments(self, args: object, y: Array | None) -> tuple[Any, ...]:
        subject = self._subject
        if y is not None and subject.y is None:
            raise InputError("this tape was recorded from f(x), so it takes no `y` to write into")
        args = subject.args if args is None else read_args(args)
        return args if subject.y is None else (subject.y if y is None else y, *args)

    def _record(self, request: Request, call: CallInputs) -> tuple[Run, Version]:
        earlier, started = self.recordings, time.perf_counter()
        volatile = None if request.operator.sparse else self._versions.volatile
        # A single path has the narrowest pattern, so staging waits until there is a second one.
        stages = not request.operator.sparse or self._versions.has_flipped
        flipping = self._versions.flipping if stages else None
        run, writes_args = record(self._function(request.x), call, volatile, flipping)
        try:
            request.check_output(run.output)
            version = Version(run, call, writes_args)
            version = version.when_frozen() if self._subject.frozen else version
            self._versions.seconds["recording"] += time.perf_counter() - started
            self._versions.add(version, call, earlier)
            version.fragility.warn(request.operator, call.point)
        except BaseException:
            run.tape.release()
            raise
        return run, version

    def _check_kind(self, wanted: Operator) -> None:
        own = self._subject.operator.name
        if own != "value" and wanted.name not in (own, "jvp", "vjp", "hvp"):
            raise InputError(
                f"this is a {own.capitalize()}Tape, which {wanted.name} cannot use. Record the "
                f"function with ad.{wanted.name.capitalize()}Tape"
            )

    def answer(self, request: Request, args: object, backend: Choice | None) -> Any:
        """Give what a fresh call of the function would."""
        subject = self._subject
        if type(subject.f) is Structured:
            rest = subject.args[1:] if args is None else read_args(args)
            return answer_structured(
                request, lambda plain, packing: self._restated(plain, (packing, *rest), backend)
            )
        if is_structure(request.x):
            raise InputError("x is a structure, but this tape was recorded with numbers and arrays")
        return self._answer(request, args, backend)

    def _restated(self, request: Request, args: tuple[object, ...], keyword: Choice | None) -> Any:
        return self._answer(request, args, keyword)

    def _answer(self, request: Request, given: object, keyword: Choice | None) -> Any:
        self._check_kind(request.operator)
        if request.operator.name == self._subject.operator.name:
            request.operator = variant(request.operator, sparse=self._subject.operator.sparse)
        args = self._arguments(given, request.y)
        # Within a recording, its inputs, args or closure may be tracked now.
        if current_recording() is not None or is_debugging():
            return answer_eagerly(request, self._function(request.x), args, keyword)
        call = self._read(request.x, args, keyword)
        request.check_point(call.point)
        self._versions.calls += 1
        for version in self._versions.candidates(call.signature):
            broken = version.broken(call)
            if broken is not None and broken.forbids_tapes:
                return self._afresh(request, call)
            if broken is None and (drawn := version.draw(call)) is not None:
                version = self._suited(version, request.operator, call)
                if (filled := self._replay(version, request, call, drawn, keyword)) is not MISSED:
                    version.fragility.warn(request.operator, call.point)
                    return filled
                drawn.undo()
        return self._record_again(request, call)

    def _suited(self, version: Version, operator: Operator, call: CallInputs) -> Version:
        """The form of `version` for this operator and back end."""
        other = version.with_fixed_indices(call) if operator.sparse else version
        if version.captured and (operator.sparse or call.backend.has_device):
            other = other.with_constants(() if operator.sparse else self._versions.volatile)
        if other is version:
            return version
        return self._versions.replace(
            version, other.when_frozen() if self._subject.frozen else other
        )

    def _record_again(self, request: Request, call: CallInputs) -> Any:
        self._versions.forget_outdated()
        if not (self._versions.skips_watching() or self._versions.keeps_changing()):
            run, version = self._record(request, call)
            if not any(a.forbids_tapes and not a.holds(*call.given) for a in version.assumptions):
                self._check_recording(run, version, request, call)
                return self._first_answer(run, version, request, call)
            run.tape.release()
        return self._afresh(request, call)

    def _check_recording(
        self, run: Run, version: Version, request: Request, call: CallInputs
    ) -> None:
        """A compiled tape may be asked to."""

    def _first_answer(self, run: Run, version: Version, request: Request, call: CallInputs) -> Any:
        if request.operator.sparse and version.reusable:
            fixed = version.with_fixed_indices(call)
            if fixed is not version and (again := fixed.rerun(call.point, call.free, call.backend)):
                run.tape.release()
                run = again
        return self._finish(run, request, backend_for("numpy"))

    def _afresh(self, request: Request, call: CallInputs) -> Any:
        is_on_device = any(map(call.backend.owns, (*call.point, *call.free)))
        backend = call.backend if is_on_device else backend_for("numpy")
        run = record_once(request, self._function(request.x), call.args, backend)
        return self._finish(run, request, backend)

    def _choice(self, keyword: Choice | None, x: object, args: object) -> Choice:
        return eager_choice(keyword, x, args)

    def _replay(
        self,
        version: Version,
        request: Request,
        call: CallInputs,
        drawn: Drawn,
        keyword: Choice | None,
    ) -> Any:
        return self._interpret(version, request, call, drawn, call.backend)

    def _interpret(
        self, version: Version, request: Request, call: CallInputs, drawn: Drawn, sweeping: Backend
    ) -> Any:
        run = version.rerun(call.point, [*call.free, *drawn.values], call.backend)
        if run is None:
            return MISSED
        self._versions.prefer(version)
        return self._finish(run, request, sweeping)

    @staticmethod
    def _finish(run: Run, request: Request, backend: Backend) -> Any:
        try:
            return answer_from(run, request, backend)
        finally:
            run.tape.release()


def example_of(x: object) -> object:
    """A plain copy of `x`, from which to record. A device array needs no copy."""
    point = read_point(x, owner_of(*(x if type(x) is tuple else (x,))))
    point = [one if is_device_array(one) else np.array(concrete(one))[()] for one in point]
    return tuple(point) if type(x) is tuple else point[0]
