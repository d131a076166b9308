"""Jumps and kinks whose place depends on a parameter.

Differentiating under the integral sign misses what the movement of a jump contributes, and a kink
is a jump in the first derivative. So integrals and ODEs watch for both, and refuse those orders.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from dispatchad.ir import Array
from dispatchad.solvers.pathwise.inner import Field

SMOOTH = 1 << 30
_MOST_EXAMINED = 24
_HALVINGS = 52


class Watched:
    """Evaluates a field, and notes pairs of points that lie on different sides of a switch."""

    def __init__(self, field: Field, data: Sequence[Array]) -> None:
        self.field, self.data = field, data
        self.crossings: dict[tuple[Hashable, frozenset[bytes]], tuple[Array, Array]] = {}
        self._latest: dict[Hashable, tuple[bytes, Array]] = {}

    def _evaluate(self, u: Array) -> tuple[Array, dict[Hashable, bytes]]:
        path, (y, *sides) = self.field.inner.evaluate(self.field, (u, *self.data))
        return np.array(y), {k: v.tobytes() for k, v in zip(path.switches, sides, strict=True)}

    def __call__(self, u: Array) -> Array:
        y, sides = self._evaluate(u)
        for switch, side in sides.items():
            before, point = self._latest.get(switch, (side, u))
            if before != side:
                self.crossings.setdefault((switch, frozenset((before, side))), (point, u))
            self._latest[switch] = (side, u)
        return y

    def smoothness(self) -> int:
        """How many derivatives may be taken under the integral sign."""
        # Each switch gets its turn before any gets a second one.
        first = {switch: pair for (switch, _), pair in self.crossings.items()}
        further = [(switch, pair) for (switch, _), pair in self.crossings.items()]
        examined = [*first.items(), *further[:_MOST_EXAMINED]]
        return min(
            (self._smoothness_at(switch, *pair) for switch, pair in examined), default=SMOOTH
        )

    def _smoothness_at(self, switch: Hashable, a: Array, b: Array) -> int:
        side, low, high = self._evaluate(a)[1].get(switch), a, b
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            same = self._evaluate(middle)[1].get(switch) == side
            low, high = (middle, high) if same else (low, middle)
        # A step back from the boundary, where a tie would give the mean of the two sides.
        points = (a, b, low - 1e-13 * (b - a), high + 1e-13 * (b - a))
        slopes = [self.field.in_variables, *[self.field.in_parameters][: len(self.data[0])]]
        for order, fields in enumerate([[self.field], slopes]):
            if any(_jumps(*[field(u, *self.data) for u in points]) for field in fields):
                return order
        return 2


def _jumps(far_below: Array, far_above: Array, below: Array, above: Array) -> bool:
    scale = np.fmax(np.fmax(abs(far_below), abs(far_above)), abs(below))
    return bool(np.any(abs(above - below) > 1e-5 * scale))
