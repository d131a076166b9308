"""Running a recording's instructions a small step away from its inputs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from dispatchad.ir import Array, Instruction, Operand, Recording, Value
from dispatchad.ir.instruction import concrete
from dispatchad.ir.walks import Environment, backward_slice, compute, last_uses
from dispatchad.primitives.arithmetic import with_slope_of

# Gives an instruction's value, from the one that it computes after the step.
Adjustments: TypeAlias = Mapping[Instruction, Callable[[Array], Array]]


class Neighbourhood:
    """Whatever stops a derivative keeps its recorded value, so a step stays on the path taken."""

    def __init__(self, tape: Recording, variables: Sequence[Instruction]) -> None:
        self.tape, self._variables = tape, variables
        self._directions: dict[int, list[Array]] = {}
        self.by_id = {id(entry): entry for entry in tape.instructions}

    def _direction(self, number: int) -> list[Array]:
        """In proportion to each input, and away from zero: `x.max() > 0` is a kink at zeros."""
        if number not in self._directions:
            rng = np.random.default_rng([8, number])
            self._directions[number] = [_step_from(concrete(x), rng) for x in self._variables]
        return self._directions[number]

    def at(
        self,
        step: float,
        wanted: Iterable[Operand],
        adjustments: Adjustments | None = None,
        direction: int = 0,
    ) -> "Values":
        """The values of `wanted` after a relative step. All that is adjusted is computed."""
        adjustments, kept = adjustments or {}, [x for x in wanted if type(x) is Instruction]
        entries = self.leading_to(kept, adjustments)
        values, last = Values(), last_uses(entries, kept)
        for x, move in zip(self._variables, self._direction(direction), strict=True):
            values[x] = np.asarray(concrete(x) + step * move, x.dtype)[()]
        for time, entry in enumerate(entries):
            if entry in adjustments:
                values[entry] = adjustments[entry](_computed(entry, values))
            elif self._is_held(entry):
                values[entry] = concrete(entry)
            else:
                values[entry] = _computed(entry, values)
            for used in entry.operands:
                if type(used) is Instruction and last[used] == time:
                    values.pop(used, None)
        return values

    def leading_to(
        self, wanted: Iterable[Operand], computed: Collection[Instruction] = ()
    ) -> list[Instruction]:
        def reads(entry: Instruction) -> Sequence[Value]:
            return () if entry not in computed and self._is_held(entry) else entry.operands

        return backward_slice(self.tape.instructions, wanted, (), reads).instructions

    def _is_held(self, entry: Instruction) -> bool:
        # A solver that is not replayed would call the user's inner function.
        if entry.params and not (entry.is_pure and (self.tape.reusable or not _solves(entry))):
            return True
        if entry.active or entry.value is None:  # a long recording may have forgotten it
            return False
        return any(map(self.tape.varies, entry.operands))


def _step_from(x: Array, rng: np.random.Generator) -> Array:
    if x.dtype.kind == "c":
        return _step_from(x.real, rng) + 1j * _step_from(x.imag, rng)
    return np.where(x == 0, 1, x) * rng.uniform(0.2, 1, x.shape)


def _solves(entry: Instruction) -> bool:
    return "problem" in entry.params


class Values(Environment):
    """Any other input, and anything from an outer recording, is as it was."""

    def __missing__(self, x: Instruction) -> Array:
        return concrete(x)

    def of(self, x: Operand) -> Any:
        return self[x] if type(x) is Instruction else x


def _computed(entry: Instruction, values: Values) -> Array:
    if entry.primitive is with_slope_of:  # the derivative is that of its formula
        formula: Array = values.of(entry.operands[1])
        return formula
    try:
        return compute(entry, [values[x] if type(x) is Instruction else x for x in entry.operands])
    except Exception:  # the step has left its domain, as it may for a factorisation
        if entry.dtype.kind in "fc":
            return np.full(entry.shape, np.nan, entry.dtype)[()]
        # A mask has changed its count, so the recorded positions are the best there are.
        return np.zeros(entry.shape, entry.dtype) if entry.value is None else concrete(entry)
