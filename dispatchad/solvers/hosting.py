"""Between compiled code and Python: rare cases leave the one, and SciPy's solvers call it."""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.backends import Runner
from dispatchad.backends.recent import COMPILED, fastest_backend
from dispatchad.errors import NoRuleError
from dispatchad.ir import Array, Graph, GuardFailedError, Shape, Value
from dispatchad.ir.nesting import suspended
from dispatchad.ir.primitive import Type
from dispatchad.ir.walks import compute
from dispatchad.primitives import ufuncs
from dispatchad.primitives.solution import Problem
from dispatchad.solvers.building import type_of, unpacked, when
from dispatchad.transforms.loops.unrolling import unrolled_length
from dispatchad.transforms.pipeline import optimised

OnNumbers = Callable[..., Sequence[ArrayLike]]
# Interpreting this many instructions takes about as long as compiling a small graph.
_MOST_INTERPRETED = 8000
# Compiled code reports only that it has failed. This holds why, for the error that follows.
_failures: collections.deque[str] = collections.deque(maxlen=1)


def give_up(reason: str) -> NoReturn:
    _failures.append(reason)
    raise NoRuleError(reason)


def last_failure() -> NoRuleError | None:
    return NoRuleError(_failures.pop()) if _failures else None


class Compiled:
    """A function on numbers, whose graph is made and compiled when it is first called.

    `key` gives something that is equal for equal graphs, and so finds code that they can share.
    """

    def __init__(self, make: Callable[[], Graph], key: Callable[[], Hashable]) -> None:
        self._make, self._key = make, key
        self._idle: list[Runner] = []

    @functools.cached_property
    def _new_runner(self) -> Callable[[], Runner]:
        with suspended():
            return COMPILED.found(
                self._key(), lambda: fastest_backend().build(optimised(self._make()))
            )

    def __call__(self, *inputs: Any) -> list[Array]:
        try:
            runner = self._idle.pop()
        except IndexError:
            runner = self._new_runner()
        try:
            if not runner.run(*inputs):
                raise GuardFailedError
            return [y.copy() for y in runner.outputs]
        finally:
            self._idle.append(runner)


class Evaluator(Compiled):
    """A graph as a function on numbers. It is interpreted until compiling it pays."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(lambda: graph, graph.digest)
        self.graph, self._calls = graph, 0

    @functools.cached_property
    def _most_interpreted(self) -> int:
        return _MOST_INTERPRETED // (5 + unrolled_length(self.graph.instructions))

    def __call__(self, *inputs: Any) -> list[Array]:
        self._calls += 1
        if self._calls > self._most_interpreted:
            return super().__call__(*inputs)
        given = [np.array(x)[()] for x in inputs]
        return [np.array(y) for y in self.graph.evaluate(given, compute)]

    def of(self, data: Sequence[Array]) -> Callable[..., Any]:
        """Its first output, as a function of the inputs that come before `data`."""
        return lambda *variables: self(*variables, *data)[0][()]


class _InPython(Problem):
    def __init__(self, function: OnNumbers, types: Sequence[Type]) -> None:
        self._function, self._size = function, sum(int(np.prod(shape)) for shape, _ in types)

    def shape(self, *operands: Value) -> Shape:
        return (self._size,)

    def solve(self, *operands: Array) -> ArrayLike:
        with suspended():
            results = self._function(*[np.array(x)[()] for x in operands])
        return np.concatenate([np.ravel(y) for y in results], dtype=float)

    def solved(self, *operands: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.solve(*operands))

    def push(self, position: int, tangent: Value, y: Value, *operands: Value) -> Value:
        raise AssertionError("solvers are expanded after every derivative has been taken")


def in_python(function: OnNumbers, operands: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    """What a Python function gives for the operands. If it raises, the run fails as at a guard."""
    return unpacked(_InPython(function, types)(*operands), types)


def or_else(
    succeeded: Value, results: Sequence[Value], fallback: OnNumbers, operands: Sequence[Value]
) -> list[Value]:
    """The results of an algorithm, or if it has given up, those of a Python function."""
    types = list(map(type_of, results))
    has_failed = ufuncs.logical_not(succeeded)
    return when(has_failed, lambda *given: in_python(fallback, given, types), operands, results)
