"""Answering a request from a run that has just been recorded or replayed."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.backends import Backend, Choice, backend_for
from dispatchad.backends.choice import chosen
from dispatchad.errors import InputError
from dispatchad.ir import Instruction, Value, current_recording
from dispatchad.ir.devices import (
    can_exist,
    device_arrays_in,
    is_device_array,
    map_device_arrays,
    on_host,
)
from dispatchad.ir.forgetting import recompute
from dispatchad.ir.graph import graph_of
from dispatchad.ir.instruction import concrete, held
from dispatchad.primitives.foreign import Answered
from dispatchad.runtime.answer import Answer, Sweeper, stays_on_device
from dispatchad.runtime.filling import filler_for, is_ordinary
from dispatchad.runtime.fragility import order_of, warn_if_fragile
from dispatchad.runtime.inputs import read_point
from dispatchad.runtime.nans import NanFinder, is_debugging
from dispatchad.runtime.outline import outline_of
from dispatchad.runtime.repeats import compiled_if_repeated
from dispatchad.runtime.request import VALUE, Request
from dispatchad.runtime.run import (
    Run,
    add_input,
    call,
    for_outer_code,
    mark_point,
    start,
    track,
    untracked_aux,
)
from dispatchad.runtime.stacks import unpacked
from dispatchad.runtime.staged import lifted_blocks, staged_blocks
from dispatchad.seeding.passes import completed
from dispatchad.tracking.suspects import start_noting
from dispatchad.transforms.autodiff.seedings import (
    Block,
    BlockShape,
    Seedings,
    Units,
    differentiate,
    entries_of,
)
from dispatchad.transforms.pipeline import derivative_of


def device_data(args: object) -> list[Any]:
    return device_arrays_in(args) if args and can_exist() else []


def default_choice(x: object, args: object, otherwise: Choice) -> Choice:
    """The back end to use if none has been named, which depends on where the inputs are."""
    is_within_device_run = getattr(current_recording(), "site", None) is not None
    has_device_x = any(map(is_device_array, x if type(x) is tuple else (x,)))
    return "jax" if is_within_device_run or has_device_x or device_data(args) else otherwise


def eager_choice(keyword: Choice | None, x: object, args: object = ()) -> Choice:
    choice = chosen(keyword) or default_choice(x, args, "numpy")
    return "numpy" if is_debugging() else choice


def answer_eagerly(
    request: Request,
    f: Callable[..., object],
    args: tuple[object, ...],
    choice: Choice | None,
    has_aux: bool = False,
) -> Any:
    """Record `f` afresh and answer from that recording."""
    backend = backend_for(eager_choice(choice, request.x, args))
    started = time.perf_counter()
    run = record_once(request, f, args, backend, has_aux)
    try:
        run.started = None if chosen(choice) or is_debugging() else started
        filled = answer_from(run, request, backend)
        if not has_aux:
            return filled
        stays = run.is_on_device and stays_on_device(request)
        own = run.tape.placed if stays else lambda x: np.array(concrete(x))[()]
        return (filled[0], untracked_aux(run, run.lifted if run.is_nested else own)), filled[1]
    finally:
        run.tape.release()


def record_once(
    request: Request,
    f: Callable[..., object],
    args: tuple[object, ...],
    backend: Backend,
    has_aux: bool = False,
    stages: bool = True,
) -> Run:
    """Run `f` for one answer. Device arrays in `args` become inputs, to keep NumPy off them."""
    point = read_point(request.x, backend)
    request.check_point(point)
    data = device_data(args)
    # A sparse derivative's pattern must not depend on masks.
    run = start(point, request.operator.sparse, backend, data)
    if is_debugging():
        run.tape.observer = run.tape.inspector = NanFinder()
    else:
        run.tape.allow_forgetting()
        if not run.tape.speculates:  # its numbers would only be examples
            start_noting(run.tape)
        if stages and not request.operator.sparse:
            run.tape.allow_staging()
    mark_point(run, request.x)
    if data:
        args = map_device_arrays(lambda x: track(add_input(run, x, active=False)), args)
    call(run, f, args, type(request.x) is tuple, has_aux)
    warn_if_fragile(run, order_of(request.operator))
    return run


def answer_from(run: Run, request: Request, backend: Backend) -> Any:
    """Fill the result. `backend` runs the sweeps, unless the run is on a device."""
    filled = _filled(run, request, backend)
    is_packed = run.treedef is not None and request.operator is VALUE
    return unpacked(run.treedef, filled) if is_packed else filled


def _filled(run: Run, request: Request, backend: Backend) -> Any:
    owner = run.backend if run.is_on_device else backend_for("numpy")
    seeds = request.read_seeds(run.variables, run.output, owner)
    if run.tape.inspector is not None:
        run.tape.inspector.check_output(run.output)
    is_nested = _is_nested(run, seeds)
    if is_nested and request.operator.sparse:
        raise InputError("a sparse derivative cannot be differentiated further; drop sparse=True")
    stays = run.is_on_device and stays_on_device(request)
    numbers = run.lifted if is_nested else run.tape.placed if stays else concrete
    point, y = list(map(numbers, run.variables)), numbers(run.output)
    is_constant = not (is_nested or run.tape.varies(run.output))
    sweeper: Sweeper = functools.partial(swept, run, backend, stays)
    if not (is_nested or is_constant or stays) and is_ordinary(request, point, y, False):
        outline = outline_of(request, point, y)
        outputs = [y, *sweeper(outline.seedings(point[0].dtype.itemsize), seeds)]
        if filler := filler_for(request, outline, point, outputs, False):
            return completed(filler.fill, request.result, outputs)
        sweeper = functools.partial(_already_swept, outputs[1:])
    return Answer(request, point, y, is_constant, sweeper, seeds, owner, is_nested).deliver()


def _already_swept(blocks: list[Any], seedings: Seedings, seeds: Sequence[Value]) -> list[Any]:
    return blocks


def _is_nested(run: Run, seeds: Sequence[Value]) -> bool:
    return run.is_nested or Instruction in map(type, seeds)


def swept(
    run: Run, backend: Backend, stays: bool, seedings: Seedings, seeds: Sequence[Value]
) -> list[Any]:
    """The blocks for the caller: tracked by an outer recording, on the device, or on the host."""
    if not _is_nested(run, seeds):
        blocks = blocks_of(run, seedings, seeds, backend)
        return [run.tape.placed(entries_of(one)) if stays else on_host(one) for one in blocks]
    if run.tape.has_compounds:
        with np.errstate(all="ignore"):
            return list(map(for_outer_code, lifted_blocks(run, seedings, seeds)))
    inputs = [add_input(run, seed, active=False) for seed in seeds]
    blocks = differentiate(seedings, run.tape, run.variables, run.output, inputs)
    return [run.lifted(entries_of(block)) for block in blocks]


def blocks_of(
    run: Run, seedings: Seedings, seeds: Sequence[Value], backend: Backend
) -> list[Block]:
    """The derivative at the recorded point. A device keeps the dense blocks that it computes."""
    tape, lacks_values = run.tape, run.is_on_device or run.tape.has_forgotten
    if tape.has_compounds:
        _answer_impure_calls(run)
        return staged_blocks(run, seedings, seeds, backend)
    if lacks_values or not (backend is backend_for("numpy") or _is_sparse(seedings)):
        _answer_impure_calls(run)
        derivative = derivative_of(graph_of(tape, [run.output]), seedings, seeds)
        runner = (run.backend if run.is_on_device else backend).build(derivative.graph, once=True)()
        # A guard can fail at the recorded point only by a back end's rounding, or where an
        # operation raised. Either way the recording's own numbers are the answer.
        if runner.run(*map(held, tape.inputs), *seeds):
            return derivative.blocks(runner.outputs)
    if lacks_values:
        seeds = list(map(on_host, seeds))
        recompute(tape.inputs, tape.instructions)
    sweep = functools.partial(differentiate, seedings, tape, run.variables, run.output, seeds, True)
    if run.started is None or lacks_values or _is_sparse(seedings) or tape.parent is not None:
        return sweep()
    return compiled_if_repeated(run, seedings, seeds, sweep)


def _answer_impure_calls(run: Run) -> None:
    """Have the calls that must not be made again give what they gave."""
    for entry in run.tape.instructions:
        if entry.params and not entry.is_pure:
            entry.params = {"routine": Answered(concrete(entry))}


def _is_sparse(seedings: Seedings) -> bool:
    return any(type(one) is Units and one.shape is BlockShape.SPARSE for one in seedings)
