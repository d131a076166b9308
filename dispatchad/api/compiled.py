"""Tapes whose derivative runs as a back end's kernel."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dispatchad.api.pure import PureDerivative
from dispatchad.api.tapes import RecordedTape, state_of, subject_of
from dispatchad.backends import Choice, backend_for
from dispatchad.backends.choice import checked, chosen
from dispatchad.errors import InputError, StaleTapeError
from dispatchad.ir import Value
from dispatchad.ir.devices import is_device_array, on_host
from dispatchad.ir.instruction import concrete
from dispatchad.runtime.arguments import CallInputs
from dispatchad.runtime.eager import blocks_of, default_choice, record_once
from dispatchad.runtime.filling import has_own_sweep
from dispatchad.runtime.noise import NOTHING, Drawn
from dispatchad.runtime.plan import (
    MISSED,
    executable_for,
    whole_derivative,
)
from dispatchad.runtime.replayable import Replayable, Subject
from dispatchad.runtime.request import NEW, VALUE, Operator, Request
from dispatchad.runtime.run import Run
from dispatchad.runtime.stack_plans import plan_for
from dispatchad.runtime.stand_ins import plain_value
from dispatchad.runtime.structured import Structured
from dispatchad.runtime.version import Version
from dispatchad.seeding.sparse import SparseContent
from dispatchad.solvers.compounds import inexactness
from dispatchad.tracking.draws import Log
from dispatchad.transforms.autodiff.derivatives import Sparse
from dispatchad.transforms.autodiff.seedings import Seedings
from dispatchad.transforms.loops.capacity import GROWTH, is_cramped

Differentiated = TypeVar("Differentiated")  # a function or a tape


class CompiledTape(Replayable):
    """What `compile` returns. It may be called from several threads at once."""

    def __init__(
        self, subject: Subject, backend: Choice | None, default: Choice | None, check: bool
    ) -> None:
        super().__init__(subject)
        self._named, self._default, self._check = backend, default, check
        # A structure's plans take the restated call, whose `args` are never left out.
        self._args = () if type(subject.f) is Structured else subject.args

    @property
    def backend(self) -> Choice:
        """The back end that a call made here would use, on inputs like the recorded ones."""
        return self._choice(None, self._subject.x, self._subject.args)

    def _choice(self, keyword: Choice | None, x: object, args: object) -> Choice:
        return chosen(keyword or self._named) or self._default or default_choice(x, args, "native")

    def as_jax(self) -> Callable[..., Any]:
        """The derivative as a pure function of `(x, *args)`, for `jax.jit` and `jax.vmap`.

        It cannot record again, so it gives NaN where a guard fails.
        """
        self._versions.forget_outdated(for_good=False)
        if self._latest().disturbed:  # the first run may only have filled a cache
            self._versions.latest = None
        latest = self._latest()
        versions = [one.with_constants() for one in self._versions.kept]
        return PureDerivative(self._subject, latest, versions).as_function()

    def _restated(self, request: Request, args: tuple[object, ...], keyword: Choice | None) -> Any:
        if request.y is not None or request.arrange is not None:
            return self._answer(request, args, keyword)
        call = (request.asked, request.result, self, request.x, request.seed, args, keyword)
        return by_plan(*call, lambda request, *_: self._answer(request, args, keyword))

    def _replay(
        self,
        version: Version,
        request: Request,
        call: CallInputs,
        drawn: Drawn,
        keyword: Choice | None,
    ) -> Any:
        y = version.graph.outputs[0]
        # A method's own seeds may need several kernels, each of which would make a skipped call.
        if has_own_sweep(request, call.point, y) and not version.is_pure:
            return self._interpret(version, request, call, drawn, backend_for("numpy"))
        if self._puts_off_compiling(version, request, call, keyword):
            started = time.perf_counter()
            filled = self._interpret(version, request, call, drawn, backend_for("numpy"))
            if filled is not MISSED:
                version.uncompiled[request.operator] += time.perf_counter() - started
            return filled
        # Trying the path before compiling it would make each skipped call twice.
        runs_at_once = version.executables or not (version.graph.can_fail and version.is_pure)
        if not (runs_at_once or _is_on_path(version, call, drawn)):
            return MISSED
        while (filled := self._run(version, request, call, drawn, keyword)) is MISSED:
            if not (is_cramped(version.graph, version.room) and _is_on_path(version, call, drawn)):
                break
            version.room *= GROWTH
        return filled

    def _puts_off_compiling(
        self, version: Version, request: Request, call: CallInputs, keyword: Choice | None
    ) -> bool:
        """Until a path has cost as much uncompiled as compiling would, it may never repay that.

        So no job takes much more than twice as long as it would have with hindsight.
        """
        operator = request.operator
        if self._check or version.is_staged or operator in version.compiled_for:
            return False
        # Each uncompiled call would have to find a sparse derivative's pattern again.
        is_due = (
            chosen(keyword or self._named) or self._subject.operator is not VALUE or operator.sparse
        )
        if is_due and (version.executables or not self._versions.has_passing_paths):
            return False
        cost = call.backend.seconds_to_build(len(version.graph.instructions), operator.order)
        return version.least_seconds + version.uncompiled[operator] < cost

    def _first_answer(self, run: Run, version: Version, request: Request, call: CallInputs) -> Any:
        """A staged loop has to be compiled for this call, so that is done for the next ones too."""
        if version.is_staged and version.reusable and version.is_pure and version.noise is None:
            try:
                suited = self._suited(version, request.operator, call)
                filled = self._run(suited, request, call, NOTHING, None, is_first=True)
            except BaseException:
                run.tape.release()
                raise
            if filled is not MISSED:
                run.tape.release()
                return filled
        return super()._first_answer(run, version, request, call)

    def _run(
        self,
        version: Version,
        request: Request,
        call: CallInputs,
        drawn: Drawn,
        keyword: Choice | None,
        is_first: bool = False,
    ) -> Any:
        """Answer by a new plan, and keep that for the calls to come."""
        seeds = request.read_seeds(call.point, version.graph.outputs[0], call.backend)
        compare = functools.partial(self._compare, version, request, call, drawn, seeds)
        kind = plan_for(version, request.operator, call.backend, self._check)
        plan = kind(version, request, call, seeds, compare if self._check else None)
        version.compiled_for.add(request.operator)
        filled = plan.run(request.result, plan.inputs(call, drawn.values, seeds), request)
        if filled is not MISSED:
            self._versions.prefer(version)
            if not is_first and self._can_repeat(version, request, call):
                key = (request.asked, type(request.result), keyword)
                self._versions.prefer_plan(key, plan)
        return filled

    def _can_repeat(self, version: Version, request: Request, call: CallInputs) -> bool:
        """Whether the runner can take such a call's inputs as they come, and needs no others."""
        is_special = self._check or version.noise or request.arrange or self._subject.y is not None
        is_fetched = not call.backend.has_device and any(
            is_device_array(x) for group in call.given for x in group
        )
        return not (is_special or is_fetched)

    def _compare(
        self,
        version: Version,
        request: Request,
        call: CallInputs,
        drawn: Drawn,
        seeds: Sequence[Value],
        seedings: Seedings,
        replayed: list[Any],
    ) -> None:
        drawn.undo()  # the function draws the same numbers again
        plain = plain_value(self._function(request.x), call, version.treedef is not None)
        drawn.undo()
        host = backend_for("numpy")
        backend = call.backend if call.backend.has_device else host
        # Two ways through a solver agree only to its tolerance, so the same one is taken again.
        stages = inexactness(version.graph) > 0
        run = record_once(request, self._function(request.x), call.args, backend, stages=stages)
        try:
            fresh: list[Any] = [concrete(run.output)]
            if fresh[0].shape == replayed[0].shape:
                given = seeds if run.is_on_device else list(map(on_host, seeds))
                fresh += blocks_of(run, seedings, given, host)
        finally:
            run.tape.release()
        precision = _precision(version, call)
        if not all(_close(a, b, precision) for a, b in zip(replayed, fresh, strict=False)):
            raise StaleTapeError(
                "the tape no longer agrees with its function, so something that it does not watch "
                "has changed since it was recorded. "
                "Pass that data through `args`, or call .reset()"
            )
        _check_value(replayed[0], plain, precision)

    def _check_recording(
        self, run: Run, version: Version, request: Request, call: CallInputs
    ) -> None:
        if not (self._check and version.reusable and version.is_pure):
            return
        try:
            run.tape.states[Log].rewind()
            plain = plain_value(self._function(request.x), call, version.treedef is not None)
            _check_value(concrete(run.output), plain, _precision(version, call))
        except BaseException:
            run.tape.release()
            raise

    def __getstate__(self) -> dict[str, Any]:
        options = {"backend": self._named, "default": self._default, "check": self._check}
        return {**state_of(self._subject), **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        CompiledTape.__init__(
            self, subject_of(state), state["backend"], state["default"], state["check"]
        )


CompiledTape.__module__ = "dispatchad"


def by_plan(
    operator: Operator,
    result: object,
    f: Differentiated,
    x: object,
    seed: object,
    args: object,
    keyword: Choice | None,
    otherwise: Callable[[Request, Differentiated, Any, Choice | None], Any],
) -> Any:
    """Answer by the plan that an earlier call of this kind has left, if `f` has one that fits."""
    if isinstance(f, CompiledTape):
        versions, key = f._versions, (operator, type(result), keyword and checked(keyword))
        given = f._args if args is None else args if isinstance(args, tuple) else (args,)
        for plan in (plans := versions.plans.get(key, ())):
            filled = plan.repeat(result, x, seed, given)
            if filled is not MISSED:
                versions.calls += 1
                if plan.version is not versions.latest or plan is not plans[0]:
                    versions.prefer_plan(key, plan)
                return filled
            if not plan.version.is_pure:  # each attempt makes its skipped calls again
                break
    return otherwise(Request(operator, result, x, seed), f, args, keyword)


def _is_on_path(version: Version, call: CallInputs, drawn: Drawn) -> bool:
    run = version.rerun(call.point, [*call.free, *drawn.values], call.backend)
    if run is not None:
        run.tape.release()
    return run is not None


def _precision(version: Version, call: CallInputs) -> float:
    rounding = max(np.finfo(x.dtype).eps for x in (version.graph.outputs[0], *call.point)) ** 0.5
    return max(float(rounding), inexactness(version.graph))


def _check_value(recorded: Any, plain: Value, precision: float) -> None:
    if not _close(recorded, plain, precision):
        raise StaleTapeError(
            f"the function gives {plain} on plain numbers, but {on_host(recorded)} when it is "
            "recorded, so its derivative cannot be trusted. Some code treats a tracked value "
            "otherwise than a number: compare the two runs step by step to find it, and give that "
            "code a rule with ad.pullback_of"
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


def compile(
    tape: RecordedTape | CompiledTape,
    backend: Choice | None = None,
    check: bool = False,
    *,
    frozen: bool = False,
) -> CompiledTape:
    """Compile a tape for `backend`: "native" (the default), "numpy", "jax" or a JaxBackend.

    With `check`, each call also runs the function, and raises StaleTapeError if the two differ.
    `frozen` promises that the data which the function captures does not change in place.
    """
    if not isinstance(tape, RecordedTape | CompiledTape):
        raise InputError(
            f"compile takes a tape, not a {type(tape).__name__}. Record one first, as in "
            "ad.compile(ad.GradientTape(f, x))"
        )
    named = None if backend is None else checked(backend)
    subject = dataclasses.replace(tape._subject, frozen=frozen or tape._subject.frozen)
    compiled = CompiledTape(subject, named, chosen(None), check)
    is_kept = tape._latest().reusable
    compiled._versions.inherit(tape._versions, frozen)
    if is_kept:
        request = Request(subject.operator, NEW, subject.x)
        call = CallInputs(subject.x, compiled._arguments(None, None), backend_for(compiled.backend))
        version = compiled._suited(compiled._versions.kept[0], subject.operator, call)
        seedings = whole_derivative(request, version, [x for x in version.graph.inputs if x.active])
        executable_for(version, seedings, (), call.backend)
    return compiled
