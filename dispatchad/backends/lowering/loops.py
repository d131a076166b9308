"""A loop as steps that repeat, over a state that stays in one place."""

import math

import numpy as np

from dispatchad.backends.lowering.buffers import View, constant_view, temporary, whole
from dispatchad.backends.lowering.instructions import Lowering, lower_compound
from dispatchad.backends.lowering.layouts import one_of
from dispatchad.backends.lowering.steps import Repeat, Step
from dispatchad.ir import INDEX, INPUT, Instruction, Value
from dispatchad.ir.loop import RUNNING, Loop
from dispatchad.primitives import arithmetic, indexing, layout
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.windows import read_window

_INDEXED = (indexing.take, indexing.scatter, indexing.scatter_add)


@lower_compound.register
def _(loop: Loop, outer: Lowering, time: int) -> list[View]:
    entry, *results = outer.entries[time : time + 1 + len(loop.body.outputs)]
    # A branch need not update a number that nothing reads afterwards, such as its flag.
    state = {
        i: _state(outer, time, i, final)
        for i, final in enumerate(results[: loop.size])
        if not _is_branch(loop) or final.shape or outer.is_used(final)
    }
    stacks = [outer.fresh(stack, may_turn=False) for stack in results[loop.size :]]
    invariants = {
        i: _invariant(outer, x, loop, loop.parameters[i])
        for i, x in enumerate(entry.operands)
        if i not in state
    }
    parameters = [view for _, view in sorted((state | invariants).items())]
    outer.steps.append(_Body(loop, outer, state).repeated(parameters, stacks))
    return parameters[: loop.size] + stacks


def _is_branch(loop: Loop) -> bool:
    return loop.stops and loop.count == 1


def _state(outer: Lowering, time: int, position: int, final: Instruction) -> View:
    """Where a part of a loop's state lives. It is in C order, as a computed index needs."""
    entry = outer.entries[time]
    view, is_spare = outer.operand(entry.operands[position]), outer.is_spare(entry, position, time)
    if type(view) is not View or not is_spare or view != whole(view.buffer, final.shape):
        return outer.copy(outer.fresh(final, may_turn=False), view)
    outer.holder[view.buffer] = final
    return view


def _invariant(outer: Lowering, x: Value, loop: Loop, parameter: Instruction) -> View:
    """A loop that stops may read little of an array, so it gets a copy only where it must."""
    if type(x) is not Instruction:
        return constant_view(np.asarray(x))
    if loop.stops and (outer.views[x].is_flat or _is_branch(loop) or not _merges(loop, parameter)):
        return outer.views[x]
    return outer.in_c_order(x)


def _merges(loop: Loop, parameter: Instruction) -> bool:
    """Whether the body treats several of its axes as one, which takes C order."""
    for entry in loop.body.instructions:
        inner = entry.primitive
        for position in (i for i, x in enumerate(entry.operands) if x is parameter):
            if inner in (read_window, layout.reshape) or entry.params.get("span", 1) > 1:
                return True
            if isinstance(inner, Loop) and _merges(inner, inner.parameters[position]):
                return True
    return False


def _within_range(step: Step | Repeat[Step]) -> Step | Repeat[Step]:
    """Native code trusts a constant index, but one that a body imports has only a guard."""
    if isinstance(step, Repeat) or step.primitive not in _INDEXED:
        return step
    *others, index = step.operands
    if type(index) is not View or index.buffer.constant is None:
        return step
    length = math.prod(indexing.split_shape(others[0].shape, **step.params)[1])
    given = index.array(index.buffer.constant)
    if not length or ((given >= 0) & (given < length)).all():
        return step
    return step._replace(operands=(*others, constant_view(np.asarray(given.clip(0, length - 1)))))


class _Body(Lowering):
    def __init__(self, loop: Loop, outer: Lowering, state: dict[int, View]) -> None:
        """`state` has the place of each part that the body updates, by its position."""
        updated = [loop.updated[i] for i in state]
        super().__init__(loop.body.instructions, updated, outer.for_vectors, outer.constants)
        self._loop, self._state = loop, list(state.values())
        self.holder.update({view.buffer: loop.state[i] for i, view in state.items()})
        self._stacks: dict[int, list[View]] = {}  # those that each emitted value goes to, by `id`
        if _is_branch(loop):
            self._counter = constant_view(np.zeros((), INDEX))
        else:
            self._counter = outer.copy(temporary((), INDEX), INDEX.type(0))

    def repeated(self, parameters: list[View], stacks: list[View]) -> Repeat[Step]:
        loop, counter = self._loop, self._counter
        self.views.update(zip(loop.body.inputs, [counter, *parameters], strict=True))
        self._iterate(stacks)
        changing = [view.buffer for view in (*self._state, *stacks)]
        constant = [view.buffer for view in parameters if view.buffer not in changing]
        if not _is_branch(loop):
            self.steps.append(Step(arithmetic.add, counter, (counter, INDEX.type(1)), {}))
            changing.insert(0, counter.buffer)
        steps, flag = list(map(_within_range, self.steps)), None
        if loop.stops:
            flag = parameters[RUNNING]
        return Repeat(loop.count, steps, constant, changing, flag, [x.buffer for x in stacks])

    def _iterate(self, stacks: list[View]) -> None:
        for y, stack in zip(self._loop.emitted, stacks, strict=True):
            self._stacks.setdefault(id(y), []).append(stack)
        for y in self._loop.emitted:
            if type(y) is not Instruction or y.primitive is INPUT:
                self.on_computed(y)
        self.run()
        self._advance()

    def is_used(self, y: Instruction) -> bool:
        return super().is_used(y) or id(y) in self._stacks

    def _lower(self, entry: Instruction, time: int) -> None:
        is_pure = type(entry.primitive) is Elementwise and not entry.primitive.can_fail
        if self.is_used(entry) or not is_pure:
            super()._lower(entry, time)

    def on_computed(self, y: Value) -> None:
        for stack in self._stacks.pop(id(y), ()):
            if _is_branch(self._loop):
                self.copy(whole(stack.buffer, y.shape), self.operand(y))
            else:
                operands = (stack, self.operand(y), self._counter)
                self.steps.append(Step(indexing.scatter, stack, operands, one_of(y.shape)))

    def _advance(self) -> None:
        """Give the state its next values, all of which are read before any is written."""
        own, moves = {view.buffer for view in self._state}, []
        for storage, source in zip(self._state, map(self.operand, self.outputs), strict=True):
            if type(source) is View and source.buffer in own:
                if source == storage:
                    continue
                source = self.copy(temporary(source.shape, source.dtype), source)
            moves.append((storage, source))
        for storage, source in moves:
            self.copy(storage, source)
