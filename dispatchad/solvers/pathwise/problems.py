"""Roots, integrals and flows of a field. The derivative of each is again made of such problems.

Operands are a problem's own, then the field's: the parameters `p` and any fixed data.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, GuardFailedError, Instruction, Shape, Value
from dispatchad.ir.instruction import concrete
from dispatchad.primitives import linalg
from dispatchad.primitives.arithmetic import scale
from dispatchad.primitives.indexing import concatenate, part_along
from dispatchad.primitives.layout import raveled, reduce_sum, reshape_to, swap_last
from dispatchad.primitives.solution import Problem
from dispatchad.solvers.building import packed
from dispatchad.solvers.pathwise.formulas import with_sensitivities
from dispatchad.solvers.pathwise.inner import Evaluate, Field
from dispatchad.solvers.pathwise.switches import SMOOTH, Watched

Derived = TypeVar("Derived", bound=Problem)


def _combined(tangent: Value, slopes: Value, size: int) -> Value:
    """The sum of the rows of each flattened transposed Jacobian, weighted by `tangent`."""
    stack, count = slopes.shape[:-1], tangent.shape[-1]
    row = reshape_to(tangent, (*tangent.shape[:-1], 1, count))
    return reshape_to(linalg.matmul(row, reshape_to(slopes, (*stack, count, size))), (*stack, size))


def _row(x: Value) -> Value:
    return reshape_to(x, (1, int(np.prod(x.shape))))


class FieldProblem(Problem):
    """`size` is the length of the field's values."""

    def __init__(self, field: Field, size: int) -> None:
        self.field, self.size = field, size
        self.smoothness = SMOOTH
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """A further problem, made once, so that it can remember its solution."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]  # type: ignore[no-any-return]

    def values(self, key: Hashable, field: Field, size: int, points: Value, *data: Value) -> Value:
        return self.derived(key, lambda: Values(field, size))(points, *data)

    def insist_on_smoothness(self) -> None:
        if self.smoothness < 1:
            what = "a kink" if self.field.transforms else "a jump"
            raise NoRuleError(
                f"the function given to {self.field.inner.name} has {what} whose place depends on "
                "a tracked value, which this derivative would miss. Solve up to that place and "
                "on from it in separate calls, or smooth it"
            )

    def record(self, y: ArrayLike, *operands: Value) -> Value:
        """Put the solution `y` on the tape. It must be called while the function is at hand."""
        numbers = [concrete(x) for x in operands]
        self.remember(y, *numbers)
        paths = self.field.inner.paths
        if len(paths) > 1 or paths[0].can_fail or paths[0].only_at:
            # The first derivatives may need the function on further paths.
            for position, x in enumerate(operands):
                if type(x) is Instruction and x.active and self.smoothness:
                    self.push(position, np.zeros(x.shape)[()], self.solved(*numbers), *numbers)
        return self(*operands)


class Values(FieldProblem):
    """The field at each row of a matrix."""

    def shape(self, *operands: Value) -> Shape:
        return (operands[0].shape[0], self.size)

    def solve(self, *operands: Array) -> ArrayLike:
        return [self._at(u, operands[1:]) for u in operands[0]]

    def _at(self, u: Array, data: Sequence[Array]) -> Array:
        if np.isinf(u[0]):
            return np.zeros(self.size)  # an infinite limit does not move
        try:
            return self.field(u, *data)
        except (ArithmeticError, ValueError):  # solvers do not visit the ends of an interval
            return np.full(self.size, np.nan)

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        field = self.field.in_parameters if position else self.field.in_variables
        slopes = self.values(position, field, tangent.shape[-1] * self.size, *operands)
        return _combined(tangent, slopes, self.size)


class Root(FieldProblem):
    """Where the field is zero. `search(function, start)` gives that, or None if it fails."""

    def __init__(
        self,
        field: Field,
        size: int,
        search: Callable[[Evaluate, Array], Array | None],
        accuracy: float,
    ) -> None:
        super().__init__(field, size)
        self.search, self.accuracy = search, accuracy
        self.is_found = True

    def shape(self, *operands: Value) -> Shape:
        return (self.size,)

    def solve(self, *operands: Array) -> ArrayLike:
        start, *data = operands
        x = self.search(lambda u: self.field(u, *data), start)
        if x is None or not self.holds_at(x, *data):
            raise GuardFailedError(self.field.inner.name)
        return x

    def holds_at(self, x: Array, *data: Array) -> bool:
        """Whether `x` is near a simple root. Solvers also stop at poles, jumps and minima."""
        slopes = self.field.in_variables(x, *data).reshape(self.size, self.size)
        try:
            step = np.linalg.solve(slopes.T, self.field(x, *data))
        except np.linalg.LinAlgError:
            return False
        return bool(abs(step).max() <= self.accuracy * (1 + abs(x).max()))

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        size, at = self.size, (_row(y), *operands[1:])
        if not self.is_found:
            return _combined(tangent, np.full(tangent.shape[0] * size, np.nan), size)
        in_x = self.values("x", self.field.in_variables, size * size, *at)
        in_p = self.values("p", self.field.in_parameters, tangent.shape[0] * size, *at)
        change = swap_last(_combined(tangent, in_p, size))
        return -raveled(linalg.solve(swap_last(reshape_to(in_x, (size, size))), change))


class Accumulation(FieldProblem):
    """A problem that sums the field up. Its own `solver` gives values, `refiner` derivatives."""

    def __init__(
        self,
        field: Field,
        size: int,
        solver: Callable[..., ArrayLike | None],
        refiner: Callable[..., ArrayLike],
    ) -> None:
        super().__init__(field, size)
        self.solver, self.refiner = solver, refiner

    def run(
        self, data: Sequence[Array], solve: Callable[[Evaluate], ArrayLike | None]
    ) -> ArrayLike:
        if self.field.transforms:
            return solve(lambda u: self.field(u, *data))  # type: ignore[return-value]
        watched = Watched(self.field, data)
        y = solve(watched)
        if y is None or (watched.crossings and self.smoothness == SMOOTH):
            raise GuardFailedError(self.field.inner.name)
        return y

    def one_order_up(self, problem: Derived) -> Derived:
        assert isinstance(problem, FieldProblem)
        problem.smoothness = self.smoothness - 1
        return problem


class _EndOfInterval(Problem):
    """A limit, moved just towards the other one if the integrand switches right there."""

    def __init__(self, field: Field) -> None:
        self.integrand = Field(field.inner, 1)

    def shape(self, *operands: Value) -> Shape:
        return ()

    def solve(self, *operands: Array) -> ArrayLike:
        limit, other, *data = operands
        inside = limit + np.sign(other - limit) * 8 * max(abs(np.spacing(limit)), 1e-300)
        watched = Watched(self.integrand, data)
        with contextlib.suppress(ArithmeticError, ValueError):
            for x in (inside, limit) if np.isfinite(limit) else ():
                watched(np.array([x]))
        return inside if watched.crossings else limit

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        return tangent if position == 0 else 0 * reduce_sum(raveled(tangent), axes=(-1,))


class Integral(Accumulation):
    """The integral between two limits, followed by `extra` numbers that have no derivative."""

    extra = 0

    def shape(self, *operands: Value) -> Shape:
        return (self.size + self.extra,)

    def solve(self, *operands: Array) -> ArrayLike:
        a, b, *data = operands
        return self.run(data, lambda function: self.solver(function, a, b, self.size))

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        if position < 2:
            limit = operands[position]
            if any(path.switches for path in self.field.inner.paths):
                inside = self.derived(("end", position), lambda: _EndOfInterval(self.field))
                limit = inside(limit, operands[1 - position], *operands[2:])
            limit = _row(limit)
            edge = raveled(self.values(position, self.field, self.size, limit, *operands[2:]))
            change = scale(tangent, edge if position else -edge)
        else:
            self.insist_on_smoothness()
            size, refiner = tangent.shape[0] * self.size, self.refiner
            slopes = self.derived(
                "p",
                lambda: self.one_order_up(
                    Integral(self.field.in_parameters, size, refiner, refiner)
                ),
            )
            change = _combined(tangent, slopes(*operands), self.size)
        return concatenate([change, np.zeros(self.extra)], -1) if self.extra else change


class Flow(Accumulation):
    """The state at each of some times, from the operands `t0, times, y0`.

    The initial state is `y0` and then `tail`, the constant start of any sensitivities.
    """

    tail: Array = np.zeros(0)

    def shape(self, *operands: Value) -> Shape:
        return (operands[1].shape[0], self.size)

    def solve(self, *operands: Array) -> ArrayLike:
        t0, times, y0, *data = operands
        start = np.concatenate([y0, self.tail])
        return self.run(data, lambda function: self.solver(function, t0, times, start, data))

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        t0, times, y0, *data = operands
        if position == 1:
            column = functools.partial(reshape_to, shape=(*times.shape, 1))
            points = concatenate([column(times), y], -1)
            return scale(column(tangent), self.values("t", self.field, self.size, points, *data))
        self.insist_on_smoothness()
        tail = self.tail
        if position == 0:
            # Starting later is like starting from where the flow would have come from.
            y0, tail = packed([y0, tail]), tail[:0]
            rate = self.values("t0", self.field, self.size, _row(packed([t0, y0])), *data)
            tangent = scale(tangent, -raveled(rate))
        count = tangent.shape[0]
        flow = self.derived(position, lambda: self._with_sensitivities(count, position > 2, tail))
        states = flow(t0, times, y0, *data)
        slopes = part_along(states, -1, range(self.size, flow.size))
        return _combined(tangent, slopes, self.size)

    def _with_sensitivities(self, count: int, forced: bool, tail: Array) -> "Flow":
        field = self.field.derived(with_sensitivities, self.size, forced)
        flow = Flow(field, self.size * (1 + count), self.refiner, self.refiner)
        start = np.zeros((count, self.size)) if forced else np.eye(count, self.size)
        flow.tail = np.concatenate([tail, start.ravel()])
        return self.one_order_up(flow)
