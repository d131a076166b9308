"""A loop as steps that repeat, over a state that stays in one place."""

from typing import Any

from dispatchad.backends.lowering.buffers import View, temporary, whole
from dispatchad.backends.lowering.instructions import Lowering
from dispatchad.backends.lowering.layouts import one_of
from dispatchad.backends.lowering.steps import Repeat, Step
from dispatchad.ir import Instruction, Value
from dispatchad.primitives import arithmetic, indexing
from dispatchad.tracking.conditions import INDEX
from dispatchad.transforms.loops.instruction import is_loop, made_by


class WithLoops(Lowering):
    """Lowers a program, or the body of one of its loops."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # In a body: by `id`, the stacks that a value goes to, with the view of the counter.
        self.stacks: dict[int, list[tuple[View, View]]] = {}

    def run(self) -> None:
        for time, entry in enumerate(self.entries):
            (self._loop if is_loop(entry) else self.lower)(entry, time)
            for y in made_by([entry]) if self.stacks else ():
                self._emit(y)

    def _loop(self, entry: Instruction, time: int) -> None:
        loop, size = entry.primitive, len(entry.primitive.state)
        results = [self._state(entry, position, time) for position in range(size)]
        results += [self._fresh(stack, may_roll=False) for stack in loop.results[size:]]
        invariants = [self._in_c_order(self.views[x]) for x in entry.operands[size:]]
        counter = self.copy(temporary((), INDEX), INDEX.type(0))
        body = WithLoops(loop.instructions, loop.updated, self.for_vectors, self.constants)
        body.run_as_body(loop, counter, results, invariants)
        changing = [view.buffer for view in (counter, *results)]
        self.steps.append(Repeat(loop.count, body.steps, [x.buffer for x in invariants], changing))
        self.views.update(zip(loop.results, results, strict=True))

    def _state(self, entry: Instruction, position: int, time: int) -> View:
        """Where a part of a loop's state lives. It is in C order, as a computed index needs."""
        initial, final = entry.operands[position], entry.primitive.results[position]
        view: View = self.operand(initial)
        if not self._is_spare(entry, position, time) or view != whole(view.buffer, final.shape):
            return self.copy(self._fresh(final, may_roll=False), view)
        self.holder[view.buffer] = final
        return view

    def run_as_body(
        self, loop: Any, counter: View, results: list[View], invariants: list[View]
    ) -> None:
        state = results[: len(loop.state)]
        self.views.update(zip(loop.parameters, state + invariants, strict=True))
        self.views[loop.counter] = counter
        self.holder.update(zip([view.buffer for view in state], loop.state, strict=True))
        for y, stack in zip(loop.emitted, results[len(state) :], strict=True):
            self.stacks.setdefault(id(y), []).append((stack, counter))
        for y in loop.emitted:
            if type(y) is not Instruction or y.primitive is None:
                self._emit(y)
        self.run()
        self._advance(state)
        self.steps.append(Step(arithmetic.add, counter, (counter, INDEX.type(1)), {}))

    def _emit(self, y: Value) -> None:
        """Put `y` on its stacks at once, before anything can overwrite it."""
        for stack, counter in self.stacks.pop(id(y), ()):
            axes = one_of(y.shape)
            self.steps.append(
                Step(indexing.scatter, stack, (stack, self.operand(y), counter), axes)
            )

    def _advance(self, state: list[View]) -> None:
        """Give the state its next values, all of which are read before any is written."""
        own, moves = {view.buffer for view in state}, []
        for storage, source in zip(state, map(self.operand, self.outputs), strict=True):
            if type(source) is View and source.buffer in own:
                if source == storage:
                    continue
                source = self.copy(temporary(source.shape, source.dtype), source)
            moves.append((storage, source))
        for storage, source in moves:
            self.copy(storage, source)
