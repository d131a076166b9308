"""The solution of an ODE at given times, and its derivatives in the start and the data.

For a few parameters they are integrated forwards, beside the state. For many, a first pass chooses
the steps, and those are then swept in reverse: the discrete adjoint.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np

from dispatchad.ir import Array, Instruction, Shape, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import scale, where
from dispatchad.primitives.indexing import part_along
from dispatchad.primitives.layout import permute, reduce_sum, reshape_to, zeros
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    packed,
    row,
    size_of,
    type_of,
)
from dispatchad.solvers.compounds import Solution, pull_solution
from dispatchad.solvers.hosting import give_up, or_else
from dispatchad.solvers.ode import marching
from dispatchad.solvers.ode.adjoint import FIRST_ROOM, MORE_ROOM, Adjoint
from dispatchad.solvers.ode.filippov import held_on_surface
from dispatchad.solvers.ode.marching import March, Settings
from dispatchad.solvers.ode.sensitivities import Levels
from dispatchad.solvers.surfaces import Surfaces, jittered, nudged
from dispatchad.solvers.sweeps import Forward
from dispatchad.transforms.autodiff.forward_mode import push_compound
from dispatchad.transforms.autodiff.reverse_mode import Reverse, pull_compound
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep

# The adjoint costs about as much as this many forward sensitivities.
_ADJOINT_COSTS = 16
_START = 3  # the position of the initial state among the operands
_USUAL_EVALUATIONS = 4000
_MOST_HELD = 2  # surfaces, each of which makes the rate three times as long
_COLLAPSED = (
    "the derivative of an ODE's solution could not be integrated, as its step size collapsed. Its "
    "right-hand side may have an infinite slope, or a switch that the solution only grazes. Keep "
    "square roots and powers away from 0, or smooth the switch"
)
_CHATTERS = (
    "an ODE's solution keeps crossing switches of its right-hand side back and forth, in a way "
    "that is not differentiated. Smooth the switches, or solve from event to event"
)


class Flow(Solution):
    """The operands are the states that a search found, `t0`, the times, the start and the data.

    The times have no derivative here. The states hold the derivatives of `levels` too. Unless
    `is_found`, the first operand only gives their shape.
    """

    levels: Levels = ()
    room = FIRST_ROOM  # for the steps of the adjoint
    held = 0  # the number of surfaces along which its rate slides

    def __init__(
        self, rate: Function, settings: Settings, operands: Sequence[Value], is_found: bool
    ) -> None:
        self.options, self.is_found = settings, is_found
        super().__init__("flow", [rate.graph], operands[:1], [*operands[1:], *rate.data])
        self.repeats = _USUAL_EVALUATIONS

    def settings(self) -> object:
        return self.options, self.levels, self.sweeps, self.room, self.is_found

    @property
    def is_trivial(self) -> bool:
        return self.is_found and not self.sweeps

    def with_level(self, level: Forward, operands: Sequence[Value]) -> Self:
        types = list(map(type_of, operands))
        levels = (*self.levels, level)
        return self.changed(
            levels=levels, is_found=False, own_types=types, _types=(types, types[:1])
        )

    def _moved(self) -> set[int]:
        """Which of the plain data have derivatives."""
        own = {i for level in self.levels for i in level.moved}
        own |= {i - _START - 1 for sweep in self.sweeps for i in sweep.moved}
        return {i for i in own if 0 <= i < len(self.graphs[0].inputs) - 2}

    def build(self, *operands: Value) -> Sequence[Value]:
        if self.is_trivial:
            return operands[:1]
        (rate,), moved = self.graphs, self._moved()
        solver: March | Adjoint
        if self.sweeps:
            solver = Adjoint(rate, self.options, self.levels, moved, self.sweeps, self.room)
        else:
            solver = March(rate, self.options, self.levels, moved)
        given = _apart(operands, moved) if solver.has_jumps else operands
        if isinstance(solver, Adjoint):
            outcome, results = solver.derivative(given, len(self.own_types))
        else:
            end, states, _ = solver.through(given[1], given[2], given[_START], given[_START + 1 :])
            outcome, results = end.outcome, [states]
        is_fine = ufuncs.equal(outcome, marching.FINE)
        return or_else(is_fine, results, self._try_harder, [outcome, *operands])

    def _try_harder(self, outcome: Array, *operands: Array) -> Sequence[Array]:
        if int(outcome) not in self._variants:
            span = float(np.abs(operands[2] - operands[1]).max())
            self._variants[int(outcome)] = self._variant(int(outcome), span)
        return self._variants[int(outcome)].whole(*operands)

    def _variant(self, outcome: int, span: float) -> "Flow":
        if outcome == marching.TOO_STIFF:
            return self.changed(options=self.options.stiff())
        if outcome == marching.NEEDS_ROOM:
            return self.changed(room=self.room * MORE_ROOM)
        if outcome == marching.COLLAPSED or self.held == _MOST_HELD:
            give_up(_COLLAPSED if outcome == marching.COLLAPSED else _CHATTERS)
        (rate,), which = self.graphs, outcome - int(concrete(marching.CHATTERS))
        levels = Surfaces(rate, 2, with_kinks=len(self.levels) + len(self.sweeps) > 1).levels
        rate = held_on_surface(rate, levels, which, self.options, 2.0 ** round(np.log2(8 / span)))
        return self.changed(graphs=(rate,), held=self.held + 1)

    def _forget(self) -> None:
        super()._forget()
        self._variants: dict[int, Flow] = {}  # what has taken over, by the outcome


def _apart(operands: Sequence[Value], moved: Collection[int]) -> list[Value]:
    """The operands, moved so that no surface coincides with another, or with one of the times."""
    found, t0, times, *rest = jittered(operands, {_START, *[_START + 1 + i for i in moved]})
    direction = ufuncs.sign(row(times, times.shape[0] - 1) - t0)
    t0, times = nudged(t0, direction), nudged(times, -direction)
    return [found, t0, where(ufuncs.greater(direction * (times - t0), 0), times, t0), *rest]


def _tangents(flow: Flow, entry: Instruction, given: Mapping[int, Value], batch: Shape) -> Value:
    """Those of the states, with the time first and then the batch."""
    _, t0, times, start, *data = entry.operands
    size, count = size_of(start), times.shape[0]
    tangents = {i - _START - 1: x for i, x in given.items() if i > _START}
    longer = packed([start, given.get(_START, zeros((*batch, size), FLOAT))])
    operands = [zeros((count, size_of(longer)), FLOAT), t0, times, longer, *data]
    operands += tangents.values()
    (states,) = flow.with_level(Forward(tuple(tangents), batch), operands)(*operands)
    return part_along(states, -1, range(size, size_of(longer)))


@push_compound.register
def _(flow: Flow, entry: Instruction, given: Sequence[Value | None], sweep: Sweep) -> ByResult:
    if flow.sweeps:
        return push_compound.dispatch(Solution)(flow, entry, given, sweep)
    tangents = {i: x for i, x in enumerate(given) if x is not None}
    (count, size), rows = entry.operands[0].shape, int(np.prod(sweep.batch))
    found = _tangents(flow, entry, tangents, sweep.batch)
    by_direction = permute(reshape_to(found, (count, rows, size)), (1, 0, 2))
    return {0: reshape_to(by_direction, (*sweep.batch, count, size))}


@pull_compound.register
def _(flow: Flow, entry: Instruction, cotangents: ByResult, sweep: Reverse) -> dict[int, Value]:
    moved = {i: x for i, x in enumerate(entry.operands) if entry.tape.varies(x)}
    rows = sum(map(size_of, moved.values()))
    if flow.sweeps or rows > _ADJOINT_COSTS * np.prod(sweep.batch):
        return pull_solution(flow, entry, cotangents, sweep)
    starts = dict(zip(moved, np.cumsum([0, *map(size_of, moved.values())]).tolist(), strict=False))
    units = {
        i: np.eye(rows, size_of(x), -starts[i], x.dtype).reshape(rows, *x.shape)
        for i, x in moved.items()
    }
    (count, size), found = entry.operands[0].shape, _tangents(flow, entry, units, (rows,))
    seed = reshape_to(cotangents[0], (*sweep.batch, count, 1, size))
    pulled = reduce_sum(scale(seed, reshape_to(found, (count, rows, size))), axes=(-3, -1))
    return {
        i: reshape_to(
            part_along(pulled, -1, range(starts[i], starts[i] + size_of(x))), sweep.batch + x.shape
        )
        for i, x in moved.items()
    }
