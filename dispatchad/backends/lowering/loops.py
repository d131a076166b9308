"""A loop as steps that repeat, over a state that stays in one place."""

from dispatchad.backends.lowering.buffers import View, temporary, whole
from dispatchad.backends.lowering.instructions import Lowering, lower_compound
from dispatchad.backends.lowering.layouts import one_of
from dispatchad.backends.lowering.steps import Repeat, Step
from dispatchad.ir import INDEX, INPUT, Instruction, Value
from dispatchad.ir.loop import Loop
from dispatchad.primitives import arithmetic, indexing


@lower_compound.register
def _(loop: Loop, outer: Lowering, time: int) -> list[View]:
    entry, *results = outer.entries[time : time + 1 + len(loop.body.outputs)]
    state = [_state(outer, time, i, final) for i, final in enumerate(results[: loop.size])]
    stacks = [outer.fresh(stack, may_roll=False) for stack in results[loop.size :]]
    invariants = [outer.in_c_order(x) for x in entry.operands[loop.size :]]
    counter = outer.copy(temporary((), INDEX), INDEX.type(0))
    steps = _Body(loop, outer, counter).lowered(state, stacks, invariants)
    changing = [view.buffer for view in (counter, *state, *stacks)]
    outer.steps.append(Repeat(loop.count, steps, [x.buffer for x in invariants], changing))
    return state + stacks


def _state(outer: Lowering, time: int, position: int, final: Instruction) -> View:
    """Where a part of a loop's state lives. It is in C order, as a computed index needs."""
    entry = outer.entries[time]
    view, is_spare = outer.operand(entry.operands[position]), outer.is_spare(entry, position, time)
    if type(view) is not View or not is_spare or view != whole(view.buffer, final.shape):
        return outer.copy(outer.fresh(final, may_roll=False), view)
    outer.holder[view.buffer] = final
    return view


class _Body(Lowering):
    def __init__(self, loop: Loop, outer: Lowering, counter: View) -> None:
        super().__init__(loop.body.instructions, loop.updated, outer.for_vectors, outer.constants)
        self._loop, self._counter = loop, counter
        self._stacks: dict[int, list[View]] = {}  # those that each emitted value goes to, by `id`

    def lowered(
        self, state: list[View], stacks: list[View], invariants: list[View]
    ) -> list[Step | Repeat[Step]]:
        loop, counter = self._loop, self._counter
        self.views.update(zip(loop.body.inputs, [counter, *state, *invariants], strict=True))
        self.holder.update(zip([view.buffer for view in state], loop.state, strict=True))
        for y, stack in zip(loop.emitted, stacks, strict=True):
            self._stacks.setdefault(id(y), []).append(stack)
        for y in loop.emitted:
            if type(y) is not Instruction or y.primitive is INPUT:
                self.on_computed(y)
        self.run()
        self._advance(state)
        self.steps.append(Step(arithmetic.add, counter, (counter, INDEX.type(1)), {}))
        return self.steps

    def on_computed(self, y: Value) -> None:
        for stack in self._stacks.pop(id(y), ()):
            operands = (stack, self.operand(y), self._counter)
            self.steps.append(Step(indexing.scatter, stack, operands, one_of(y.shape)))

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
