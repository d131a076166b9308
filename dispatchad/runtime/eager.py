"""Answering a request from a run that has just been recorded."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.backends import build, chosen_backend
from dispatchad.backends.devices import Backend, device_arrays_in, is_jax, map_device_arrays
from dispatchad.errors import InputError
from dispatchad.ir import Instruction, Value, current_recording
from dispatchad.ir.forgetting import recompute
from dispatchad.ir.instruction import concrete, held
from dispatchad.ir.resident import on_host
from dispatchad.primitives.foreign import Answered
from dispatchad.runtime.answer import Answer, stays_on_device
from dispatchad.runtime.inputs import read_point
from dispatchad.runtime.nans import NanFinder, is_debugging
from dispatchad.runtime.request import Request, jax_input
from dispatchad.runtime.run import (
    Lifted,
    Run,
    add_input,
    call,
    mark_point,
    start,
    track,
    untracked_aux,
)
from dispatchad.transforms.autodiff.derivatives import Sparse, differentiate, is_variable
from dispatchad.transforms.program import derivative_program

# A recording frees all of its arrays at once, and glibc hands so much back to the system that the
# next call faults every page in again. It stops doing so once it has seen one large block freed.
np.empty(30 << 20, np.uint8)


def device_data(args: Any) -> list[Any]:
    """The `jax.Array`s in `args`."""
    return device_arrays_in(args) if args and "jax" in sys.modules else []


def eager_backend(keyword: Any, x: Any, args: Any = ()) -> Backend:
    chosen = chosen_backend(keyword) or ("jax" if has_device_inputs(x, args) else "numpy")
    return "numpy" if is_debugging() else chosen


def has_device_inputs(x: Any, args: Any) -> bool:
    is_within_device_run = getattr(current_recording(), "site", None) is not None
    return is_within_device_run or jax_input(x) is not None or bool(device_data(args))


def evaluate(
    request: Request,
    f: Callable[..., Any],
    args: tuple[Any, ...],
    backend: Any,
    has_aux: bool = False,
) -> Any:
    """Record `f` afresh and answer from that recording."""
    backend = eager_backend(backend, request.x, args)
    run = record_once(request, f, args, backend, has_aux)
    try:
        filled, lift = answer_from(run, request, backend)
        return ((filled[0], untracked_aux(run, lift)), filled[1]) if has_aux else filled
    finally:
        run.tape.release()


def record_once(
    request: Request, f: Any, args: tuple[Any, ...], backend: Backend, has_aux: bool = False
) -> Run:
    """Run `f` for one answer. Device arrays in `args` become inputs, to keep NumPy off them."""
    point = read_point(request.x, stays=is_jax(backend))
    request.check_point(point)
    data = device_data(args)
    # A sparse derivative's pattern must not depend on masks.
    run = start(point, request.operator.sparse, backend, data)
    if is_debugging():
        run.tape.observer = run.tape.inspector = NanFinder()
    else:
        run.tape.allow_forgetting()
    mark_point(run, request.x)
    if data:
        args = map_device_arrays(lambda x: track(add_input(run, x, active=False)), args)
    call(run, f, args, type(request.x) is tuple, has_aux)
    return run


def answer_from(run: Run, request: Request, backend: Backend) -> tuple[Any, Callable[[Value], Any]]:
    """The filled result, and what turns a value of the run into one for its caller."""
    seeds = request.read_seeds(run.variables, run.output, stays=run.device_backend is not None)
    if run.tape.inspector is not None:
        run.tape.inspector.check_output(run.output)
    if run.is_nested or any(type(seed) is Instruction for seed in seeds):
        return _answer_nested(run, request, seeds)
    is_constant = not is_variable(run.output, run.tape)
    stays = run.device_backend is not None and stays_on_device(request)
    numbers: Any = run.tape.placed if stays else concrete  # type: ignore[attr-defined]
    answer = Answer(request, list(map(numbers, run.variables)), numbers(run.output), is_constant)

    def sweep() -> None:
        blocks = blocks_of(run, request, seeds, backend)
        answer.set_derivatives(list(map(numbers if stays else on_host, blocks)))

    answer.tape.pending = sweep
    try:
        return answer.deliver(request), numbers if stays else lambda x: np.array(concrete(x))[()]
    finally:
        answer.tape.pending = None


def blocks_of(run: Run, request: Request, seeds: Sequence[Value], backend: Backend) -> list[Any]:
    """The derivative at the recorded point. The jax back end leaves dense blocks on its device."""
    is_on_device = run.device_backend is not None
    lacks_values = is_on_device or run.tape.has_forgotten
    if lacks_values or (backend != "numpy" and not request.operator.sparse):
        for entry in run.tape.instructions:
            if entry.params and not entry.is_pure:
                entry.params = {"routine": Answered(concrete(entry))}
        program = derivative_program(request.operator, run.tape, run.output, seeds)
        runner = build(run.device_backend or backend, program, once=True)()
        # A guard can fail at the recorded point only by a back end's rounding, or where an
        # operation raised. Either way the recording's own numbers are the answer.
        if runner.run(*map(held, run.tape.inputs), *seeds):
            return with_patterns(runner.outputs[1:], program.patterns)
    if lacks_values:
        seeds = list(map(on_host, seeds))
        for x in run.tape.inputs:
            x.value = concrete(x)
        recompute(run.tape.instructions)
    return differentiate(request.operator, run.tape, run.variables, run.output, seeds, True)


def with_patterns(blocks: Sequence[Any], patterns: Sequence[Any]) -> list[Any]:
    pairs = zip(blocks, patterns, strict=True)
    return [one if pattern is None else Sparse(on_host(one), pattern) for one, pattern in pairs]


def _answer_nested(
    run: Run, request: Request, seeds: Sequence[Value]
) -> tuple[Any, Callable[[Value], Any]]:
    if request.operator.sparse:
        raise InputError("a sparse derivative cannot be differentiated further; drop sparse=True")
    seeds = [add_input(run, seed, active=False) for seed in seeds]
    blocks = differentiate(request.operator, run.tape, run.variables, run.output, seeds)
    lift = Lifted(run)
    answer = Answer(request, list(map(lift, run.variables)), lift(run.output), False, nested=True)
    answer.set_derivatives(list(map(lift, blocks)))
    return answer.deliver(request), lift
