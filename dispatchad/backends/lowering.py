"""From a program to steps over memory.

Slices, transposes and the like become views. A write happens in place unless the old array is
still needed; a slice that would be the only obstacle is copied out instead.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dispatchad.backends.buffers import Buffer, View, constant_view, temporary, whole
from dispatchad.backends.steps import COPY, Lowered, Repeat, Step
from dispatchad.primitives import arithmetic, indexing, layout
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.region import along
from dispatchad.primitives.windows import WINDOWS, read_window
from dispatchad.tape import Instruction, Shape, Value
from dispatchad.transforms.constants import compact
from dispatchad.transforms.loops.instruction import INDEX, is_loop
from dispatchad.transforms.program import Program

_VIEWS = frozenset({indexing.read, layout.transpose, layout.broadcast, layout.reshape})
# An innermost axis shorter than this wastes vector lanes.
_SHORT_AXIS = 8
_WORTH_REORDERING = 64


def lower(program: Program, for_vectors: bool = False) -> Lowered:
    """With `for_vectors`, arrays are laid out so that their innermost axis is a long one."""
    lowering = _Lowering(program.instructions, program.outputs, for_vectors, {})
    inputs = [
        whole(Buffer(math.prod(x.shape), x.dtype, input=position), x.shape)
        for position, x in enumerate(program.inputs)
    ]
    lowering.views.update(zip(program.inputs, inputs, strict=True))
    lowering.run()
    return Lowered(inputs, lowering.steps, lowering.output_views())


class _Lowering:
    """Lowers a program, or the body of one of its loops."""

    def __init__(
        self,
        entries: Sequence[Instruction],
        outputs: Sequence[Value],
        for_vectors: bool,
        constants: dict[tuple[int, bool | None], View],
    ) -> None:
        self.entries, self.outputs, self.for_vectors = entries, outputs, for_vectors
        self.constants = constants
        self.steps: list[Step | Repeat] = []
        self.views: dict[Instruction, View] = {}
        # In a body: by `id`, the stacks that a value goes to, with the view of the counter.
        self.stacks: dict[int, list[tuple[View, View]]] = {}
        # Times are positions in the program.
        self.last_read: dict[Instruction, int] = {}
        self.last_needed: dict[Instruction, int] = {}  # also through views of it
        self.written_at: dict[Instruction, int] = {}
        self.viewed_until: dict[Buffer, int] = {}
        self.holder: dict[Buffer, Instruction] = {}
        self._find_uses()

    def _find_uses(self) -> None:
        entries, last_read, last_needed = self.entries, self.last_read, self.last_needed
        for y in self.outputs:
            if type(y) is Instruction:
                last_read[y] = last_needed[y] = len(entries)
        for time in range(len(entries) - 1, -1, -1):
            entry = entries[time]
            until = last_needed.get(entry, time) if entry.primitive in _VIEWS else time
            for x in entry.operands:
                if type(x) is Instruction:
                    last_read.setdefault(x, time)
                    if last_needed.get(x, -1) < until:
                        last_needed[x] = until
            if entry.primitive.writes and type(entry.operands[0]) is Instruction:
                self.written_at.setdefault(entry.operands[0], time)

    def run(self) -> None:
        for time, entry in enumerate(self.entries):
            if is_loop(entry):
                self._loop(entry, time)
                continue
            if entry.primitive in _VIEWS:
                view = self._view(entry)
            elif entry.primitive.writes:
                view = self._write(entry, time)
            elif entry.primitive is read_window:
                view = self._read_window(entry)
            elif entry.primitive is indexing.join:
                view = self._join(entry)
            else:
                view = self._compute(entry)
            self.views[entry] = view
            self._emit(entry)

    def output_views(self) -> list[View]:
        outputs = [self._output(y) for y in self.outputs]
        if self.for_vectors:
            for place in range(1, len(outputs)):
                outputs[place] = self._alone(outputs[place], outputs[:place])
        return outputs

    def _loop(self, entry: Instruction, time: int) -> None:
        loop, size = entry.primitive, len(entry.primitive.state)
        results = [self._state(entry, position, time) for position in range(size)]
        results += [self._fresh(stack, may_roll=False) for stack in loop.results[size:]]
        invariants = [self._in_c_order(self.views[x]) for x in entry.operands[size:]]
        counter = self._copy(temporary((), INDEX), INDEX.type(0))
        body = _Lowering(loop.instructions, loop.updated, self.for_vectors, self.constants)
        body.run_as_body(loop, counter, results, invariants)
        changing = [view.buffer for view in (counter, *results)]
        self.steps.append(Repeat(loop.count, body.steps, [x.buffer for x in invariants], changing))
        self.views.update(zip(loop.results, results, strict=True))
        for x in loop.results:
            self._emit(x)

    def _state(self, entry: Instruction, position: int, time: int) -> View:
        """Where a part of a loop's state lives. It is in C order, as a computed index needs."""
        initial, final = entry.operands[position], entry.primitive.results[position]
        view: View = self._operand(initial)
        if not self._is_spare(entry, position, time) or view != whole(view.buffer, final.shape):
            return self._copy(self._fresh(final, may_roll=False), view)
        self.holder[view.buffer] = final
        return view

    def _is_spare(self, entry: Instruction, position: int, time: int) -> bool:
        """Whether `entry` may overwrite one of its operands."""
        x = entry.operands[position]
        return (
            type(x) is Instruction
            and self.holder.get(self.views[x].buffer) is x
            and self.last_read[x] == time
            and self.viewed_until.get(self.views[x].buffer, -1) < time
            and sum(other is x for other in entry.operands) == 1
        )

    def _in_c_order(self, view: View) -> View:
        return view if view.is_flat else self._copy(temporary(view.shape, view.dtype), view)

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
            axes = _one_of(y.shape)
            self.steps.append(
                Step(indexing.scatter, stack, (stack, self._operand(y), counter), axes)
            )

    def _advance(self, state: list[View]) -> None:
        """Give the state its next values, all of which are read before any is written."""
        own, moves = {view.buffer for view in state}, []
        for storage, source in zip(state, map(self._operand, self.outputs), strict=True):
            if type(source) is View and source.buffer in own:
                if source == storage:
                    continue
                source = self._copy(temporary(source.shape, source.dtype), source)
            moves.append((storage, source))
        for storage, source in moves:
            self._copy(storage, source)

    def _operand(self, x: Value, rolled: bool = False, repeats: bool = True) -> Any:
        if type(x) is Instruction:
            return self.views[x]
        if type(x) is not np.ndarray or not x.shape:
            return np.asarray(x)[()]
        if not repeats:
            return constant_view(x) if 0 in x.strides else self._constant(x, x, False)
        return self._constant(x, None, rolled)

    def _constant(self, x: Any, stored: Any, rolled: bool) -> View:
        key = (id(x), rolled if stored is None else None)
        if key not in self.constants:
            stored = np.asarray(compact(x)) if stored is None else stored
            rolled = rolled and stored.ndim > 1
            if stored.ndim == 2 and stored.flags.fnc:
                rolled = True  # the transpose of a stored matrix needs no copy
            self.constants[key] = constant_view(stored, rolled).stretched(x.shape)
        return self.constants[key]

    def _fresh(
        self, entry: Instruction, like: tuple[Value, ...] = (), may_roll: bool = True
    ) -> View:
        shape, size = entry.shape, math.prod(entry.shape)
        rolled = False
        if (
            self.for_vectors
            and may_roll
            and len(shape) > 1
            and size >= _WORTH_REORDERING
            and shape[0] >= 4
        ):
            peers = [
                self.views[x] for x in like if type(x) is Instruction and x.shape[:1] == shape[:1]
            ]
            rolled = any(map(_is_rolled, peers)) or _last_length(shape) < min(_SHORT_AXIS, shape[0])
        view = whole(Buffer(size, entry.dtype), shape, rolled)
        self.holder[view.buffer] = entry
        return view

    def _copy(self, out: View, source: Any) -> View:
        self.steps.append(Step(COPY, out, (source,), {}))
        return out

    def _compute(self, entry: Instruction) -> View:
        primitive = entry.primitive
        maps = type(primitive) is Elementwise or primitive in _KEEPS_LAYOUT
        out = self._fresh(entry, entry.operands if maps else ())
        # A table that is indexed along several axes at once must be stored in full.
        repeats = maps and entry.params.get("span", 1) == 1
        operands = [
            self._operand(x, _is_rolled(out) and np.ndim(x) == entry.ndim, repeats)
            if type(x) is not Instruction
            else self.views[x]
            for x in entry.operands
        ]
        self.steps.append(Step(primitive, out, tuple(operands), entry.params))
        return out

    def _read_window(self, entry: Instruction) -> View:
        x, shift = map(self._operand, entry.operands)
        out, at = self._fresh(entry, may_roll=False), entry.params["at"]
        self.steps.append(
            Step(indexing.take, out, (self._in_c_order(x).windows(at), shift), _one_of(at.shape))
        )
        return out

    def _view(self, entry: Instruction) -> View:
        source = self.views[entry.operands[0]]
        if entry.primitive is indexing.read:
            view: View | None = source.part(entry.params["at"])
        elif entry.primitive is layout.transpose:
            view = source.permuted(layout.full_order(entry.params["order"], len(source.shape)))
        elif entry.primitive is layout.broadcast:
            view = source.stretched(entry.shape)
        else:
            view = source.reshaped(entry.shape)
        if view is None:
            buffer = Buffer(math.prod(entry.shape), entry.dtype)
            self._copy(whole(buffer, source.shape), source)
            return whole(buffer, entry.shape)
        until = self.last_needed.get(entry, -1)
        overwritten = self.written_at.get(self.holder.get(view.buffer), until + 1)  # type: ignore[arg-type]
        if overwritten <= until and entry.primitive is indexing.read:
            return self._copy(self._fresh(entry, entry.operands), view)
        # A view of this one answers for itself: it may yet be copied out.
        until = self.last_read.get(entry, -1)
        self.viewed_until[view.buffer] = max(self.viewed_until.get(view.buffer, -1), until)
        return view

    def _write(self, entry: Instruction, time: int) -> View:
        base, *others = entry.operands
        out: View = self._operand(base)
        is_window = entry.primitive in WINDOWS
        if not self._is_spare(entry, 0, time) or (is_window and not out.is_flat):
            out = self._copy(self._fresh(entry, entry.operands, may_roll=not is_window), out)
        self.holder[out.buffer] = entry
        operands = [self._operand(x, _is_rolled(out)) for x in others]
        if entry.primitive is indexing.update:
            self._copy(out.part(entry.params["at"]), operands[0])
        elif entry.primitive is indexing.accumulate:
            part = out.part(entry.params["at"])
            self.steps.append(Step(arithmetic.add, part, (part, operands[0]), {}))
        elif is_window:
            windows, axes = out.windows(entry.params["at"]), _one_of(entry.params["at"].shape)
            self.steps.append(Step(WINDOWS[entry.primitive], windows, (windows, *operands), axes))
        else:
            self.steps.append(Step(entry.primitive, out, (out, *operands), entry.params))
        return out

    def _join(self, entry: Instruction) -> View:
        is_output = self.last_needed.get(entry) == len(self.entries)
        out = self._fresh(entry, entry.operands, may_roll=not is_output)
        for piece, part in zip(entry.operands, entry.params["parts"], strict=True):
            at = along(entry.shape, entry.params["axis"], part)
            self._copy(out.part(at), self._operand(piece, _is_rolled(out)))
        return out

    def _output(self, y: Value) -> View:
        view = self._operand(y)
        if type(view) is not View:
            return constant_view(np.asarray(view))
        if view.buffer.input < 0:
            return view
        return self._copy(temporary(view.shape, view.dtype), view)

    def _alone(self, view: View, earlier: list[View]) -> View:
        """A derivative as a whole buffer of its own in C order, which a result can stand in for."""
        size = math.prod(view.shape)
        is_whole = view.buffer.size == size and view.reshaped((size,)) == whole(
            view.buffer, (size,)
        )
        if size <= 1 or (
            is_whole
            and view.buffer.constant is None
            and all(x.buffer is not view.buffer for x in earlier)
        ):
            return view
        return self._copy(temporary(view.shape, view.dtype), view)


_KEEPS_LAYOUT = frozenset({arithmetic.convert, layout.reduce_sum, indexing.take})


def _one_of(shape: Shape) -> dict[str, int]:
    """The parameters that index a stack of values of `shape`."""
    return {"span": 1, "after": len(shape)}


def _last_length(shape: Shape) -> int:
    return next((length for length in reversed(shape[1:]) if length > 1), shape[0])


def _is_rolled(view: View) -> bool:
    """Whether the first of several long axes is the innermost."""
    return (
        len(view.shape) > 1
        and view.strides[0] == 1
        and view.shape[0] > 1
        and any(n > 1 and s for n, s in zip(view.shape[1:], view.strides[1:], strict=True))
    )
