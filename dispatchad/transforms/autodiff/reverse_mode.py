"""The reverse sweep."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dispatchad.ir import Compound, DType, Instruction, Shape, Tape, Value, result
from dispatchad.ir.tape import Inspector
from dispatchad.ir.walks import Environment
from dispatchad.primitives import arithmetic
from dispatchad.primitives.arithmetic import cast
from dispatchad.primitives.indexing import Patch, scatter_add, terms_scattered, write
from dispatchad.primitives.layout import sum_to, zeros
from dispatchad.primitives.operation import Partial, Pushforward, Transpose
from dispatchad.primitives.precision import SHORT_SUM, dtype_for_sum, is_narrow
from dispatchad.transforms.autodiff.quotients import QUOTIENTS, Link, links_of, steps_over
from dispatchad.transforms.autodiff.spectra import needs_limits, pull_values
from dispatchad.transforms.autodiff.sweep import ByResult, Sweep, or_zeros

_DOUBLE = np.dtype(float)


@functools.singledispatch
def pull_compound(
    primitive: Compound, entry: Instruction, cotangents: ByResult, sweep: "Reverse"
) -> dict[int, Value]:
    """The cotangents of a compound's operands, by position, given those of some results."""
    raise NotImplementedError(f"{primitive} has no reverse rule")


def _transpose(entry: Instruction, position: int) -> Callable[..., Value]:
    rule = entry.primitive.rule(position)
    assert type(rule) is Transpose
    return rule.pull


class Reverse(Sweep):
    def __init__(self, batch: Shape, numeric: bool, scale: Callable[..., Value]) -> None:
        super().__init__(batch, numeric, scale)
        self.totals: Environment = {}  # the cotangents, of which a compound's is `ByResult`
        # Those whose total nothing else refers to, so that it can be updated in place.
        self.owned: set[Instruction] = set()
        # For values of less than double precision: how many terms each total has had.
        self.terms: Counter[Instruction] = Counter()
        self.seeds: list[Instruction] = []  # those that are not plain numbers

    def take_total(self, x: Instruction, dtype: DType) -> Any:
        total = self.totals.pop(x, None)
        return cast(total, dtype) if self.terms.pop(x, 0) and total is not None else total

    def total_so_far(self, entry: Instruction, position: int) -> Value | None:
        """Hand over an operand's total, for a compound that will add to it.

        A branch that reads one element of a large array then costs no pass over the array.
        """
        x = entry.operands[position]
        if not entry.tape.varies(x) or not x.shape or is_narrow(x.dtype):
            return None
        self.owned.discard(x)
        total: Value | None = self.take_total(x, x.dtype)
        return total

    def run(self, instructions: Sequence[Instruction]) -> None:
        totals, terms = self.totals, self.terms
        for entry in reversed(instructions):
            cotangent = self.take_total(entry, entry.dtype) if terms else totals.pop(entry, None)
            if cotangent is None:
                continue
            if entry.primitive in QUOTIENTS and steps_over(entry):
                self._pull_links(links_of(entry, self.numeric), cotangent)
            elif entry.primitive.slopes:
                self._pull_elementwise(entry, cotangent)
            elif entry.primitive.writes:
                self._pull_write(entry, cotangent)
            elif entry.primitive is result:
                totals.setdefault(entry.source, {})[entry.params["index"]] = cotangent
            elif entry.primitive.graphs:
                self._pull_compound(entry, cotangent)
            elif not self.numeric and needs_limits(entry):
                self.add(entry.source.source, pull_values(entry, cotangent, self.seeds))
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
            is_usual = term.dtype is x.dtype is _DOUBLE and term.shape == x.shape
            if not is_usual or self.batch or x in self.owned:
                self.add(x, term)
            else:
                totals[x] = totals[x] + term if x in totals else term

    def _pull_links(self, links: list[Link], cotangent: Value) -> None:
        for slope, node, further, moves in links:
            term = self.times(cotangent, slope)
            if further is None:
                self.add(node, term)
                continue
            term = sum_to(term, term.shape[len(self.batch) :], node.shape)
            if moves:
                term = _transpose(node, 0)(term, node.source, **node.params)
            self._pull_links(further, term)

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
        dtype = self._dtype_of_total(x, 1) if is_narrow(x.dtype) else x.dtype
        total = self.totals.get(x)
        if cotangent.shape != self.batch + x.shape:
            cotangent = sum_to(cotangent, cotangent.shape[len(self.batch) :], x.shape)
        if cotangent.dtype is not dtype:
            cotangent = cast(cotangent, dtype)
        self.totals[x] = cotangent if total is None else total + cotangent
        self.owned.discard(x)

    def _dtype_of_total(self, x: Instruction, terms: int) -> DType:
        """Count further terms, and widen the total once it has too many."""
        self.terms[x] += terms
        dtype = dtype_for_sum(x.dtype, self.terms[x])
        if x in self.totals and self.totals[x].dtype != dtype:
            self.totals[x] = cast(self.totals[x], dtype)
        return dtype

    def _add_patch(self, x: Instruction, patch: Patch) -> None:
        (primitive, operands, params), is_owned, dtype = patch, x in self.owned, x.dtype
        if is_narrow(dtype):
            is_scatter = primitive is scatter_add
            terms = terms_scattered(x.shape, operands[1], **params) if is_scatter else 1
            dtype = self._dtype_of_total(x, terms)
            operands = (cast(operands[0], dtype), *operands[1:])
        if is_owned and self.numeric:
            primitive.evaluate(self.totals[x], *operands, in_place=True, **params)
        else:
            total = self.totals[x] if x in self.totals else zeros(self.batch + x.shape, dtype)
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
    """The cotangent of each input, given those of some outputs.

    The seed of an input is a total to add to. If it is wider than the input, it stays so.
    """
    sweep = Reverse(batch, numeric, scale)
    sweep.totals.update(seeds)
    sweep.seeds = [seed for seed in seeds.values() if type(seed) is Instruction]
    wide = {
        x: seed.dtype
        for x, seed in seeds.items()
        if is_narrow(x.dtype) and not is_narrow(seed.dtype)
    }
    sweep.terms.update(dict.fromkeys(wide, SHORT_SUM + 1))
    if tape.inspector is None:
        sweep.run(list(tape.instructions))
    else:
        sweep.run_inspected(list(tape.instructions), tape.inspector)
    return [or_zeros(sweep.take_total(x, wide.get(x, x.dtype)), batch, x) for x in inputs]
