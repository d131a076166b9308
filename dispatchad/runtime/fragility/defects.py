"""Confirming a suspicion by a difference, where the tape holds what happens on both sides.

A derivative treats ties and poles as constants. The *defect* is what the output gains if they
move with the inputs instead. If that grows as the k-th power of the step, and is smooth through
zero, then the k-th derivative lacks a term. A kink or a jump leaves another shape.
"""

import functools
from collections.abc import Collection, Sequence

import numpy as np

from dispatchad.ir import Array, Instruction
from dispatchad.runtime.fragility.neighbourhood import Adjustments, Neighbourhood
from dispatchad.tracking.suspects import Pole

# Steps, as powers of the rounding error. Curvature can hide a defect from the longer ones.
_STEPS = (1 / 4, 1 / 3, 2 / 5)
_TOLERANCE = 0.02  # below this, `x log x` does not pass for a straight line


def moving_poles(
    around: Neighbourhood, poles: Sequence[Pole], eps: float
) -> dict[Instruction, Pole]:
    """Those that a step changes. The distance from a point to itself stays zero."""
    by_entry = {around.by_id[pole.id]: pole for pole in poles}
    after = around.at(eps ** _STEPS[0], by_entry)
    return {
        x: pole
        for x, pole in by_entry.items()
        if not np.array_equal(np.asarray(after[x])[pole.mask], pole.values, equal_nan=True)
    }


def _held(pole: Pole, new: Array) -> Array:
    new = np.array(new)
    new[pole.mask] = pole.values
    return new[()]


class Defect:
    def __init__(
        self,
        around: Neighbourhood,
        output: Instruction,
        ties: Adjustments,
        poles: dict[Instruction, Pole],
        eps: float,
    ) -> None:
        self._around, self._output, self._ties, self._eps = around, output, ties, eps
        self._poles = {x: functools.partial(_held, pole) for x, pole in poles.items()}

    def _at(self, step: float, moving: Collection[Instruction]) -> Array:
        """It is zero where rounding could explain it, and NaN beyond the function's domain."""
        adjustments = {x: one for x, one in self._ties.items() if x in moving}
        adjustments |= {x: one for x, one in self._poles.items() if x not in moving}
        y, on_path = (
            np.asarray(self._around.at(step, [self._output], each)[self._output])
            for each in (adjustments, self._poles)
        )
        return np.where(abs(y - on_path) <= 100 * self._eps * abs(y), 0, y - on_path)

    def order(self, highest: int, moving: Collection[Instruction]) -> int | None:
        """The lowest order of derivative that is wrong for treating `moving` as constants."""
        for step in (self._eps**power for power in _STEPS):
            up = self._at(step, moving)
            if not up.any():
                break
            down = self._at(-step, moving)
            signs = {k: (-1) ** k for k in range(1, highest + 1)}
            if not any(_agree(up, sign * down, 1).any() for sign in signs.values()):
                break
            far_up, far_down = self._at(2 * step, moving), self._at(-2 * step, moving)
            for k, sign in signs.items():
                grows = [
                    _agree(2**k * near, far, _TOLERANCE) & ~np.isnan(far) | np.isnan(near)
                    for near, far in ((up, far_up), (down, far_down))
                ]
                if np.any(grows[0] & grows[1] & _agree(up, sign * down, 1)):
                    return k
        return None


def _agree(a: Array, b: Array, tolerance: float) -> Array:
    """Where both are nearly the same number other than zero, or just one of them is NaN."""
    is_alone = (np.isnan(a) != np.isnan(b)) & (a != 0) & (b != 0)
    return np.asarray(is_alone | (abs(a - b) < tolerance * np.maximum(abs(a), abs(b))))
