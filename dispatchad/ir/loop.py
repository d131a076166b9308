"""The loop instruction, and how one is recorded."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dispatchad.cpython import Line
from dispatchad.ir.compound import Compound, Restriction
from dispatchad.ir.graph import Graph, copied, extracted
from dispatchad.ir.instruction import BOOL, INDEX, Array, Instruction, Value
from dispatchad.ir.primitive import Type
from dispatchad.ir.tape import Tape
from dispatchad.ir.walks import Apply, backward_slice, compute, with_derivative

# Records one iteration, given the body's tape, the counter and the state. It returns the next state
# and then the values to emit. Whatever depends on neither argument lands outside the loop,
# so what comes from outside goes through the tape's `imported` if the loop may never run.
Iteration: TypeAlias = Callable[[Tape, Value, Sequence[Value]], Sequence[Value]]


RUNNING, STEPS = 0, 1


class Loop(Compound):
    """Runs its body `count` times, or if it `stops`, up to that many.

    The operands are the initial state, then the invariants: values that the body only reads. The
    results are the final state, then a stack of each value that the body emits. The body maps
    `(counter, *state, *invariants)` to `(*updated, *emitted)`, and `size` parts make up the state.

    The state of a loop that stops begins with `RUNNING`, a flag that is tested before each
    iteration, and `STEPS`, which starts at 0 and which the body sets to `counter + 1`. Rows of its
    stacks that no iteration reached hold any numbers. With a count of 1, such a loop is a branch.

    A `while` has no count of its own, so `count` is only a limit. `capacity` is then the number of
    iterations for which a reverse sweep makes room at first.
    """

    def __init__(
        self, count: int, body: Graph, size: int, stops: bool = False, capacity: int | None = None
    ) -> None:
        super().__init__("loop", [body], capacity or count)
        self.count, self.body, self.size = count, body, size
        self.stops, self.capacity = stops, capacity
        self.lines: dict[Instruction, Line] = {}  # of a staged body's tests and poles
        self.counter, self.parameters = body.inputs[0], body.inputs[1:]
        self.state, self.invariants = self.parameters[:size], self.parameters[size:]
        self.updated, self.emitted = body.outputs[:size], body.outputs[size:]
        # In a nest of loops, each level would otherwise multiply the work of these two analyses.
        self._active: dict[tuple[bool, ...], set[Instruction]] = {}
        self._restricted: dict[tuple[frozenset[int], bool], Restriction] = {}

    def __repr__(self) -> str:
        if not self.stops:
            return f"loop[count={self.count}, state={self.size}]"
        capacity = f", capacity={self.capacity}" if self.capacity else ""
        kind = "branch[" if self.count == 1 else f"while[limit={self.count}{capacity}, "
        return f"{kind}state={self.size}]"

    def types(self) -> tuple[list[Type], list[Type]]:
        stacks = [((self.count, *y.shape), y.dtype) for y in self.emitted]
        return _types(self.parameters), _types(self.state) + stacks

    def is_well_typed(self) -> bool:
        has_counter = _types([self.counter]) == [((), INDEX)]
        has_header = not self.stops or _types(self.state[:2]) == [((), BOOL), ((), INDEX)]
        is_closed = _types(self.state) == _types(self.updated)
        return self.count > 0 and has_counter and has_header and is_closed

    def iterate(self, operands: Sequence[Value], apply: Apply) -> tuple[list[Any], list[list[Any]]]:
        """Evaluate the body again and again. Returns the final state, and each stack's items."""
        state, rows = list(operands[: self.size]), []
        for counter in map(INDEX.type, range(self.count)):
            if self.stops and not state[RUNNING]:
                break
            outputs = self.body.evaluate([counter, *state, *operands[self.size :]], apply)
            state = outputs[: self.size]
            rows.append(outputs[self.size :])
        return state, [[row[i] for row in rows] for i in range(len(self.emitted))]

    def compute(self, *operands: Array) -> Sequence[Array]:
        return self.computed_by(compute, operands)

    def computed_by(self, apply: Apply, operands: Sequence[Array]) -> Sequence[Array]:
        state, emitted = self.iterate(operands, apply)
        stacks = [np.zeros(*kind) for kind in self.types()[1][self.size :]]
        for stack, items in zip(stacks, emitted, strict=True):
            stack[: len(items)] = np.reshape(items, stack[: len(items)].shape)
        return [*state, *stacks]

    def record_on(self, tape: Tape, operands: Sequence[Value]) -> Sequence[Value]:
        def iteration(inner: Tape, counter: Value, state: Sequence[Value]) -> list[Value]:
            invariants = map(inner.imported, operands[self.size :])
            return self.body.evaluate([counter, *state, *invariants], inner.apply)

        return record_loop(tape, self.count, operands[: self.size], iteration, self.stops)

    def active_values(self, operands: Sequence[bool]) -> set[Instruction]:
        """Those of the body that carry a derivative in any iteration."""
        key = tuple(operands)
        if key not in self._active:
            starts = {x for x, is_active in zip(self.parameters, key, strict=True) if is_active}
            while True:
                found = with_derivative(self.body.instructions, starts)
                pairs = zip(self.state, self.updated, strict=True)
                reached = {x for x, y in pairs if type(y) is Instruction and y in found}
                if reached <= starts:
                    break
                starts |= reached
            self._active[key] = found
        return self._active[key]

    def active_results(self, operands: Sequence[bool]) -> Sequence[bool]:
        active = self.active_values(operands)
        # If no iteration runs, the state ends as it began.
        ends = self.state + self.emitted if self.stops else self.body.outputs
        return [type(y) is Instruction and y in active for y in ends]

    def restricted(self, results: frozenset[int], with_guards: bool) -> Restriction:
        if (results, with_guards) not in self._restricted:
            self._restricted[results, with_guards] = self._restriction(set(results), with_guards)
        return self._restricted[results, with_guards]

    def _restriction(self, results: set[int], with_guards: bool) -> Restriction:
        results |= {RUNNING, STEPS} if self.stops else set()
        # A part of the state that the body reads needs its own next value too.
        while True:
            outputs = [self.body.outputs[i] for i in sorted(results)]
            found = backward_slice(self.body.instructions, outputs, None if with_guards else ())
            read = {i for i, x in enumerate(self.parameters) if x in found.needed}
            state = {i for i in read | results if i < self.size}
            if state <= results:
                break
            results |= state
        operands = sorted(state | read)
        inputs = [self.counter, *[self.parameters[i] for i in operands]]
        body = copied(inputs, found.instructions, outputs, found.restrictions).graph
        smaller = Loop(self.count, body, len(state), self.stops, self.capacity)
        return Restriction(smaller, operands, sorted(results))

    def with_graphs(self, graphs: Sequence[Graph]) -> "Loop":
        return Loop(self.count, graphs[0], self.size, self.stops, self.capacity)


def applies_solver(entry: Instruction) -> bool:
    """Whether it holds graphs and is not a loop. Only the solvers define such primitives."""
    return bool(entry.primitive.graphs) and not isinstance(entry.primitive, Loop)


def _types(values: Sequence[Value]) -> list[Type]:
    return [(x.shape, x.dtype) for x in values]


def record_loop(
    tape: Tape, count: int, initial: Sequence[Value], iteration: Iteration, stops: bool = False
) -> list[Instruction]:
    """Append a loop to `tape`, and return its results."""
    inner = type(tape)(tape.level + 1)
    inner.imports = {} if stops else None
    counter = inner.add_input((), INDEX, False)
    state = [inner.add_input(x.shape, x.dtype, False) for x in initial]
    outputs = iteration(inner, counter, state)
    body, invariants, _ = extracted(inner.inputs, inner.instructions, outputs)
    imported = [x for x, _ in (inner.imports or {}).values()]
    inner.release()
    loop = Loop(count, body, len(state), stops)
    return tape.append_compound(loop, [*initial, *imported, *invariants])
