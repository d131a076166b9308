"""`CallPlan`: how a compiled tape answers one kind of call. It checks, runs and fills."""

import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from dispatchad.backends import Backend, Runner, backend_for
from dispatchad.backends.choice import choice_in_context
from dispatchad.cpython import without_collection
from dispatchad.ir import Value, current_recording
from dispatchad.ir.devices import on_host
from dispatchad.runtime import eager
from dispatchad.runtime.answer import Answer, stays_on_device
from dispatchad.runtime.arguments import CallInputs, matcher_for, objects_in
from dispatchad.runtime.filling import (
    TABLES,
    Filler,
    Overwriting,
    filler_for,
    has_own_sweep,
    is_ordinary,
    sparse_filler_for,
)
from dispatchad.runtime.nans import is_debugging
from dispatchad.runtime.outline import outline_of
from dispatchad.runtime.request import NEW, VJP, Request, for_result
from dispatchad.runtime.version import Version, unguarded
from dispatchad.seeding import (
    construct_result,
    extract_result_,
    extract_result_value_,
    seeded_reverse_pass_,
)
from dispatchad.seeding.passes import completed
from dispatchad.transforms.autodiff.seedings import Seedings
from dispatchad.transforms.pipeline import Derivative, derivative_of

# What a plan or a replay gives if it cannot answer a call. It has then written nothing.
MISSED: Any = object()


class Executable:
    """A version's derivative, compiled. It has a runner for each call in progress at one time."""

    @without_collection
    def __init__(
        self,
        version: Version,
        seedings: Seedings,
        derive: Callable[[], Derivative],
        backend: Backend,
    ) -> None:
        self.seedings, started = seedings, time.perf_counter()
        self.derivative = derive()
        self.new_runner = backend.build(self.derivative.graph)
        self.idle = [self.new_runner()]
        self.host_calls = self.idle[0].host_calls
        version.seconds["compiling"] += time.perf_counter() - started

    @contextlib.contextmanager
    def leased(self) -> Iterator[Runner]:
        """`CallPlan.run` spells this out, for speed."""
        try:
            runner = self.idle.pop()
        except IndexError:
            runner = self.new_runner()
        try:
            yield runner
        finally:
            self.idle.append(runner)


def executable_for(
    version: Version, seedings: Seedings, seeds: Sequence[Value], backend: Backend
) -> Executable:
    derive = functools.partial(derivative_of, version.graph, seedings, seeds, version.room)
    key = (seedings, backend, version.room)
    return kept_executable(version, key, lambda: Executable(version, seedings, derive, backend))


def kept_executable(version: Version, key: Hashable, make: Callable[[], Executable]) -> Executable:
    if key not in version.executables:
        with version.compiling:
            if key not in version.executables:
                version.executables[key] = make()
    return version.executables[key]


def whole_derivative(request: Request, version: Version, point: Sequence[Value]) -> Seedings:
    outline = outline_of(request, point, version.graph.outputs[0])
    return outline.seedings(point[0].dtype.itemsize)


class CallPlan:
    """Made for one call, it then answers any whose inputs and result are of the same kinds."""

    def __init__(
        self,
        version: Version,
        request: Request,
        call: CallInputs,
        seeds: Sequence[Value],
        compare: Callable[[Seedings, list[Any]], None] | None = None,
    ) -> None:
        """`compare`, if given, is shown the value and the blocks before anything is filled."""
        self.version, self._compare = version, compare
        self._asked, self._operator = request.asked, request.operator
        self._for_result = for_result(request.asked, request.result)
        self._backend = backend = call.backend
        self._stays = backend.has_device and stays_on_device(request)
        self._fetches = backend.has_device and not self._stays
        self._captured = tuple(map(backend.fetch, version.captured))
        self._size = len(call.point)

        # What `repeat` checks.
        self._context, self._tables = choice_in_context(), [list(t.methods) for t in TABLES]
        self._is_tuple = call.is_tuple
        self._matches = matcher_for(call.args, iter(objects_in(version.signature)))
        self._has_args, self._seed_count = bool(call.args), len(seeds)
        self._types = list(map(type, request.members)) if backend.has_device else None
        self._reads_hold = version.reads.holds
        # Whether there is one input, and nothing else to check of it.
        has_more = call.is_tuple or call.args or seeds or self._types or version.assumptions[1:]
        self._is_simple = not has_more

        # If the user's method chooses the seeds, only the value is known to be needed.
        y = version.graph.outputs[0]
        self._outline = outline_of(request, call.point, y)
        self._has_own_sweep = has_own_sweep(request, call.point, y)
        is_open = self._has_own_sweep and compare is None and request.operator.seeding is None
        seedings = () if is_open else whole_derivative(request, version, call.point)
        self._executable = self._compiled(seedings, seeds)
        self._filler: Filler | None = None
        is_zero = version.is_constant and request.operator.order
        if not (compare or is_zero) and is_ordinary(request, call.point, y, self._stays):
            outputs = self._executable.derivative.graph.outputs
            self._filler = filler_for(request, self._outline, call.point, outputs, self._stays)
        elif request.operator.sparse and not (
            compare or version.is_constant or backend.has_device or is_open
        ):
            self._filler = sparse_filler_for(request, call.point, self._executable.derivative)
        self._overwriting = self._filler if isinstance(self._filler, Overwriting) else None
        # The handles on each runner's outputs, if those stay in one place and are all that is read.
        self._reuses_answers = not (
            self._has_own_sweep or backend.has_device or version.is_constant
        )
        self._answers: dict[Runner, Answer] = {}

    def _compiled(self, seedings: Seedings, seeds: Sequence[Value]) -> Executable:
        return executable_for(self.version, seedings, seeds, self._backend)

    def repeat(self, result: Any, x: Any, seed: Any, args: tuple[object, ...]) -> Any:
        """Check that a call is like the planned one, and run it. This is the hot path."""
        passes, extractions, values, constructions = self._tables
        if (
            seeded_reverse_pass_.methods != passes
            or extract_result_.methods != extractions
            or (result is NEW and construct_result.methods != constructions)
            or extract_result_value_.methods != values
            or current_recording() is not None
            or choice_in_context() is not self._context
            or is_debugging()
        ):
            return MISSED
        if self._is_simple and not args:
            return self.run(result, (x, *self._captured)) if self._reads_hold((), ()) else MISSED
        point = x if self._is_tuple else (x,)
        if self._is_tuple and (type(x) is not tuple or len(x) != self._size):
            return MISSED
        free: list[object] = []
        if (args or self._has_args) and not self._matches(args, free):
            return MISSED
        if self._types and (list(map(type, x)) if self._is_tuple else [type(x)]) != self._types:
            return MISSED
        for assumption in self.version.assumptions:
            if not assumption.holds(point, free):
                return MISSED
        inputs = (*point, *free, *self._captured) if free or self._captured else point
        if self._seed_count:
            seeds = seed if self._is_tuple and self._operator is not VJP else (seed,)
            if type(seeds) is not tuple or len(seeds) != self._seed_count:
                return MISSED
            inputs += seeds
        return self.run(result, inputs)

    def inputs(self, call: CallInputs, noise: Sequence[Value], seeds: Sequence[Value]) -> list[Any]:
        return [*call.point, *call.free, *noise, *self._captured, *seeds]

    def run(self, result: Any, inputs: Sequence[Any], request: Request | None = None) -> Any:
        """Run the kernel, and fill `result`. Only the first call has its `request` at hand."""
        executable, filler = self._executable, self._filler
        try:
            runner = executable.idle.pop()
        except IndexError:
            runner = executable.new_runner()
        try:
            if filler is None:
                return self._dispatched(executable, runner, result, inputs, request)
            if runner.run_into is not None and self._overwriting is not None:
                status = self._overwriting.written_by(runner, result, inputs)
                if status is True or status is False:
                    return result if status else MISSED
            if not ((result is NEW or filler.fits(result)) and runner.run(*inputs)):
                return MISSED
            outputs = list(map(np.asarray, runner.outputs)) if self._fetches else runner.outputs
            if result is NEW:
                return filler.fill(result, outputs)
            return completed(filler.fill, result, outputs)
        finally:
            executable.idle.append(runner)

    def _dispatched(
        self,
        executable: Executable,
        runner: Runner,
        result: object,
        inputs: Sequence[Any],
        request: Request | None,
    ) -> Any:
        """Run the kernel, and fill `result` through the dispatch tables."""
        point: list[Any] = [
            np.array(x)[()] if type(x) in (float, complex) else x for x in inputs[: self._size]
        ]
        if request is None and for_result(self._asked, result) is not self._for_result:
            return MISSED
        if request is None and runner in self._answers:
            return self._answers[runner].again(result, point) if runner.run(*inputs) else MISSED
        is_repeat = request is None
        if request is None:
            request = Request(self._asked, result, tuple(point) if self._is_tuple else point[0])
            request.operator = self._operator
        is_moved = self._backend.has_device and stays_on_device(request) != self._stays
        if is_moved or not runner.run(*inputs):
            return MISSED
        answer = self._answer(executable, runner, request, [*point, *inputs[self._size :]])
        filled = answer.deliver()
        if is_repeat and self._reuses_answers:
            self._answers[runner], request.result = answer, None
        return filled

    def _answer(
        self, executable: Executable, runner: Runner, request: Request, inputs: list[Any]
    ) -> Answer:
        outputs = self._delivered(runner.outputs)
        blocks = executable.derivative.blocks(outputs)
        if self._compare is not None:
            self._compare(executable.seedings, [outputs[0], *blocks])
        size, count = self._size, len(self.version.graph.inputs)
        if self._has_own_sweep:  # the method may write into the caller's `x`, and then sweep
            inputs[:size] = map(_copied, inputs[:size])
        own_seeds = inputs[count:]

        def sweeper(seedings: Seedings, seeds: Sequence[Value]) -> Sequence[Any]:
            if seedings == executable.seedings and seeds is own_seeds:
                return blocks
            return self._swept(inputs[:count], seedings, seeds)

        point, is_constant = self._delivered(inputs[:size]), self.version.is_constant
        return Answer(request, point, outputs[0], is_constant, sweeper, own_seeds, self._backend)

    def _swept(self, inputs: list[Any], seedings: Seedings, seeds: Sequence[Value]) -> list[Any]:
        """A sweep that a user's method has asked for, once the path is known to hold."""
        executable = executable_for(self.version, seedings, seeds, self._backend)
        if not seeds:  # the whole derivative, which later calls then get from their first kernel
            self._executable = executable
        with executable.leased() as runner:
            if runner.run(*inputs, *seeds):
                outputs = self._delivered(list(map(_copied, runner.outputs)))
                return executable.derivative.blocks(outputs)
        # A custom rule has taken another branch, or this kernel rounds a comparison otherwise.
        data = inputs[self._size : len(inputs) - len(self._captured)]
        run = self.version.run_at(inputs[: self._size], data, self._backend, unguarded)
        try:
            return eager.swept(run, backend_for("numpy"), self._stays, seedings, seeds)
        finally:
            run.tape.release()

    def _delivered(self, arrays: Sequence[Any]) -> Sequence[Any]:
        return list(map(on_host, arrays)) if self._fetches else arrays


def _copied(x: Any) -> Any:
    return x.copy() if type(x) is np.ndarray else x
