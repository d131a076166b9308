"""The loop instruction, and how one is built.

Its operands are the initial state, then the values that its body reads from outside. Its results
are instructions of their own: the final state, then a stack of each value that the body emits.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from dispatchad.ir import Instruction, Tape, Value
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import take
from dispatchad.primitives.layout import broadcast_to
from dispatchad.tracking.conditions import BOOL, INDEX
from dispatchad.transforms.optimise.simplify import SimplifyingTape, live, without_hints

# Records one iteration, given the body's tape, the counter and the state. Returns the next state
# and the values to emit. Whatever depends on neither argument lands outside the loop by itself.
Step: TypeAlias = Callable[[Tape, Value, list[Value]], tuple[list[Value], list[Value]]]


class _Structural:
    """Stands where a primitive would. Each transform and back end treats it specially."""

    differentiable = True
    linear = writes = False
    slopes = ()


class _Result(_Structural):
    name, can_fail = "result", False


result = _Result()


@dataclasses.dataclass(eq=False)
class Loop(_Structural):
    """No two instructions share one, so a transform may change it in place."""

    name = "loop"

    count: int
    counter: Instruction
    state: list[Instruction]
    invariants: list[Instruction]
    instructions: list[Instruction]
    updated: list[Value]
    emitted: list[Value]
    results: list[Instruction] = dataclasses.field(default_factory=list)

    @property
    def can_fail(self) -> bool:
        return any(entry.primitive.can_fail for entry in self.instructions)

    @property
    def parameters(self) -> list[Instruction]:
        """What stands for each operand within the body."""
        return self.state + self.invariants

    @property
    def outputs(self) -> list[Value]:
        """What each result is made of."""
        return self.updated + self.emitted


def is_loop(entry: Instruction) -> bool:
    return type(entry.primitive) is Loop


def made_by(entries: Sequence[Instruction]) -> list[Instruction]:
    """The values that a program's instructions make. A loop makes its results."""
    return [x for one in entries for x in (one.primitive.results if is_loop(one) else [one])]


def last_uses(entries: Sequence[Instruction], outputs: Sequence[Value]) -> dict[int, int]:
    """By `id`, the position of the last instruction that reads each value. Outputs outlast all."""
    last = {id(x): time for time, entry in enumerate(entries) for x in entry.operands}
    return last | dict.fromkeys(map(id, outputs), len(entries))


def at_every_depth(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    for entry in instructions:
        yield entry
        if is_loop(entry):
            yield from at_every_depth(entry.primitive.instructions)


def item_of(stack: Value, index: Value, ndim: int) -> Value:
    """One of a stack of values that have `ndim` axes each."""
    return take(stack, index, span=1, after=ndim)


def looked_up(values: dict[Instruction, Any], operands: Sequence[Value]) -> list[Value]:
    return [values[x] if type(x) is Instruction else x for x in operands]


def repeat(tape: Tape, count: int, initial: Sequence[Value], step: Step) -> list[Instruction]:
    """Append a loop of at least one iteration to `tape`, and return its results."""
    body = SimplifyingTape(tape.level + 1)
    counter = body.add_input((), INDEX, False)
    state = [body.add_input(x.shape, x.dtype, False) for x in initial]
    updated, emitted = step(body, counter, state)
    updated = [broadcast_to(cast(y, x.dtype), x.shape) for x, y in zip(state, updated, strict=True)]
    outside: dict[Instruction, Instruction] = {}

    def inside(x: Value) -> Value:
        if type(x) is not Instruction or x.tape is body:
            return x
        if x not in outside:
            outside[x] = body.add_input(x.shape, x.dtype, False)
        return outside[x]

    instructions = live(body.instructions, updated + emitted)
    for entry in instructions:
        entry.operands = tuple(map(inside, entry.operands))
    updated, emitted = list(map(inside, updated)), list(map(inside, emitted))
    loop = Loop(count, counter, state, list(outside.values()), instructions, updated, emitted)
    entry = tape.append(loop, (*initial, *outside), {}, (), BOOL)
    add_results(entry)
    return list(loop.results)


def add_results(entry: Instruction) -> None:
    """Give a loop the results that it lacks."""
    loop = entry.primitive
    for position, y in list(enumerate(loop.outputs))[len(loop.results) :]:
        shape = y.shape if position < len(loop.state) else (loop.count, *y.shape)
        loop.results.append(entry.tape.append(result, (entry,), {}, shape, y.dtype))
    _mark_active(entry)


def is_active(x: Value) -> bool:
    return type(x) is Instruction and x.active


def _mark_active(entry: Instruction) -> None:
    """Follow the derivatives from a loop's operands, round and round its body, to its results."""
    loop = entry.primitive
    for x, operand in zip(loop.parameters, entry.operands, strict=True):
        x.active = is_active(operand)
    while True:
        for inner in loop.instructions:
            if is_loop(inner):
                _mark_active(inner)
            elif inner.primitive is not result:
                has_rule = inner.primitive.differentiable and inner.dtype.kind in "fc"
                inner.active = has_rule and any(map(is_active, inner.operands))
        pairs = zip(loop.state, loop.updated, strict=True)
        reached = [x for x, y in pairs if is_active(y) and not x.active]
        if not reached:
            break
        for x in reached:
            x.active = True
    for one, y in zip(loop.results, loop.outputs, strict=True):
        one.active = is_active(y)
    entry.active = any(one.active for one in loop.results)


def inline(tape: Tape, instructions: Sequence[Instruction], values: dict[Instruction, Any]) -> None:
    """Apply each instruction again, reading operands from `values` and adding its result."""
    for entry in instructions:
        if is_loop(entry):
            loop, operands = entry.primitive, looked_up(values, entry.operands)
            initial, step = operands[: len(loop.state)], _step_of(loop, operands)
            values.update(zip(loop.results, repeat(tape, loop.count, initial, step), strict=True))
        elif entry.primitive is not result:
            operands = looked_up(values, entry.operands)
            values[entry] = entry.primitive(*operands, **without_hints(entry.params))


def _step_of(loop: Loop, operands: list[Value]) -> Step:
    def step(body: Tape, counter: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        values = dict(zip(loop.parameters, state + operands[len(state) :], strict=True))
        values[loop.counter] = counter
        inline(body, loop.instructions, values)
        return looked_up(values, loop.updated), looked_up(values, loop.emitted)

    return step
