"""One run of the user's function, and the derivatives taken from it."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad import trees
from dispatchad.backends.devices import Backend, is_jax, jax_part
from dispatchad.errors import InputError
from dispatchad.ir import Instruction, Recording, Value
from dispatchad.ir.instruction import concrete, held
from dispatchad.ir.resident import is_device_array, on_host
from dispatchad.rewriting import see
from dispatchad.runtime.inputs import explain_arity, read_output
from dispatchad.tracking import Tracked, TrackedArray, TrackedNumber, TrackedReal, wrap
from dispatchad.tracking.calls import load_deferred
from dispatchad.tracking.elementwise import as_number
from dispatchad.tracking.exits import map_tracked
from dispatchad.tracking.immutability import mark_input
from dispatchad.tracking.rng_tracking import watching_globals
from dispatchad.tracking.storage import Storage
from dispatchad.transforms.replay import replay


@dataclasses.dataclass
class Run:
    """A recording with its output. It must be released once it has been swept."""

    tape: Recording
    variables: list[Instruction]
    output: Value = None
    aux: Any = None
    # For an input that an outer recording tracks, that recording's instruction.
    outer: dict[Instruction, Value] = dataclasses.field(default_factory=dict)
    device_backend: Backend | None = None  # if it is recorded on a device

    @property
    def is_nested(self) -> bool:
        """Whether an outer recording has a part in it."""
        output = self.output
        is_outers = type(output) is Instruction and output.tape is not self.tape
        return bool(self.outer) or self.tape.reads_outer or is_outers


def start(
    point: Sequence[Value], kept: bool = False, backend: Backend = "numpy", data: Sequence[Any] = ()
) -> Run:
    """A new recording, with an input for each value in `point`.

    For the jax back end it is made on a device, if the point or any of `data` is on one.
    """
    arrays = (
        [x for x in map(held, (*point, *data)) if is_device_array(x)] if is_jax(backend) else []
    )
    if arrays:
        run = Run(
            jax_part("recording").DeviceRecording(arrays, backend), [], device_backend=backend
        )
    else:
        run = Run(Recording(kept=kept), [])
    run.variables = [add_input(run, x, active=True) for x in point]
    return run


def add_input(run: Run, x: Value, active: bool) -> Instruction:
    numbers = held(x)
    if run.device_backend is None or not is_device_array(numbers):
        # A copy, as the function may reach the caller's array by another way and change it.
        numbers = np.array(on_host(concrete(x)), order="A")[()]
    entry = run.tape.add_input(numbers.shape, numbers.dtype, active, numbers)
    mark_input(entry, x)
    if type(x) is Instruction:
        run.outer[entry] = x
    return entry


def mark_point(run: Run, x: Any) -> None:
    """Note which inputs came as JAX's arrays, as they may have left their device since."""
    if "jax" in sys.modules:
        for entry, given in zip(run.variables, x if type(x) is tuple else (x,), strict=True):
            mark_input(entry, given)


def track(entry: Instruction) -> Tracked:
    return TrackedArray(Storage(entry), (), entry.shape) if entry.shape else TrackedReal(entry)


def call(
    run: Run, f: Callable[..., Any], args: Sequence[Any], is_tuple: bool, has_aux: bool = False
) -> None:
    """Run `f` on the recording's inputs, and note its output."""
    load_deferred()
    try:
        with run.tape.running(), watching_globals(run.tape):
            y = see(f)(*map(track, run.variables), *args)
            if has_aux:
                y, run.aux = _split_aux(y)
            run.output = read_output(y)
    except BaseException as error:
        run.tape.release()
        if type(error) is TypeError:
            explain_arity(error, f, len(run.variables), len(args), is_tuple)
        raise
    if type(run.output) is not Instruction:
        run.output = np.array(run.output)[()]


def _split_aux(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError("with has_aux=True the function must return a pair, (y, aux)")
    return returned[0], returned[1]


class Lifted:
    """A nested run repeated on the outer recording, so that its results can be differentiated."""

    def __init__(self, run: Run) -> None:
        self._values = {x: run.outer[x] if x in run.outer else concrete(x) for x in run.tape.inputs}
        with np.errstate(all="ignore"):
            replay(run.tape.instructions, self._values)

    def __call__(self, x: Value) -> Any:
        """What `x` is to the outer recording's code."""
        x = self._values.get(x, x) if type(x) is Instruction else x
        return wrap(x) if type(x) is Instruction else np.array(x)[()]


def untracked_aux(run: Run, lift: Callable[[Value], Any]) -> Any:
    """The auxiliary output, with this run's tracking taken off."""

    def change(tracked: Any) -> Any:
        lifted = lift(tracked.node)
        return as_number(lifted) if type(tracked) is TrackedNumber else lifted

    return map_tracked(change, run.aux, trees.children)
