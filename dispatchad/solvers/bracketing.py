"""Roots of a function of one number, between two at which it has opposite signs."""

from collections.abc import Callable
from typing import NamedTuple

from dispatchad.ir import Value
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.solvers.building import NO_STEPS, both, chosen, either, repeat_while


class Point(NamedTuple):
    x: Value
    y: Value


class _Brent(NamedTuple):
    """`best` and `far` bracket the root, and `last` is the best before that."""

    best: Value
    at_best: Value
    far: Value
    at_far: Value
    last: Value
    at_last: Value
    step: Value
    earlier_step: Value
    taken: Value = NO_STEPS


def has_root_between(a: Point, b: Point) -> Value:
    return ufuncs.less_equal(ufuncs.sign(a.y) * ufuncs.sign(b.y), 0)


def _arranged(
    new: Point, old: Point, far: Point, steps: tuple[Value, Value], count: Value
) -> _Brent:
    """The state once `new` has been evaluated, with the smaller value as the best."""
    has_crossed = ufuncs.less(ufuncs.sign(new.y) * ufuncs.sign(old.y), 0)
    far = chosen(has_crossed, old, far)
    step, earlier = (where(has_crossed, new.x - old.x, x) for x in steps)
    is_worse = ufuncs.less(ufuncs.absolute(far.y), ufuncs.absolute(new.y))
    best, far, old = (chosen(is_worse, *pair) for pair in [(far, new), (new, far), (new, old)])
    return _Brent(*best, *far, *old, step, earlier, count)


def _interpolated(now: _Brent, is_hyperbolic: bool) -> Value:
    """The step to where a curve through the two or three known points is zero."""
    near = (now.at_last - now.at_best) / (now.last - now.best)
    far = (now.at_far - now.at_best) / (now.far - now.best)
    if is_hyperbolic:  # Bus and Dekker (1975)
        curved = (now.at_far - now.at_last) / (now.at_far * near - now.at_last * far)
    else:
        curved = (now.at_far * far - now.at_last * near) / (far * near * (now.at_far - now.at_last))
    return -now.at_best * where(ufuncs.equal(now.last, now.far), 1 / near, curved)


def brent(
    f: Callable[[Value], Value],
    a: Point,
    b: Point,
    xtol: float,
    rtol: float,
    most: int,
    is_hyperbolic: bool = False,
) -> tuple[Value, Value]:
    """Brent (1973), chapter 4. Returns whether it has converged in `most` steps, and the root."""

    def tolerance(now: _Brent) -> Value:
        return (xtol + rtol * ufuncs.absolute(now.best)) / 2

    def is_open(now: _Brent) -> Value:
        is_wide = ufuncs.greater_equal(ufuncs.absolute(now.far - now.best) / 2, tolerance(now))
        return both(is_wide, ufuncs.greater(ufuncs.absolute(now.at_best), 0))

    def improve(now: _Brent) -> _Brent:
        least, half, trial = (
            tolerance(now),
            (now.far - now.best) / 2,
            _interpolated(now, is_hyperbolic),
        )
        earlier = ufuncs.absolute(now.earlier_step)
        longest = ufuncs.minimum(earlier, 3 * ufuncs.absolute(half) - least)
        is_safe = both(
            ufuncs.greater(earlier, least),
            ufuncs.less(ufuncs.absolute(now.at_best), ufuncs.absolute(now.at_last)),
            ufuncs.less(2 * ufuncs.absolute(trial), longest),
        )
        step, before = where(is_safe, trial, half), where(is_safe, now.step, half)
        is_long = ufuncs.greater(ufuncs.absolute(step), least)
        x = now.best + where(is_long, step, ufuncs.copysign(least, half))
        old, far = Point(*now[:2]), Point(*now[2:4])
        return _arranged(Point(x, f(x)), old, far, (step, before), now.taken + 1)

    start = chosen(ufuncs.equal(a.y, 0), a, b)
    end = repeat_while(_arranged(start, a, a, (b.x - a.x,) * 2, NO_STEPS), is_open, improve, most)
    is_sound = both(has_root_between(a, b), ufuncs.logical_not(ufuncs.isnan(end.at_best)))
    return both(is_sound, ufuncs.less(end.taken, most)), end.best


class _Halving(NamedTuple):
    start: Value
    width: Value
    x: Value
    y: Value


def bisection(
    f: Callable[[Value], Value], a: Point, b: Point, xtol: float, rtol: float, most: int
) -> tuple[Value, Value]:
    def is_open(now: _Halving) -> Value:
        is_wide = ufuncs.greater_equal(
            ufuncs.absolute(now.width), xtol + rtol * ufuncs.absolute(now.x)
        )
        return both(is_wide, ufuncs.greater(ufuncs.absolute(now.y), 0))

    def halve(now: _Halving) -> _Halving:
        x = now.start + now.width / 2
        y = f(x)
        start = where(has_root_between(a, Point(x, y)), now.start, x)
        return _Halving(start, now.width / 2, x, y)

    end = repeat_while(
        _Halving(a.x, b.x - a.x, *chosen(ufuncs.equal(a.y, 0), a, b)), is_open, halve, most
    )
    has_failed = either(is_open(end), ufuncs.isnan(end.y))
    return both(has_root_between(a, b), ufuncs.logical_not(has_failed)), end.x
