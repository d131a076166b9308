"""`scipy.optimize.elementwise`: a root or a minimum for each element of an array."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import elementwise

from dispatchad.ir import Array, Shape, Value
from dispatchad.overloads.scipy.optimize.arguments import Inner, floats
from dispatchad.overloads.scipy.optimize.optimiser_calls import (
    Arguments,
    OptimiserCall,
    Plan,
    Slopes,
    Solver,
    call_by_name,
    optimiser,
)
from dispatchad.overloads.scipy.optimize.polishing import PROBE
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, where, with_slope_of
from dispatchad.primitives.layout import broadcast_to
from dispatchad.solvers.building import (
    FLOAT,
    Function,
    both,
    composed,
    constant,
    either,
    frozen,
)
from dispatchad.solvers.implicit import root_of
from dispatchad.solvers.minima import diagonal_of
from dispatchad.tracking import strong_operand, wrap
from dispatchad.tracking.conditions import every, succeeds, warn_about

_POINTS = ("xl0", "xm0", "xr0", "xmin", "xmax", "factor")
_REACH = 1e-4
_IRREGULAR = (
    "has elements that have not converged, or are at a jump, a kink or a flat point, so their "
    "derivatives are NaN"
)


def _run(shape: Shape, solver: Solver, given: Arguments) -> Any:
    """SciPy asks for some elements at a time, whereas the staged function computes them all."""
    whole, latest = given["f"], np.zeros(shape).ravel()

    def some(x: Array, places: Array) -> Array:
        points, places = np.ravel(x), np.broadcast_to(places, np.shape(x)).ravel().astype(int)
        found, left = np.empty(len(points)), np.arange(len(points))
        while left.size:  # both ends of a bracket may come in one call
            now = left[np.unique(places[left], return_index=True)[1]]
            latest[places[now]] = points[now]
            found[now] = np.broadcast_to(whole(latest), shape).ravel()[places[now]]
            left = np.setdiff1d(left, now, assume_unique=True)
        return found.reshape(np.shape(x))

    return call_by_name(
        solver, given | {"f": some, "args": (np.arange(latest.size).reshape(shape),)}
    )


def _plan(given: Arguments, slopes: Callable[[Inner, OptimiserCall], Slopes]) -> Plan:
    extra = given.get("args", ())
    args = list(map(strong_operand, extra if np.iterable(extra) else (extra,)))
    points = [*given.get("init", ()), *[given[k] for k in _POINTS if given.get(k) is not None]]
    shape = np.broadcast_shapes(*[x.shape for x in (*args, *map(floats, points))])
    inner = Inner(given["f"], [shape], tuple([wrap(broadcast_to(x, shape)) for x in args]))
    arguments = given | {"f": inner, "args": ()}
    return Plan(arguments, functools.partial(slopes, inner), functools.partial(_run, shape))


def _is_smooth(residual: Function, x: Value, slope: Value, size: Value) -> Value:
    gap = PROBE * size
    error = (residual(x + gap) - residual(x - gap)) / (2 * gap * slope) - 1
    return ufuncs.less(ufuncs.absolute(error), 0.5)


def _polished(residual: Function, x: Value, reach: float, must_rise: bool) -> tuple[Value, Value]:
    """The point after a Newton step, and whether each element is a simple root."""
    slope, size = diagonal_of(residual)(x), ufuncs.absolute(x)
    step = residual(x) / slope
    is_near = ufuncs.less_equal(ufuncs.absolute(step), reach * (1 + size))
    is_smooth = either(*[_is_smooth(residual, x, slope, one) for one in (1 + size, size)])
    flags = [ufuncs.greater(slope, 0)] if must_rise else []
    return x - step, both(is_near, is_smooth, *flags)


def _solution(call: OptimiserCall, residual: Function, must_rise: bool) -> Value:
    """An element that is not regular gets a derivative of NaN, and does not spoil the others."""
    fixed = Function(residual.graph, tuple(map(frozen, residual.data)))
    reach = max(_REACH, 10 * call.tolerance)
    x, is_regular = _polished(fixed, cast(call.fields[".x"], FLOAT), reach, must_rise)
    is_regular = both(is_regular, call.fields[".success"])
    if succeeds(every(is_regular)):
        return root_of(residual, x, reach)
    warn_about(call.name, _IRREGULAR)
    masked = composed(
        lambda f, mask, x: where(mask(), f(x), x),
        residual.variables,
        residual,
        constant(is_regular),
    )
    root = root_of(masked, where(is_regular, x, 0.0), reach)
    return with_slope_of(x, where(is_regular, root, call.undefined()))


def _slopes(is_minimum: bool, inner: Inner, call: OptimiserCall) -> Slopes:
    (shape,) = inner.shapes
    staged = call.recorded(inner, call.fields[".x"])
    f = composed(lambda f, x: broadcast_to(cast(f(x), FLOAT), shape), staged.variables, staged)
    x = _solution(call, diagonal_of(f) if is_minimum else f, is_minimum)
    return {".x": x, ".f_x": f(x)}


@optimiser(elementwise.find_root)
def find_root(given: Arguments) -> Plan:
    return _plan(given, functools.partial(_slopes, False))


@optimiser(elementwise.find_minimum)
def find_minimum(given: Arguments) -> Plan:
    return _plan(given, functools.partial(_slopes, True))


@optimiser(elementwise.bracket_root, elementwise.bracket_minimum)
def bracket(given: Arguments) -> Plan:
    """A bracket has no derivative, and the solver that it is passed to asks for none."""
    return _plan(given, lambda inner, call: {})
