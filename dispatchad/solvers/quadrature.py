"""Adaptive Gauss-Kronrod quadrature of a vector of functions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from dispatchad.ir import INDEX, Array, Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, scale
from dispatchad.primitives.elementwise import UFUNCS
from dispatchad.primitives.layout import reduce_sum, reshape_to, swap_last, zeros
from dispatchad.solvers.building import (
    EPSILON,
    FLOAT,
    ZERO,
    all_of,
    any_of,
    as_value,
    both,
    chosen,
    clipped,
    either,
    mapped,
    repeat_while,
    row,
    when,
)

_NARROWEST = 2.0**-48  # of the whole interval
# Each piece may have this share of the allowed error, however narrow it is.
_LEAST_SHARE = 1 / 64


class Rule(NamedTuple):
    """On the interval from 0 to 1. `gauss` has zeros at the nodes that Kronrod adds."""

    nodes: Array
    kronrod: Array
    gauss: Array


@functools.cache
def rule_for(count: int) -> Rule:
    """Kronrod's extension of Gauss's rule with `count` nodes.

    The new nodes are the zeros of the polynomial that is orthogonal to all of lower degree, with
    Legendre's polynomial as the weight. All weights then follow from exactness.
    """
    old, old_weights = legendre.leggauss(count)
    x, w = legendre.leggauss(2 * count + 2)
    basis = legendre.legvander(x, count + 1)
    products = basis[:, :-1].T @ (basis * (w * basis[:, count])[:, None])
    series = np.append(np.linalg.lstsq(products[:, :-1], -products[:, -1])[0], 1)
    new = np.sort(legendre.legroots(series).real)
    new -= legendre.legval(new, series) / legendre.legval(new, legendre.legder(series))
    nodes, gauss = np.empty(2 * count + 1), np.zeros(2 * count + 1)
    nodes[::2], nodes[1::2], gauss[1::2] = (new - new[::-1]) / 2, old, old_weights
    kronrod = np.linalg.solve(legendre.legvander(nodes, 2 * count).T, np.eye(2 * count + 1)[0])
    return Rule((1 + nodes) / 2, kronrod, gauss / 2)


class Interval(NamedTuple):
    """`infinite` has the sign of each limit that is known to be infinite, and else 0."""

    a: Value
    b: Value
    infinite: tuple[int, int]

    def at(self, u: Value) -> tuple[Value, Value]:
        """The point for each `u` from 0 to 1, and how fast it moves."""
        first, second = self.infinite
        if not (first or second):
            return self.a + u * (self.b - self.a), self.b - self.a
        if first and second:
            s = 2 * u - 1
            rest = 1 - ufuncs.absolute(s)
            return second * s / rest, (second - first) / (rest * rest)
        if second:
            return self.a + second * u / (1 - u), second / ((1 - u) * (1 - u))
        return self.b + first * (1 - u) / u, -first / (u * u)


class Estimate(NamedTuple):
    value: Value
    error: Value
    size: Value  # the integral of the absolute value


def _weighted(weights: Array, values: Value) -> Value:
    return reduce_sum(weights * values, axes=(-1,))


def _estimate(rule: Rule, values: Value, width: Value) -> Estimate:
    """The error is as in QUADPACK (Piessens and others, 1983), 2.2.4."""
    mean = _weighted(rule.kronrod, values)
    gap = ufuncs.absolute(mean - _weighted(rule.gauss, values))
    spread = _weighted(rule.kronrod, ufuncs.absolute(values - reshape_to(mean, (*mean.shape, 1))))
    ratio = ufuncs.fmin(200 * gap / spread, 1.0)
    size = _weighted(rule.kronrod, ufuncs.absolute(values))
    error = ufuncs.maximum(spread * ratio * ufuncs.sqrt(ratio), 50 * EPSILON * size)
    return Estimate(mean * width, error * width, size * width)


class RunningSums(NamedTuple):
    """The pieces are halves of halves, taken from left to right. All before `start` is summed."""

    value: Value
    error: Value
    size: Value
    allowed: Value
    jumps: Value
    start: Value = ZERO
    width: Value = as_value(1.0)


@dataclasses.dataclass
class Quadrature:
    """`integrand` gives a vector, and `allowed` the error that its integral may have.

    `crosses(x)` tells whether a surface lies among some points. At each surface that is found,
    `jump(before, after)` is added to a total of its own.
    """

    integrand: Callable[[Value], Value]
    size: int
    interval: Interval
    allowed: Callable[[Estimate], Value]
    crosses: Callable[[Value], Value] | None = None
    jump: Callable[[Value, Value], Value] | None = None

    def run(self, most: int) -> tuple[Value, RunningSums]:
        """Whether it has reached its tolerance within `most` pieces, and the sums."""
        blank = zeros((self.size,), FLOAT)
        start = RunningSums(
            blank,
            blank,
            blank,
            blank,
            blank,
            width=as_value(0.5 if all(self.interval.infinite) else 1.0),
        )
        end = repeat_while(start, lambda now: ufuncs.less(now.start, 1), self._step, 2 * most)
        is_accurate = all_of(ufuncs.less_equal(end.error, self.allowed(Estimate(*end[:3]))))
        return both(ufuncs.equal(end.start, 1), is_accurate), end

    def _step(self, now: RunningSums) -> RunningSums:
        rule = rule_for(7 if any(self.interval.infinite) else 10)
        x, speed = self.interval.at(now.start + now.width * rule.nodes)
        values = swap_last(mapped(lambda x: [self.integrand(x)], x)[0])
        found = _estimate(rule, scale(values, speed), now.width)
        # The first piece is the whole interval, and gives the first idea of the integral.
        so_far = Estimate(*[a + b for a, b in zip(now, found, strict=False)])
        allowed = ufuncs.fmax(self.allowed(so_far), now.allowed)
        share = ufuncs.maximum(now.width, _LEAST_SHARE)
        needs_halving = any_of(ufuncs.greater(found.error, allowed * share))
        is_narrowest, jumps = ufuncs.less_equal(now.width, _NARROWEST), now.jumps
        if self.crosses is not None:
            has_surface, jumps = self._surfaces(now, rule, is_narrowest)
            needs_halving = either(needs_halving, has_surface)
        following = now.start + now.width
        # The next piece is the largest that starts there: the lowest set bit of its position.
        bits = cast(following / _NARROWEST, INDEX)
        width = cast(UFUNCS[np.bitwise_and](bits, -bits), FLOAT) * _NARROWEST
        done = RunningSums(*so_far, allowed, jumps, following, width)
        halved = now._replace(allowed=allowed, width=now.width / 2)
        return chosen(both(needs_halving, ufuncs.logical_not(is_narrowest)), halved, done)

    def _surfaces(self, now: RunningSums, rule: Rule, is_narrowest: Value) -> tuple[Value, Value]:
        assert self.crosses is not None and self.jump is not None
        jump, places = self.jump, np.concatenate([[0], rule.nodes, [1]])
        x, _ = self.interval.at(clipped(now.start + now.width * places, _NARROWEST, 1 - _NARROWEST))
        has_surface = self.crosses(x)
        given = [now.jumps, row(x, 0), row(x, len(places) - 1)]
        (jumps,) = when(
            both(has_surface, is_narrowest),
            lambda total, *ends: [total + jump(*ends)],
            given,
            given[:1],
        )
        return has_surface, jumps
