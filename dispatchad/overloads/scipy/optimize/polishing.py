"""From an optimiser's answer to the exact minimum beside it, and whether that has a derivative.

This is Newton's method with an active set, on plain numbers. A *row* is a variable or a
constraint, and its *side* is -1 or 1 while it is held at its lower or upper limit.
"""

import dataclasses
import enum
from collections.abc import Callable, Sequence

import numpy as np

from dispatchad.ir import Array
from dispatchad.solvers.compounds import Found, Method

_MOST_STEPS = 10  # with one active set
_NOISE, _SINGULAR, _DEPENDENT = 1e-11, 1e-12, 1e-8
# Relative to the variables: a step that may be left over, and one over which slopes are compared.
_SETTLED, PROBE = 1e-6, 1e-5


class Verdict(enum.IntEnum):
    REGULAR = 0
    TIED = 1  # a constraint is weakly active, or the active ones are dependent
    FAR = 2
    ROUGH = 3
    FLAT = 4
    SADDLE = 5


@dataclasses.dataclass(frozen=True)
class Polish(Method):
    """The functions are the Lagrangian's gradient and Hessian, then any constraints and Jacobian.

    The operands are the answer, the limits, and how far off the answer may be.
    """

    name: str = "polish"

    def by_scipy(self, functions: Sequence[Callable[..., Array]], *operands: Array) -> Found:
        start, lower, upper, reach = operands
        search = _ActiveSet(functions, start, lower, upper)
        try:
            verdict = search.run(float(reach))
        except Exception:  # a value is not finite, or a step has left the function's path
            verdict = Verdict.ROUGH
        # Two equal limits may move apart, and then the one that is pressed on holds.
        sides = np.where(lower == upper, np.where(search.weights > 0, 1, -1), search.sides)
        return {
            "verdict": int(verdict),
            "x": search.x,
            "multipliers": search.weights[len(start) :],
            "sides": sides * (search.sides != 0),
        }


def _independent(rows: Array, order: Array) -> list[int]:
    """Those of some unit rows that are no combination of earlier ones."""
    kept, basis = [], np.zeros((0, rows.shape[1]))
    for index in order.tolist():
        rest = rows[index] - basis.T @ (basis @ rows[index])
        if (length := np.linalg.norm(rest)) > _DEPENDENT:
            kept.append(index)
            basis = np.vstack([basis, rest / length])
    return kept


def _normalised(rows: Array) -> tuple[Array, Array]:
    lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-150)
    return rows / lengths[:, None], lengths


def _units(x: Array, gradient: Array, hessian: Array) -> Array:
    """For each variable, a length over which the cost changes by about 1."""
    curvatures = abs(np.diag(hessian)) + abs(gradient) / (1 + abs(x))
    return np.where(curvatures > 0, curvatures, curvatures.max() or 1.0) ** -0.5


class _ActiveSet:
    """Lengths are in `units`, so that no test depends on how the problem is scaled."""

    def __init__(
        self, functions: Sequence[Callable[..., Array]], start: Array, lower: Array, upper: Array
    ) -> None:
        self.functions, self.lower, self.upper = functions, lower, upper
        self.start, self.x, self.size = start, start, len(start)
        self.sides, self.weights = np.zeros(len(lower), int), np.zeros(len(lower))

    def run(self, reach: float) -> Verdict:
        self._guess_sides()
        previous, steps = np.inf, 0
        for _ in range(3 * (_MOST_STEPS + len(self.sides))):
            if not np.all(abs(self.x - self.start) <= reach * (1 + abs(self.start))):
                return Verdict.FAR
            self._expand()
            step = self._newton_step()
            length = float(np.linalg.norm(step))
            is_worthwhile = length < previous / 2 or not self._is_small(step)
            if self._stops_at_limit(step):
                previous, steps = np.inf, 0
            elif is_worthwhile and steps < _MOST_STEPS and length > self.noise / 100:
                self._move(step)
                previous, steps = length, steps + 1
            elif self._releases_row():
                previous, steps = np.inf, 0
            else:
                return self._verdict(step)
        return Verdict.ROUGH

    def _values(self) -> Array:
        return np.concatenate([self.x, *[c(self.x) for c in self.functions[2:3]]])

    def _lagrangian(self, order: int, x: Array, weights: Array) -> Array:
        """Its gradient or Hessian, less the terms of the bounds."""
        multipliers = [weights[self.size :]] if len(weights) > self.size else []
        found = self.functions[order - 1](x, *multipliers)
        if order == 1:
            return found
        is_fixed = self.sides[: self.size] != 0  # the curvature may be infinite at a bound
        return np.where((is_fixed | is_fixed[:, None]) & ~np.isfinite(found), 0, found)

    def _guess_sides(self) -> None:
        values = self._values()
        margin = _NOISE * (1 + abs(values))
        self.sides[values >= self.upper - margin] = 1
        self.sides[values <= self.lower + margin] = -1
        self._move(None)

    def _move(self, step: Array | None) -> None:
        sides, lower, upper = (x[: self.size] for x in (self.sides, self.lower, self.upper))
        x = self.x if step is None else self.x + self.units * step
        self.x = np.where(sides < 0, lower, np.where(sides > 0, upper, x.clip(lower, upper)))

    def _fit_weights(self, rows: Array, lengths: Array, gradient: Array) -> None:
        held = self.sides != 0
        self.weights = np.zeros(len(held))
        self.weights[held] = np.linalg.lstsq(rows[held].T, -gradient)[0] / lengths[held]

    def _expand(self) -> None:
        """Make the quadratic model at `x`."""
        x, values = self.x, self._values()
        rows = np.vstack([np.eye(self.size), *[slopes(x) for slopes in self.functions[3:]]])
        gradient = self._lagrangian(1, x, np.zeros(len(rows)))
        if not (np.isfinite(gradient).all() and np.isfinite(rows).all()):
            raise FloatingPointError
        self._fit_weights(*_normalised(rows), gradient)
        hessian = self._lagrangian(2, x, self.weights)
        if not np.isfinite(hessian).all():
            raise FloatingPointError
        self.units: Array = _units(x, gradient, hessian)
        self.gradient = self.units * gradient
        self.hessian = self.units * hessian * self.units[:, None]
        self.rows, self.lengths = _normalised(rows * self.units)
        self.below = (values - self.lower) / self.lengths
        self.above = (self.upper - values) / self.lengths
        extent = (abs(x) + abs(self.start)) / self.units + abs(self.gradient)
        self.noise = _NOISE * float(np.linalg.norm(extent))
        self._split_space()

    def _split_space(self) -> None:
        """Find the directions that the active rows leave `free`, and the curvature along each."""
        held = np.flatnonzero(self.sides)
        equalities_first = held[np.argsort((self.lower != self.upper)[held], kind="stable")]
        self.held = _independent(self.rows, equalities_first)
        self.sides[np.setdiff1d(held, self.held)] = 0
        self._fit_weights(self.rows, self.lengths, self.gradient)
        free = np.linalg.qr(self.rows[self.held].T, "complete")[0][:, len(self.held) :]
        self.curvatures, turn = np.linalg.eigh(free.T @ self.hessian @ free)
        self.free = free @ turn

    def _solved(self, gradient: Array) -> Array:
        """It points uphill even where the curvature is not positive."""
        curvatures = np.maximum(abs(self.curvatures), _SINGULAR)
        return np.asarray(self.free @ (gradient @ self.free / curvatures))

    def _newton_step(self) -> Array:
        gaps = np.where(self.sides < 0, -self.below, self.above)[self.held]
        onto = np.linalg.lstsq(self.rows[self.held], gaps)[0]
        return np.asarray(onto - self._solved(self.gradient + self.hessian @ onto))

    def _is_small(self, step: Array) -> bool:
        return bool(np.all(abs(self.units * step) <= _SETTLED * (1 + abs(self.x))))

    def _stops_at_limit(self, step: Array) -> bool:
        """If the step would cross a limit, go only that far and hold the row there."""
        rates = self.rows @ step
        room = np.where(rates < 0, self.below, self.above)
        can_move = np.linalg.norm(self.rows @ self.free, axis=1) > _DEPENDENT
        crosses = can_move & (abs(rates) > room + self.noise)
        if not crosses.any():
            return False
        shares = np.where(crosses, np.fmax(room / abs(rates), 0), np.inf)
        first = shares.argmin()
        self.sides[first] = -1 if rates[first] < 0 else 1
        self._move(shares[first] * step)
        return True

    def _pressures(self) -> Array:
        """How hard the cost pushes against each active inequality."""
        is_inequality = (self.sides != 0) & (self.lower != self.upper)
        return np.where(is_inequality, self.sides * self.weights * self.lengths, np.inf)

    def _releases_row(self) -> bool:
        pressures = self._pressures()
        if pressures.min() < -self.noise:
            self.sides[pressures.argmin()] = 0
            return True
        return False

    def _verdict(self, step: Array) -> Verdict:
        least = self.curvatures.min(initial=np.inf)
        if least <= _SINGULAR * max(1, abs(self.hessian).max()):
            return Verdict.SADDLE if least < -_DEPENDENT else Verdict.FLAT
        if self._flattens(step):
            return Verdict.FLAT
        sizes = (1 + abs(self.x), np.where(self.x == 0, 1, abs(self.x)))
        if not (self._is_small(step) and any(map(self._is_smooth, sizes))):
            return Verdict.ROUGH
        margins = np.where(self.sides == 0, np.minimum(self.below, self.above), self._pressures())
        return Verdict.TIED if margins.min() <= self.noise else Verdict.REGULAR

    def _flattens(self, step: Array) -> bool:
        """Towards the minimum of `x**4`, each step loses over half of the curvature."""
        along = self.free @ (step @ self.free)
        if np.linalg.norm(along) <= self.noise / 100:
            return False
        move = self.units * along
        ahead = move @ self._lagrangian(2, self.x + move, self.weights) @ move
        return bool(ahead < 0.7 * (along @ self.hessian @ along))

    def _is_smooth(self, sizes: Array) -> bool:
        """Whether the gradient changes as the Hessian says, which it does not across a kink."""
        wanted = PROBE * sizes * np.cos(np.arange(self.size))  # in no special direction
        move = self.units * (self.free @ (wanted / self.units @ self.free))
        ahead, behind = (self._lagrangian(1, self.x + k * move, self.weights) for k in (1, -1))
        change = np.where(self.sides[: self.size] == 0, (ahead - behind) / 2, 0)
        error = self.units * self._solved(self.units * change) - move
        return bool(np.max(abs(error) / sizes) <= np.max(abs(move) / sizes) / 2)
