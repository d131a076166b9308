"""The derivatives of an integral: under the integral sign, at its limits, and at moving jumps."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Array, Graph, Value
from dispatchad.ir.instruction import is_active
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import where
from dispatchad.primitives.layout import zeros
from dispatchad.solvers.building import (
    FLOAT,
    SCALAR,
    Function,
    any_of,
    applied,
    composed,
    frozen,
    graph_from,
    largest,
    mapped,
    packed,
    piece,
    row,
    size_of,
    type_of,
    unpacked,
)
from dispatchad.solvers.compounds import Solution
from dispatchad.solvers.hosting import Evaluator, in_python, or_else
from dispatchad.solvers.ode.sliding import advanced, delayed, onto_one_of
from dispatchad.solvers.quadrature import Estimate, Interval, Quadrature, RunningSums
from dispatchad.solvers.surfaces import Surfaces, differ, first_of, jittered, nudged
from dispatchad.solvers.sweeps import swept

_DATA = 3  # the position of the first of the data among the operands
_MOST_PIECES, _MOST_WITH_JUMPS = 400, 20_000
_TOLERANCE = 1.49e-8
# A derivative this much smaller than the largest, or than the integral, may be all rounding.
_NOISE = 1e-13
_USUAL_EVALUATIONS = 1000


class Integral(Solution):
    """The operands are the vector that a search found, the limits, and the integrand's data.

    The limits have no derivative here. `options` are those that SciPy's `quad` was given.
    """

    def __init__(
        self, integrand: Function, found: Value, interval: Interval, options: Mapping[str, Any]
    ) -> None:
        self.infinite, self.options = interval.infinite, dict(options)
        super().__init__("integral", [integrand.graph], [found], [*interval[:2], *integrand.data])
        self.repeats = _USUAL_EVALUATIONS

    def settings(self) -> object:
        return self.sweeps, self.infinite, self.options

    def _forget(self) -> None:
        super()._forget()
        vars(self).pop("_integrand", None)

    def _derivative_of(self, build: Any, *variables: Any) -> Graph:
        """From `build(*data, *variables)` to a function of all operands and then the variables."""
        count = len(self.own_types)
        graph = graph_from(lambda *x: [build(*x[_DATA:])], [*self.own_types, *variables])
        shift = len(variables)  # for the seeds, which come after the variables in a swept graph
        sweeps = [
            x._replace(moved=tuple([i + shift * (i >= count) for i in x.moved]))
            for x in self.sweeps
        ]
        graph = swept(graph, tuple(sweeps))
        return graph_from(
            lambda *x: [
                packed(applied(graph, *x[shift : shift + count], *x[:shift], *x[shift + count :]))
            ],
            [*variables, *self._types[0]],
        )

    @functools.cached_property
    def _integrand(self) -> Evaluator:
        return Evaluator(
            self._derivative_of(lambda *x: applied(self.graphs[0], x[-1], *x[:-1])[0], SCALAR)
        )

    def derivative(self, *operands: Value) -> Sequence[Value]:
        surfaces, data = Surfaces(self.graphs[0], 1, len(self.sweeps) > 1), self.own_types[_DATA:]
        moved = {i for sweep in self.sweeps for i in sweep.moved if 0 <= i - _DATA < len(data)}
        if surfaces.move_with([1 + i - _DATA for i in moved]):
            found = self._with_jumps(jittered(operands, moved), surfaces)
        elif self.options.keys() & {"weight", "points"}:
            (found,) = in_python(self._by_scipy, operands, [((self._size,), FLOAT)])
        else:
            found, _ = self._summed(operands, self._quadrature(operands), _MOST_PIECES)
        return unpacked(found, self._types[1])

    @property
    def _size(self) -> int:
        return size_of(self._integrand.graph.outputs[0])

    def _data(self, operands: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(operands[_DATA : len(self.own_types)])

    def _allowed(self, found: Estimate) -> Value:
        """Each derivative is to be accurate by its own size, whatever the size of a seed."""
        tolerance = float(np.clip(self.options.get("epsrel", _TOLERANCE), 1e-13, _TOLERANCE))
        return tolerance * found.size + _NOISE * largest(found.size)

    def _quadrature(self, operands: Sequence[Value]) -> Quadrature:
        """Its pieces also follow the integrand itself, and so find whatever the search found."""
        plain = Function(self.graphs[0], self._data(operands))
        derived = Function(self._integrand.graph, tuple(operands))
        interval = Interval(operands[1], operands[2], self.infinite)
        size = self._size + size_of(plain.output)
        return Quadrature(lambda x: packed([derived(x), plain(x)]), size, interval, self._allowed)

    def _summed(
        self, operands: Sequence[Value], way: Quadrature, most: int
    ) -> tuple[Value, RunningSums]:
        succeeded, sums = way.run(most)
        found = piece(sums.value, 0, (self._size,))
        return or_else(succeeded, [found], self._by_scipy, operands)[0], sums

    def _with_jumps(self, operands: Sequence[Value], surfaces: Surfaces) -> Value:
        way, sides = self._quadrature(operands), Function(surfaces.sides, self._data(operands))
        graph = self._derivative_of(functools.partial(self._jump, surfaces), SCALAR, SCALAR)
        (a, b), blank = operands[1:_DATA], np.zeros(way.size - self._size)

        def crosses(points: Value) -> Value:
            (found,) = mapped(lambda x: [sides(x)], points)
            return any_of(differ(found, row(found, 0)))

        way.interval = Interval(
            nudged(a, _direction(a, b)), nudged(b, -_direction(a, b)), self.infinite
        )
        way.crosses = crosses
        way.jump = lambda *ends: packed([applied(graph, *ends, *operands)[0], blank])
        within, sums = self._summed(operands, way, _MOST_WITH_JUMPS)
        jumps = piece(sums.jumps, 0, (self._size,))
        return within + where(ufuncs.equal(sums.start, 1), jumps, np.nan)

    def _jump(self, surfaces: Surfaces, *given: Value) -> Value:
        """The integral of the difference of the two sides, from here to where the surface moves."""
        *data, before, after = given
        sides, order = Function(surfaces.sides, tuple(data)), len(self.sweeps)
        rate, start = as_rate(Function(self.graphs[0], tuple(data))), np.zeros(self.own_types[0][0])
        levels = composed(
            lambda f, x, _: f(x), rate.variables, Function(surfaces.levels, tuple(data))
        )
        which = first_of(differ(sides(before), sides(after)))
        delay, gained = onto_one_of(rate, levels, which, before, start, order)
        return advanced(rate, after + delay, gained, -delay, order)

    def _by_scipy(self, *operands: Array) -> list[Array]:
        integrand = self._integrand.of(operands)
        return [each_by_scipy(integrand, self._size, operands[1], operands[2], self.options)]


def each_by_scipy(
    integrand: Callable[[Any], Array], size: int, a: Array, b: Array, given: Mapping[str, Any]
) -> Array:
    """Integrate each entry by itself, so that a small one is as accurate as a large one.

    `given` has the options of the user's call. An integral that diverges is NaN.
    """
    from scipy.integrate import quad  # slow to import

    options = {k: given[k] for k in ("points", "weight", "wvar") if given.get(k) is not None}
    for name in ("epsabs", "epsrel"):
        options[name] = min(given.get(name, 1), _TOLERANCE)
    options["epsrel"] = max(options["epsrel"], 1e-13)
    options["limit"] = max(int(given.get("limit") or 0), 200)
    at, integrals = functools.cache(integrand), []
    for i in range(size):
        value, error, _, *trouble = quad(lambda x, i=i: at(x)[i], a, b, full_output=1, **options)
        diverges = trouble and (error > 1e-4 * abs(value) + 1e-6 or "divergent," in trouble[0])
        integrals.append(np.nan if diverges else value)
    return np.array(integrals)


def _direction(a: Value, b: Value) -> Value:
    return frozen(where(ufuncs.less(b, a), -1.0, 1.0))


def as_rate(integrand: Function) -> Function:
    """The right-hand side of the ODE that the integral solves."""
    return composed(lambda f, x, _: f(x), [SCALAR, type_of(integrand.output)], integrand)


def integral_of(
    integrand: Function, found: Value, interval: Interval, options: Mapping[str, Any]
) -> Value:
    """`found`, which is a vector that approximates the integral, with its derivatives."""
    ends = interval._replace(a=frozen(interval.a), b=frozen(interval.b))
    integral = Integral(integrand, found, ends, options)
    value: Value = integral.recorded(found, ends.a, ends.b, *integrand.data)[0]
    if not any(map(is_active, interval[:2])):
        return value
    rate, direction = as_rate(integrand), _direction(ends.a, ends.b)
    for limit, sign in zip(interval[:2], (-1.0, 1.0), strict=True):
        if is_active(limit):
            inside = nudged(frozen(limit), -sign * direction)
            value = value + sign * delayed(rate, zeros(found.shape, FLOAT), inside, limit)
    return value
