"""The reverse sweep."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dispatchad.ir import Compound, Instruction, Shape, Tape, Value, result
from dispatchad.ir.tape import Inspector
from dispatchad.ir.walks import Environment
from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import Patch, accumulate, write
from dispatchad.primitives.layout import sum_to, zeros
from dispatchad.primitives.operation import Partial, Pushforward, Transpose
from dispatchad.transforms.autodiff.stencils import is_shift, sum_of_shifts
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep, or_zeros
from dispatchad.transforms.optimise.simplify import SimplifyingTape


@functools.singledispatch
def pull_compound(
    primitive: Compound, entry: Instruction, cotangents: ByResult, sweep: Sweep
) -> dict[int, Value]:
    """The cotangents of a compound's operands, by position, given those of some results."""
    raise NotImplementedError(f"{primitive} has no reverse rule")


def _transpose(write: Instruction, position: int) -> Callable[..., Value]:
    rule = write.primitive.rule(position)
    assert type(rule) is Transpose
    return rule.pull


class _Reverse(Sweep):
    def __init__(self, batch: Shape, numeric: bool, scale: Callable[..., Value]) -> None:
        super().__init__(batch, numeric, scale)
        self.totals: Environment = {}  # the cotangents, of which a compound's is `ByResult`
        # Those whose total nothing else refers to, so that it can be updated in place.
        self.owned: set[Instruction] = set()
        # For a tape to be compiled: the cotangents of shifted slices, to be summed in one go.
        self.shifts: dict[Instruction, list[tuple[Value, range]]] = {}

    def take_total(self, x: Instruction) -> Any:
        if x in self.shifts:
            terms = self.shifts.pop(x)
            if x in self.totals:
                terms.append((self.totals[x], range(x.shape[0])))
            self.totals[x] = sum_of_shifts(terms, self.batch + x.shape)
            self.owned.discard(x)
        return self.totals.pop(x, None)

    def run(self, instructions: Sequence[Instruction]) -> None:
        totals, shifts = self.totals, self.shifts
        for entry in reversed(instructions):
            cotangent = self.take_total(entry) if shifts else totals.pop(entry, None)
            if cotangent is None:
                continue
            if entry.primitive.slopes:
                self._pull_elementwise(entry, cotangent)
            elif entry.primitive.writes:
                self._pull_write(entry, cotangent)
            elif entry.primitive is result:
                totals.setdefault(entry.source, {})[entry.params["index"]] = cotangent
            elif entry.primitive.graphs:
                self._pull_compound(entry, cotangent)
            else:
                self._pull(entry, cotangent)

    def run_inspected(self, instructions: Sequence[Instruction], inspector: Inspector) -> None:
        self.scale = inspector.scale
        for entry in reversed(instructions):
            with inspector.sweeping(entry):
                self.run([entry])
                for x in entry.operands:
                    if type(x) is Instruction:
                        inspector.check_derivative(self.totals.get(x), x)

    def _pull_elementwise(self, entry: Instruction, cotangent: Value) -> None:
        """Most instructions come here, so the common case of `add` is spelled out."""
        totals, tape = self.totals, entry.tape
        for x, slope in zip(entry.operands, entry.primitive.slopes, strict=False):
            if type(x) is not Instruction or not x.active or x.tape is not tape or slope is None:
                continue
            term = cotangent if slope == 1 else self.times_slope(cotangent, slope, entry)
            if term.dtype is not x.dtype or term.shape != x.shape or self.batch or x in self.owned:
                self.add(x, term)
            else:
                totals[x] = totals[x] + term if x in totals else term

    def _pull(self, entry: Instruction, cotangent: Value) -> None:
        operands = self.values(entry)[1]
        for position, x in enumerate(entry.operands):
            if type(x) is not Instruction or not x.active or x.tape is not entry.tape:
                continue
            rule = entry.primitive.rule(position)
            if type(rule) is Transpose:
                self.add(x, rule.pull(cotangent, *operands, **entry.params))
            elif type(rule) is Partial:
                self.add(x, self.times_slope(cotangent, rule.slope, entry))
            elif type(rule) is Pushforward:
                self.add(x, self._pull_pushforward(rule, entry, position, cotangent))

    def _pull_compound(self, entry: Instruction, cotangents: ByResult) -> None:
        assert isinstance(entry.primitive, Compound)
        for position, pulled in pull_compound(entry.primitive, entry, cotangents, self).items():
            if entry.tape.varies(x := entry.operands[position]):
                self.add(x, pulled)

    def _pull_pushforward(
        self, rule: Pushforward, entry: Instruction, position: int, cotangent: Value
    ) -> Value:
        linear, pushed = self.through_pushforward(rule, entry, position)
        seed = sum_to(cast(cotangent, pushed.dtype), entry.shape, pushed.shape)
        seeds = {pushed: seed} if type(pushed) is Instruction else {}
        (pulled,) = reverse(linear, seeds, linear.inputs, self.batch, False, self.scale)
        linear.release()
        return pulled

    def _pull_write(self, entry: Instruction, cotangent: Value) -> None:
        base, new = entry.operands[:2]
        operands = self.values(entry)[1]
        params = {**entry.params, "in_place": entry in self.owned}
        if entry.tape.varies(new):
            self.add(new, _transpose(entry, 1)(cotangent, *operands, **params))
        if entry.tape.varies(base):
            pulled = _transpose(entry, 0)(cotangent, *operands, **params)
            is_new = pulled is not cotangent or params["in_place"]
            self.add(base, pulled)
            if is_new and self.totals[base] is pulled:
                self.owned.add(base)

    def add(self, x: Instruction, cotangent: Value | Patch) -> None:
        if isinstance(cotangent, Patch):
            self._add_patch(x, cotangent)
            return
        total = self.totals.get(x)
        if cotangent.shape != self.batch + x.shape:
            cotangent = sum_to(cotangent, cotangent.shape[len(self.batch) :], x.shape)
        if cotangent.dtype is not x.dtype:
            cotangent = cast(cotangent, x.dtype)
        self.totals[x] = cotangent if total is None else total + cotangent
        self.owned.discard(x)

    def _add_patch(self, x: Instruction, patch: Patch) -> None:
        (primitive, operands, params), is_owned = patch, x in self.owned
        if is_owned and self.numeric:
            primitive.evaluate(self.totals[x], *operands, in_place=True, **params)
        elif (
            primitive is accumulate
            and type(x.tape) is SimplifyingTape
            and is_shift(x.shape, params["at"])
        ):
            self.shifts.setdefault(x, []).append((operands[0], params["at"].axes[0]))
        else:
            total = self.totals[x] if x in self.totals else zeros(self.batch + x.shape, x.dtype)
            self.totals[x] = write(primitive, total, *operands, owned=is_owned, **params)
            if x.shape:
                self.owned.add(x)


def reverse(
    tape: Tape,
    seeds: dict[Instruction, Value],
    inputs: Sequence[Instruction],
    batch: Shape,
    numeric: bool,
    scale: Callable[..., Value] = arithmetic.scale,
) -> list[Value]:
    """The cotangent of each input, given those of some outputs."""
    sweep = _Reverse(batch, numeric, scale)
    sweep.totals.update(seeds)
    if tape.inspector is None:
        sweep.run(list(tape.instructions))
    else:
        sweep.run_inspected(list(tape.instructions), tape.inspector)
    return [or_zeros(sweep.take_total(x), batch, x) for x in inputs]
