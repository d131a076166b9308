"""The instructions that stand for a solver until its derivatives have been taken."""

import abc
import copy
import hashlib
import math
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dispatchad.ir import (
    BOOL,
    Array,
    Compound,
    DType,
    Graph,
    Instruction,
    Shape,
    Tape,
    Value,
    current_recording,
)
from dispatchad.ir.compound import Restriction
from dispatchad.ir.instruction import concrete
from dispatchad.ir.nesting import outlived, suspended
from dispatchad.ir.primitive import Type
from dispatchad.ir.walks import at_every_depth
from dispatchad.solvers.building import Function, applied, graph_from, type_of
from dispatchad.solvers.hosting import Compiled, Evaluator, OnNumbers, in_python, or_else
from dispatchad.solvers.sweeps import Backward, Forward, Sweeps, swept
from dispatchad.tracking.conditions import is_speculating
from dispatchad.transforms.autodiff.forward_mode import push_compound
from dispatchad.transforms.autodiff.reverse_mode import Reverse, pull_compound
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep

_USUAL_EVALUATIONS = 50
Item = TypeVar("Item")
Fields: TypeAlias = Mapping[str, Type]
Found: TypeAlias = Mapping[str, Any]


class SearchFailedError(Exception):
    """SciPy's solver has raised or given up. The caller runs it again, for the user to see that."""


class Solver(Compound):
    """A compound that no back end knows. `settings` is all that it holds other than its graphs."""

    def __init__(
        self, name: str, graphs: Sequence[Graph], operands: list[Type], results: list[Type]
    ) -> None:
        super().__init__(name, graphs, _USUAL_EVALUATIONS)
        self._types, self.can_fail = (operands, results), False
        self._forget()

    def _forget(self) -> None:
        vars(self)["evaluate"] = self.run  # a copy still has that of its original
        self._name: str | None = None
        self.whole = Compiled(lambda: graph_from(self.build, self._types[0]), self._digest)

    def _digest(self) -> Hashable:
        return (repr(self), *[graph.digest() for graph in self.graphs])

    def changed(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        other._forget()
        return other

    @abc.abstractmethod
    def settings(self) -> object: ...

    @abc.abstractmethod
    def build(self, *operands: Value) -> Sequence[Value]:
        """Record what computes the results."""

    @property
    def is_trivial(self) -> bool:
        """Whether it only passes operands on."""
        return False

    def __repr__(self) -> str:
        if self._name is None:
            content = pickle.dumps((self.settings(), str(self._types)))
            self._name = f"{self.name}[{hashlib.blake2b(content, digest_size=8).hexdigest()}]"
        return self._name

    def types(self) -> tuple[list[Type], list[Type]]:
        return self._types

    def is_well_typed(self) -> bool:
        return bool(self._types[1])

    def compute(self, *operands: Array) -> Sequence[Array]:
        found = self.build(*operands) if self.is_trivial else self.whole(*operands)
        return [np.array(y)[()] for y in found]

    def record_on(self, tape: Tape, operands: Sequence[Value]) -> Sequence[Value]:
        return tape.append_compound(self, operands)

    def recorded(self, *operands: Value) -> Sequence[Value]:
        """Its results on the current recording, even if no operand is an instruction."""
        recording, given = current_recording(), list(map(outlived, operands))
        if recording is None:  # a dense output may be called long afterwards
            return self.compute(*map(concrete, given))
        return recording.append_compound(self, given)

    def active_results(self, operands: Sequence[bool]) -> Sequence[bool]:
        return [any(operands) and dtype.kind in "fc" for _, dtype in self._types[1]]

    def restricted(self, results: frozenset[int], with_guards: bool) -> Restriction:
        return Restriction(self, range(len(self._types[0])), range(len(self._types[1])))

    def with_graphs(self, graphs: Sequence[Graph]) -> Self:
        return self.changed(graphs=tuple(graphs))

    def expansion(self, operands: Sequence[Value], is_shared: bool) -> Graph:
        def build(*inputs: Value) -> Sequence[Value]:
            left = iter(inputs)
            given = [next(left) if type(x) is Instruction else x for x in operands]
            if is_shared and inputs and not self.is_trivial:
                return in_python(self.whole, given, self._types[1])
            return self.build(*given)

        return graph_from(build, [type_of(x) for x in operands if type(x) is Instruction])


class Method(abc.ABC):
    """A call of one of SciPy's solvers, less its functions and its operands. It can be pickled."""

    name: str

    @abc.abstractmethod
    def by_scipy(self, functions: Sequence[Any], *operands: Array) -> Found:
        """Each field, from SciPy's own solver. It raises unless that has succeeded."""

    def provides(self, field: str) -> bool:
        """Whether `on_tape` gives that field."""
        return False

    def on_tape(
        self, functions: Sequence[Function], fields: Fields, *operands: Value
    ) -> tuple[Value, Mapping[str, Value]]:
        """Whether our own algorithm has succeeded, and the fields that it has found."""
        raise NotImplementedError

    def inexactness(self) -> float:
        """How far, relative to its size, what follows from `on_tape` may be from SciPy's."""
        return 1e-5

    def sturdier(self) -> "Method | None":
        """What to try next, before SciPy, if `on_tape` gives up."""
        return None


class Search(Solver):
    """What a solver finds, as named fields that have no derivative. It fails if the solver does.

    The operands are the method's own, then the data of each function. SciPy runs while a function
    is recorded, for a field that only SciPy knows, and whenever our own algorithm gives up.
    """

    def __init__(
        self,
        method: Method,
        functions: Sequence[Function],
        operands: Sequence[Value],
    ) -> None:
        self.method, self.fields, self._first = method, dict[str, Type](), list[Found]()
        self._counts = [len(operands), *[len(f.data) for f in functions]]
        given = [*operands, *[x for f in functions for x in f.data]]
        graphs = [f.graph for f in functions]
        super().__init__(method.name, graphs, list(map(type_of, given)), [])
        self.can_fail = True

    def _forget(self) -> None:
        super()._forget()
        self._evaluators = list(map(Evaluator, self.graphs))

    def settings(self) -> object:
        return self.method, list(self.fields), self._counts

    def _split(self, operands: Sequence[Item]) -> list[tuple[Item, ...]]:
        ends = np.cumsum(self._counts).tolist()
        return [tuple(operands[end - n : end]) for n, end in zip(self._counts, ends, strict=True)]

    def by_scipy(self, *operands: Array) -> Found:
        own, *data = self._split([np.array(x)[()] for x in operands])
        with suspended(), np.errstate(all="ignore"):
            return self.method.by_scipy(list(map(Evaluator.of, self._evaluators, data)), *own)

    def compute(self, *operands: Array) -> Sequence[Array]:
        found = {
            "succeeded": True,
            **(self._first.pop() if self._first else self.by_scipy(*operands)),
        }
        return [_fitted(found[name], *kind) for name, kind in self.fields.items()]

    def with_fields(self, fields: Fields, first: Found | None = None) -> "Search":
        """`first` is what it finds the first time that it is computed."""
        fields = {"succeeded": ((), BOOL), **fields}
        types, known = (self._types[0], list(fields.values())), [] if first is None else [first]
        return self.changed(fields=fields, _types=types, _first=known)

    def build(self, *operands: Value) -> Sequence[Value]:
        wanted = list(self.fields)[1:]
        if not (self.method.provides("succeeded") and all(map(self.method.provides, wanted))):
            return in_python(self.compute, operands, self._types[1])
        own, *data = self._split(operands)
        functions = list(map(Function, self.graphs, data))
        succeeded, found = self.method.on_tape(functions, self.fields, *own)
        return or_else(
            succeeded, [succeeded, *[found[name] for name in wanted]], self._fallback(), operands
        )

    def _fallback(self) -> OnNumbers:
        sturdier = self.method.sturdier()
        return self.compute if sturdier is None else self.changed(method=sturdier).whole

    def active_results(self, operands: Sequence[bool]) -> Sequence[bool]:
        return [False] * len(self.fields)

    def restricted(self, results: frozenset[int], with_guards: bool) -> Restriction:
        kept, items = sorted(results | {0}), list(self.fields.items())
        smaller = (
            self if len(kept) == len(items) else self.with_fields(dict([items[i] for i in kept]))
        )
        return Restriction(smaller, range(len(self._types[0])), kept)


def _fitted(found: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """A field with a varying number of rows is cut short, or has its last row repeated."""
    array = np.array(found, dtype)
    if array.size == math.prod(shape):
        return array.reshape(shape)[()]
    return (
        array[np.arange(shape[0]).clip(max=len(array) - 1)]
        if array.size
        else np.zeros(shape, dtype)
    )


def search(
    method: Method,
    functions: Sequence[Function],
    operands: Sequence[Value],
    fields: Fields | Callable[[Found | None], Fields],
) -> dict[str, Value]:
    """Record a search. It raises SearchFailedError if SciPy's solver fails here.

    `fields` may be a function of what SciPy has found, which is None while a loop is staged.
    """
    primitive, given = Search(method, functions, operands), [*operands]
    given += [x for f in functions for x in f.data]
    try:
        found = None if is_speculating() else primitive.by_scipy(*map(concrete, given))
    except Exception as error:
        raise SearchFailedError from error
    primitive = primitive.with_fields(fields(found) if callable(fields) else fields, found)
    return dict(zip(primitive.fields, primitive.recorded(*given), strict=True))


def inexactness(graph: Graph) -> float:
    """How far from the plain function's its solvers may take a graph's value, or 0 for none."""
    found = [entry.primitive for entry in at_every_depth(graph.instructions)]
    return max([x.method.inexactness() for x in found if isinstance(x, Search)], default=0)


class Solution(Solver):
    """Passes on its first operands, which a search has found, with the derivatives of a problem.

    Differentiating it only notes a further sweep, so that the code can be made for the order that
    turns out to be needed.
    """

    sweeps: Sweeps = ()

    def __init__(
        self, name: str, graphs: Sequence[Graph], found: Sequence[Value], others: Sequence[Value]
    ) -> None:
        self.own_types = list(map(type_of, [*found, *others]))
        super().__init__(name, graphs, self.own_types, list(map(type_of, found)))

    @property
    def is_trivial(self) -> bool:
        return not self.sweeps

    def settings(self) -> object:
        return self.sweeps

    def build(self, *operands: Value) -> Sequence[Value]:
        return self.derivative(*operands) if self.sweeps else operands[: len(self._types[1])]

    def derivative(self, *operands: Value) -> Sequence[Value]:
        return applied(swept(graph_from(self.nearby, self.own_types), self.sweeps), *operands)

    def nearby(self, *operands: Value) -> Sequence[Value]:
        """The solution as a formula, whose derivatives are exact up to the number of sweeps."""
        raise NotImplementedError

    def further(self, sweep: Forward | Backward) -> Self:
        return self.changed(sweeps=(*self.sweeps, sweep), _types=sweep.types(*self._types))


@push_compound.register
def _(one: Solution, entry: Instruction, given: Sequence[Value | None], sweep: Sweep) -> ByResult:
    tangents = {i: x for i, x in enumerate(given) if x is not None}
    derivative = one.further(Forward(tuple(tangents), sweep.batch))
    return dict(enumerate(derivative(*entry.operands, *tangents.values())))


@pull_compound.register
def pull_solution(
    one: Solution, entry: Instruction, cotangents: ByResult, sweep: Reverse
) -> dict[int, Value]:
    moved = tuple([i for i, x in enumerate(entry.operands) if entry.tape.varies(x)])
    derivative = one.further(Backward(moved, tuple(cotangents), sweep.batch))
    return dict(zip(moved, derivative(*entry.operands, *cotangents.values()), strict=True))
