"""Reverse sweeps through an ODE's solution, at a cost that does not grow with the parameters.

The steps must suit the derivatives as well as the state, which may be at rest. So a first pass
chooses them while it integrates the derivatives in two random directions. A second takes the same
steps with no error control, and is differentiated like any loop, with checkpoints.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import INDEX, Graph, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where
from dispatchad.primitives.indexing import concatenate, stack
from dispatchad.solvers.building import (
    FLOAT,
    NO_STEPS,
    applied,
    both,
    frozen,
    graph_from,
    packed,
    piece,
    repeat_while,
    row,
    scan,
    size_of,
    type_of,
    when,
    with_row,
)
from dispatchad.solvers.ode.marching import (
    FINE,
    NEEDS_ROOM,
    NO_SURFACE,
    March,
    Progress,
    Settings,
    jump_for,
)
from dispatchad.solvers.ode.sensitivities import Levels, lifted
from dispatchad.solvers.ode.steppers import Stepper
from dispatchad.solvers.ode.tableaus import tableau_for
from dispatchad.solvers.sweeps import Forward, Sweeps, swept

FIRST_ROOM, MORE_ROOM = 4096, 16  # in steps


class _Replay(NamedTuple):
    y: Value
    moves: Value


class Adjoint:
    """Some `sweeps` of a flow, of which the first is in reverse."""

    def __init__(
        self,
        rate: Graph,
        settings: Settings,
        levels: Levels,
        moved: Collection[int],
        sweeps: Sweeps,
        room: int,
    ) -> None:
        self._rate, self._sweeps, self._room = rate, sweeps, room
        self._probe, order = Forward(tuple(sorted(moved)), (2,)), len(sweeps) + len(levels)
        self._order = order
        self._march = March(rate, settings, (self._probe,) * order, moved)
        tableau = tableau_for(settings.method).without_dense_output()
        self._stepper = Stepper(tableau, rate, levels, len(sweeps))
        self.has_jumps = self._march.has_jumps
        if self.has_jumps:
            self._jump = lifted(jump_for(rate, self._march.surfaces, order), range(4, 5), levels)

    def derivative(self, operands: Sequence[Value], count: int) -> tuple[Value, list[Value]]:
        """How the first pass has gone, and the results. The flow's own operands come first."""
        _, t0, times, start, *data = operands[:count]
        outcome, log, counts = self._schedule(t0, times, start, data)
        counts = where(ufuncs.equal(outcome, FINE), counts, 0)
        replay = graph_from(self._replay, map(type_of, [*operands[:count], log, counts]))
        # The sweeps have their seeds after the flow's operands, where the schedule now lies.
        sweeps = [
            x._replace(moved=tuple([i + 2 * (i >= count) for i in x.moved])) for x in self._sweeps
        ]
        given = [*operands[:count], log, counts, *operands[count:]]
        return outcome, applied(swept(replay, tuple(sweeps)), *given)

    def _schedule(self, t0: Value, times: Value, start: Value, data: list[Value]) -> list[Value]:
        """The outcome, the time and surface after each move, and how many lead to each time."""
        rng, data = np.random.default_rng(0), data[: len(self._rate.inputs) - 2]
        start = piece(start, 0, self._rate.inputs[1].shape)
        plain, size = list(data), size_of(start)
        for level in range(self._order):
            rest = np.zeros((2, size_of(start) - size))
            directions = _directions(rng, piece(start, 0, (size,)))
            start = packed([start, concatenate([directions, rest], -1) if level else directions])
            data += [_directions(rng, plain[i]) for i in self._probe.moved]

        def note(before: Progress, after: Progress) -> Value:
            place = ufuncs.minimum(after.moves, self._room)
            is_new = ufuncs.greater(after.moves, before.moves)
            move = stack([after.t, cast(after.surface, FLOAT)], -1)
            return with_row(before.log, where(is_new, place, self._room), move)

        blank = with_row(np.zeros((self._room + 1, 2)), NO_STEPS, t0)
        end, _, counts = self._march.through(t0, times, start, data, note, blank)
        is_cramped = both(
            ufuncs.equal(end.outcome, FINE), ufuncs.greater_equal(end.moves, self._room)
        )
        return [where(is_cramped, NEEDS_ROOM, end.outcome), end.log, counts]

    def _replay(self, _: Value, t0: Value, times: Value, start: Value, *rest: Value) -> list[Value]:
        *data, log, counts = rest

        def move(now: _Replay) -> _Replay:
            t, (later, surface) = row(row(log, now.moves), 0), _entries(row(log, now.moves + 1))
            y = self._stepper.step(t, later - t, now.y, data).end()
            if self.has_jumps:
                has_crossed = ufuncs.not_equal(surface, NO_SURFACE)
                given = [t, later, cast(surface, INDEX), now.y, *data]
                (y,) = when(has_crossed, self._across, given, [y])
            return _Replay(y, now.moves + 1)

        def leg(i: Value, *state: Value) -> list[Value]:
            last = row(counts, i)
            now = repeat_while(
                _Replay(*state), lambda now: ufuncs.less(now.moves, last), move, self._room
            )
            return [*now, now.y]

        return scan(times.shape[0], _Replay(start, NO_STEPS), leg)[2:]

    def _across(self, t: Value, later: Value, which: Value, y: Value, *data: Value) -> list[Value]:
        plain = [piece(y, 0, self._rate.inputs[1].shape), *data[: len(self._rate.inputs) - 2]]
        shift = frozen((later - t) * applied(self._rate, t, *plain)[0])
        return applied(self._jump, t, later, which, shift, y, *data)


def _entries(pair: Value) -> tuple[Value, Value]:
    return row(pair, 0), row(pair, 1)


def _directions(rng: np.random.Generator, x: Value) -> Value:
    """One in proportion to each element, and one that also moves those that are small."""
    size = ufuncs.absolute(x)
    sizes = stack([size, ufuncs.fmax(size, size.dtype.type(1))], -1 - len(x.shape))
    factors = rng.uniform(0.5, 1, sizes.shape) * rng.choice([-1, 1], sizes.shape)
    return cast(sizes * factors, x.dtype)
