"""One step of a Runge-Kutta or Rosenbrock method, and the size of the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchad.ir import Array, Graph, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import scale, where, with_slope_of
from dispatchad.primitives.layout import raveled, reshape_to, zeros
from dispatchad.primitives.linalg import matmul
from dispatchad.solvers.building import (
    FLOAT,
    SCALAR,
    Function,
    applied,
    change_in,
    clipped,
    frozen,
    graph_from,
    norm,
    piece,
    row,
    scan,
    size_of,
    total,
    type_of,
    with_row,
)
from dispatchad.solvers.linear import Jacobian
from dispatchad.solvers.ode.sensitivities import Levels, lifted
from dispatchad.solvers.ode.tableaus import Tableau
from dispatchad.solvers.sweeps import along

_SAFETY, _SMALLEST_FACTOR, _LARGEST_FACTOR = 0.9, 0.2, 10.0
# Dormand and Prince's pair is stable up to about 3.3 times the fastest decay's time. At our
# tolerances, a step of even half that is held back by a decay that has long died away.
_NEAR_INSTABILITY = 1.5
# After this many steps that stability has limited, a problem counts as stiff.
MOST_STIFF_STEPS = 300


def combined(weights: Value, slopes: Value) -> Value:
    return raveled(matmul(reshape_to(weights, (1, slopes.shape[0])), slopes))


class Step(NamedTuple):
    """A step of length `h` from the state `y`, with a row of `slopes` for each stage."""

    tableau: Tableau
    h: Value
    y: Value
    slopes: Value

    def by(self, weights: Value) -> Value:
        return self.y + self.h * combined(weights, self.slopes)

    def end(self) -> Value:
        return self.by(self.tableau.weights)

    def within(self, fraction: Value) -> Value:
        weights = np.zeros(len(self.tableau.nodes))
        for column in self.tableau.dense.T[::-1]:
            weights = (weights + column) * fraction
        return self.by(weights)

    def error(self, end: Value, rtol: float, atol: Value) -> Value:
        """The root mean square of the error, in units of the tolerance."""
        allowed = atol + ufuncs.maximum(ufuncs.absolute(self.y), ufuncs.absolute(end)) * rtol
        ratios = [combined(weights, self.slopes) / allowed for weights in self.tableau.errors]
        first, *others = [total(x * x) for x in ratios]
        for second in others:  # DOP853 has a further estimate, of lower order
            first = scale(first, first / (first + 0.01 * second))
        return ufuncs.absolute(self.h) * ufuncs.sqrt(first / size_of(end))

    def is_limited_by_stability(self) -> Value:
        """The last two stages of the pair share a time, and so show the fastest rate."""
        coupling = self.tableau.coupling
        apart = norm(combined(coupling[-1] - coupling[-2], self.slopes))
        change = norm(row(self.slopes, len(coupling) - 1) - row(self.slopes, len(coupling) - 2))
        return ufuncs.greater(change, _NEAR_INSTABILITY * apart)


def growth(error: Value, order: int, was_rejected: Value) -> Value:
    """The factor from a step's length to the next one's."""
    largest = where(was_rejected, 1.0, _LARGEST_FACTOR)
    return clipped(_SAFETY * error ** (-1 / order), _SMALLEST_FACTOR, largest)


class Stepper:
    """Steps of `rate(t, y, *data)`, for a state that holds the derivatives of `levels` too.

    A step can itself be differentiated to `order`.
    """

    def __init__(self, tableau: Tableau, rate: Graph, levels: Levels = (), order: int = 0) -> None:
        self.tableau, self._rate, self._order = tableau, rate, order + len(levels)
        self._count = len(rate.inputs) - 2  # of the plain data
        if not tableau.gamma:
            self._stage = lifted(rate, range(1, 2), levels)
            return
        self._jacobian = Jacobian(rate, 1, must_pivot=False)  # a poor solve gets its step rejected
        state, data = type_of(rate.inputs[1]), map(type_of, rate.inputs[2:])
        factors = graph_from(lambda *x: [self._factors(*x)], [SCALAR, *map(type_of, rate.inputs)])
        types = [*[SCALAR] * 4, type_of(factors.outputs[0]), *[state] * 3, *data]
        self._stage = lifted(graph_from(self._implicit_stage, types), range(5, 8), levels)

    def step(self, t: Value, h: Value, y: Value, data: Sequence[Value]) -> Step:
        tableau = self.tableau
        if tableau.gamma:
            plain = piece(y, 0, (self._jacobian.size,))
            factors = self._factors(h, t, plain, *data[: self._count])

        def stage(i: Value, slopes: Value) -> list[Value]:
            at = t + row(tableau.nodes, i) * h
            state = y + h * combined(row(tableau.coupling, i), slopes)
            given = [at, state]
            if tableau.gamma:
                feedback = combined(row(tableau.feedback, i), slopes)
                given = [at, t, h, row(tableau.drift, i), factors, state, feedback, y]
            return [with_row(slopes, i, applied(self._stage, *given, *data)[0])]

        blank: Array = zeros((len(tableau.nodes), *y.shape), FLOAT)
        return Step(tableau, h, y, scan(len(blank), [blank], stage)[0])

    def _factors(self, h: Value, t: Value, y: Value, *data: Value) -> Value:
        """Of `I - gamma h J`. An infinite slope, as of `sqrt(0)`, is left to error control."""
        entries = _finite(self._jacobian.at(t, y, *data))
        return self._jacobian.factors(entries * (-self.tableau.gamma * frozen(h)), shift=1)

    def _implicit_stage(
        self, at: Value, t: Value, h: Value, drift: Value, *rest: Value
    ) -> list[Value]:
        """The slope `k` that solves `k = gamma (f + feedback + h (J k + drift ∂f/∂t))`.

        Only its value needs the matrix. Each round of refinement makes one more derivative exact.
        """
        (factors, state, feedback, y), rate = rest[:4], Function(self._rate, rest[4:])
        gamma, known = self.tableau.gamma, rate(at, state) + feedback
        in_time = _finite(along(rate, [t, y], [drift]))
        slope = frozen(self._jacobian.solve(factors, gamma * (known + h * in_time)))
        for _ in range(self._order):
            residual = gamma * (known + h * along(rate, [t, y], [drift, slope])) - slope
            change = self._jacobian.solve(factors, change_in(residual))
            slope = with_slope_of(slope, slope + change)
        return [slope]


def _finite(x: Value) -> Value:
    return where(ufuncs.isfinite(x), x, 0.0)
