"""One recorded run of an inner function, cut loose from the tapes that it was recorded on."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import Graph, Instruction, Tape, Value, dtype_of
from dispatchad.ir.graph import finished
from dispatchad.ir.instruction import without_hints
from dispatchad.ir.walks import with_derivative
from dispatchad.primitives import layout
from dispatchad.primitives.arithmetic import cast, imag, real, stop_gradient
from dispatchad.solvers.building import packed, piece
from dispatchad.solvers.hosting import Evaluator
from dispatchad.solvers.switching import switches_in

_NO_BOUNDARY = frozenset({"equal", "not_equal", "isfinite", "isnan", "isinf"})


class Captures:
    """The values of enclosing recordings that an inner function has read."""

    def __init__(self) -> None:
        self.places: dict[Instruction, int] = {}
        self._active: list[Value] = []
        self._fixed: list[Value] = []
        self._size = 0

    def add(self, x: Instruction) -> None:
        if x in self.places:
            return
        self.places[x] = self._size if x.active else len(self._fixed)
        if x.active:
            parts = [real(x), imag(x)] if x.dtype.kind == "c" else [x]
            self._active += parts
            self._size += len(parts) * int(np.prod(x.shape))
        else:
            # A copy, as the user may later write to it in place.
            self._fixed.append(layout.copy(x, order="C") if x.shape else x)

    def operands(self) -> list[Value]:
        """The vector of parameters, then the fixed data."""
        return [packed(self._active), *self._fixed]


class Path:
    """A formula. It raises where the function would take another path.

    The inputs of `run` are the variables, then the captured values. `moving` tells for each
    variable whether a parameter can move it, and `places` where each captured value is kept.
    """

    def __init__(self, run: Graph, moving: Sequence[bool], places: Sequence[int]) -> None:
        tape = Tape()
        inputs = tape.inputs_like(run.inputs)
        self._variables = inputs[: len(moving)]
        self._captured = dict(zip(inputs[len(moving) :], places, strict=True))
        (output,) = run.evaluate(inputs)
        moves = [*moving, *[True] * len(places)]
        moved = {x for x, can_move in zip(inputs, moves, strict=True) if can_move and x.active}
        self.switches = self._find_switches(tape, moved)
        self._graph = finished(tape, [output, *self.switches.values()])
        self.can_fail = self._graph.can_fail
        # The only point at which it holds, if no guard can tell.
        self.only_at: bytes | None = None
        self.simplified: dict[Hashable, Evaluator] = {}

    def _find_switches(self, tape: Tape, moved: set[Instruction]) -> dict[Hashable, Value]:
        """The choices whose boundaries move with the parameters, named alike in every path."""
        names: dict[Instruction, int] = {x: i for i, x in enumerate(self._variables)}
        names.update({x: hash((x.active, place)) for x, place in self._captured.items()})
        switches: dict[Hashable, Value] = {}
        entries = list(tape.instructions)
        moved = with_derivative(entries, moved)
        rules = switches_in(entries, moved, with_kinks=True)
        for entry in entries:
            name, operands = entry.primitive.name, entry.operands
            parts = [names[x] if type(x) is Instruction else _constant_name(x) for x in operands]
            names[entry] = hash((name, repr(without_hints(entry.params)), *parts))
            if not any(type(x) is Instruction and x in moved for x in operands):
                continue
            if entry.dtype.kind in "biu" and name not in _NO_BOUNDARY:
                if all(dtype_of(x).kind != "c" for x in operands):
                    switches[names[entry]] = entry
                continue
            for number, rule in enumerate(rules.get(entry, ())):
                switches[names[entry], number] = rule(entry, *operands)[0]
        return switches

    def __call__(self, u: Value, p: Value, *fixed: Value) -> Value:
        return self.with_switches(u, p, *fixed)[0]

    def with_switches(self, u: Value, p: Value, *fixed: Value) -> list[Value]:
        values, start = {}, 0
        for x in self._variables:
            values[x] = (
                _unpacked(u, start, x) if x.active else stop_gradient(_unpacked(u, start, x))
            )
            start += int(np.prod(x.shape))
        for x, place in self._captured.items():
            values[x] = _unpacked(p, place, x) if x.active else fixed[place]
        y, *switches = self._graph.evaluate(values.values())
        return [packed([y]), *switches]


def _constant_name(x: ArrayLike) -> int:
    return hash(np.asarray(x).tobytes()[:256])


def _unpacked(vector: Value, start: int, like: Instruction) -> Value:
    value = piece(vector, start, like.shape)
    if like.dtype.kind == "c":
        value = value + 1j * piece(vector, start + int(np.prod(like.shape)), like.shape)
    return cast(value, like.dtype)
