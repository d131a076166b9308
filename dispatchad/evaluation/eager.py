"""Answering a request from a run that has just been recorded."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.backends import build, chosen_backend
from dispatchad.errors import InputError
from dispatchad.evaluation.answer import Answer
from dispatchad.evaluation.inputs import read_point
from dispatchad.evaluation.request import Request, jax_input
from dispatchad.evaluation.run import Lifted, Run, add_input, call, start, untracked_aux
from dispatchad.tape import Instruction, Value
from dispatchad.tape.instruction import concrete
from dispatchad.transforms.derivatives import differentiate, is_variable
from dispatchad.transforms.program import derivative_program

# A recording frees all of its arrays at once, and glibc hands so much back to the system that the
# next call faults every page in again. It stops doing so once it has seen one large block freed.
np.empty(30 << 20, np.uint8)


def eager_backend(keyword: Any, x: Any) -> str:
    return chosen_backend(keyword) or ("numpy" if jax_input(x) is None else "jax")


def evaluate(
    request: Request,
    f: Callable[..., Any],
    args: tuple[Any, ...],
    backend: Any,
    has_aux: bool = False,
) -> Any:
    """Record `f` afresh and answer from that recording."""
    backend = eager_backend(backend, request.x)
    point = read_point(request.x)
    request.check_point(point)
    run = start(point, kept=request.operator.sparse)  # a pattern must not depend on masks
    call(run, f, args, type(request.x) is tuple, has_aux)
    try:
        filled, lift = answer_from(run, request, backend)
        return ((filled[0], untracked_aux(run, lift)), filled[1]) if has_aux else filled
    finally:
        run.tape.release()


def answer_from(run: Run, request: Request, backend: str) -> tuple[Any, Callable[[Value], Any]]:
    """The filled result, and what turns a value of the run into one for its caller."""
    seeds = request.read_seeds(run.variables, run.output)
    if run.is_nested or any(type(seed) is Instruction for seed in seeds):
        return _answer_nested(run, request, seeds)
    is_constant = not is_variable(run.output, run.tape)
    point = [x.value for x in run.variables]
    answer = Answer(request, point, concrete(run.output), is_constant)
    answer.tape.pending = lambda: answer.set_derivatives(_blocks(run, request, seeds, backend))
    try:
        return answer.deliver(request), lambda x: np.array(concrete(x))[()]
    finally:
        answer.tape.pending = None


def _blocks(run: Run, request: Request, seeds: Sequence[Value], backend: str) -> list[Any]:
    if backend != "numpy" and not request.operator.sparse:
        program = derivative_program(request.operator, run.tape, run.output, seeds)
        runner = build(backend, program, once=True)()
        # A guard can fail at the recorded point only by a back end's rounding, or where an
        # operation raised. Either way the recording's own numbers are the answer.
        if runner.run(*[x.value for x in run.tape.inputs], *seeds):
            return list(runner.outputs[1:])
    return differentiate(request.operator, run.tape, run.variables, run.output, seeds, True)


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
