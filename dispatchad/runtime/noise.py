"""Drawing a version's random inputs again, and taking them back if the replay comes to nothing."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dispatchad.cpython import other_references
from dispatchad.ir import Instruction, Value
from dispatchad.ir.devices import on_host
from dispatchad.ir.walks import backward_slice, evaluate
from dispatchad.runtime.arguments import generators_in
from dispatchad.tracking.draws import Draw, Log, call_with, set_state, state_of
from dispatchad.tracking.rng_tracking import NUMPY_GLOBAL
from dispatchad.tracking.values import Captured
from dispatchad.transforms.replay import replayed


class Drawn:
    """The values of one replay's random inputs."""

    def __init__(self, generators: Iterable[Any] = ()) -> None:
        self.values: list[Value] = []
        self._states = [(generator, state_of(generator)) for generator in generators]

    def undo(self) -> None:
        for generator, state in self._states:
            set_state(generator, state)


NOTHING = Drawn()


def is_complete(log: Log) -> bool:
    """Whether the log holds all that the function did with its generators.

    One that nothing else refers to was made by the function, in a way that was not seen.
    """
    return not any(
        source.is_disturbed()
        or (source.seeded is None and other_references([source.generator]) <= 1)
        for source in log.sources.values()
    )


class Noise:
    """A log's draws, on a version's instructions. `named` is what the function captures."""

    def __init__(self, log: Log, copies: dict[Instruction, Instruction], named: list[Any]) -> None:
        used = {draw.source: log.sources[draw.source] for draw in log.draws}
        places = {id(g): place for place, g in enumerate(log.given)}
        self._given = {key: places[key] for key in used if key in places}
        self._seeded = {key: s.seeded for key, s in used.items() if s.seeded is not None}
        self._captured = {
            key: s.generator for key, s in used.items() if key not in places and s.seeded is None
        }
        # Of a generator that came by two ways, there is no telling which one a draw took.
        twice = [g for place, g in enumerate(log.given) if places[id(g)] != place]
        ambiguous = set(map(id, [NUMPY_GLOBAL, *named, *twice])) & used.keys()
        self._pinned = [(place, g) for place, g in enumerate(log.given) if id(g) in ambiguous]
        self._steps = _steps(log, copies)
        # Only the inputs that a draw depends on are read, as others may be large and far away.
        needed = _needed_by_draws(log)
        self._inputs = [copies[x] if x in needed else None for x in log.tape.inputs]
        captured = [(x, one) for x, one in log.tape.states.of(Captured).values() if x in needed]
        self._fixed = {copies[x]: on_host(array) for x, array in captured}

    def draw(self, numbers: Sequence[Any], args: Any) -> Drawn | None:
        """Draw for a call whose other inputs are `numbers`, or give None if it leaves the path."""
        given = generators_in(args) if self._given else []
        if any(given[place] is not generator for place, generator in self._pinned):
            return None
        generators = {key: given[place] for key, place in self._given.items()} | self._captured
        drawn = Drawn(generators.values())
        generators.update(copy.deepcopy(self._seeded) if self._seeded else ())
        pairs = zip(self._inputs, numbers, strict=False)
        values = self._fixed | {x: np.asarray(n)[()] for x, n in pairs if x is not None}

        def read(x: Value) -> Any:
            return values[x] if type(x) is Instruction else x

        try:
            for before, draw in self._steps:
                if before:
                    with np.errstate(all="ignore"):
                        evaluate(before, values, replayed)
                result = call_with(read, generators[draw.source], *draw[1:4])
                values[draw.result] = np.asarray(result, order="C")[()]
                drawn.values.append(values[draw.result])
        except Exception:  # it counts as a failed guard, and the caller records again
            drawn.undo()
            return None
        return drawn


def _needed_by_draws(log: Log) -> set[Instruction]:
    operands = [x for draw in log.draws for x in (*draw.args, *draw.kwargs.values())]
    return backward_slice(log.tape.instructions, operands, guards=()).needed


def _steps(log: Log, copies: dict[Instruction, Instruction]) -> list[tuple[list[Any], Draw]]:
    """Each draw, after the instructions that compute parameters, such as a gamma's shape."""

    def copied(x: Value) -> Value:
        return copies[x] if type(x) is Instruction else x

    entries, needed = log.tape.instructions, _needed_by_draws(log)
    steps, start = [], 0
    for draw in log.draws:
        before = [copies[x] for x in entries[start : draw.position] if x in needed]
        args, kwargs = tuple(map(copied, draw.args)), {k: copied(x) for k, x in draw.kwargs.items()}
        steps.append((before, draw._replace(args=args, kwargs=kwargs, result=copies[draw.result])))
        start = draw.position
    return steps
