"""Random draws. A tape may keep one only if the function itself fixed the generator's seed."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dispatchad.errors import DispatchADError, NoRuleError
from dispatchad.ir import Recording, current_recording, refuse
from dispatchad.tracking.conditions import use_once

GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
    random.Random,
)
NUMPY_GLOBAL: np.random.RandomState = np.random.rand.__self__  # type: ignore[attr-defined]
PYTHON_GLOBAL: random.Random = random.seed.__self__  # type: ignore[attr-defined]


class Generators:
    """What a recording knows of random generators. Each is known by its id."""

    def __init__(self) -> None:
        self.is_one_run = False  # whether the recording stands for a single call of its function
        self.seeded: dict[int, object] = {}
        self.unseeded: list[object] = []
        self.global_states: dict[int, object] = {}


def _outermost() -> Generators:
    recording = current_recording()
    return Generators() if recording is None else recording.chain()[-1].states.of(Generators)


def is_fixed(seed: object) -> bool:
    """Whether every run of the function would draw the same numbers from `seed`."""
    return id(seed) in _outermost().seeded if isinstance(seed, GENERATORS) else seed is not None


def note_seed(generator: object, seed: object) -> None:
    if is_fixed(seed):
        _outermost().seeded[id(generator)] = generator
    else:
        _outermost().seeded.pop(id(generator), None)
        if generator is NUMPY_GLOBAL or generator is PYTHON_GLOBAL:
            use_once()


def note_unseeded(generator: object) -> None:
    """Keep alive a generator made from fresh entropy: replays may as well go on drawing from it."""
    _outermost().unseeded.append(generator)


def note_draw(seed: object) -> None:
    if not is_fixed(seed):
        use_once()


def note_generators(arguments: Iterable[object]) -> None:
    """Code that is not rewritten is taken to draw from any generator that it is given."""
    for x in arguments:
        if issubclass(type(x), GENERATORS):
            note_draw(x)


def tracked_parameter_error(name: str) -> DispatchADError:
    return refuse(
        NoRuleError(
            f"the random draw `{name}` has no derivative in its arguments. Draw with plain ones "
            "and transform the result, as in `mu + sigma * rng.standard_normal(n)`"
        )
    )


def _global_state(generator: Any) -> object:
    return generator.getstate() if generator is PYTHON_GLOBAL else flat(generator.get_state(False))


def flat(state: object) -> object:
    if isinstance(state, dict):
        return [flat(part) for part in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def check_global(generator: object) -> None:
    """Look for draws that a global generator has served since the recording began."""
    before = _outermost().global_states.get(id(generator))
    if before is not None and not is_fixed(generator) and before != _global_state(generator):
        use_once()


@contextlib.contextmanager
def accounted_for(generator: object) -> Iterator[None]:
    """Within the block, a draw from the global generator is one that replays will repeat."""
    if generator is NUMPY_GLOBAL:
        check_global(generator)
    yield
    if generator is NUMPY_GLOBAL:
        _outermost().global_states[id(generator)] = _global_state(generator)


@contextlib.contextmanager
def watching_globals(recording: Recording) -> Iterator[None]:
    """Catch draws from the global generators wherever they are made, in compiled code too."""
    known = recording.states.of(Generators)
    known.is_one_run = True
    if not recording.kept or recording.parent is not None:
        yield
        return
    generators = (NUMPY_GLOBAL, PYTHON_GLOBAL)
    known.global_states = {id(g): _global_state(g) for g in generators}
    yield
    for generator in generators:
        check_global(generator)
