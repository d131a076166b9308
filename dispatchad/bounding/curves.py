"""Functions of one variable, each held between two lines over its input's interval."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from dispatchad.bounding.nodes import FLOAT, ONE, ZERO, Interval, Node, Pulled, by_sign, row_sums
from dispatchad.errors import InputError
from dispatchad.ir import Primitive, Value, shape_of
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, scale, where
from dispatchad.primitives.elementwise import Elementwise, broadcast_shapes
from dispatchad.primitives.ufuncs import (
    absolute,
    greater,
    greater_equal,
    isfinite,
    less,
    logical_and,
    logical_or,
    maximum,
    minimum,
)
from dispatchad.tracking.conditions import insist

Line: TypeAlias = tuple[Value, Value]  # slope and intercept

_BISECTIONS = 10
# Below this relative width, a difference quotient has lost half of its digits.
_NARROW = 1e-8
_TURN = 2 * math.pi


class Univariate(NamedTuple):
    """A function of one variable, with its derivative."""

    value: Callable[[Value], Value]
    slope: Callable[[Value], Value]

    @classmethod
    def of(cls, primitive: Primitive, *constants: Value) -> "Univariate":
        """An elementwise primitive as a function of its first operand."""
        return cls(
            lambda x: primitive(x, *constants),
            lambda x: ONE * primitive.slopes[0](primitive(x, *constants), x, *constants),
        )

    def negated(self) -> "Univariate":
        return Univariate(lambda x: -self.value(x), lambda x: -self.slope(x))

    def rotated(self) -> "Univariate":
        """Its graph turned half way round the origin."""
        return Univariate(lambda x: -self.value(-x), lambda x: self.slope(-x))

    def tangent(self, at: Value) -> Line:
        slope = self.slope(at)
        return slope, self.value(at) - slope * at

    def mean_slope(self, low: Value, high: Value) -> Value:
        is_wide = greater(high - low, _NARROW * (1 + absolute(low) + absolute(high)))
        quotient = (self.value(high) - self.value(low)) / where(is_wide, high - low, ONE)
        return where(is_wide, quotient, self.slope((low + high) / 2))

    def chord(self, low: Value, high: Value) -> Line:
        """A line that neither end lies above."""
        slope = self.mean_slope(low, high)
        return slope, maximum(self.value(low) - slope * low, self.value(high) - slope * high)


def _either(condition: Value, a: Line, b: Line) -> Line:
    return where(condition, a[0], b[0]), where(condition, a[1], b[1])


def _finite(line: Line, bound: Value) -> Line:
    return _either(isfinite(line[0] + line[1]), line, (ZERO, bound))


class Curve(Node):
    is_nonlinear = is_sharp = True

    def __init__(self, x: Node, *constants: Value) -> None:
        super().__init__((x,), broadcast_shapes(x.shape, *map(shape_of, constants)))
        self.is_box = x.is_box and x.shape == self.shape

    @property
    def ends(self) -> Interval:
        return self.inputs[0].lower, self.inputs[0].upper

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        """One below and one above. Where either is not finite, the interval stands in."""
        return (ZERO, self.lower), (ZERO, self.upper)

    def relax(self) -> None:
        below, above = self.lines(*self.ends)
        self.below, self.above = _finite(below, self.lower), _finite(above, self.upper)

    def pull(self, form: Value) -> Pulled:
        return self.pull_between(form, self.below, self.above)

    @staticmethod
    def pull_between(form: Value, below: Line, above: Line) -> Pulled:
        positive, negative = by_sign(form)
        offset = row_sums(scale(positive, below[1]) + scale(negative, above[1]))
        return [positive * below[0] + negative * above[0]], offset


class Rectifier(Curve):
    """`max(x, floor)`. Where the kink is inside the interval, any slope in [0, 1] fits below."""

    def __init__(self, x: Node, floor: Value) -> None:
        super().__init__(x, floor)
        self.floor = floor

    def enclose(self) -> Interval:
        low, high = self.ends
        return maximum(low, self.floor), maximum(high, self.floor)

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        floor = self.floor
        self._has_kink = logical_and(less(low, floor), less(floor, high))
        is_mostly_on = logical_or(greater(high - floor, floor - low), greater_equal(low, floor))
        self.usual_slope = cast(is_mostly_on, FLOAT)
        below = self._through_kink(self.usual_slope)
        slope = (high - floor) / where(self._has_kink, high - low, ONE)
        return below, _either(self._has_kink, (slope, floor - slope * low), below)

    def _through_kink(self, slope: Value) -> Line:
        return slope, ZERO if self.floor is ZERO else scale(1 - slope, self.floor)

    def pull_with(self, form: Value, slopes: Value) -> Pulled:
        """`pull`, with a lower slope of its own for each row."""
        below = self._through_kink(where(self._has_kink, slopes, self.usual_slope))
        return self.pull_between(form, below, self.above)


class Smooth(Curve):
    """A monotone function, defined on `domain`."""

    def __init__(
        self,
        x: Node,
        function: Univariate,
        *constants: Value,
        name: str = "",
        domain: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(x, *constants)
        self.function, self._name, self._domain = function, name, domain

    def enclose(self) -> Interval:
        low, high = self.ends
        if self._domain is not None:
            first, last = self._domain
            insist(
                logical_and(greater_equal(low, first), greater_equal(last, high)),
                InputError(
                    f"the argument of {self._name} cannot be shown to stay within [{first}, {last}]"
                    " over this box, so the function may be NaN there. Shrink the box, or hold "
                    "the argument in range with np.clip"
                ),
            )
        return self.function.value(low), self.function.value(high)


class Convex(Smooth):
    """Convex and increasing."""

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        return self.function.tangent((low + high) / 2), self.function.chord(low, high)


class Valley(Convex):
    """Convex, and least at zero."""

    def enclose(self) -> Interval:
        low, high = self.ends
        value = self.function.value
        return value(minimum(maximum(low, ZERO), high)), maximum(value(low), value(high))


class Concave(Smooth):
    """Concave and increasing."""

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        slope, intercept = self.function.negated().chord(low, high)
        return (-slope, -intercept), self.function.tangent((low + high) / 2)


def _above_sigmoid(function: Univariate, low: Value, high: Value) -> Line:
    """For a function that is convex left of zero and concave right of it.

    A tangent on the concave side serves if it clears the left end. Of those, this takes the
    nearest to the middle. If there is none, the chord serves.
    """
    left = function.value(low)

    def clears(at: Value) -> Value:
        reached = function.value(at) + function.slope(at) * (low - at)
        return logical_or(greater_equal(reached, left), greater_equal(low, 0))

    start = maximum((low + high) / 2, ZERO)
    span, share = high - start, ONE
    for step in 0.5 ** np.arange(1, _BISECTIONS + 1):
        share = where(clears(start + (share - step) * span), share - step, share)
    touch = where(clears(start), start, start + share * span)
    has_tangent = logical_and(greater(high, 0), clears(high))
    return _either(has_tangent, function.tangent(touch), function.chord(low, high))


def _around_sigmoid(function: Univariate, low: Value, high: Value) -> tuple[Line, Line]:
    slope, intercept = _above_sigmoid(function.rotated(), -high, -low)
    return (slope, -intercept), _above_sigmoid(function, low, high)


class Sigmoid(Smooth):
    """Increasing, convex left of zero and concave right of it."""

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        return _around_sigmoid(self.function, low, high)


class Cubic(Smooth):
    """Increasing, concave left of zero and convex right of it."""

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        below, above = _around_sigmoid(self.function.negated(), low, high)
        return (-above[0], -above[1]), (-below[0], -below[1])


class Reciprocal(Curve):
    def _sides(self) -> tuple[Value, Value]:
        """Where the interval is right of the pole, and where it is left of it."""
        low, high = self.ends
        return greater_equal(low, 0), less(high, 0)

    def enclose(self) -> Interval:
        low, high = self.ends
        is_right, is_left = self._sides()
        lower = where(logical_or(is_right, is_left), 1 / high, -np.inf)
        return lower, where(is_left, 1 / low, where(is_right, 1 / absolute(low), np.inf))

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        is_right, is_left = self._sides()
        tangent = Univariate.of(ufuncs.reciprocal).tangent((low + high) / 2)
        chord = -1 / (low * high), 1 / low + 1 / high
        return (
            _either(is_right, tangent, _either(is_left, chord, (ZERO, self.lower))),
            _either(is_right, chord, _either(is_left, tangent, (ZERO, self.upper))),
        )


class Wave(Curve):
    """The sine or cosine, which has a crest at `crest`. Its lines are parallel to the chord."""

    def __init__(self, x: Node, function: Univariate, crest: float) -> None:
        super().__init__(x)
        self.function, self._crest = function, crest

    def _turns(self, phase: Value | float) -> Interval:
        """The first and last of the points `phase + 2 pi k` in the interval, if there are any."""
        low, high = self.ends
        first = phase + _TURN * ufuncs.ceil((low - phase) / _TURN)
        return first, phase + _TURN * ufuncs.floor((high - phase) / _TURN)

    def enclose(self) -> Interval:
        high = self.ends[1]
        a, b = map(self.function.value, self.ends)
        misses_trough = greater(self._turns(self._crest + math.pi)[0], high)
        misses_crest = greater(self._turns(self._crest)[0], high)
        return where(misses_trough, minimum(a, b), -ONE), where(misses_crest, maximum(a, b), ONE)

    def lines(self, low: Value, high: Value) -> tuple[Line, Line]:
        steepest = 1 - 1e-12  # where the slope of arcsin is still finite
        slope = minimum(maximum(self.function.mean_slope(low, high), -steepest), steepest)
        lag = ufuncs.arcsin(slope)

        def extreme(choose: Elementwise, phase: Value) -> Value:
            """Of the gap between wave and line: at an end, or where their slopes agree."""
            inside = [minimum(maximum(at, low), high) for at in self._turns(phase)]
            a, b, c, d = (self.function.value(at) - slope * at for at in (low, high, *inside))
            return choose(choose(a, b), choose(c, d))

        below = extreme(minimum, self._crest + math.pi + lag)
        return (slope, below), (slope, extreme(maximum, self._crest - lag))


class Staircase(Curve):
    """A function that rises in jumps, such as `floor`. Its lines are level."""

    def __init__(self, x: Node, function: Callable[[Value], Value]) -> None:
        super().__init__(x)
        self._function = function

    def enclose(self) -> Interval:
        low, high = self.ends
        return cast(self._function(low), FLOAT), cast(self._function(high), FLOAT)


class Heaviside(Staircase):
    """1 where `x > 0`, else 0."""

    def __init__(self, x: Node, is_whole: bool = False) -> None:
        super().__init__(x, lambda value: greater(value, 0))
        # Intervals of whole numbers are exact, while a backward pass could round across the step.
        self.is_nonlinear = not is_whole


class Finite(Curve):
    """The mask of `np.isfinite`."""

    is_nonlinear = False

    def enclose(self) -> Interval:
        low, high = self.ends
        return cast(logical_and(isfinite(low), isfinite(high)), FLOAT), ONE
