"""The draws of a run that will be replayed.

Each becomes a further input of the tape, which a replay fills by drawing again. So graphs stay
pure: transforms and back ends may drop, reorder or repeat whatever they like.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dispatchad.ir import Instruction, Recording, Value, current_recording
from dispatchad.ir.instruction import concrete
from dispatchad.tracking import rng_tracking

Generator: TypeAlias = np.random.Generator | np.random.RandomState
_State: TypeAlias = Mapping[str, Any]
REPLAYED = (np.random.Generator, np.random.RandomState)


def state_of(generator: Generator) -> _State:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(False)
    return generator.bit_generator.state


def set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


@dataclasses.dataclass
class Source:
    """A generator, with its state when it was first met and after the last logged draw."""

    generator: Generator
    first: _State
    last: _State
    # For one that the function has seeded: a copy, from which each replay starts.
    seeded: Generator | None = None

    def is_disturbed(self) -> bool:
        return bool(rng_tracking.flat(state_of(self.generator)) != rng_tracking.flat(self.last))


class Draw(NamedTuple):
    """`generator.method(*args, **kwargs)`, where an argument may be an instruction."""

    source: int  # the generator's id
    method: str
    args: tuple[Value, ...]
    kwargs: dict[str, Value]
    result: Instruction
    position: int  # how many instructions came before it


class Log:
    """It enters itself among the states of the recording that it logs."""

    def __init__(self, tape: Recording, given: Sequence[Generator]) -> None:
        self.tape, self.given, tape.states[Log] = tape, given, self
        self.sources: dict[int, Source] = {}
        self.draws: list[Draw] = []
        for generator in given:
            self._source(generator)

    def _source(self, generator: Generator) -> Source:
        if id(generator) not in self.sources:
            state = state_of(generator)
            seeded = copy.deepcopy(generator) if rng_tracking.is_fixed(generator) else None
            self.sources[id(generator)] = Source(generator, state, state, seeded)
        return self.sources[id(generator)]

    def takes(self, generator: Generator, operands: Sequence[Value]) -> bool:
        """Whether a replay can repeat this draw, and has to."""
        tapes = {x.tape for x in operands if type(x) is Instruction}
        if type(generator) not in REPLAYED or tapes - {self.tape}:
            return False
        source, is_fixed = self.sources.get(id(generator)), rng_tracking.is_fixed(generator)
        if source is None:
            return bool(tapes) or not is_fixed
        return is_fixed == (source.seeded is not None) and not source.is_disturbed()

    def draw(
        self, generator: Generator, method: str, args: tuple[Value, ...], kwargs: dict[str, Value]
    ) -> tuple[Any, Instruction]:
        """What NumPy returns, and the input that stands for it."""
        source = self._source(generator)
        try:
            with rng_tracking.accounted_for(generator):
                drawn = call_with(concrete, generator, method, args, kwargs)
        except Exception:
            self.tape.use_once()
            raise
        source.last = state_of(generator)
        value = np.array(drawn, order="C")[()]
        entry = self.tape.add_input(value.shape, value.dtype, False, value)
        self.draws.append(Draw(id(generator), method, args, kwargs, entry, len(self.tape)))
        return drawn, entry

    def rewind(self) -> None:
        for source in reversed(self.sources.values()):
            set_state(source.generator, source.first)


def call_with(
    read: Callable[[Value], object],
    generator: Generator,
    method: str,
    args: tuple[Value, ...],
    kwargs: dict[str, Value],
) -> Any:
    return getattr(generator, method)(*map(read, args), **{k: read(x) for k, x in kwargs.items()})


def current_log() -> Log | None:
    """The log, if each draw made here corresponds to one draw at a replay."""
    recording = current_recording()
    while recording is not None and recording.parent is not None:
        # A solver, or a tape made within the function, runs its recording any number of times.
        if not recording.states.of(rng_tracking.Generators).is_one_run or Log in recording.states:
            return None
        recording = recording.parent
    return recording.states.get(Log) if recording is not None and recording.reusable else None
