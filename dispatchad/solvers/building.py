"""Writing an algorithm as a graph: functions, `while` loops, branches and scans."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from dispatchad.ir import INDEX, Graph, Instruction, Operand, Shape, Tape, Value, dtype_of, shape_of
from dispatchad.ir.graph import graph_of
from dispatchad.ir.loop import Loop, record_loop
from dispatchad.ir.nesting import suspended
from dispatchad.ir.primitive import Type
from dispatchad.ir.walks import apply_again
from dispatchad.primitives import ufuncs
from dispatchad.primitives.arithmetic import cast, stop_gradient, where, with_slope_of
from dispatchad.primitives.indexing import concatenate, part_along, scatter, take
from dispatchad.primitives.layout import broadcast_to, raveled, reduce_sum, reshape_to
from dispatchad.primitives.reductions import reduce_max
from dispatchad.transforms.loops.vectorising import vectorised
from dispatchad.transforms.optimise.simplify import SimplifyingTape

FLOAT = np.dtype(float)
SCALAR: Type = ((), FLOAT)
EPSILON = float(np.finfo(float).eps)
ENDLESS = 1 << 40  # as the limit of a loop
# A named tuple of values.
State = TypeVar("State", bound=tuple[Any, ...])

_tape: ContextVar[Tape | None] = ContextVar("dispatchad_building", default=None)


def type_of(x: Operand) -> Type:
    return shape_of(x), dtype_of(x)


def on_tape(tape: Tape, build: Callable[..., Sequence[Operand]], *given: object) -> list[Value]:
    token = _tape.set(tape)
    try:
        return list(map(as_value, build(*given)))
    finally:
        _tape.reset(token)


def current_tape() -> Tape:
    tape = _tape.get()
    assert tape is not None
    return tape


def as_value(x: Operand) -> Value:
    """A Python number as a NumPy scalar."""
    value: Any = x if hasattr(x, "dtype") else np.array(x)[()]
    return value  # type: ignore[no-any-return]


# What the parts of a state start from.
ZERO, FALSE, TRUE = as_value(0.0), as_value(False), as_value(True)
NO_STEPS = as_value(INDEX.type(0))


def graph_from(
    build: Callable[..., Sequence[Operand]], types: Iterable[Type], active: Iterable[int] = ()
) -> Graph:
    """What `build` does with inputs of these types. It must read no other instruction."""
    tape, moving = SimplifyingTape(), set(active)
    inputs = [tape.add_input(*kind, i in moving) for i, kind in enumerate(types)]
    with suspended(), np.errstate(all="ignore"):
        graph = graph_of(tape, on_tape(tape, build, *inputs))
    tape.release()
    return graph


def applied(graph: Graph, *inputs: Operand) -> list[Value]:
    tape = _tape.get()
    return graph.evaluate(map(as_value, inputs), apply_again if tape is None else tape.apply)


@dataclasses.dataclass(frozen=True)
class Function:
    """A graph of a solver's variables and then its `data`: the other values that it reads."""

    graph: Graph
    data: tuple[Value, ...]

    def __call__(self, *variables: Operand) -> Value:
        return applied(self.graph, *variables, *self.data)[0]

    @property
    def variables(self) -> list[Type]:
        return list(map(type_of, self.graph.inputs[: len(self.graph.inputs) - len(self.data)]))

    @property
    def output(self) -> Value:
        return self.graph.outputs[0]


def composed(build: Callable[..., Value], variables: Sequence[Type], *parts: Function) -> Function:
    """The function `build(*parts, *variables)`, which reads all the data of its parts."""
    data = {id(x): x for part in parts for x in part.data}

    def whole(*inputs: Value) -> list[Value]:
        own = dict(zip(data, inputs[len(variables) :], strict=True))
        bound = [Function(f.graph, tuple([own[id(x)] for x in f.data])) for f in parts]
        return [build(*bound, *inputs[: len(variables)])]

    graph = graph_from(whole, [*variables, *map(type_of, data.values())])
    return Function(graph, tuple(data.values()))


def constant(x: Value) -> Function:
    """A function of no variables."""
    return Function(graph_from(lambda x: [x], [type_of(x)]), (x,))


def _like(values: Iterable[Operand], others: Iterable[Value]) -> list[Value]:
    pairs = zip(values, others, strict=True)
    return [broadcast_to(cast(as_value(x), like.dtype), like.shape) for x, like in pairs]


def repeat_while(
    start: State,
    proceeds: Callable[[State], Value],
    step: Callable[[State], State],
    limit: int = ENDLESS,
) -> State:
    """The last state. Whatever does not depend on the state is computed before the loop."""
    state_of: Callable[..., State] = type(start)

    def iteration(counter: Value, now: Sequence[Value]) -> list[Value]:
        after = _like(step(state_of(*now[2:])), now[2:])
        return [proceeds(state_of(*after)), counter + 1, *after]

    initial = list(map(as_value, [proceeds(start), INDEX.type(0), *start]))
    return state_of(*_loop(limit, initial, iteration, stops=True)[2:])


def when(
    flag: Operand,
    compute: Callable[..., Sequence[Operand]],
    given: Sequence[Operand],
    otherwise: Sequence[Operand],
) -> list[Value]:
    """`compute(*given) if flag else otherwise`. Only what follows from `given` is skipped."""

    def iteration(counter: Value, now: Sequence[Value]) -> list[Value]:
        found = compute(*[current_tape().imported(as_value(x)) for x in given])
        return [FALSE, NO_STEPS + 1, *_like(found, now[2:])]

    return _loop(1, list(map(as_value, [flag, INDEX.type(0), *otherwise])), iteration, True)[2:]


def scan(
    count: int, start: Sequence[Operand], step: Callable[..., Sequence[Operand]]
) -> list[Value]:
    """`step(counter, *state)` gives the next state, then items. Returns the state and stacks."""

    def iteration(counter: Value, now: Sequence[Value]) -> list[Value]:
        found = step(counter, *now)
        return [*_like(found[: len(now)], now), *map(as_value, found[len(now) :])]

    return _loop(count, list(map(as_value, start)), iteration, stops=False)


def mapped(function: Callable[..., Sequence[Operand]], *stacks: Value) -> list[Value]:
    """Stacks of what `function` gives for each row of some stacks, all at once if possible."""
    stacked = scan(stacks[0].shape[0], [], lambda i: function(*[row(x, i) for x in stacks]))
    assert type(stacked[0]) is Instruction
    entry = stacked[0].source
    assert isinstance(entry.primitive, Loop)
    return vectorised(entry.primitive, entry.operands) or stacked


def _loop(
    count: int, initial: list[Value], iteration: Callable[..., Sequence[Operand]], stops: bool
) -> list[Value]:
    results = record_loop(
        current_tape(), count, initial, lambda tape, *given: on_tape(tape, iteration, *given), stops
    )
    return list(results)


def row(x: Value, index: Operand) -> Value:
    if type(index) is int:
        return part_along(x, -len(x.shape), index)
    return take(x, index, span=1, after=len(x.shape) - 1)


def with_row(x: Value, index: Value, value: Operand) -> Value:
    value = broadcast_to(cast(as_value(value), x.dtype), shape_of(index) + x.shape[1:])
    return scatter(x, value, index, span=1, after=len(x.shape) - 1)


def size_of(x: Operand) -> int:
    return int(np.prod(shape_of(x)))


def packed(pieces: Sequence[Operand]) -> Value:
    flat = [raveled(cast(as_value(x), FLOAT)) for x in pieces]
    return flat[0] if len(flat) == 1 else concatenate(flat, -1) if flat else np.zeros(0)


def piece(vector: Value, start: int, shape: Shape) -> Value:
    """The array of `shape` that begins at `start` in a packed vector."""
    if not shape:
        return part_along(vector, -1, start)
    return reshape_to(part_along(vector, -1, range(start, start + int(np.prod(shape)))), shape)


def unpacked(vector: Value, types: Iterable[Type]) -> list[Value]:
    found, start = [], 0
    for shape, dtype in types:
        found.append(cast(piece(vector, start, shape), dtype))
        start += size_of(found[-1])
    return found


def _all_axes(x: Value) -> Shape:
    return tuple(range(-len(x.shape), 0))


def total(x: Value) -> Value:
    return reduce_sum(x, axes=_all_axes(x)) if x.shape else x


def largest(x: Value) -> Value:
    return reduce_max(x, axes=_all_axes(x)) if x.shape else x


def norm(x: Value) -> Value:
    return ufuncs.sqrt(total(x * x))


def any_of(mask: Value) -> Value:
    return largest(mask)


def all_of(mask: Value) -> Value:
    return ufuncs.logical_not(any_of(ufuncs.logical_not(mask))) if mask.shape else mask


def both(first: Value, *flags: Value) -> Value:
    return ufuncs.logical_and(first, both(*flags)) if flags else first


def either(first: Value, *flags: Value) -> Value:
    return ufuncs.logical_or(first, either(*flags)) if flags else first


def clipped(x: Value, low: Operand, high: Operand) -> Value:
    """NaN gives `low`."""
    return ufuncs.fmin(ufuncs.fmax(x, low), high)


def chosen(flag: Operand, yes: State, no: State) -> State:
    state_of: Callable[..., State] = type(yes)
    return state_of(*[a if a is b else where(flag, a, b) for a, b in zip(yes, no, strict=True)])


def frozen(x: Value) -> Value:
    return stop_gradient(x) if x.dtype.kind in "fc" else x


def change_in(x: Value) -> Value:
    """Zero, with the derivatives of `x`."""
    return with_slope_of(np.zeros(x.shape, x.dtype)[()], x) if type(x) is Instruction else 0 * x
