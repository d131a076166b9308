"""Each instruction as steps over memory.

Slices, transposes and the like become views. A write happens in place unless the old array is
still needed; a slice that would be the only obstacle is copied out instead.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from dispatchad.backends.lowering.buffers import Buffer, View, constant_view, temporary, whole
from dispatchad.backends.lowering.layouts import is_better_turned, is_turned, one_of
from dispatchad.backends.lowering.steps import COPY, Repeat, Step, StepOperand
from dispatchad.ir import Array, Compound, Instruction, Value, result
from dispatchad.ir.loop import Loop
from dispatchad.primitives import arithmetic, indexing, layout
from dispatchad.primitives.elementwise import Elementwise
from dispatchad.primitives.region import along
from dispatchad.primitives.windows import WINDOWS, read_window
from dispatchad.transforms.optimise.constants import compact

_VIEWS = frozenset({indexing.read, layout.transpose, layout.broadcast, layout.reshape})
_LARGE = 1 << 17  # elements
_IN_PLACE = (arithmetic.multiply, arithmetic.scale, arithmetic.divide)
_KEEPS_LAYOUT = frozenset({arithmetic.convert, layout.reduce_sum, indexing.take})


@functools.singledispatch
def lower_compound(primitive: Compound, lowering: "Lowering", time: int) -> list[View]:
    """Add the steps for the compound at position `time`, and return where its results are."""
    raise NotImplementedError(f"{primitive} has no lowering")


def _overwritten(entry: Instruction) -> Sequence[Value]:
    """The operands that it changes in place, if nothing else needs them."""
    if entry.primitive.graphs and isinstance(entry.primitive, Loop):
        return entry.operands[: entry.primitive.size]
    return entry.operands[:1] if entry.primitive.writes else ()


class Lowering:
    def __init__(
        self,
        entries: Sequence[Instruction],
        outputs: Sequence[Value],
        for_vectors: bool,
        constants: dict[tuple[int, bool | None], View],
    ) -> None:
        self.entries, self.outputs, self.for_vectors = entries, outputs, for_vectors
        self.constants = constants
        self.steps: list[Step | Repeat[Step]] = []
        self.views: dict[Instruction, View] = {}
        # Times are positions in the graph.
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
            for x in _overwritten(entry):
                if type(x) is Instruction:
                    self.written_at.setdefault(x, time)

    def run(self) -> None:
        for time, entry in enumerate(self.entries):
            if entry.primitive is not result:  # its compound has given it a view
                self._lower(entry, time)
            self.on_computed(entry)

    def is_used(self, y: Instruction) -> bool:
        return y in self.last_read

    def on_computed(self, y: Value) -> None:
        """Called as soon as a value is in memory, before anything can overwrite it."""

    def _lower(self, entry: Instruction, time: int) -> None:
        if isinstance(entry.primitive, Compound):
            results = lower_compound(entry.primitive, self, time)
            self.views.update(
                zip(self.entries[time + 1 : time + 1 + len(results)], results, strict=True)
            )
        elif entry.primitive in _VIEWS:
            self.views[entry] = self._view(entry)
        elif entry.primitive.writes:
            self.views[entry] = self._write(entry, time)
        elif entry.primitive is read_window:
            self.views[entry] = self._read_window(entry)
        elif entry.primitive is indexing.join:
            self.views[entry] = self._join(entry)
        else:
            self.views[entry] = self._compute(entry, time)

    def fresh(
        self, entry: Instruction, like: tuple[Value, ...] = (), may_turn: bool = True
    ) -> View:
        peers = (self.views[x] for x in like if type(x) is Instruction)
        turned = self.for_vectors and may_turn and is_better_turned(entry.shape, peers)
        view = whole(Buffer(math.prod(entry.shape), entry.dtype), entry.shape, turned)
        self.holder[view.buffer] = entry
        return view

    def is_spare(self, entry: Instruction, position: int, time: int) -> bool:
        """Whether `entry` may overwrite one of its operands."""
        x = entry.operands[position]
        return (
            type(x) is Instruction
            and self.holder.get(self.views[x].buffer) is x
            and self.last_read[x] == time
            and self.viewed_until.get(self.views[x].buffer, -1) < time
            and sum(other is x for other in entry.operands) == 1
        )

    def view_of(self, x: Value) -> View:
        """As `operand`, but a scalar becomes a view too."""
        found = self.operand(x)
        return found if type(found) is View else constant_view(np.asarray(found))

    def in_c_order(self, x: Value) -> View:
        view = self.view_of(x)
        return view if view.is_flat else self.copy(temporary(view.shape, view.dtype), view)

    def operand(self, x: Value, turned: bool = False, repeats: bool = True) -> StepOperand:
        if type(x) is Instruction:
            return self.views[x]
        if type(x) is not np.ndarray or not x.shape:
            return np.asarray(x)[()]  # type: ignore[return-value]  # the stubs say it is an array
        if not repeats:
            return constant_view(x) if 0 in x.strides else self._constant(x, x, False)
        return self._constant(x, None, turned)

    def _constant(self, x: Array, stored: Array | None, turned: bool) -> View:
        key = (id(x), turned if stored is None else None)
        if key not in self.constants:
            stored = np.asarray(compact(x)) if stored is None else stored
            turned = turned and stored.ndim > 1
            if stored.ndim == 2 and stored.flags.fnc:
                turned = True  # the transpose of a stored matrix needs no copy
            self.constants[key] = constant_view(stored, turned).stretched(x.shape)
        return self.constants[key]

    def copy(self, out: View, source: StepOperand) -> View:
        self.steps.append(Step(COPY, out, (source,), {}))
        return out

    def _compute(self, entry: Instruction, time: int) -> View:
        primitive = entry.primitive
        maps = type(primitive) is Elementwise or primitive in _KEEPS_LAYOUT
        out = self._spare_for(entry, time) or self.fresh(entry, entry.operands if maps else ())
        # A table that is indexed along several axes at once must be stored in full.
        repeats = maps and entry.params.get("span", 1) == 1
        operands = [
            self.operand(x, is_turned(out) and np.ndim(x) == entry.ndim, repeats)
            if type(x) is not Instruction
            else self.views[x]
            for x in entry.operands
        ]
        self.steps.append(Step(primitive, out, tuple(operands), entry.params))
        return out

    def _spare_for(self, entry: Instruction, time: int) -> View | None:
        """A large output takes the place of an operand that is done with, to spare the cache."""
        is_large_output = math.prod(entry.shape) >= _LARGE and self.last_read.get(entry) == len(
            self.entries
        )
        if not (self.for_vectors and is_large_output and entry.primitive in _IN_PLACE):
            return None
        for position, x in enumerate(entry.operands):
            if type(x) is Instruction and self.is_spare(entry, position, time):
                view = self.views[x]
                if view == whole(view.buffer, entry.shape) and x.dtype == entry.dtype:
                    self.holder[view.buffer] = entry
                    return view
        return None

    def _read_window(self, entry: Instruction) -> View:
        x, shift = entry.operands
        out, at = self.fresh(entry, may_turn=False), entry.params["at"]
        self.steps.append(
            Step(
                indexing.take,
                out,
                (self.in_c_order(x).windows(at), self.operand(shift)),
                one_of(at.shape),
            )
        )
        return out

    def _view(self, entry: Instruction) -> View:
        source = self.views[entry.source]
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
            self.copy(whole(buffer, source.shape), source)
            return whole(buffer, entry.shape)
        until = self.last_needed.get(entry, -1)
        holder = self.holder.get(view.buffer)
        overwritten = until + 1 if holder is None else self.written_at.get(holder, until + 1)
        if overwritten <= until and entry.primitive is indexing.read:
            return self.copy(self.fresh(entry, entry.operands), view)
        # Views of this view are counted when they are made, as they may be copied out instead.
        until = self.last_read.get(entry, -1)
        self.viewed_until[view.buffer] = max(self.viewed_until.get(view.buffer, -1), until)
        return view

    def _write(self, entry: Instruction, time: int) -> View:
        base, *others = entry.operands
        out, is_window = self.operand(base), entry.primitive in WINDOWS
        if (
            type(out) is not View
            or not self.is_spare(entry, 0, time)
            or (is_window and not out.is_flat)
        ):
            out = self.copy(self.fresh(entry, entry.operands, may_turn=not is_window), out)
        self.holder[out.buffer] = entry
        operands = [self.operand(x, is_turned(out)) for x in others]
        if entry.primitive is indexing.update:
            self.copy(out.part(entry.params["at"]), operands[0])
        elif entry.primitive is indexing.accumulate:
            part = out.part(entry.params["at"])
            self.steps.append(Step(arithmetic.add, part, (part, operands[0]), {}))
        elif is_window:
            windows, axes = out.windows(entry.params["at"]), one_of(entry.params["at"].shape)
            self.steps.append(Step(WINDOWS[entry.primitive], windows, (windows, *operands), axes))
        else:
            self.steps.append(Step(entry.primitive, out, (out, *operands), entry.params))
        return out

    def _join(self, entry: Instruction) -> View:
        is_output = self.last_needed.get(entry) == len(self.entries)
        out = self.fresh(entry, entry.operands, may_turn=not is_output)
        for piece, part in zip(entry.operands, entry.params["parts"], strict=True):
            at = along(entry.shape, entry.params["axis"], part)
            self.copy(out.part(at), self.operand(piece, is_turned(out)))
        return out
